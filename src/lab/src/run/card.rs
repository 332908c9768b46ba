//! The `softhca serve` process behind a node.

use std::io::{Cursor, ErrorKind};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use softhca_monitor::{Client, ClientError, Format};

use super::output::{self, Stream, quoted};
use super::request::Answer;
use super::{NodeId, Report, Reporter, Site};
use crate::Child;

const START_LIMIT: Duration = Duration::from_secs(60);
/// The monitor's commands that stream. A guest's port carries one whole answer at a time.
const ENDLESS: &[&str] = &["top", "trace"];
const LONGEST_ANSWER: usize = 64 << 20;

pub(super) struct Card {
    pub(super) socket: PathBuf,
    /// The monitor of a card that the lab serves.
    pub(super) monitor: Option<Client>,
    _process: Option<Child>,
}

impl Card {
    /// Starts a node's card, unless the user serves it, and waits until it listens.
    pub(super) fn start(site: &Site, reporter: Reporter) -> Result<Self> {
        let Site { lab, workspace, .. } = site;
        let node = reporter.node;
        if let Some(socket) = lab.attached.get(node.0) {
            return Ok(Self {
                socket: socket.clone(),
                monitor: None,
                _process: None,
            });
        }
        let socket = workspace.file(node, "card");
        let monitor = Client {
            path: workspace.file(node, "monitor"),
            format: Format::Text,
        };
        let mut command = site.network.command(&lab.softhca);
        command.args(["serve", "--model", &node.kind(lab).to_string()]);
        command.arg("--socket").arg(&socket);
        command.arg("--monitor").arg(&monitor.path);
        command.args(["--subnet", &workspace.name()]);
        if lab.is_mixed() {
            command.arg(format!("--address={}", node.wire_address(lab)));
            let peers = NodeId::all(lab).filter(|peer| !peer.kind(lab).is_card());
            command.args(peers.map(|peer| format!("--peer={}", peer.wire_address(lab))));
        }
        // QEMU 11.1 aborts as it frees a vfio-user device that has MSI-X.
        command.args(lab.hotplug.then_some("--no-msix"));
        command.args(&lab.serve_arguments);
        if std::env::var_os("RUST_LOG").is_none() {
            command.env("RUST_LOG", "warn");
        }
        command.stdin(Stdio::null());
        let mut process = Child::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;

        let log = process.0.stderr.take().context("the card has no log")?;
        let source = format!("{node} card");
        let log = output::follow(log, move |line| Stream::Stderr.show(&source, &line));
        // It prints QEMU's arguments once it listens.
        let arguments = process.0.stdout.take().context("the card has no output")?;
        let (printed, listening) = mpsc::sync_channel(1);
        thread::spawn(move || {
            output::lines(arguments).for_each(|_| _ = printed.try_send(()));
            let _ = log.join();
            drop(printed);
            reporter.send(Report::CardEnded);
        });
        if listening.recv_timeout(START_LIMIT).is_err() {
            bail!("{node}'s card did not start");
        }
        if lab.script.is_none() || lab.debugged.is_some() {
            log::info!("{node}'s card: softhca monitor {}", quoted(&monitor.path));
        }
        Ok(Self {
            socket,
            monitor: Some(monitor),
            _process: Some(process),
        })
    }
}

/// Runs a guest's `monitor` command.
pub(super) fn ask(monitor: Option<&Client>, command: &str) -> Answer {
    let monitor = monitor.ok_or("monitor: this node has no card that the lab serves")?;
    let command = if command.is_empty() { "help" } else { command };
    let words = shlex::split(&command.to_ascii_lowercase()).unwrap_or_default();
    let name = words.iter().find(|word| !word.starts_with('-'));
    let bounded = words
        .iter()
        .any(|word| word.starts_with("--count") || word.starts_with("--seconds"));
    if let Some(name) = name.filter(|name| ENDLESS.contains(&name.as_str()) && !bounded) {
        let path = quoted(&monitor.path);
        return Err(format!(
            "monitor: {name} never ends; give it a --count, or run `softhca monitor {path} {name}` on the host"
        ));
    }
    let mut reply = Cursor::new(vec![0; LONGEST_ANSWER].into_boxed_slice());
    monitor
        .run_line(command, &mut reply)
        .map_err(|error| match error {
            ClientError::Io(error) if error.kind() == ErrorKind::WriteZero => {
                format!(
                    "monitor: the answer exceeds {} MiB; ask for less, or run it on the host",
                    LONGEST_ANSWER >> 20
                )
            }
            _ => error.to_string(),
        })?;
    Ok(String::from_utf8_lossy(&reply.get_ref()[..reply.position() as usize]).into_owned())
}
