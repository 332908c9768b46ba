//! The switch's subnet management agent.

use std::time::Instant;

use softhca_wire::Lid;
use softhca_wire::mad::{
    self, Datagram, Method, MulticastModifier, PortInfo, Smp, SmpAttribute, SmpData, Status,
    SwitchInfo, TableModifier,
};
use zerocopy::big_endian::U16;

use super::tables::ROUTES_PER_BLOCK;
use super::{MULTICAST_LIDS, Switch, UNICAST_LIDS};
use crate::agent::answer;
use crate::{LinkRequest, PortNumber};

const GROUPS_PER_BLOCK: u16 = 32;

fn port_number(number: u16) -> Result<PortNumber, Status> {
    let number = u8::try_from(number).ok().map(PortNumber);
    number
        .filter(|&number| number <= PortNumber::LAST)
        .ok_or(Status::InvalidField)
}

impl Switch {
    /// Acts on an SMP that is addressed to the switch.
    pub(super) fn manage(&mut self, now: Instant, ingress: PortNumber, request: &Datagram) {
        let smp: Smp = mad::read(&request.mad);
        let for_manager = matches!(smp.header.method(), Method::Trap | Method::GetResponse)
            || smp.attribute() == SmpAttribute::SmInfo;
        if for_manager {
            return self.inbox.push_back((ingress, *request));
        }
        let Some(trusted) = self.ports[0].check_mkey(now, &smp) else {
            return;
        };
        if smp.header.method() == Method::TrapRepress {
            // A change since the trap was sent still has all its attempts.
            self.trap
                .take_if(|(_, attempts)| *attempts < super::TRAP_ATTEMPTS);
        }
        let (mut retrain, master) = (None, self.own().sm_lid);
        let response = answer(&smp, trusted, |new| {
            self.attribute(&smp, ingress, new, &mut retrain)
        });
        if self.own().sm_lid != master {
            self.claimant = Some(ingress);
        }
        if let Some(response) = response {
            self.respond(now, request, response);
        }
        if let Some((number, was_linked)) = retrain {
            if was_linked {
                self.announce_link(now, number);
            }
            self.train(now, number);
        }
    }

    /// `retrain` receives a port that the request took down, and whether it was up.
    fn attribute(
        &mut self,
        smp: &Smp,
        ingress: PortNumber,
        new: Option<&SmpData>,
        retrain: &mut Option<(PortNumber, bool)>,
    ) -> Result<SmpData, Status> {
        let modifier = TableModifier::from_bits(smp.header.modifier);
        match smp.attribute() {
            SmpAttribute::SwitchInfo => self.switch_info(new),
            SmpAttribute::PortInfo => {
                let number = port_number(modifier.low())?;
                let was_linked = self.is_linked(number);
                if let Some(new) = new
                    && self.set_port(number, mad::read(new))?.is_some()
                {
                    *retrain = Some((number, was_linked));
                }
                Ok(self.port(number).describe(ingress.0, None))
            }
            SmpAttribute::PkeyTable => self
                .port_mut(port_number(modifier.high())?)
                .pkey_block(modifier.low(), new),
            SmpAttribute::SlToVlTable => {
                let [input, output] = modifier.low().to_be_bytes();
                Ok(self
                    .port_mut(port_number(output.into())?)
                    .lane_map(input, new))
            }
            SmpAttribute::VlArbitrationTable => self
                .port_mut(port_number(modifier.low())?)
                .arbitration(modifier.high(), new),
            SmpAttribute::LinearForwardingTable => self.linear_block(modifier.low(), new),
            SmpAttribute::MulticastForwardingTable => {
                self.multicast_block(MulticastModifier::from_bits(smp.header.modifier), new)
            }
            _ => self.node.attribute(smp, ingress.0, new),
        }
    }

    fn set_port(
        &mut self,
        number: PortNumber,
        mut new: PortInfo,
    ) -> Result<Option<LinkRequest>, Status> {
        if number == PortNumber::MANAGEMENT {
            // The switch's own port has no link.
            new.link.set_state(0);
            new.link.set_physical_state(0);
        }
        self.port_mut(number).set(&new)
    }

    fn switch_info(&mut self, new: Option<&SmpData>) -> Result<SmpData, Status> {
        if let Some(new) = new.map(mad::read::<SwitchInfo, _>) {
            if new.linear_top.get() >= UNICAST_LIDS {
                return Err(Status::InvalidField);
            }
            self.tables.set_top(Lid(new.linear_top.get()));
            self.info.default_ports = new.default_ports;
            self.info.state.set_life_time(new.state.life_time());
            if new.state.port_state_change() {
                self.info.state.set_port_state_change(false);
            }
        }
        Ok(mad::padded(&self.info()))
    }

    fn linear_block(&mut self, block: u16, new: Option<&SmpData>) -> Result<SmpData, Status> {
        if block >= UNICAST_LIDS / ROUTES_PER_BLOCK {
            return Err(Status::InvalidField);
        }
        for (lid, &port) in (block * ROUTES_PER_BLOCK..).zip(new.into_iter().flatten()) {
            self.tables.set_route(Lid(lid), PortNumber(port));
        }
        Ok(self.tables.linear_block(block))
    }

    fn multicast_block(
        &mut self,
        modifier: MulticastModifier,
        new: Option<&SmpData>,
    ) -> Result<SmpData, Status> {
        type Block = [U16; GROUPS_PER_BLOCK as usize];
        if modifier.block() >= MULTICAST_LIDS / GROUPS_PER_BLOCK {
            return Err(Status::InvalidField);
        }
        let (new, position) = (
            new.map(mad::read::<Block, _>),
            usize::from(modifier.position()),
        );
        let first = Lid::FIRST_MULTICAST.0 + modifier.block() * GROUPS_PER_BLOCK;
        let block: Block = std::array::from_fn(|index| {
            let lid = Lid(first + index as u16);
            let mut ports = self
                .tables
                .group(lid)
                .map(|group| group.ports)
                .unwrap_or_default();
            if let Some(new) = new {
                ports.0[position] = new[index];
                self.tables.set_members(lid, ports);
            }
            ports.0[position]
        });
        Ok(mad::padded(&block))
    }
}
