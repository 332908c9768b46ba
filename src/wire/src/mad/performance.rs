//! Performance management: a port's counters (chapter 16.1).

use num_enum::{FromPrimitive, IntoPrimitive};
use zerocopy::big_endian::{U16, U32, U64};

use super::MadHeader;
use crate::{big_endian_bits, layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive, IntoPrimitive)]
#[repr(u16)]
pub enum PerformanceAttribute {
    ClassPortInfo = 0x01,
    PortCounters = 0x12,
    PortCountersExtended = 0x1d,
    #[num_enum(catch_all)]
    Other(u16),
}

big_endian_bits! { u16 as U16;
    /// Which of the [`PortCounters`] a Set clears.
    pub struct CounterSelect {
        pub received_packets: bool,
        pub sent_packets: bool,
        pub received_words: bool,
        pub sent_words: bool,
        #[bits(3)]
        __: u8,
        pub receive_constraint_errors: bool,
        pub send_constraint_errors: bool,
        pub send_discards: bool,
        pub relay_errors: bool,
        __: bool,
        pub receive_errors: bool,
        pub link_downed: bool,
        #[bits(2)]
        __: u8,
    }

    /// Which of the [`PortCountersExtended`] a Set clears.
    pub struct ExtendedCounterSelect {
        #[bits(12)]
        __: u16,
        pub received_packets: bool,
        pub sent_packets: bool,
        pub received_words: bool,
        pub sent_words: bool,
    }
}

layout! {
    pub struct PerformanceMad {
        pub header: MadHeader,
        pub reserved: [u8; 40],
        pub data: [u8; 192],
    }

    /// Counters that stop at their greatest value. A word has four bytes.
    pub struct PortCounters {
        pub reserved: u8,
        pub port: u8,
        pub select: CounterSelect,
        pub symbol_errors: U16,
        pub link_recoveries: u8,
        pub link_downed: u8,
        pub receive_errors: U16,
        pub remote_physical_errors: U16,
        pub relay_errors: U16,
        pub send_discards: U16,
        pub send_constraint_errors: u8,
        pub receive_constraint_errors: u8,
        pub more_select: u8,
        pub integrity_and_overrun_errors: u8,
        pub qp1_dropped: U16,
        pub vl15_dropped: U16,
        pub sent_words: U32,
        pub received_words: U32,
        pub sent_packets: U32,
        pub received_packets: U32,
    }

    pub struct PortCountersExtended {
        pub reserved: u8,
        pub port: u8,
        pub select: ExtendedCounterSelect,
        pub more_select: U32,
        pub sent_words: U64,
        pub received_words: U64,
        pub sent_packets: U64,
        pub received_packets: U64,
    }
}

impl PerformanceMad {
    /// The port number that stands for all of a node's ports.
    pub const ALL_PORTS: u8 = 0xff;
    /// The class capability of accepting [`Self::ALL_PORTS`].
    pub const CAN_SELECT_ALL_PORTS: u16 = 1 << 8;
    /// The class capability of having the counters in [`PortCountersExtended`].
    pub const HAS_EXTENDED_COUNTERS: u16 = 1 << 10;

    pub fn attribute(&self) -> PerformanceAttribute {
        self.header.attribute.get().into()
    }
}
