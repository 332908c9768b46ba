//! A guest and a peer that do anything at all. The card may refuse, but must come to rest.

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;
use softhca_card::Card;
use softhca_firmware::mthca::Opcode;
use softhca_monitor::Format;
use softhca_wire::{Envelope, Lid, Packet};
use strum::VariantArray;

use crate::driver::*;

/// Mostly values that mean something to the card, or sit at an edge.
fn word(rng: &mut Pcg32) -> u32 {
    let likely = [
        0,
        0,
        0,
        1,
        2,
        8,
        16,
        64,
        KEY,
        CQN,
        QPN,
        DATA as u32,
        1 << 31,
        u32::MAX,
        3 << 24 | 1,
    ];
    match rng.random_range(0..5) {
        0 => rng.random(),
        1 => rng.random::<u32>() >> rng.random_range(0..32),
        _ => likely[rng.random_range(0..likely.len())],
    }
}

fn misbehave(driver: &mut Driver, rng: &mut Pcg32) {
    let words: Vec<u32> = (0..12).map(|_| word(rng)).collect();
    match rng.random_range(0..9) {
        0 => driver.put(
            [SEND_RING, RECEIVE_RING, CQ_RECORD, INBOX][rng.random_range(0..4)]
                + 4 * rng.random_range(0..48),
            &words[..2],
        ),
        1 => {
            // A mailbox that was good a moment ago, with a few words changed.
            match rng.random_range(0..3) {
                0 => drop(driver.modify(0x01c)),
                1 => drop(driver.create_cq(CQN)),
                _ => {}
            }
            words[..3]
                .iter()
                .for_each(|word| driver.put(INBOX + 4 * rng.random_range(0..80), &[*word]));
            let opcode = Opcode::VARIANTS[rng.random_range(0..Opcode::VARIANTS.len())];
            let input = if rng.random_bool(0.8) {
                INBOX
            } else {
                u64::from(words[3]) << 32 | u64::from(words[4])
            };
            driver.command(
                u32::from(u16::from(opcode)) | rng.random_range(0..4) << 12,
                input,
                words[5].wrapping_add(rng.random_range(0..2)),
            );
        }
        2 => driver.send(
            rng.random_range(0..0x14),
            &words[..4 * rng.random_range(0..4)],
        ),
        3 => driver.write(
            2,
            UAR + [0x10, 0x20][rng.random_range(0..2)],
            &[words[0] & !0xff_ffff | CQN, QPN << 8 | words[1] & 0x3f],
        ),
        4 => driver.write(
            0,
            [0x7_2008, 0x4_1004, 0xf_00dc, u64::from(words[1]) & 0xe_fffc][rng.random_range(0..4)],
            &words[..1],
        ),
        5 => {
            let bth = [
                rng.random_range(0..0x18) << 24 | 0xffff,
                QPN,
                rng.random_range(0..3),
            ];
            let body: Vec<u8> = bth
                .iter()
                .chain(&words[..rng.random_range(0..12)])
                .flat_map(|word| word.to_be_bytes())
                .collect();
            let envelope = Envelope {
                dlid: Lid(LID),
                slid: Lid(LID),
                ..Envelope::default()
            };
            driver.card.receive(
                &mut driver.bench.io(),
                Packet::new(envelope, &body).unwrap(),
            );
        }
        6 => driver.post_receive(words[0].into(), words[1]),
        7 => {
            let lines = [
                "qps",
                "qps 0x20010",
                "cqs 0x10008",
                "eqs 1",
                "srqs",
                "mrs",
                "mrs 0x1000",
                "icm",
                "regs",
            ];
            driver
                .try_monitor(lines[rng.random_range(0..lines.len())])
                .map(|answer| answer.render(Format::Text))
                .ok();
        }
        _ => driver.wait(Duration::from_millis(70)),
    }
}

#[test]
fn the_card_survives_anything_and_works_after_a_reset() {
    let mut violations = 0;
    for seed in 0..1500 {
        let (mut driver, mut rng) = (Driver::connected(), Pcg32::seed_from_u64(seed));
        driver
            .bench
            .journal
            .set_wanted(if seed % 8 == 0 { u8::MAX } else { 0 });
        let abuse =
            std::panic::AssertUnwindSafe(|| (0..40).for_each(|_| misbehave(&mut driver, &mut rng)));
        assert!(std::panic::catch_unwind(abuse).is_ok(), "seed {seed}");
        violations += driver.bench.journal.violation_count();
        driver.write(0, 0xf_0010, &[1]);
        assert_eq!(driver.command(0x004, 0, 0), 0);
    }
    assert!(
        violations > 10_000,
        "only {violations} violations: the abuse does not reach the card"
    );
}
