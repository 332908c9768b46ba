//! A lock that a thread with endless work cannot keep from the others.

use std::sync::{LockResult, Mutex, MutexGuard, TryLockError};

/// A plain mutex goes back to the thread that has just released it, long before a sleeper has woken.
pub struct Fair<T> {
    inner: Mutex<T>,
    /// Held by the next in line while it waits.
    turnstile: Mutex<()>,
}

impl<T> Fair<T> {
    pub fn new(value: T) -> Self {
        Self {
            inner: Mutex::new(value),
            turnstile: Mutex::new(()),
        }
    }

    #[inline]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        match self.inner.try_lock() {
            Ok(guard) => Ok(guard),
            Err(TryLockError::Poisoned(error)) => Err(error),
            Err(TryLockError::WouldBlock) => {
                let _next = self.turnstile.lock();
                self.inner.lock()
            }
        }
    }

    /// Waits until the next in line, if any, has the lock. The caller must not hold it.
    pub fn give_way(&self) {
        drop(self.turnstile.lock());
    }

    pub fn is_poisoned(&self) -> bool {
        self.inner.is_poisoned()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_waiter_goes_before_a_thread_that_gives_way() {
        let order = Fair::new(Vec::new());
        thread::scope(|scope| {
            let held = order.lock().unwrap();
            scope.spawn(|| order.lock().unwrap().push("waiter"));
            while order.turnstile.try_lock().is_ok() {
                thread::yield_now();
            }
            drop(held);
            order.give_way();
            order.lock().unwrap().push("worker");
        });
        assert_eq!(*order.lock().unwrap(), ["waiter", "worker"]);
    }
}
