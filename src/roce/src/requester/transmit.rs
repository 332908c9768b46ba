//! Cutting a request into packets.

use softhca_wire::{AtomicEth, Deth, Headers, Operation, Place, Reth};

use super::{Requester, Work};
use crate::queue_pair::Connection;
use crate::{Context, Location, Memory, Status, Verb, Wait, segments};

/// The packets sent between two looks at the link. The last of them asks for an acknowledgement,
/// so nothing that was sent waits for an answer that nobody asked for.
const BURST: u64 = 8;

fn reth(start: Location, length: u32) -> Option<Reth> {
    Some(Reth {
        address: start.address.into(),
        rkey: start.key.0.into(),
        length: length.into(),
    })
}

fn atomic(at: Location, swap_or_add: u64, compare: u64) -> Option<AtomicEth> {
    Some(AtomicEth {
        address: at.address.into(),
        rkey: at.key.0.into(),
        swap_or_add: swap_or_add.into(),
        compare: compare.into(),
    })
}

impl Requester {
    /// The headers of a work's next packet, which carries or asks for its bytes from `offset`.
    fn headers(
        &self,
        connection: &Connection,
        cx: &Context<'_>,
        work: &Work,
        offset: u32,
    ) -> Headers {
        let verb = &work.request.verb;
        let place = Place::new(self.next == work.first, self.next + 1 == work.end);
        let immediate = verb.immediate().filter(|_| place.ends());
        let start = |operation| connection.headers(cx, operation, self.psn(self.next));
        let mut headers = match *verb {
            Verb::Write { to, .. } => Headers {
                reth: reth(to, work.length).filter(|_| place.starts()),
                ..start(Operation::write(place, immediate.is_some()))
            },
            Verb::Read { from } => Headers {
                reth: reth(from.offset(offset), work.length - offset),
                ..start(Operation::RdmaReadRequest)
            },
            Verb::CompareSwap { at, compare, swap } => Headers {
                atomic: atomic(at, swap, compare),
                ..start(Operation::CompareSwap)
            },
            Verb::FetchAdd { at, add } => Headers {
                atomic: atomic(at, add, 0),
                ..start(Operation::FetchAdd)
            },
            _ => start(Operation::send(place, immediate.is_some())),
        };
        if let Verb::Datagram { to, .. } = verb {
            let qkey = if to.qkey.is_controlled() {
                connection.attributes.qkey
            } else {
                to.qkey
            };
            headers.deth = Some(Deth::new(qkey, connection.qpn));
            headers.bth.destination = to.qpn.into();
            headers.bth.pkey = to.pkey.unwrap_or(headers.bth.pkey()).0.into();
        }
        headers.immediate = immediate.map(Into::into);
        headers
            .bth
            .flags
            .set_solicited(work.request.solicited && place.ends() && verb.needs_receive());
        headers
    }

    /// Sends up to `allowed` packets of the work at the cursor, and returns how many went.
    /// Returns nothing if the link or the pacer holds them.
    pub(super) fn send_burst(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
        wait: &mut Wait,
        allowed: u64,
    ) -> Option<u32> {
        let work = &self.works[self.cursor];
        let envelope = match &work.request.verb {
            Verb::Datagram { to, .. } => to.envelope,
            _ => connection.envelope(cx),
        };
        if !connection.may_send(cx, &envelope, wait) {
            return None;
        }
        let (mtu, fetches) = (
            connection.attributes.mtu.bytes(),
            work.request.verb.fetches(),
        );
        let count = if fetches {
            1
        } else {
            (work.end - self.next).min(allowed).min(BURST) as u32
        };
        for left in (0..count).rev() {
            let offset = (self.next - work.first) as u32 * mtu;
            let length = if fetches {
                0
            } else {
                mtu.min(work.length - offset)
            };
            let mut headers = self.headers(connection, cx, work, offset);
            headers
                .bth
                .sequence
                .set_ack_request(left == 0 && connection.is_reliable());
            let gather = |memory: &dyn Memory, payload: &mut _| {
                segments::gather(memory, &work.request.segments, offset, payload)
            };
            if cx
                .send(&envelope, &headers, length as usize, gather)
                .is_err()
            {
                self.works[self.cursor].failure = Some(Status::LocalProtection);
                return Some(count);
            }
            cx.counters.packets_retransmitted += u64::from(self.next < self.fresh);
            // A read's request takes the positions of all its answers.
            self.next = if fetches { work.end } else { self.next + 1 };
            self.fresh = self.fresh.max(self.next);
        }
        connection.pacer.sent(cx.now, count);
        connection.conversation.spoke(cx.now);
        let finished = self.next == work.end;
        if finished {
            self.fetches += u8::from(fetches);
            self.receives += u32::from(work.request.verb.needs_receive());
            self.cursor += 1;
        }
        if connection.is_reliable() {
            self.recovery.await_answer(connection, cx.now);
        } else {
            self.unacknowledged = self.next;
            if finished {
                self.complete(cx, Ok(()));
            }
        }
        Some(count)
    }
}
