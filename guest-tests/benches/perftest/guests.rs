//! Two running guests that take jobs from the host, one after another.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use guest_tests::{Lab, executable};
use softhca_lab::Child;
use tempfile::TempDir;

/// The longest that any job takes is Soft-RoCE's 10,000 connections.
const JOB_LIMIT: Duration = Duration::from_secs(300);
const LAB_LIMIT_SECONDS: u32 = 3600;

/// What is measured against what. Each is a column of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Pairing {
    Mthca,
    Qib,
    QibToMthca,
    Rxe,
}

impl Pairing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mthca => "mthca",
            Self::Qib => "qib",
            Self::QibToMthca => "qib to mthca",
            Self::Rxe => "rxe",
        }
    }

    /// The server is node 0, and the client node 1.
    pub fn lab(self) -> Lab {
        match self {
            Self::Mthca => Lab::new("mthca,mthca"),
            Self::Qib => Lab::new("qib,qib"),
            Self::QibToMthca => Lab::new("mthca,qib"),
            Self::Rxe => Lab::new("rxe,rxe").arg("--ethernet").arg("tap"),
        }
    }
}

/// What each node has printed during a job.
#[derive(Debug, Default)]
pub struct Output {
    pub server: Vec<String>,
    pub client: Vec<String>,
    /// The lines of the lab itself, the kernels and the cards.
    others: Vec<String>,
}

pub struct Guests {
    pub lab: Child,
    lines: Receiver<String>,
    output: Output,
    jobs: u32,
    share: TempDir,
}

impl Guests {
    pub fn boot(pairing: Pairing) -> Result<Self> {
        let share = tempfile::tempdir()?;
        for program in ["verbs-bench", "cm-bench"] {
            fs::copy(executable(program), share.path().join(program))?;
        }
        let lab = pairing.lab().timeout(LAB_LIMIT_SECONDS);
        let mut command = lab.arg("--share").arg(share.path()).command("perftest.sh");
        // With it, a card loads its symbols when it starts.
        command.env_remove("RUST_BACKTRACE");
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?);
        let (sender, lines) = channel();
        let mut printed = BufReader::new(reader).lines().map_while(Result::ok);
        thread::spawn(move || printed.try_for_each(|line| sender.send(line)));
        let mut guests = Self {
            lab: Child::spawn(command.stderr(writer))?,
            lines,
            output: Output::default(),
            jobs: 0,
            share,
        };
        guests.run("true").map(|_| guests)
    }

    /// The host's name for `/share/<name>`.
    pub fn shared(&self, name: &str) -> PathBuf {
        self.share.path().join(name)
    }

    /// Has both nodes run a line of shell, which may use the functions of `perftest.sh`.
    pub fn start(&mut self, job: &str) -> Result<()> {
        // A guest must not see half of it.
        fs::write(self.shared("next"), job)?;
        fs::rename(
            self.shared("next"),
            self.shared(&format!("job{}", self.jobs)),
        )?;
        self.jobs += 1;
        Ok(())
    }

    /// Waits until both nodes have printed the line `wanted`.
    pub fn wait_for(&mut self, wanted: &str) -> Result<()> {
        let (deadline, output) = (Instant::now() + JOB_LIMIT, &mut self.output);
        let said = |lines: &[String]| lines.iter().any(|line| line == wanted);
        while !(said(&output.server) && said(&output.client)) {
            let patience = deadline.saturating_duration_since(Instant::now());
            let line = self.lines.recv_timeout(patience);
            let line = line.with_context(|| format!("the job did not end: {output:#?}"))?;
            let (list, text) = match line.split_once(' ') {
                Some(("[node0]", text)) => (&mut output.server, text),
                Some(("[node1]", text)) => (&mut output.client, text),
                _ => (&mut output.others, &*line),
            };
            list.push(text.into());
            if text
                .strip_prefix("job ended: ")
                .is_some_and(|status| status != "0")
            {
                bail!("the job failed: {output:#?}");
            }
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<Output> {
        self.wait_for("job ended: 0")?;
        Ok(std::mem::take(&mut self.output))
    }

    pub fn run(&mut self, job: &str) -> Result<Output> {
        self.start(job)?;
        self.finish()
    }
}
