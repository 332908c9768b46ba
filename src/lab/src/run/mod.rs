//! One run of the lab.
//!
//! Threads read what the guests, the cards and the user send, and pass on [`Event`]s. The calling
//! thread starts every process and decides what each event means.

mod barrier;
mod bridge;
mod card;
mod hub;
mod network;
mod node;
mod output;
mod priority;
mod qemu;
mod request;
mod settings;
mod slot;
mod supervisor;
mod terminal;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, SyncSender};
use std::{fmt, thread};

use anyhow::{Result, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::workspace::Workspace;
use crate::{Bench, Lab, NodeKind};
use card::Card;
use network::Network;
use node::Node;
use supervisor::Supervisor;

/// How a lab ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every script succeeded, or the user left.
    Success,
    /// The first thing that went wrong.
    Failure {
        /// The status for the lab to exit with.
        status: u8,
        /// What happened, and on which node.
        reason: String,
    },
}

/// A node's position in `--nodes`. It displays as the node's host name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct NodeId(usize);

impl NodeId {
    fn all(lab: &Lab) -> impl Iterator<Item = Self> + Clone + use<> {
        (0..lab.nodes.len()).map(Self)
    }

    fn kind(self, lab: &Lab) -> NodeKind {
        lab.nodes[self.0]
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node{}", self.0)
    }
}

/// What a lab's cards and nodes are built on.
struct Site<'a> {
    lab: &'a Lab,
    bench: Bench,
    network: Network,
    workspace: Workspace,
    /// That of the guests.
    niceness: i32,
}

enum Event {
    Node(NodeId, Report),
    /// The user typed these bytes.
    Keys(Vec<u8>),
    Signal(i32),
}

/// What happened on a node.
enum Report {
    /// It has got as far as `--wait` asks.
    Ready,
    /// It cannot get that far.
    Failed(String),
    /// Its kernel has crashed.
    Oops,
    /// One of the script's two output streams is complete, and the script had this status.
    StreamEnded(u8),
    /// The script waits for the other nodes.
    Barrier(request::Request),
    /// The user's shell printed these bytes.
    Shell(Vec<u8>),
    /// The user's shell has ended.
    Left,
    MachineEnded,
    CardEnded,
}

/// Sends one node's reports. The queue is bounded, so a guest that floods it is made to wait.
#[derive(Clone)]
struct Reporter {
    node: NodeId,
    events: SyncSender<Event>,
}

impl Reporter {
    fn send(&self, report: Report) {
        let _ = self.events.send(Event::Node(self.node, report));
    }
}

/// Provides what `lab` needs, boots its nodes, and stops them all when they are done.
///
/// From the moment that the nodes start, SIGINT, SIGTERM and SIGHUP end the lab, not the process.
pub fn run(lab: &Lab) -> Result<Outcome> {
    lab.check()?;
    ensure!(
        lab.script.is_some() || io::stdin().is_terminal(),
        "the nodes' shells need a terminal; give a script with --run FILE, or --run - to pipe one in"
    );
    let bench = Bench::provide(&lab.sources)?;
    check_drivers(lab, &bench)?;

    let (events, queue) = mpsc::sync_channel(256);
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGWINCH])?;
    let sender = events.clone();
    thread::spawn(move || {
        signals
            .forever()
            .try_for_each(|s| sender.send(Event::Signal(s)))
    });

    // These are dropped in the reverse order: guests, then their cards, then the sockets' folder.
    let site = Site {
        lab,
        niceness: priority::niceness(lab),
        workspace: Workspace::create()?,
        network: Network::create(lab, &bench)?,
        bench,
    };
    let reporters = NodeId::all(lab).map(|node| Reporter {
        node,
        events: events.clone(),
    });
    let cards = (reporters.clone().zip(&lab.nodes))
        .map(|(reporter, kind)| {
            let start = || Card::start(&site, reporter);
            kind.is_card().then(start).transpose()
        })
        .collect::<Result<Vec<_>>>()?;
    log::info!(
        "booting {} on Linux {} under {}",
        words(lab.nodes.iter()).replace(' ', ", "),
        site.bench.kernel.release,
        site.bench.accelerator.to_string().to_uppercase()
    );
    let nodes = (reporters.zip(&cards))
        .map(|(reporter, card)| Node::start(&site, card.as_ref(), reporter))
        .collect::<Result<Vec<_>>>()?;
    Supervisor::new(lab, &nodes, events).run(queue)
}

/// `items` with spaces between them, as a shell takes a list.
fn words(items: impl Iterator<Item = impl ToString>) -> String {
    let words: Vec<_> = items.map(|item| item.to_string()).collect();
    words.join(" ")
}

fn check_drivers(lab: &Lab, bench: &Bench) -> Result<()> {
    let lacking = |kind: &&NodeKind| bench.kernel.lacks(kind.driver());
    let release = &bench.kernel.release;
    match lab.nodes.iter().find(lacking) {
        None => Ok(()),
        Some(NodeKind::Qib) => bail!(
            "Linux {release} has no ib_qib, which left the kernel in 6.17; use --kernel stable for qib nodes"
        ),
        Some(kind) => bail!(
            "Linux {release} has no {}; build it, or use --kernel stable",
            kind.driver()
        ),
    }
}
