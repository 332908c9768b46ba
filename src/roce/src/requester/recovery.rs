//! A reliable requester's retries: after a timeout, a gap, or a receiver that was not ready.

use std::time::Instant;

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

/// What has gone wrong since the last progress.
#[derive(Debug, Default)]
pub(super) struct Recovery {
    pub window: Window,
    timer: Timer,
    pub retries: u8,
    pub rnr_retries: u8,
    /// A gap has had its retry. More signs of it are still on their way, and mean nothing new.
    gap_retried: bool,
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

    /// Starts the timer, unless it is running.
    pub fn await_answer(&mut self, connection: &Connection, now: Instant) {
        if let Timer::Off = self.timer
            && let Some(timeout) =
                timers::ack_timeout(connection.attributes.path.ack_timeout, self.retries)
        {
            self.timer = Timer::Answer(now + timeout);
        }
    }

    pub fn progressed(&mut self, packets: u64) {
        self.window.acknowledged(packets);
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
            _ => {}
        }
    }
}
