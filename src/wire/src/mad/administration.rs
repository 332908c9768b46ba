//! Subnet administration: queries, their records, and the RMPP header that carries tables (chapter 15).

use num_enum::{FromPrimitive, IntoPrimitive};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{MadHeader, NodeInfo, PkeyBlock, PortInfo, SmInfo, SmpData, SwitchInfo};
use crate::{big_endian_bits, layout};

/// One record, or one segment of a table.
pub type SaData = [u8; 200];

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive, IntoPrimitive)]
#[repr(u16)]
pub enum SaAttribute {
    ClassPortInfo = 0x01,
    Notice = 0x02,
    InformInfo = 0x03,
    NodeRecord = 0x11,
    PortInfoRecord = 0x12,
    SwitchInfoRecord = 0x14,
    LinearForwardingRecord = 0x15,
    SmInfoRecord = 0x18,
    LinkRecord = 0x20,
    ServiceRecord = 0x31,
    PkeyTableRecord = 0x33,
    PathRecord = 0x35,
    MemberRecord = 0x38,
    #[num_enum(catch_all)]
    Other(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive, IntoPrimitive)]
#[repr(u8)]
pub enum RmppType {
    Data = 1,
    Acknowledge = 2,
    Stop = 3,
    Abort = 4,
    #[num_enum(catch_all)]
    Other(u8),
}

big_endian_bits! { u32 as U32;
    pub struct RmppControl {
        pub version: u8,
        /// An [`RmppType`].
        pub kind: u8,
        #[bits(5)]
        pub response_time: u8,
        pub last: bool,
        pub first: bool,
        /// Without this, the MAD stands alone and the RMPP header means nothing.
        pub active: bool,
        pub status: u8,
    }

    pub struct PathFlow {
        pub raw: bool,
        #[bits(3)]
        __: u8,
        #[bits(20)]
        pub label: u32,
        pub hop_limit: u8,
    }

    pub struct MemberFlow {
        #[bits(4)]
        pub service_level: u8,
        #[bits(20)]
        pub label: u32,
        pub hop_limit: u8,
    }

    pub struct Membership {
        #[bits(4)]
        pub scope: u8,
        /// A [`JoinState`].
        #[bits(4)]
        pub state: u8,
        pub proxy: bool,
        #[bits(23)]
        __: u32,
    }
}

big_endian_bits! { u16 as U16;
    pub struct PathClass {
        pub traffic_class: u8,
        pub reversible: bool,
        #[bits(7)]
        pub paths: u8,
    }

    pub struct PathService {
        #[bits(12)]
        pub class: u16,
        #[bits(4)]
        pub level: u8,
    }
}

/// An MTU, rate or packet lifetime, and how a query compares with it.
#[bitfield_struct::bitfield(u8, order = Msb)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, zerocopy::KnownLayout)]
pub struct Selected {
    #[bits(2)]
    pub selector: u8,
    #[bits(6)]
    pub value: u8,
}

impl Selected {
    pub const GREATER: u8 = 0;
    pub const LESS: u8 = 1;
    pub const EXACTLY: u8 = 2;
    pub const BEST: u8 = 3;

    pub fn exactly(value: u8) -> Self {
        Self::new().with_selector(Self::EXACTLY).with_value(value)
    }
}

