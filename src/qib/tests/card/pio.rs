//! Send buffers.

use softhca_wire::{Operation, OwnedPacket};

use crate::driver::*;

const BUFFER_1: u64 = 0x10_1000;
const VL15_BUFFER: u64 = 0x1c_0000;

fn smp() -> OwnedPacket {
    let mut packet = send(&[7; 256]);
    packet.envelope.management = true;
    packet
}

#[test]
fn the_last_word_launches_and_each_use_flips_the_generation() {
    let mut driver = Driver::active();
    let packet = send(&[9; 8]);
    let bytes = buffer(&packet);
    for generation in [0b01, 0b00] {
        driver.write_bytes(BUFFER_1, &bytes[..12]);
        driver.write_bytes(BUFFER_1 + 12, &bytes[12..32]);
        assert_eq!(driver.peek(AVAILABILITY) >> 2, 0b10 | generation);
        assert!(driver.sent().is_empty());
        driver.write_bytes(BUFFER_1 + 32, &bytes[32..]);
        assert_eq!(driver.sent(), std::slice::from_ref(&packet));
        assert_eq!(driver.peek(AVAILABILITY) >> 2, generation);
    }
}

#[test]
fn the_bandwidth_probe_sends_nothing() {
    let mut driver = Driver::active();
    driver.write(BUFFER_1, 0);
    driver.write_bytes(BUFFER_1 + 256, &[0xff; 1024]);
    for _ in 0..2 {
        driver.write(SEND_CTRL, 1 << 31 | 1 << 16 | 1 << 2);
        assert_eq!(driver.peek(AVAILABILITY), 0b01 << 2);
    }
    assert!(driver.sent().is_empty() && driver.violations().is_empty());
    assert_eq!(driver.read(INT_STATUS), 0);
}

#[test]
fn management_and_acknowledgements_need_no_room_but_data_waits() {
    let mut driver = Driver::active();
    driver.bench.link.limit = Some(0);
    let (ack, data) = (packet(Operation::Acknowledge, 2, &[0; 4]), send(&[1; 4]));
    driver.write_bytes(BUFFER_1, &buffer(&ack));
    driver.write_bytes(BUFFER_1, &buffer(&data));
    driver.write(SEND_CTRL, 1 << 2 | 1 << 1);
    assert_eq!(driver.read(INT_STATUS), 0);
    driver.write_bytes(VL15_BUFFER, &buffer(&smp()));
    assert_eq!(driver.sent(), [ack, smp()]);
    assert_eq!(driver.read(INT_STATUS), 1 << 23);

    driver.write(BUFFER_1, 0);
    assert_eq!(driver.read(ERR_STATUS), 1 << 35, "written while launched");
    driver.bench.link.limit = None;
    driver.poll();
    assert_eq!(driver.sent(), [data]);
}

#[test]
fn a_refused_packet_names_its_error_and_its_buffer() {
    let mut wrong_length = buffer(&send(&[0; 8]));
    wrong_length[8 + 5] += 1;
    let too_long = buffer(&send(&[0; 4096]));
    for (bytes, error) in [(wrong_length, 32), (too_long, 30), (buffer(&smp()), 38)] {
        let mut driver = Driver::active();
        driver.write_bytes(BUFFER_1, &bytes[..bytes.len().min(0x880)]);
        assert_eq!(driver.read(PORT_ERR_STATUS), 1 << error);
        assert_eq!(driver.read(0x240), 0b10);
        assert_eq!(driver.peek(AVAILABILITY), 0b11 << 2, "busy until disarmed");
        assert!(driver.sent().is_empty());
    }
}

#[test]
fn only_management_leaves_a_port_that_is_not_active() {
    let mut driver = Driver::probed();
    driver.train();
    driver.clear();
    driver.write(PORT_SEND_CTRL, 1 << 3);
    driver.write_bytes(BUFFER_1, &buffer(&send(&[])));
    driver.write_bytes(VL15_BUFFER, &buffer(&smp()));
    assert_eq!(driver.sent(), [smp()]);
    assert_eq!(driver.read(PORT_ERR_STATUS), 1 << 34);
}

#[test]
fn management_does_not_pass_data_that_the_engine_has_yet_to_start_on() {
    let mut driver = Driver::active();
    driver.post(&packet(Operation::SendFirst, 2, &[1; 256]));
    assert!(driver.sent().is_empty(), "it waits for its message's end");
    driver.write_bytes(VL15_BUFFER, &buffer(&smp()));
    let order = Vec::from_iter(driver.sent().iter().map(|sent| sent.envelope.management));
    assert_eq!(order, [false, true]);
}
