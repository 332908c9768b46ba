//! How stock perftest is asked for a figure.

use anyhow::{Context, Result};

use crate::guests::Guests;

/// Such as `64k`, or `4097` for a size that is no whole number of any unit.
pub fn size_name(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{}m", bytes >> 20),
        10.. => format!("{}k", bytes >> 10),
        _ => bytes.to_string(),
    }
}

/// A figure from perftest's line of results. It is zero if the tool could not calibrate its clock.
fn column(lines: &[String], index: usize) -> Result<f64> {
    let numbers = |line: &String| {
        line.split_whitespace()
            .map(|word| word.parse().ok())
            .collect()
    };
    let mut results = lines.iter().filter_map::<Vec<f64>, _>(numbers);
    let figure = results.find_map(|numbers| numbers.get(index).copied());
    figure
        .filter(|figure| figure.is_normal())
        .with_context(|| format!("perftest gave no figure: {lines:#?}"))
}

pub struct Throughput {
    pub mib_per_second: f64,
    pub messages_per_second: f64,
}

/// Runs a job that has an `ib_*_bw` in it.
pub fn throughput(guests: &mut Guests, job: &str) -> Result<Throughput> {
    let output = guests.run(job)?;
    // A sender of unreliable messages counts those that were lost too.
    let is_unreliable = job.contains("--connection U");
    let lines = if is_unreliable {
        output.server
    } else {
        output.client
    };
    Ok(Throughput {
        mib_per_second: column(&lines, 3)?,
        messages_per_second: column(&lines, 4)? * 1e6,
    })
}

/// In microseconds.
pub struct Latency {
    pub typical: f64,
    pub percentile_99: f64,
}

/// Runs a job that has an `ib_*_lat` in it.
pub fn latency(guests: &mut Guests, job: &str) -> Result<Latency> {
    let lines = guests.run(job)?.client;
    Ok(Latency {
        typical: column(&lines, 4)?,
        percentile_99: column(&lines, 7)?,
    })
}
