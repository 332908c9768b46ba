//! Which queue pair runs next. Busy ones take turns, and idle ones cost nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use softhca_wire::{Envelope, Lid, Link, Qpn};

/// What a queue pair waits for after a turn, besides packets and new requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    /// It has more to do at once.
    pub another_turn: bool,
    /// Room on the link towards this destination.
    pub room: Option<Envelope>,
    pub time: Option<Instant>,
}

impl Wait {
    pub fn until(&mut self, time: Instant) {
        self.time = Some(self.time.map_or(time, |other| other.min(time)));
    }
}

/// The lines that one queue pair stands in. The card keeps it with the queue pair.
#[derive(Debug, Default)]
pub struct Ticket {
    ready: bool,
    blocked: bool,
    timer: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
enum Line {
    Ready,
    Blocked,
    Timer,
}

/// A queue pair's turn to run, to be ended with [`Scheduler::end_turn`] if it still exists.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub qpn: Qpn,
    line: Line,
}

#[derive(Debug, Default)]
pub struct Scheduler {
    ready: VecDeque<Qpn>,
    /// One line for each destination, so that a slow peer holds up only its own traffic.
    blocked: BTreeMap<Lid, (Envelope, VecDeque<Qpn>)>,
    timers: BTreeSet<(Instant, Qpn)>,
}

impl Scheduler {
    /// Gives a queue pair a turn soon.
    pub fn wake(&mut self, qpn: Qpn, ticket: &mut Ticket) {
        if !std::mem::replace(&mut ticket.ready, true) {
            self.ready.push_back(qpn);
        }
    }

    /// Takes a queue pair that is going away out of every line.
    pub fn forget(&mut self, qpn: Qpn, ticket: &Ticket) {
        if let Some(time) = ticket.timer {
            self.timers.remove(&(time, qpn));
        }
        if ticket.ready {
            self.ready.retain(|other| *other != qpn);
        }
        if ticket.blocked {
            self.blocked.retain(|_, (_, line)| {
                line.retain(|other| *other != qpn);
                !line.is_empty()
            });
        }
    }

    pub fn next_turn(&mut self, now: Instant, link: &mut dyn Link) -> Option<Turn> {
        if self.timers.first().is_some_and(|(time, _)| *time <= now) {
            return self.timers.pop_first().map(|(_, qpn)| Turn {
                qpn,
                line: Line::Timer,
            });
        }
        // Those that waited for the link go first, so that a newcomer cannot take their room.
        let open = self
            .blocked
            .iter_mut()
            .find(|(_, (envelope, _))| link.has_room(envelope));
        let Some((&lid, (_, line))) = open else {
            return self.ready.pop_front().map(|qpn| Turn {
                qpn,
                line: Line::Ready,
            });
        };
        let qpn = line.pop_front()?;
        if line.is_empty() {
            self.blocked.remove(&lid);
        }
        Some(Turn {
            qpn,
            line: Line::Blocked,
        })
    }

    pub fn end_turn(&mut self, turn: Turn, ticket: &mut Ticket, wait: Wait) {
        match turn.line {
            Line::Ready => ticket.ready = false,
            Line::Blocked => ticket.blocked = false,
            Line::Timer => ticket.timer = None,
        }
        if wait.another_turn {
            self.wake(turn.qpn, ticket);
        }
        if let Some(envelope) = wait.room
            && !std::mem::replace(&mut ticket.blocked, true)
        {
            let line = self.blocked.entry(envelope.dlid).or_default();
            line.0 = envelope;
            line.1.push_back(turn.qpn);
        }
        // A timer only moves to an earlier time. One that fires too soon costs just an idle turn.
        if let Some(time) = wait
            .time
            .filter(|time| ticket.timer.is_none_or(|set| *time < set))
        {
            if let Some(set) = ticket.timer.replace(time) {
                self.timers.remove(&(set, turn.qpn));
            }
            self.timers.insert((time, turn.qpn));
        }
    }

    /// Whether a queue pair can run without waiting for anything.
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// When the next timer fires.
    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(time, _)| *time)
    }
}
