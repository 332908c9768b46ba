//! Decides when scripts start, and when and how the lab ends.

use std::sync::mpsc::{Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;
use signal_hook::consts::SIGWINCH;

use super::barrier::{Barrier, Release};
use super::node::Node;
use super::request::Request;
use super::terminal::Terminal;
use super::{Event, NodeId, Outcome, Report};
use crate::Lab;

/// After a failure, the time for the other nodes and a crashing kernel to have their say.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// The time for each node to boot, even on a crowded host.
const BOOT_LIMIT: Duration = Duration::from_secs(150);

/// The lab's status when a node, rather than its script, has failed.
const BROKEN: u8 = 1;
/// The status that `timeout` gives.
const TIMED_OUT: u8 = 124;

#[derive(Clone, Default)]
struct Progress {
    /// How often the node has become ready.
    boots: u32,
    /// How many of the script's two output streams are complete.
    ended_streams: u8,
    /// Whether QEMU has gone.
    off: bool,
}

impl Progress {
    fn is_done(&self) -> bool {
        self.off || self.ended_streams >= 2
    }
}

pub(super) struct Supervisor<'a> {
    lab: &'a Lab,
    nodes: &'a [Node],
    events: SyncSender<Event>,
    progress: Vec<Progress>,
    barrier: Barrier<Request>,
    terminal: Option<Terminal<'a>>,
    switched_on: Instant,
    /// How the lab will end, and when at the latest.
    ending: Option<(Outcome, Instant)>,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(lab: &'a Lab, nodes: &'a [Node], events: SyncSender<Event>) -> Self {
        Self {
            lab,
            nodes,
            events,
            progress: vec![Progress::default(); nodes.len()],
            barrier: Barrier::new(nodes.len()),
            terminal: None,
            switched_on: Instant::now(),
            ending: None,
        }
    }

    pub(super) fn run(mut self, queue: Receiver<Event>) -> Result<Outcome> {
        while !self.progress.iter().all(Progress::is_done) {
            let left = self.time_left();
            if left.is_zero() {
                self.time_out();
                break;
            }
            match queue.recv_timeout(left) {
                Ok(Event::Node(node, report)) => self.hear(node, report)?,
                Ok(Event::Keys(keys)) => self.with_terminal(|terminal| terminal.keys(&keys)),
                Ok(Event::Signal(SIGWINCH)) => self.with_terminal(Terminal::resize),
                Ok(Event::Signal(signal)) => {
                    self.fail(128 + signal as u8, "interrupted".into());
                    break;
                }
                Err(_) => {}
            }
            if self.terminal.as_ref().is_some_and(Terminal::is_closed) {
                break;
            }
        }
        Ok(self.ending.map_or(Outcome::Success, |(outcome, _)| outcome))
    }

    fn hear(&mut self, node: NodeId, report: Report) -> Result<()> {
        let has_shells = self.terminal.is_some();
        match report {
            Report::Ready => self.start(node)?,
            Report::Failed(reason) => self.fail(BROKEN, format!("{node}: {reason}")),
            // At a shell the user has seen it, and may want to look around.
            Report::Oops | Report::CardEnded if has_shells => {}
            Report::Oops => {
                self.fail(BROKEN, format!("{node}'s kernel crashed"));
            }
            Report::CardEnded => self.fail(BROKEN, format!("{node}'s card exited")),
            Report::StreamEnded(status) => self.end_stream(node, status),
            Report::Barrier(request) => release(self.barrier.arrive(node, request)),
            Report::Shell(bytes) => self.with_terminal(|terminal| terminal.output(node, &bytes)),
            Report::Left => self.with_terminal(|terminal| terminal.leave(node)),
            Report::MachineEnded => {
                if !has_shells && !self.progress[node.0].is_done() {
                    self.fail(BROKEN, format!("{node}'s QEMU exited early"));
                }
                self.progress[node.0].off = true;
                self.with_terminal(|terminal| terminal.leave(node));
            }
        }
        Ok(())
    }

    /// Starts the scripts or shells once every node is ready, or one again after its reboot.
    fn start(&mut self, node: NodeId) -> Result<()> {
        let rebooted = self.all_booted();
        self.progress[node.0].boots = self.progress[node.0].boots.saturating_add(1);
        if !self.all_booted() {
            return Ok(());
        }
        if !rebooted {
            let elapsed = self.switched_on.elapsed().as_secs_f32();
            log::info!("the nodes are ready after {elapsed:.1} s");
            if self.lab.script.is_none() {
                self.terminal = Some(Terminal::open(self.nodes, self.events.clone())?);
            }
        }
        self.with_terminal(Terminal::resize);
        for (index, progress) in self.progress.iter().enumerate() {
            if !rebooted || index == node.0 {
                self.nodes[index].order(&format!("start {}", progress.boots));
            }
        }
        Ok(())
    }

    fn end_stream(&mut self, node: NodeId, status: u8) {
        let progress = &mut self.progress[node.0];
        progress.ended_streams = progress.ended_streams.saturating_add(1);
        if status != 0 {
            let reason = format!("the script failed on {node} with status {status}");
            self.fail(status, reason);
        }
        release(self.barrier.finish(node));
    }

    fn all_booted(&self) -> bool {
        self.progress.iter().all(|progress| progress.boots > 0)
    }

    fn time_left(&self) -> Duration {
        if let Some((_, end)) = &self.ending {
            return end.saturating_duration_since(Instant::now());
        }
        let booting = !self.all_booted() && self.lab.debugged.is_none();
        let boot = booting.then_some(BOOT_LIMIT * self.nodes.len() as u32);
        let limit = boot.into_iter().chain(self.lab.timeout).min();
        limit.map_or(Duration::MAX, |l| {
            l.saturating_sub(self.switched_on.elapsed())
        })
    }

    fn time_out(&mut self) {
        let booted = self.all_booted();
        let late = |progress: &Progress| !progress.is_done() && (booted || progress.boots == 0);
        let names: Vec<_> = (self.progress.iter().enumerate())
            .filter(|(_, progress)| late(progress))
            .map(|(index, _)| NodeId(index).to_string())
            .collect();
        let reason = format!(
            "timed out after {} s, with {} still {}",
            self.switched_on.elapsed().as_secs(),
            names.join(", "),
            if booted { "running" } else { "starting" }
        );
        self.fail(TIMED_OUT, reason);
    }

    /// Ends the lab shortly. Only the first failure counts: it is likely the cause of the others.
    fn fail(&mut self, status: u8, reason: String) {
        let failure = Outcome::Failure { status, reason };
        (self.ending).get_or_insert((failure, Instant::now() + LAST_WORDS));
    }

    fn with_terminal(&mut self, action: impl FnOnce(&mut Terminal<'a>)) {
        if let Some(terminal) = &mut self.terminal {
            action(terminal);
        }
    }
}

fn release(released: Vec<Release<Request>>) {
    for (request, verdict) in released {
        let in_vain = |gone| format!("barrier: {gone}'s script ended without reaching it");
        request.answer(verdict.map(|()| String::new()).map_err(in_vain));
    }
}
