//! The switch and the services that sit in it, joined together.

use std::collections::VecDeque;
use std::time::Instant;

use crate::administrator::Administrator;
use crate::cable::{Hello, Message};
use crate::manager::Manager;
use crate::proxies::Proxies;
use crate::switch::Switch;
use crate::{PortNumber, PortSet};

/// A switch with its built-in manager and administrator.
///
/// After any number of other calls, call [`Subnet::poll`] and drain [`Subnet::next_output`].
pub struct Subnet {
    switch: Switch,
    manager: Manager,
    administrator: Administrator,
    proxies: Proxies,
    outbox: VecDeque<(PortSet, Message)>,
}

impl Default for Subnet {
    fn default() -> Self {
        Self {
            switch: Switch::new(),
            manager: Manager::new(),
            administrator: Administrator::default(),
            proxies: Proxies::default(),
            outbox: VecDeque::new(),
        }
    }
}

impl Subnet {
    /// Gives a card a port, unless all are taken. No two cards may have one address.
    pub fn plug(&mut self, now: Instant, hello: &Hello) -> Option<PortNumber> {
        self.proxies.make_way(now, &mut self.switch, hello);
        self.dispatch(now);
        let port = self.switch.plug(now, hello)?;
        self.dispatch(now);
        Some(port)
    }

    pub fn unplug(&mut self, now: Instant, port: PortNumber) {
        self.switch.unplug(now, port);
        self.proxies.forget(now, &mut self.switch, port);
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
            Message::Hello(peer) if peer.flags.foreign() => {
                self.proxies.sponsor(now, &mut self.switch, port, &peer)
            }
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

    /// Lets the built-in services and the proxies act, until the switch has nothing more for them.
    fn dispatch(&mut self, now: Instant) {
        loop {
            self.serve(now);
            if self.switch.outbox.is_empty() {
                return;
            }
            while let Some((mut ports, message)) = self.switch.outbox.pop_front() {
                self.proxies
                    .deliver(now, &mut self.switch, &mut ports, &message);
                if !ports.is_empty() {
                    self.outbox.push_back((ports, message));
                }
            }
        }
    }

    fn serve(&mut self, now: Instant) {
        let Self {
            switch,
            manager,
            administrator,
            ..
        } = self;
        manager.review(now, switch);
        if std::mem::take(&mut manager.reset) {
            *administrator = Administrator::new(switch, manager.is_master());
        }
        for port in std::mem::take(&mut switch.link_changes).iter() {
            manager.link_changed(now, switch, port);
            administrator.forget(switch, port);
        }
        while let Some((ingress, datagram)) = switch.inbox.pop_front() {
            if datagram.envelope.management {
                manager.receive(now, switch, ingress, &datagram);
            } else if manager.is_master() {
                administrator.receive(now, switch, manager, ingress, &datagram);
            }
        }
        for notice in manager.notices.drain(..) {
            administrator.report(now, switch, &notice);
        }
    }

    /// Does what is due, and returns when to be called again.
    pub fn poll(&mut self, now: Instant) -> Option<Instant> {
        self.switch.poll(now);
        self.manager.poll(now, &mut self.switch);
        self.administrator.poll(now, &mut self.switch);
        self.dispatch(now);
        self.switch.publish();
        self.dispatch(now);
        let deadlines = [
            self.switch.deadline(),
            self.manager.deadline(),
            self.administrator.deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// The next message to send, and the ports to send it on.
    pub fn next_output(&mut self) -> Option<(PortSet, Message)> {
        self.outbox.pop_front()
    }
}
