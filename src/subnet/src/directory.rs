//! A card's copy of the switch's tables.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rustc_hash::FxHashMap;
use softhca_wire::mad::PortState;
use softhca_wire::{Gid, Guid, Lid};
use zerocopy::FromZeros;

use crate::PortNumber;
use crate::cable::{GroupEntry, PortEntry, SwitchEntry};

/// A card in the subnet, or the proxy of a RoCEv2 peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub address: IpAddr,
    pub lid: Lid,
    /// The GID at index 0.
    pub gid: Gid,
    /// The port of the switch that it is plugged into.
    pub port: PortEntry,
    /// Known only from a switch that has died.
    stale: bool,
}

impl Peer {
    fn is_reachable(&self) -> bool {
        self.port.state() >= PortState::Armed && self.lid.is_unicast()
    }
}

/// Who manages the subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Master {
    Nobody,
    BuiltIn(Lid),
    Guest(Lid),
}

/// The cards and multicast groups of a subnet, as one card knows them.
#[derive(Debug)]
pub struct Directory {
    own: IpAddr,
    pub(crate) linked: bool,
    pub(crate) switch: SwitchEntry,
    peers: FxHashMap<IpAddr, Peer>,
    routes: FxHashMap<Lid, IpAddr>,
    groups: BTreeMap<Lid, GroupEntry>,
}

impl Directory {
    /// The empty directory of the card at `own`.
    pub(crate) fn new(own: IpAddr) -> Self {
        Self {
            own,
            linked: false,
            switch: SwitchEntry::new_zeroed(),
            peers: FxHashMap::default(),
            routes: FxHashMap::default(),
            groups: BTreeMap::new(),
        }
    }

    /// The card whose base LID is `dlid`, if the switch forwards to it.
    pub fn route(&self, dlid: Lid) -> Option<&Peer> {
        self.peer_at(*self.routes.get(&dlid)?)
    }

    /// The card at `address`, if the switch forwards to it and this card's link is up.
    pub fn peer_at(&self, address: IpAddr) -> Option<&Peer> {
        let peer = self.peers.get(&address)?;
        (self.linked && peer.is_reachable()).then_some(peer)
    }

    /// This card, if the switch forwards to it.
    pub fn own(&self) -> Option<&Peer> {
        self.peer_at(self.own)
    }

    /// Every card, reachable or not, in no order.
    pub fn cards(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values()
    }

    /// How many cards there are.
    pub fn len(&self) -> usize {
        self.peers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    /// The multicast groups that have members, by LID.
    pub fn groups(&self) -> impl Iterator<Item = &GroupEntry> {
        self.groups.values()
    }

    pub fn switch(&self) -> &SwitchEntry {
        &self.switch
    }

    pub fn master(&self) -> Master {
        match Lid(self.switch.sm_lid.get()) {
            Lid::UNASSIGNED => Master::Nobody,
            lid if lid.0 == self.switch.lid.get() => Master::BuiltIn(lid),
            lid => Master::Guest(lid),
        }
    }

    pub(crate) fn port_at(&self, address: IpAddr) -> Option<PortEntry> {
        self.peers.get(&address).map(|peer| peer.port)
    }

    pub(crate) fn set_switch(&mut self, switch: SwitchEntry) {
        self.switch = switch;
        for peer in self.peers.values_mut() {
            peer.gid = Gid::new(switch.prefix.get(), peer.gid.guid());
        }
    }

    pub(crate) fn set_port(&mut self, port: PortEntry) {
        let address = port.address();
        self.remove(address);
        // A whole switch of stale entries, and a whole switch of fresh ones.
        if self.peers.len() >= 2 * PortNumber::LAST.index() {
            return;
        }
        let peer = Peer {
            address,
            lid: port.lid(),
            gid: Gid::new(self.switch.prefix.get(), Guid::of_address(address)),
            port,
            stale: false,
        };
        if peer.is_reachable() {
            self.routes.insert(peer.lid, address);
        }
        self.peers.insert(address, peer);
    }

    pub(crate) fn remove(&mut self, address: IpAddr) {
        if let Some(peer) = self.peers.remove(&address)
            && self.routes.get(&peer.lid) == Some(&address)
        {
            self.routes.remove(&peer.lid);
        }
    }

    pub(crate) fn set_group(&mut self, group: GroupEntry) {
        if group.ports.is_empty() {
            self.groups.remove(&group.lid());
        } else {
            self.groups.insert(group.lid(), group);
        }
    }

    /// The switch has died, and with it the card that held it. The others may well be alive.
    pub(crate) fn lose_switch(&mut self) {
        self.remove_others(|peer| peer.port.flags.holds_switch());
        self.peers.values_mut().for_each(|peer| peer.stale = true);
        self.groups.clear();
    }

    /// Forgets the cards that have not come to the new switch.
    pub(crate) fn remove_stale(&mut self) {
        self.remove_others(|peer| peer.stale);
    }

    fn remove_others(&mut self, doomed: impl Fn(&Peer) -> bool) {
        let others = self.cards().filter(|peer| peer.address != self.own);
        let doomed: Vec<_> = others
            .filter(|peer| doomed(peer))
            .map(|peer| peer.address)
            .collect();
        doomed.into_iter().for_each(|address| self.remove(address));
    }
}
