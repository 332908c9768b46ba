//! Carrying out a connected request that has arrived in order.

use softhca_wire::{AtomicEth, Operation, Reth};

use super::{Refusal, Responder};
use crate::queue_pair::{Admitted, Connection};
use crate::{Access, Arrival, Context, Location, MAX_MESSAGE, Status, segments};

/// Programs poll the end of a buffer to learn that a write has landed, so those bytes are stored last.
const WRITE_TAIL: usize = 8;

/// A message in progress.
#[derive(Clone, Copy, Debug)]
pub(super) struct Message {
    /// Where a write goes and how long it is. A send has no target.
    target: Option<(Location, u32)>,
    received: u32,
}

pub(super) fn target(reth: &Reth) -> (Location, u32) {
    (
        Location {
            key: reth.rkey(),
            address: reth.address.get(),
        },
        reth.length.get(),
    )
}

impl Refusal {
    fn unless(self, condition: bool) -> Result<(), Self> {
        if condition { Ok(()) } else { Err(self) }
    }
}

/// Checks a read's or write's whole range. An empty one needs no valid key.
fn check_target(
    connection: &Connection,
    cx: &Context<'_>,
    reth: &Reth,
    access: Access,
) -> Result<(), Refusal> {
    let (start, length) = target(reth);
    Refusal::Invalid.unless(connection.attributes.access.contains(access))?;
    Refusal::Violation.unless(u64::from(length) <= MAX_MESSAGE)?;
    if length == 0 {
        Ok(())
    } else {
        cx.memory
            .check(start, length, access)
            .map_err(|_| Refusal::Access)
    }
}

impl Responder {
    /// On success the next request is expected. On a refusal for want of a receive, nothing has changed.
    pub(super) fn execute(
        &mut self,
        connection: &Connection,
        cx: &mut Context<'_>,
        operation: Operation,
        packet: &Admitted<'_>,
    ) -> Result<(), Refusal> {
        let (headers, place) = (packet.headers, operation.place());
        let in_order = match self.message {
            Some(message) => !place.starts() && message.target.is_some() == operation.is_write(),
            None => place.starts(),
        };
        Refusal::Invalid.unless(in_order && !operation.has_invalidate())?;

        let mut packets = 1;
        if operation.is_send() || operation.is_write() {
            self.deliver(connection, cx, operation, packet)?;
        } else {
            Refusal::Violation
                .unless(packet.payload.is_empty() && self.answers.has_slot(connection))?;
            Refusal::Exhausted.unless(cx.has_room_for_answers)?;
            if let Some(reth) = &headers.reth {
                check_target(connection, cx, reth, Access::REMOTE_READ)?;
                packets = connection.attributes.mtu.packets(reth.length.get());
                self.answers.read(self.expected, reth);
            } else if let Some(atomic) = &headers.atomic {
                let original = update(connection, cx, operation, atomic)?;
                self.answers.atomic(connection, self.expected, original);
            }
        }
        self.expected = self.expected + packets;
        cx.counters.messages_received += u64::from(place.ends());
        Ok(())
    }

    /// Stores one packet of a send or write, and completes a receive at the end of the message.
    fn deliver(
        &mut self,
        connection: &Connection,
        cx: &mut Context<'_>,
        operation: Operation,
        packet: &Admitted<'_>,
    ) -> Result<(), Refusal> {
        let (headers, place) = (packet.headers, operation.place());
        let (length, mtu) = (
            packet.payload.len() as u32,
            connection.attributes.mtu.bytes(),
        );
        Refusal::Violation.unless(if place.ends() {
            length <= mtu
        } else {
            length == mtu && headers.bth.flags.pad() == 0
        })?;
        let uses_receive = operation.is_send() || operation.has_immediate();
        if uses_receive {
            self.claim_receive(cx)?;
        }
        if let Some(reth) = &headers.reth {
            check_target(connection, cx, reth, Access::REMOTE_WRITE)?;
        }
        let message = self.message.unwrap_or(Message {
            target: headers.reth.as_ref().map(target),
            received: 0,
        });
        let received = message.received + length;
        match message.target {
            Some((start, total)) => {
                Refusal::Violation.unless(if place.ends() {
                    received == total
                } else {
                    received < total
                })?;
                write(
                    cx,
                    start.offset(message.received),
                    packet.payload,
                    place.ends(),
                )?;
            }
            None => self.scatter(cx, message.received, packet.payload)?,
        }
        self.message = (!place.ends()).then_some(Message {
            received,
            ..message
        });
        if place.ends() && uses_receive {
            self.complete_receive(
                cx,
                operation,
                packet,
                received,
                connection.attributes.remote_qpn,
            );
        }
        Ok(())
    }

    /// Stores bytes at an offset of the receive in use.
    pub(super) fn scatter(
        &mut self,
        cx: &mut Context<'_>,
        offset: u32,
        data: &[u8],
    ) -> Result<(), Refusal> {
        let list = &self.claim_receive(cx)?.segments;
        if u64::from(offset) + data.len() as u64 > segments::total_length(list).min(MAX_MESSAGE) {
            return Err(Refusal::Receive(Status::LocalLength));
        }
        segments::scatter(cx.receive_memory, list, offset, data)
            .map_err(|_| Refusal::Receive(Status::LocalProtection))
    }

    pub(super) fn complete_receive(
        &mut self,
        cx: &mut Context<'_>,
        operation: Operation,
        packet: &Admitted<'_>,
        length: u32,
        source: softhca_wire::Qpn,
    ) {
        let Some(receive) = self.receive.take() else {
            return;
        };
        let arrival = Arrival {
            operation,
            length,
            immediate: packet.headers.immediate.map(Into::into),
            solicited: packet.headers.bth.flags.solicited(),
            envelope: *packet.envelope,
            source,
            pkey_index: packet.pkey_index,
        };
        cx.queues.complete_receive(receive.id, Ok(&arrival));
    }
}

fn write(
    cx: &Context<'_>,
    start: Location,
    data: &[u8],
    ends_message: bool,
) -> Result<(), Refusal> {
    let (head, tail) = data.split_at(if ends_message {
        data.len().saturating_sub(WRITE_TAIL)
    } else {
        data.len()
    });
    for (start, part) in [(start, head), (start.offset(head.len() as u32), tail)] {
        if !part.is_empty() {
            cx.memory
                .write(start, Access::REMOTE_WRITE, part)
                .map_err(|_| Refusal::Access)?;
        }
    }
    Ok(())
}

fn update(
    connection: &Connection,
    cx: &Context<'_>,
    operation: Operation,
    atomic: &AtomicEth,
) -> Result<u64, Refusal> {
    let at = Location {
        key: atomic.rkey(),
        address: atomic.address.get(),
    };
    Refusal::Invalid.unless(connection.attributes.access.contains(Access::REMOTE_ATOMIC))?;
    Refusal::Violation.unless(at.address.is_multiple_of(8))?;
    let (operand, compare) = (atomic.swap_or_add.get(), atomic.compare.get());
    let change = |old: u64| match operation {
        Operation::FetchAdd => old.wrapping_add(operand),
        _ if old == compare => operand,
        _ => old,
    };
    cx.memory.update(at, &change).map_err(|_| Refusal::Access)
}
