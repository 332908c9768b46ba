//! The port as queue pairs see it: the link, behind the port's state, addresses and counters.

use std::collections::VecDeque;

use softhca_roce::{Address, Port};
use softhca_subnet::PortAgent;
use softhca_wire::mad::PortState;
use softhca_wire::{Envelope, GlobalRoute, Lid, Link, OwnedPacket, Pkey, Volume};

/// The bits that tell a port's LIDs apart.
pub fn path_mask(agent: &PortAgent) -> u8 {
    (1 << agent.lmc()) - 1
}

/// The port's LID that has these path bits.
pub fn source_lid(agent: &PortAgent, path_bits: u8) -> Lid {
    Lid(agent.lid().0 | u16::from(path_bits & path_mask(agent)))
}

/// The envelope of a packet from this port.
pub fn envelope(agent: &PortAgent, to: &Address) -> Envelope {
    let global = to.global.map(|global| GlobalRoute {
        sgid: agent.gid(global.sgid_index.into()).unwrap_or_default(),
        dgid: global.dgid,
        traffic_class: global.traffic_class,
        flow_label: global.flow_label,
        hop_limit: global.hop_limit,
    });
    Envelope {
        dlid: to.dlid,
        slid: source_lid(agent, to.source_bits),
        service_level: to.service_level,
        management: false,
        global,
    }
}

/// Multicast packets for the port's own members, since a switch never sends one back.
#[derive(Default)]
pub struct Multicast {
    pub looped: VecDeque<OwnedPacket>,
    /// A reserved packet that does not simply go on the link.
    staged: OwnedPacket,
}

enum Reserved {
    /// In the link's own buffer, with this size on the wire.
    OnLink(usize),
    Multicast,
    Discarded,
}

/// What the port agent is to count when a queue pair's call ends. Until then the agent is only read.
#[derive(Default)]
pub struct Tally {
    sent: Vec<usize>,
    bad_pkey: bool,
    bad_qkey: bool,
    discarded: u64,
}

pub struct CardPort<'a> {
    link: &'a mut dyn Link,
    agent: &'a PortAgent,
    multicast: &'a mut Multicast,
    tally: &'a mut Tally,
    reserved: Reserved,
}

impl<'a> CardPort<'a> {
    pub fn new(
        link: &'a mut dyn Link,
        agent: &'a PortAgent,
        multicast: &'a mut Multicast,
        tally: &'a mut Tally,
    ) -> Self {
        Self {
            link,
            agent,
            multicast,
            tally,
            reserved: Reserved::Discarded,
        }
    }

    fn may_send(&self, envelope: &Envelope) -> bool {
        match self.agent.state() {
            PortState::Active => true,
            PortState::Init | PortState::Armed => envelope.management,
            _ => false,
        }
    }
}

impl Link for CardPort<'_> {
    fn has_room(&mut self, envelope: &Envelope) -> bool {
        envelope.management || self.link.has_room(envelope)
    }

    fn reserve(&mut self, envelope: &Envelope, length: usize) -> &mut [u8] {
        self.reserved = match (self.may_send(envelope), envelope.dlid.is_multicast()) {
            (false, _) => Reserved::Discarded,
            (true, true) => Reserved::Multicast,
            (true, false) => {
                self.reserved = Reserved::OnLink(envelope.wire_size(length));
                return self.link.reserve(envelope, length);
            }
        };
        self.multicast.staged.reserve(envelope, length)
    }

    fn commit(&mut self) {
        match self.reserved {
            Reserved::OnLink(size) => {
                self.link.commit();
                self.tally.sent.push(size);
            }
            Reserved::Multicast => {
                let packet = std::mem::take(&mut self.multicast.staged);
                self.link.send(packet.as_packet());
                self.tally
                    .sent
                    .push(packet.envelope.wire_size(packet.body.len()));
                self.multicast.looped.push_back(packet);
            }
            Reserved::Discarded => self.tally.discarded += 1,
        }
    }

    fn set_enabled(&mut self, enabled: bool) {
        self.link.set_enabled(enabled);
    }
}

impl Port for CardPort<'_> {
    fn envelope(&self, to: &Address) -> Envelope {
        envelope(self.agent, to)
    }

    fn pkeys(&self) -> &[Pkey] {
        self.agent.pkeys()
    }

    fn count_bad_pkey(&mut self) {
        self.tally.bad_pkey = true;
    }

    fn count_bad_qkey(&mut self) {
        self.tally.bad_qkey = true;
    }
}

impl Tally {
    /// Hands the counts to the agent, and returns how many packets the port's state kept in.
    pub fn settle(&mut self, agent: &mut PortAgent, qp: &mut Volume) -> u64 {
        for size in self.sent.drain(..) {
            agent.count_sent(size);
            qp.count(size);
        }
        if std::mem::take(&mut self.bad_pkey) {
            agent.count_bad_pkey();
        }
        if std::mem::take(&mut self.bad_qkey) {
            agent.count_bad_qkey();
        }
        std::mem::take(&mut self.discarded)
    }
}
