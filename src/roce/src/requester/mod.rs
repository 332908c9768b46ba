//! The half of a queue pair that sends requests and completes them.
//!
//! Packets are counted by *position*, which is a PSN that never wraps.

mod recovery;
mod responses;
mod transmit;

use std::collections::VecDeque;

use softhca_wire::{Psn, Service};

use self::recovery::Recovery;
use crate::queue_pair::{Connection, TURN};
use crate::{
    Access, Context, Event, Hold, MAX_MESSAGE, Progress, SendRequest, State, Status, Verb, Wait,
    release_spare, segments,
};

/// The size of an atomic's operand.
const ATOMIC_SIZE: u64 = 8;

/// A request that has been fetched and has its positions.
#[derive(Debug)]
struct Work {
    request: SendRequest,
    length: u32,
    first: u64,
    end: u64,
    /// It cannot be sent, and fails once everything before it is complete.
    failure: Option<Status>,
}

#[derive(Debug, Default)]
pub struct Requester {
    /// The PSN of position 0.
    origin: Psn,
    works: VecDeque<Work>,
    /// The index of the work that holds `next`. Those before it are sent.
    cursor: usize,
    /// The oldest position that is not acknowledged.
    unacknowledged: u64,
    /// The position to send next. A retry moves it back.
    next: u64,
    /// The first position that has never been sent.
    fresh: u64,
    /// Reads and atomics among the sent works.
    fetches: u8,
    /// The peer's receives that the sent works will use.
    receives: u32,
    /// The receives that the peer last promised, if it counts them.
    credits: Option<u32>,
    recovery: Recovery,
}

/// Checks a request as far as that is possible before sending it, and returns its length.
fn validate(
    connection: &Connection,
    cx: &Context<'_>,
    request: &SendRequest,
) -> Result<u32, Status> {
    let length = request.length();
    let may_fetch = connection.attributes.initiator_depth > 0;
    let lengths = match (request.verb, connection.service) {
        (Verb::Invalid(status), _) => return Err(status),
        (Verb::Nothing, _) => return Ok(0),
        (Verb::Datagram { .. }, Service::Ud) => 0..=connection.attributes.mtu.bytes().into(),
        (Verb::Send { .. } | Verb::Write { .. }, Service::Rc | Service::Uc) => 0..=MAX_MESSAGE,
        (Verb::Read { .. }, Service::Rc) if may_fetch => 0..=MAX_MESSAGE,
        (Verb::CompareSwap { .. } | Verb::FetchAdd { .. }, Service::Rc) if may_fetch => {
            ATOMIC_SIZE..=ATOMIC_SIZE
        }
        _ => return Err(Status::LocalOperation),
    };
    if !lengths.contains(&length) {
        return Err(Status::LocalLength);
    }
    let access = if request.verb.fetches() {
        Access::LOCAL_WRITE
    } else {
        Access::empty()
    };
    segments::check(cx.memory, &request.segments, access).map_err(|_| Status::LocalProtection)?;
    Ok(length as u32)
}

impl Requester {
    pub fn start_at(&mut self, psn: Psn) {
        self.origin = psn - self.fresh as u32;
    }

    pub fn next_psn(&self) -> Psn {
        self.psn(self.fresh)
    }

    fn psn(&self, position: u64) -> Psn {
        self.origin + position as u32
    }

    /// Takes the next request from the send queue, if there is one.
    fn fetch(&mut self, connection: &Connection, cx: &mut Context<'_>) -> bool {
        if cx.crowded && !self.works.is_empty() {
            return false;
        }
        let Some(request) = cx.queues.next_send() else {
            return false;
        };
        let checked = validate(connection, cx, &request);
        let packets = match checked {
            Ok(length) if request.verb != Verb::Nothing => {
                connection.attributes.mtu.packets(length)
            }
            _ => 0,
        };
        let (first, length) = (self.fresh, checked.unwrap_or(0));
        self.works.push_back(Work {
            request,
            length,
            first,
            end: first + u64::from(packets),
            failure: checked.err(),
        });
        true
    }

    /// Removes the oldest work and reports its outcome.
    fn complete(&mut self, cx: &mut Context<'_>, outcome: Result<(), Status>) {
        let Some(work) = self.works.pop_front() else {
            return;
        };
        if self.cursor > 0 {
            self.cursor -= 1;
            self.fetches -= u8::from(work.request.verb.fetches());
            self.receives -= u32::from(work.request.verb.needs_receive());
        }
        cx.counters.messages_sent += u64::from(outcome.is_ok());
        if work.request.signalled || outcome.is_err() {
            cx.queues
                .complete_send(&work.request, outcome.map(|()| work.length));
        }
    }

    /// Fails the oldest work, which stops the send queue or the whole queue pair.
    fn fail(&mut self, connection: &mut Connection, cx: &mut Context<'_>, status: Status) {
        self.complete(cx, Err(status));
        connection.state = if connection.is_reliable() {
            State::Error
        } else {
            State::SendError
        };
    }

