//! The built-in manager, and the switch that it programs.

use softhca_subnet::cable::Message;
use softhca_subnet::{Master, PortNumber, PortState, Settings};
use softhca_wire::mad::{
    self, Class, CounterSelect, MadHeader, Method, PerformanceAttribute, PerformanceMad,
    PhysicalState, PortCounters, Smp, SmpAttribute, Status,
};
use softhca_wire::{Gid, Guid, Lid, Mtu, Pkey};
use zerocopy::FromZeros;

use crate::bench::{Bench, with_partition};

#[test]
fn ports_come_active_without_any_wait_and_then_nothing_happens() {
    let mut bench = Bench::new(2);
    for (card, lid) in bench.cards.iter().zip([2, 3]) {
        assert_eq!(card.agent.state(), PortState::Active);
        assert_eq!((card.agent.lid(), card.agent.sm_lid()), (Lid(lid), Lid(1)));
        assert_eq!(card.station.directory().master(), Master::BuiltIn(Lid(1)));
    }
    assert_eq!(bench.reach(0, Lid(3)), [1]);
    assert_eq!(bench.reach(0, Lid(4)), []);
    assert_eq!(bench.settle(), None);
}

#[test]
fn a_port_comes_active_soon_after_its_guest_listens() {
    let mut bench = Bench::new(0);
    bench.make(Mtu::B4096, Settings::default());
    bench.cards[0].listening = false;
    bench.plug(0);
    bench.wait(5001);
    assert_eq!(bench.cards[0].agent.state(), PortState::Init);
    bench.cards[0].listening = true;
    bench.wait(50);
    assert_eq!(bench.cards[0].agent.state(), PortState::Active);
}

#[test]
fn every_port_of_the_switch_costs_the_same() {
    let mut bench = Bench::new(0);
    let mut costs = Vec::new();
    for others in 0..254 {
        let before = bench.messages;
        bench.add(Mtu::B4096, Settings::default());
        // Each older card hears twice of the newcomer, which hears once of each.
        costs.push((
            bench.cards[others].smps,
            bench.messages - before - 3 * others,
        ));
    }
    assert!(costs[1..].iter().all(|cost| *cost == costs[1]), "{costs:?}");
    for card in &bench.cards {
        assert_eq!(card.agent.state(), PortState::Active);
        assert_eq!((card.smps, card.station.directory().len()), (7, 254));
    }
    assert_eq!(bench.reach(253, bench.lid(0)), [0]);
    let extra = bench.add(Mtu::B4096, Settings::default());
    assert_eq!(bench.cards[extra].port, None);
}

#[test]
fn a_card_that_leaves_is_withdrawn_and_its_lid_waits_for_it() {
    let mut bench = Bench::new(2);
    bench.unplug(1);
    assert_eq!(
        bench.cards[0]
            .station
            .directory()
            .peer_at(Bench::address(1)),
        None
    );
    let newcomer = bench.add(Mtu::B4096, Settings::default());
    assert_eq!(bench.cards[newcomer].port, Some(PortNumber(2)));
    assert_eq!(bench.lid(newcomer), Lid(4));
    assert_eq!(bench.reach(0, Lid(3)), []);
}

#[test]
fn without_a_manager_ports_stay_in_init() {
    let mut settings = Settings::default();
    settings.set_managed(false);
    let mut bench = Bench::new(0);
    bench.add(Mtu::B4096, settings);
    bench.add(Mtu::B4096, Settings::default());
    bench.wait(60_000);
    for card in &bench.cards {
        assert_eq!((card.agent.state(), card.smps), (PortState::Init, 0));
        assert_eq!(card.station.directory().master(), Master::Nobody);
    }
    let answer = bench.smp(0, &[1, 2], SmpAttribute::NodeDescription, 0, None);
    assert!(answer.data.starts_with(b"card 1\0"));
}

#[test]
fn a_later_card_s_prefix_and_partition_reach_every_port() {
    let mut bench = Bench::new(1);
    let mut settings = with_partition(0x12);
    settings.set_prefix(0);
    bench.add(Mtu::B4096, settings);
    assert_eq!(
        bench.cards[0].agent.pkeys()[..3],
        [Pkey(0xffff), Pkey(0x8012), Pkey(0)]
    );
    assert_eq!(
        bench.gid(0),
        Gid::new(0, Guid::of_address(Bench::address(0)))
    );
    assert_eq!(
        bench.cards[1]
            .station
            .directory()
            .route(Lid(2))
            .unwrap()
            .gid,
        bench.gid(0)
    );
    assert_eq!(
        (bench.cards[0].reregistrations, bench.cards[0].times_down),
        (2, 0)
    );
}

