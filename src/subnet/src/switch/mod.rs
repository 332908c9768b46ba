//! The switch: its ports and the cards on them. Whichever manager is master programs it.

mod attributes;
mod cabling;
mod forwarding;
mod tables;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use softhca_wire::mad::{
    Capabilities, Datagram, NodeType, Notice, PhysicalState, PortInfo, PortState, SwitchFeatures,
    SwitchInfo,
};
use softhca_wire::{Gid, Guid, Lid, Mtu};
pub(crate) use tables::{MULTICAST_LIDS, Tables, UNICAST_LIDS};
use zerocopy::FromZeros;

use crate::agent::performance::Volume;
use crate::agent::{Node, Port};
use crate::cable::{Message, PortEntry, PortFlags, SwitchEntry, Traffic, pkey_block};
use crate::{NodeIdentity, PortNumber, PortSet, Settings};

const TRAP_INTERVAL: Duration = Duration::from_secs(1);
const TRAP_ATTEMPTS: u8 = 5;

/// What is plugged into a port.
struct Card {
    address: IpAddr,
    enabled: bool,
    holds_switch: bool,
    foreign: bool,
    /// The port's entry, as the cards last heard it.
    published: Option<PortEntry>,
}

pub(crate) struct Switch {
    pub node: Node,
    info: SwitchInfo,
    ports: Vec<Port>,
    pub tables: Tables,
    pub settings: Settings,
    cards: Vec<Option<Card>>,
    plugged: PortSet,
    by_guid: FxHashMap<Guid, PortNumber>,
    /// The least MTU of any card's network so far.
    pub narrowest: Mtu,
    published: Option<SwitchEntry>,
    /// Until then, more cards of a dead switch may turn up with their ports and LIDs.
    pub settles: Option<Instant>,
    /// The port from which a guest's manager named itself master.
    claimant: Option<PortNumber>,
    /// When to send the link trap next, and how many more times.
    trap: Option<(Instant, u8)>,
    /// Ports whose link has come or gone, for the built-in manager.
    pub link_changes: PortSet,
    /// MADs for the built-in manager and administrator, with the port that each came in by.
    pub inbox: VecDeque<(PortNumber, Datagram)>,
    pub outbox: VecDeque<(PortSet, Message)>,
}

