//! `verbs-bench`: the measurements that perftest cannot make. It prints `figure NAME VALUE` lines.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::connection::{Connection, Setup};
use crate::link::Link;
use crate::session::{Session, Side};
use crate::verbs::*;

const PORT: u16 = 18601;
const MESSAGE: usize = 64 << 10;
/// The writes in flight on a lone queue pair, as in perftest.
const DEPTH: usize = 128;
/// The writes in flight on each of many.
const CROWDED_DEPTH: usize = 2;
/// Costs are averaged over this many objects, at each end of the range.
const BATCH: usize = 1000;
const OBJECTS: usize = 10_000;

#[derive(Parser)]
#[command(name = "verbs-bench")]
struct Options {
    /// The entry of the port's GID table to use
    #[arg(long, default_value_t = 0)]
    gid_index: u8,
    /// How long each stream of writes is measured for
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    #[command(subcommand)]
    work: Work,
}

/// All but `objects` run on two nodes, and the one that names the other writes 64 KiB messages.
#[derive(Subcommand)]
enum Work {
    /// Creates and destroys 10,000 QPs, CQs and MRs
    Objects,
    /// Writes on one queue pair, then on 1,000
    Busy { host: Option<String> },
    /// Writes on one queue pair before, while and after 10,000 others are connected
    Idle {
        /// Say "holding" once they are connected, and wait for as long as this file exists
        #[arg(long)]
        hold: PathBuf,
        host: Option<String>,
    },
    /// Writes from each of several numbers of scatter entries
    Scatter { host: Option<String> },
}

fn report(name: &str, value: f64) {
    println!("figure {name} {value}");
}

/// Makes 10,000 of something and then ends them, oldest first. Reports the microseconds that each
/// step takes among the first thousand, and among the last.
pub fn life_cycle<T>(
    kind: &str,
    mut create: impl FnMut() -> Result<T>,
    mut destroy: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let each = |start: Instant| start.elapsed().as_secs_f64() * 1e6 / BATCH as f64;
    let (mut batches, mut creating, mut destroying) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..OBJECTS / BATCH {
        let start = Instant::now();
        batches.push((0..BATCH).map(|_| create()).collect::<Result<Vec<_>>>()?);
        creating.push(each(start));
    }
    for batch in batches {
        let start = Instant::now();
        batch.into_iter().try_for_each(&mut destroy)?;
        destroying.insert(0, each(start));
    }
    for (step, costs) in [("create", creating), ("destroy", destroying)] {
        report(&format!("{kind}-{step}-1k"), costs[0]);
        report(&format!("{kind}-{step}-10k"), costs[costs.len() - 1]);
    }
    Ok(())
}

fn discard<T>(_: T) -> Result<()> {
    Ok(())
}

fn objects() -> Result<()> {
    let device = Device::open(None)?;
    let (domain, memory) = (Domain::new(&device)?, Memory::new(PAGE));
    let cq = CompletionQueue::new(&device, 16)?;
    let capacity = QpCapacity {
        sends: 8,
        receives: 8,
        send_segments: 1,
        receive_segments: 1,
        inline_bytes: 0,
    };
    let queue_pair = || {
        let cqs = [cq.clone(), cq.clone()];
        let qp = QueuePair::new(&domain, Transport::Rc, capacity, cqs, None)?;
        // mthca's driver tells the card of a queue pair only when it leaves RESET.
        let attributes = QpAttributes {
            port: Device::PORT,
            ..Default::default()
        };
        let mask = QpMask::ACCESS | QpMask::PKEY_INDEX | QpMask::PORT;
        qp.modify(QpState::Init, &attributes, mask).map(|()| qp)
    };
    life_cycle("qp", queue_pair, discard)?;
    life_cycle("cq", || CompletionQueue::new(&device, 16), discard)?;
    let region = || Region::new(&domain, &memory, 0..PAGE, Access::all());
    life_cycle("mr", region, discard)
}

/// What a stream of writes achieved.
struct Flow {
    mib_per_second: f64,
    /// The writes of the queue pair that got fewest done, as a percentage of the average.
    least_share: f64,
}

struct Writer {
    session: Session,
    spell: Duration,
}

impl Writer {
    fn connect(&mut self, lanes: usize, depth: usize, segments: usize) -> Result<Connection> {
        let setup = Setup {
            lanes,
            depth,
            segments,
            cq_capacity: Some(lanes * depth),
            ..Setup::new(&self.session, Transport::Rc)
        };
        setup.connect(&mut self.session)
    }

