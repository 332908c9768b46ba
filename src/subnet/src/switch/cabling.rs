//! Cards that come and go, some of them from a switch that has died, and their links' training.

use std::time::{Duration, Instant};

use softhca_wire::mad::{PhysicalState, PortState};
use softhca_wire::{Guid, Lid};

use super::{Card, Switch, TRAP_ATTEMPTS};
use crate::PortNumber;
use crate::agent::Port;
use crate::cable::{Hello, Message, PortEntry, SwitchEntry};

/// How long the cards of a dead switch are given to find this one.
const SETTLING_TIME: Duration = Duration::from_millis(500);

impl Switch {
    /// Gives a card a port: the one it had on the last switch, in the same state, if it can.
    pub fn plug(&mut self, now: Instant, hello: &Hello) -> Option<PortNumber> {
        let previous = &hello.previous_port;
        let is_free = |number: &PortNumber| {
            number.is_external()
                && !self.plugged.contains(*number)
                && self.port(*number).info.physical_state() != PhysicalState::Disabled
        };
        let number = [previous.number]
            .into_iter()
            .chain(PortNumber::external())
            .find(is_free)?;
        if previous.number.is_external() {
            self.inherit(now, &hello.previous_switch);
        }
        if let Err(error) = self.settings.merge(&hello.settings) {
            log::warn!("ignoring some partitions: {error}");
        }
        self.publish();
        self.introduce(number);
        self.plugged.set(number, true);
        self.cards[number.index()] = Some(Card {
            address: hello.address(),
            enabled: hello.flags.enabled(),
            holds_switch: hello.flags.holds_switch(),
            foreign: hello.flags.foreign(),
            published: None,
        });
        let mtu = hello.flags.mtu().try_into().unwrap_or_default();
        self.narrowest = self.narrowest.min(mtu);
        self.by_guid.insert(self.guid(number), number);
        *self.port_mut(number) = Port::new(mtu, Self::IDENTITY.pkeys);
        if previous.flags.disabled() {
            self.port_mut(number)
                .set_physical_state(PhysicalState::Disabled);
        } else if hello.flags.linked() && hello.flags.enabled() && self.restore(number, previous) {
            self.note_link_change(now, number);
            return Some(number);
        }
        self.outbox.push_back((number.into(), Message::Link(false)));
        self.train(now, number);
        Some(number)
    }

    /// Takes on the addresses and settings of a switch that has died.
    fn inherit(&mut self, now: Instant, previous: &SwitchEntry) {
        // Settings that do not fit were reported by the switch that first saw them.
        let _ = self.settings.merge(&previous.settings);
        if self
            .plugged
            .iter()
            .any(|port| self.port(port).info.state() > PortState::Init)
        {
            return;
        }
        self.settles = Some(now + SETTLING_TIME);
        let own = &mut self.port_mut(PortNumber::MANAGEMENT).info;
        (own.lid, own.sm_lid, own.prefix) = (previous.lid, previous.sm_lid, previous.prefix);
        self.tables
            .assign(PortNumber::MANAGEMENT, [Lid(previous.lid.get())]);
    }

    /// Puts a port back as it was on the last switch, unless one of its LIDs has a new owner.
    fn restore(&mut self, number: PortNumber, previous: &PortEntry) -> bool {
        let lids = (0..1 << previous.flags.lmc()).map(|path| Lid(previous.lid().0 | path));
        let lids = lids.filter(|_| previous.lid().is_unicast());
        let is_taken = |lid| {
            let owner = self.tables.route(lid);
            owner.is_some_and(|port| port == PortNumber::MANAGEMENT || self.is_linked(port))
        };
        if lids.clone().any(is_taken) {
            return false;
        }
        self.tables.assign(number, lids);
        let port = self.port_mut(number);
        port.restore(previous);
        port.info
            .limits
            .set_enforce_inbound(previous.flags.enforce_inbound());
        port.info
            .limits
            .set_enforce_outbound(previous.flags.enforce_outbound());
        true
    }

    /// Sends a newcomer all that the other cards know.
    fn introduce(&mut self, number: PortNumber) {
        let ports = self
            .cards
            .iter()
            .flatten()
            .filter_map(|card| card.published);
        let messages = (self.published.map(Message::Switch).into_iter())
            .chain(ports.map(Message::Port))
            .chain(self.tables.groups().copied().map(Message::Group));
        self.outbox
            .extend(messages.map(|message| (number.into(), message)));
    }

    pub fn unplug(&mut self, now: Instant, number: PortNumber) {
        if let Some(card) = self.cards.get_mut(number.index()).and_then(Option::take) {
            self.plugged.set(number, false);
            self.by_guid.remove(&Guid::of_address(card.address));
            self.outbox
                .push_back((self.plugged, Message::Unplugged(card.address)));
            self.train(now, number);
        }
    }

    pub fn set_enabled(&mut self, now: Instant, number: PortNumber, enabled: bool) {
        if let Some(Some(card)) = self.cards.get_mut(number.index()) {
            card.enabled = enabled;
            self.train(now, number);
        }
    }

    /// Brings a link up if both its ends are on, and otherwise down.
    pub(super) fn train(&mut self, now: Instant, number: PortNumber) {
        let up = self.card(number).is_some_and(|card| card.enabled)
            && self.port(number).info.physical_state() != PhysicalState::Disabled;
        if up != self.is_linked(number) {
            self.port_mut(number).set_link(up);
            self.announce_link(now, number);
        }
    }

    pub(super) fn announce_link(&mut self, now: Instant, number: PortNumber) {
        self.note_link_change(now, number);
        self.publish();
        if self.plugged.contains(number) {
            self.outbox
                .push_back((number.into(), Message::Link(self.is_linked(number))));
        }
    }

    fn note_link_change(&mut self, now: Instant, number: PortNumber) {
        self.link_changes.set(number, true);
        self.info.state.set_port_state_change(true);
        self.trap = Some((self.settles.unwrap_or(now), TRAP_ATTEMPTS));
    }
}
