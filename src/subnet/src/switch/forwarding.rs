//! Where a packet goes: by LID, to a group, or along a directed route.

use std::time::Instant;

use softhca_wire::mad::{self, Class, Datagram, Smp};
use softhca_wire::{Lid, OwnedPacket, Packet};

use super::Switch;
use crate::agent::performance;
use crate::cable::Message;
use crate::rules::{Cargo, Refusal};
use crate::{PortNumber, PortSet};

impl Switch {
    /// A packet has come from the card on `ingress`.
    pub fn receive(&mut self, now: Instant, ingress: PortNumber, packet: OwnedPacket) {
        if self.is_linked(ingress) {
            let size = packet.envelope.wire_size(packet.body.len());
            self.ports[ingress.index()].counters.received.count(size);
            self.forward(now, ingress, packet);
        }
    }

    /// Sends a MAD from the switch's own port.
    pub fn send(&mut self, now: Instant, datagram: &Datagram) {
        self.forward(now, PortNumber::MANAGEMENT, datagram.to_packet());
    }

    fn forward(&mut self, now: Instant, ingress: PortNumber, packet: OwnedPacket) {
        let envelope = packet.envelope;
        let own = self.own().lid();
        if envelope.management {
            if envelope.dlid == Lid::PERMISSIVE || envelope.dlid == own {
                return self.deliver(now, ingress, packet.as_packet());
            }
            return match self.tables.route(envelope.dlid) {
                Some(egress) if self.is_linked(egress) => self.transmit(egress.into(), packet),
                _ => self.count_relay_error(ingress),
            };
        }
        let Some(cargo) = Cargo::of(packet.as_packet()) else {
            return self.count_relay_error(ingress);
        };
        match cargo.enter(&self.entry(ingress)) {
            Ok(()) => {}
            Err(Refusal::Partition) => {
                self.ports[ingress.index()]
                    .counters
                    .receive_constraint_errors += 1;
                return;
            }
            Err(_) => return self.count_relay_error(ingress),
        }
        if envelope.dlid == own {
            return self.deliver(now, ingress, packet.as_packet());
        }
        let candidates = match self.tables.group(envelope.dlid) {
            Some(group) => {
                let mut members = group.ports;
                members.set(ingress, false);
                if let (None, Some(route)) = (group.gid(), envelope.global) {
                    self.tables.name_group(envelope.dlid, route.dgid);
                }
                members
            }
            None => match self.tables.route(envelope.dlid) {
                Some(egress) => egress.into(),
                None => return self.count_relay_error(ingress),
            },
        };
        let external = candidates.iter().filter(|egress| egress.is_external());
        let egresses = external
            .filter(|&egress| self.lets_out(egress, cargo))
            .collect();
        self.transmit(egresses, packet);
    }

    fn lets_out(&mut self, egress: PortNumber, cargo: Cargo) -> bool {
        let verdict = cargo.leave(&self.entry(egress));
        let counters = &mut self.ports[egress.index()].counters;
        match verdict {
            Ok(()) => {}
            Err(Refusal::Partition) => counters.send_constraint_errors += 1,
            Err(Refusal::Inactive | Refusal::TooLong) => counters.send_discards += 1,
        }
        verdict.is_ok()
    }

    fn count_relay_error(&mut self, ingress: PortNumber) {
        self.ports[ingress.index()].counters.relay_errors += 1;
    }

    fn transmit(&mut self, egresses: PortSet, packet: OwnedPacket) {
        // A packet may act on a change to the tables, so it must not overtake the news.
        self.publish();
        let size = packet.envelope.wire_size(packet.body.len());
        for egress in egresses.iter() {
            self.ports[egress.index()].counters.sent.count(size);
        }
        self.outbox.push_back((egresses, Message::Packet(packet)));
    }

    /// Hands a packet to the switch's own port.
    fn deliver(&mut self, now: Instant, ingress: PortNumber, packet: Packet<'_>) {
        let Some(datagram) = Datagram::parse(packet) else {
            return self.count_relay_error(ingress);
        };
        match datagram.header().class() {
            Class::DirectedRoute => self.steer(now, ingress, mad::read(&datagram.mad)),
            // What the switch addresses to itself is an answer to a forged source.
            _ if ingress == PortNumber::MANAGEMENT => {}
            Class::LidRouted => self.manage(now, ingress, &datagram),
            Class::Performance => {
                if let Some(answer) = performance::answer(&datagram.mad, &mut self.ports, 0) {
                    self.send(now, &datagram.reply(answer));
                }
            }
            _ => self.inbox.push_back((ingress, datagram)),
        }
    }

    /// Moves a directed-route SMP one hop on. The pointer is 0 where the directed part begins.
    pub fn steer(&mut self, now: Instant, ingress: PortNumber, mut smp: Smp) {
        let (pointer, count) = (smp.header.hop_pointer, smp.header.hop_count);
        if usize::from(count) >= smp.initial_path.len() || pointer > count + 1 {
            return self.count_relay_error(ingress);
        }
        let permissive = |smp: Smp| Datagram::new(Lid::PERMISSIVE, Lid::PERMISSIVE, smp.to_bytes());
        let egress = if smp.header.status.returning() {
            smp.header.hop_pointer = pointer.saturating_sub(1);
            match (smp.header.hop_pointer, Lid(smp.route_slid.get())) {
                (0, Lid::PERMISSIVE) => return self.inbox.push_back((ingress, permissive(smp))),
                (0, origin) if origin == self.own().lid() => return,
                (0, origin) => {
                    return self.send(
                        now,
                        &Datagram::new(self.own().lid(), origin, smp.to_bytes()),
                    );
                }
                (hop, _) => smp.return_path[usize::from(hop)],
            }
        } else {
            if (1..=count).contains(&pointer) {
                smp.return_path[usize::from(pointer)] = ingress.0;
            }
            smp.header.hop_pointer = count.min(pointer) + 1;
            if pointer >= count {
                return self.manage(now, ingress, &permissive(smp));
            }
            smp.initial_path[usize::from(smp.header.hop_pointer)]
        };
        if self.is_linked(PortNumber(egress)) {
            self.transmit(PortNumber(egress).into(), permissive(smp).to_packet());
        }
    }

    /// Sends the answer to an SMP back the way that the request came.
    pub fn respond(&mut self, now: Instant, request: &Datagram, mut answer: Smp) {
        if answer.header.class() == Class::DirectedRoute {
            answer.header.status.set_returning(true);
            self.steer(now, PortNumber::MANAGEMENT, answer);
        } else if request.envelope.slid.is_unicast() {
            self.send(now, &request.reply(answer.to_bytes()));
        }
    }
}
