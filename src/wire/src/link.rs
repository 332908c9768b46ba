//! The sending side of a card's cable.

use std::collections::VecDeque;

use crate::{Envelope, OwnedPacket, Packet};

/// Where a card puts the packets that it sends.
///
/// Like an InfiniBand link, this one loses nothing to a slow receiver as long as the sender
/// heeds [`Link::has_room`].
pub trait Link {
    /// Whether the path to a destination can take more data now. After a refusal the card is
    /// polled when there may be room. Acknowledgements and management packets need not ask.
    fn has_room(&mut self, envelope: &Envelope) -> bool;

    /// Space for a body of `length` bytes, whole words and at most [`crate::MAX_BODY`], all of which
    /// the caller must write. Without a [`Link::commit`], the next reservation discards it.
    fn reserve(&mut self, envelope: &Envelope, length: usize) -> &mut [u8];

    /// Sends the reserved packet.
    fn commit(&mut self);

    /// Turns the card's end of the cable on or off. The link trains when both ends are on.
    fn set_enabled(&mut self, enabled: bool);

    /// Sends a copy of a packet.
    fn send(&mut self, packet: Packet<'_>) {
        self.reserve(&packet.envelope, packet.body.len())
            .copy_from_slice(packet.body);
        self.commit();
    }
}

/// A link that keeps what is sent, for driving a model in memory.
#[derive(Debug, Default)]
pub struct RecordingLink {
    pub sent: VecDeque<OwnedPacket>,
    pub enabled: bool,
    /// With a limit, there is no room while `sent` holds that many packets.
    pub limit: Option<usize>,
    reserved: OwnedPacket,
}

impl Link for RecordingLink {
    fn has_room(&mut self, _: &Envelope) -> bool {
        self.limit.is_none_or(|limit| self.sent.len() < limit)
    }

    fn reserve(&mut self, envelope: &Envelope, length: usize) -> &mut [u8] {
        // Not zeros, so that a test notices bytes that the sender left unwritten.
        self.reserved = OwnedPacket {
            envelope: *envelope,
            body: vec![0xa5; length],
        };
        &mut self.reserved.body
    }

    fn commit(&mut self) {
        self.sent.push_back(std::mem::take(&mut self.reserved));
    }

    fn set_enabled(&mut self, enabled: bool) {
        self.enabled = enabled;
    }
}
