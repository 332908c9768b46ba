//! `softhca doctor`: says what this host lacks.

use std::io::Write;
use std::process::ExitCode;
use std::{fs, io, thread};

use anyhow::{Context, Result};
use softhca_fabric::Socket;
use softhca_lab::Finding::{self, Fine, Limited, Missing};

use crate::cache::CacheArgs;
use crate::sandbox::Sandbox;

/// With less, flow control slows a card down.
const FULL_SPEED_BUFFER: u64 = 4 << 20;

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing, and uses no network. The status is 1 if anything is missing.

Example:
  softhca doctor && softhca demo"
)]
pub struct Args {
    #[command(flatten)]
    place: CacheArgs,
}

fn port() -> Result<Finding> {
    let address = Socket::bind(None)?.address();
    Ok(Fine(format!("RoCEv2's is free on {address}")))
}

fn buffers() -> Result<Finding> {
    let limit = fs::read_to_string("/proc/sys/net/core/rmem_max").ok();
    Ok(match limit.and_then(|limit| limit.trim().parse().ok()) {
        Some(FULL_SPEED_BUFFER..) => Fine("large enough for full speed".into()),
        _ => Limited(format!(
            "for full speed, run `sysctl net.core.rmem_max={FULL_SPEED_BUFFER}` as root"
        )),
    })
}

fn sandbox() -> Result<Finding> {
    // The confinement ends with the thread.
    let sandbox = Sandbox {
        spans_hosts: true,
        ..Sandbox::default()
    };
    let trial = thread::spawn(move || sandbox.enter()).join();
    let gap =
        (trial.ok().context("the trial failed")?).context("`serve` needs --no-sandbox here")?;
    Ok(gap.map_or(Fine("seccomp and Landlock".into()), |gap| {
        Limited(gap.into())
    }))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let card = [
        ("UDP port", port()),
        ("socket buffers", buffers()),
        ("sandbox", sandbox()),
    ];
    let lab = softhca_lab::examine_host(&args.place.folder()?);
    let mut status = ExitCode::SUCCESS;
    for (topic, finding) in card.into_iter().chain(lab) {
        let (verdict, text) = match finding.unwrap_or_else(|error| Missing(format!("{error:#}"))) {
            Fine(text) => ("ok", text),
            Limited(text) => ("limited", text),
            Missing(text) => {
                status = ExitCode::FAILURE;
                ("MISSING", text)
            }
        };
        writeln!(io::stdout(), "{verdict:8} {topic:15} {text}")?;
    }
    Ok(status)
}
