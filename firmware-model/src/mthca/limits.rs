//! The card's identity and limits, and where its firmware says that the registers are.

use softhca_wire::Mtu;

pub const VENDOR: u16 = 0x15b3;
pub const DEVICE: u16 = 0x6282;
pub const REVISION: u8 = 0xa0;
/// Major, minor and subminor.
pub const FIRMWARE_VERSION: [u16; 3] = [5, 3, 0];

/// The only port's number.
pub const PORT: u8 = 1;
/// The driver refuses anything larger.
pub const MTU: Mtu = Mtu::B2048;
/// The userspace provider assumes this many.
pub const GIDS: u16 = 32;
pub const PKEYS: u16 = 64;

/// The size of a table: how many entries it may have and how many the firmware keeps, as powers of two.
#[derive(Clone, Copy, Debug, Default)]
pub struct TableLimits {
    pub log_max: u8,
    pub log_reserved: u8,
    /// The ICM that one entry takes.
    pub entry_size: u16,
}

pub const QPS: TableLimits = TableLimits {
    log_max: 18,
    log_reserved: 3,
    entry_size: 256,
};
pub const CQS: TableLimits = TableLimits {
    log_max: 18,
    log_reserved: 3,
    entry_size: 64,
};
pub const SRQS: TableLimits = TableLimits {
    log_max: 14,
    log_reserved: 3,
    entry_size: 32,
};
pub const EQS: TableLimits = TableLimits {
    log_max: 5,
    log_reserved: 0,
    entry_size: 64,
};
/// The reserved entries keep 0x100, which ends a scatter list, from being a live key.
pub const REGIONS: TableLimits = TableLimits {
    log_max: 20,
    log_reserved: 4,
    entry_size: 64,
};
pub const LOG_MAX_GROUPS: u8 = 16;

/// Work queues count in 16 bits, so they stay below 2^16 entries.
pub const LOG_MAX_WQES: u8 = 15;
pub const LOG_MAX_CQES: u8 = 17;
pub const LOG_MAX_EQES: u8 = 20;
/// A WQE's size field counts up to 63 units of 16 bytes.
pub const MAX_WQE_SIZE: u16 = 1008;
pub const LOG_MAX_STRIDE: u8 = 10;
/// What fits in the largest WQE beside a datagram's address.
pub const MAX_SEGMENTS: u8 = 59;
/// Outstanding reads and atomics for each queue pair. perftest copies this figure from a Soft-RoCE peer.
pub const LOG_MAX_READ_DEPTH: u8 = 7;
/// The send WQEs that may wait in all queues together. The card keeps a record of each doorbell.
pub const MAX_ANNOUNCED: usize = 1 << 22;
/// The send WQEs that the card works on at once, beyond one for each queue pair.
pub const MAX_FETCHED: usize = 1 << 16;
/// The reads and atomics whose answers the card keeps, in all queue pairs together.
pub const MAX_ANSWERS: usize = 1 << 21;
pub const MAX_ICM: u64 = 4 << 30;
/// The bytes of a CQE or an EQE.
pub const ENTRY_SIZE: u32 = 32;

/// BAR 2: a page of doorbells for each user access region.
pub const UAR_SPACE: u64 = 8 << 20;
/// In BAR 2's first page, which the firmware keeps: eight words that post a command.
pub const COMMAND_DOORBELL: u64 = 0;

/// Offsets in BAR 0.
pub mod register {
    /// Sixteen words that stay zero until a catastrophic error.
    pub const ERROR_BUFFER: u64 = 0x1_0000;
    pub const ERROR_BUFFER_WORDS: u32 = 16;
    /// 64 bits: a set bit arms that event queue.
    pub const EQ_ARM: u64 = 0x4_1000;
    /// The consumer index of each event queue, 8 bytes apart.
    pub const EQ_CONSUMER: u64 = 0x7_2000;
    /// Seven words that post a command and show its result.
    pub const COMMAND: u64 = 0x8_0680;
    pub const MSIX_TABLE: u32 = 0x8_2000;
    pub const MSIX_PENDING: u32 = 0x8_2200;
    pub const RESET: u64 = 0xf_0010;
    /// 64 bits: setting the pin's bit lowers INTx.
    pub const CLEAR_INTERRUPT: u64 = 0xf_00d8;
}

/// The number by which event queues and the clear register name INTx.
pub const INTX_PIN: u8 = 16;
/// Event queues name MSI-X vector 0 by this number.
pub const FIRST_VECTOR: u8 = 128;
pub const VECTORS: u8 = 32;
