//! `verbs-check`: moves data between two RDMA ports, and checks every byte, the bytes around them,
//! and every completion and event against the InfiniBand specification.
//!
//! The stock tools verify no payload, which is why this exists. It runs in the guest, on the
//! guest's own libibverbs.

mod allowances;
mod batch;
pub mod bench;
mod cases;
mod connection;
mod link;
mod message;
mod plan;
mod quirks;
mod session;
mod stream;
mod verbs;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;

use cases::{Case, Lacking};
use link::{Link, PeerFailed};
use session::{Session, Side};
use verbs::Device;

/// Checks every byte and completion of RDMA traffic between two ports.
///
/// Start it without a host on one node, then with that node's name on another, or on the same.
/// The second chooses the cases and prints the results; both exit with the verdict.
#[derive(Parser)]
#[command(name = "verbs-check")]
struct Options {
    /// The node where the responder waits
    host: Option<String>,
    /// The TCP port on which the two ends meet
    #[arg(long, default_value_t = 18600)]
    port: u16,
    /// The RDMA device [default: the first]
    #[arg(long)]
    device: Option<String>,
    /// The entry of the port's GID table to use
    #[arg(long, value_name = "N", default_value_t = 0)]
    gid_index: u8,
    /// Run only the cases whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Leave out the cases whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// Decides the data, lengths, offsets and PSNs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Name each case that passes too, with its time
    #[arg(long)]
    verbose: bool,
    /// Print the names of the chosen cases, and exit
    #[arg(long)]
    list: bool,
    /// Spoil this byte of our memory after each transfer, to see the check fail
    #[arg(long, value_name = "OFFSET")]
    sabotage: Option<usize>,
}

impl Options {
    fn selects(&self, name: &str) -> bool {
        let matches = |texts: &[String]| texts.iter().any(|text| name.contains(text));
        (self.only.is_empty() || matches(&self.only)) && !matches(&self.skip)
    }
}

enum Verdict {
    Passed,
    Inapplicable(Lacking),
    Failed(String),
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("verbs-check: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Returns whether no case failed.
fn run(options: &Options) -> Result<bool> {
    let cases = cases::all();
    let names = cases.iter().map(|case| case.name.clone());
    let names: Vec<String> = names.filter(|name| options.selects(name)).collect();
    ensure!(!names.is_empty(), "no case matches; see --list");
    if options.list {
        println!("{}", names.join("\n"));
        return Ok(true);
    }

    let device = Device::open(options.device.as_deref())?;
    let (side, mut link) = Link::meet(options.host.as_deref(), options.port)?;
    let ours = (names, options.seed);
    let theirs = link.exchange(&ours)?;
    let (names, seed) = if side == Side::Requester {
        ours
    } else {
        theirs
    };
    let mut session = Session::open(device, options.gid_index, side, link)?;
    session.sabotage = options.sabotage;

    let report = |line: String| {
        if side == Side::Requester {
            println!("{line}");
        }
    };
    let (mut passed, mut inapplicable, mut failed) = (0, 0, 0);
    for case in cases.iter().filter(|case| names.contains(&case.name)) {
        let start = Instant::now();
        match run_case(&mut session, case, seed)? {
            Verdict::Passed => {
                passed += 1;
                if options.verbose {
                    report(format!(
                        "ok {} ({} ms)",
                        case.name,
                        start.elapsed().as_millis()
                    ));
                }
            }
            Verdict::Inapplicable(lacking) => {
                inapplicable += 1;
                report(format!("inapplicable {}: {lacking}", case.name));
            }
            Verdict::Failed(reason) => {
                failed += 1;
                report(format!("FAILED {}: {reason}", case.name));
            }
        }
    }
    let [from, to] = session.ends.0.each_ref().map(|end| &end.name);
    report(format!(
        "{from} to {to}, seed {seed}: {passed} passed, {inapplicable} inapplicable, {failed} failed"
    ));
    Ok(failed == 0)
}

fn run_case(session: &mut Session, case: &Case, seed: u64) -> Result<Verdict> {
    // A case does the same whichever others run with it.
    let mut hasher = DefaultHasher::new();
    (seed, &case.name).hash(&mut hasher);
    session.rng.seed(hasher.finish());

    let (mut verdict, mut ours, mut left_early) = (Verdict::Passed, None, false);
    match (case.body)(session).map_err(anyhow::Error::downcast) {
        Ok(()) => {}
        Err(Ok(lacking)) => verdict = Verdict::Inapplicable(lacking),
        Err(Err(error)) if error.is::<PeerFailed>() => left_early = true,
        Err(Err(error)) => ours = Some(format!("at the {:?}: {error:#}", session.side)),
    }
    let theirs = session.link.end_case(ours.clone())?;
    ensure!(
        !left_early || theirs.is_some(),
        "the ends fell out of step in {}",
        case.name
    );
    let reasons: Vec<String> = ours.into_iter().chain(theirs).collect();
    Ok(if reasons.is_empty() {
        verdict
    } else {
        Verdict::Failed(reasons.join("; "))
    })
}
