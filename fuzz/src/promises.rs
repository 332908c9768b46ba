//! What must hold of any card, whatever it is sent.

use std::time::Duration;

use softhca_card::{Bench, Card};
use softhca_pci::GuestMemory;
use softhca_wire::{OwnedPacket, Packet};

/// What the bench's link puts in a buffer before it lends it to the card.
pub const UNWRITTEN: u8 = 0xa5;
const MOST_PACKETS_IN_A_POLL: usize = 2048;

/// Takes what the card has sent. Each packet has a possible length, and nothing stale in it.
pub fn take_sent(bench: &mut Bench) -> Vec<OwnedPacket> {
    bench.journal.take_events();
    let sent = Vec::from(std::mem::take(&mut bench.link.sent));
    for packet in &sent {
        Packet::new(packet.envelope, &packet.body).expect("a packet of a possible length");
        let (words, _) = packet.body.as_chunks();
        // Searching all of a long packet would take most of the fuzzer's time.
        let mut ends = words.iter().take(16).chain(words.last());
        assert!(
            ends.all(|word| *word != [UNWRITTEN; 4]),
            "part of a packet was left unwritten"
        );
    }
    sent
}

/// One poll does a bounded amount of work. Returns whether more is left.
pub fn poll(card: &mut dyn Card, bench: &mut Bench) -> bool {
    let before = bench.link.sent.len();
    let due = card.poll(&mut bench.io());
    assert!(bench.link.sent.len() - before <= MOST_PACKETS_IN_A_POLL);
    due == Some(bench.now)
}

/// After a reset, neither time nor a packet makes the card touch memory or send.
pub fn reset_ends_all_work(card: &mut dyn Card, bench: &mut Bench, arrival: &OwnedPacket) {
    card.reset(&mut bench.io());
    take_sent(bench);
    let memory = std::mem::take::<GuestMemory>(&mut bench.memory);
    card.receive(&mut bench.io(), arrival.as_packet());
    bench.now += Duration::from_secs(10);
    assert!(!poll(card, bench), "work after a reset");
    assert_eq!(bench.memory.take_failure(), None, "DMA after a reset");
    assert_eq!(take_sent(bench), []);
    bench.memory = memory;
}
