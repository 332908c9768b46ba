//! The send DMA engine.

use std::time::Duration;

use softhca_card::{Card, Pace};
use softhca_wire::{GlobalRoute, Operation};

use crate::driver::*;

const MOMENT: Duration = Duration::from_millis(1);

#[test]
fn packets_of_any_cut_survive_every_generation() {
    let mut driver = Driver::active();
    let cuts: [&[usize]; 4] = [&[], &[28], &[4, 12, 12, 40], &[8, 16, 20, 24, 64, 68]];
    for round in 0..40 {
        let payload = Vec::from_iter((0..4096 - 99 * round).map(|byte| (byte + round) as u8));
        let mut packet = send(&payload);
        packet.envelope.global = (round % 3 == 0).then(GlobalRoute::default);
        driver.post_with(&buffer(&packet), cuts[round % 4], |_, word| word);
        assert_eq!(driver.sent(), [packet]);
    }
    assert_eq!(driver.read(PORT_ERR_STATUS), 0);
    assert_eq!(driver.read(0x1_2010), 10 * (1 + 2 + 5 + 7));
    assert!(driver.violations().is_empty());
}

#[test]
fn a_late_clear_does_not_swallow_the_next_idle_interrupt() {
    let mut driver = Driver::active();
    for _ in 0..2 {
        driver.post(&send(&[1; 64]));
        driver.wait(MOMENT);
    }
    for still_set in [1 << 58, 0] {
        driver.write(INT_CLEAR, 1 << 58);
        assert_eq!(driver.read(INT_STATUS), still_set);
    }
}

#[test]
fn the_head_is_written_on_request_and_when_idle() {
    let mut driver = Driver::active();
    let bytes = buffer(&send(&[1; 64]));
    driver.post_with(&bytes, &[28], |n, word| word | u64::from(n == 0) << 13);
    assert_eq!([driver.peek(HEAD_COPY), driver.read(INT_STATUS)], [1, 0]);
    driver.wait(MOMENT);
    assert_eq!(
        [driver.peek(HEAD_COPY), driver.read(INT_STATUS)],
        [2, 1 << 58]
    );
    assert_eq!(driver.deadline, None);
}

#[test]
fn a_descriptor_or_a_count_of_them_interrupts() {
    let mut driver = Driver::active();
    driver.post_with(&buffer(&send(&[])), &[], |_, word| word | 1 << 15);
    assert_eq!(driver.read(INT_STATUS), 1 << 62);
    driver.clear();
    driver.write(0x1190, 3);
    driver.post(&send(&[1; 4]));
    assert_eq!(driver.read(INT_STATUS), 0);
    driver.post(&send(&[1; 4]));
    assert_eq!(
        [driver.read(INT_STATUS), driver.peek(HEAD_COPY)],
        [1 << 60, 4]
    );
}

#[test]
fn the_start_of_a_message_waits_for_its_end_but_not_for_long() {
    let mut driver = Driver::active();
    let [first, last] =
        [Operation::SendFirst, Operation::SendLast].map(|op| packet(op, 2, &[1; 256]));
    driver.post(&first);
    assert!(driver.sent().is_empty());
    driver.post(&last);
    assert_eq!(driver.sent(), [first.clone(), last]);
    driver.post(&first);
    driver.wait(MOMENT);
    assert_eq!(driver.sent(), [first]);
}

#[test]
fn the_packets_within_a_message_are_a_stream() {
    let mut driver = Driver::active();
    let pace_of = |driver: &mut Driver, operation| {
        driver.post(&packet(operation, 2, &[1; 256]));
        driver.card.pace()
    };
    assert_eq!(pace_of(&mut driver, Operation::SendFirst), Pace::Awaited);
    assert_ne!(pace_of(&mut driver, Operation::SendMiddle), Pace::Awaited);
    assert_eq!(pace_of(&mut driver, Operation::SendLast), Pace::Awaited);
}

#[test]
fn a_full_link_holds_the_queue_and_loses_nothing() {
    let mut driver = Driver::active();
    driver.bench.link.limit = Some(1);
    let packets = [1, 2, 3].map(|byte| send(&[byte; 16]));
    packets.iter().for_each(|packet| driver.post(packet));
    assert_eq!(driver.read(SDMA_HEAD) as u16, 2);
    assert!(driver.text("sdma").contains("LID 0x0001 has no room"));
    for packet in packets {
        assert_eq!(driver.sent(), [packet]);
        driver.poll();
    }
}

