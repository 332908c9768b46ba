//! `softhca lab`: boots guests, and runs a script or a shell on each.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use softhca_lab::{
    Accelerator, Bench, Ethernet, KernelChoice, Lab, NodeKind, Outcome, Script, Sources, Wait, Wire,
};
use strum::VariantNames;

use crate::cache::CacheArgs;
use crate::subnet::ManagerArgs;

const SCRIPT_HELP: &str = "\
A script finds NODE (its number, from 0), NODE_COUNT, NODES and PEERS (host names), MODEL, DEVICE,
GID_INDEX and BOOT in its environment. `barrier` waits for the other nodes. `pair COMMAND...` runs a
tool as the server on node0 and as its client on node1.

Examples:
  softhca lab --nodes mthca,qib
  echo 'pair ib_write_bw' | softhca lab --run -
  softhca lab --package qperf --share . --timeout 300 --run test.sh";

/// The arguments of `softhca lab`.
#[derive(clap::Args)]
#[command(after_help = SCRIPT_HELP)]
pub struct Args {
    /// Each node's device: mthca, qib, or rxe (Linux's Soft-RoCE)
    #[arg(long, value_name = "LIST", default_value = "mthca,mthca")]
    nodes: NodeList,
    /// Run this script on every node (- reads it from standard input), instead of shells
    #[arg(long, value_name = "SCRIPT")]
    run: Option<PathBuf>,
    /// Fail with status 124 if the nodes run for longer than this
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Start the script or shell once the guest has booted, the driver is loaded, or the port is INIT or ACTIVE
    #[arg(long, value_name = "STAGE", default_value = "active", ignore_case = true, value_parser = one_of::<Wait>())]
    wait: Wait,
    #[command(flatten)]
    manager: ManagerArgs,
    /// Mount this folder as /share on every node, writable, and start there
    #[arg(long, value_name = "DIR")]
    share: Option<PathBuf>,
    /// Add a Debian package to the guest
    #[arg(long = "package", value_name = "NAME")]
    packages: Vec<String>,
    /// Add words to the kernel's command line, such as ib_mthca.msi_x=0
    #[arg(long, value_name = "WORDS")]
    append: Vec<String>,
    /// Each node's processors
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    cpus: u8,
    /// Each node's RAM, such as 512M or 2G
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = mebibytes)]
    memory: u32,
    /// Join the nodes' eth0 inside the lab's process, or by a tap bridge [default: hub, unless rxe meets cards]
    #[arg(long, value_name = "KIND", ignore_case = true, value_parser = one_of::<Ethernet>())]
    ethernet: Option<Ethernet>,
    /// The IP version of the RoCEv2 packets to and from rxe nodes
    #[arg(long, value_name = "VERSION", default_value = "ipv4", ignore_case = true, value_parser = one_of::<Wire>())]
    wire: Wire,
    /// Use the `softhca serve` that already listens here, in place of a new one; once for each node
    #[arg(long, value_name = "SOCKET", conflicts_with_all = ["serve_arguments", "sm", "pkeys"])]
    attach: Vec<PathBuf>,
    /// Pass an argument to each card's `softhca serve`
    #[arg(long = "serve-arg", value_name = "ARG", allow_hyphen_values = true)]
    serve_arguments: Vec<OsString>,
    /// Pass an argument to each node's QEMU
    #[arg(long = "qemu-arg", value_name = "ARG", allow_hyphen_values = true)]
    qemu_arguments: Vec<OsString>,
    /// Only fill the cache, and print where QEMU, the kernel and the guest are
    #[arg(long, conflicts_with = "run")]
    prepare: bool,
    #[command(flatten)]
    driver: DriverArgs,
    #[command(flatten)]
    sources: SourceArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Driver development")]
struct DriverArgs {
    /// Use this .ko file in place of the kernel's module of that name
    #[arg(long = "module", value_name = "FILE")]
    modules: Vec<PathBuf>,
    /// Hold a node until a debugger connects, and print the command for that [default: node 0]
    #[arg(long, value_name = "NODE", num_args = 0..=1, default_missing_value = "0")]
    gdb: Option<usize>,
    /// Put the cards behind an IOMMU, so that DMA through a stale mapping is a violation
    #[arg(long)]
    iommu: bool,
    /// Let guests run `hotplug remove` and `hotplug add`; the cards then have INTx but no MSI-X
    #[arg(long, conflicts_with = "attach")]
    hotplug: bool,
    /// Fail at the driver's first violation
    #[arg(long, conflicts_with = "attach")]
    strict: bool,
    /// Trace every card from the start [default: everything but registers]
    #[arg(long, value_name = "CATEGORIES", num_args = 0..=1, conflicts_with = "attach")]
    trace: Option<Option<String>>,
    /// Arm a fault on every card, written as for the monitor: --fault 'loss --rate 1%'
    #[arg(long, conflicts_with = "attach")]
    fault: Vec<String>,
}

impl DriverArgs {
    /// Those that are meant for `serve`, for its command line.
    fn words(&self) -> impl Iterator<Item = OsString> {
        let strict = self.strict.then(|| "--strict".into());
        let trace = self.trace.as_ref().map(|categories| match categories {
            Some(categories) => format!("--trace={categories}"),
            None => "--trace".into(),
        });
        let faults = self.fault.iter().map(|fault| format!("--fault={fault}"));
        (strict.into_iter().chain(trace).chain(faults)).map(OsString::from)
    }
}

