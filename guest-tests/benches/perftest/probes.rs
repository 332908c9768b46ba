//! Everything that is measured in a running lab.

use std::fs;

use anyhow::{Context, Result};

use crate::figures::{Figure, Unit};
use crate::guests::Pairing::{self, Mthca, Qib, QibToMthca, Rxe};
use crate::guests::{Guests, Output};
use crate::perftest::{latency, size_name, throughput};
use crate::{host, sweep};

const EVERY: &[Pairing] = &[Mthca, Qib, QibToMthca, Rxe];
const LIKE_TO_LIKE: &[Pairing] = &[Mthca, Qib, Rxe];
const MTHCA_AND_RXE: &[Pairing] = &[Mthca, Rxe];
const CARDS: &[Pairing] = &[Mthca, Qib];
const VERBS: [&str; 3] = ["write", "read", "send"];
const LATENCY_ITERATIONS: u32 = 2000;

/// The table that a probe's figures go in. Only the first is repeated for each boot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Main,
    Variants,
    Sweep,
    Scale,
}

type Measure = dyn Fn(&mut Guests) -> Result<Vec<Figure>>;

/// One job, or a few, and the figures that they give.
pub struct Probe {
    pub name: String,
    pub part: Part,
    pub pairings: &'static [Pairing],
    pub measure: Box<Measure>,
}

/// The figures that one of our own guest programs printed.
fn reported(output: &Output, unit: Unit) -> Result<Vec<Figure>> {
    let lines = output.client.iter();
    let pairs = lines.filter_map(|line| line.strip_prefix("figure ")?.split_once(' '));
    let figure = |(name, value): (&str, &str)| {
        let unit = if name.ends_with("share") {
            Unit::Percent
        } else {
            unit
        };
        Ok(Figure::new(name, unit, value.parse()?))
    };
    pairs.map(figure).collect()
}

struct List {
    probes: Vec<Probe>,
    part: Part,
    seconds: u32,
}

impl List {
    fn add(
        &mut self,
        name: &str,
        pairings: &'static [Pairing],
        measure: impl Fn(&mut Guests) -> Result<Vec<Figure>> + 'static,
    ) {
        self.probes.push(Probe {
            name: name.into(),
            part: self.part,
            pairings,
            measure: Box::new(measure),
        });
    }

    /// A row named `*-rate-*` counts messages, and any other bytes.
    fn stream(&mut self, name: &str, pairings: &'static [Pairing], job: &str) {
        let (row, job) = (
            name.to_owned(),
            format!("{job} --duration {}", self.seconds),
        );
        self.add(name, pairings, move |guests| {
            let flow = throughput(guests, &job)?;
            Ok(vec![if row.contains("-rate-") {
                Figure::new(
                    &row,
                    Unit::ThousandsPerSecond,
                    flow.messages_per_second / 1e3,
                )
            } else {
                Figure::new(&row, Unit::MibPerSecond, flow.mib_per_second)
            }])
        });
    }

    fn round_trips(&mut self, name: &str, pairings: &'static [Pairing], tool: &str) {
        let (row, job) = (
            name.to_owned(),
            format!("perftest {tool} --iters {LATENCY_ITERATIONS}"),
        );
        self.add(name, pairings, move |guests| {
            let times = latency(guests, &job)?;
            Ok(vec![
                Figure::new(&row, Unit::Microseconds, times.typical),
                Figure::new(
                    format!("{row}-p99"),
                    Unit::Microseconds,
                    times.percentile_99,
                ),
            ])
        });
    }

    fn program(&mut self, name: &str, pairings: &'static [Pairing], unit: Unit, job: &'static str) {
        self.add(name, pairings, move |guests| {
            reported(&guests.run(job)?, unit)
        });
    }

