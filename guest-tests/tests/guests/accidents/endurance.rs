//! Long use leaves a card's memory, descriptors and mappings flat.
//!
//! By default each phase is short. `docs/testing.md` has the settings for the long runs.

use std::fs;
use std::time::{Duration, Instant};

use guest_tests::{Served, take_turn};

use super::guest::Guest;
use super::setting;

/// A card has some megabytes of fixed buffers, whose pages count only once they have been used.
const MEMORY_SLACK_KIB: usize = 4096;
/// Of this many cycles, the second reboots the guests, and the others reload their drivers.
const REBOOT_EVERY: u64 = 20;

#[derive(Clone, Copy, Debug)]
struct Footprint {
    memory_kib: usize,
    descriptors: usize,
    mappings: usize,
}

impl Footprint {
    fn of(card: &Served) -> Self {
        let file = |name| format!("/proc/{}/{name}", card.process.pid().as_raw_nonzero());
        let read = |name| fs::read_to_string(file(name)).unwrap();
        let status = read("status");
        let mut memory = status
            .split_whitespace()
            .skip_while(|word| *word != "RssAnon:");
        Self {
            memory_kib: memory.nth(1).unwrap().parse().unwrap(),
            descriptors: fs::read_dir(file("fd")).unwrap().count(),
            mappings: read("maps").lines().count(),
        }
    }
}

/// The first half of a phase warms the card up, and the second half must stay within what that took.
#[track_caller]
fn assert_flat(phase: &str, samples: &[[Footprint; 2]]) {
    let (early, late) = samples.split_at(samples.len().div_ceil(2));
    for card in 0..2 {
        let peak = |samples: &[[Footprint; 2]]| {
            let most = |part: fn(&Footprint) -> usize| {
                samples
                    .iter()
                    .map(|cards| part(&cards[card]))
                    .max()
                    .unwrap_or(0)
            };
            Footprint {
                memory_kib: most(|footprint| footprint.memory_kib),
                descriptors: most(|footprint| footprint.descriptors),
                mappings: most(|footprint| footprint.mappings),
            }
        };
        let (early, late) = (peak(early), peak(late));
        println!(
            "{phase}, {} samples of card {card}: {early:?}, then {late:?}",
            samples.len()
        );
        assert!(late.memory_kib <= early.memory_kib + MEMORY_SLACK_KIB);
        assert!(late.descriptors <= early.descriptors && late.mappings <= early.mappings);
    }
}

#[test]
fn cards_stay_flat_through_mixed_traffic_reloads_and_reboots() {
    let _turn = take_turn();
    let folder = tempfile::tempdir().unwrap();
    let cards = ["mthca", "qib"]
        .map(|model| Served::start(folder.path(), model, &format!("--model {model}")));
    let (mut first, mut second) = (
        Guest::boot("mthca", &cards[0]),
        Guest::boot("qib", &cards[1]),
    );
    let footprints = || cards.each_ref().map(Footprint::of);
    first.run("become survivor");
    first.meet(&mut second);

    let end = Instant::now() + Duration::from_secs(setting("SOFTHCA_TEST_SOAK", 0));
    first.start(&mut second, "rpings");
    first.run("floods");
    let mut samples = Vec::new();
    while samples.len() < 2 || Instant::now() < end {
        first.start(
            &mut second,
            &format!("compares_a_mixture {}", samples.len()),
        );
        first.run("rping_goes_on");
        samples.push(footprints());
    }
    first.run("flood_was_unspoilt");
    first.run("pkill rping");
    second.run("ends_rping");
    assert_flat("traffic", &samples);

    let cycle = |number| {
        let order = if number % REBOOT_EVERY == 1 {
            "reboots"
        } else {
            "reloads"
        };
        let orders = [&mut first, &mut second].map(|guest| {
            guest.run("log_is_clean");
            guest.order(order)
        });
        first.wait_for(&orders[0]);
        second.wait_for(&orders[1]);
        first.run("become survivor");
        first.meet(&mut second);
        footprints()
    };
    let samples = Vec::from_iter((0..setting("SOFTHCA_TEST_CYCLES", 2)).map(cycle));
    assert_flat("reloads and reboots", &samples);
    assert_eq!(
        cards.each_ref().map(|card| card.counter("violations")),
        [0; 2]
    );
}
