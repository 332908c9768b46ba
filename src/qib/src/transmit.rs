//! The last stage of sending, for PIO and SDMA alike: a full send buffer goes onto the link.

use bitfield_struct::bitfield;
use softhca_card::Io;
use softhca_firmware::qib::LinkState;
use softhca_wire::{Envelope, Headers, Malformed, Packet, Qpn};

use crate::bits::PortError;
use crate::chip::Chip;
use crate::traffic::sender_of;

/// The per-buffer control word, which precedes the packet in every send buffer.
#[bitfield(u64)]
pub struct Pbc {
    /// The packet's words with its ICRC, which is also the index of the buffer's last word.
    #[bits(11)]
    pub words: usize,
    #[bits(47)]
    __: u64,
    pub second_port: bool,
    #[bits(4)]
    __: u8,
    pub vl15: bool,
}

impl Pbc {
    pub const SIZE: usize = size_of::<Self>();

    /// Splits a send buffer. One too short for a PBC has a length of zero.
    pub fn split(buffer: &[u8]) -> (Self, &[u8]) {
        match buffer.split_first_chunk() {
            Some((pbc, packet)) => (u64::from_le_bytes(*pbc).into(), packet),
            None => (Self::new(), &[]),
        }
    }

    /// The bytes that the PBC and its packet take in a send buffer.
    pub fn buffer_length(self) -> usize {
        (self.words() + 1) * 4
    }
}

/// The queue pair that the start of a send buffer names, for the trace's filter.
pub fn queue_pair(buffer: &[u8]) -> Option<Qpn> {
    let (.., body) = Envelope::parse(Pbc::split(buffer).1).ok()?;
    Some(sender_of(&Headers::parse_prefix(body).ok()?.0).0)
}

impl Chip {
    /// Whether a packet has to wait for its destination. One that will be dropped does not.
    pub fn must_wait(&self, io: &mut Io<'_>, envelope: &Envelope) -> bool {
        self.link().state() == LinkState::Active
            && !envelope.management
            && !io.link.has_room(envelope)
    }

    /// Sends the packet in a buffer, or raises the error that says why not.
    /// Returns whether it was sent.
    pub fn transmit(&mut self, io: &mut Io<'_>, buffer: &[u8]) -> bool {
        let (pbc, bytes) = Pbc::split(buffer);
        let length = pbc.words() * 4;
        let (state, longest) = (self.link().state(), self.longest_packet());
        let counters = &mut self.counters;
        let parsed = Packet::parse(bytes);
        let stated = match &parsed {
            Ok(packet) => packet.envelope.wire_size(packet.body.len()),
            Err(_) => Envelope::parse(bytes).map_or(length, |(_, stated, _)| stated),
        };
        let (dropped, error) = match parsed {
            _ if stated != length => (
                &mut counters.tx_dropped_length_mismatch,
                PortError::SEND_LENGTH,
            ),
            Err(Malformed::Version) => {
                (&mut counters.tx_dropped_bad_header, PortError::SEND_HEADER)
            }
            Err(Malformed::Truncated) => (
                &mut counters.tx_dropped_bad_length,
                PortError::SEND_TOO_SHORT,
            ),
            Ok(packet) if length <= longest => match (packet.envelope.management, state) {
                (true, LinkState::Down) => (
                    &mut counters.tx_dropped_link_down,
                    PortError::SEND_DROPPED_SMP,
                ),
                (true, _) | (false, LinkState::Active) => {
                    counters.tx_packets += 1;
                    counters.tx_bytes += length as u64;
                    self.traffic.count_sent(packet);
                    io.link.send(packet);
                    if packet.envelope.dlid.is_multicast() {
                        self.looped.push(packet.to_owned());
                    }
                    return true;
                }
                (false, _) => (
                    &mut counters.tx_dropped_link_down,
                    PortError::SEND_DROPPED_DATA,
                ),
            },
            Ok(_) | Err(Malformed::Length) => (
                &mut counters.tx_dropped_bad_length,
                PortError::SEND_TOO_LONG,
            ),
        };
        *dropped += 1;
        let malformed = PortError::SEND_LENGTH | PortError::SEND_HEADER | PortError::SEND_TOO_SHORT;
        if error.intersects(malformed) {
            io.journal.violation(
                "a sent packet",
                "it needs an LRH of version 0 with the PBC's length, and a BTH",
            );
        }
        self.raise(error);
        false
    }
}
