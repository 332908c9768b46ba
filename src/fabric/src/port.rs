//! A card's cable: chooses each packet's path, and admits what arrives.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use softhca_subnet::Passage;
use softhca_wire::icrc::UDP_PORT;
use softhca_wire::{Counter, Envelope, Link, MAX_BODY, Packet, counters};

use crate::foreign;
use crate::hint::Hint;
use crate::loopback::Loopback;
use crate::udp::{Datagram, Socket, Udp};
use crate::uplink::{Directory, Peer, Uplink, UplinkEvent, UplinkOptions};

counters! {
    struct Counters {
        loopback_packets,
        switch_packets_sent,
        switch_packets_received,
        dropped_unknown_sender,
        dropped_bad_length,
        dropped_loopback_full,
        dropped_by_partition_or_mtu,
        /// A RoCEv2 peer sent to QP0 or to a group, or left headers out.
        dropped_bad_peer_packet,
    }
}

#[derive(Clone, Copy)]
enum Path {
    Loopback,
    Direct {
        peer: IpAddr,
        hint: Hint,
    },
    /// To a peer that speaks only RoCEv2.
    Foreign(IpAddr),
    /// For management, multicast, and whatever RoCEv2 cannot express exactly.
    Switch,
}

struct Arrival {
    source: SocketAddr,
    from: Peer,
    own: Peer,
}

/// One port's connection to its subnet.
pub struct Port {
    udp: Udp,
    uplink: Uplink,
    loopback: Loopback,
    /// The latest envelope and its path, since packets come in runs. It is the reserved packet's too.
    route: Option<(Envelope, Path)>,
    /// The switch ports that the route bypasses, if it is direct.
    passage: Option<Passage>,
    /// The ends of the latest datagram in this step, since those come in runs too.
    arrival: Option<Arrival>,
    reserved: usize,
    /// The reserved packet, if it goes to the switch or to a foreign peer.
    staging: Box<[u8; MAX_BODY]>,
    counters: Counters,
}

impl Port {
    /// Joins a subnet, with the socket's address as the port's identity.
    pub fn open(socket: Socket, options: UplinkOptions) -> io::Result<Self> {
        Ok(Self {
            uplink: Uplink::open(options, socket.address())?,
            udp: Udp::new(socket),
            loopback: Loopback::default(),
            route: None,
            passage: None,
            arrival: None,
            reserved: 0,
            staging: Box::new([0; MAX_BODY]),
            counters: Counters::default(),
        })
    }

    pub fn address(&self) -> IpAddr {
        self.udp.socket().address()
    }

    pub fn uplink(&self) -> &Uplink {
        &self.uplink
    }

    pub fn directory(&self) -> &Directory {
        self.uplink.directory()
    }

