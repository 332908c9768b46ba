//! `softhca serve`: one card, for a QEMU that someone else starts.

mod capture;
mod fair;
mod fault;
mod host;
mod listener;
mod monitor;
mod network;
mod slot;
mod subnet_view;
mod tap;
mod top;
mod trace;
mod urgency;
mod watchdog;

use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use softhca_card::{Card, Category};
use softhca_fabric::{Inbox, Port, Socket};
use softhca_lab::attach;
use softhca_monitor::{Answer, Format};
use softhca_pci::Server;
use softhca_wire::Guid;

use self::host::SharedHost;
use self::listener::SocketFile;
use self::slot::Slot;
use crate::sandbox::Sandbox;
use crate::subnet::SubnetArgs;

const DRIVER_WORK: &str = "Driver development";
/// The guest RAM in the printed arguments.
const SUGGESTED_MEMORY_MIB: u32 = 1024;

#[derive(Clone, Copy, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Model {
    /// Mellanox InfiniHost III Ex, for the ib_mthca driver
    Mthca,
    /// QLogic QLE7340, for the ib_qib driver
    Qib,
}

impl Model {
    /// ib_qib takes a GUID that starts with three zero bytes for an old format, and moves the next two.
    fn check_guid(self, guid: Guid) -> Result<()> {
        let is_moved = (1..=u64::from(u16::MAX)).contains(&(guid.0 >> 24));
        anyhow::ensure!(
            !(matches!(self, Self::Qib) && is_moved),
            "ib_qib would misread the GUID {guid}, which is the low half of --address; use another address"
        );
        Ok(())
    }

    fn build(self, guid: Guid) -> Box<dyn Card> {
        match self {
            Self::Mthca => Box::new(softhca_mthca::Mthca::new(guid)),
            Self::Qib => Box::new(softhca_qib::Qib::new(guid)),
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  softhca serve --model mthca --socket a.sock --monitor a.mon
  softhca serve --model qib --socket b.sock --strict --trace
  softhca serve --model mthca --socket c.sock --address 192.0.2.1 --peer 192.0.2.2")]
pub struct Args {
    /// The card to emulate
    #[arg(long, ignore_case = true)]
    model: Model,
    /// The vfio-user socket to create for QEMU
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// A socket to create for `softhca monitor`
    #[arg(long, value_name = "PATH")]
    monitor: Option<PathBuf>,
    /// The port's address for RoCEv2 [default: a free loopback address]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    #[command(flatten)]
    subnet: SubnetArgs,
    /// Offer only INTx, which also lets QEMU 11.1 unplug the card
    #[arg(long, help_heading = DRIVER_WORK)]
    no_msix: bool,
    /// Exit at the driver's first violation
    #[arg(long, help_heading = DRIVER_WORK)]
    strict: bool,
    /// Trace to standard error from the start [default: everything but registers]
    #[arg(long, value_name = "CATEGORIES", value_delimiter = ',', num_args = 0..=1, ignore_case = true, help_heading = DRIVER_WORK)]
    trace: Option<Vec<Category>>,
    /// Arm a fault, written as for the monitor: --fault 'loss --rate 1%'; may be repeated
    #[arg(long, help_heading = DRIVER_WORK)]
    fault: Vec<String>,
    /// Do without seccomp and Landlock, as a profiler that writes files must
    #[arg(long, help_heading = DRIVER_WORK)]
    no_sandbox: bool,
}

/// Starts a thread whose end, for whatever reason, ends the command.
fn spawn(
    name: &'static str,
    ended: &Sender<Result<()>>,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    let ended = ended.clone();
    let thread = move || {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        ended.send(outcome.unwrap_or_else(|_| {
            Err(anyhow!(
                "the {name} thread failed; this is a bug in softhca"
            ))
        }))
    };
    std::thread::Builder::new()
        .name(name.into())
        .spawn(thread)
        .context("cannot start a thread")?;
    Ok(())
}

pub fn run(args: Args) -> Result<()> {
    let options = args.subnet.options()?;
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let (socket_file, listener) = SocketFile::listen(&args.socket, "--socket")?;
    let monitor = args
        .monitor
        .map(|path| SocketFile::listen(&path, "--monitor"));
    let (monitor_file, monitor_listener) = monitor.transpose()?.unzip();
    let attachment = attach::arguments(socket_file.path(), SUGGESTED_MEMORY_MIB)?;
    let socket = Socket::bind(args.address)?;
    let (address, guid) = (socket.address(), Guid::of_address(socket.address()));
    args.model.check_guid(guid)?;
    let card = args.model.build(guid);
    let mut identity = card.identity();
    if args.no_msix {
        identity.msix.vectors = 0;
    }
    let (server, setup) = Server::new(listener, identity).context("cannot serve vfio-user")?;
    urgency::shorten_slice();
    // No other thread may exist yet, and opening the port can start the switch's.
    if !args.no_sandbox {
        let files = [&socket_file].into_iter().chain(&monitor_file);
        let sandbox = Sandbox {
            socket_files: files.map(SocketFile::path).collect(),
            spans_hosts: options.members.iter().any(|&member| member != address),
            has_routes: !(options.members.is_empty() && options.peers.is_empty()),
        };
        let gap = sandbox
            .enter()
            .context("cannot confine the card; if you trust its guest, give --no-sandbox")?;
        gap.inspect(|gap| log::info!("note: {gap}"));
    }
    let port = Port::open(socket.clone(), options)
        .with_context(|| format!("cannot join subnet {}", args.subnet.name))?;
    let host = SharedHost::new(card, identity, port)?;

    let (ended, first_end) = channel();
    for words in &args.fault {
        let request = fault::Request::from_words(words)?;
        host.step(|host| request.run(host))
            .with_context(|| format!("cannot arm --fault {words:?}"))?;
    }
    host.step(|host| host.watchdog.fatal = args.strict.then(|| ended.clone()));
    if let Some(categories) = args.trace {
        let selection = trace::Selection {
            categories,
            ..Default::default()
        };
        let trace =
            Answer::stream(host.step(|host| host.tracer.subscribe(&mut host.journal, selection)));
        spawn("trace", &ended, move || {
            Ok(trace.write(Format::Text, &mut std::io::stderr())?)
        })?;
    }
    spawn("signals", &ended, move || {
        signals.forever().next();
        Ok(())
    })?;
    let network_host = host.clone();
    spawn("network", &ended, move || {
        network::run(&network_host, Inbox::new(socket))
    })?;
    if let Some(listener) = monitor_listener {
        let commands = monitor::commands(&host, args.model.to_string());
        spawn("monitor", &ended, move || commands.serve(&listener))?;
    }
    let setup_host = host.clone();
    spawn("setup", &ended, move || {
        Ok(setup.run(Slot::new(setup_host))?)
    })?;
    let server = Arc::new(server);
    let (slot_host, slot_server) = (host.clone(), server.clone());
    spawn("vfio-user", &ended, move || {
        let mut slot = Slot::new(slot_host);
        loop {
            slot_server
                .serve_client(&mut slot)
                .context("cannot accept QEMU's connection")?;
        }
    })?;

    log::info!(
        "port {guid} at {address} is in subnet {}; add these arguments to QEMU:",
        args.subnet.name
    );
    println!("{}", attach::for_shell(&attachment));
    let outcome = first_end.recv()?;
    server.hang_up();
    // Under --strict, the last packets are the ones that matter.
    if host.is_sound()
        && let Some(capture) = host.step(|host| host.tap.capture.take())
    {
        return outcome.and(capture.finish().map(drop).map_err(Into::into));
    }
    outcome
}
