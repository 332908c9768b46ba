//! One node's QEMU, and the threads that listen to its guest.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::net::{SendFlags, send};

use super::card::{self, Card};
use super::output::{self, Stream};
use super::qemu::Qemu;
use super::slot::{self, Slot};
use super::{Report, Reporter, Site, request};
use crate::{Child, attach};

/// What `guest/node.sh` writes to each output stream after the script, followed by its status.
const END_OF_SCRIPT: &str = "\x1esofthca exit ";
/// How the kernel begins the report of a crash, after the time stamp.
const CRASHES: &[&str] = &["] Oops", "] BUG: ", "] kernel BUG at ", "] Kernel panic - "];
/// QEMU says this of any card without an error interrupt, and nothing comes of it.
const HARMLESS: &str = "Could not enable error recovery";
/// How long a stopped node's last output may take to reach whoever reads ours.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
/// More than anyone pastes at once.
const MAX_TYPE_AHEAD: usize = 1 << 18;

pub(super) struct Node {
    machine: Child,
    control: UnixStream,
    keyboard: Option<SyncSender<u8>>,
    /// The threads that show the script's output.
    streams: Vec<JoinHandle<()>>,
}

impl Node {
    pub(super) fn start(site: &Site, card: Option<&Card>, reporter: Reporter) -> Result<Self> {
        let (lab, node) = (site.lab, reporter.node);
        let mut qemu = Qemu::new(site, node)?;
        if let Some(card) = card {
            qemu.command.args(attach::card(&card.socket)?);
        }

        let console = qemu.channel("console")?;
        qemu.command.args(["-serial", "chardev:console"]);
        let console = follow_kernel(console, reporter.clone());
        qemu.command.args(["-device", "virtio-serial-pci"]);
        let mut streams = Vec::new();
        let keyboard = if lab.script.is_some() {
            for (name, stream) in [("stdout", Stream::Stdout), ("stderr", Stream::Stderr)] {
                streams.push(follow_script(qemu.port(name)?, stream, reporter.clone()));
            }
            None
        } else {
            let shell = qemu.channel("shell")?;
            qemu.command.args(["-device", "virtconsole,chardev=shell"]);
            follow_shell(shell.try_clone()?, reporter.clone());
            Some(keyboard(shell))
        };
        let barrier = reporter.clone();
        request::serve(qemu.port("barrier")?, move |request| {
            barrier.send(Report::Barrier(request));
        });
        let monitor = card.and_then(|card| card.monitor.clone());
        request::serve(qemu.port("monitor")?, move |request| {
            let answer = card::ask(monitor.as_ref(), &request.words);
            request.answer(answer);
        });
        let mut slot = None;
        if let Some(card) = card.filter(|_| lab.hotplug) {
            slot = Some(Slot::new(qemu.channel("qmp")?, &card.socket)?);
            qemu.command.args(["-qmp", "chardev:qmp"]);
        }
        request::serve(qemu.port("hotplug")?, move |request| {
            let answer = slot::ask(slot.as_mut(), &request.words);
            request.answer(answer);
        });
        // The guest waits for this port, so it comes last.
        let control = qemu.port("control")?;
        follow_control(control.try_clone()?, reporter.clone());

        qemu.command.args(&lab.qemu_arguments);
        let mut machine = qemu.start()?;
        let messages = machine.0.stderr.take().context("QEMU has no stderr")?;
        thread::spawn(move || {
            let source = format!("{node} qemu");
            let wanted = |line: &String| !line.contains(HARMLESS);
            for line in output::lines(messages).filter(wanted) {
                Stream::Stderr.show(&source, &line);
            }
            let _ = console.join();
            reporter.send(Report::MachineEnded);
        });
        Ok(Self {
            machine,
            control,
            keyboard,
            streams,
        })
    }

    /// Gives the guest's init an order. A guest that does not listen cannot hold up the lab.
    pub(super) fn order(&self, order: &str) {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let _ = send(&self.control, format!("{order}\n").as_bytes(), flags);
    }

    /// Passes on what the user typed.
    pub(super) fn type_in(&self, key: u8) {
        if let Some(keyboard) = &self.keyboard {
            let _ = keyboard.try_send(key);
        }
    }
}

impl Drop for Node {
    /// The guest's disk is thrown away, so there is nothing for QEMU to finish.
    fn drop(&mut self) {
        let _ = self.machine.0.kill();
        // A script that is cut short may leave half a line, which may be the telling one.
        let killed = Instant::now();
        while killed.elapsed() < FLUSH_LIMIT && !self.streams.iter().all(JoinHandle::is_finished) {
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn follow_kernel(console: UnixStream, reporter: Reporter) -> JoinHandle<()> {
    let source = format!("{} kernel", reporter.node);
    output::follow(console, move |line| {
        Stream::Stderr.show(&source, &line);
        if CRASHES.iter().any(|crash| line.contains(crash)) {
            reporter.send(Report::Oops);
        }
    })
}

fn follow_script(port: UnixStream, stream: Stream, reporter: Reporter) -> JoinHandle<()> {
    let source = reporter.node.to_string();
    output::follow(port, move |line| match line.split_once(END_OF_SCRIPT) {
        None => stream.show(&source, &line),
        Some((unfinished, status)) => {
            if !unfinished.is_empty() {
                stream.show(&source, unfinished);
            }
            reporter.send(Report::StreamEnded(status.parse().unwrap_or(u8::MAX)));
        }
    })
}

fn follow_shell(mut shell: UnixStream, reporter: Reporter) {
    thread::spawn(move || {
        let mut chunk = [0; 4096];
        while let Ok(length @ 1..) = shell.read(&mut chunk) {
            reporter.send(Report::Shell(chunk[..length].to_vec()));
        }
    });
}

/// A queue for keys, so that a guest that takes none cannot keep the user from quitting.
fn keyboard(mut shell: UnixStream) -> SyncSender<u8> {
    let (keyboard, keys) = mpsc::sync_channel(MAX_TYPE_AHEAD);
    thread::spawn(move || keys.iter().try_for_each(|key| shell.write_all(&[key])));
    keyboard
}

fn follow_control(control: UnixStream, reporter: Reporter) {
    output::follow(control, move |line| {
        reporter.send(match line.split_once(' ').unwrap_or((&line, "")) {
            ("ready", _) => Report::Ready,
            ("left", _) => Report::Left,
            (_, reason) => Report::Failed(softhca_monitor::printable(reason)),
        });
    });
}
