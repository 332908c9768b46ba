//! The agents that answer a subnet manager and a performance manager on a node's behalf.

mod node;
pub(crate) mod performance;
mod port;

use std::time::Instant;

pub use node::NodeIdentity;
pub(crate) use node::{Node, answer};
pub use port::LinkRequest;
pub(crate) use port::Port;
use softhca_wire::mad::{
    self, Capabilities, Class, Datagram, MadHeader, NodeType, Notice, PortInfo, PortState, Smp,
    SmpAttribute, SmpData, Status, TableModifier,
};
use softhca_wire::{Gid, Guid, Lid, Mtu, OwnedPacket, Packet, Pkey};
use zerocopy::big_endian::U16;

use crate::cable::PortEntry;

/// The number of an adapter's only port.
const PORT: u8 = 1;

/// The subnet and performance management agents of a one-port adapter, and the state they keep.
pub struct PortAgent {
    node: Node,
    port: Port,
    link_request: Option<LinkRequest>,
    capabilities_changed: bool,
}

impl PortAgent {
    /// What the agent itself can do. A port always advertises these.
    pub const CAPABILITIES: Capabilities = Capabilities::TRAPS
        .union(Capabilities::AUTOMATIC_MIGRATION)
        .union(Capabilities::SL_MAPPING)
        .union(Capabilities::LED_INFO)
        .union(Capabilities::SYSTEM_IMAGE_GUID)
        .union(Capabilities::CAPABILITY_MASK_NOTICE)
        .union(Capabilities::CLIENT_REREGISTRATION);

    pub fn new(identity: NodeIdentity<'_>) -> Self {
        Self {
            node: Node::new(&identity, NodeType::ChannelAdapter, PORT),
            port: Port::addressable(&identity, Self::CAPABILITIES),
            link_request: None,
            capabilities_changed: false,
        }
    }

    /// Answers a MAD. There is no answer to another class, a response, a trap's repression or a
    /// wrong M_Key. The caller deals with a directed route's pointer and direction.
    pub fn process(
        &mut self,
        now: Instant,
        mad: &[u8; mad::SIZE],
        check_mkey: bool,
    ) -> Option<[u8; mad::SIZE]> {
        match mad::read::<MadHeader, _>(mad).class() {
            Class::LidRouted | Class::DirectedRoute => {
                let smp: Smp = mad::read(mad);
                let trusted = !check_mkey || self.port.check_mkey(now, &smp)?;
                answer(&smp, trusted, |new| self.attribute(&smp, new)).map(Smp::to_bytes)
            }
            Class::Performance => performance::answer(mad, std::slice::from_mut(&mut self.port), 1),
            _ => None,
        }
    }

    /// Answers a packet as a whole port would, for one that has no host to pass MADs along.
    pub fn respond(&mut self, now: Instant, packet: Packet<'_>) -> Option<OwnedPacket> {
        let request = Datagram::parse(packet)?;
        let mut answer: Smp = mad::read(&self.process(now, &request.mad, true)?);
        if answer.header.class() == Class::DirectedRoute {
            let hop = answer.header.hop_pointer;
            if hop != answer.header.hop_count {
                return None;
            }
            *answer.return_path.get_mut(usize::from(hop))? = PORT;
            answer.header.status.set_returning(true);
        }
        Some(request.reply(answer.to_bytes()).to_packet())
    }

    fn attribute(&mut self, smp: &Smp, new: Option<&SmpData>) -> Result<SmpData, Status> {
        let modifier = TableModifier::from_bits(smp.header.modifier);
        match smp.attribute() {
            SmpAttribute::PortInfo if modifier.low() > PORT.into() => Err(Status::InvalidField),
            SmpAttribute::PortInfo => {
                if let Some(new) = new {
                    self.link_request = self.port.set(&mad::read(new))?.or(self.link_request);
                }
                Ok(self.port.describe(PORT, new))
            }
            SmpAttribute::PkeyTable => self.port.pkey_block(modifier.low(), new),
            SmpAttribute::SlToVlTable => Ok(self.port.lane_map(0, new)),
            SmpAttribute::VlArbitrationTable => self.port.arbitration(modifier.high(), new),
            _ => self.node.attribute(smp, PORT, new),
        }
    }

