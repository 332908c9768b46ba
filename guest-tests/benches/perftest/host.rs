//! What is measured from the host: the cards' processes, their monitors, and starting up.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use guest_tests::{Served, Transcript, softhca};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::figures::{Figure, Unit};
use crate::guests::{Guests, Pairing};

const IDLE_SPELL: Duration = Duration::from_secs(3);
const MONITOR_COMMANDS: [&str; 12] = [
    "info",
    "counters",
    "subnet",
    "regs",
    "qps",
    "cqs",
    "srqs",
    "eqs",
    "mrs",
    "icm",
    "violations",
    "qps --json",
];

/// A `serve` that a lab has started.
struct Card {
    process: Pid,
    monitor: PathBuf,
}

impl Card {
    fn all(guests: &Guests) -> Result<Vec<Self>> {
        let mut children = String::new();
        for thread in fs::read_dir(format!("/proc/{}/task", guests.lab.pid().as_raw_nonzero()))? {
            // A thread that has just ended had none.
            children += &fs::read_to_string(thread?.path().join("children")).unwrap_or_default();
        }
        let card = |child: &str| {
            let arguments = fs::read_to_string(format!("/proc/{child}/cmdline")).ok()?;
            let mut arguments = arguments.split('\0');
            Some(Self {
                process: Pid::from_raw(child.parse().ok()?),
                monitor: arguments
                    .find(|word| *word == "--monitor")
                    .and(arguments.next())?
                    .into(),
            })
        };
        let cards: Vec<_> = children.split_whitespace().filter_map(card).collect();
        ensure!(cards.len() == 2, "cannot find the lab's cards in /proc");
        Ok(cards)
    }

    fn processor_time(&self) -> Result<Duration> {
        Ok(clock_getcpuclockid(self.process)?.now()?.into())
    }

    /// All that is resident, except for the guest's RAM.
    fn own_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process))?;
        let kib = |field| -> Result<f64> {
            let line = status.lines().find_map(|line| line.strip_prefix(field));
            Ok(line.context(field)?.trim_end_matches("kB").trim().parse()?)
        };
        Ok((kib("RssAnon:")? + kib("RssFile:")?) / 1024.0)
    }
}

/// How long a command takes to succeed.
fn time(command: Command) -> Result<Duration> {
    let start = Instant::now();
    let transcript = Transcript::of(command);
    ensure!(transcript.status.success(), "{transcript}");
    Ok(start.elapsed())
}

/// The cost of two cards whose ports are active. One of them also holds the subnet.
pub fn idle_cards(guests: &mut Guests) -> Result<Vec<Figure>> {
    let cards = Card::all(guests)?;
    let before: Result<Vec<_>> = cards.iter().map(Card::processor_time).collect();
    thread::sleep(IDLE_SPELL);
    let (mut share, mut mib) = (0.0_f64, 0.0_f64);
    for (card, before) in cards.iter().zip(before?) {
        share = share.max((card.processor_time()? - before).div_duration_f64(IDLE_SPELL));
        mib = mib.max(card.own_mib()?);
    }
    Ok(vec![
        Figure::new("idle-card-cpu", Unit::Percent, 100.0 * share),
        Figure::new("idle-card-memory", Unit::Mib, mib),
    ])
}

/// The memory of cards that have 10,000 queue pairs, and the time of each monitor command on them.
pub fn large_cards(guests: &Guests) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for card in Card::all(guests)? {
        figures.push(Figure::new("large-card-memory", Unit::Mib, card.own_mib()?));
        for line in MONITOR_COMMANDS {
            let mut command = softhca();
            command
                .arg("monitor")
                .arg(&card.monitor)
                .args(line.split(' '));
            let milliseconds = time(command)?.as_secs_f64() * 1e3;
            figures.push(Figure::new(
                format!("monitor {line}"),
                Unit::Milliseconds,
                milliseconds,
            ));
        }
    }
    Ok(figures)
}

/// How long a card takes to listen, and a lab of two nodes to run an empty script and end.
pub fn start_up(pairing: Pairing, cold: bool) -> Result<Vec<Figure>> {
    let folder = tempfile::tempdir()?;
    let lab = |name, options: &[&str]| {
        let mut command = softhca();
        command
            .current_dir(folder.path())
            .args(["lab", "--run", "empty.sh"]);
        command
            .args(["--nodes", &[pairing.name(); 2].join(",")])
            .args(options);
        time(command).map(|taken| Figure::new(name, Unit::Seconds, taken.as_secs_f64()))
    };
    fs::write(folder.path().join("empty.sh"), "true\n")?;
    let mut figures = vec![lab("start-lab-warm", &[])?];
    if cold {
        figures.push(lab("start-lab-cold", &["--cache", "cache"])?);
    }
    if pairing != Pairing::Rxe {
        let mut command = softhca();
        command.env_remove("RUST_BACKTRACE");
        let start = Instant::now();
        let _card = Served::start_with(
            command,
            folder.path(),
            "card",
            &format!("--model {}", pairing.name()),
        );
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        figures.push(Figure::new("start-serve", Unit::Milliseconds, milliseconds));
    }
    Ok(figures)
}
