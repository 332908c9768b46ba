//! What a reliable requester does with acknowledgements, read data and atomic results.

use softhca_wire::{Aeth, Nak, Operation, Syndrome};

use super::Requester;
use crate::queue_pair::{Admitted, Connection};
use crate::{Context, State, Status, Verb, segments, timers};

impl Requester {
    pub fn receive(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
        operation: Operation,
        packet: &Admitted<'_>,
    ) {
        let syndrome = packet.headers.aeth.as_ref().map(Aeth::syndrome);
        let ahead = packet
            .headers
            .bth
            .psn()
            .since(self.psn(self.unacknowledged));
        let position = self.unacknowledged + u64::from(ahead);
        // A responder may repeat its latest acknowledgement to announce new receives.
        let repeats = packet.headers.bth.psn() + 1 == self.psn(self.unacknowledged);
        if let Some(Syndrome::Ack { credits }) =
            syndrome.filter(|_| position < self.fresh || repeats)
        {
            self.credits = timers::credits(credits);
        }
        if position >= self.fresh || connection.state == State::ReadyToReceive {
            cx.counters.dropped_stale_response += 1;
            return;
        }
        // Every answer acknowledges what came before it, and a plain ACK its own packet too.
        let plain = operation == Operation::Acknowledge;
        let through = position + u64::from(plain && matches!(syndrome, Some(Syndrome::Ack { .. })));
        if !self.acknowledge(connection, cx, through) {
            cx.counters.implied_naks += 1;
            return self.retry_after_gap(connection, cx);
        }
        match syndrome {
            Some(Syndrome::Ack { .. }) if plain => {}
            Some(Syndrome::ReceiverNotReady { timer }) if plain => {
                self.pause(connection, cx, timer)
            }
            Some(Syndrome::Nak(Nak::Sequence)) if plain => {
                cx.counters.sequence_naks_received += 1;
                self.retry_after_gap(connection, cx);
            }
            Some(Syndrome::Nak(nak)) if plain => {
                cx.counters.fatal_naks_received += 1;
                let status = match nak {
                    Nak::InvalidRequest => Status::RemoteInvalidRequest,
                    Nak::RemoteAccess => Status::RemoteAccess,
                    Nak::RemoteOperation => Status::RemoteOperation,
                    _ => Status::BadResponse,
                };
                self.fail(connection, cx, status);
            }
            Some(Syndrome::Ack { .. }) | None => {
                match self.take_data(connection, cx, operation, packet) {
                    Ok(()) => self.progress(connection, cx, position + 1),
                    Err(status) => self.fail(connection, cx, status),
                }
            }
            Some(_) => self.fail(connection, cx, Status::BadResponse),
        }
    }

    /// Acknowledges the positions before `end`. Fails if a read or atomic among them still lacks its data.
    fn acknowledge(&mut self, connection: &Connection, cx: &mut Context<'_>, end: u64) -> bool {
        while self.unacknowledged < end {
            match self.works.front() {
                Some(work) if !work.request.verb.fetches() => {
                    self.progress(connection, cx, end.min(work.end))
                }
                _ => return false,
            }
        }
        true
    }

    /// Acknowledges the oldest work's positions before `end`, and completes it if those are all.
    fn progress(&mut self, connection: &Connection, cx: &mut Context<'_>, end: u64) {
        self.recovery.progressed(end - self.unacknowledged, cx.now);
        self.unacknowledged = end;
        self.next = self.next.max(end);
        if self.unacknowledged < self.next {
            self.recovery.await_answer(connection, cx.now);
        }
        if self.works.front().is_some_and(|work| work.end == end) {
            self.complete(cx, Ok(()));
        }
    }

    /// Stores the data of the oldest unacknowledged position.
    fn take_data(
        &self,
        connection: &Connection,
        cx: &Context<'_>,
        operation: Operation,
        packet: &Admitted<'_>,
    ) -> Result<(), Status> {
        let work = self.works.front().ok_or(Status::BadResponse)?;
        let mtu = connection.attributes.mtu.bytes();
        let offset = (self.unacknowledged - work.first) as u32 * mtu;
        let store = |data| {
            segments::scatter(cx.memory, &work.request.segments, offset, data)
                .map_err(|_| Status::LocalProtection)
        };
        match (work.request.verb, packet.headers.original) {
            (Verb::Read { .. }, None) => {
                // A retry starts a new run of packets, so only the end of a read is at a known place.
                if operation.place().ends() != (self.unacknowledged + 1 == work.end) {
                    Err(Status::BadResponse)
                } else if packet.payload.len() != mtu.min(work.length - offset) as usize {
                    Err(Status::LocalLength)
                } else {
                    store(packet.payload)
                }
            }
            (Verb::CompareSwap { .. } | Verb::FetchAdd { .. }, Some(original)) => {
                store(&original.get().to_le_bytes())
            }
            _ => Err(Status::BadResponse),
        }
    }
}
