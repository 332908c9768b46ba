//! Whether a lab's guests give way to its cards.
//!
//! A guest that polls for a completion keeps a core from the card that is to write it. A lower
//! priority cures that, but would starve the guest on a host that has other work.

use std::time::Duration;
use std::{fs, thread};

use crate::Lab;

/// With less, a card still often waits for the host's next tick.
const GIVING_WAY: i32 = 10;
/// A thread that runs only for a moment is no other work.
const LOOKS: usize = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);

/// How much nicer than the cards the guests are. Ask before any of them starts.
pub(super) fn niceness(lab: &Lab) -> i32 {
    let cards = lab.cards();
    let wanted = lab.nodes.len() * usize::from(lab.cpus) + cards;
    let cores = thread::available_parallelism().map_or(1, usize::from);
    match cards > 0 && wanted > cores && is_host_idle() {
        true => GIVING_WAY,
        false => 0,
    }
}

fn is_host_idle() -> bool {
    let alone = (0..LOOKS).filter(|_| {
        thread::sleep(BETWEEN_LOOKS);
        fs::read_to_string("/proc/loadavg").is_ok_and(|load| only_we_run(&load))
    });
    alone.count() > LOOKS / 2
}

/// The fourth word counts the threads that can run, and all threads.
fn only_we_run(load: &str) -> bool {
    (load.split(' ').nth(3)).is_some_and(|threads| threads.starts_with("1/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_other_runnable_thread_is_other_work() {
        assert!(only_we_run("2.10 1.52 0.40 1/312 9001\n"));
        assert!(!only_we_run("0.00 0.01 0.05 2/312 9001\n"));
        assert!(!only_we_run("0.00 0.01 0.05 11/312 9001\n"));
    }
}
