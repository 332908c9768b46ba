//! The identifiers, enumerations and flags of the verbs interface, with libibverbs's values.

use bitflags::bitflags;
use num_enum::{FromPrimitive, TryFromPrimitive};
use serde::{Deserialize, Serialize};

/// A port's local identifier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Lid(pub u16);

/// A port's global identifier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[repr(C, align(8))]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The IPv4 address that this GID stands for, if any.
    pub fn ipv4(self) -> Option<std::net::Ipv4Addr> {
        std::net::Ipv6Addr::from(self.0).to_ipv4_mapped()
    }
}

/// A queue pair's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Qpn(pub u32);

/// A packet sequence number, of 24 bits.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Psn(pub u32);

/// The local or remote key of a memory region.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Key(pub u32);

/// The key that admits a datagram to a queue pair.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct QKey(pub u32);

/// A path MTU: 1 means 256 bytes, and each step doubles it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Mtu(pub u32);

impl Mtu {
    pub fn bytes(self) -> usize {
        128 << self.0
    }
}

/// Tells one queue from another in an asynchronous event.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(transparent)]
pub struct ObjectId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum Transport {
    Rc = 2,
    Uc = 3,
    Ud = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, TryFromPrimitive)]
#[repr(u32)]
pub enum QpState {
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    SendQueueDrained,
    SendQueueError,
    Error,
}

/// The state of automatic path migration.
#[derive(Clone, Copy, Debug, PartialEq, TryFromPrimitive)]
#[repr(u32)]
pub enum Migration {
    Migrated,
    Rearm,
    Armed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum Operation {
    Write,
    WriteImmediate,
    Send,
    SendImmediate,
    Read,
    CompareSwap,
    FetchAdd,
    /// Only ever refused.
    SendInvalidate = 9,
}

/// What a successful completion says was done.
#[derive(Clone, Copy, Debug, PartialEq, FromPrimitive)]
#[repr(u32)]
pub enum Completed {
    Send = 0,
    Write = 1,
    Read = 2,
    CompareSwap = 3,
    FetchAdd = 4,
    Receive = 128,
    ReceiveWriteImmediate = 129,
    #[num_enum(catch_all)]
    Other(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, FromPrimitive)]
#[repr(u32)]
pub enum Status {
    Success = 0,
    LocalLength = 1,
    LocalQpOperation = 2,
    LocalProtection = 4,
    Flushed = 5,
    BadResponse = 7,
    LocalAccess = 8,
    RemoteInvalidRequest = 9,
    RemoteAccess = 10,
    RemoteOperation = 11,
    RetriesExceeded = 12,
    RnrRetriesExceeded = 13,
    #[num_enum(catch_all)]
    Other(u32),
}

/// An asynchronous event.
#[derive(Clone, Copy, Debug, PartialEq, FromPrimitive)]
#[repr(u32)]
pub enum Event {
    CqError = 0,
    QpFatal = 1,
    QpInvalidRequest = 2,
    QpAccessViolation = 3,
    CommunicationEstablished = 4,
    SendQueueDrained = 5,
    PathMigrated = 6,
    MigrationFailed = 7,
    PortActive = 9,
    LidChange = 11,
    PartitionChange = 12,
    ManagerChange = 13,
    SrqLimitReached = 15,
    LastWqeReached = 16,
    ClientReregister = 17,
    GidChange = 18,
    #[num_enum(catch_all)]
    Other(u32),
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default)]
    #[repr(transparent)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
    }

    #[derive(Clone, Copy, Debug, Default)]
    #[repr(transparent)]
    pub struct SendFlags: u32 {
        const FENCE = 1;
        const SIGNALLED = 1 << 1;
        const SOLICITED = 1 << 2;
        const INLINE = 1 << 3;
    }

    #[derive(Clone, Copy, Debug, Default)]
    #[repr(transparent)]
    pub struct CompletionFlags: u32 {
        const GRH = 1;
        const IMMEDIATE = 1 << 1;
    }

    /// Which members of [`super::QpAttributes`] a transition sets.
    #[derive(Clone, Copy, Debug)]
    #[repr(transparent)]
    pub struct QpMask: u32 {
        const STATE = 1;
        const NOTIFY_DRAINED = 1 << 2;
        const ACCESS = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const PORT = 1 << 5;
        const QKEY = 1 << 6;
        const PATH = 1 << 7;
        const PATH_MTU = 1 << 8;
        const TIMEOUT = 1 << 9;
        const RETRIES = 1 << 10;
        const RNR_RETRIES = 1 << 11;
        const RECEIVE_PSN = 1 << 12;
        const INITIATOR_DEPTH = 1 << 13;
        const ALTERNATE_PATH = 1 << 14;
        const RNR_TIMER = 1 << 15;
        const SEND_PSN = 1 << 16;
        const RESPONDER_DEPTH = 1 << 17;
        const MIGRATION = 1 << 18;
        const PEER = 1 << 20;
    }
}