    /// Takes on the state that the switch's end of the link shows, under the switch's master.
    pub(crate) fn restore(&mut self, link: &PortEntry, switch: &PortInfo) {
        self.port.restore(link);
        let info = &mut self.port.info;
        (info.lid, info.sm_lid, info.prefix) = (link.lid, switch.sm_lid, switch.prefix);
        info.link.set_lmc(link.flags.lmc());
    }

    /// The physical link has trained, or has been lost.
    pub fn set_link(&mut self, up: bool) {
        self.port.set_link(up);
    }

    /// What a manager has asked of the link since the last call.
    pub fn take_link_request(&mut self) -> Option<LinkRequest> {
        self.link_request.take()
    }

    /// The trap to put on the link after [`Self::set_capabilities`], if the manager is owed one.
    pub fn take_trap(&mut self) -> Option<OwnedPacket> {
        let info = &self.port.info;
        let managed = info.state() > PortState::Init && info.sm_lid().is_unicast();
        (std::mem::take(&mut self.capabilities_changed) && managed).then(|| {
            let trap = self.node.trap(info, &Notice::capabilities_changed(info));
            Datagram::new(info.lid(), info.sm_lid(), trap.to_bytes()).to_packet()
        })
    }

    pub fn state(&self) -> PortState {
        self.port.info.state()
    }

    pub fn lid(&self) -> Lid {
        self.port.info.lid()
    }

    pub fn sm_lid(&self) -> Lid {
        self.port.info.sm_lid()
    }

    /// How many low bits of a LID are path bits.
    pub fn lmc(&self) -> u8 {
        self.port.info.link.lmc()
    }

    /// The MTU that the manager gave the link.
    pub fn mtu(&self) -> Mtu {
        self.port.info.mtu()
    }

    /// An entry of the GID table. One that no manager has filled has a GUID of zero.
    pub fn gid(&self, index: usize) -> Option<Gid> {
        let guid = self.node.guids.get(index)?;
        Some(Gid::new(self.port.info.prefix.get(), Guid(guid.get())))
    }

    /// Whether a packet for `gid` is for this port, under the subnet's prefix or the default one.
    pub fn has_gid(&self, gid: Gid) -> bool {
        [self.port.info.prefix.get(), Gid::DEFAULT_PREFIX].contains(&gid.prefix())
            && gid.guid() != Guid(0)
            && self.node.guids.contains(&gid.guid().0.into())
    }

    pub fn pkey(&self, index: usize) -> Option<Pkey> {
        self.port.pkeys.get(index).copied()
    }

    pub fn pkeys(&self) -> &[Pkey] {
        &self.port.pkeys
    }

    /// Sets the capabilities that the host's software provides, such as running a manager.
    pub fn set_capabilities(&mut self, mask: u32) {
        let mask = mask | Self::CAPABILITIES.bits();
        self.capabilities_changed |= self.port.info.capabilities != mask;
        self.port.info.capabilities = mask.into();
    }

    pub fn set_system_image_guid(&mut self, guid: Guid) {
        self.node.info.system_image_guid = guid.0.into();
    }

    pub fn reset_qkey_violations(&mut self) {
        self.port.info.qkey_violations = U16::ZERO;
    }

    pub fn count_bad_pkey(&mut self) {
        port::count(&mut self.port.info.pkey_violations);
    }

    pub fn count_bad_qkey(&mut self) {
        port::count(&mut self.port.info.qkey_violations);
    }

    /// Counts a packet of `wire_bytes`, from its LRH through its ICRC.
    pub fn count_sent(&mut self, wire_bytes: usize) {
        self.port.counters.sent.count(wire_bytes);
    }

    /// Counts a packet of `wire_bytes`, from its LRH through its ICRC.
    pub fn count_received(&mut self, wire_bytes: usize) {
        self.port.counters.received.count(wire_bytes);
    }
}