bitflags::bitflags! {
    /// How a port belongs to a multicast group.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct JoinState: u8 {
        const FULL = 1;
        const NON_MEMBER = 2;
        const SEND_ONLY_NON_MEMBER = 4;
        const SEND_ONLY_FULL = 8;
    }

    /// The fields that a path query gives.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct PathComponents: u64 {
        const SERVICE_ID = 0b11;
        const DGID = 1 << 2;
        const SGID = 1 << 3;
        const DLID = 1 << 4;
        const SLID = 1 << 5;
        const FLOW_LABEL = 1 << 8;
        const TRAFFIC_CLASS = 1 << 10;
        const PKEY = 1 << 13;
        const QOS_CLASS = 1 << 14;
        const SERVICE_LEVEL = 1 << 15;
        const MTU_SELECTOR = 1 << 16;
        const MTU = 1 << 17;
        const RATE_SELECTOR = 1 << 18;
        const RATE = 1 << 19;
        const LIFETIME_SELECTOR = 1 << 20;
        const LIFETIME = 1 << 21;
    }

    /// The fields that a multicast request gives.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MemberComponents: u64 {
        const MGID = 1 << 0;
        const PORT_GID = 1 << 1;
        const QKEY = 1 << 2;
        const MLID = 1 << 3;
        const MTU_SELECTOR = 1 << 4;
        const MTU = 1 << 5;
        const TRAFFIC_CLASS = 1 << 6;
        const PKEY = 1 << 7;
        const RATE_SELECTOR = 1 << 8;
        const RATE = 1 << 9;
        const LIFETIME_SELECTOR = 1 << 10;
        const LIFETIME = 1 << 11;
        const SERVICE_LEVEL = 1 << 12;
        const FLOW_LABEL = 1 << 13;
        const HOP_LIMIT = 1 << 14;
        const SCOPE = 1 << 15;
        const JOIN_STATE = 1 << 16;
    }
}

layout! {
    /// The header of the reliable multi-packet protocol.
    pub struct RmppHeader {
        pub control: RmppControl,
        /// Counted from 1.
        pub segment: U32,
        /// Of data: the bytes after this header, in all segments for the first and in this one for
        /// the last. Of an acknowledgement: the last segment that may be sent.
        pub length_or_window: U32,
    }

    pub struct SaHeader {
        pub sm_key: U64,
        /// The distance between a table's records, in units of eight bytes.
        pub record_words: U16,
        pub reserved: U16,
        /// Bit N says that the request's Nth field counts.
        pub components: U64,
    }

    pub struct SaMad {
        pub header: MadHeader,
        pub rmpp: RmppHeader,
        pub sa: SaHeader,
        pub data: SaData,
    }

    pub struct NodeRecord {
        pub lid: U16,
        pub reserved: U16,
        pub node: NodeInfo,
        pub description: SmpData,
    }

    pub struct PortInfoRecord {
        pub lid: U16,
        pub port: u8,
        pub options: u8,
        pub info: PortInfo,
    }

    pub struct SwitchInfoRecord {
        pub lid: U16,
        pub reserved: U16,
        pub info: SwitchInfo,
    }

    pub struct LinearForwardingRecord {
        pub lid: U16,
        pub block: U16,
        pub reserved: U32,
        pub ports: SmpData,
    }

    pub struct SmInfoRecord {
        pub lid: U16,
        pub reserved: U16,
        pub info: SmInfo,
    }

    pub struct LinkRecord {
        pub from_lid: U16,
        pub from_port: u8,
        pub to_port: u8,
        pub to_lid: U16,
    }

    pub struct PkeyTableRecord {
        pub lid: U16,
        pub block: U16,
        pub port: u8,
        pub reserved: [u8; 3],
        pub pkeys: PkeyBlock,
    }

    pub struct ServiceRecord {
        pub id: U64,
        pub gid: [u8; 16],
        pub pkey: U16,
        pub reserved: U16,
        /// In seconds; all ones is for ever.
        pub lease: U32,
        pub key: [u8; 16],
        pub name: [u8; 64],
        pub data: [u8; 64],
    }

    pub struct PathRecord {
        pub service_id: U64,
        pub dgid: [u8; 16],
        pub sgid: [u8; 16],
        pub dlid: U16,
        pub slid: U16,
        pub flow: PathFlow,
        pub class: PathClass,
        pub pkey: U16,
        pub service: PathService,
        pub mtu: Selected,
        pub rate: Selected,
        pub lifetime: Selected,
        pub preference: u8,
        pub reserved: [u8; 6],
    }

    /// A port's membership of a multicast group.
    pub struct MemberRecord {
        pub mgid: [u8; 16],
        pub port_gid: [u8; 16],
        pub qkey: U32,
        pub mlid: U16,
        pub mtu: Selected,
        pub traffic_class: u8,
        pub pkey: U16,
        pub rate: Selected,
        pub lifetime: Selected,
        pub flow: MemberFlow,
        pub membership: Membership,
    }

    /// A subscription to notices.
    pub struct InformInfo {
        /// Whom the notices are about, unless zero.
        pub gid: [u8; 16],
        /// Otherwise this and the last LID say so; all ones is anybody.
        pub first_lid: U16,
        pub last_lid: U16,
        pub reserved: U16,
        pub generic: u8,
        /// Zero ends the subscription.
        pub subscribe: u8,
        pub severity: U16,
        /// All ones is any trap.
        pub trap: U16,
        pub queue_pair: U32,
        pub issuer_type: U32,
    }

    /// A notice as the administrator reports it.
    pub struct Report {
        pub notice: super::Notice,
        pub issuer_gid: [u8; 16],
    }
}

