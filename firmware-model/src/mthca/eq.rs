//! Event queue contexts, and the events that wait for a place in one.

use std::collections::VecDeque;
use std::fmt;

use num_enum::{IntoPrimitive, TryFromPrimitive};
use softhca_pci::GuestMemory;
use softhca_roce::{Access, Location};
use softhca_wire::{MemoryKey, Qpn, Tagged24, layout};
use zerocopy::big_endian::{U32, U64};

use super::limits::{ENTRY_SIZE, FIRST_VECTOR, INTX_PIN, LOG_MAX_EQES, VECTORS};
use super::table::context_number;
use super::{Command, Cqn, Hca, Icm, Pd, Refusal, Ring, Srqn, Status, Table};

/// The events that may wait for a full queue. A guest on an emulated processor takes them far more
/// slowly than this card can raise them, which its driver's queue sizes do not allow for.
const MAX_WAITING: usize = 1 << 16;
const EVENT_KINDS: usize = 64;

context_number! {
    /// An event queue's number.
    Eqn
}

/// The type code of an event.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    IntoPrimitive,
    TryFromPrimitive,
    strum::Display,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[repr(u8)]
pub enum EventKind {
    Completion = 0x00,
    PathMigrated = 0x01,
    Established = 0x02,
    Drained = 0x03,
    CqError = 0x04,
    QpFatal = 0x05,
    MigrationFailed = 0x07,
    PortChange = 0x09,
    CommandDone = 0x0a,
    InvalidRequest = 0x10,
    AccessViolation = 0x11,
    LastReceive = 0x13,
    SrqLimit = 0x14,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Completion(Cqn),
    CqError { cqn: Cqn, overrun: bool },
    Qp(Qpn, softhca_roce::Event),
    SrqLimit(Srqn),
    Port { active: bool },
    Command { token: u16, status: u8, output: u64 },
}

impl Event {
    pub fn kind(&self) -> EventKind {
        use softhca_roce::Event as Qp;
        match self {
            Self::Completion(_) => EventKind::Completion,
            Self::CqError { .. } => EventKind::CqError,
            Self::SrqLimit(_) => EventKind::SrqLimit,
            Self::Port { .. } => EventKind::PortChange,
            Self::Command { .. } => EventKind::CommandDone,
            Self::Qp(_, Qp::Established) => EventKind::Established,
            Self::Qp(_, Qp::Drained) => EventKind::Drained,
            Self::Qp(_, Qp::Migrated) => EventKind::PathMigrated,
            Self::Qp(_, Qp::MigrationFailed) => EventKind::MigrationFailed,
            Self::Qp(_, Qp::InvalidRequest) => EventKind::InvalidRequest,
            Self::Qp(_, Qp::AccessViolation) => EventKind::AccessViolation,
            Self::Qp(_, Qp::Fatal) => EventKind::QpFatal,
            Self::Qp(_, Qp::LastReceive) => EventKind::LastReceive,
        }
    }
}

layout! {
    pub struct EqContext {
        _flags: U32,
        start: U64,
        /// The tag is the size, as a power of two.
        size: Tagged24,
        _0x10: [u8; 7],
        interrupt: u8,
        pd: U32,
        key: U32,
        _0x20: [u8; 8],
        consumer: U32,
        producer: U32,
        _0x30: [u8; 16],
    }
}

/// How an event queue interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Intx,
    Vector(u16),
}

pub struct EventQueue {
    context: EqContext,
    pub eqn: Eqn,
    pub ring: Ring,
    pub signal: Signal,
    pub producer: u32,
    pub consumer: u32,
    pub armed: bool,
    /// Events that are not in the ring yet.
    pub waiting: VecDeque<Event>,
}

pub struct EventQueues {
    pub table: Table<EventQueue>,
    /// Where MAP_EQ sends each kind of event.
    routes: [Option<Eqn>; EVENT_KINDS],
    /// A bit for each queue that may have entries to write or an interrupt to raise.
    attention: u32,
    /// Events that had no queue, or no room in it.
    pub dropped: u64,
}

impl Default for EventQueues {
    fn default() -> Self {
        Self::new(Table::default())
    }
}

