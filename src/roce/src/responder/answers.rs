//! What a reliable responder owes its peer, sent in the order of the requests.

use std::collections::VecDeque;

use softhca_wire::{Aeth, Headers, Nak, Operation, Place, Psn, Reth, Syndrome};

use super::execute::target;
use crate::queue_pair::{Connection, TURN};
use crate::{Access, Context, Event, Fault, Location, State, Wait, release_spare};

#[derive(Clone, Copy, Debug)]
enum Data {
    Read {
        from: Location,
        left: u32,
        started: bool,
    },
    Atomic {
        original: u64,
    },
}

/// The unsent part of the answer to a read or atomic.
#[derive(Clone, Copy, Debug)]
struct Reply {
    psn: Psn,
    data: Data,
    msn: u32,
    /// It answers a duplicate, and so takes none of the requester's slots.
    repeated: bool,
}

#[derive(Debug, Default)]
pub(super) struct Answers {
    replies: VecDeque<Reply>,
    /// The replies that are not repeated.
    slots_used: u8,
    /// The acknowledgement that follows the replies. A later one covers an earlier.
    owed: Option<(Psn, Syndrome)>,
    /// The owed NAK ends the connection, and this event, if any, is then reported.
    failure: Option<Option<Event>>,
    /// The results of the latest atomics, for a requester that missed them.
    atomics: VecDeque<(Psn, u64)>,
    /// The messages completed.
    msn: u32,
}

fn read_data(reth: &Reth) -> Data {
    let (from, left) = target(reth);
    Data::Read {
        from,
        left,
        started: false,
    }
}

impl Reply {
    fn end(&self, connection: &Connection) -> Psn {
        match self.data {
            Data::Read { left, .. } => self.psn + connection.attributes.mtu.packets(left),
            Data::Atomic { .. } => self.psn + 1,
        }
    }

    /// Sends the next packet, and returns whether it was the last.
    fn send_next(
        &mut self,
        connection: &Connection,
        cx: &mut Context<'_>,
        envelope: &softhca_wire::Envelope,
    ) -> Result<bool, Fault> {
        let aeth = Aeth::new(Syndrome::ACK, self.msn);
        match &mut self.data {
            Data::Atomic { original } => {
                let headers = connection.headers(cx, Operation::AtomicAcknowledge, self.psn);
                cx.send_headers(
                    envelope,
                    &Headers {
                        aeth: Some(aeth),
                        original: Some((*original).into()),
                        ..headers
                    },
                );
                Ok(true)
            }
            Data::Read {
                from,
                left,
                started,
            } => {
                let length = connection.attributes.mtu.bytes().min(*left);
                let operation = Operation::read_response(Place::new(!*started, length == *left));
                let mut headers = connection.headers(cx, operation, self.psn);
                headers.aeth = operation.has_aeth().then_some(aeth);
                cx.send(
                    envelope,
                    &headers,
                    length as usize,
                    |memory, payload| match length {
                        0 => Ok(()),
                        _ => memory.read(*from, Access::REMOTE_READ, payload),
                    },
                )?;
                (*from, *left, *started) = (from.offset(length), *left - length, true);
                self.psn = self.psn + 1;
                Ok(*left == 0)
            }
        }
    }
}

impl Answers {
    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    pub fn is_only_ack(&self) -> bool {
        self.replies.is_empty() && matches!(self.owed, Some((_, Syndrome::Ack { .. })))
    }

    pub fn kept(&self) -> usize {
        self.replies.len() + self.atomics.len()
    }

    pub fn has_slot(&self, connection: &Connection) -> bool {
        self.slots_used < connection.attributes.responder_depth
    }

    pub fn owe(&mut self, psn: Psn, syndrome: Syndrome) {
        self.owed = Some((psn, syndrome));
    }

    pub fn fail(&mut self, psn: Psn, nak: Nak, event: Option<Event>) {
        self.owe(psn, Syndrome::Nak(nak));
        self.failure = Some(event);
    }

