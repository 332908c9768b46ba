//! Stand-ins for RoCEv2 peers, which know nothing of InfiniBand.
//!
//! Each is an adapter on a port of the switch, so that any manager gives the peer a LID and paths.
//! Only management reaches it: cards send the peer's data straight to the peer.

use std::collections::BTreeMap;
use std::time::Instant;

use softhca_wire::mad::PortState;
use softhca_wire::{Gid, Guid, OwnedPacket};

use crate::cable::{Hello, Message};
use crate::switch::Switch;
use crate::{NodeIdentity, PortAgent, PortNumber, PortSet, Settings};

struct Proxy {
    agent: PortAgent,
    /// The cards that name the peer. It leaves with the last of them.
    sponsors: PortSet,
}

#[derive(Default)]
pub(crate) struct Proxies(BTreeMap<PortNumber, Proxy>);

fn port_at(switch: &Switch, hello: &Hello) -> Option<PortNumber> {
    switch.port_of(Gid::new(
        Gid::DEFAULT_PREFIX,
        Guid::of_address(hello.address()),
    ))
}

impl Proxies {
    /// The card on `sponsor` names a peer. If that is a card of this subnet, it needs no proxy.
    pub fn sponsor(
        &mut self,
        now: Instant,
        switch: &mut Switch,
        sponsor: PortNumber,
        hello: &Hello,
    ) {
        let port = port_at(switch, hello).or_else(|| self.plug(now, switch, hello));
        if let Some(proxy) = port.and_then(|port| self.0.get_mut(&port)) {
            proxy.sponsors.set(sponsor, true);
        }
    }

    fn plug(&mut self, now: Instant, switch: &mut Switch, hello: &Hello) -> Option<PortNumber> {
        let port = switch.plug(now, hello)?;
        let entry = switch.entry(port);
        let mut agent = PortAgent::new(NodeIdentity {
            guid: switch.guid(port),
            description: &format!("RoCEv2 peer {}", hello.address()),
            mtu: switch.port(port).info.mtu_capability(),
            pkeys: Settings::PARTITIONS as u16,
            ..Switch::IDENTITY
        });
        if entry.state() != PortState::Down {
            agent.restore(&entry, switch.own());
        }
        let sponsors = PortSet::default();
        self.0.insert(port, Proxy { agent, sponsors });
        Some(port)
    }

    /// A card is about to be plugged in, in place of any proxy with its address.
    pub fn make_way(&mut self, now: Instant, switch: &mut Switch, hello: &Hello) {
        if let Some(port) = port_at(switch, hello).filter(|port| self.0.remove(port).is_some()) {
            switch.unplug(now, port);
        }
    }

    /// The card on `sponsor` has left.
    pub fn forget(&mut self, now: Instant, switch: &mut Switch, sponsor: PortNumber) {
        self.0.retain(|&port, proxy| {
            proxy.sponsors.set(sponsor, false);
            if proxy.sponsors.is_empty() {
                switch.unplug(now, port);
            }
            !proxy.sponsors.is_empty()
        });
    }

    /// Gives a message to the proxies among `ports`, takes them out, and lets them answer.
    pub fn deliver(
        &mut self,
        now: Instant,
        switch: &mut Switch,
        ports: &mut PortSet,
        message: &Message,
    ) {
        for (&port, Proxy { agent, .. }) in &mut self.0 {
            if !ports.contains(port) {
                continue;
            }
            ports.set(port, false);
            let answer: Option<OwnedPacket> = match message {
                Message::Packet(packet) => agent.respond(now, packet.as_packet()),
                Message::Link(up) => {
                    agent.set_link(*up);
                    None
                }
                _ => None,
            };
            if let Some(answer) = answer {
                switch.receive(now, port, answer);
            }
            // Nothing could reach a disabled proxy to enable it, so any request is a bounce.
            if agent.take_link_request().is_some() {
                switch.set_enabled(now, port, false);
                switch.set_enabled(now, port, true);
            }
        }
    }
}
