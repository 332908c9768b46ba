//! Queue pairs: a transport, and the work queues that feed it.

mod context;
mod modify;
mod queues;

use softhca_pci::GuestMemory;
use softhca_roce::Ticket;
use softhca_wire::{Qpn, Volume};

pub use self::context::AddressVector;
use self::context::QpContext;
pub(super) use self::context::QpMailbox;
pub(super) use self::queues::wqe_stride;
pub use self::queues::{Batch, Queue, ReceiveQueue, SendQueue, Shape};
use super::{Command, Cqn, Refusal, Srqn, Status, Table, Uar};

/// A queue pair that is not in RESET.
pub struct QueuePair {
    /// As the driver first gave it. The transport holds what has changed since.
    context: QpContext,
    /// The number in the card's table. On the wire, a special queue pair has another.
    pub qpn: Qpn,
    pub uar: Uar,
    pub transport: softhca_roce::QueuePair,
    pub ticket: Ticket,
    pub send: SendQueue,
    pub receive: Queue,
    pub send_cq: Cqn,
    pub receive_cq: Cqn,
    pub sent: Volume,
    pub received: Volume,
}

impl QueuePair {
    #[inline]
    pub fn load(&self) -> Load {
        Load {
            announced: self.send.announced as usize,
            fetched: self.transport.requests().len(),
            answers: self.transport.answers_kept(),
        }
    }

    pub fn srq(&self) -> Option<Srqn> {
        match self.receive {
            Queue::Shared(srqn) => Some(srqn),
            Queue::Own(_) => None,
        }
    }

    fn uses(&self) -> ([Cqn; 2], Option<Srqn>) {
        ([self.send_cq, self.receive_cq], self.srq())
    }
}

#[derive(Default)]
pub struct QueuePairs {
    pub table: Table<QueuePair>,
    /// The queue pairs that serve as QP0 and QP1.
    special: [Option<Qpn>; 2],
    /// The sum of every queue pair's load.
    pub load: Load,
}

/// The send WQEs, and the answers to reads and atomics, that cost the card memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub announced: usize,
    pub fetched: usize,
    pub answers: usize,
}

impl Load {
    /// Accounts for a change in one queue pair's share.
    #[inline]
    pub fn update(&mut self, before: Self, after: Self) {
        self.announced = self.announced + after.announced - before.announced;
        self.fetched = self.fetched + after.fetched - before.fetched;
        self.answers = self.answers + after.answers - before.answers;
    }
}

/// The queue pair that a command names. Higher bits of its modifier are flags.
fn named_qpn(command: &Command) -> Result<Qpn, Refusal> {
    const END_TO_END_CONTEXT: u32 = 1 << 24;
    Status::BadOpcode.unless(
        command.input_modifier & END_TO_END_CONTEXT == 0,
        "reliable datagram is not modelled",
    )?;
    Ok(Qpn::new(command.input_modifier))
}

impl QueuePairs {
    pub(super) fn new(table: Table<QueuePair>) -> Self {
        Self {
            table,
            special: [None; 2],
            load: Load::default(),
        }
    }

    pub(super) fn set_special(&mut self, command: &Command) -> Result<(), Refusal> {
        let slot = self.special.get_mut(usize::from(command.opcode_modifier));
        let slot = slot.ok_or(Status::BadOpcode.because("raw queue pairs are not modelled"))?;
        *slot = (command.input_modifier != 0).then(|| Qpn::new(command.input_modifier));
        Ok(())
    }

    /// The table's number for the queue pair that a packet names.
    #[inline]
    pub fn resolve(&self, on_wire: Qpn) -> Option<Qpn> {
        match self.special.get(on_wire.get() as usize) {
            Some(special) => *special,
            None => (!self.special.contains(&Some(on_wire))).then_some(on_wire),
        }
    }

    /// QP0 or QP1, if the queue pair is one of them.
    pub fn special_role(&self, qpn: Qpn) -> Option<Qpn> {
        self.special
            .iter()
            .position(|special| *special == Some(qpn))
            .map(|role| Qpn::new(role as u32))
    }

    pub(super) fn query(&self, memory: &GuestMemory, command: &Command) -> Result<(), Refusal> {
        command.reply(
            memory,
            &QpMailbox::describing(self.table.get(named_qpn(command)?)),
        )
    }
}