    /// Notes a request that was executed.
    pub fn executed(&mut self, headers: &Headers) {
        let Some(operation) = headers.bth.opcode().operation() else {
            return;
        };
        self.msn = self.msn.wrapping_add(operation.place().ends().into());
        if !operation.is_send() && !operation.is_write() {
            // Its reply acknowledges everything before it.
            self.owed = None;
        } else if headers.bth.sequence.ack_request() || self.owed.is_some() {
            self.owe(headers.bth.psn(), Syndrome::ACK);
        }
    }

    fn queue(&mut self, psn: Psn, data: Data) {
        self.slots_used += 1;
        self.replies.push_back(Reply {
            psn,
            data,
            msn: self.msn.wrapping_add(1),
            repeated: false,
        });
    }

    pub fn read(&mut self, psn: Psn, reth: &Reth) {
        self.queue(psn, read_data(reth));
    }

    pub fn atomic(&mut self, connection: &Connection, psn: Psn, original: u64) {
        self.atomics
            .truncate(usize::from(connection.attributes.responder_depth).saturating_sub(1));
        self.atomics.push_front((psn, original));
        self.queue(psn, Data::Atomic { original });
    }

    /// Answers a request that was executed before: a read is read again, and nothing else runs twice.
    pub fn repeat(
        &mut self,
        connection: &Connection,
        cx: &Context<'_>,
        headers: &Headers,
        expected: Psn,
    ) {
        let psn = headers.bth.psn();
        let data = match (headers.bth.opcode().operation(), &headers.reth) {
            (Some(Operation::RdmaReadRequest), Some(reth)) => {
                let within =
                    connection.attributes.mtu.packets(reth.length.get()) <= expected.since(psn);
                (within && connection.attributes.access.contains(Access::REMOTE_READ))
                    .then(|| read_data(reth))
            }
            (Some(operation), _) if operation.is_atomic() => self
                .atomics
                .iter()
                .find(|(saved, _)| *saved == psn)
                .map(|&(_, original)| Data::Atomic { original }),
            _ => {
                self.owed.get_or_insert((expected - 1, Syndrome::ACK));
                None
            }
        };
        let Some(data) = data else { return };
        // The requester has gone back, and will ask again for everything from here on.
        while let Some(reply) = self
            .replies
            .pop_back_if(|reply| psn.precedes(reply.end(connection)))
        {
            self.slots_used -= u8::from(!reply.repeated);
        }
        // More duplicates than the requester has slots for are not all waited for.
        if cx.has_room_for_answers
            && self.replies.len() < 2 * usize::from(connection.attributes.responder_depth)
        {
            self.replies.push_back(Reply {
                psn,
                data,
                msn: self.msn,
                repeated: true,
            });
        }
    }

    pub fn send(&mut self, connection: &mut Connection, cx: &mut Context<'_>, wait: &mut Wait) {
        if self.replies.is_empty() && self.owed.is_none() {
            return;
        }
        release_spare(&mut self.replies);
        let envelope = connection.envelope(cx);
        let mut budget = TURN;
        while let Some(reply) = self.replies.front_mut() {
            wait.another_turn |= budget == 0;
            if budget == 0 || !connection.may_send(cx, &envelope, wait) {
                return;
            }
            budget -= 1;
            connection.pacer.sent(cx.now, 1);
            match reply.send_next(connection, cx, &envelope) {
                Ok(false) => {}
                // The region went away while it was being read.
                Err(Fault) if !reply.repeated => {
                    let psn = reply.psn;
                    self.replies.clear();
                    self.fail(psn, Nak::RemoteAccess, Some(Event::AccessViolation));
                }
                // A duplicate may be older than its region's end, so its failure proves nothing.
                Ok(true) | Err(Fault) => {
                    self.slots_used -= u8::from(!reply.repeated);
                    self.replies.pop_front();
                }
            }
        }
        release_spare(&mut self.replies);
        if let Some((psn, syndrome)) = self.owed.take() {
            let headers = connection.headers(cx, Operation::Acknowledge, psn);
            cx.send_headers(
                &envelope,
                &Headers {
                    aeth: Some(Aeth::new(syndrome, self.msn)),
                    ..headers
                },
            );
        }
        if let Some(event) = self.failure.take() {
            cx.counters.fatal_naks_sent += 1;
            connection.state = State::Error;
            event.into_iter().for_each(|event| cx.queues.report(event));
        }
    }
}
