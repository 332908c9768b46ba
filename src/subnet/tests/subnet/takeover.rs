//! A guest's manager takes the subnet over, and the built-in one takes it back.

use softhca_subnet::{Master, PortState};
use softhca_wire::mad::{self, JoinState, Method, Notice, Smp, SmpAttribute, Status, SwitchInfo};
use softhca_wire::{Lid, Mtu, Pkey};
use zerocopy::big_endian::U16;

use crate::bench::{Bench, broadcast};

/// Three cards with LIDs 10, 11 and 12, under a manager on card 1. The switch is LID 20.
pub fn under_a_guest() -> Bench {
    let mut bench = Bench::new(3);
    bench
        .member(0, Method::Set, broadcast(0xffff), JoinState::FULL)
        .unwrap();
    bench.cards[1].manager = Some(Status::Success);
    for (path, lid) in [(&[][..], 11), (&[1], 20), (&[1, 1], 10), (&[1, 3], 12)] {
        let status = bench.set_port(1, path, 0, |info| {
            (info.lid, info.sm_lid) = (lid.into(), 11.into())
        });
        assert_eq!(status, Status::Success);
    }
    // A slow sweep: the master's LID leads nowhere yet.
    bench.wait(20_000);
    let mut routes = [0xff; 64];
    routes[10..13].copy_from_slice(&[1, 2, 3]);
    routes[20] = 0;
    bench.smp(
        1,
        &[1],
        SmpAttribute::LinearForwardingTable,
        0,
        Some(routes),
    );
    let mut info = switch_info(&mut bench);
    info.linear_top.set(20);
    bench.smp(
        1,
        &[1],
        SmpAttribute::SwitchInfo,
        0,
        Some(mad::padded(&info)),
    );
    bench
}

pub fn switch_info(bench: &mut Bench) -> SwitchInfo {
    mad::read(&bench.smp(1, &[1], SmpAttribute::SwitchInfo, 0, None).data)
}

#[test]
fn the_guest_s_tables_rule() {
    let mut bench = under_a_guest();
    bench.wait(60_000);
    assert_eq!(
        bench.cards[2].station.directory().master(),
        Master::Guest(Lid(11))
    );
    assert_eq!(
        (bench.reach(0, Lid(12)), bench.reach(0, Lid(4))),
        (vec![2], vec![])
    );

    assert_eq!(bench.reach(1, Lid(0xc000)), []);
    let ports = mad::padded(&U16::new(0b1100));
    bench.smp(
        1,
        &[1],
        SmpAttribute::MulticastForwardingTable,
        0,
        Some(ports),
    );
    assert_eq!(bench.reach(0, Lid(0xc000)), [1, 2]);

    // Cards 0 and 2 become limited members, who may talk only to a full one.
    for port in [1, 3] {
        let keys = mad::padded(&U16::new(0x7fff));
        bench.smp(1, &[1], SmpAttribute::PkeyTable, port << 16, Some(keys));
    }
    assert_eq!(bench.receivers(0, Lid(11), Pkey(0x7fff), 8), [1]);
    assert_eq!(bench.receivers(0, Lid(12), Pkey(0x7fff), 8), []);
    assert_eq!(bench.receivers(0, Lid(12), Pkey(0xffff), 8), []);
}

#[test]
fn a_new_link_is_left_to_the_guest_which_is_told_until_it_answers() {
    let mut bench = under_a_guest();
    assert!(!switch_info(&mut bench).state.port_state_change());
    bench.add(Mtu::B4096, Default::default());
    bench.wait(1000);
    let mut traps = bench.take_mads::<Smp>(1);
    assert_eq!(traps.len(), 2);
    assert_eq!(
        mad::read::<Notice, _>(&traps[0].data),
        Notice::link_changed(Lid(20))
    );
    traps[1].header.method = Method::TrapRepress.into();
    bench.exchange(1, Lid(20), &traps[1]);
    bench.wait(10_000);
    assert_eq!(bench.take_mads::<Smp>(1), []);
    assert!(switch_info(&mut bench).state.port_state_change());
    assert_eq!(bench.cards[3].agent.state(), PortState::Init);
}

#[track_caller]
fn assert_resumes(end: impl FnOnce(&mut Bench), milliseconds: u64) {
    let mut bench = under_a_guest();
    end(&mut bench);
    bench.wait(milliseconds);
    for (card, lid) in [(0, 10), (2, 12)] {
        let agent = &bench.cards[card].agent;
        assert_eq!((agent.lid(), agent.sm_lid()), (Lid(lid), Lid(20)));
        assert_eq!(
            (
                bench.cards[card].reregistrations,
                bench.cards[card].times_down
            ),
            (2, 0)
        );
        bench
            .member(card, Method::Set, broadcast(0xffff), JoinState::FULL)
            .unwrap();
    }
    assert_eq!(
        (bench.reach(0, Lid(12)), bench.reach(0, Lid(0xc000))),
        (vec![2], vec![2])
    );
    assert_eq!(bench.settle(), None);
}

#[test]
fn the_built_in_manager_resumes_when_the_guest_s_exits() {
    assert_resumes(
        |bench| bench.cards[1].manager = Some(Status::UnsupportedAttribute),
        1000,
    );
}

#[test]
fn the_built_in_manager_resumes_when_the_guest_s_hangs() {
    assert_resumes(|bench| bench.cards[1].manager = None, 11_000);
}

#[test]
fn the_built_in_manager_resumes_when_the_guest_s_card_leaves() {
    assert_resumes(|bench| bench.unplug(1), 2000);
}
