//! Groups, and forwarding to them.

use softhca_subnet::Settings;
use softhca_wire::mad::Method::{Delete, Set};
use softhca_wire::mad::{JoinState, Status};
use softhca_wire::{Gid, Lid, Mtu, Pkey};

use crate::bench::{Bench, broadcast, with_partition};

fn group(number: u16) -> Gid {
    let mut gid = broadcast(0xffff);
    gid.0[10..12].copy_from_slice(&(number + 1).to_be_bytes());
    gid
}

#[test]
fn a_packet_reaches_the_receiving_members_but_not_its_sender() {
    let mut bench = Bench::new(4);
    let record = bench.member(0, Set, group(0), JoinState::FULL).unwrap();
    let lid = Lid(record.mlid.get());
    bench.member(1, Set, group(0), JoinState::FULL).unwrap();
    bench
        .member(2, Set, group(0), JoinState::SEND_ONLY_FULL)
        .unwrap();
    assert_eq!(
        (bench.reach(0, lid), bench.reach(2, lid)),
        (vec![1], vec![0, 1])
    );
    let listed = bench.cards[3].station.directory().groups().next().unwrap();
    assert_eq!((listed.lid(), listed.gid()), (lid, Some(group(0))));
    bench.member(0, Delete, group(0), JoinState::FULL).unwrap();
    assert_eq!(
        bench.member(0, Delete, group(0), JoinState::FULL),
        Err(Status::InvalidRequest)
    );
    assert_eq!(bench.reach(2, lid), [1]);
    bench.unplug(1);
    bench.add(Mtu::B4096, Settings::default());
    assert_eq!(bench.reach(2, lid), []);
}

#[test]
fn only_a_full_member_creates_a_group_and_it_ends_with_the_last() {
    let mut bench = Bench::new(2);
    assert_eq!(
        bench.member(1, Set, group(0), JoinState::NON_MEMBER),
        Err(Status::InvalidRequest)
    );
    let lid = Lid(bench
        .member(0, Set, group(0), JoinState::SEND_ONLY_FULL)
        .unwrap()
        .mlid
        .get());
    bench
        .member(1, Set, group(0), JoinState::NON_MEMBER)
        .unwrap();
    assert_eq!(bench.reach(0, lid), [1]);
    bench
        .member(0, Delete, group(0), JoinState::SEND_ONLY_FULL)
        .unwrap();
    assert_eq!(bench.reach(0, lid), []);
}

#[test]
fn groups_run_out_cleanly_and_come_back() {
    let mut bench = Bench::new(1);
    let mut join = |number| bench.member(0, Set, group(number), JoinState::FULL);
    assert_eq!(
        (0..2000).position(|number| join(number) == Err(Status::NoResources)),
        Some(1023)
    );
    bench.member(0, Delete, group(5), JoinState::FULL).unwrap();
    assert_eq!(
        bench
            .member(0, Set, group(1500), JoinState::FULL)
            .unwrap()
            .mlid,
        0xc006
    );
}

#[test]
fn each_partition_has_a_broadcast_group() {
    let mut bench = Bench::new(1);
    assert_eq!(
        bench.member(0, Set, broadcast(0x8012), JoinState::FULL),
        Err(Status::InvalidRequest)
    );
    bench.add(Mtu::B4096, with_partition(0x12));
    let record = bench
        .member(0, Set, broadcast(0x8012), JoinState::NON_MEMBER)
        .unwrap();
    assert_eq!(
        (record.qkey.get(), record.mtu.value()),
        (0x0b1b, Mtu::B2048.into())
    );
    assert_eq!(
        bench.receivers(1, Lid(record.mlid.get()), Pkey(0x8012), 2048),
        [0]
    );
}

#[test]
fn a_card_on_a_narrow_network_narrows_the_broadcast_group() {
    let mut bench = Bench::new(1);
    bench
        .member(0, Set, broadcast(0xffff), JoinState::FULL)
        .unwrap();
    bench.add(Mtu::B1024, Settings::default());
    assert_eq!(bench.cards[0].reregistrations, 2);
    for card in 0..2 {
        let record = bench
            .member(card, Set, broadcast(0xffff), JoinState::FULL)
            .unwrap();
        assert_eq!(record.mtu.value(), Mtu::B1024.into());
    }
}
