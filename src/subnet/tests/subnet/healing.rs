//! The switch dies with the card that holds it, and another takes its place.

use softhca_subnet::cable::Message;
use softhca_subnet::{Master, PortState, Settings};
use softhca_wire::mad::{JoinState, Method, Smp};
use softhca_wire::{Lid, Mtu, Pkey};

use crate::bench::{Bench, broadcast, with_partition};
use crate::takeover::{switch_info, under_a_guest};

fn routes(bench: &Bench, card: usize) -> Vec<u16> {
    let directory = bench.cards[card].station.directory();
    (1..100)
        .filter(|&lid| directory.route(Lid(lid)).is_some())
        .collect()
}

#[test]
fn survivors_reach_each_other_throughout_and_keep_their_settings() {
    let mut bench = Bench::new(0);
    bench.add(Mtu::B4096, with_partition(0x12));
    for _ in 0..3 {
        bench.add(Mtu::B4096, Settings::default());
    }
    bench.replace_switch();
    assert_eq!(routes(&bench, 1), [3, 4, 5]);
    for card in [2, 1] {
        bench.plug(card);
        assert_eq!(routes(&bench, 2), [3, 4, 5]);
        assert_eq!(
            (
                bench.cards[card].times_down,
                bench.cards[card].reregistrations
            ),
            (0, 2)
        );
        bench
            .member(card, Method::Set, broadcast(0x8012), JoinState::FULL)
            .unwrap();
    }
    assert_eq!(bench.receivers(1, Lid(4), Pkey(0x8012), 8), [2]);
    // Card 3 died in the meantime.
    bench.wait(3000);
    assert_eq!(routes(&bench, 2), [3, 4]);
}

#[test]
fn without_a_switch_the_others_are_forgotten_until_one_comes() {
    let mut bench = Bench::new(3);
    bench.replace_switch();
    bench.wait(29_000);
    assert_eq!(routes(&bench, 1), [3, 4]);
    bench.wait(1000);
    assert!(!routes(&bench, 1).contains(&4));
    bench.plug(1);
    bench.plug(2);
    bench.wait(1000);
    assert_eq!(bench.reach(1, bench.lid(2)), [2]);
}

#[test]
fn a_latecomer_whose_lid_is_taken_gets_another() {
    let mut bench = Bench::new(3);
    bench.replace_switch();
    for _ in 0..2 {
        bench.add(Mtu::B4096, Settings::default());
    }
    bench.plug(1);
    bench.plug(2);
    bench.wait(1000);
    assert_eq!([1, 2, 3, 4].map(|card| bench.lid(card).0), [4, 5, 2, 3]);
    for card in 1..=3 {
        assert_eq!(bench.cards[card].agent.state(), PortState::Active);
        assert_eq!(bench.reach(4, bench.lid(card)), [card]);
    }
}

#[test]
fn a_link_that_bounced_between_switches_trains_again() {
    let mut bench = Bench::new(3);
    bench.replace_switch();
    bench.cards[1].station.set_enabled(false);
    bench.cards[1].agent.set_link(false);
    bench.plug(1);
    bench.plug(2);
    bench.cards[1].station.set_enabled(true);
    bench.tell(1, Message::Link(true));
    bench.wait(1000);
    assert_eq!((bench.lid(1), bench.reach(2, Lid(3))), (Lid(3), vec![1]));
}

#[test]
fn a_guest_stays_master_and_is_told_to_sweep() {
    let mut bench = under_a_guest();
    bench.replace_switch();
    bench.plug(2);
    bench.plug(1);
    bench.wait(500);
    assert_eq!(bench.take_mads::<Smp>(1)[0].header.method(), Method::Trap);
    assert!(switch_info(&mut bench).state.port_state_change());
    bench.wait(60_000);
    assert_eq!(
        bench.cards[2].station.directory().master(),
        Master::Guest(Lid(11))
    );
    assert_eq!(
        (bench.cards[2].reregistrations, bench.reach(1, Lid(12))),
        (1, vec![2])
    );
}
