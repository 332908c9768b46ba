//! The subnet administrator: it answers queries about the subnet and keeps its multicast groups.

mod groups;
mod inventory;
mod notices;
mod paths;
mod selectors;
mod services;
mod transfers;

use std::time::Instant;

use groups::Groups;
use notices::Subscriptions;
use services::Services;
use softhca_wire::mad::{
    self, Class, ClassPortInfo, Datagram, Method, Notice, RmppHeader, SaAttribute, SaData,
    SaHeader, SaMad, Status,
};
use transfers::{Table, Transfers};
use zerocopy::FromZeros;

use crate::PortNumber;
use crate::manager::Manager;
use crate::switch::Switch;

/// It serves while the built-in manager is master.
#[derive(Default)]
pub(crate) struct Administrator {
    groups: Groups,
    services: Services,
    subscriptions: Subscriptions,
    transfers: Transfers,
}

impl Administrator {
    /// Starts afresh, with the broadcast groups if it is `serving`.
    pub fn new(switch: &mut Switch, serving: bool) -> Self {
        switch.tables.clear_groups();
        Self {
            groups: if serving {
                Groups::new(switch)
            } else {
                Groups::default()
            },
            ..Self::default()
        }
    }

    /// Forgets what the card on a port has asked for, because its link has come or gone.
    pub fn forget(&mut self, switch: &mut Switch, port: PortNumber) {
        self.groups.forget(switch, port);
        self.services.forget(port);
        self.subscriptions.forget(port);
        self.transfers.forget(port);
    }

    /// Tells the subscribers.
    pub fn report(&mut self, now: Instant, switch: &mut Switch, notice: &Notice) {
        self.subscriptions.report(now, switch, notice);
    }

    /// Takes a MAD from the card on `port`.
    pub fn receive(
        &mut self,
        now: Instant,
        switch: &mut Switch,
        manager: &Manager,
        port: PortNumber,
        datagram: &Datagram,
    ) {
        let request: SaMad = mad::read(&datagram.mad);
        let outcome = match request.header.method() {
            _ if request.header.class() != Class::Administration => {
                Err(Status::UnsupportedAttribute)
            }
            _ if !request.header.has_known_version() => Err(Status::BadVersion),
            _ if request.rmpp.control.active() => {
                return self.transfers.receive(now, switch, port, &request);
            }
            Method::GetTable if !self.transfers.has_room(port) => Err(Status::NoResources),
            Method::GetTable => match self.query(now, switch, manager, &request) {
                Ok(table) => return self.transfers.start(now, switch, port, datagram, table),
                Err(status) => Err(status),
            },
            Method::Get if request.attribute() == SaAttribute::ClassPortInfo => Ok(class_info()),
            Method::Get => self
                .query(now, switch, manager, &request)
                .and_then(Table::only_record),
            Method::Set | Method::Delete => self.change(now, switch, port, datagram),
            _ => Err(Status::UnsupportedMethod),
        };
        if let Some(header) = request
            .header
            .response(outcome.err().unwrap_or(Status::Success))
        {
            let response = SaMad {
                header,
                rmpp: RmppHeader::new_zeroed(),
                sa: SaHeader {
                    components: request.sa.components,
                    ..SaHeader::new_zeroed()
                },
                data: outcome.unwrap_or(request.data),
            };
            switch.send(now, &datagram.reply(mad::padded(&response)));
        }
    }

    fn query(
        &mut self,
        now: Instant,
        switch: &Switch,
        manager: &Manager,
        request: &SaMad,
    ) -> Result<Table, Status> {
        match request.attribute() {
            SaAttribute::PathRecord => paths::find(switch, request),
            SaAttribute::MemberRecord => Ok(self.groups.find(switch, request)),
            SaAttribute::ServiceRecord => Ok(self.services.find(now, request)),
            _ => inventory::find(switch, manager, request),
        }
    }

    fn change(
        &mut self,
        now: Instant,
        switch: &mut Switch,
        port: PortNumber,
        datagram: &Datagram,
    ) -> Result<SaData, Status> {
        let request: &SaMad = &mad::read(&datagram.mad);
        let set = request.header.method() == Method::Set;
        Ok(match request.attribute() {
            SaAttribute::MemberRecord if set => {
                mad::padded(&self.groups.join(switch, port, request)?)
            }
            SaAttribute::MemberRecord => mad::padded(&self.groups.leave(switch, port, request)?),
            SaAttribute::ServiceRecord if set => {
                mad::padded(&self.services.add(now, switch, port, request)?)
            }
            SaAttribute::ServiceRecord => mad::padded(&self.services.remove(port, request)?),
            SaAttribute::InformInfo if set => {
                mad::padded(&self.subscriptions.change(port, datagram)?)
            }
            _ => return Err(Status::UnsupportedAttribute),
        })
    }

    /// Sends what is due.
    pub fn poll(&mut self, now: Instant, switch: &mut Switch) {
        self.transfers.poll(now, switch);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.transfers.deadline()
    }
}

fn class_info() -> SaData {
    let capabilities = SaMad::HAS_MULTICAST | SaMad::CAN_MATCH_CAPABILITIES;
    let mut info = ClassPortInfo::new(Class::Administration, capabilities);
    info.response_time |= SaMad::HAS_SEND_ONLY_FULL_MEMBERS;
    mad::padded(&info)
}