    /// Readable when [`Self::next_event`] has work.
    pub fn uplink_fd(&self) -> BorrowedFd<'_> {
        self.uplink.as_fd()
    }

    /// The next thing that the switch has to say.
    pub fn next_event(&mut self) -> Option<UplinkEvent> {
        let event = self.uplink.next_event()?;
        if let UplinkEvent::Packet(_) = event {
            self.counters.switch_packets_received += 1;
        } else {
            (self.route, self.arrival) = (None, None);
            self.udp
                .retain_peers(|peer| self.uplink.directory().peer_at(peer).is_some());
        }
        Some(event)
    }

    /// The ports at a datagram's ends. Anyone can bind a loopback address, but only a card's
    /// process holds its UDP port. A named peer uses any port, and is trusted by its address.
    fn find_ends(&self, source: SocketAddr) -> Option<Arrival> {
        let directory = self.uplink.directory();
        let peer = directory.peer_at(source.ip())?;
        let from = match peer.port.flags.foreign() {
            true => self.uplink.foreign_peer(peer.address),
            false => (source.port() == UDP_PORT).then_some(peer),
        };
        Some(Arrival {
            source,
            from: from?.clone(),
            own: directory.own()?.clone(),
        })
    }

    #[inline]
    fn note_arrival(&mut self, source: SocketAddr) {
        if (self.arrival.as_ref()).is_none_or(|known| known.source != source) {
            self.arrival = self.find_ends(source);
        }
    }

    #[inline]
    pub fn knows_sender(&mut self, datagram: &Datagram<'_>) -> bool {
        self.note_arrival(datagram.source);
        self.arrival.is_some()
    }

    /// Turns a datagram into a packet for the card, if it is one.
    #[inline]
    pub fn admit<'a>(&mut self, datagram: Datagram<'a>) -> Option<Packet<'a>> {
        self.note_arrival(datagram.source);
        let Some(Arrival { from, own, .. }) = &self.arrival else {
            self.counters.dropped_unknown_sender += 1;
            return None;
        };
        let (hint, body) = self.udp.admit(datagram)?;
        let envelope = if from.port.flags.foreign() {
            let Some(envelope) = foreign::envelope(body, from, own) else {
                self.counters.dropped_bad_peer_packet += 1;
                return None;
            };
            // The peer cannot apply the switch's rules itself.
            let passage = Passage {
                from: from.port,
                to: own.port,
            };
            if !passage.admits(Packet { envelope, body }) {
                self.counters.dropped_by_partition_or_mtu += 1;
                return None;
            }
            foreign::translate_inbound(body, from, own);
            envelope
        } else {
            Hint::from(hint).envelope(from, own)
        };
        self.uplink
            .count_direct_received(envelope.wire_size(body.len()));
        Packet::new(envelope, body)
            .inspect_err(|_| self.counters.dropped_bad_length += 1)
            .ok()
    }

    /// Exchanges the packets that the port sent itself for an empty queue.
    pub fn swap_loopback(&mut self, empty: &mut Loopback) {
        std::mem::swap(&mut self.loopback, empty);
    }

    /// Ends a step by sending what is queued, and returns when the next step is due.
    /// Peers get more credit only if `accepting`.
    pub fn flush(&mut self, now: Instant, accepting: bool) -> Option<Instant> {
        self.arrival = None;
        if accepting {
            self.udp
                .grant_credit(self.uplink.directory().len().saturating_sub(1));
        }
        let deadline = self.udp.flush(now);
        let switch_was_full = !self.uplink.has_room();
        self.uplink.flush();
        let work_waits = !self.loopback.is_empty() || (switch_was_full && self.uplink.has_room());
        if work_waits { Some(now) } else { deadline }
    }

    /// Sends a packet with a flipped bit. Only the direct path has a CRC, so on any other it is just lost.
    pub fn send_corrupted(&mut self, packet: Packet<'_>) {
        self.reserve(&packet.envelope, packet.body.len())
            .copy_from_slice(packet.body);
        match self.route {
            Some((_, Path::Direct { .. })) => self.udp.commit_corrupted(),
            Some((_, Path::Foreign(peer))) => self.udp.send_foreign(peer, packet.body, true),
            _ => {}
        }
    }

    pub fn counters(&self) -> Vec<Counter> {
        [self.udp.counters.list(), self.counters.list()].concat()
    }

    fn find_path(&mut self, envelope: &Envelope) -> Path {
        let directory = self.uplink.directory();
        // A RoCEv2 peer has no LID to tell a program, so its GID comes first.
        let named = envelope
            .global
            .and_then(|route| self.uplink.foreign_peer(route.dgid.address()));
        if named.is_none() && envelope.dlid == envelope.slid && envelope.dlid.is_unicast() {
            return Path::Loopback;
        }
        let peer = named.or_else(|| directory.route(envelope.dlid));
        let Some((own, peer)) = directory.own().zip(peer).filter(|_| !envelope.management) else {
            return Path::Switch;
        };
        self.passage = Some(Passage {
            from: own.port,
            to: peer.port,
        });
        let path = match peer.port.flags.foreign() {
            true => self
                .uplink
                .foreign_peer(peer.address)
                .map(|peer| Path::Foreign(peer.address)),
            false => Hint::new_for(envelope, own, peer).map(|hint| Path::Direct {
                peer: peer.address,
                hint,
            }),
        };
        path.unwrap_or(Path::Switch)
    }

    /// Sends the staged packet to a foreign peer, unless it is the switch's business.
    fn commit_foreign(&mut self, envelope: Envelope, peer: IpAddr) {
        let body = &mut self.staging[..self.reserved];
        let packet = Packet { envelope, body };
        let passes = self
            .passage
            .as_ref()
            .is_some_and(|passage| passage.admits(packet));
        self.counters.dropped_by_partition_or_mtu += u64::from(!passes);
        match self
            .uplink
            .directory()
            .own()
            .zip(self.uplink.foreign_peer(peer))
        {
            Some((own, proxy)) if passes && !foreign::is_for_proxy(packet) => {
                foreign::translate_outbound(body, own, proxy);
                self.udp.send_foreign(peer, body, false);
                self.uplink
                    .count_direct_sent(envelope.wire_size(self.reserved));
            }
            _ => self.commit_to_switch(envelope),
        }
    }

    fn commit_to_switch(&mut self, envelope: Envelope) {
        let packet = Packet {
            envelope,
            body: &self.staging[..self.reserved],
        };
        if let Some(answer) =
            foreign::answer_for(packet, |address| self.uplink.foreign_peer(address))
        {
            self.loopback
                .reserve(answer.body.len())
                .copy_from_slice(&answer.body);
            self.loopback.commit(answer.envelope, answer.body.len());
        }
        self.counters.switch_packets_sent += 1;
        self.uplink.send(packet);
    }

    fn path(&mut self, envelope: &Envelope) -> Path {
        match &self.route {
            Some((known, path)) if known == envelope => *path,
            _ => {
                let path = self.find_path(envelope);
                self.route.insert((*envelope, path)).1
            }
        }
    }
}

