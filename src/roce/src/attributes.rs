//! What software sets on a queue pair.

use bitflags::bitflags;
use softhca_wire::{Gid, Lid, Mtu, Qkey, Qpn, ServiceLevel};

/// A queue pair that has left RESET.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Init,
    ReadyToReceive,
    ReadyToSend,
    /// SQD, while messages that had begun are unfinished.
    Draining {
        notify: bool,
    },
    /// SQD.
    Drained,
    /// SQE: an unreliable queue pair's sends are flushed, but it still receives.
    SendError,
    Error,
}

bitflags! {
    /// Rights to memory. Reading locally needs none.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u8 {
        const LOCAL_WRITE = 1;
        const REMOTE_READ = 1 << 1;
        const REMOTE_WRITE = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
    }
}

/// The state of automatic path migration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Migration {
    #[default]
    Migrated,
    /// An alternate path is loaded, and the peer has not yet said that it has one too.
    Rearm,
    Armed,
}

/// The part of an address that asks for a global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalAddress {
    pub dgid: Gid,
    pub sgid_index: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
}

/// Another port, as an address vector names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub dlid: Lid,
    /// The low bits of the source LID.
    pub source_bits: u8,
    pub service_level: ServiceLevel,
    /// Kept for queries. The link is not slowed.
    pub static_rate: u8,
    pub global: Option<GlobalAddress>,
}

/// One way to a connected queue pair's peer. A datagram queue pair uses only the partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Path {
    pub address: Address,
    pub pkey_index: u16,
    /// The wait for an acknowledgement is 4.096 µs times two to this power. Zero waits forever.
    pub ack_timeout: u8,
    /// Retries after "receiver not ready". Seven means no limit.
    pub rnr_retries: u8,
}

/// The settings of a queue pair. The card decides which transition may change which.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub path: Path,
    pub alternate: Path,
    pub migration: Migration,
    pub remote_qpn: Qpn,
    pub mtu: Mtu,
    pub qkey: Qkey,
    /// What the peer may do.
    pub access: Access,
    /// Retries after a timeout or a sequence error.
    pub retries: u8,
    /// The encoded wait that our "receiver not ready" asks for.
    pub rnr_timer: u8,
    /// How many reads and atomics we may have outstanding.
    pub initiator_depth: u8,
    /// How many reads and atomics the peer may have outstanding.
    pub responder_depth: u8,
    /// Receives come from a shared queue, which is not flushed with this queue pair.
    pub shared_receives: bool,
}

impl Attributes {
    /// Makes the alternate path the primary.
    pub fn migrate(&mut self) {
        (self.path, self.migration) = (self.alternate, Migration::Migrated);
    }
}
