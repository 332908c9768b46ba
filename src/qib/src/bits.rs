//! The fields of the control and status registers.

use bitfield_struct::bitfield;
use bitflags::bitflags;

bitflags! {
    #[derive(Clone, Copy, Debug)]
    pub struct Control: u64 {
        const RESET = 1 << 0;
        /// Nothing is sent or received.
        const FREEZE = 1 << 1;
    }

    /// IntStatus, IntMask and IntClear. Bits 0 to 17 say that a context has packets.
    #[derive(Clone, Copy, Debug)]
    pub struct Interrupt: u64 {
        const SEND_BUFFER_AVAILABLE = 1 << 23;
        const GPIO = 1 << 28;
        const ERROR = 1 << 29;
        const PORT_ERROR = 1 << 30;
        const SDMA_CLEANUP_DONE = 1 << 56;
        const SDMA_IDLE = 1 << 58;
        const SDMA_PROGRESS = 1 << 60;
        const SDMA = 1 << 62;
    }

    /// ErrStatus, ErrMask and ErrClear.
    #[derive(Clone, Copy, Debug)]
    pub struct ChipError: u64 {
        const EAGER_FULL = 1 << 12;
        const HEADER_QUEUE_FULL = 1 << 13;
        const SDMA_WRONG_PORT = 1 << 26;
        const ARM_LAUNCH = 1 << 35;
        const SDMA_VL15 = 1 << 56;
        const HARDWARE = 1 << 62;
        const RESET = 1 << 63;
    }

    /// The port's ErrStatus, ErrMask and ErrClear.
    #[derive(Clone, Copy, Debug)]
    pub struct PortError: u64 {
        const RECEIVE_FORMAT = 1 << 0;
        const RECEIVE_TOO_LONG = 1 << 4;
        const RECEIVE_BAD_BUFFER = 1 << 14;
        const RECEIVE_HEADER_LENGTH = 1 << 15;
        const SEND_TOO_SHORT = 1 << 29;
        const SEND_TOO_LONG = 1 << 30;
        const SEND_LENGTH = 1 << 32;
        const SEND_DROPPED_SMP = 1 << 33;
        const SEND_DROPPED_DATA = 1 << 34;
        const SEND_BUFFER_MISUSE = 1 << 38;
        const SDMA_GEN_MISMATCH = 1 << 39;
        const SDMA_OUT_OF_BOUND = 1 << 40;
        const SDMA_TAIL_OUT_OF_BOUND = 1 << 41;
        const SDMA_BASE = 1 << 42;
        const SDMA_FIRST_DESC = 1 << 43;
        const SDMA_RPY_TAG = 1 << 44;
        const SDMA_DW_EN = 1 << 45;
        const SDMA_MISSING_DW = 1 << 46;
        const SDMA_UNEXP_DATA = 1 << 47;
        const SDMA_DESC_ADDR_MISALIGN = 1 << 48;
        const SDMA_HALT = 1 << 49;
        const VL15_BUFFER_MISUSE = 1 << 54;
        const SEND_HEADER = 1 << 57;
        const LINK_CHANGED = 1 << 58;
    }

    /// HwErrStatus, HwErrMask and HwErrClear.
    #[derive(Clone, Copy, Debug)]
    pub struct HardwareError: u64 {
        const MISSING_END_OF_PACKET = 1 << 12;
        const LINK_PARITY = 1 << 13;
        const SDMA_MEM_READ = 1 << 27;
        const PCIE_POISONED = 1 << 29;
        const PCIE_TIMEOUT = 1 << 30;
        const PCIE_PARITY = 1 << 31;
        const MEMORY = 1 << 48;
        const TEMPERATURE = 1 << 53;
        const SELF_TEST = 1 << 54;
        const PCIE_CLOCK = 1 << 55;
    }

    /// The port's SendCtrl.
    #[derive(Clone, Copy, Debug)]
    pub struct PortSendCtrl: u64 {
        const SEND_ENABLE = 1 << 3;
        const SDMA_CLEANUP = 1 << 8;
        const SDMA_INT_ENABLE = 1 << 9;
        const SDMA_ENABLE = 1 << 11;
        const SDMA_HALT = 1 << 12;
        const DRAIN_LAUNCH_QUEUE = 1 << 13;
    }

    #[derive(Clone, Copy, Debug)]
    pub struct SendDmaStatus: u64 {
        const SPLIT_FIFO_EMPTY = 1 << 25;
        const SCOREBOARD_EMPTY = 1 << 30;
        const HALTED = 1 << 61;
    }
}

#[bitfield(u64)]
pub struct SendCtrl {
    __: bool,
    pub interrupt_when_available: bool,
    pub update_availability: bool,
    __: bool,
    pub special_trigger: bool,
    #[bits(11)]
    __: u16,
    #[bits(8)]
    pub buffer_to_disarm: usize,
    #[bits(7)]
    __: u8,
    pub disarm: bool,
    __: u32,
}

#[bitfield(u64)]
pub struct SendDmaLenGen {
    pub length: u16,
    #[bits(2)]
    pub generation: u8,
    /// Setting it loads the generation, and turns checking on.
    pub check_generation: bool,
    #[bits(45)]
    __: u64,
}

#[bitfield(u64)]
pub struct SendDmaHead {
    pub head: u16,
    __: u16,
    pub internal_head: u16,
    __: u16,
}

#[bitfield(u64)]
pub struct RcvCtrl {
    #[bits(20)]
    __: u32,
    /// A bit for each context.
    #[bits(18)]
    pub interrupting: u32,
    #[bits(3)]
    __: u8,
    /// 6, 10 or 18 contexts.
    #[bits(2)]
    pub context_config: u8,
    #[bits(4)]
    __: u8,
    pub write_tails: bool,
    __: u16,
}

#[bitfield(u64)]
pub struct PortRcvCtrl {
    /// A bit for each context.
    #[bits(18)]
    pub enabled: u32,
    #[bits(21)]
    __: u32,
    pub port_enabled: bool,
    pub map_queue_pairs: bool,
    pub ignore_partitions: bool,
    #[bits(22)]
    __: u32,
}

#[bitfield(u64)]
pub struct ExtCtrl {
    __: u32,
    pub inverted: u16,
    pub driven: u16,
}

#[bitfield(u64)]
pub struct ExtStatus {
    #[bits(14)]
    __: u16,
    pub self_test_done: bool,
    #[bits(33)]
    __: u64,
    pub pins: u16,
}

#[bitfield(u64)]
pub struct IbcCtrlA {
    __: u16,
    #[bits(3)]
    pub physical_command: u8,
    #[bits(2)]
    pub link_command: u8,
    /// In words, from the LRH through the ICRC.
    #[bits(11)]
    pub longest_packet: usize,
    #[bits(29)]
    __: u32,
    pub link_enabled: bool,
    #[bits(2)]
    __: u8,
}

#[bitfield(u64)]
pub struct IbcCtrlB {
    #[bits(2)]
    __: u8,
    pub sdr: bool,
    pub ddr: bool,
    pub qdr: bool,
    /// Zero allows one lane only.
    #[bits(2)]
    pub widths: u8,
    #[bits(25)]
    __: u32,
    pub lid: u16,
    pub lid_mask: u16,
}

#[bitfield(u64)]
pub struct IbcStatusA {
    #[bits(5)]
    pub physical_state: u8,
    #[bits(3)]
    pub state: u8,
    pub ddr: bool,
    pub four_lanes: bool,
    #[bits(19)]
    __: u32,
    pub qdr: bool,
    #[bits(34)]
    __: u64,
}
