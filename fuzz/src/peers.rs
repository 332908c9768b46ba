//! Datagrams between a real port and a RoCEv2 peer on loopback: what the port checks, translates and
//! answers by itself, and flow control.

use std::cell::RefCell;
use std::time::Instant;

use softhca_fabric::Loopback;
use softhca_wire::mad::{Class, CmAttribute, Datagram, MadHeader, Method};
use softhca_wire::{Envelope, Gid, GlobalRoute, Lid, Link, Packet, Qpn, Service};
use zerocopy::IntoBytes;

use crate::input::Input;
use crate::packets;
use crate::peer_bench::{Bench, body};

thread_local! {
    /// It has a switch of its own, which takes too long to start for each input.
    static BENCH: RefCell<Bench> = Bench::new(0).into();
}

fn management(input: &mut Input<'_>) -> Vec<u8> {
    let class = input.pick(&[Class::Communication, Class::Performance]);
    let mut mad = MadHeader::new(class, Method::Send, CmAttribute::Req.into(), 1)
        .as_bytes()
        .to_vec();
    mad.resize(256, input.byte());
    Datagram::new(Lid::UNASSIGNED, Lid::UNASSIGNED, mad.try_into().unwrap())
        .to_packet()
        .body
}

fn any_body(input: &mut Input<'_>, peer: Gid) -> Vec<u8> {
    let ipoib = |frame: &[&[u8]]| body(Service::Ud, Qpn::MULTICAST.get(), &frame.concat());
    let mut body = match input.below(6) {
        0 => management(input),
        1 => ipoib(&[
            &[8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1],
            &[1; 44],
            &peer.0[12..],
        ]),
        2 => {
            let ip = [0x86, 0xdd, 0, 0, 0x60, 0, 0, 0, 0, 48, 58, 255];
            ipoib(&[
                &ip,
                &[1; 32],
                &[135, 0, 0, 0, 0, 0, 0, 0],
                &peer.0,
                &[1; 24],
            ])
        }
        3 => packets::credit(input.flag(), &input.array::<12>()),
        4 => input.bytes(),
        _ => packets::body(input),
    };
    input.spoil(&mut body, Input::byte);
    body
}

fn send(bench: &mut Bench, input: &mut Input<'_>, peer: Gid, body: &[u8]) {
    let route = GlobalRoute {
        dgid: if input.flag() {
            peer
        } else {
            Gid(input.array())
        },
        hop_limit: input.byte(),
        ..GlobalRoute::default()
    };
    let lids = [
        bench.peer_lid,
        bench.own_lid,
        Lid::UNASSIGNED,
        Lid::FIRST_MULTICAST,
    ];
    let envelope = Envelope {
        dlid: input.pick(&lids),
        slid: bench.own_lid,
        global: input.flag().then_some(route),
        ..Envelope::default()
    };
    match Packet::new(envelope, body) {
        Ok(packet) if input.below(8) == 1 => bench.port.send_corrupted(packet),
        Ok(packet) => bench.port.send(packet),
        Err(_) => {}
    }
}

pub fn run(bytes: &[u8]) {
    BENCH.with_borrow_mut(|bench| {
        let (address, mut looped) = (bench.peer_address(), Loopback::default());
        let peer = Gid::of_address(address);
        Input::new(bytes).script(|input| {
            let body = any_body(input, peer);
            if input.flag() {
                send(bench, input, peer, &body);
            } else if let Some(packet) = bench.inbound(address, &body) {
                let Envelope {
                    slid,
                    dlid,
                    management,
                    ..
                } = packet.envelope;
                assert_eq!(
                    (slid, dlid, management),
                    (bench.peer_lid, bench.own_lid, false)
                );
            }
            bench.port.swap_loopback(&mut looped);
            for packet in looped.drain() {
                Packet::new(packet.envelope, packet.body).expect("a packet of a possible length");
            }
            bench.port.flush(Instant::now(), true);
        });
        while bench.port.next_event().is_some() {}
    });
}
