//! Work requests, their completions, and events.

use smallvec::SmallVec;
use softhca_wire::{Envelope, MemoryKey, Operation, Pkey, Qkey, Qpn};

/// The longest message that InfiniBand allows.
pub const MAX_MESSAGE: u64 = 1 << 31;

/// A place in a memory region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub key: MemoryKey,
    pub address: u64,
}

impl Location {
    /// Wraps, so that the region's bounds check refuses a range that runs off the address space.
    pub fn offset(self, bytes: u32) -> Self {
        Self {
            address: self.address.wrapping_add(bytes.into()),
            ..self
        }
    }
}

/// One entry of a gather or scatter list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub start: Location,
    pub length: u32,
}

pub type Segments = SmallVec<[Segment; 2]>;

/// What a card needs to find a request again. The engine only hands it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WorkId(pub u32);

/// Where one datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub envelope: Envelope,
    pub qpn: Qpn,
    pub qkey: Qkey,
    /// In place of the queue pair's own, for QP0 and QP1.
    pub pkey: Option<Pkey>,
}

/// What a send request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Send {
        immediate: Option<u32>,
    },
    Datagram {
        immediate: Option<u32>,
        to: Destination,
    },
    Write {
        immediate: Option<u32>,
        to: Location,
    },
    Read {
        from: Location,
    },
    CompareSwap {
        at: Location,
        compare: u64,
        swap: u64,
    },
    FetchAdd {
        at: Location,
        add: u64,
    },
    /// Completes in its turn and sends nothing.
    Nothing,
    /// The card could not make sense of the request, which fails in its turn.
    Invalid(Status),
}

impl Verb {
    /// Whether the answer carries data: a read or an atomic.
    pub fn fetches(&self) -> bool {
        matches!(
            self,
            Self::Read { .. } | Self::CompareSwap { .. } | Self::FetchAdd { .. }
        )
    }

    pub fn immediate(&self) -> Option<u32> {
        match *self {
            Self::Send { immediate }
            | Self::Datagram { immediate, .. }
            | Self::Write { immediate, .. } => immediate,
            _ => None,
        }
    }

    /// Whether it uses up one of the peer's receives.
    pub fn needs_receive(&self) -> bool {
        matches!(self, Self::Send { .. } | Self::Datagram { .. }) || self.immediate().is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendRequest {
    pub id: WorkId,
    pub verb: Verb,
    pub segments: Segments,
    /// Success is reported too. Failure always is.
    pub signalled: bool,
    pub solicited: bool,
    /// Waits for earlier reads and atomics.
    pub fenced: bool,
}

impl SendRequest {
    pub fn length(&self) -> u64 {
        crate::segments::total_length(&self.segments)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReceiveRequest {
    pub id: WorkId,
    pub segments: Segments,
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    LocalLength,
    LocalOperation,
    LocalProtection,
    Flushed,
    BadResponse,
    LocalAccess,
    RemoteInvalidRequest,
    RemoteAccess,
    RemoteOperation,
    RetriesExceeded,
    RnrRetriesExceeded,
}

/// A message that has arrived whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The operation of its last packet.
    pub operation: Operation,
    /// For a datagram this counts the 40 bytes kept for a GRH.
    pub length: u32,
    pub immediate: Option<u32>,
    pub solicited: bool,
    pub envelope: Envelope,
    pub source: Qpn,
    pub pkey_index: u16,
}

/// Something that happened to a queue pair, which no completion reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A request arrived in RTR.
    Established,
    Drained,
    Migrated,
    MigrationFailed,
    /// The peer's request was invalid, and the queue pair is in error.
    InvalidRequest,
    /// The peer's request broke a region's protection, and the queue pair is in error.
    AccessViolation,
    /// The card could not go on, and the queue pair is in error.
    Fatal,
    /// A queue pair in error will take no more from its shared receive queue.
    LastReceive,
}
