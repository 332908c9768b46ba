//! A card's end of the cable: it outlives any one switch.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use softhca_wire::mad::PortState;
use softhca_wire::{Gid, Mtu, OwnedPacket};
use zerocopy::FromZeros;

use crate::agent::performance::Volume;
use crate::cable::{Hello, HelloFlags, Message, PortEntry, Traffic};
use crate::{Directory, Settings};

/// How long after meeting a new switch a card trusts what the old one said about the others.
const STALE_ENTRY_LIFE: Duration = Duration::from_secs(3);
/// How long it trusts that without any switch. Anyone may take the address of a card that has died.
const ORPHANED_ENTRY_LIFE: Duration = Duration::from_secs(30);

/// Something for a card to act on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Packet(OwnedPacket),
    /// The link has trained, or has been lost.
    Link(bool),
    /// The directory has changed.
    Directory,
}

/// What a card knows of its link and its subnet.
pub struct Station {
    address: IpAddr,
    mtu: Mtu,
    settings: Settings,
    enabled: bool,
    directory: Directory,
    orphaned: bool,
    stale_until: Option<Instant>,
    sent: Volume,
    received: Volume,
}

impl Station {
    /// The station of the card at `address`, whose network carries packets up to `mtu`.
    pub fn new(address: IpAddr, mtu: Mtu, settings: Settings) -> Self {
        Self {
            address,
            mtu,
            settings,
            enabled: false,
            directory: Directory::new(address),
            orphaned: false,
            stale_until: None,
            sent: Volume::default(),
            received: Volume::default(),
        }
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub fn is_linked(&self) -> bool {
        self.directory.linked
    }

    /// The first message for a switch.
    pub fn hello(&self, holds_switch: bool) -> Hello {
        Hello {
            address: Gid::of_address(self.address).0,
            flags: HelloFlags::new()
                .with_mtu(self.mtu.into())
                .with_holds_switch(holds_switch)
                .with_enabled(self.enabled)
                .with_linked(self.is_linked()),
            settings: self.settings,
            previous_port: self.previous_port(self.address),
            previous_switch: self.directory.switch,
        }
    }

    /// The message, after the first, that gives a RoCEv2 peer a proxy in the subnet.
    pub fn sponsor(&self, peer: IpAddr) -> Hello {
        let (own, previous_port) = (self.hello(false), self.previous_port(peer));
        Hello {
            address: Gid::of_address(peer).0,
            flags: own
                .flags
                .with_foreign(true)
                .with_enabled(true)
                .with_linked(previous_port.state() != PortState::Down),
            previous_port,
            ..own
        }
    }

    fn previous_port(&self, address: IpAddr) -> PortEntry {
        self.directory
            .port_at(address)
            .unwrap_or_else(PortEntry::new_zeroed)
    }

    /// Turns this end on or off. The caller tells the switch, with [`Message::Link`].
    pub fn set_enabled(&mut self, enabled: bool) -> Option<Event> {
        self.enabled = enabled;
        self.set_linked(self.is_linked())
    }

    fn set_linked(&mut self, trained: bool) -> Option<Event> {
        let linked = trained && self.enabled;
        (std::mem::replace(&mut self.directory.linked, linked) != linked)
            .then_some(Event::Link(linked))
    }

    /// Takes a message from the switch.
    pub fn receive(&mut self, now: Instant, message: Message) -> Option<Event> {
        match message {
            Message::Packet(packet) => return self.is_linked().then_some(Event::Packet(packet)),
            Message::Link(trained) => return self.set_linked(trained),
            Message::Switch(entry) => {
                if std::mem::take(&mut self.orphaned) {
                    self.stale_until = Some(now + STALE_ENTRY_LIFE);
                }
                self.directory.set_switch(entry);
            }
            Message::Port(entry) => self.directory.set_port(entry),
            Message::Unplugged(address) => self.directory.remove(address),
            Message::Group(entry) => {
                self.directory.set_group(entry);
                return None;
            }
            Message::Hello(_) | Message::Traffic(_) | Message::Greeting(_) | Message::Full => {
                return None;
            }
        }
        Some(Event::Directory)
    }

    /// The switch is gone. The link stays up, and other cards stay within direct reach for a time.
    pub fn lose_switch(&mut self, now: Instant) -> Event {
        self.directory.lose_switch();
        self.orphaned = true;
        self.stale_until = Some(now + ORPHANED_ENTRY_LIFE);
        Event::Directory
    }

    /// When to call [`Self::poll`].
    pub fn deadline(&self) -> Option<Instant> {
        self.stale_until
    }

    pub fn poll(&mut self, now: Instant) -> Option<Event> {
        self.stale_until.take_if(|end| *end <= now)?;
        self.directory.remove_stale();
        Some(Event::Directory)
    }

    /// Counts a packet that bypassed the switch on its way out.
    pub fn count_sent(&mut self, wire_bytes: usize) {
        self.sent.count(wire_bytes);
    }

    /// Counts a packet that bypassed the switch on its way in.
    pub fn count_received(&mut self, wire_bytes: usize) {
        self.received.count(wire_bytes);
    }

    pub fn has_traffic(&self) -> bool {
        self.sent.packets != 0 || self.received.packets != 0
    }

    /// The report that brings the switch's counters up to date.
    pub fn take_traffic(&mut self) -> Traffic {
        let (sent, received) = (
            std::mem::take(&mut self.sent),
            std::mem::take(&mut self.received),
        );
        Traffic {
            sent_packets: sent.packets.into(),
            sent_words: sent.words.into(),
            received_packets: received.packets.into(),
            received_words: received.words.into(),
        }
    }
}
