//! Telling a stream of sends from a conversation, in which each send is waited for.

use std::time::Duration;

/// How long a stream's doorbells can wait. In much longer, software would fill its send queue.
pub const STREAM_PATIENCE: Duration = Duration::from_micros(50);
/// The doorbells in a row that make a stream.
const STREAM: u32 = 32;
/// The unfinished sends that keep the card busy, whatever software waits for.
const BACKLOG: usize = 16;

#[derive(Default)]
pub struct Streak {
    doorbells: u32,
    /// The card's count of arrived messages at the latest doorbell.
    arrivals: u64,
}

/// What a queue pair looked like when its doorbell rang.
pub struct Evidence {
    /// The earlier sends that are not complete.
    pub unfinished: usize,
    /// The previous send raised a completion, and software has read it.
    pub collected: bool,
    pub arrivals: u64,
}

impl Streak {
    /// Returns whether this doorbell is one of a stream.
    pub fn ring(&mut self, evidence: &Evidence) -> bool {
        let answered =
            std::mem::replace(&mut self.arrivals, evidence.arrivals) != evidence.arrivals;
        let waited = evidence.unfinished < BACKLOG && (evidence.collected || answered);
        self.doorbells = if waited {
            self.doorbells / 2
        } else {
            (self.doorbells + 1).min(4 * STREAM)
        };
        !waited && self.doorbells >= STREAM
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streams(evidence: impl Fn(u64) -> Evidence) -> bool {
        let mut streak = Streak::default();
        (1..100).any(|round| streak.ring(&evidence(round)))
    }

    #[test]
    fn only_sends_that_nobody_waits_for_are_a_stream() {
        assert!(streams(|_| Evidence {
            unfinished: 0,
            collected: false,
            arrivals: 0
        }));
        assert!(streams(|arrivals| Evidence {
            unfinished: BACKLOG,
            collected: true,
            arrivals
        }));
        assert!(
            !streams(|_| Evidence {
                unfinished: 0,
                collected: true,
                arrivals: 0
            }),
            "each completion is polled"
        );
        assert!(
            !streams(|arrivals| Evidence {
                unfinished: 0,
                collected: false,
                arrivals
            }),
            "each send is answered"
        );
        assert!(
            !streams(|round| Evidence {
                unfinished: round as usize % 8,
                collected: round % 8 == 0,
                arrivals: 0
            }),
            "eight at a time"
        );
    }
}
