//! Interrupts, the link and reset.

use std::time::Duration;

use softhca_card::Card;

use crate::driver::*;

const LINK_CHANGED: u64 = 1 << 58;

#[test]
fn the_cable_is_announced_once_when_its_pin_is_unmasked() {
    let mut driver = Driver::probed();
    assert_eq!(driver.read(0xc0) >> 48 & 8, 0, "low is present");
    driver.write(0xc8, 8 << 32);
    assert_eq!(driver.read(INT_STATUS), 0);
    driver.write(0xe8, 8);
    assert_eq!([driver.read(INT_STATUS), driver.read(0xf0)], [1 << 28, 8]);
    driver.write(0xf8, 8);
    driver.write(INT_CLEAR, u64::MAX);
    driver.write(0xc8, 8 << 32 | 1 << 48);
    assert_eq!(driver.read(INT_STATUS), 0);
}

#[test]
fn an_interrupt_follows_its_redirection_and_returns_while_its_error_stands() {
    let mut driver = Driver::probed();
    driver.write(0x540 + 2 * 8, 9 << (6 * 5));
    driver.write(IBC_CTRL, LINK_ON | 2 << 16);
    assert_eq!(driver.bench.interrupts.take_raised(), 1 << 9);
    assert_eq!(driver.read(0x570), 1 << 9);
    assert_eq!(driver.bench.interrupts.take_raised(), 0);
    driver.write(INT_CLEAR, 1 << 30);
    assert_eq!(driver.bench.interrupts.take_raised(), 1 << 9);
    assert!(driver.bench.interrupts.intx);
    driver.write(PORT_ERR_CLEAR, LINK_CHANGED);
    driver.write(INT_CLEAR, 1 << 30);
    assert_eq!(driver.bench.interrupts.take_raised(), 0);
    assert!(!driver.bench.interrupts.intx);
}

#[test]
fn a_lost_link_is_reported_before_it_trains_again() {
    let mut driver = Driver::active();
    assert_eq!(driver.read(IBC_STATUS), 0x361, "4X DDR, Active, LinkUp");
    driver.card.link_changed(&mut driver.bench.io(), false);
    assert_eq!(driver.read(PORT_ERR_STATUS), LINK_CHANGED);
    driver.read(IBC_STATUS);
    driver.wait(Duration::from_secs(9));
    assert!(!driver.bench.link.enabled);
    driver.clear();
    assert_eq!(driver.read(IBC_STATUS) & 0xe0, 0);
    driver.wait(Duration::from_secs(1));
    assert!(driver.bench.link.enabled);
    assert_eq!(driver.read(0x1_2180), 1);
}

#[test]
fn a_reset_stops_everything_and_says_so() {
    let mut driver = Driver::active();
    driver.post(&send(&[1; 8]));
    driver.write(0x8, 1);
    assert!(!driver.bench.link.enabled);
    assert_eq!(driver.deadline, None);
    assert_eq!(
        [0, ERR_STATUS, SDMA_HEAD, PORT_SEND_CTRL].map(|offset| driver.read(offset)),
        [0x1_0201_0602, 1 << 63, 0, 0]
    );
}

#[test]
fn half_a_register_can_be_written() {
    let mut driver = Driver::probed();
    driver.write(0x20, 0x1111_1111_2222_2222);
    driver.write_bytes(0x24, &[3; 4]);
    assert_eq!(driver.read(0x20), 0x0303_0303_2222_2222);
}
