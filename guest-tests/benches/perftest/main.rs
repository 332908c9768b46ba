//! Measures each card beside Soft-RoCE and the host's UDP ceiling, in one run.

mod ceiling;
mod figures;
mod guests;
mod host;
mod perftest;
mod probes;
mod sweep;
mod targets;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;

use figures::{Figure, Samples, Table, rounded};
use guests::{Guests, Pairing};
use probes::{Part, Probe};
use targets::Verdicts;

const START_UP: &str = "start-up";
/// perftest now and then fails to calibrate its clock, and Soft-RoCE does not survive every job.
const ATTEMPTS: usize = 2;

/// Measures between two guests, and prints Markdown tables of medians, ranges and targets.
#[derive(Parser)]
#[command(bin_name = "cargo bench -p softhca-guest-tests --")]
struct Options {
    /// Measure only what has one of these in its name, such as write-bw-64k, lat or sweep
    rows: Vec<String>,
    /// The cards to measure
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "mthca,qib,qib-to-mthca,rxe"
    )]
    cards: Vec<Pairing>,
    /// How often to boot each card and measure the main table
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// How long each bandwidth or rate is measured for
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=60))]
    seconds: u32,
    /// Draw the sweep in this SVG file, named from the top of the repository
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn selects(&self, name: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|part| name.contains(part))
    }
}

struct Run {
    start: Instant,
    tables: BTreeMap<Part, Table>,
    failures: Vec<String>,
}

impl Run {
    fn record(&mut self, part: Part, pairing: Pairing, figures: Vec<Figure>) {
        for figure in figures {
            let (seconds, value) = (self.start.elapsed().as_secs(), rounded(figure.value));
            let (card, unit) = (pairing.name(), figure.unit.symbol());
            eprintln!("{seconds:4} s  {card}: {} {value} {unit}", figure.name);
            self.tables.entry(part).or_default().add(pairing, figure);
        }
    }

    /// Runs probes in one lab, which is replaced whenever one of them fails.
    fn measure<'a>(
        &mut self,
        pairing: Pairing,
        probes: impl Iterator<Item = &'a Probe>,
    ) -> Result<()> {
        let mut running = None;
        'probes: for probe in probes.filter(|probe| probe.pairings.contains(&pairing)) {
            let name = format!("{} on {}", probe.name, pairing.name());
            for _ in 0..ATTEMPTS {
                let mut guests = running.take().map_or_else(|| Guests::boot(pairing), Ok)?;
                match (probe.measure)(&mut guests) {
                    Ok(figures) => {
                        self.record(probe.part, pairing, figures);
                        running = Some(guests);
                        continue 'probes;
                    }
                    Err(error) => eprintln!("{name}: {error:#}"),
                }
            }
            self.failures.push(name);
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut probes = probes::all(options.seconds);
    let names: Vec<_> = probes.iter().map(|probe| probe.name.clone()).collect();
    probes.retain(|probe| options.selects(&probe.name));
    ensure!(
        !probes.is_empty() || options.selects(START_UP),
        "no row matches; there are {}, {START_UP}",
        names.join(", ")
    );

    let mut run = Run {
        start: Instant::now(),
        tables: BTreeMap::new(),
        failures: Vec::new(),
    };
    let mut ceiling = Samples::default();
    // The cards take turns, so that a host that drifts affects them all alike.
    for repeat in 1..=options.repeats {
        let is_last = repeat == options.repeats;
        ceiling.add(ceiling::measure()?);
        for &pairing in &options.cards {
            let due = probes
                .iter()
                .filter(|probe| is_last || probe.part == Part::Main);
            run.measure(pairing, due)?;
        }
    }
    for &pairing in &options.cards {
        if options.selects(START_UP) && pairing != Pairing::QibToMthca {
            match host::start_up(pairing, pairing == Pairing::Mthca) {
                Ok(figures) => run.record(Part::Scale, pairing, figures),
                Err(error) => run.failures.push(format!("{START_UP}: {error:#}")),
            }
        }
    }

    run.tables.values().for_each(|table| println!("{table}"));
    println!("UDP ceiling: {ceiling} MiB/s.\n");
    print!("{}", Verdicts::new(&run.tables, ceiling.median()));
    if let Some((path, table)) = options.plot.zip(run.tables.get(&Part::Sweep)) {
        sweep::plot(
            table,
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path),
        )?;
    }
    ensure!(
        run.failures.is_empty(),
        "no figure for {}",
        run.failures.join(", ")
    );
    Ok(())
}
