//! How far the card has got in a work queue.

use std::collections::VecDeque;

use softhca_pci::GuestMemory;
use softhca_roce::Fault;

use crate::mthca::limits::LOG_MAX_STRIDE;
use crate::mthca::{Icm, Record, Refusal, Ring, Srqn, Status};

/// The bytes of a WQE slot, from a context's field.
pub fn wqe_stride(log_units: u8) -> Result<u32, Refusal> {
    const LOG_UNIT: u8 = 4;
    Status::BadParameter.unless(
        log_units + LOG_UNIT <= LOG_MAX_STRIDE,
        "the WQE stride is too large",
    )?;
    Ok(1 << (log_units + LOG_UNIT))
}

/// What a send WQE does not say about itself. Its predecessor does, or the doorbell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub opcode: u8,
    /// In units of 16 bytes.
    pub size: u8,
    pub fenced: bool,
}

/// What is left of the WQEs that one doorbell announced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The next WQE's counter and shape.
    pub counter: u16,
    pub shape: Shape,
    pub count: u16,
}

pub struct SendQueue {
    pub ring: Ring,
    /// The WQEs bring their own packet headers, as those of QP0 and QP1 do.
    pub raw: bool,
    pub signal_all: bool,
    pub batches: VecDeque<Batch>,
    /// The WQEs in all batches.
    pub announced: u32,
    /// The latest WQE fetched asked for a completion.
    pub last_signalled: bool,
}

/// Receives are announced by a doorbell record alone.
pub struct ReceiveQueue {
    pub ring: Ring,
    record: Record,
    /// The record when it was last read.
    posted: u16,
    pub consumed: u16,
}

impl ReceiveQueue {
    pub fn new(ring: Ring, record: Record) -> Self {
        Self {
            ring,
            record,
            posted: 0,
            consumed: 0,
        }
    }

    /// The WQEs that are posted and not consumed, by the record now.
    pub fn available(&self, memory: &GuestMemory, icm: &Icm) -> u16 {
        icm.read_record(memory, self.record)
            .map_or(self.posted, |counter| counter as u16)
            .wrapping_sub(self.consumed)
    }

    /// Takes a WQE, if one is posted, and returns its counter. Fails if the record claims more than fit.
    pub fn consume(&mut self, memory: &GuestMemory, icm: &Icm) -> Result<Option<u16>, Fault> {
        let counter = self.consumed;
        if self.posted == counter {
            let available = self.available(memory, icm);
            if u32::from(available) > self.ring.entries() {
                return Err(Fault);
            }
            self.posted = counter.wrapping_add(available);
        }
        let posted = self.posted != counter;
        self.consumed = counter.wrapping_add(posted.into());
        Ok(posted.then_some(counter))
    }
}

/// Where a queue pair's receives come from.
pub enum Queue {
    Own(ReceiveQueue),
    Shared(Srqn),
}
