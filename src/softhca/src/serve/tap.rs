//! The card's cable with the user's instruments on it: packet faults, tracing and capture.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use softhca_card::{Category, Fault, Faults, Journal, Occasion};
use softhca_fabric::Port;
use softhca_wire::{Envelope, Headers, Link, OwnedPacket, Packet, Qpn};

use super::capture::{Capture, Direction};

/// The packets that faults may hold back. More are sent on time.
const MAX_HELD: usize = 4096;
/// How long a reordered packet waits for one to follow it.
const REORDER_PATIENCE: Duration = Duration::from_millis(10);

pub struct Tap {
    pub port: Port,
    pub capture: Option<Capture>,
    /// The reserved packet, while any instrument is on.
    staged: OwnedPacket,
    /// Delayed packets, by when they are due and then by order.
    delayed: BTreeMap<(Instant, u64), OwnedPacket>,
    delays: u64,
    reordered: Option<(Instant, OwnedPacket)>,
    card_enabled: bool,
    unplugged: bool,
}

fn destination(packet: Packet<'_>) -> Option<Qpn> {
    Headers::parse_prefix(packet.body)
        .ok()
        .map(|(headers, _)| headers.bth.qpn())
}

impl Tap {
    pub fn new(port: Port) -> Self {
        Self {
            port,
            capture: None,
            staged: OwnedPacket::default(),
            delayed: BTreeMap::new(),
            delays: 0,
            reordered: None,
            card_enabled: false,
            unplugged: false,
        }
    }

    /// The link for one call of the card.
    pub fn link<'a>(
        &'a mut self,
        journal: &'a Journal,
        faults: &'a Faults,
        now: Instant,
    ) -> Tapped<'a> {
        let watched =
            self.is_watched(journal) || faults.awaits(Occasion::Packet) || self.reordered.is_some();
        Tapped {
            tap: self,
            journal,
            faults,
            now,
            watched,
        }
    }

    fn is_watched(&self, journal: &Journal) -> bool {
        self.capture.is_some() || journal.wants(Category::Packets)
    }

    /// Shows a packet to the trace and the capture.
    #[inline]
    pub fn observe(&mut self, journal: &Journal, direction: Direction, packet: Packet<'_>) {
        if self.is_watched(journal) {
            journal.trace(Category::Packets, destination(packet), || {
                format!("{direction} {}", packet.describe())
            });
            if let Some(capture) = &mut self.capture {
                capture.record(direction, packet);
            }
        }
    }

    pub fn set_plugged(&mut self, plugged: bool) {
        self.unplugged = !plugged;
        self.port.set_enabled(self.card_enabled && plugged);
    }

    /// Sends the held packets that are due, and returns when the next one is.
    pub fn release(&mut self, now: Instant) -> Option<Instant> {
        while let Some(entry) = self
            .delayed
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
        {
            self.port.send(entry.remove().as_packet());
        }
        if let Some((_, packet)) = self.reordered.take_if(|(due, _)| *due <= now) {
            self.port.send(packet.as_packet());
        }
        let delayed = self.delayed.first_key_value().map(|((due, _), _)| *due);
        delayed
            .into_iter()
            .chain(self.reordered.as_ref().map(|(due, _)| *due))
            .min()
    }
}

pub struct Tapped<'a> {
    tap: &'a mut Tap,
    journal: &'a Journal,
    faults: &'a Faults,
    now: Instant,
    /// Otherwise packets are built in the port's own buffer, and the instruments cost one branch.
    watched: bool,
}

impl Tapped<'_> {
    fn commit_watched(&mut self) {
        let staged = std::mem::take(&mut self.tap.staged);
        let (tap, packet) = (&mut *self.tap, staged.as_packet());
        tap.observe(self.journal, Direction::Out, packet);
        let qps = [self.journal.current_qp(), destination(packet)];
        let fault = self
            .faults
            .strike(Occasion::Packet, qps, |_| !packet.envelope.management);
        if let Some(fault) = &fault {
            self.journal
                .trace(Category::States, qps[1], || format!("fault: {fault:?}"));
        }
        let overtaken = tap.reordered.take();
        match fault {
            Some(Fault::Loss) => {}
            Some(Fault::Corrupt) => tap.port.send_corrupted(packet),
            Some(Fault::Duplicate) => (0..2).for_each(|_| tap.port.send(packet)),
            Some(Fault::Reorder) => {
                tap.reordered = Some((self.now + REORDER_PATIENCE, staged.clone()))
            }
            Some(Fault::Delay { milliseconds }) if tap.delayed.len() < MAX_HELD => {
                tap.delays += 1;
                tap.delayed.insert(
                    (self.now + Duration::from_millis(milliseconds), tap.delays),
                    staged.clone(),
                );
            }
            _ => tap.port.send(packet),
        }
        if let Some((_, packet)) = overtaken {
            tap.port.send(packet.as_packet());
        }
        tap.staged = staged;
    }
}

impl Link for Tapped<'_> {
    fn has_room(&mut self, envelope: &Envelope) -> bool {
        self.tap.port.has_room(envelope)
    }

    fn reserve(&mut self, envelope: &Envelope, length: usize) -> &mut [u8] {
        if !self.watched {
            return self.tap.port.reserve(envelope, length);
        }
        self.tap.staged.reserve(envelope, length)
    }

    fn commit(&mut self) {
        if self.watched {
            self.commit_watched()
        } else {
            self.tap.port.commit()
        }
    }

    fn set_enabled(&mut self, enabled: bool) {
        self.tap.card_enabled = enabled;
        self.tap.set_plugged(!self.tap.unplugged);
    }
}
