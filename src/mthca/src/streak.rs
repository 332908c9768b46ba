//! Telling a stream of sends from a conversation, in which each send is waited for.

/// The doorbells in a row that make a stream.
const STREAM: u32 = 8;

#[derive(Default)]
pub struct Streak {
    doorbells: u32,
    /// The card's count of arrived messages at the latest doorbell.
    arrivals: u64,
}

/// What a queue pair looked like when its doorbell rang.
pub struct Evidence {
    /// Earlier sends are unfinished.
    pub busy: bool,
    /// The previous send raised a completion, and software has read it.
    pub collected: bool,
    pub arrivals: u64,
}

impl Streak {
    /// Returns whether this doorbell is one of a stream.
    pub fn ring(&mut self, evidence: &Evidence) -> bool {
        let answered =
            std::mem::replace(&mut self.arrivals, evidence.arrivals) != evidence.arrivals;
        let waited = !evidence.busy && (evidence.collected || answered);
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
            busy: false,
            collected: false,
            arrivals: 0
        }));
        assert!(streams(|arrivals| Evidence {
            busy: true,
            collected: true,
            arrivals
        }));
        assert!(
            !streams(|_| Evidence {
                busy: false,
                collected: true,
                arrivals: 0
            }),
            "each completion is polled"
        );
        assert!(
            !streams(|arrivals| Evidence {
                busy: false,
                collected: false,
                arrivals
            }),
            "each send is answered"
        );
        assert!(
            !streams(|round| Evidence {
                busy: round % 3 > 0,
                collected: true,
                arrivals: 0
            }),
            "three at a time"
        );
    }
}
