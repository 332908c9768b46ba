//! `softhca demo`: a short lab run with a built-in script.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use softhca_lab::{Lab, NodeKind, Script};

use crate::lab::{SourceArgs, conduct};

/// Many times what the demo needs, even on a slow host.
const TIMEOUT: Duration = Duration::from_secs(600);

/// The arguments of `softhca demo`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: SourceArgs,
}

/// Measures RDMA between two mthca guests with the stock tools.
pub fn run(args: Args) -> Result<ExitCode> {
    let sources = args.sources.with_packages(Vec::new());
    conduct(&Lab {
        script: Some(Script::new(include_bytes!("demo/traffic.sh"))?),
        timeout: Some(TIMEOUT),
        ..Lab::new(sources, vec![NodeKind::Mthca; 2])?
    })
}
