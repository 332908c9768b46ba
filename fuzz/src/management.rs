//! Guests that send any management datagram to the switch, its services and each other.

use softhca_subnet::cable::Message;
use softhca_wire::mad::{
    self, Class, Datagram, MadHeader, MemberRecord, Method, SaAttribute, Smp, Status,
};
use softhca_wire::{Lid, OwnedPacket};
use zerocopy::FromZeros;

use crate::input::Input;
use crate::subnet_bench::{Bench, broadcast};

const CARDS: usize = 3;
type Mad = [u8; mad::SIZE];

fn attribute(input: &mut Input<'_>) -> u16 {
    let known = [
        1, 2, 3, 0x10, 0x11, 0x12, 0x14, 0x15, 0x16, 0x17, 0x18, 0x19, 0x1b, 0x1d, 0x20, 0x31,
        0x33, 0x35, 0x38,
    ];
    input.word(&known) as u16
}

fn method(input: &mut Input<'_>) -> Method {
    let known = [0x01, 0x02, 0x02, 0x05, 0x07, 0x12, 0x15, 0x81, 0x86, 0x92];
    input.pick(&known).into()
}

/// A datagram, and where it would go if it were sound.
fn template(bench: &mut Bench, input: &mut Input<'_>, card: usize) -> (Mad, Lid) {
    let (manager, neighbour) = (bench.cards[card].agent.sm_lid(), input.below(CARDS));
    match input.below(5) {
        0 => {
            let path = [1, 1 + neighbour as u8, 1];
            let smp = Smp::new(method(input), attribute(input).into(), 7);
            let mut smp = smp.directed(&path[..input.below(4)]);
            smp.header.hop_pointer = 1;
            smp.header.modifier.set(input.word(&[0, 1, 2]));
            (smp.to_bytes(), Lid::PERMISSIVE)
        }
        1 => {
            let record = MemberRecord {
                mgid: broadcast(input.pick(&[0xffff, 0x8001, 0])).0,
                port_gid: bench.gid(card).0,
                ..MemberRecord::new_zeroed()
            };
            let (method, given) = (method(input), input.long(&[0x1_0003, 0x1_30c7]));
            let request = bench.sa_request(method, SaAttribute::MemberRecord, given, &record);
            (mad::padded(&request), manager)
        }
        2 => {
            let gids = [bench.gid(neighbour).0, bench.gid(card).0].concat();
            let mut record = [0; 64];
            record[input.pick(&[8, 0])..][..32].copy_from_slice(&gids);
            let (method, attribute) = (method(input), attribute(input).into());
            let request = bench.sa_request(method, attribute, input.long(&[0, 12]), &record);
            (mad::padded(&request), manager)
        }
        3 => {
            // An answer, turned round, carries a sound attribute or transaction.
            let latest = bench.cards[card].inbox.last();
            let datagram = latest.and_then(|packet| Datagram::parse(packet.as_packet()));
            let (mut mad, lid) = datagram.map_or(([0; _], manager), |datagram| {
                (datagram.mad, datagram.envelope.slid)
            });
            mad[3..7].copy_from_slice(&[method(input).into(), 0, 0, 1]);
            if input.flag() {
                // It acknowledges a segment of a table, and opens the window.
                let [segment, window] = input.array();
                mad[25..36].copy_from_slice(&[2, 1, 0, 0, 0, 0, segment, 0, 0, 0, window]);
            }
            (mad, lid)
        }
        _ => {
            let class: Class = input.pick(&[0x01, 0x04, 0x07, 0x03, 0x32]).into();
            let mut header = MadHeader::new(class, method(input), attribute(input), 7);
            header.modifier.set(input.word(&[0, 1, 2]));
            let lid = input.pick(&[manager, bench.lid(neighbour)]);
            (mad::padded(&header), lid)
        }
    }
}

pub(crate) fn any_datagram(bench: &mut Bench, input: &mut Input<'_>, card: usize) -> OwnedPacket {
    let (mut mad, dlid) = template(bench, input, card);
    input.spoil(&mut mad, Input::byte);
    input.spoil(&mut mad[24..128], Input::byte);
    let own = match dlid {
        Lid::PERMISSIVE => dlid,
        _ => bench.lid(card),
    };
    let mut lids = [own, dlid];
    input.spoil(&mut lids, |input| Lid(input.word(&[0xc000]) as u16));
    Datagram::new(lids[0], lids[1], mad).to_packet()
}

pub fn run(bytes: &[u8]) {
    let mut bench = Bench::new(CARDS);
    Input::new(bytes).script(|input| {
        let card = input.below(CARDS);
        match input.below(16) {
            0 => bench.wait(input.pause().as_millis() as u64),
            1 => {
                bench.unplug(card);
                bench.plug(card);
            }
            2 => bench.cards[card].manager = input.flag().then_some(Status::Success),
            3 => {
                let packet = any_datagram(&mut bench, input, card);
                packet.as_packet().describe().to_string();
                if let Some(Datagram { mad, .. }) = Datagram::parse(packet.as_packet()) {
                    let agent = &mut bench.cards[card].agent;
                    agent.process(bench.now, &mad, input.flag());
                }
            }
            _ => {
                let packet = any_datagram(&mut bench, input, card);
                bench.tell(card, Message::Packet(packet));
            }
        }
    });
}
