//! One node's QEMU, and the threads that listen to its guest.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::net::{SendFlags, send};

use super::bridge::Bridge;
use super::card::{self, Card};
use super::hub::Hub;
use super::output::{self, Stream};
use super::workspace::Workspace;
use super::{NodeId, Report, Reporter, request, settings};
use crate::boot::{self, Writes};
use crate::{Bench, Child, Lab, attach};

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

pub(super) enum Network {
    Hub(Hub),
    Bridge(Bridge),
}

pub(super) struct Node {
    machine: Child,
    control: UnixStream,
    keyboard: Option<SyncSender<u8>>,
    /// The threads that show the script's output.
    streams: Vec<JoinHandle<()>>,
}

impl Node {
    pub(super) fn start(
        lab: &Lab,
        bench: &Bench,
        workspace: &Workspace,
        network: &Network,
        card: Option<&Card>,
        reporter: Reporter,
    ) -> Result<Self> {
        let node = reporter.node;
        let mut qemu = Qemu::on(network, bench, node)?;
        qemu.add_machine(lab, bench, workspace, node)?;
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

/// A QEMU command line in the making, with the descriptors that it names.
struct Qemu {
    command: Command,
    descriptors: Vec<OwnedFd>,
}

impl Qemu {
    fn on(network: &Network, bench: &Bench, node: NodeId) -> Result<Self> {
        let (mut command, backend, descriptors) = match network {
            Network::Hub(hub) => {
                let cable = hub.connect(node.mac())?;
                let backend = format!("dgram,local.type=fd,local.str={}", cable.as_raw_fd());
                (Command::new(&bench.qemu), backend, vec![cable])
            }
            Network::Bridge(bridge) => {
                let backend = format!("tap,ifname={node},script=no,downscript=no");
                (bridge.command(&bench.qemu), backend, Vec::new())
            }
        };
        let mac = node.mac().map(|byte| format!("{byte:02x}")).join(":");
        command.args(["-netdev", &format!("{backend},id=ethernet"), "-device"]);
        command.arg(format!("virtio-net-pci,netdev=ethernet,romfile=,mac={mac}"));
        Ok(Self {
            command,
            descriptors,
        })
    }

    fn add_machine(
        &mut self,
        lab: &Lab,
        bench: &Bench,
        workspace: &Workspace,
        node: NodeId,
    ) -> Result<()> {
        let initramfs = workspace.file(node, "initramfs");
        let files = settings::files(lab, node)?;
        self.command
            .args(["-name", &format!("{node},process=qemu-{node}")])
            .args(bench.accelerator.bare_machine())
            .args(attach::machine(lab.memory_mib))
            .args(["-smp", &lab.cpus.to_string()])
            .args(bench.guest(&initramfs, &files, Writes::Discarded, &lab.kernel_words)?);
        if let Some(share) = &lab.share {
            (self.command).args(boot::folder("share", "", &share.canonicalize()?));
        }
        Ok(())
    }

    /// Adds a character device, and gives our end of it.
    fn channel(&mut self, name: &str) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let device = format!("socket,id={name},fd={}", theirs.as_raw_fd());
        self.command.args(["-chardev", &device]);
        self.descriptors.push(theirs.into());
        Ok(ours)
    }

    /// Adds a port that the guest knows as `/run/lab/port/NAME`.
    fn port(&mut self, name: &str) -> Result<UnixStream> {
        let device = format!("virtserialport,chardev={name},name={name}");
        self.command.args(["-device", &device]);
        self.channel(name)
    }

    fn start(mut self) -> Result<Child> {
        self.command.stdin(Stdio::null()).stdout(Stdio::null());
        Child::spawn_with(self.command.stderr(Stdio::piped()), self.descriptors)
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
            (_, reason) => Report::Failed(output::printable(reason)),
        });
    });
}
