//! A `softhca serve` that a test starts by itself.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use rustix::process::{Signal, kill_process};
use softhca_lab::Child;

use crate::{Transcript, softhca};

/// A running card, which is killed on drop.
pub struct Served {
    pub process: Child,
    pub socket: PathBuf,
    pub monitor: PathBuf,
    /// Its warnings, errors and trace, a line at a time.
    pub log: Receiver<String>,
}

impl Served {
    /// Adds `serve` and `options` to a command that runs `softhca`. The card's sockets are `name`
    /// and `name.monitor` in `folder`, and the cards of one folder make up a subnet.
    pub fn command(mut softhca: Command, folder: &Path, name: &str, options: &str) -> Command {
        let subnet = folder
            .file_name()
            .expect("a named folder")
            .to_string_lossy();
        softhca.args(["serve", "--subnet", &format!("test{subnet}")]);
        softhca.args(["--socket", name, "--monitor", &format!("{name}.monitor")]);
        softhca.args(options.split_whitespace());
        softhca.current_dir(folder).env("RUST_LOG", "warn");
        softhca
    }

    pub fn start(folder: &Path, name: &str, options: &str) -> Self {
        Self::start_with(softhca(), folder, name, options)
    }

    /// Returns once the card listens, which it shows by printing QEMU's arguments.
    pub fn start_with(softhca: Command, folder: &Path, name: &str, options: &str) -> Self {
        let [(printed, stdout), (logged, stderr)] = [(); 2].map(|()| io::pipe().expect("a pipe"));
        let process = Child::spawn(
            Self::command(softhca, folder, name, options)
                .stdout(stdout)
                .stderr(stderr),
        );
        let (sender, log) = channel();
        let messages = BufReader::new(logged).lines().map_while(Result::ok);
        thread::spawn(move || messages.for_each(|line| _ = sender.send(line)));
        let mut arguments = BufReader::new(printed).lines().map_while(Result::ok);
        let listens = arguments.any(|line| line.contains("vfio-user"));
        assert!(listens, "{name} did not start: {:?}", Vec::from_iter(log));
        thread::spawn(|| arguments.count());
        let (socket, monitor) = (folder.join(name), folder.join(format!("{name}.monitor")));
        Self {
            process: process.expect("serve started"),
            socket,
            monitor,
            log,
        }
    }

    /// `softhca monitor` for this card, without a command.
    pub fn client(&self) -> Command {
        let mut command = softhca();
        command.arg("monitor").arg(&self.monitor);
        command
    }

    /// Sends its process a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.process.pid(), signal).expect("a running card");
    }

    /// The value of one of the card's or the link's counters.
    pub fn counter(&self, name: &str) -> u64 {
        let all = self.ask("counters");
        let mut words = all.text.split_whitespace().skip_while(|word| *word != name);
        let value = words.nth(1).and_then(|value| value.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} from {all}"))
    }

    /// Runs a monitor command whose words are separated by single spaces.
    pub fn ask(&self, line: &str) -> Transcript {
        let mut command = self.client();
        command.args(line.split(' '));
        Transcript::of(command)
    }
}
