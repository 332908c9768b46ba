//! Random work in both directions through a network that loses, duplicates, reorders and corrupts.
//!
//! `SOFTHCA_SEEDS=FIRST..END` chooses the cases.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg as Rng;
use softhca_roce::*;
use softhca_wire::icrc::Flow;
use softhca_wire::*;

use crate::node::*;
use crate::pair::{attributes, node};

/// Each node's memory: bytes that never change, a place that writes fight over, a counter, then
/// room that is handed out once to each receive, read and atomic.
const SOURCE: Range<usize> = 0..4096;
const CONTESTED: Range<usize> = 4096..8192;
const COUNTER: usize = 8192;
const MAX_LENGTH: usize = 3000;
const MAX_REQUESTS: usize = 24;
const MEMORY: usize = COUNTER + 8 + 2 * MAX_REQUESTS * (MAX_LENGTH + 32);

/// What one node must hold and have reported in the end, if requests run once and in order.
struct Model {
    memory: Vec<u8>,
    free: usize,
    sent: Vec<(u32, Result<u32, Status>)>,
    received: Vec<(u32, Option<u32>)>,
    /// Receives that are still to be posted.
    receives: Vec<Vec<Segment>>,
}

/// Cuts `length` bytes into up to three segments, some of them empty, wherever `place` says.
fn cut(
    rng: &mut Rng,
    length: usize,
    mut place: impl FnMut(&mut Rng, usize) -> usize,
) -> Vec<Segment> {
    let mut left = length;
    let mut piece = |last| {
        let size = if last {
            left
        } else {
            rng.random_range(0..=left)
        };
        left -= size;
        segment(place(rng, size), size)
    };
    vec![piece(false), piece(false), piece(true)]
}

impl Model {
    fn fresh(&mut self, rng: &mut Rng, length: usize) -> Vec<Segment> {
        cut(rng, length, |_, size| {
            self.free += size + 1;
            self.free - size
        })
    }

    fn span(segment: &Segment) -> Range<usize> {
        segment.start.address as usize..segment.start.address as usize + segment.length as usize
    }

    fn gather(&self, list: &[Segment]) -> Vec<u8> {
        list.iter()
            .flat_map(|segment| &self.memory[Self::span(segment)])
            .copied()
            .collect()
    }

    fn scatter(&mut self, list: &[Segment], data: &[u8]) {
        list.iter()
            .flat_map(Self::span)
            .zip(data)
            .for_each(|(address, byte)| self.memory[address] = *byte);
    }
}

fn source(rng: &mut Rng, length: usize) -> usize {
    rng.random_range(0..=SOURCE.end - length)
}

/// Posts one random request, and applies it to the models.
fn request(rng: &mut Rng, node: &mut Node, near: &mut Model, far: &mut Model, signalled: bool) {
    let mtu = node.qp.attributes().mtu.bytes() as usize;
    let length = [
        0,
        1,
        mtu,
        mtu + 1,
        rng.random_range(0..MAX_LENGTH),
        rng.random_range(0..MAX_LENGTH),
    ][rng.random_range(0..6)];
    let immediate = rng.random_bool(0.5).then(|| rng.random());
    let (verb, list) = match rng.random_range(0..5) {
        0 => {
            let (list, room) = (cut(rng, length, source), length + rng.random_range(0..8));
            let receive = far.fresh(rng, room);
            far.scatter(&receive, &near.gather(&list));
            far.receives.push(receive);
            (Verb::Send { immediate }, list)
        }
        1 => {
            let (list, to) = (
                cut(rng, length, source),
                CONTESTED.start + source(rng, length),
            );
            far.scatter(&[segment(to, length)], &near.gather(&list));
            far.receives.extend(immediate.map(|_| Vec::new()));
            (
                Verb::Write {
                    immediate,
                    to: at(to),
                },
                list,
            )
        }
        2 => {
            let (list, from) = (near.fresh(rng, length), source(rng, length));
            near.scatter(&list, &far.gather(&[segment(from, length)]));
            (Verb::Read { from: at(from) }, list)
        }
        kind => {
            let (list, counter) = (near.fresh(rng, 8), [segment(COUNTER, 8)]);
            let old = u64::from_le_bytes(far.gather(&counter).try_into().unwrap());
            let (operand, compare) = (rng.random(), old ^ u64::from(rng.random_bool(0.5)));
            let (verb, new) = match kind {
                3 => (
                    Verb::FetchAdd {
                        at: at(COUNTER),
                        add: operand,
                    },
                    old.wrapping_add(operand),
                ),
                _ => (
                    Verb::CompareSwap {
                        at: at(COUNTER),
                        compare,
                        swap: operand,
                    },
                    if compare == old { operand } else { old },
                ),
            };
            near.scatter(&list, &old.to_le_bytes());
            far.scatter(&counter, &new.to_le_bytes());
            (verb, list)
        }
    };
    let length = list.iter().map(|segment| segment.length).sum();
    let posted = node.post(verb, &list);
    (posted.signalled, posted.fenced) = (signalled, rng.random_bool(0.1));
    near.sent
        .extend(signalled.then_some((posted.id.0, Ok(length))));
    far.received
        .extend(verb.needs_receive().then_some((length, verb.immediate())));
}