impl SaMad {
    /// In the modifier of a port query: the mask need only contain the query's capabilities.
    pub const MATCH_CAPABILITIES: u32 = 1 << 31;
    /// The class capability of honouring [`Self::MATCH_CAPABILITIES`].
    pub const CAN_MATCH_CAPABILITIES: u16 = 1 << 13;
    pub const HAS_MULTICAST: u16 = 1 << 9;
    /// The second-mask class capability of accepting [`JoinState::SEND_ONLY_FULL`].
    pub const HAS_SEND_ONLY_FULL_MEMBERS: u32 = 1 << 12 << 5;

    pub fn attribute(&self) -> SaAttribute {
        self.header.attribute.get().into()
    }
}

/// A record that queries select by comparing some of its fields.
pub trait Record: FromBytes + IntoBytes + Immutable + Copy {
    /// The width in bits of each field that a bit of the component mask stands for.
    const FIELDS: &[u16];

    /// Whether this record has the same value as `query` in each field that `components` names.
    fn matches(&self, query: &Self, components: u64) -> bool {
        let (ours, theirs) = (self.as_bytes(), query.as_bytes());
        let same = |bit: usize| (ours[bit / 8] ^ theirs[bit / 8]) & (0x80 >> (bit % 8)) == 0;
        let mut end = 0;
        Self::FIELDS.iter().enumerate().all(|(index, &width)| {
            let start = end;
            end += usize::from(width);
            components >> index & 1 == 0 || (start..end).all(same)
        })
    }
}

macro_rules! records {
    ($($record:ty: $fields:expr;)*) => {$(
        impl Record for $record {
            const FIELDS: &[u16] = &$fields;
        }

        const _: () = {
            let (mut bits, mut index) = (0, 0);
            while index < <$record>::FIELDS.len() {
                bits += <$record>::FIELDS[index] as usize;
                index += 1;
            }
            assert!(bits == size_of::<$record>() * 8);
        };
    )*};
}

records! {
    NodeRecord: [16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512];
    PortInfoRecord: [
        16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8,
        8, 8, 4, 4, 3, 5, 4, 1, 1, 1, 1, 16, 16, 16, 8, 1, 2, 5, 3, 5, 4, 4, 16, 8, 24, 16, 4, 4, 3, 5,
    ];
    SwitchInfoRecord: [16, 16, 16, 16, 16, 16, 8, 8, 8, 5, 1, 2, 16, 16, 1, 1, 1, 1, 1, 11, 16];
    LinearForwardingRecord: [16, 16, 32, 512];
    SmInfoRecord: [16, 16, 64, 64, 32, 4, 4];
    LinkRecord: [16, 8, 8, 16];
    PkeyTableRecord: [16, 16, 8, 24, 512];
    ServiceRecord: [
        64, 128, 16, 16, 32, 128, 512, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8,
        16, 16, 16, 16, 16, 16, 16, 16, 32, 32, 32, 32, 64, 64,
    ];
    MemberRecord: [128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1, 23];
}

impl PortInfoRecord {
    /// The capability mask's bit in a component mask.
    pub const CAPABILITIES: u64 = 1 << 7;
}

impl ServiceRecord {
    /// The components that identify a service: its ID, GID and P_Key.
    pub const IDENTITY: u64 = 0b111;
    pub const LEASE: u64 = 1 << 4;
}

const _: () = assert!(size_of::<PathRecord>() == 64 && size_of::<SaMad>() == super::SIZE);