impl EventQueues {
    pub(super) fn new(table: Table<EventQueue>) -> Self {
        Self {
            table,
            routes: [None; EVENT_KINDS],
            attention: 0,
            dropped: 0,
        }
    }

    /// The queue at an index, noted as needing attention.
    pub fn touch(&mut self, index: u32) -> Option<&mut EventQueue> {
        let eq = self.table.get_mut(index)?;
        self.attention |= 1 << index;
        Some(eq)
    }

    /// The next queue that was touched.
    pub fn next_touched(&mut self) -> Option<Eqn> {
        let index = (self.attention != 0).then(|| self.attention.trailing_zeros())?;
        self.attention &= !(1 << index);
        Some(Eqn(index))
    }

    pub fn post_to(&mut self, eqn: Eqn, event: Event) {
        match self
            .touch(eqn.0)
            .filter(|eq| eq.waiting.len() < MAX_WAITING)
        {
            Some(eq) => eq.waiting.push_back(event),
            None => self.dropped += 1,
        }
    }

    /// Posts to the queue that MAP_EQ chose for the event's kind.
    pub fn post(&mut self, event: Event) {
        match self.route(event.kind()) {
            Some(eqn) => self.post_to(eqn, event),
            None => self.dropped += 1,
        }
    }

    /// The queue that MAP_EQ chose for a kind of event.
    pub fn route(&self, kind: EventKind) -> Option<Eqn> {
        self.routes[usize::from(u8::from(kind))]
    }

    pub(super) fn map(&mut self, command: &Command) -> Result<(), Refusal> {
        const UNMAP: u32 = 1 << 31;
        let eqn = Eqn(command.input_modifier & !UNMAP);
        self.table.named(eqn)?;
        let route = (command.input_modifier & UNMAP == 0).then_some(eqn);
        for kind in (0..EVENT_KINDS).filter(|kind| command.input >> kind & 1 != 0) {
            self.routes[kind] = route;
        }
        Ok(())
    }

    pub(super) fn destroy(
        &mut self,
        memory: &GuestMemory,
        command: &Command,
    ) -> Result<(), Refusal> {
        let eq = self.table.remove(command.input_modifier)?;
        command.reply(
            memory,
            &EqContext {
                consumer: eq.consumer.into(),
                producer: eq.producer.into(),
                ..eq.context
            },
        )
    }
}

impl Hca {
    pub(super) fn create_eq(
        &mut self,
        memory: &GuestMemory,
        icm: &Icm,
        command: &Command,
    ) -> Result<(), Refusal> {
        let (eqn, context): (_, EqContext) =
            (Eqn(command.input_modifier), command.mailbox(memory)?);
        Status::BadIndex.unless(
            self.eqs.table.index(eqn.0) == eqn.0,
            "the index is past the table's end",
        )?;
        let signal = match context.interrupt.checked_sub(FIRST_VECTOR) {
            Some(vector) if vector < VECTORS => Signal::Vector(vector.into()),
            None if context.interrupt == INTX_PIN => Signal::Intx,
            _ => {
                return Err(Status::BadParameter
                    .because("the interrupt is neither the INTx pin nor an MSI-X vector"));
            }
        };
        let start = Location {
            key: MemoryKey(context.key.get()),
            address: context.start.get(),
        };
        let ring = Ring {
            start,
            pd: Pd(context.pd.get()),
            log_entries: context.size.tag(),
            stride: ENTRY_SIZE,
        };
        let ring = ring.checked(
            self.regions.translator(memory, icm),
            LOG_MAX_EQES,
            Access::LOCAL_WRITE,
        )?;
        let eq = EventQueue {
            context,
            eqn,
            ring,
            signal,
            producer: 0,
            consumer: 0,
            armed: true,
            waiting: VecDeque::new(),
        };
        self.eqs.table.insert(icm, eqn, eq)
    }
}

impl fmt::Display for EqContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "log_size:{} key:{} pd:{} interrupt:{}",
            self.size.tag(),
            MemoryKey(self.key.get()),
            self.pd,
            self.interrupt
        )
    }
}