fn counters(bench: &mut Bench, method: Method, lid: Lid, port: u8) -> PortCounters {
    let attribute = PerformanceAttribute::PortCounters.into();
    let select = CounterSelect::new().with_received_packets(true);
    let request = PerformanceMad {
        header: MadHeader::new(Class::Performance, method, attribute, 1),
        data: mad::padded(&PortCounters {
            port,
            select,
            ..PortCounters::new_zeroed()
        }),
        ..PerformanceMad::new_zeroed()
    };
    mad::read(&bench.exchange(0, lid, &request)[0].data)
}

#[test]
fn partitions_and_mtus_are_enforced_and_counted() {
    let mut bench = Bench::new(1);
    bench.add(Mtu::B1024, with_partition(0x12));
    assert_eq!(bench.cards[1].agent.mtu(), Mtu::B1024);
    assert_eq!(bench.receivers(0, Lid(3), Pkey(0x8012), 1024), [1]);
    assert_eq!(bench.receivers(0, Lid(3), Pkey(0x0012), 8), [1]);
    assert_eq!(bench.receivers(0, Lid(3), Pkey(0x8013), 8), []);
    assert_eq!(bench.receivers(0, Lid(3), Pkey::DEFAULT, 1025), []);
    assert_eq!(
        counters(&mut bench, Method::Get, Lid(1), 1).receive_constraint_errors,
        1
    );
    assert_eq!(
        counters(&mut bench, Method::Get, Lid(1), 2).send_discards,
        1
    );
}

#[test]
fn direct_traffic_shows_in_the_switch_s_counters() {
    let mut bench = Bench::new(2);
    let before = counters(&mut bench, Method::Set, Lid(1), 2);
    assert_eq!(before.received_packets, 0);
    (0..10).for_each(|_| bench.cards[1].station.count_sent(400));
    let report = bench.cards[1].station.take_traffic();
    bench.tell(1, Message::Traffic(report));
    let after = counters(&mut bench, Method::Get, Lid(1), 2);
    assert_eq!(after.received_packets, 10);
    assert_eq!(after.received_words, before.received_words + 1000);
    bench.cards[1].agent.count_sent(usize::MAX);
    assert_eq!(
        counters(&mut bench, Method::Get, Lid(3), 1).sent_words,
        u32::MAX
    );
}

#[test]
fn a_disabled_switch_port_carries_nothing_until_it_is_enabled() {
    let mut bench = Bench::new(2);
    let set = |bench: &mut Bench, state: PhysicalState| {
        let status = bench.set_port(0, &[1], 2, |info| {
            info.link.set_physical_state(state.into())
        });
        assert_eq!(status, Status::Success);
    };
    set(&mut bench, PhysicalState::Disabled);
    bench.wait(10_000);
    assert_eq!(bench.cards[1].agent.state(), PortState::Down);
    assert_eq!(
        (bench.reach(0, Lid(3)), bench.reach(1, Lid(2))),
        (vec![], vec![])
    );
    set(&mut bench, PhysicalState::Polling);
    assert_eq!(bench.reach(0, Lid(3)), [1]);
    set(&mut bench, PhysicalState::Polling);
    assert_eq!(
        (bench.cards[1].times_down, bench.reach(1, Lid(2))),
        (2, vec![0])
    );
}

#[test]
fn a_refused_set_changes_nothing() {
    let mut bench = Bench::new(2);
    let status = bench.set_port(0, &[1, 2], 1, |info| {
        info.lid.set(77);
        info.link.set_state(PortState::Armed.into());
    });
    assert_eq!((status, bench.lid(1)), (Status::InvalidField, Lid(3)));
}

#[test]
fn an_m_key_protects_a_port_until_its_lease_ends() {
    let mut bench = Bench::new(2);
    bench.set_port(0, &[1, 2], 1, |info| {
        (info.mkey, info.mkey_lease) = (0x5ec.into(), 5.into());
        info.link.set_mkey_protection(2);
    });
    let mut get = Smp::new(Method::Get, SmpAttribute::PortInfo, 1);
    assert_eq!(bench.exchange(0, Lid(3), &get), []);
    get.mkey.set(0x5ec);
    assert_eq!(bench.exchange(0, Lid(3), &get).len(), 1);
    get.mkey.set(0);
    assert_eq!(bench.exchange(0, Lid(3), &get), []);
    bench.wait(5000);
    assert_eq!(bench.exchange(0, Lid(3), &get).len(), 1);
}

#[test]
fn a_directed_route_may_begin_at_the_switch() {
    let mut bench = Bench::new(2);
    let mut smp = Smp::new(Method::Get, SmpAttribute::NodeDescription, 1).directed(&[2]);
    smp.route_slid.set(2);
    let answers = bench.exchange(0, Lid(1), &smp);
    assert!(answers[0].data.starts_with(b"card 1\0"));
    assert_eq!(answers[0].header.hop_pointer, 0);
}
