//! Packets that a port sends to itself, which never leave the card.

use std::ops::Range;

use softhca_wire::{Envelope, Packet};

/// Enough to make a step worthwhile, and little enough to stay in the processor's cache.
const WINDOW: usize = 256 << 10;
/// The most that senders which do not ask for room can queue.
const LIMIT: usize = 4 * WINDOW;

#[derive(Default)]
pub struct Loopback {
    bytes: Vec<u8>,
    used: usize,
    packets: Vec<(Envelope, Range<usize>)>,
}

impl Loopback {
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.used < WINDOW
    }

    pub(crate) fn reserve(&mut self, length: usize) -> &mut [u8] {
        let end = self.used + length;
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        &mut self.bytes[self.used..end]
    }

    /// Returns whether there was room.
    pub(crate) fn commit(&mut self, envelope: Envelope, length: usize) -> bool {
        let room = self.used < LIMIT;
        if room {
            self.packets.push((envelope, self.used..self.used + length));
            self.used += length;
        }
        room
    }

    /// Removes the packets, in the order sent.
    pub fn drain(&mut self) -> impl Iterator<Item = Packet<'_>> {
        self.used = 0;
        self.packets.drain(..).map(|(envelope, range)| Packet {
            envelope,
            body: &self.bytes[range],
        })
    }
}
