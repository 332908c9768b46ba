//! Subnet management packets, or SMPs, and their attributes (chapter 14).

use std::fmt;

use num_enum::{FromPrimitive, IntoPrimitive};
use zerocopy::FromZeros;
use zerocopy::big_endian::{U16, U32, U64};

use super::{Class, MadHeader, Method, SIZE, padded};
use crate::{Gid, Lid, Mtu, Tagged24, big_endian_bits, layout};

/// The attribute that an SMP carries.
pub type SmpData = [u8; 64];
/// One block of a P_Key table.
pub type PkeyBlock = [U16; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromPrimitive, IntoPrimitive)]
#[repr(u16)]
pub enum SmpAttribute {
    Notice = 0x02,
    NodeDescription = 0x10,
    NodeInfo = 0x11,
    SwitchInfo = 0x12,
    GuidInfo = 0x14,
    PortInfo = 0x15,
    PkeyTable = 0x16,
    SlToVlTable = 0x17,
    VlArbitrationTable = 0x18,
    LinearForwardingTable = 0x19,
    MulticastForwardingTable = 0x1b,
    SmInfo = 0x20,
    LedInfo = 0x31,
    #[num_enum(catch_all)]
    Other(u16),
}

/// How far a link has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromPrimitive, IntoPrimitive)]
#[repr(u8)]
pub enum PortState {
    #[num_enum(default)]
    Down = 1,
    /// Trained: subnet management passes.
    Init = 2,
    /// Configured: the port receives data.
    Armed = 3,
    Active = 4,
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Down => "DOWN",
            Self::Init => "INIT",
            Self::Armed => "ARMED",
            Self::Active => "ACTIVE",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive, IntoPrimitive)]
#[repr(u8)]
pub enum PhysicalState {
    NoChange = 0,
    Sleep = 1,
    Polling = 2,
    Disabled = 3,
    LinkUp = 5,
    #[num_enum(catch_all)]
    Other(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoPrimitive)]
#[repr(u8)]
pub enum NodeType {
    ChannelAdapter = 1,
    Switch = 2,
    /// Not a node, but notices come from it too.
    Manager = 4,
}

bitflags::bitflags! {
    /// A port's capability mask.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        const IS_SM = 1 << 1;
        const TRAPS = 1 << 3;
        const AUTOMATIC_MIGRATION = 1 << 5;
        const SL_MAPPING = 1 << 6;
        const LED_INFO = 1 << 9;
        const SYSTEM_IMAGE_GUID = 1 << 11;
        const CAPABILITY_MASK_NOTICE = 1 << 22;
        const CLIENT_REREGISTRATION = 1 << 25;
    }
}

big_endian_bits! { u32 as U32;
    pub struct PortLink {
        #[bits(4)]
        pub speed_supported: u8,
        /// A [`PortState`], or zero in a Set that leaves it alone.
        #[bits(4)]
        pub state: u8,
        /// A [`PhysicalState`].
        #[bits(4)]
        pub physical_state: u8,
        #[bits(4)]
        pub down_default_state: u8,
        #[bits(2)]
        pub mkey_protection: u8,
        #[bits(3)]
        __: u8,
        #[bits(3)]
        pub lmc: u8,
        #[bits(4)]
        pub speed_active: u8,
        #[bits(4)]
        pub speed_enabled: u8,
    }

    pub struct PortLanes {
        #[bits(4)]
        pub neighbor_mtu: u8,
        #[bits(4)]
        pub sm_service_level: u8,
        #[bits(4)]
        pub capability: u8,
        #[bits(4)]
        pub init_type: u8,
        pub high_limit: u8,
        pub high_arbitration_entries: u8,
    }

    pub struct PortLimits {
        pub low_arbitration_entries: u8,
        #[bits(4)]
        pub init_type_reply: u8,
        #[bits(4)]
        pub mtu_capability: u8,
        #[bits(3)]
        pub stall_count: u8,
        #[bits(5)]
        pub head_of_queue_life: u8,
        #[bits(4)]
        pub operational_lanes: u8,
        pub enforce_inbound: bool,
        pub enforce_outbound: bool,
        #[bits(2)]
        pub filter_raw: u8,
    }

    /// The attribute modifier of a P_Key, SL-to-VL or arbitration table.
    pub struct TableModifier {
        pub high: u16,
        pub low: u16,
    }

    /// The attribute modifier of a multicast forwarding table.
    pub struct MulticastModifier {
        /// Which sixteen ports.
        #[bits(4)]
        pub position: u8,
        #[bits(19)]
        __: u32,
        /// Which 32 multicast LIDs.
        #[bits(9)]
        pub block: u16,
    }
}

