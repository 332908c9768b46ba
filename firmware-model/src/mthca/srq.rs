//! Shared receive queue contexts.

use std::fmt;

use softhca_pci::GuestMemory;
use softhca_roce::{Access, Location};
use softhca_wire::{MemoryKey, Tagged24, big_endian_bits, layout};
use zerocopy::big_endian::{U16, U32, U64};

use super::limits::LOG_MAX_WQES;
use super::qp::wqe_stride;
use super::table::context_number;
use super::{Command, Hca, Icm, Pd, ReceiveQueue, Refusal, Ring, Status, Uar};

context_number! {
    /// A shared receive queue's number.
    Srqn
}

big_endian_bits! { u32 as U32;
    pub struct StrideAndUar {
        #[bits(3)]
        log_stride: u8,
        #[bits(5)]
        __: u8,
        #[bits(24)]
        uar: u32,
    }
}

layout! {
    pub struct SrqContext {
        /// The tag's low five bits are the size, as a power of two.
        size_and_number: Tagged24,
        key: U32,
        record: U32,
        stride_and_uar: StrideAndUar,
        start: U64,
        /// The tag should name an event queue, but the driver writes a constant, so MAP_EQ decides.
        pd: Tagged24,
        limit: U16,
        available: U16,
        _0x20: U16,
        consumed: U16,
        _0x24: [u8; 12],
    }
}

pub struct SharedQueue {
    context: SrqContext,
    pub srqn: Srqn,
    pub queue: ReceiveQueue,
    /// The index of the next WQE. Software reuses WQEs in any order, and links each to the next.
    pub head: u32,
    /// An event is due when fewer WQEs than this are left. Zero is disarmed.
    pub limit: u16,
    /// The queue pairs that receive from it.
    pub users: u32,
}

impl SharedQueue {
    fn context(&self, memory: &GuestMemory, icm: &Icm) -> SrqContext {
        let (available, consumed) = (
            self.queue.available(memory, icm).into(),
            self.queue.consumed.into(),
        );
        SrqContext {
            limit: self.limit.into(),
            available,
            consumed,
            ..self.context
        }
    }
}

impl Hca {
    pub(super) fn create_srq(
        &mut self,
        memory: &GuestMemory,
        icm: &Icm,
        command: &Command,
    ) -> Result<(), Refusal> {
        let (srqn, context): (_, SrqContext) =
            (Srqn(command.input_modifier), command.mailbox(memory)?);
        let ring = Ring {
            start: Location {
                key: MemoryKey(context.key.get()),
                address: context.start.get(),
            },
            pd: Pd(context.pd.number()),
            log_entries: context.size_and_number.tag() & 0x1f,
            stride: wqe_stride(context.stride_and_uar.log_stride())?,
        };
        // The driver adds a spare WQE, which doubles the largest queue.
        let ring = ring.checked(
            self.regions.translator(memory, icm),
            LOG_MAX_WQES + 1,
            Access::empty(),
        )?;
        let queue = ReceiveQueue::new(
            ring,
            icm.record(Uar(context.stride_and_uar.uar()), context.record)?,
        );
        self.srqs.insert(
            icm,
            srqn,
            SharedQueue {
                context,
                srqn,
                queue,
                head: 0,
                users: 0,
                limit: context.limit.get(),
            },
        )
    }

    pub(super) fn destroy_srq(
        &mut self,
        memory: &GuestMemory,
        icm: &Icm,
        command: &Command,
    ) -> Result<(), Refusal> {
        command.reply(
            memory,
            &self
                .srqs
                .remove(command.input_modifier)?
                .context(memory, icm),
        )
    }

    pub(super) fn query_srq(
        &mut self,
        memory: &GuestMemory,
        icm: &Icm,
        command: &Command,
    ) -> Result<(), Refusal> {
        command.reply(
            memory,
            &self
                .srqs
                .named(command.input_modifier)?
                .context(memory, icm),
        )
    }

    pub(super) fn arm_srq(&mut self, command: &Command) -> Result<(), Refusal> {
        let srq = self.srqs.named(command.input_modifier)?;
        Status::BadParameter.unless(
            command.input < srq.queue.ring.entries().into(),
            "the limit exceeds the queue's size",
        )?;
        srq.limit = command.input as u16;
        Ok(())
    }
}

impl fmt::Display for SrqContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "log_size:{} log_stride:{} key:{} pd:{} uar:{} record:{}",
            self.size_and_number.tag(),
            self.stride_and_uar.log_stride(),
            MemoryKey(self.key.get()),
            self.pd.number(),
            self.stride_and_uar.uar(),
            self.record
        )
    }
}
