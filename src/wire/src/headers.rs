//! The layout of each packet header (InfiniBand Architecture, volume 1, chapter 5).

use bitfield_struct::bitfield;
use num_enum::{FromPrimitive, IntoPrimitive};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{MemoryKey, Opcode, Pkey, Psn, Qkey, Qpn};

/// Declares a `#[repr(C)]` struct that converts to and from bytes. The caller depends on `zerocopy`.
#[macro_export]
macro_rules! layout {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        $item
    )*};
}

/// Declares a big-endian word of named bits, most significant first, for use in a [`layout!`].
/// The caller depends on `bitfield-struct` and `zerocopy`.
#[macro_export]
macro_rules! big_endian_bits {
    ($int:ident as $word:ident; $($item:item)*) => {$(
        #[bitfield_struct::bitfield(
            $int,
            order = Msb,
            repr = zerocopy::big_endian::$word,
            from = zerocopy::big_endian::$word::new,
            into = zerocopy::big_endian::$word::get
        )]
        #[derive(PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        $item
    )*};
}

big_endian_bits! { u16 as U16;
    /// The first half-word of a local route header.
    pub struct LrhControl {
        #[bits(4)]
        pub virtual_lane: u8,
        #[bits(4)]
        pub version: u8,
        #[bits(4)]
        pub service_level: u8,
        #[bits(2)]
        __: u8,
        /// [`Lrh::NEXT_BTH`] or [`Lrh::NEXT_GRH`].
        #[bits(2)]
        pub next_header: u8,
    }

    pub struct LrhLength {
        #[bits(5)]
        __: u8,
        /// Four-byte words from the LRH through the ICRC.
        #[bits(11)]
        pub words: u16,
    }
}

big_endian_bits! { u32 as U32;
    /// The first word of a global route header.
    pub struct GrhFlow {
        #[bits(4)]
        pub version: u8,
        pub traffic_class: u8,
        #[bits(20)]
        pub flow_label: u32,
    }

    /// A byte and a 24-bit number, as many headers and contexts pair them.
    pub struct Tagged24 {
        pub tag: u8,
        #[bits(24)]
        pub number: u32,
    }

    /// The last word of a base transport header.
    pub struct BthSequence {
        pub ack_request: bool,
        /// Reserved by InfiniBand. Between two softhca ports it carries what RoCEv2 has no header for.
        #[bits(7)]
        pub reserved: u8,
        #[bits(24)]
        pub psn: u32,
    }
}

impl Tagged24 {
    pub fn qpn(self) -> Qpn {
        Qpn::new(self.number())
    }

    pub fn psn(self) -> Psn {
        Psn::new(self.number())
    }
}

impl From<Qpn> for Tagged24 {
    fn from(qpn: Qpn) -> Self {
        Self::new().with_number(qpn.get())
    }
}

#[bitfield(u8, order = Msb)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct BthFlags {
    pub solicited: bool,
    /// Set while the sender's path migration state is "migrated".
    pub migrated: bool,
    #[bits(2)]
    pub pad: u8,
    #[bits(4)]
    pub version: u8,
}

layout! {
    /// Local route header.
    pub struct Lrh {
        pub control: LrhControl,
        pub dlid: U16,
        pub length: LrhLength,
        pub slid: U16,
    }

    /// Global route header.
    pub struct Grh {
        pub flow: GrhFlow,
        /// Bytes from the end of this header through the ICRC.
        pub payload_length: U16,
        pub next_header: u8,
        pub hop_limit: u8,
        pub sgid: [u8; 16],
        pub dgid: [u8; 16],
    }

    /// Base transport header.
    #[derive(Default)]
    pub struct Bth {
        pub opcode: u8,
        pub flags: BthFlags,
        pub pkey: U16,
        /// The tag holds the congestion bits, FECN first.
        pub destination: Tagged24,
        pub sequence: BthSequence,
    }

    /// Datagram extended transport header.
    pub struct Deth {
        pub qkey: U32,
        pub source: Tagged24,
    }

    /// RDMA extended transport header.
    pub struct Reth {
        pub address: U64,
        pub rkey: U32,
        pub length: U32,
    }

    /// Atomic extended transport header.
    pub struct AtomicEth {
        pub address: U64,
        pub rkey: U32,
        pub swap_or_add: U64,
        pub compare: U64,
    }

    /// Acknowledge extended transport header: a syndrome and a message sequence number.
    pub struct Aeth(pub Tagged24);
}

