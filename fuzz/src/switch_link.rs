//! Any bytes on the link between a card and the switch, in either direction.

use softhca_subnet::cable::{GroupEntry, Message, Traffic};
use softhca_wire::{Lid, Pkey};
use zerocopy::{FromBytes, FromZeros};

use crate::input::Input;
use crate::management::any_datagram;
use crate::subnet_bench::Bench;

const CARDS: usize = 3;

fn sound_message(bench: &mut Bench, input: &mut Input<'_>, card: usize) -> Message {
    let (station, address) = (&bench.cards[card].station, Bench::address(input.below(256)));
    match input.below(9) {
        0 => Message::Hello(station.hello(input.flag())),
        1 => Message::Hello(station.sponsor(address)),
        2 => Message::Link(input.flag()),
        3 => Message::Traffic(Traffic::read_from_bytes(&input.array::<32>()).unwrap()),
        4 => Message::Switch(*station.directory().switch()),
        5 => Message::Port(station.hello(false).previous_port),
        6 => match input.flag() {
            true => Message::Unplugged(address),
            false => Message::Group(GroupEntry::new_zeroed()),
        },
        7 => Message::Packet(any_datagram(bench, input, card)),
        _ => {
            let dlid = Lid(input.word(&[2, 3, 4, 0xc000]) as u16);
            Message::Packet(bench.data(card, dlid, Pkey::DEFAULT, input.pick(&[8, 4096])))
        }
    }
}

fn deliver(bench: &mut Bench, input: &mut Input<'_>, card: usize, message: Message) {
    match (input.below(3), message) {
        (0, message) => {
            let station = &mut bench.cards[card].station;
            station.receive(bench.now, message);
            let directory = station.directory();
            let _ = (directory.master(), directory.route(Lid(2)), directory.own());
        }
        (1, Message::Hello(mut hello)) if !hello.flags.foreign() => {
            // The switch's process sees to it that no two cards have one address.
            hello.address = bench.cards[card].station.hello(false).address;
            if bench.cards[card].port.is_some() {
                bench.unplug(card);
            }
            bench.cards[card].port = bench.subnet.plug(bench.now, &hello);
            bench.settle();
        }
        (_, message) if bench.cards[card].port.is_some() => bench.tell(card, message),
        _ => {}
    }
}

pub fn run(bytes: &[u8]) {
    let mut bench = Bench::new(CARDS);
    Input::new(bytes).script(|input| {
        let (card, mut stream) = (input.below(CARDS), Vec::new());
        match input.below(16) {
            0 => bench.wait(input.pause().as_millis() as u64),
            1 => bench.replace_switch(),
            2 | 3 if bench.cards[card].port.is_none() => bench.plug(card),
            2 => bench.unplug(card),
            3 => stream = input.bytes(),
            _ => sound_message(&mut bench, input, card).encode(&mut stream),
        }
        input.spoil(&mut stream, Input::byte);
        let mut rest = &stream[..];
        while let Ok(Some(message)) = Message::decode(&mut rest) {
            deliver(&mut bench, input, card, message);
        }
    });
}