    pub fn run(&mut self, connection: &mut Connection, cx: &mut Context<'_>, wait: &mut Wait) {
        self.check_timers(connection, cx);
        let mut budget = TURN;
        while matches!(
            connection.state,
            State::ReadyToSend | State::Draining { .. }
        ) && !self.recovery.is_paused()
        {
            if budget == 0 {
                wait.another_turn = true;
                break;
            }
            match self.advance(connection, cx, wait) {
                Some(effort) => budget = budget.saturating_sub(effort),
                None => break,
            }
        }
        release_spare(&mut self.works);
        if let Some(alarm) = self.recovery.alarm() {
            wait.until(alarm);
        }
        if let State::Draining { notify } = connection.state
            && self
                .works
                .front()
                .is_none_or(|work| work.first >= self.fresh)
        {
            connection.state = State::Drained;
            if notify {
                cx.queues.report(Event::Drained);
            }
        }
    }

    /// Moves the work at the cursor on, and returns the effort that took. Returns nothing if it must wait.
    fn advance(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
        wait: &mut Wait,
    ) -> Option<u32> {
        let may_begin = connection.state == State::ReadyToSend;
        if self.cursor == self.works.len() && !(may_begin && self.fetch(connection, cx)) {
            return None;
        }
        let work = &self.works[self.cursor];
        if work.first >= self.fresh && !may_begin {
            return None;
        }
        if work.failure.is_some() || work.first == work.end {
            match work.failure {
                _ if self.cursor > 0 => return None,
                Some(status) => self.fail(connection, cx, status),
                None => self.complete(cx, Ok(())),
            }
            return Some(1);
        }
        let allowed = self.allowance(connection, work).ok()?;
        self.send_burst(connection, cx, wait, allowed)
    }

    /// How many packets of a work may go now, or what holds it back.
    fn allowance(&self, connection: &Connection, work: &Work) -> Result<u64, Hold> {
        if !connection.is_reliable() {
            return Ok(u64::MAX);
        }
        let verb = &work.request.verb;
        let outstanding = self.next - self.unacknowledged;
        let window = self.recovery.window.packets();
        let accepted = self.unacknowledged > work.first;
        if work.request.fenced && self.fetches > 0 {
            Err(Hold::Fence)
        } else if verb.fetches() && self.fetches >= connection.attributes.initiator_depth.max(1) {
            Err(Hold::ReadDepth)
        } else if outstanding >= window
            || (outstanding > 0 && work.end - self.unacknowledged > Psn::HALF.into())
        {
            Err(Hold::Window)
        } else if verb.needs_receive()
            && !accepted
            && self.credits.is_some_and(|credits| self.receives >= credits)
        {
            // Without a credit, one packet probes for a receive, and the rest wait for its answer.
            if outstanding == 0 {
                Ok(1)
            } else {
                Err(Hold::Credits)
            }
        } else {
            Ok(window - outstanding)
        }
    }

    /// What the send queue is waiting for, as far as the requester knows.
    fn hold(&self, connection: &Connection) -> Option<Hold> {
        if self.recovery.is_paused() {
            return Some(Hold::ReceiverNotReady);
        }
        match self.works.get(self.cursor) {
            Some(work) if work.failure.is_none() && work.first < work.end => {
                Some(match self.allowance(connection, work) {
                    Err(hold) => hold,
                    Ok(_) if connection.pacer.is_slowed() => Hold::Congestion,
                    Ok(_) => Hold::Link,
                })
            }
            _ => (self.cursor > 0).then_some(Hold::Answer),
        }
    }

    pub fn progress_report(&self, connection: &Connection) -> Progress {
        Progress {
            next_psn: self.psn(self.next),
            unacknowledged_psn: self.psn(self.unacknowledged),
            in_progress: self.works.len(),
            window: self.recovery.window.packets(),
            credits: self.credits,
            timer: self.recovery.deadline(),
            retries_used: self.recovery.retries,
            rnr_retries_used: self.recovery.rnr_retries,
            hold: self.hold(connection),
        }
    }

    pub fn requests(&self) -> impl ExactSizeIterator<Item = (&SendRequest, Psn)> {
        self.works
            .iter()
            .map(|work| (&work.request, self.psn(work.first)))
    }

    /// Completes requests as flushed, and returns whether more may be left.
    pub fn flush(&mut self, cx: &mut Context<'_>) -> bool {
        while !self.works.is_empty() {
            self.complete(cx, Err(Status::Flushed));
        }
        (self.unacknowledged, self.next) = (self.fresh, self.fresh);
        self.recovery = Recovery::default();
        release_spare(&mut self.works);
        for _ in 0..TURN {
            let Some(request) = cx.queues.next_send() else {
                return false;
            };
            cx.queues.complete_send(&request, Err(Status::Flushed));
        }
        true
    }
}