/// The arguments that say where a lab's parts come from.
#[derive(clap::Args)]
#[command(next_help_heading = "Where the parts come from")]
pub struct SourceArgs {
    /// One of Debian's kernels, a built tree, or a bzImage with lib/modules in a folder above it
    #[arg(long, value_name = "stable|backports|PATH", default_value = "stable")]
    kernel: KernelChoice,
    /// A QEMU with vfio-user-pci [default: the one on PATH if it has that, or else Debian's]
    #[arg(long, value_name = "PATH")]
    qemu: Option<PathBuf>,
    /// A raw ext4 image to boot in place of the Debian guest; it is never written
    #[arg(long, value_name = "IMAGE")]
    rootfs: Option<PathBuf>,
    /// The Debian mirror to fetch from [default: the host's]
    #[arg(long, value_name = "URL")]
    mirror: Option<String>,
    #[command(flatten)]
    place: CacheArgs,
    /// How QEMU runs the guests [default: kvm if it can boot a kernel here]
    #[arg(long, value_name = "KIND", ignore_case = true, value_parser = one_of::<Accelerator>())]
    accel: Option<Accelerator>,
}

impl From<SourceArgs> for Sources {
    fn from(args: SourceArgs) -> Self {
        Self {
            cache: args.place.cache,
            mirror: args.mirror,
            qemu: args.qemu,
            kernel: args.kernel,
            rootfs: args.rootfs,
            accelerator: args.accel,
            ..Self::default()
        }
    }
}

/// Runs the lab, or only prepares it.
pub fn run(args: Args) -> Result<ExitCode> {
    let sources = Sources {
        packages: args.packages,
        modules: args.driver.modules.clone(),
        ..args.sources.into()
    };
    if args.prepare {
        let bench = Bench::provide(&sources)?;
        println!("qemu    {}", bench.qemu.display());
        println!("kernel  {}", bench.kernel.image.display());
        println!("rootfs  {}", bench.rootfs.display());
        return Ok(ExitCode::SUCCESS);
    }
    let managed = args.manager.settings()?.is_managed();
    conduct(&Lab {
        script: args.run.as_deref().map(Script::read).transpose()?,
        attached: args.attach,
        wait: match args.wait {
            Wait::Active if !managed => Wait::Init,
            wait => wait,
        },
        timeout: args.timeout.map(|s| Duration::from_secs(s.into())),
        share: args.share,
        ethernet: args.ethernet,
        wire: args.wire,
        iommu: args.driver.iommu,
        hotplug: args.driver.hotplug,
        debugged: args.driver.gdb,
        cpus: args.cpus,
        memory_mib: args.memory,
        kernel_words: args.append,
        serve_arguments: (args.manager.words().chain(args.driver.words()))
            .chain(args.serve_arguments)
            .collect(),
        qemu_arguments: args.qemu_arguments,
        ..Lab::new(sources, args.nodes.0)?
    })
}

/// Runs `lab`, and turns its outcome into our exit status.
pub fn conduct(lab: &Lab) -> Result<ExitCode> {
    Ok(match softhca_lab::run(lab)? {
        Outcome::Success => ExitCode::SUCCESS,
        Outcome::Failure { status, reason } => {
            log::error!("{reason}");
            ExitCode::from(status)
        }
    })
}

#[derive(Clone)]
struct NodeList(Vec<NodeKind>);

impl FromStr for NodeList {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let kind = |word: &str| {
            let known = NodeKind::VARIANTS.join(", ");
            word.parse()
                .map_err(|_| format!("name each node's device, one of {known}, as in mthca,qib"))
        };
        let words = list.split([',', ' ']).filter(|word| !word.is_empty());
        words.map(kind).collect::<Result<_, _>>().map(Self)
    }
}

/// Parses an enum by its variants' names, which `--help` then lists.
fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse::<T>())
}

/// Parses a size as QEMU's `-m` does: in MiB unless it says otherwise.
fn mebibytes(size: &str) -> Result<u32> {
    const LEAST: u32 = 256;
    let size = size.trim().to_ascii_uppercase();
    let size = size.trim_end_matches('B').trim_end_matches('I');
    let (number, unit) = match size.strip_suffix('G') {
        Some(number) => (number, 1024),
        None => (size.trim_end_matches('M'), 1),
    };
    let number = number.trim().parse::<u32>().ok();
    (number.and_then(|number| number.checked_mul(unit)))
        .filter(|&size| size >= LEAST)
        .with_context(|| format!("give a whole number of M or G, at least {LEAST}M"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_as_people_type_them() {
        for (typed, size) in [("512", 512), ("768m", 768), ("2G", 2048), ("1 GiB", 1024)] {
            assert_eq!(mebibytes(typed).unwrap(), size);
        }
        for typed in ["2", "1.5G", "lots", "4194304G"] {
            assert!(mebibytes(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn node_lists_as_people_type_them() {
        let NodeList(nodes) = "MTHCA, qib,".parse().unwrap();
        assert_eq!(nodes, [NodeKind::Mthca, NodeKind::Qib]);
        assert!("2".parse::<NodeList>().is_err());
    }
}
