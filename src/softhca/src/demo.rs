//! `softhca demo`: two short lab runs with built-in scripts.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use softhca_lab::NodeKind::{self, Mthca, Qib};
use softhca_lab::{KernelChoice, Lab, Script, Sources};

use crate::lab::{SourceArgs, conduct};

/// Many times what the demo needs, even on a slow host.
const TIMEOUT: Duration = Duration::from_secs(600);

/// The arguments of `softhca demo`.
#[derive(clap::Args)]
#[command(
    after_help = "The first run fetches QEMU, a kernel and a guest from Debian into the cache.

Example:
  softhca demo"
)]
pub struct Args {
    #[command(flatten)]
    sources: SourceArgs,
}

/// Measures RDMA between two mthca guests with the stock tools, then looks into a qib card.
pub fn run(args: Args) -> Result<ExitCode> {
    let sources = Sources::from(args.sources);
    let act = |nodes: [NodeKind; 2], script: &[u8]| {
        conduct(&Lab {
            script: Some(Script::new(script)?),
            timeout: Some(TIMEOUT),
            ..Lab::new(sources.clone(), nodes.into())?
        })
    };
    let status = act([Mthca, Mthca], include_bytes!("demo/traffic.sh"))?;
    // Other kernels may well lack ib_qib.
    if status != ExitCode::SUCCESS || sources.kernel != KernelChoice::Stable {
        return Ok(status);
    }
    act([Mthca, Qib], include_bytes!("demo/sdma.sh"))
}