struct Network {
    /// The chance of each kind of fault.
    faults: f64,
    /// By arrival time and order of sending: the receiving side, the packet and its CRC.
    flying: BTreeMap<(Instant, u64), (usize, OwnedPacket, [u8; 4])>,
    sent: u64,
    flow: Flow,
}

impl Network {
    fn carry(&mut self, rng: &mut Rng, now: Instant, to: usize, packet: &OwnedPacket) {
        let copies = 1 + usize::from(rng.random_bool(self.faults))
            - usize::from(rng.random_bool(self.faults));
        for _ in 0..copies {
            let (mut packet, crc) = (packet.clone(), self.flow.icrc(0, &packet.body));
            if rng.random_bool(self.faults) {
                let bit = rng.random_range(0..packet.body.len() * 8);
                packet.body[bit / 8] ^= 1 << (bit % 8);
            }
            let longest = if rng.random_bool(0.1) { 200_000 } else { 100 };
            let delay = 10
                + if rng.random_bool(self.faults) {
                    rng.random_range(0..longest)
                } else {
                    0
                };
            self.sent += 1;
            self.flying.insert(
                (now + Duration::from_micros(delay), self.sent),
                (to, packet, crc),
            );
        }
    }
}

/// Returns whether the work completed. It may instead run out of retries, which must lose no order either.
fn simulate(seed: u64) -> bool {
    let rng = &mut Rng::seed_from_u64(seed);
    let psn = Psn::new(if rng.random() {
        rng.random()
    } else {
        0u32.wrapping_sub(rng.random_range(0..100))
    });
    let (mtu, depth) = (
        [Mtu::B256, Mtu::B512, Mtu::B2048][rng.random_range(0..3)],
        rng.random_range(1..=8),
    );
    let mut models = [(); 2].map(|()| {
        let mut memory = vec![0; MEMORY];
        rng.fill(&mut memory[..COUNTER + 8]);
        Model {
            memory,
            free: COUNTER + 8,
            sent: Vec::new(),
            received: Vec::new(),
            receives: Vec::new(),
        }
    });
    let mut nodes = [0, 1].map(|side| {
        let attributes = Attributes {
            mtu,
            initiator_depth: depth,
            responder_depth: depth,
            ..attributes(side)
        };
        let mut node = node(
            side,
            Service::Rc,
            attributes,
            psn,
            models[side].memory.clone(),
        );
        node.port.link.limit = rng.random_bool(0.5).then(|| rng.random_range(1..20));
        node
    });
    for (side, node) in nodes.iter_mut().enumerate() {
        let [near, far] = models.get_disjoint_mut([side, 1 - side]).unwrap();
        for left in (0..rng.random_range(0..=MAX_REQUESTS)).rev() {
            let signalled = left == 0 || rng.random_bool(0.7);
            request(rng, node, near, far, signalled);
        }
    }

    let flow = Flow {
        source: "127.0.0.1:1".parse().unwrap(),
        destination: "127.0.0.2:2".parse().unwrap(),
    };
    let mut network = Network {
        faults: [0.0, 0.01, 0.03, 0.08][rng.random_range(0..4)],
        flying: BTreeMap::new(),
        sent: 0,
        flow,
    };
    let mut now = Instant::now();
    let mut unposted = models.each_ref().map(|model| model.receives.iter());
    for step in 0.. {
        assert!(step < 1_000_000, "the work never ends");
        let mut next = None;
        for (side, node) in nodes.iter_mut().enumerate() {
            if rng.random_bool(0.2) {
                unposted[side]
                    .by_ref()
                    .take(rng.random_range(1..8))
                    .for_each(|list| node.post_receive(list));
            }
            node.crowded = rng.random_bool(0.1);
            node.run(now);
            node.port
                .link
                .sent
                .drain(..)
                .for_each(|packet| network.carry(rng, now, 1 - side, &packet));
            let soon = (node.wait.another_turn || node.wait.room.is_some())
                .then(|| now + Duration::from_micros(3));
            next = [next, soon, node.wait.time].into_iter().flatten().min();
        }
        let Some(next) = next
            .into_iter()
            .chain(network.flying.keys().next().map(|(time, _)| *time))
            .min()
        else {
            break;
        };
        now = next;
        while let Some(entry) = network
            .flying
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
        {
            let (side, packet, crc) = entry.remove();
            if flow.icrc(0, &packet.body) == crc {
                nodes[side].receive(now, &packet);
            }
        }
    }

    let gave_up = nodes
        .iter()
        .any(|node| node.sent().contains(&Err(Status::RetriesExceeded)));
    assert!(!gave_up || network.faults > 0.0);
    for (node, model) in nodes.iter().zip(&models) {
        let succeeded = node
            .lists
            .sent
            .iter()
            .take_while(|(_, outcome)| outcome.is_ok())
            .copied()
            .collect::<Vec<_>>();
        let arrivals = node
            .lists
            .received
            .iter()
            .map_while(|(_, outcome)| outcome.ok());
        let received = arrivals
            .map(|arrival| (arrival.length, arrival.immediate))
            .collect::<Vec<_>>();
        assert!(
            node.lists.sent.is_sorted_by(|a, b| a.0 < b.0)
                && node.lists.received.is_sorted_by(|a, b| a.0 + 1 == b.0)
        );
        assert!(node.sent().iter().all(|outcome| matches!(
            outcome,
            Ok(_) | Err(Status::RetriesExceeded | Status::Flushed)
        )));
        assert_eq!(node.lists.events, []);
        if gave_up {
            assert!(model.sent.starts_with(&succeeded) && model.received.starts_with(&received));
        } else {
            assert_eq!(
                (&node.lists.sent, &received),
                (&model.sent, &model.received)
            );
            assert!(
                *node.memory.0.borrow() == model.memory,
                "memory differs from the model"
            );
        }
    }
    !gave_up
}

#[test]
fn random_work_runs_once_and_in_order_on_a_faulty_network() {
    let seeds = std::env::var("SOFTHCA_SEEDS").unwrap_or("0..3000".into());
    let (first, end) = seeds.split_once("..").expect("SOFTHCA_SEEDS is FIRST..END");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let run = |seed: &u64| {
        std::panic::catch_unwind(|| simulate(*seed))
            .unwrap_or_else(|_| panic!("failed: SOFTHCA_SEEDS={seed}..{}", seed + 1))
    };
    let gave_up = seeds.clone().filter(|seed| !run(seed)).count();
    println!(
        "{} cases, of which {gave_up} ran out of retries",
        seeds.clone().count()
    );
    assert!(
        gave_up <= 1 + seeds.count() / 100,
        "{gave_up} cases ran out of retries"
    );
}
