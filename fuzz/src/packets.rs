//! A peer that sends any packet, to cards whose guests have work outstanding.

use std::cell::LazyCell;
use std::net::SocketAddr;

use softhca_card::Card;
use softhca_wire::icrc::{Calculator, Flow, UDP_PORT};
use softhca_wire::{Described, Envelope, Gid, GlobalRoute, Lid, MAX_BODY, Packet};
use zerocopy::transmute;

use crate::input::Input;
use crate::mthca::{GROUP, Guest, LIKELY, QPS, place};
use crate::mthca_driver::LID;
use crate::qib_driver;

/// The headers that an opcode calls for, after its BTH.
fn extended_headers(input: &mut Input<'_>, opcode: u32) -> Vec<u32> {
    let [key, address] = place(input);
    let length = input.pick(&[8, 0, 1024, 1032, 3072, 100_000]);
    let syndrome = input.pick(&[0x1f, 0x00, 0x21, 0x60, 0x61, 0x62, 0x63]) << 24;
    match opcode & 0x1f {
        _ if opcode >> 5 == 3 => vec![input.pick(&[0, 0x8001_0000]), 2],
        0x03 | 0x05 | 0x09 => vec![7],
        0x06 | 0x0a | 0x0c => vec![0, address, key, length],
        0x0b => vec![0, address, key, length, 7],
        0x0d | 0x0f..=0x11 => vec![syndrome],
        0x12 => vec![syndrome, 0, 0],
        0x13 | 0x14 => vec![0, address, key, 0, 1, 0, 0],
        _ => Vec::new(),
    }
}

pub fn body(input: &mut Input<'_>) -> Vec<u8> {
    let opcode = input.pick(&[0, 0, 0, 0x20, 0x60, 0x80]) | input.below(0x18) as u32;
    let qpn = input.pick(&[QPS[0], QPS[0], QPS[1], QPS[2], QPS[3], 0, 1, 0xff_ffff]);
    let psn = input.pick(&[0, 1 << 31]) | input.word(&[0, 1, 2, 3, 4, 0xff_ffff]);
    let (migrated, congested) = input.pick(&[(0, 0), (0, 0), (1 << 22, 0), (0, 1 << 31)]);
    let bth = vec![opcode << 24 | migrated | 0xffff, congested | qpn, psn];
    let mut words = [bth, extended_headers(input, opcode)].concat();
    input.spoil(&mut words, |input| input.word(LIKELY));
    let mut body = Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
    let payload = input.pick(&[0, 8, 1024, 1024, 256, 4, 1028, MAX_BODY - 16]);
    body.resize(body.len() + payload, 1);
    input.spoil(&mut body, Input::byte);
    body
}

/// A mark or a grant of flow control, whose `fields` are its position and window.
pub fn credit(is_grant: bool, fields: &[u8]) -> Vec<u8> {
    let opcode = if is_grant { 0xff } else { 0xfe };
    [&[opcode][..], &[0; 11], fields].concat()
}

fn envelope(input: &mut Input<'_>, own: u16) -> Envelope {
    let route = GlobalRoute {
        dgid: Gid(transmute!(GROUP.map(u32::to_be))),
        ..GlobalRoute::default()
    };
    let dlid = Lid(input.pick(&[own, own, own, 0xc000, 0xffff, 9]));
    Envelope {
        dlid,
        slid: Lid(input.pick(&[own, own, own, 9])),
        management: input.below(8) == 1,
        global: (dlid.is_multicast() || input.below(8) == 1).then_some(route),
        ..Envelope::default()
    }
}

/// What the socket and the trace do with bytes that may be no packet at all.
fn read_datagram(input: &mut Input<'_>) {
    let bytes = input.bytes();
    let end = SocketAddr::from(([127, 0, 0, 1], UDP_PORT));
    let flow = Flow {
        source: end,
        destination: end,
    };
    Calculator::default().verify(&flow, 0, &mut bytes.to_vec(), input.array());
    Described::from_bytes(&bytes).to_string();
}

pub fn run(bytes: &[u8]) {
    let (mut mthca, mut qib) = (Guest::new(), LazyCell::new(qib_driver::Driver::active));
    Input::new(bytes).script(|input| {
        match input.below(32) {
            0..5 => mthca.send(input),
            5..9 => mthca.post_receive(input),
            9 => mthca.transition(input),
            10..12 => mthca.driver.bench.now += input.pause(),
            12 => read_datagram(input),
            13 => {
                if let Ok(packet) = Packet::new(envelope(input, 1), &body(input)) {
                    packet.describe().to_string();
                    qib.receive(&packet.to_owned());
                }
            }
            _ => {
                if let Ok(packet) = Packet::new(envelope(input, LID), &body(input)) {
                    let driver = &mut mthca.driver;
                    driver.card.receive(&mut driver.bench.io(), packet);
                }
            }
        }
        if input.below(4) != 1 {
            mthca.work(false);
            mthca.driver.completions();
        }
    });
}