impl Switch {
    /// A locally administered GUID, the same for each of a subnet's successive switches.
    pub const IDENTITY: NodeIdentity<'static> = NodeIdentity {
        guid: Guid(0x0200_0000_0000_0001),
        vendor_id: 0x02_0000,
        device_id: 1,
        revision: 1,
        description: "softhca switch",
        mtu: Mtu::B4096,
        gids: 1,
        pkeys: Settings::PARTITIONS as u16,
    };

    pub fn new() -> Self {
        let capabilities =
            Capabilities::TRAPS | Capabilities::SL_MAPPING | Capabilities::SYSTEM_IMAGE_GUID;
        let mut own = Port::addressable(&Self::IDENTITY, capabilities);
        own.set_link(true);
        own.set_state(PortState::Active);
        let external =
            PortNumber::external().map(|_| Port::new(Self::IDENTITY.mtu, Self::IDENTITY.pkeys));
        let ports: Vec<Port> = [own].into_iter().chain(external).collect();
        Self {
            node: Node::new(&Self::IDENTITY, NodeType::Switch, PortNumber::LAST.0),
            info: SwitchInfo {
                linear_capacity: UNICAST_LIDS.into(),
                multicast_capacity: MULTICAST_LIDS.into(),
                enforcement_capacity: Self::IDENTITY.pkeys.into(),
                features: SwitchFeatures::new()
                    .with_inbound_enforcement(true)
                    .with_outbound_enforcement(true),
                ..SwitchInfo::new_zeroed()
            },
            cards: ports.iter().map(|_| None).collect(),
            ports,
            tables: Tables::new(),
            settings: Settings::default(),
            plugged: PortSet::default(),
            by_guid: [(Self::IDENTITY.guid, PortNumber::MANAGEMENT)]
                .into_iter()
                .collect(),
            narrowest: Self::IDENTITY.mtu,
            published: None,
            settles: None,
            claimant: None,
            trap: None,
            link_changes: PortSet::default(),
            inbox: VecDeque::new(),
            outbox: VecDeque::new(),
        }
    }

    /// The description of the switch's own port.
    pub fn own(&self) -> &PortInfo {
        &self.port(PortNumber::MANAGEMENT).info
    }

    pub fn info(&self) -> SwitchInfo {
        SwitchInfo {
            linear_top: self.tables.top().0.into(),
            ..self.info
        }
    }

    /// Any port but [`PortNumber::NONE`].
    pub fn port(&self, number: PortNumber) -> &Port {
        &self.ports[number.index()]
    }

    /// The port, for a change that the cards are to hear of.
    pub fn port_mut(&mut self, number: PortNumber) -> &mut Port {
        self.tables.changed_ports.set(number, true);
        &mut self.ports[number.index()]
    }

    pub fn plugged(&self) -> PortSet {
        self.plugged
    }

    pub fn is_linked(&self, number: PortNumber) -> bool {
        number.is_external() && self.port(number).info.state() != PortState::Down
    }

    fn card(&self, number: PortNumber) -> Option<&Card> {
        self.cards.get(number.index())?.as_ref()
    }

    /// The GUID of the adapter on a port, or the switch's own.
    pub fn guid(&self, number: PortNumber) -> Guid {
        self.card(number)
            .map_or(Self::IDENTITY.guid, |card| Guid::of_address(card.address))
    }

    pub fn gid(&self, number: PortNumber) -> Gid {
        Gid::new(self.own().prefix.get(), self.guid(number))
    }

    /// The base LID of the adapter on a port, or the switch's own.
    pub fn lid(&self, number: PortNumber) -> Option<Lid> {
        self.tables.lids(number).next()
    }

    /// The port that leads to a GID, under the subnet's prefix or the default one.
    pub fn port_of(&self, gid: Gid) -> Option<PortNumber> {
        let is_local = [self.own().prefix.get(), Gid::DEFAULT_PREFIX].contains(&gid.prefix());
        self.by_guid.get(&gid.guid()).copied().filter(|_| is_local)
    }

    /// Counts what a card has exchanged directly with others.
    pub fn count(&mut self, number: PortNumber, traffic: &Traffic) {
        let counters = &mut self.ports[number.index()].counters;
        counters.received.add(Volume {
            packets: traffic.sent_packets.get(),
            words: traffic.sent_words.get(),
        });
        counters.sent.add(Volume {
            packets: traffic.received_packets.get(),
            words: traffic.received_words.get(),
        });
    }

    pub fn count_discard(&mut self, number: PortNumber) {
        self.ports[number.index()].counters.send_discards += 1;
    }

    /// The present state of a port.
    pub fn entry(&self, number: PortNumber) -> PortEntry {
        let (port, card) = (self.port(number), self.card(number));
        let lids = self.tables.lids(number).take(1 << 7).count();
        PortEntry {
            address: card.map_or([0; _], |card| Gid::of_address(card.address).0),
            number,
            flags: PortFlags::new()
                .with_state(port.info.state().into())
                .with_mtu(port.info.mtu().into())
                .with_lmc(lids.max(1).ilog2() as u8)
                .with_holds_switch(card.is_some_and(|card| card.holds_switch))
                .with_foreign(card.is_some_and(|card| card.foreign))
                .with_disabled(port.info.physical_state() == PhysicalState::Disabled)
                .with_enforce_inbound(port.info.limits.enforce_inbound())
                .with_enforce_outbound(port.info.limits.enforce_outbound()),
            lid: self.lid(number).unwrap_or_default().0.into(),
            pkeys: pkey_block(&port.pkeys),
        }
    }

    /// Tells every card what has changed.
    pub fn publish(&mut self) {
        let entry = SwitchEntry {
            lid: self.own().lid,
            sm_lid: self.own().sm_lid,
            prefix: self.own().prefix,
            settings: self.settings,
        };
        if self.published.replace(entry) != Some(entry) {
            self.outbox
                .push_back((self.plugged, Message::Switch(entry)));
        }
        let changed = std::mem::take(&mut self.tables.changed_ports);
        for number in changed.iter().filter(|number| number.is_external()) {
            let entry = self.entry(number);
            if let Some(card) = &mut self.cards[number.index()]
                && card.published.replace(entry) != Some(entry)
            {
                self.outbox.push_back((self.plugged, Message::Port(entry)));
            }
        }
        let changed = std::mem::take(&mut self.tables.changed_groups);
        let groups = changed.into_iter().filter_map(|lid| self.tables.group(lid));
        self.outbox
            .extend(groups.map(|group| (self.plugged, Message::Group(*group))));
    }

    /// Whether the master is some guest's manager.
    pub fn has_guest_master(&self) -> bool {
        self.own().sm_lid().is_unicast() && self.own().sm_lid() != self.own().lid()
    }

    /// The port that a guest's master is on. A new master's LID leads to it only after its sweep.
    pub fn master_port(&self) -> Option<PortNumber> {
        self.claimant.or(self.tables.route(self.own().sm_lid()))
    }

    /// Sends the link trap if it is due.
    pub fn poll(&mut self, now: Instant) {
        self.settles.take_if(|end| *end <= now);
        if let Some((_, attempts)) = self.trap.take_if(|(due, _)| *due <= now)
            && self.has_guest_master()
        {
            let own = *self.own();
            let trap = self.node.trap(&own, &Notice::link_changed(own.lid()));
            self.send(
                now,
                &Datagram::new(own.lid(), own.sm_lid(), trap.to_bytes()),
            );
            self.trap = (attempts > 1).then(|| (now + TRAP_INTERVAL, attempts - 1));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.trap
            .map(|(due, _)| due)
            .into_iter()
            .chain(self.settles)
            .min()
    }
}