#[test]
fn a_halt_is_reported_once_and_a_clean_up_rewinds() {
    let mut driver = Driver::active();
    driver.post(&send(&[1; 4]));
    driver.write(PORT_SEND_CTRL, RUNNING | HALT);
    assert_eq!(driver.read(PORT_ERR_STATUS), HALT_ERROR);
    driver.clear();
    driver.post(&send(&[2; 4]));
    driver.write(PORT_SEND_CTRL, RUNNING | HALT | 1 << 8);
    assert_eq!(driver.sent().len(), 1);
    assert_eq!(
        [PORT_ERR_STATUS, SDMA_HEAD, INT_STATUS].map(|offset| driver.read(offset)),
        [0, 0, 1 << 56]
    );
}

/// Checks that the engine has halted with an error, then that the driver's cure works.
#[track_caller]
fn recover(mut driver: Driver, kind: &str, register: u64, bit: u32) {
    assert_eq!(driver.read(register) & !HALT_ERROR, 1 << bit, "{kind}");
    assert_ne!(driver.read(PORT_ERR_STATUS) & HALT_ERROR, 0, "{kind}");
    assert!(driver.sent().is_empty(), "{kind}");
    assert!(
        kind == "mem-read" || !driver.violations().is_empty(),
        "{kind}"
    );
    driver.clear();
    driver.restart_sdma();
    driver.post(&send(&[5; 8]));
    assert_eq!(driver.sent(), [send(&[5; 8])]);
    assert_eq!(driver.read(PORT_ERR_STATUS), 0, "no second halt");
    assert_eq!(driver.json("sdma error")["fault"]["kind"], kind);
}

#[test]
fn each_malformed_descriptor_raises_its_own_error() {
    type Spoil = fn(u64) -> u64;
    let cases: [(usize, Spoil, &str, u64, u32); 11] = [
        (1, |w| w | 1 << 30, "gen-mismatch", PORT_ERR_STATUS, 39),
        (1, |w| w | 0x400 << 16, "out-of-bound", PORT_ERR_STATUS, 40),
        (0, |w| w & !FIRST, "first-desc", PORT_ERR_STATUS, 43),
        (1, |w| w | FIRST, "missing-dw", PORT_ERR_STATUS, 46),
        (0, |w| w | LAST, "missing-dw", PORT_ERR_STATUS, 46),
        (1, |w| w + 1, "missing-dw", PORT_ERR_STATUS, 46),
        (1, |w| w - 1, "unexp-data", PORT_ERR_STATUS, 47),
        (1, |w| w + (1 << 16), "unexp-data", PORT_ERR_STATUS, 47),
        (
            1,
            |w| w | 2 << 32,
            "desc-addr-misalign",
            PORT_ERR_STATUS,
            48,
        ),
        (0, |w| w | MEMORY << 32, "mem-read", HW_ERR_STATUS, 27),
        (1, |w| w | MEMORY << 32, "mem-read", HW_ERR_STATUS, 27),
    ];
    for (victim, spoil, kind, register, bit) in cases {
        let mut driver = Driver::active();
        let spoil = |number, word| if number == victim { spoil(word) } else { word };
        driver.post_with(&buffer(&send(&[1; 64])), &[28], spoil);
        assert_eq!(driver.read(SDMA_HEAD) as u16 as usize, victim, "{kind}");
        recover(driver, kind, register, bit);
    }
}

#[test]
fn a_malformed_queue_raises_its_own_error() {
    for (base, tail, kind, register, bit) in [
        (RING, RING_SIZE, "tail-out-of-bound", PORT_ERR_STATUS, 41),
        (RING + 4, 1, "base", PORT_ERR_STATUS, 42),
        (MEMORY, 1, "mem-read", HW_ERR_STATUS, 27),
    ] {
        let mut driver = Driver::active();
        driver.write(SDMA_BASE, base);
        driver.write(SDMA_TAIL, tail);
        recover(driver, kind, register, bit);
    }
}

#[test]
fn a_packet_for_vl15_or_the_second_port_is_refused() {
    for (control, kind, bit) in [(0x80, "vl15", 56), (0x04, "wrong-port", 26)] {
        let mut driver = Driver::active();
        let mut bytes = buffer(&send(&[]));
        bytes[7] = control;
        driver.post_with(&bytes, &[], |_, word| word);
        recover(driver, kind, ERR_STATUS, bit);
    }
}
