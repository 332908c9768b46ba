//! Event queue entries, and the interrupts that announce them.

use std::fmt;

use softhca_card::{Category, Io};
use softhca_firmware::mthca::limits::{ENTRY_SIZE, PORT};
use softhca_firmware::mthca::{Event, EventKind, EventQueues, Ring, Signal, Translator};
use softhca_roce::{Access, Fault, Memory};
use softhca_wire::layout;
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::counters::Counters;

const PORT_DOWN: u8 = 1;
const PORT_ACTIVE: u8 = 4;
const PORT_SHIFT: u32 = 28;
const CQ_OVERRUN: u32 = 1;
const CQ_ACCESS_VIOLATION: u32 = 2;

layout! {
    pub struct Eqe {
        _0x00: u8,
        kind: u8,
        _0x02: u8,
        subtype: u8,
        /// A queue's number, or a command's token.
        subject: U32,
        _0x08: U32,
        /// A command's status, a completion queue's syndrome, or a port.
        detail: U32,
        output: U64,
        _0x18: [u8; 7],
        /// Zero gives the entry to software.
        owner: u8,
    }
}

impl From<Event> for Eqe {
    fn from(event: Event) -> Self {
        let (subtype, subject, detail, output) = match event {
            Event::Completion(cqn) => (0, cqn.0, 0, 0),
            Event::CqError { cqn, overrun } => (
                0,
                cqn.0,
                if overrun {
                    CQ_OVERRUN
                } else {
                    CQ_ACCESS_VIOLATION
                },
                0,
            ),
            Event::Qp(qpn, _) => (0, qpn.get(), 0, 0),
            Event::SrqLimit(srqn) => (0, srqn.0, 0, 0),
            Event::Port { active } => (
                if active { PORT_ACTIVE } else { PORT_DOWN },
                0,
                u32::from(PORT) << PORT_SHIFT,
                0,
            ),
            Event::Command {
                token,
                status,
                output,
            } => (0, token.into(), status.into(), output),
        };
        Self {
            kind: event.kind().into(),
            subtype,
            subject: subject.into(),
            detail: detail.into(),
            output: output.into(),
            ..Self::new_zeroed()
        }
    }
}

impl fmt::Display for Eqe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.subject.get();
        match EventKind::try_from(self.kind) {
            Ok(kind @ EventKind::CommandDone) => write!(
                f,
                "{kind} token:{subject:#x} status:{:#04x}",
                self.detail.get()
            ),
            Ok(kind @ EventKind::PortChange) => write!(
                f,
                "{kind} {}",
                if self.subtype == PORT_ACTIVE {
                    "active"
                } else {
                    "down"
                }
            ),
            Ok(kind) => write!(f, "{kind} {subject:#08x}"),
            Err(_) => write!(f, "unknown type {:#04x}", self.kind),
        }
    }
}

/// Writes an EQE or CQE. Its last byte gives it to software, so that goes last.
pub fn publish<T: IntoBytes + Immutable>(
    translator: Translator<'_>,
    ring: &Ring,
    index: u32,
    entry: &T,
) -> Result<(), Fault> {
    const BODY: u32 = ENTRY_SIZE - 1;
    let (domain, start) = (translator.domain(ring.pd), ring.entry(index));
    let (body, owner) = entry.as_bytes().split_at(BODY as usize);
    domain.write(start, Access::LOCAL_WRITE, body)?;
    domain.write(start.offset(BODY), Access::LOCAL_WRITE, owner)
}

/// Writes the events that have room, and interrupts for each armed queue that is not empty.
pub fn deliver(
    eqs: &mut EventQueues,
    translator: Translator<'_>,
    io: &mut Io<'_>,
    counters: &mut Counters,
) {
    while let Some(eqn) = eqs.next_touched() {
        let Some(eq) = eqs.table.get_mut(eqn) else {
            continue;
        };
        while eq.producer.wrapping_sub(eq.consumer) < eq.ring.entries()
            && let Some(event) = eq.waiting.pop_front()
        {
            let eqe = Eqe::from(event);
            let qpn = if let Event::Qp(qpn, _) = event {
                Some(qpn)
            } else {
                None
            };
            io.journal.trace(Category::Cqes, qpn, || {
                format!("EQ {}[{}] {eqe}", eqn.0, eq.producer)
            });
            if publish(translator, &eq.ring, eq.producer, &eqe).is_ok() {
                eq.producer = eq.producer.wrapping_add(1);
                counters.events += 1;
            } else {
                eqs.dropped += 1;
            }
        }
        if eq.producer != eq.consumer && std::mem::take(&mut eq.armed) {
            counters.interrupts += 1;
            match eq.signal {
                Signal::Intx => io.interrupts.intx = true,
                Signal::Vector(vector) => io.interrupts.raise(vector),
            }
        }
    }
}