big_endian_bits! { u16 as U16;
    pub struct PortSubnet {
        pub guid_capacity: u8,
        pub client_reregister: bool,
        #[bits(2)]
        __: u8,
        #[bits(5)]
        pub timeout: u8,
    }

    pub struct SwitchState {
        #[bits(5)]
        pub life_time: u8,
        /// Set when a link comes or goes; a manager writes one to clear it.
        pub port_state_change: bool,
        #[bits(10)]
        __: u16,
    }

    pub struct SwitchFeatures {
        pub inbound_enforcement: bool,
        pub outbound_enforcement: bool,
        #[bits(2)]
        pub filter_raw: u8,
        pub enhanced_port_zero: bool,
        #[bits(11)]
        __: u16,
    }
}

layout! {
    /// A subnet management packet. A LID-routed one leaves the route's fields zero.
    pub struct Smp {
        pub header: MadHeader,
        pub mkey: U64,
        pub route_slid: U16,
        pub route_dlid: U16,
        pub reserved: [u8; 28],
        pub data: SmpData,
        /// The port by which to leave each node; entry 0 is unused.
        pub initial_path: [u8; 64],
        pub return_path: [u8; 64],
    }

    pub struct NodeInfo {
        pub base_version: u8,
        pub class_version: u8,
        pub node_type: u8,
        pub ports: u8,
        pub system_image_guid: U64,
        pub node_guid: U64,
        pub port_guid: U64,
        pub partition_capacity: U16,
        pub device_id: U16,
        pub revision: U32,
        /// The port by which the request arrived, and the vendor's ID.
        pub port_and_vendor: Tagged24,
    }

    pub struct PortInfo {
        pub mkey: U64,
        pub prefix: U64,
        pub lid: U16,
        pub sm_lid: U16,
        pub capabilities: U32,
        pub diagnostic_code: U16,
        /// In seconds; zero is for ever.
        pub mkey_lease: U16,
        pub local_port: u8,
        pub width_enabled: u8,
        pub width_supported: u8,
        pub width_active: u8,
        pub link: PortLink,
        pub lanes: PortLanes,
        pub limits: PortLimits,
        pub mkey_violations: U16,
        pub pkey_violations: U16,
        pub qkey_violations: U16,
        pub subnet: PortSubnet,
        pub response_time: u8,
        pub error_thresholds: u8,
        pub later_additions: [u8; 10],
    }

    pub struct SwitchInfo {
        pub linear_capacity: U16,
        pub random_capacity: U16,
        pub multicast_capacity: U16,
        pub linear_top: U16,
        pub default_ports: [u8; 3],
        pub state: SwitchState,
        /// The rest of a count of LIDs for each port, which only random forwarding uses.
        pub lids_per_port: u8,
        pub enforcement_capacity: U16,
        pub features: SwitchFeatures,
        pub multicast_top: U16,
    }

    pub struct SmInfo {
        pub guid: U64,
        pub key: U64,
        pub activity: U32,
        /// The priority is the high half, the state the low.
        pub priority_and_state: u8,
    }

    /// What a trap reports.
    pub struct Notice {
        /// The severity, under a top bit that marks a standard notice, and the issuer's [`NodeType`].
        pub kind: Tagged24,
        pub trap: U16,
        pub issuer: U16,
        pub count: U16,
        pub details: [u8; 54],
    }

    /// The details of [`Notice::PORT_IN_SERVICE`] and its opposite.
    struct ServiceChange {
        reserved: [u8; 6],
        gid: [u8; 16],
    }

    /// The details of [`Notice::CAPABILITIES_CHANGED`].
    struct CapabilityChange {
        reserved: U16,
        lid: U16,
        other_changes: U16,
        capabilities: U32,
    }
}

impl Smp {
    pub fn new(method: Method, attribute: SmpAttribute, transaction: u64) -> Self {
        Self {
            header: MadHeader::new(Class::LidRouted, method, attribute.into(), transaction),
            ..Self::new_zeroed()
        }
    }

