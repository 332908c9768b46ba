//! Header queues, eager buffers and overflow.

use std::time::Duration;

use softhca_card::Card;
use softhca_wire::{GlobalRoute, Lid, Operation, OwnedPacket};

use crate::driver::*;

fn flags(driver: &Driver, entry: u64) -> u64 {
    driver.peek(HEADERS + entry * 128 + 120)
}

#[test]
fn headers_go_to_the_queue_and_the_payload_to_a_buffer() {
    let mut driver = Driver::active();
    let mut arrival = packet(Operation::SendOnlyWithImmediate, 2, b"immdpayload!");
    arrival.envelope.global = Some(GlobalRoute::default());
    driver.receive(&arrival);
    let mut wire = Vec::new();
    arrival.as_packet().emit(&mut wire);
    assert_eq!(driver.bytes(HEADERS, 64), wire[..64]);
    assert_eq!(driver.bytes(EAGER, 8), b"payload!");
    assert_eq!(flags(&driver, 0), 1 << 32 | 1 << 31 | 2 << 11 | 19);

    driver.receive(&packet(Operation::Acknowledge, 2, &[0; 4]));
    assert_eq!(flags(&driver, 1), 2 << 32 | 2 << 11 | 7, "no buffer used");
    (0..12).for_each(|_| driver.receive(&send(&[1; 4])));
    assert_eq!([12, 13].map(|entry| flags(&driver, entry) >> 32), [13, 1]);
    assert_eq!(flags(&driver, 13) >> 16 & 0xfff, 12);
}

#[test]
fn an_interrupt_waits_for_the_end_of_a_message_but_not_for_long() {
    let mut driver = Driver::active();
    let middle = packet(Operation::SendMiddle, 2, &[0; 256]);
    let interrupted = |driver: &mut Driver| {
        let status = driver.read(INT_STATUS);
        driver.clear();
        status == 1
    };
    (0..15).for_each(|_| driver.receive(&middle));
    assert!(!interrupted(&mut driver));
    driver.receive(&middle);
    assert!(interrupted(&mut driver), "at the threshold");
    driver.receive(&send(&[0; 4]));
    assert!(!interrupted(&mut driver), "not while the driver reads");
    driver.release(16, 15);
    assert!(interrupted(&mut driver), "for what it left");
    driver.release(17, 16);
    driver.receive(&middle);
    assert!(!interrupted(&mut driver));
    driver.wait(Duration::from_millis(1));
    assert!(interrupted(&mut driver), "after a time");
    driver.release(18, 17);
    driver.receive(&send(&[0; 4]));
    assert!(interrupted(&mut driver), "at once for a whole message");
}

#[test]
fn the_map_spreads_queue_pairs_over_contexts() {
    let mut driver = Driver::active();
    let (queue, buffer) = (0x20_0000, 0x30_0000);
    driver.write(0x280 + 3 * 8, queue);
    driver.write(0x1_4000 + 8 * (2048 + 4096), 2 << 37 | buffer >> 11);
    driver.write(0x1118, 3 << 5);
    driver.write(PORT_RCV_CTRL, 0b11 << 39 | 0b1001);
    driver.receive(&packet(Operation::SendOnly, 64 + 2 * 7, b"map!"));
    driver.receive(&packet(Operation::SendOnly, 2 * 6, b"zero"));
    assert_eq!(driver.bytes(buffer, 4), b"map!");
    assert_eq!(driver.bytes(EAGER, 4), b"zero");
    assert_eq!([driver.read(0x20_0000), driver.read(0x23_0000)], [32, 32]);
}

#[test]
fn packets_wait_for_buffers_in_order_then_overflow() {
    let mut driver = Driver::active();
    (0..2050u32).for_each(|number| driver.receive(&send(&number.to_le_bytes())));
    assert!(driver.card.is_backlogged());
    driver.release(3, 2);
    assert_eq!(driver.peek(EAGER + 2047 * 4096), 2047);
    assert_eq!(driver.peek(EAGER), 2048);
    assert_eq!(driver.read(ERR_STATUS), 0);

    driver.wait(Duration::from_secs(2));
    assert!(!driver.card.is_backlogged());
    assert_eq!(flags(&driver, 2049) >> 55, 0b100, "its header, with TIDERR");
    assert_eq!(
        [driver.read(ERR_STATUS), driver.read(0x1_10e8)],
        [1 << 12, 1]
    );
}

#[test]
fn a_port_receives_its_own_multicast() {
    let mut driver = Driver::active();
    let mut packet = send(b"all!");
    packet.envelope.dlid = Lid(0xc000);
    driver.post(&packet);
    assert_eq!(driver.bytes(EAGER, 4), b"all!");
    assert_eq!(driver.sent(), [packet]);
}

#[test]
fn the_backlog_is_bounded() {
    let mut driver = Driver::active();
    (0..10_000).for_each(|_| driver.receive(&send(&[])));
    assert_eq!(driver.card.info()["waiting_packets"], 4096);
    let lost = driver.counter("rx_dropped_header_queue_full");
    assert_eq!(lost, 10_000 - 4095 - 4096);
    assert_eq!(driver.read(ERR_STATUS), 1 << 13);
}

#[test]
fn each_drop_has_a_counter() {
    type Spoil = fn(&mut OwnedPacket);
    let cases: [(Spoil, &str); 5] = [
        (|p| p.envelope.dlid = Lid(9), "rx_dropped_wrong_lid"),
        (|p| p.body[3] = 1, "rx_dropped_wrong_pkey"),
        (|p| p.body[0] = 0x81, "rx_dropped_congestion_notice"),
        (|p| p.body[0] = 0x0a, "rx_dropped_malformed"),
        (|p| p.body[0] = 0xc0, "rx_dropped_psm"),
    ];
    let mut driver = Driver::active();
    driver.write(0x1108, 2);
    for (spoil, counter) in cases {
        let mut packet = send(&[]);
        spoil(&mut packet);
        driver.receive(&packet);
        assert_eq!(driver.counter(counter), 1, "{counter}");
    }
    driver.receive(&send(&[0; 4100]));
    assert_eq!(driver.counter("rx_dropped_bad_buffer"), 1);
    assert_eq!(driver.read(0x20_0000), 0);
}
