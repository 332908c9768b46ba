//! Completion queue contexts.

use std::fmt;

use softhca_pci::GuestMemory;
use softhca_roce::{Access, Location};
use softhca_wire::{MemoryKey, Tagged24, layout};
use zerocopy::big_endian::{U32, U64};

use super::limits::{ENTRY_SIZE, LOG_MAX_CQES};
use super::table::context_number;
use super::{Command, Eqn, Hca, Icm, Pd, Record, Refusal, Ring, Status, Translator, Uar};

context_number! {
    /// A completion queue's number.
    Cqn
}

layout! {
    /// RESIZE_CQ takes the same layout, and uses the start, size and key.
    pub struct CqContext {
        _flags: U32,
        start: U64,
        /// The tag is the size, as a power of two.
        size_and_uar: Tagged24,
        _error_eqn: U32,
        eqn: U32,
        pd: U32,
        key: U32,
        _notification: [u8; 8],
        consumer: U32,
        producer: U32,
        _cqn: U32,
        consumer_record: U32,
        _arm_record: U32,
        _0x3c: U32,
    }
}

impl CqContext {
    fn ring(&self, translator: Translator<'_>, pd: Pd) -> Result<Ring, Refusal> {
        let start = Location {
            key: MemoryKey(self.key.get()),
            address: self.start.get(),
        };
        let ring = Ring {
            start,
            pd,
            log_entries: self.size_and_uar.tag(),
            stride: ENTRY_SIZE,
        };
        ring.checked(translator, LOG_MAX_CQES, Access::LOCAL_WRITE)
    }
}

/// Which completion raises the next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arm {
    None,
    /// A solicited receive, or any error.
    Solicited,
    Any,
}

pub struct CompletionQueue {
    context: CqContext,
    pub cqn: Cqn,
    pub ring: Ring,
    pub uar: Uar,
    pub eqn: Eqn,
    /// Holds software's consumer index.
    pub record: Record,
    pub producer: u32,
    /// The consumer index when it was last read.
    pub consumer: u32,
    /// The producer index after the latest solicited completion, while software may not have seen that.
    pub solicited: Option<u32>,
    pub arm: Arm,
    /// The producer index at the latest event.
    pub notified: u32,
    /// The events raised so far.
    pub events: u32,
    /// It has overrun, or its buffer has gone.
    pub failed: bool,
    /// The work queues that complete to it.
    pub users: u32,
}

impl CompletionQueue {
    /// The entries that software has not consumed, by its doorbell record now.
    pub fn occupancy(&self, memory: &GuestMemory, icm: &Icm) -> u32 {
        let consumer = icm
            .read_record(memory, self.record)
            .unwrap_or(self.consumer);
        self.producer.wrapping_sub(consumer)
    }
}

impl Hca {
    pub(super) fn create_cq(
        &mut self,
        memory: &GuestMemory,
        icm: &Icm,
        command: &Command,
    ) -> Result<(), Refusal> {
        let (cqn, context): (_, CqContext) =
            (Cqn(command.input_modifier), command.mailbox(memory)?);
        let (uar, eqn) = (Uar(context.size_and_uar.number()), Eqn(context.eqn.get()));
        Status::BadResource.unless(
            self.eqs.table.get(eqn).is_some(),
            "the event queue does not exist",
        )?;
        let cq = CompletionQueue {
            context,
            cqn,
            ring: context.ring(self.regions.translator(memory, icm), Pd(context.pd.get()))?,
            uar,
            eqn,
            record: icm.record(uar, context.consumer_record)?,
            producer: 0,
            consumer: 0,
            solicited: None,
            arm: Arm::None,
            notified: 0,
            events: 0,
            failed: false,
            users: 0,
        };
        self.cqs.insert(icm, cqn, cq)
    }

    pub(super) fn destroy_cq(
        &mut self,
        memory: &GuestMemory,
        command: &Command,
    ) -> Result<(), Refusal> {
        let cq = self.cqs.remove(command.input_modifier)?;
        command.reply(
            memory,
            &CqContext {
                consumer: cq.consumer.into(),
                producer: cq.producer.into(),
                ..cq.context
            },
        )
    }

    /// New entries go to the new buffer at once, under the same free-running index. Software copies the old ones.
    pub(super) fn resize_cq(
        &mut self,
        memory: &GuestMemory,
        icm: &Icm,
        command: &Command,
    ) -> Result<(), Refusal> {
        let context: CqContext = command.mailbox(memory)?;
        let cq = self.cqs.named(command.input_modifier)?;
        let ring = context.ring(self.regions.translator(memory, icm), cq.ring.pd)?;
        if cq.occupancy(memory, icm) >= ring.entries() {
            return Err(
                Status::BadParameter.routinely("the queue holds more entries than would fit")
            );
        }
        cq.ring = ring;
        Ok(())
    }
}

impl fmt::Display for CqContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "log_size:{} key:{} pd:{} uar:{} eqn:{} record:{}",
            self.size_and_uar.tag(),
            MemoryKey(self.key.get()),
            self.pd,
            self.size_and_uar.number(),
            self.eqn,
            self.consumer_record
        )
    }
}