    /// The same packet about to leave by each of `ports` in turn, at most 63.
    pub fn directed(mut self, ports: &[u8]) -> Self {
        self.header.class = Class::DirectedRoute.into();
        self.header.hop_count = ports.len() as u8;
        self.route_slid = Lid::PERMISSIVE.0.into();
        self.route_dlid = Lid::PERMISSIVE.0.into();
        self.initial_path[1..=ports.len()].copy_from_slice(ports);
        self
    }

    pub fn attribute(&self) -> SmpAttribute {
        self.header.attribute.get().into()
    }

    pub fn to_bytes(self) -> [u8; SIZE] {
        zerocopy::transmute!(self)
    }
}

impl PortInfo {
    pub fn lid(&self) -> Lid {
        Lid(self.lid.get())
    }

    pub fn sm_lid(&self) -> Lid {
        Lid(self.sm_lid.get())
    }

    pub fn state(&self) -> PortState {
        self.link.state().into()
    }

    pub fn physical_state(&self) -> PhysicalState {
        self.link.physical_state().into()
    }

    /// The MTU that the link runs with.
    pub fn mtu(&self) -> Mtu {
        self.lanes.neighbor_mtu().try_into().unwrap_or_default()
    }

    pub fn mtu_capability(&self) -> Mtu {
        self.limits.mtu_capability().try_into().unwrap_or_default()
    }
}

impl SmInfo {
    /// The lowest priority, in the state of master.
    pub const MASTER: u8 = 3;
}

impl Notice {
    pub const PORT_IN_SERVICE: u16 = 64;
    pub const PORT_OUT_OF_SERVICE: u16 = 65;
    pub const LINK_CHANGED: u16 = 128;
    pub const CAPABILITIES_CHANGED: u16 = 144;
    const URGENT: u8 = 0x81;
    const SUBNET_MANAGEMENT: u8 = 0x83;
    const INFORMATIONAL: u8 = 0x84;

    /// The manager at `lid` can now reach a port, or no longer can.
    pub fn port_changed(lid: Lid, gid: Gid, in_service: bool) -> Self {
        let trap = if in_service {
            Self::PORT_IN_SERVICE
        } else {
            Self::PORT_OUT_OF_SERVICE
        };
        let details = padded(&ServiceChange {
            reserved: [0; _],
            gid: gid.0,
        });
        Self::new(
            Self::SUBNET_MANAGEMENT,
            NodeType::Manager,
            trap,
            lid,
            details,
        )
    }

    /// The port that the notice is about, if that is not its issuer.
    pub fn subject(&self) -> Option<Gid> {
        [Self::PORT_IN_SERVICE, Self::PORT_OUT_OF_SERVICE]
            .contains(&self.trap.get())
            .then(|| Gid(super::read::<ServiceChange, _>(&self.details).gid))
    }

    /// A link of the switch at `lid` has come or gone.
    pub fn link_changed(lid: Lid) -> Self {
        let details = padded(&U16::new(lid.0));
        Self::new(
            Self::URGENT,
            NodeType::Switch,
            Self::LINK_CHANGED,
            lid,
            details,
        )
    }

    /// An adapter's port has a new capability mask.
    pub fn capabilities_changed(port: &PortInfo) -> Self {
        let details = padded(&CapabilityChange {
            lid: port.lid,
            capabilities: port.capabilities,
            ..CapabilityChange::new_zeroed()
        });
        let (issuer, trap) = (NodeType::ChannelAdapter, Self::CAPABILITIES_CHANGED);
        Self::new(Self::INFORMATIONAL, issuer, trap, port.lid(), details)
    }

    /// The port's new capability mask, if that is all that this notice says has changed.
    pub fn new_capabilities(&self) -> Option<U32> {
        let change: CapabilityChange = super::read(&self.details);
        (self.trap == Self::CAPABILITIES_CHANGED && change.other_changes == 0)
            .then_some(change.capabilities)
    }

    fn new(severity: u8, issuer: NodeType, trap: u16, lid: Lid, details: [u8; 54]) -> Self {
        Self {
            kind: Tagged24::new()
                .with_tag(severity)
                .with_number(u8::from(issuer).into()),
            trap: trap.into(),
            issuer: lid.0.into(),
            count: U16::ZERO,
            details,
        }
    }
}

const _: () = assert!(size_of::<PortInfo>() == 64 && size_of::<Notice>() == 64);
const _: () = assert!(size_of::<NodeInfo>() == 40 && size_of::<SwitchInfo>() == 20);
