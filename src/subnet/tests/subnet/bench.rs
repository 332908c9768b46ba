//! Cards that are no more than their agents, cabled to a subnet.

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use softhca_subnet::cable::Message;
use softhca_subnet::{
    Event, NodeIdentity, Passage, PortAgent, PortNumber, Settings, Station, Subnet,
};
use softhca_wire::mad::{
    self, Class, Datagram, JoinState, MadHeader, MemberComponents, MemberRecord, Membership,
    Method, PortInfo, SaAttribute, SaMad, Smp, SmpAttribute, SmpData, Status,
};
use softhca_wire::{
    Bth, Deth, Envelope, Gid, Guid, Headers, Lid, Mtu, Opcode, Operation, OwnedPacket, Pkey, Psn,
    Qkey, Qpn, Service,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub struct Card {
    pub agent: PortAgent,
    pub station: Station,
    pub port: Option<PortNumber>,
    /// Whether the guest's QP0 works.
    pub listening: bool,
    /// Whether the guest answers a poll of SMInfo, and how.
    pub manager: Option<Status>,
    /// What no agent took.
    pub inbox: Vec<OwnedPacket>,
    pub smps: usize,
    pub reregistrations: usize,
    pub times_down: usize,
}

pub struct Bench {
    pub now: Instant,
    pub subnet: Subnet,
    pub cards: Vec<Card>,
    /// How many messages the switch has sent.
    pub messages: usize,
    transaction: u64,
}

impl Card {
    fn receive(&mut self, now: Instant, message: Message) -> Option<OwnedPacket> {
        let packet = match self.station.receive(now, message)? {
            Event::Packet(packet) => packet,
            Event::Link(up) => {
                self.times_down += usize::from(!up);
                self.agent.set_link(up);
                return None;
            }
            Event::Directory => return None,
        };
        if let Some(request) = Datagram::parse(packet.as_packet())
            && packet.envelope.management
            && matches!(request.header().method(), Method::Get | Method::Set)
        {
            self.smps += 1;
            let smp: Smp = mad::read(&request.mad);
            match smp.attribute() {
                _ if !self.listening => return None,
                SmpAttribute::SmInfo => {
                    let mut header = smp.header.response(self.manager?)?;
                    header.status.set_returning(true);
                    return Some(request.reply(Smp { header, ..smp }.to_bytes()).to_packet());
                }
                SmpAttribute::PortInfo => {
                    let info: PortInfo = mad::read(&smp.data);
                    self.reregistrations += usize::from(info.subnet.client_reregister());
                }
                _ => {}
            }
        }
        let answer = self.agent.respond(now, packet.as_packet());
        if answer.is_none() {
            self.inbox.push(packet);
        }
        answer
    }
}

/// A message as the far end of a stream reads it.
fn carried(message: &Message) -> Message {
    let mut bytes = Vec::new();
    message.encode(&mut bytes);
    Message::decode(&mut &bytes[..]).unwrap().unwrap()
}

impl Bench {
    /// A subnet of `cards` active cards with default settings.
    pub fn new(cards: usize) -> Self {
        let mut bench = Self {
            now: Instant::now(),
            subnet: Subnet::default(),
            cards: Vec::new(),
            messages: 0,
            transaction: 1 << 32,
        };
        for _ in 0..cards {
            bench.add(Mtu::B4096, Settings::default());
        }
        bench
    }

    pub fn address(card: usize) -> IpAddr {
        Ipv4Addr::from_bits(0x7f01_0001 + card as u32).into()
    }

    /// A new card, whose network carries `mtu`, with its cable on but not plugged in.
    pub fn make(&mut self, mtu: Mtu, settings: Settings) -> usize {
        let address = Self::address(self.cards.len());
        let mut station = Station::new(address, mtu, settings);
        station.set_enabled(true);
        self.cards.push(Card {
            agent: PortAgent::new(NodeIdentity {
                guid: Guid::of_address(address),
                vendor_id: 0x2c9,
                device_id: 0x6282,
                revision: 1,
                description: &format!("card {}", self.cards.len()),
                mtu: Mtu::B2048,
                gids: 32,
                pkeys: 64,
            }),
            station,
            port: None,
            listening: true,
            manager: None,
            inbox: Vec::new(),
            smps: 0,
            reregistrations: 0,
            times_down: 0,
        });
        self.cards.len() - 1
    }

    pub fn add(&mut self, mtu: Mtu, settings: Settings) -> usize {
        let card = self.make(mtu, settings);
        self.plug(card);
        card
    }

    /// Card 0 holds the first switch.
    pub fn plug(&mut self, card: usize) {
        let hello = self.cards[card].station.hello(card == 0);
        self.cards[card].port = self.subnet.plug(self.now, &hello);
        self.settle();
    }

    pub fn unplug(&mut self, card: usize) {
        self.subnet
            .unplug(self.now, self.cards[card].port.take().unwrap());
        self.settle();
    }

    /// Kills card 0 and its switch, and starts another that nobody is plugged into.
    pub fn replace_switch(&mut self) {
        self.subnet = Subnet::default();
        for card in &mut self.cards {
            card.port = None;
            card.station.lose_switch(self.now);
        }
    }

    /// Carries messages until there are none, and returns the subnet's deadline.
    pub fn settle(&mut self) -> Option<Instant> {
        for _ in 0..10_000 {
            let deadline = self.subnet.poll(self.now);
            let mut answers = Vec::new();
            while let Some((ports, message)) = self.subnet.next_output() {
                let message = carried(&message);
                for card in &mut self.cards {
                    if let Some(port) = card.port.filter(|port| ports.contains(*port)) {
                        self.messages += 1;
                        answers.extend(
                            card.receive(self.now, message.clone())
                                .map(|packet| (port, packet)),
                        );
                    }
                }
            }
            if answers.is_empty() && deadline.is_none_or(|deadline| deadline > self.now) {
                return deadline;
            }
            for (port, packet) in answers {
                self.subnet
                    .receive(self.now, port, carried(&Message::Packet(packet)));
            }
        }
        panic!("the subnet never comes to rest");
    }

    pub fn wait(&mut self, milliseconds: u64) {
        let end = self.now + Duration::from_millis(milliseconds);
        while self.now < end {
            self.now = self.settle().map_or(end, |deadline| deadline.min(end));
            for card in &mut self.cards {
                card.station.poll(self.now);
            }
        }
        self.settle();
    }

    pub fn tell(&mut self, card: usize, message: Message) {
        self.subnet
            .receive(self.now, self.cards[card].port.unwrap(), carried(&message));
        self.settle();
    }

    pub fn lid(&self, card: usize) -> Lid {
        self.cards[card].agent.lid()
    }

    pub fn gid(&self, card: usize) -> Gid {
        self.cards[card].agent.gid(0).unwrap()
    }

    /// The MADs that a card has received since the last call.
    pub fn take_mads<T: FromBytes>(&mut self, card: usize) -> Vec<T> {
        let packets = self.cards[card].inbox.drain(..);
        packets
            .map(|packet| mad::read(&Datagram::parse(packet.as_packet()).unwrap().mad))
            .collect()
    }

    /// Sends a MAD, and returns those that come back.
    pub fn exchange<T: FromBytes + IntoBytes + Immutable>(
        &mut self,
        card: usize,
        dlid: Lid,
        mad: &T,
    ) -> Vec<T> {
        let slid = if dlid == Lid::PERMISSIVE {
            dlid
        } else {
            self.lid(card)
        };
        self.cards[card].inbox.clear();
        self.tell(
            card,
            Message::Packet(Datagram::new(slid, dlid, mad::padded(mad)).to_packet()),
        );
        self.take_mads(card)
    }

    /// Gets or sets an attribute by a directed route from a card, as a guest's manager does.
    pub fn smp(
        &mut self,
        card: usize,
        path: &[u8],
        attribute: SmpAttribute,
        modifier: u32,
        set: Option<SmpData>,
    ) -> Smp {
        let method = set.map_or(Method::Get, |_| Method::Set);
        let mut smp = Smp::new(method, attribute, 7).directed(path);
        smp.header.modifier.set(modifier);
        smp.data = set.unwrap_or([0; 64]);
        if path.is_empty() {
            return mad::read(
                &self.cards[card]
                    .agent
                    .process(self.now, &smp.to_bytes(), true)
                    .unwrap(),
            );
        }
        smp.header.hop_pointer = 1;
        let answers = self.exchange(card, Lid::PERMISSIVE, &smp);
        let answer = answers
            .into_iter()
            .find(|smp| smp.header.method() == Method::GetResponse);
        answer.expect("an answer")
    }

    /// Changes some fields of a PortInfo. Returns the status.
    pub fn set_port(
        &mut self,
        card: usize,
        path: &[u8],
        port: u32,
        change: impl FnOnce(&mut PortInfo),
    ) -> Status {
        let mut info: PortInfo = mad::read(
            &self
                .smp(card, path, SmpAttribute::PortInfo, port, None)
                .data,
        );
        info.link = info.link.with_state(0).with_physical_state(0);
        change(&mut info);
        self.smp(
            card,
            path,
            SmpAttribute::PortInfo,
            port,
            Some(mad::padded(&info)),
        )
        .header
        .status()
    }

    pub fn sa_request(
        &mut self,
        method: Method,
        attribute: SaAttribute,
        components: u64,
        record: &(impl IntoBytes + Immutable),
    ) -> SaMad {
        self.transaction += 1;
        let mut request = SaMad {
            header: MadHeader::new(
                Class::Administration,
                method,
                attribute.into(),
                self.transaction,
            ),
            data: mad::padded(record),
            ..SaMad::new_zeroed()
        };
        request.sa.components.set(components);
        request
    }

    /// A request to the administrator that has one record for an answer.
    pub fn ask<R: FromBytes + IntoBytes + Immutable>(
        &mut self,
        card: usize,
        method: Method,
        attribute: SaAttribute,
        components: u64,
        record: &R,
    ) -> Result<R, Status> {
        let request = self.sa_request(method, attribute, components, record);
        let answers = self.exchange(card, self.cards[card].agent.sm_lid(), &request);
        let [answer] = answers[..] else {
            panic!("{} answers", answers.len())
        };
        assert_eq!(Some(answer.header.method()), method.response());
        match answer.header.status() {
            Status::Success => Ok(mad::read(&answer.data)),
            status => Err(status),
        }
    }

    /// Joins (with Set) or leaves (with Delete) a group, giving all that it takes to create one.
    pub fn member(
        &mut self,
        card: usize,
        method: Method,
        mgid: Gid,
        state: JoinState,
    ) -> Result<MemberRecord, Status> {
        use MemberComponents as Given;
        let record = MemberRecord {
            mgid: mgid.0,
            port_gid: self.gid(card).0,
            qkey: 0x0b1b.into(),
            pkey: [mgid.0[4], mgid.0[5]].into(),
            membership: Membership::new().with_state(state.bits()),
            ..MemberRecord::new_zeroed()
        };
        let given = Given::MGID
            | Given::PORT_GID
            | Given::JOIN_STATE
            | Given::QKEY
            | Given::PKEY
            | Given::SERVICE_LEVEL
            | Given::FLOW_LABEL
            | Given::TRAFFIC_CLASS;
        self.ask(
            card,
            method,
            SaAttribute::MemberRecord,
            given.bits(),
            &record,
        )
    }

    /// A datagram of user data.
    pub fn data(&self, card: usize, dlid: Lid, pkey: Pkey, length: usize) -> OwnedPacket {
        let opcode = Opcode::new(Service::Ud, Operation::SendOnly);
        let headers = Headers {
            deth: Some(Deth::new(Qkey(1), Qpn::new(9))),
            ..Headers::new(Bth::new(opcode, pkey, Qpn::new(9), Psn::new(0)))
        };
        OwnedPacket {
            envelope: Envelope {
                dlid,
                slid: self.lid(card),
                ..Envelope::default()
            },
            body: headers.with_payload(&vec![1; length]),
        }
    }

    /// Sends data through the switch, and returns who got it. For a unicast LID, checks that the
    /// sender's directory would have decided the same.
    pub fn receivers(&mut self, card: usize, dlid: Lid, pkey: Pkey, length: usize) -> Vec<usize> {
        let packet = self.data(card, dlid, pkey, length);
        self.cards.iter_mut().for_each(|card| card.inbox.clear());
        self.tell(card, Message::Packet(packet.clone()));
        let receivers: Vec<_> = (0..self.cards.len())
            .filter(|&card| self.cards[card].inbox.contains(&packet))
            .collect();
        if dlid.is_unicast() {
            let directory = self.cards[card].station.directory();
            let peer = directory.route(dlid).filter(|peer| {
                directory.own().is_some_and(|own| {
                    Passage {
                        from: own.port,
                        to: peer.port,
                    }
                    .admits(packet.as_packet())
                })
            });
            assert_eq!(
                peer.map(|peer| peer.address),
                receivers.first().copied().map(Self::address)
            );
        }
        receivers
    }

    /// Who gets a small packet of the default partition.
    pub fn reach(&mut self, card: usize, dlid: Lid) -> Vec<usize> {
        self.receivers(card, dlid, Pkey::DEFAULT, 8)
    }
}

/// IPoIB's broadcast group of a partition.
pub fn broadcast(pkey: u16) -> Gid {
    Gid(std::net::Ipv6Addr::new(0xff12, 0x401b, pkey, 0, 0, 0, 0xffff, 0xffff).octets())
}

pub fn with_partition(pkey: u16) -> Settings {
    let mut settings = Settings::default();
    settings.add_partition(Pkey(pkey)).unwrap();
    settings
}