impl Lrh {
    pub const NEXT_BTH: u8 = 2;
    pub const NEXT_GRH: u8 = 3;
    /// The lane of subnet management packets.
    pub const MANAGEMENT_LANE: u8 = 15;
}

impl Grh {
    pub const VERSION: u8 = 6;
    pub const NEXT_BTH: u8 = 0x1b;
}

impl Bth {
    const FORWARD_CONGESTION: u8 = 1 << 7;
    const BACKWARD_CONGESTION: u8 = 1 << 6;

    /// The header of a RoCEv2 congestion notification packet.
    pub fn congestion_notice(pkey: Pkey, destination: Qpn) -> Self {
        let mut bth = Self::new(Opcode::CNP_ROCE, pkey, destination, Psn::default());
        bth.destination.set_tag(Self::BACKWARD_CONGESTION);
        bth
    }

    /// Whether the FECN bit is set. It stands for an ECN mark on the packet's datagram too.
    pub fn met_congestion(&self) -> bool {
        self.destination.tag() & Self::FORWARD_CONGESTION != 0
    }

    pub fn mark_congestion(&mut self) {
        self.destination
            .set_tag(self.destination.tag() | Self::FORWARD_CONGESTION);
    }

    pub fn new(opcode: Opcode, pkey: Pkey, destination: Qpn, psn: Psn) -> Self {
        Self {
            opcode: opcode.0,
            flags: BthFlags::new(),
            pkey: pkey.0.into(),
            destination: destination.into(),
            sequence: BthSequence::new().with_psn(psn.get()),
        }
    }

    pub fn opcode(&self) -> Opcode {
        Opcode(self.opcode)
    }

    pub fn pkey(&self) -> Pkey {
        Pkey(self.pkey.get())
    }

    pub fn qpn(&self) -> Qpn {
        self.destination.qpn()
    }

    pub fn psn(&self) -> Psn {
        Psn::new(self.sequence.psn())
    }
}

impl Deth {
    pub fn new(qkey: Qkey, source: Qpn) -> Self {
        Self {
            qkey: qkey.0.into(),
            source: source.into(),
        }
    }

    pub fn qkey(&self) -> Qkey {
        Qkey(self.qkey.get())
    }
}

impl Reth {
    pub fn rkey(&self) -> MemoryKey {
        MemoryKey(self.rkey.get())
    }
}

impl AtomicEth {
    pub fn rkey(&self) -> MemoryKey {
        MemoryKey(self.rkey.get())
    }
}

/// Why a responder refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive, IntoPrimitive)]
#[repr(u8)]
pub enum Nak {
    Sequence = 0,
    InvalidRequest = 1,
    RemoteAccess = 2,
    RemoteOperation = 3,
    #[num_enum(catch_all)]
    Reserved(u8),
}

/// What an acknowledgement says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// With the encoded count of posted receives.
    Ack {
        credits: u8,
    },
    /// With the encoded time to wait.
    ReceiverNotReady {
        timer: u8,
    },
    Nak(Nak),
    Reserved,
}

impl Syndrome {
    /// An acknowledgement that sets no limit on further sends.
    pub const ACK: Self = Self::Ack { credits: 0x1f };
}

#[bitfield(u8, order = Msb)]
struct SyndromeBits {
    #[bits(3)]
    kind: u8,
    #[bits(5)]
    value: u8,
}

impl Aeth {
    /// Keeps the low 24 bits of `msn`.
    pub fn new(syndrome: Syndrome, msn: u32) -> Self {
        let (kind, value) = match syndrome {
            Syndrome::Ack { credits } => (0, credits),
            Syndrome::ReceiverNotReady { timer } => (1, timer),
            Syndrome::Reserved => (2, 0),
            Syndrome::Nak(nak) => (3, nak.into()),
        };
        let bits = SyndromeBits::new().with_kind(kind).with_value(value & 0x1f);
        Self(
            Tagged24::new()
                .with_tag(bits.into())
                .with_number(Psn::new(msn).get()),
        )
    }

    pub fn syndrome(&self) -> Syndrome {
        let bits = SyndromeBits::from(self.0.tag());
        match bits.kind() {
            0 => Syndrome::Ack {
                credits: bits.value(),
            },
            1 => Syndrome::ReceiverNotReady {
                timer: bits.value(),
            },
            3 => Syndrome::Nak(bits.value().into()),
            _ => Syndrome::Reserved,
        }
    }

    pub fn msn(&self) -> u32 {
        self.0.number()
    }
}