impl Link for Port {
    fn has_room(&mut self, envelope: &Envelope) -> bool {
        match self.path(envelope) {
            Path::Loopback => self.loopback.has_room(),
            Path::Direct { peer, .. } => self.udp.has_room(peer),
            Path::Foreign(_) => true,
            Path::Switch => self.uplink.has_room(),
        }
    }

    fn reserve(&mut self, envelope: &Envelope, length: usize) -> &mut [u8] {
        self.reserved = length;
        match self.path(envelope) {
            Path::Loopback => self.loopback.reserve(length),
            Path::Direct { peer, .. } => self.udp.reserve(peer, length),
            Path::Foreign(_) | Path::Switch => &mut self.staging[..length],
        }
    }

    fn commit(&mut self) {
        let Some((envelope, path)) = self.route else {
            return;
        };
        match path {
            Path::Loopback if self.loopback.commit(envelope, self.reserved) => {
                self.counters.loopback_packets += 1
            }
            Path::Loopback => self.counters.dropped_loopback_full += 1,
            Path::Direct { hint, .. } => {
                let packet = Packet {
                    envelope,
                    body: self.udp.reserved_body(),
                };
                if self
                    .passage
                    .as_ref()
                    .is_some_and(|passage| passage.admits(packet))
                {
                    self.uplink
                        .count_direct_sent(envelope.wire_size(self.reserved));
                    self.udp.commit(hint.into());
                } else {
                    self.counters.dropped_by_partition_or_mtu += 1;
                    // The switch drops it too, and counts it where `perfquery` looks.
                    self.uplink.send(packet);
                }
            }
            Path::Foreign(peer) => self.commit_foreign(envelope, peer),
            Path::Switch => self.commit_to_switch(envelope),
        }
    }

    fn set_enabled(&mut self, enabled: bool) {
        (self.route, self.arrival) = (None, None);
        self.uplink.set_enabled(enabled);
    }
}
