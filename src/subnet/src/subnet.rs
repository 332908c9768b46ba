//! The switch and the services that sit in it, joined together.

use std::time::Instant;

use crate::cable::{Hello, Message};
use crate::manager::Manager;
use crate::switch::Switch;
use crate::{PortNumber, PortSet};

/// A switch with its built-in manager and administrator.
///
/// After any number of other calls, call [`Subnet::poll`] and drain [`Subnet::next_output`].
pub struct Subnet {
    switch: Switch,
    manager: Manager,
}

impl Default for Subnet {
    fn default() -> Self {
        Self {
            switch: Switch::new(),
            manager: Manager::new(),
        }
    }
}

impl Subnet {
    /// Gives a card a port, unless all are taken. No two cards may have one address.
    pub fn plug(&mut self, now: Instant, hello: &Hello) -> Option<PortNumber> {
        let port = self.switch.plug(now, hello)?;
        self.dispatch(now);
        Some(port)
    }

    pub fn unplug(&mut self, now: Instant, port: PortNumber) {
        self.switch.unplug(now, port);
        self.dispatch(now);
    }

    /// Takes a message from the card on `port`.
    pub fn receive(&mut self, now: Instant, port: PortNumber, message: Message) {
        if !self.switch.plugged().contains(port) {
            return;
        }
        match message {
            Message::Packet(packet) => self.switch.receive(now, port, packet),
            Message::Link(enabled) => self.switch.set_enabled(now, port, enabled),
            Message::Traffic(traffic) => self.switch.count(port, &traffic),
            _ => {}
        }
        self.dispatch(now);
    }

    /// Counts a packet that was dropped because the card on `port` is not reading.
    pub fn count_discard(&mut self, port: PortNumber) {
        if port.is_external() {
            self.switch.count_discard(port);
        }
    }

    /// Lets the built-in services act on what the switch has for them.
    fn dispatch(&mut self, now: Instant) {
        self.manager.review(now, &mut self.switch);
        for port in std::mem::take(&mut self.switch.link_changes).iter() {
            self.manager.link_changed(now, &mut self.switch, port);
        }
        while let Some((ingress, datagram)) = self.switch.inbox.pop_front() {
            if datagram.envelope.management {
                self.manager
                    .receive(now, &mut self.switch, ingress, &datagram);
            }
        }
    }

    /// Does what is due, and returns when to be called again.
    pub fn poll(&mut self, now: Instant) -> Option<Instant> {
        let deadlines = [
            self.switch.poll(now),
            self.manager.poll(now, &mut self.switch),
        ];
        self.switch.publish();
        deadlines.into_iter().flatten().min()
    }

    /// The next message to send, and the ports to send it on.
    pub fn next_output(&mut self) -> Option<(PortSet, Message)> {
        self.switch.outbox.pop_front()
    }
}
