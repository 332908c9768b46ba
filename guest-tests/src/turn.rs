//! A bound on how many tests run guests at once.

use std::sync::{Condvar, Mutex};

/// The test runner starts a test for each core. On a large host, so many labs would fill the memory.
const AT_ONCE: usize = 4;

static TAKEN: Mutex<usize> = Mutex::new(0);
static RETURNED: Condvar = Condvar::new();

/// The right to run guests, given up when dropped.
#[must_use = "the turn ends when this is dropped"]
pub struct Turn(());

/// Waits until there is room for another test's guests.
///
/// [`crate::Lab::run`] takes a turn by itself. A test that starts guests in any other way holds one
/// meanwhile, and never two.
pub fn take_turn() -> Turn {
    let taken = TAKEN.lock().unwrap();
    *RETURNED.wait_while(taken, |n| *n == AT_ONCE).unwrap() += 1;
    Turn(())
}

impl Drop for Turn {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap() -= 1;
        RETURNED.notify_one();
    }
}
