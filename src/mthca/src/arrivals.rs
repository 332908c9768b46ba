//! Finding the queue pairs that an arriving packet is for.

use softhca_card::Io;
use softhca_subnet::PortAgent;
use softhca_wire::mad::PortState;
use softhca_wire::{Envelope, Headers, Lid, Packet, Qpn, Service};

use crate::Mthca;
use crate::port::path_mask;

/// Whether the LID, GID and lane are ones that this port takes for the queue pair.
fn is_addressed(agent: &PortAgent, envelope: &Envelope, qpn: Qpn) -> bool {
    let own_lid = envelope.dlid.0 & !u16::from(path_mask(agent)) == agent.lid().0;
    match qpn {
        Qpn::SMI => envelope.management && (own_lid || envelope.dlid == Lid::PERMISSIVE),
        _ if envelope.management => false,
        Qpn::MULTICAST => envelope.dlid.is_multicast(),
        _ => {
            own_lid
                && envelope
                    .global
                    .is_none_or(|route| agent.has_gid(route.dgid))
        }
    }
}

impl Mthca {
    pub(crate) fn dispatch(&mut self, io: &mut Io<'_>, packet: Packet<'_>) {
        let Ok((headers, payload)) = Headers::parse(packet.body) else {
            self.counters.dropped_malformed += 1;
            return;
        };
        let (agent, envelope, qpn) = (
            &self.firmware.port.agent,
            &packet.envelope,
            headers.bth.qpn(),
        );
        let receiving = match agent.state() {
            PortState::Active | PortState::Armed => true,
            state => state == PortState::Init && envelope.management,
        };
        if !receiving {
            self.counters.dropped_port_state += 1;
        } else if !is_addressed(agent, envelope, qpn) {
            self.counters.dropped_misaddressed += 1;
        } else if qpn == Qpn::MULTICAST {
            let group = envelope
                .global
                .filter(|_| headers.bth.opcode().service() == Some(Service::Ud));
            let members = group.map(|route| self.firmware.hca.groups.members(route.dgid));
            let delivered = members
                .into_iter()
                .flatten()
                .filter(|qpn| self.deliver(io, *qpn, envelope, &headers, payload));
            self.counters.dropped_no_qp += u64::from(delivered.count() == 0);
        } else if !self.deliver(io, qpn, envelope, &headers, payload) {
            self.counters.dropped_no_qp += 1;
        }
    }

    /// Returns whether the queue pair exists.
    fn deliver(
        &mut self,
        io: &mut Io<'_>,
        on_wire: Qpn,
        envelope: &Envelope,
        headers: &Headers,
        payload: &[u8],
    ) -> bool {
        let Some(qpn) = self.firmware.hca.qps.resolve(on_wire) else {
            return false;
        };
        self.with_transport(io, qpn, |transport, context| {
            transport.receive(context, envelope, headers, payload)
        });
        let hca = &mut self.firmware.hca;
        let Some(qp) = hca.qps.table.get_mut(qpn) else {
            return false;
        };
        qp.received
            .count(envelope.wire_size(headers.body_size(payload.len())));
        hca.scheduler.wake(qpn, &mut qp.ticket);
        true
    }
}
