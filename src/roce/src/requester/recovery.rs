//! A reliable requester's retries: after a timeout, a gap, or a receiver that was not ready.

use std::time::{Duration, Instant};

use super::Requester;
use crate::congestion::Window;
use crate::queue_pair::Connection;
use crate::{Context, Migration, Status, timers};

const ENDLESS_RNR_RETRIES: u8 = 7;

#[derive(Clone, Copy, Debug, Default)]
enum Timer {
    #[default]
    Off,
    /// Sent packets must be answered by then.
    Answer(Instant),
    /// The receiver asked for a pause until then.
    Pause(Instant),
}

/// When to resend ahead of the timeout, on a path that has lately lost packets.
///
/// A responder reports a gap only once. If its NAK or the resent packet is lost too, the timeout would
/// leave the path idle for a thousand round trips.
#[derive(Debug)]
struct Impatience {
    /// When the wait for an answer began, or the latest early retry went.
    since: Instant,
    /// The longest of the recent waits.
    usual_wait: Duration,
    /// Early retries since the last progress.
    tries: u8,
}

impl Impatience {
    const LEAST: Duration = Duration::from_micros(500);
    const MAX_TRIES: u8 = 4;

    fn due(&self) -> Option<Instant> {
        let patience = Self::LEAST.max(2 * self.usual_wait);
        (self.tries < Self::MAX_TRIES).then(|| self.since + patience * (1 << self.tries))
    }

    fn answered(&mut self, now: Instant) {
        // Only the first of the answers that arrive together was waited for.
        if now > self.since {
            self.usual_wait = (now - self.since).max(self.usual_wait * 7 / 8);
        }
        self.tries = 0;
    }
}

/// What has gone wrong since the last progress.
#[derive(Debug, Default)]
pub(super) struct Recovery {
    pub window: Window,
    timer: Timer,
    pub retries: u8,
    pub rnr_retries: u8,
    /// A gap has had its retry. More signs of it are still on their way, and mean nothing new.
    gap_retried: bool,
    /// From a gap until the window has grown back.
    impatience: Option<Impatience>,
}

impl Recovery {
    pub fn is_paused(&self) -> bool {
        matches!(self.timer, Timer::Pause(_))
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.timer {
            Timer::Off => None,
            Timer::Answer(time) | Timer::Pause(time) => Some(time),
        }
    }

    fn early_retry(&self) -> Option<Instant> {
        match self.timer {
            Timer::Answer(_) => self.impatience.as_ref()?.due(),
            _ => None,
        }
    }

    /// When the timers next need a look.
    pub fn alarm(&self) -> Option<Instant> {
        self.deadline().into_iter().chain(self.early_retry()).min()
    }

    /// Starts the timer, unless it is running.
    pub fn await_answer(&mut self, connection: &Connection, now: Instant) {
        if let Timer::Off = self.timer
            && let Some(timeout) =
                timers::ack_timeout(connection.attributes.path.ack_timeout, self.retries)
        {
            self.timer = Timer::Answer(now + timeout);
            if let Some(impatience) = &mut self.impatience {
                impatience.since = now;
            }
        }
    }

    pub fn progressed(&mut self, packets: u64, now: Instant) {
        self.window.acknowledged(packets);
        self.impatience.take_if(|_| self.window.is_whole());
        if let Some(impatience) = &mut self.impatience {
            impatience.answered(now);
        }
        (self.timer, self.retries, self.rnr_retries, self.gap_retried) = (Timer::Off, 0, 0, false);
    }
}

impl Requester {
    /// Goes back to the oldest position that is not acknowledged.
    fn rewind(&mut self) {
        (self.next, self.cursor, self.fetches, self.receives) = (self.unacknowledged, 0, 0, 0);
        self.recovery.timer = Timer::Off;
    }

    fn retry(&mut self, connection: &mut Connection, cx: &mut Context<'_>) {
        if self.recovery.retries < connection.attributes.retries {
            self.recovery.retries += 1;
        } else if connection.attributes.migration == Migration::Armed {
            connection.migrate(cx);
            self.recovery.retries = 0;
        } else {
            return self.fail(connection, cx, Status::RetriesExceeded);
        }
        self.recovery.window.lost();
        self.rewind();
    }

    /// A packet was lost, as a NAK or a later answer shows.
    pub(super) fn retry_after_gap(&mut self, connection: &mut Connection, cx: &mut Context<'_>) {
        if !self.recovery.is_paused() && !std::mem::replace(&mut self.recovery.gap_retried, true) {
            self.recovery.impatience.get_or_insert(Impatience {
                since: cx.now,
                usual_wait: Duration::ZERO,
                tries: 0,
            });
            self.retry(connection, cx);
        }
    }

    /// The receiver was not ready, and asks for the wait that `timer` encodes.
    pub(super) fn pause(&mut self, connection: &mut Connection, cx: &mut Context<'_>, timer: u8) {
        cx.counters.rnr_naks_received += 1;
        let limit = connection.attributes.path.rnr_retries;
        if self.recovery.is_paused() {
            return;
        }
        if limit != ENDLESS_RNR_RETRIES {
            if self.recovery.rnr_retries >= limit {
                return self.fail(connection, cx, Status::RnrRetriesExceeded);
            }
            self.recovery.rnr_retries += 1;
        }
        self.recovery.window.lost();
        self.rewind();
        // The peer answered, so earlier timeouts do not count against the path.
        (self.recovery.retries, self.recovery.gap_retried) = (0, false);
        self.recovery.timer = Timer::Pause(cx.now + timers::rnr_delay(timer));
    }

    pub(super) fn check_timers(&mut self, connection: &mut Connection, cx: &mut Context<'_>) {
        match self.recovery.timer {
            Timer::Pause(time) if time <= cx.now => self.recovery.timer = Timer::Off,
            Timer::Answer(time) if time <= cx.now => {
                cx.counters.ack_timeouts += 1;
                self.recovery.gap_retried = false;
                self.retry(connection, cx);
            }
            // It costs no retry, and the timeout runs on.
            running if self.recovery.early_retry().is_some_and(|due| due <= cx.now) => {
                cx.counters.early_retries += 1;
                self.rewind();
                self.recovery.timer = running;
                if let Some(impatience) = &mut self.recovery.impatience {
                    (impatience.since, impatience.tries) = (cx.now, impatience.tries + 1);
                }
            }
            _ => {}
        }
    }
}
