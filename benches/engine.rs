//! The data path without a guest or a socket: mthca from doorbell to completion, and the ICRC.

#[expect(dead_code, reason = "the rest serves the card's own tests")]
#[path = "../src/mthca/tests/card/driver.rs"]
mod driver;

use std::hint::black_box;
use std::ops::Range;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use softhca_card::{Card, Io};
use softhca_wire::icrc::{Calculator, Flow};
use softhca_wire::{Envelope, Link, Packet};

use driver::*;

const READ: u8 = 0x10;
const SIZES: [u32; 3] = [64, 4 << 10, 64 << 10];
const TARGET: u32 = DATA as u32 + (256 << 10);

/// A link that keeps its packets in one buffer, as the real one does.
struct Wire {
    buffer: Vec<u8>,
    packets: Vec<(Envelope, Range<usize>)>,
    reserved: Option<(Envelope, Range<usize>)>,
}

impl Wire {
    fn new() -> Self {
        Self {
            buffer: vec![0; 256 << 10],
            packets: Vec::new(),
            reserved: None,
        }
    }
}

impl Link for Wire {
    fn has_room(&mut self, _: &Envelope) -> bool {
        true
    }

    fn reserve(&mut self, envelope: &Envelope, length: usize) -> &mut [u8] {
        let start = self.packets.last().map_or(0, |(_, bytes)| bytes.end);
        self.reserved = Some((*envelope, start..start + length));
        &mut self.buffer[start..][..length]
    }

    fn commit(&mut self) {
        self.packets.extend(self.reserved.take());
    }

    fn set_enabled(&mut self, _: bool) {}
}

/// Rings a doorbell, and hands the card its own packets until it sends no more.
fn transfer(driver: &mut Driver, doorbell: [u32; 2], [outgoing, incoming]: &mut [Wire; 2]) {
    let Driver { card, bench, .. } = driver;
    card.write(
        &mut bench.io(),
        2,
        UAR + 0x10,
        doorbell.map(u32::to_be_bytes).as_flattened(),
    );
    loop {
        let io = &mut Io {
            link: outgoing,
            ..bench.io()
        };
        for (envelope, bytes) in incoming.packets.drain(..) {
            let body = &incoming.buffer[bytes];
            card.receive(io, Packet { envelope, body });
        }
        while card.poll(io) == Some(io.now) {}
        if outgoing.packets.is_empty() {
            return;
        }
        std::mem::swap(outgoing, incoming);
    }
}

/// One message on a queue pair that is connected to itself, so the time is that of both ends.
fn mthca(criterion: &mut Criterion) {
    for (name, opcode) in [("write", WRITE), ("read", READ), ("send", SEND)] {
        let mut group = criterion.benchmark_group(name);
        for size in SIZES {
            let (mut driver, mut wires) = (Driver::connected(), [Wire::new(), Wire::new()]);
            let segments = [0, TARGET, KEY, 0, size, KEY, 0, DATA as u32];
            let (segments, completions) = match opcode {
                SEND => (&segments[4..], 2),
                _ => (&segments[..], 1),
            };
            let mut message = || {
                if opcode == SEND {
                    driver.post_receive(TARGET.into(), size);
                }
                let doorbell = driver.build_send(opcode, segments);
                transfer(&mut driver, doorbell, &mut wires);
                let good = driver
                    .completions()
                    .into_iter()
                    .filter(|cqe| cqe[5] == size);
                assert_eq!(good.count(), completions);
            };
            group.throughput(Throughput::Bytes(size.into()));
            group.bench_function(BenchmarkId::from_parameter(size), |bencher| {
                bencher.iter(&mut message)
            });
        }
    }
}

fn icrc(criterion: &mut Criterion) {
    let [source, destination] = [1, 2].map(|host| ([127, 47, 0, host], 4791).into());
    let flow = Flow {
        source,
        destination,
    };
    let mut group = criterion.benchmark_group("icrc");
    for payload in [64, 2048, 4096] {
        let mut body = vec![0x5a; 12 + payload];
        group.throughput(Throughput::Bytes(payload as u64));
        group.bench_function(BenchmarkId::from_parameter(payload), |bencher| {
            let mut calculator = Calculator::default();
            bencher.iter(|| calculator.icrc(&flow, 0, black_box(&mut body)));
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .nresamples(10_000);
    targets = mthca, icrc
}
criterion_main!(benches);
