//! Cards without guests, on real sockets: they meet, go ACTIVE, and outlive their switch.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use softhca_fabric::uplink::{Uplink, UplinkEvent, UplinkOptions};
use softhca_subnet::{NodeIdentity, PortAgent, PortState};
use softhca_wire::{Guid, Lid, Mtu};

struct Card {
    uplink: Uplink,
    agent: PortAgent,
    times_down: u32,
}

/// A loopback address that no other run of these tests uses at the same time.
fn address(index: u8) -> IpAddr {
    let [.., high, low] = std::process::id().to_be_bytes();
    [127, high | 0x80, low, index].into()
}

fn options(test: &str) -> UplinkOptions {
    UplinkOptions {
        subnet: format!("{test}-{}", std::process::id()).parse().unwrap(),
        ..UplinkOptions::default()
    }
}

impl Card {
    fn new(options: &UplinkOptions, index: u8) -> Self {
        let mut uplink = Uplink::open(options.clone(), address(index)).unwrap();
        uplink.set_enabled(true);
        let agent = PortAgent::new(NodeIdentity {
            guid: Guid::of_address(address(index)),
            vendor_id: 1,
            device_id: 2,
            revision: 3,
            description: "card",
            mtu: Mtu::B2048,
            gids: 32,
            pkeys: 64,
        });
        Self {
            uplink,
            agent,
            times_down: 0,
        }
    }

    fn serve(&mut self) {
        while let Some(event) = self.uplink.next_event() {
            match event {
                UplinkEvent::Link(up) => {
                    self.times_down += u32::from(!up);
                    self.agent.set_link(up);
                }
                UplinkEvent::Packet(packet) => {
                    if let Some(answer) = self.agent.respond(Instant::now(), packet.as_packet()) {
                        self.uplink.send(answer.as_packet());
                    }
                }
                UplinkEvent::Directory => {}
            }
        }
    }
}

/// Serves the cards whose descriptors are readable, until `done`.
#[track_caller]
fn run(cards: &mut [Card], done: impl Fn(&[Card]) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !done(cards) {
        assert!(Instant::now() < deadline, "the subnet never got there");
        cards.iter_mut().for_each(|card| card.uplink.flush());
        let descriptors = cards.iter().map(|card| card.uplink.as_fd());
        let mut polled: Vec<_> = descriptors
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        poll(&mut polled, 1000_u16).unwrap();
        let ready: Vec<_> = polled.iter().map(|fd| fd.any().unwrap()).collect();
        for (card, _) in cards.iter_mut().zip(ready).filter(|(_, ready)| *ready) {
            card.serve();
        }
    }
}

/// All are active on one live switch, and each can reach every other.
fn is_whole(cards: &[Card]) -> bool {
    cards.iter().all(|card| {
        let directory = card.uplink.directory();
        let reaches = |other: &Card| {
            directory
                .route(other.agent.lid())
                .is_some_and(|peer| Some(peer.gid) == other.agent.gid(0))
        };
        card.uplink.is_joined()
            && card.agent.state() == PortState::Active
            && directory.len() == cards.len()
            && directory
                .cards()
                .filter(|peer| peer.port.flags.holds_switch())
                .count()
                == 1
            && cards.iter().all(reaches)
    })
}

fn lids(cards: &[Card]) -> Vec<Lid> {
    cards.iter().map(|card| card.agent.lid()).collect()
}

fn outlive_every_holder(options: &UplinkOptions, first: u8) {
    let mut cards: Vec<_> = (first..first + 4)
        .map(|index| Card::new(options, index))
        .collect();
    run(&mut cards, is_whole);
    while cards.len() > 1 {
        let holds = |card: &Card| {
            card.uplink
                .directory()
                .own()
                .unwrap()
                .port
                .flags
                .holds_switch()
        };
        cards.remove(cards.iter().position(holds).unwrap());
        let before: Vec<_> = cards
            .iter()
            .map(|card| (card.agent.lid(), card.times_down))
            .collect();
        run(&mut cards, is_whole);
        let after: Vec<_> = cards
            .iter()
            .map(|card| (card.agent.lid(), card.times_down))
            .collect();
        assert_eq!(before, after);
    }
}

#[test]
fn links_and_lids_outlive_every_holder_of_the_switch() {
    outlive_every_holder(&options("local"), 1);
}

#[test]
fn links_and_lids_outlive_every_holder_across_hosts() {
    let members = (11..15).map(address).collect();
    outlive_every_holder(
        &UplinkOptions {
            members,
            ..options("hosts")
        },
        11,
    );
}

#[test]
fn a_bounced_link_comes_back_with_its_lid() {
    let options = options("bounce");
    let mut cards = [Card::new(&options, 21), Card::new(&options, 22)];
    run(&mut cards, is_whole);
    let before = lids(&cards);
    cards[1].uplink.set_enabled(false);
    cards[1].uplink.set_enabled(true);
    run(&mut cards, |cards| {
        cards[1].times_down == 1 && is_whole(cards)
    });
    assert_eq!(lids(&cards), before);
}

#[test]
fn subnets_of_different_names_do_not_meet() {
    let mut cards = [
        Card::new(&options("red"), 31),
        Card::new(&options("blue"), 32),
    ];
    run(&mut cards, |cards| cards.chunks(1).all(is_whole));
    assert_eq!(lids(&cards), [Lid(2), Lid(2)]);
}

#[test]
fn only_a_listed_member_gets_a_port() {
    let listed = UplinkOptions {
        members: vec![address(51), address(52)],
        ..options("closed")
    };
    let intruding = UplinkOptions {
        members: vec![address(51), address(53)],
        ..listed.clone()
    };
    let mut cards = [
        Card::new(&listed, 51),
        Card::new(&listed, 52),
        Card::new(&intruding, 53),
    ];
    run(&mut cards, |cards| cards.chunks(2).all(is_whole));
    let renamed = UplinkOptions {
        members: listed.members,
        ..options("other")
    };
    let [_holder, second, _] = cards;
    drop(second);
    let refusal = Uplink::open(renamed, address(52)).err().unwrap();
    assert!(
        refusal.to_string().contains("the same --subnet"),
        "{refusal}"
    );
}

#[test]
fn the_switch_goes_with_the_last_card() {
    let options = options("last");
    for _ in 0..2 {
        // A switch that lingered would remember the LID, and this card would not hold it.
        run(&mut [Card::new(&options, 41)], is_whole);
    }
}
