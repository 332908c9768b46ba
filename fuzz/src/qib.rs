//! A guest that writes anything to qib's registers, send buffers and descriptor queue.

use softhca_card::Card;
use softhca_monitor::Format;
use softhca_pci::GuestAddress;
use softhca_wire::{GlobalRoute, Lid, Operation, OwnedPacket};

use crate::input::Input;
use crate::promises;
use crate::qib_driver::*;

/// The first offset and the number of registers of each range that does something.
const RANGES: [(u64, usize); 14] = [
    (0, 0xc0),
    (0x100, 5),
    (0x1000, 0x100),
    (0x1100, 0x12),
    (0x11c0, 0x10),
    (IBC_STATUS, 8),
    (0x1_1000, 0x400),
    (0x1_4000, 8),
    (0x10_0000, 8),
    (0x1c_0000, 8),
    (0x20_0000, 4),
    (0x21_0000, 4),
    (0x30_0000, 0x1_0000),
    (0x8_0000, 0x1_0000),
];
const LIKELY: &[u32] = &[
    0,
    1,
    32,
    RING as u32,
    HEADERS as u32,
    MEMORY as u32 - 8,
    RUNNING as u32,
];

fn any_packet(input: &mut Input<'_>) -> OwnedPacket {
    use Operation::*;
    let operation = input.pick(&[SendOnly, SendMiddle, Acknowledge]);
    let length = input.pick(&[4, 16, 256, 2048, 4096]);
    let mut packet = packet(operation, input.word(&[2, 0, 1]), &vec![1; length]);
    packet.envelope.dlid = Lid(input.pick(&[1, 1, 2, 0xc000, 0xffff]));
    packet.envelope.management = input.below(8) == 1;
    packet.envelope.global = input.flag().then(GlobalRoute::default);
    input.spoil(&mut packet.body[..16], Input::byte);
    packet
}

fn send_buffer(input: &mut Input<'_>) -> Vec<u8> {
    let mut bytes = buffer(&any_packet(input));
    input.spoil(&mut bytes[..32], Input::byte);
    bytes
}

fn access_register(driver: &mut Driver, input: &mut Input<'_>) {
    let (start, count) = input.pick(&RANGES);
    let offset = start + 8 * input.below(count) as u64;
    driver.card.register_name(0, offset);
    match input.below(4) {
        0 => driver.write(offset, input.long(LIKELY)),
        1 => {
            let (skip, width) = input.pick(&[(0, 4), (4, 4), (1, 1), (6, 2), (3, 4)]);
            driver.write_bytes(offset + skip, &input.long(LIKELY).to_le_bytes()[..width]);
        }
        _ => {
            let value = driver.read(offset);
            driver.write(offset, value ^ 1 << input.below(64));
        }
    }
}

fn post(driver: &mut Driver, input: &mut Input<'_>) {
    let bytes = send_buffer(input);
    let mut flips = [0; 3];
    input.spoil(&mut flips, |input| 1 << input.below(64));
    let cuts = input.pick(&[&[28][..], &[], &[8, 28]]);
    driver.post_with(&bytes, cuts, |number, word| word ^ flips[number]);
}

/// Starts a transfer on the two-wire bus of the EEPROM or of the cable, and clocks some bytes out.
fn talk_to_board(driver: &mut Driver, input: &mut Input<'_>) {
    let (clock, data, selected) = (1, 2, input.byte());
    let mut drive = |low: u64| driver.write(0xc8, (u64::from(selected) & !3 | low) << 48);
    [0, data, data | clock].into_iter().for_each(&mut drive);
    let device = input.pick(&[0xa2, 0xa3, 0xa0, 0xa1]);
    for byte in [device, input.byte(), input.byte()] {
        // The ninth bit is left to the other side.
        for bit in (0..9)
            .rev()
            .map(|place| (u16::from(byte) << 1 | 1) >> place & 1)
        {
            let level = if bit == 0 { data } else { 0 };
            [level | clock, level, level | clock]
                .into_iter()
                .for_each(&mut drive);
        }
    }
}

pub(crate) fn act(driver: &mut Driver, input: &mut Input<'_>) {
    match input.below(16) {
        0..4 => access_register(driver, input),
        4..6 => post(driver, input),
        6 => {
            let bytes = send_buffer(input);
            let base = input.pick(&[0x10_0000, 0x10_1000, 0x18_0000, 0x1c_0000, 0x1c_4000]);
            let length = input.pick(&[bytes.len(), bytes.len(), 8, 20]);
            driver.write_bytes(base, &bytes[..length]);
        }
        7..9 => driver.receive(&any_packet(input)),
        9 => driver.release(input.word(&[]).into(), input.word(&[]).into()),
        10 if input.flag() => talk_to_board(driver, input),
        10 => driver.restart_sdma(),
        11 => driver.wait(input.pause()),
        12 => {
            let slot = GuestAddress(RING + 8 * input.below(16) as u64);
            driver.bench.memory.put(slot, &input.long(LIKELY)).unwrap();
        }
        13 => {
            let verb = input.pick(&["", " history", " error", " pause", " step", " resume"]);
            if let Ok(answer) = driver.command(&format!("sdma{verb}")) {
                answer.render(Format::Text);
            }
            let card = &driver.card;
            drop((card.info(), card.traffic(), card.counters()));
        }
        14 => driver.bench.link.limit = input.pick(&[None, Some(0), Some(3)]),
        _ => match input.below(3) {
            0 => driver.clear(),
            up => driver.card.link_changed(&mut driver.bench.io(), up == 1),
        },
    }
    promises::poll(&mut driver.card, &mut driver.bench);
    promises::take_sent(&mut driver.bench);
}

pub fn run(bytes: &[u8]) {
    let (mut driver, mut input) = (Driver::active(), Input::new(bytes));
    let traced = input.pick(&[0, 0, 0, u8::MAX]);
    driver.bench.journal.set_wanted(traced);
    input.script(|input| act(&mut driver, input));
    promises::reset_ends_all_work(&mut driver.card, &mut driver.bench, &send(b"late"));
}