    /// Keeps every send queue full. The count begins once each has been emptied and refilled.
    fn write(&self, connection: &Connection) -> Result<Flow> {
        let Setup {
            lanes,
            depth,
            segments,
            ..
        } = connection.setup;
        let [ours, theirs] = &self.session.ends.0;
        let length = MESSAGE / segments;
        // Every other piece of memory, so that no two entries join up.
        let pieces = (0..segments).map(|index| Segment {
            address: ours.memory_address + (2 * index * length) as u64,
            length: length as u32,
            key: ours.local_key,
        });
        let pieces: Vec<_> = pieces.collect();
        let post = |lane: usize| {
            let request = SendRequest {
                id: lane as u64,
                operation: Operation::Write,
                flags: SendFlags::SIGNALLED,
                immediate: 0,
                segments: &pieces,
                target: Target::Memory(Segment {
                    address: theirs.memory_address,
                    length: MESSAGE as u32,
                    key: theirs.remote_key,
                }),
            };
            connection.qps[lane].post_sends(&[request], &self.session.memory)
        };
        let completed = || loop {
            if let Some(completion) = connection.qp().send_cq.poll()? {
                let status = completion.status();
                ensure!(status == Status::Success, "a write ended with {status:?}");
                return Ok(completion.id as usize);
            }
        };

        let in_flight = lanes * depth;
        (0..in_flight).try_for_each(|index| post(index % lanes))?;
        (0..in_flight).try_for_each(|_| post(completed()?))?;
        let (start, mut counts) = (Instant::now(), vec![0u32; lanes]);
        while start.elapsed() < self.spell {
            for _ in 0..in_flight {
                let lane = completed()?;
                counts[lane] += 1;
                post(lane)?;
            }
        }
        let (seconds, total) = (start.elapsed().as_secs_f64(), counts.iter().sum::<u32>());
        (0..in_flight).try_for_each(|_| completed().map(drop))?;
        let least = counts.into_iter().min().unwrap_or(0);
        Ok(Flow {
            mib_per_second: f64::from(total) * MESSAGE as f64 / f64::from(1 << 20) / seconds,
            least_share: 100.0 * f64::from(least) * lanes as f64 / f64::from(total),
        })
    }

    /// Runs a stream while the other end sleeps.
    fn measure(&mut self, name: &str, connection: &Connection) -> Result<()> {
        if self.session.side == Side::Requester {
            let flow = self.write(connection)?;
            report(name, flow.mib_per_second);
            if connection.qps.len() > 1 {
                report(&format!("{name}-least-share"), flow.least_share);
            }
        }
        self.session.meet()
    }
}

/// Runs the program with the process's arguments.
pub fn main() -> Result<()> {
    let options = Options::parse();
    let open = |host: Option<String>| -> Result<Writer> {
        let (side, link) = Link::meet(host.as_deref(), PORT)?;
        Ok(Writer {
            session: Session::open(Device::open(None)?, options.gid_index, side, link)?,
            spell: Duration::try_from_secs_f64(options.seconds)?,
        })
    };
    match options.work {
        Work::Objects => objects(),
        Work::Busy { host } => {
            let mut writer = open(host)?;
            let lone = writer.connect(1, DEPTH, 1)?;
            writer.measure("busy-1-qp", &lone)?;
            let crowd = writer.connect(1000, CROWDED_DEPTH, 1)?;
            writer.measure("busy-1000-qps", &crowd)
        }
        Work::Idle { hold, host } => {
            let mut writer = open(host)?;
            let busy = writer.connect(1, DEPTH, 1)?;
            let thrice =
                |writer: &mut Writer, name| (0..3).try_for_each(|_| writer.measure(name, &busy));
            thrice(&mut writer, "beside-0-qps")?;
            let idle = writer.connect(OBJECTS, 1, 1)?;
            thrice(&mut writer, "beside-10000-qps")?;
            println!("holding");
            while hold.exists() {
                thread::sleep(Duration::from_millis(100));
            }
            thrice(&mut writer, "beside-10000-qps")?;
            drop(idle);
            writer.session.meet()?;
            thrice(&mut writer, "beside-0-qps")
        }
        Work::Scatter { host } => {
            let mut writer = open(host)?;
            [1, 4, 16, 32].into_iter().try_for_each(|segments| {
                let connection = writer.connect(1, DEPTH, segments)?;
                writer.measure(&format!("scatter-{segments}"), &connection)
            })
        }
    }
}
