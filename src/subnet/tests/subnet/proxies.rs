//! RoCEv2 peers have ports in the subnet for as long as some card names them.

use std::net::IpAddr;

use softhca_subnet::cable::Message;
use softhca_subnet::{Peer, Settings};
use softhca_wire::mad::{self, PortInfo, PortState, SmpAttribute};
use softhca_wire::{Lid, Mtu};

use crate::bench::Bench;

fn sponsor(bench: &mut Bench, card: usize, peer: IpAddr) {
    let hello = bench.cards[card].station.sponsor(peer);
    bench.tell(card, Message::Hello(hello));
}

fn seen(bench: &Bench, card: usize, peer: IpAddr) -> Option<(Lid, bool)> {
    let describe = |peer: &Peer| (peer.lid, peer.port.flags.foreign());
    bench.cards[card]
        .station
        .directory()
        .peer_at(peer)
        .map(describe)
}

#[test]
fn a_peer_is_an_adapter_until_its_last_sponsor_leaves() {
    let (mut bench, peer) = (Bench::new(3), "2001:db8::9".parse().unwrap());
    sponsor(&mut bench, 1, peer);
    sponsor(&mut bench, 2, peer);
    let answer = bench.smp(0, &[1, 4], SmpAttribute::NodeDescription, 0, None);
    assert!(answer.data.starts_with(b"RoCEv2 peer 2001:db8::9\0"));
    bench.unplug(1);
    assert_eq!(seen(&bench, 0, peer), Some((Lid(5), true)));
    bench.unplug(2);
    assert_eq!((seen(&bench, 0, peer), bench.settle()), (None, None));
}

#[test]
fn a_card_takes_the_place_of_its_proxy() {
    let (mut bench, address) = (Bench::new(1), Bench::address(1));
    sponsor(&mut bench, 0, address);
    bench.add(Mtu::B4096, Settings::default());
    sponsor(&mut bench, 0, address);
    assert_eq!(seen(&bench, 0, address), Some((Lid(3), false)));
    assert_eq!(bench.reach(0, Lid(3)), [1]);
}

#[test]
fn a_peer_keeps_its_lid_under_a_new_switch() {
    let (mut bench, peer) = (Bench::new(3), Bench::address(9));
    sponsor(&mut bench, 2, peer);
    bench.replace_switch();
    bench.plug(2);
    sponsor(&mut bench, 2, peer);
    assert_eq!(seen(&bench, 2, peer), Some((Lid(5), true)));
    bench.wait(10_000);
    let info: PortInfo = mad::read(&bench.smp(2, &[1, 4], SmpAttribute::PortInfo, 0, None).data);
    assert_eq!((info.lid(), info.state()), (Lid(5), PortState::Active));
}