    fn main(&mut self) {
        self.add("idle-card", CARDS, host::idle_cards);
        for (bytes, pairings) in [
            (1 << 20, MTHCA_AND_RXE),
            (64 << 10, EVERY),
            (4 << 10, MTHCA_AND_RXE),
        ] {
            for verb in VERBS {
                let name = format!("{verb}-bw-{}", size_name(bytes));
                self.stream(
                    &name,
                    pairings,
                    &format!("perftest ib_{verb}_bw --size {bytes}"),
                );
            }
        }
        self.stream(
            "write-rate-64",
            LIKE_TO_LIKE,
            "perftest ib_write_bw --size 64",
        );
        self.stream(
            "ud-rate-64",
            LIKE_TO_LIKE,
            "perftest ib_send_bw --size 64 --connection UD",
        );
        for (verb, size) in [("send", 64), ("write", 64), ("read", 64), ("atomic", 8)] {
            let mut tool = format!("ib_{verb}_lat");
            // Atomics have one size, and refuse to be told it.
            if verb != "atomic" {
                tool += &format!(" --size {size}");
            }
            self.round_trips(&format!("{verb}-lat-{size}"), LIKE_TO_LIKE, &tool);
            // A write raises no completion at its target.
            if verb != "write" {
                let name = format!("{verb}-events-{size}");
                self.round_trips(&name, MTHCA_AND_RXE, &(tool + " --events"));
            }
        }
        self.stream(
            "write-loss-64k",
            MTHCA_AND_RXE,
            "lossy perftest ib_write_bw --size 65536",
        );
        self.program("busy-qps", &[Mthca], Unit::MibPerSecond, "verbs_bench busy");
        let seconds = self.seconds;
        self.add("iperf3", LIKE_TO_LIKE, move |guests| {
            iperf3(guests, seconds)
        });
    }

    fn variants(&mut self) {
        let mut variant = |name: &str, tool: &str| {
            self.stream(
                &format!("variant-{name}"),
                CARDS,
                &format!("perftest {tool}"),
            );
        };
        for bytes in [4097, 65535, 65537, 1_000_003] {
            variant(
                &format!("read-{bytes}"),
                &format!("ib_read_bw --size {bytes}"),
            );
        }
        for mtu in [256, 512, 1024, 2048] {
            variant(&format!("mtu-{mtu}"), &format!("ib_read_bw --mtu {mtu}"));
        }
        variant("both-ways", "ib_write_bw --bidirectional");
        variant("uc", "ib_send_bw --connection UC");
        variant("ud-2k", "ib_send_bw --connection UD --size 2048");
        variant("srq", "ib_send_bw --use-srq");
        self.program(
            "variant-scatter",
            CARDS,
            Unit::MibPerSecond,
            "verbs_bench scatter",
        );
    }

    fn scale(&mut self) {
        self.add("scale-idle-qps", &[Mthca], idle_queue_pairs);
        let objects = "((NODE == 0)) || /tmp/verbs-bench objects";
        self.program("scale-objects", MTHCA_AND_RXE, Unit::Microseconds, objects);
        let connections = "over_rdma /tmp/cm-bench /tmp/cm-bench";
        self.program(
            "scale-connections",
            MTHCA_AND_RXE,
            Unit::Microseconds,
            connections,
        );
    }
}

/// TCP over IPoIB in connected mode or, between Soft-RoCE's guests, over their virtio-net.
fn iperf3(guests: &mut Guests, seconds: u32) -> Result<Vec<Figure>> {
    let client = format!("iperf3 --format m --time {} --client", 2 * seconds);
    let job = format!("connected_mode && over_rdma 'iperf3 --server --one-off' '{client}'");
    let lines = guests.run(&job)?.client;
    let summary = lines.iter().find(|line| line.ends_with("receiver"));
    let megabits = summary.and_then(|line| line.split_whitespace().nth_back(2));
    let megabits: f64 = megabits.context("iperf3 gave no figure")?.parse()?;
    Ok(vec![Figure::new(
        "iperf3",
        Unit::GbitPerSecond,
        megabits / 1e3,
    )])
}

fn idle_queue_pairs(guests: &mut Guests) -> Result<Vec<Figure>> {
    let hold = guests.shared("hold");
    fs::write(&hold, "")?;
    guests.start("verbs_bench idle --hold /share/hold")?;
    guests.wait_for("holding")?;
    let large = host::large_cards(guests)?;
    fs::remove_file(hold)?;
    let mut figures = reported(&guests.finish()?, Unit::MibPerSecond)?;
    figures.extend(large);
    Ok(figures)
}

/// Every probe, in the order in which a lab runs them. Streams last for `seconds`.
pub fn all(seconds: u32) -> Vec<Probe> {
    let mut list = List {
        probes: Vec::new(),
        part: Part::Main,
        seconds,
    };
    list.main();
    list.part = Part::Variants;
    list.variants();
    list.part = Part::Sweep;
    list.add("sweep-bandwidth", LIKE_TO_LIKE, sweep::bandwidth);
    list.add("sweep-latency", LIKE_TO_LIKE, sweep::latencies);
    list.part = Part::Scale;
    list.scale();
    list.probes
}
