//! Random accesses, descriptors and packets, on a card that is running.

use std::time::Duration;

use rand_pcg::Pcg64;
use rand_pcg::rand_core::{Rng, SeedableRng};
use softhca_card::Card;
use softhca_pci::GuestAddress;

use crate::driver::*;

/// The first offset and the number of registers of each range that does something.
const RANGES: [(u64, u64); 8] = [
    (0x10, 0xb0),
    (0x100, 5),
    (0x1100, 0x12),
    (0x11c0, 0xc),
    (0x10_0000, 8),
    (0x1c_0000, 8),
    (0x20_0000, 4),
    (0, 0x8_0000),
];

#[test]
fn nothing_that_a_guest_writes_panics_or_sends_a_malformed_packet() {
    for seed in 0..100 {
        let mut random = Pcg64::seed_from_u64(seed);
        let mut next = || random.next_u64();
        let mut driver = Driver::active();
        driver.bench.journal.set_wanted(u8::MAX);
        for _ in 0..300 {
            let value = next() >> (next() % 64);
            let (start, count) = RANGES[next() as usize % RANGES.len()];
            let offset = start + next() % count * 8;
            let packet = send(&vec![1; 4 + next() as usize % 4093]);
            match next() % 16 {
                0..4 => driver.write(offset, value),
                4 => driver.write_bytes(offset + value % 8, &[value as u8]),
                5 => _ = driver.read(offset),
                6..9 => driver.post(&packet),
                9 => driver.post_with(&buffer(&packet), &[28], |_, word| word ^ 1 << (value % 64)),
                10..13 => driver.receive(&packet),
                13 => driver.restart_sdma(),
                14 => driver.wait(Duration::from_millis(value % 2000)),
                _ => {
                    let slot = GuestAddress(RING + offset % 128);
                    driver.bench.memory.put(slot, &value).unwrap();
                    driver.text("sdma history");
                    driver.card.info();
                    driver.card.register_name(0, offset);
                }
            }
        }
        driver.text("sdma");
        for packet in driver.sent() {
            assert!(softhca_wire::Packet::new(packet.envelope, &packet.body).is_ok());
        }
    }
}
