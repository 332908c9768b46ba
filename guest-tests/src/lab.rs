//! One run of `softhca lab`.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::{Transcript, executable, script, softhca, take_turn};

/// Puts `checks.sh` and the checking programs in a folder that will be `/share`.
pub fn furnish(share: &Path) {
    fs::copy(script("checks.sh"), share.join("checks.sh")).expect("the checks");
    for program in ["verbs-check", "cm-check"] {
        fs::copy(executable(program), share.join(program)).expect(program);
    }
}

/// The line that a script writes to `/share/<name>`, or nothing once the folder has gone.
pub fn await_request(share: &Path, name: &str) -> Option<String> {
    while share.exists() {
        let text = fs::read_to_string(share.join(name)).unwrap_or_default();
        if let Some(line) = text.strip_suffix('\n') {
            return Some(line.into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    None
}

/// A description of a lab to boot.
#[must_use = "nothing boots until `run`"]
pub struct Lab {
    options: Vec<OsString>,
    timeout_seconds: u32,
    files: Vec<(String, String)>,
}

impl Lab {
    /// A lab of the given cards, written as for `--nodes`.
    pub fn new(nodes: &str) -> Self {
        Self {
            options: vec!["--nodes".into(), nodes.into()],
            timeout_seconds: 600,
            files: Vec::new(),
        }
    }

    /// Boots this kernel, written as for `--kernel`.
    pub fn kernel(self, kernel: &str) -> Self {
        self.arg("--kernel").arg(kernel)
    }

    /// Adds any other argument of `softhca lab`.
    pub fn arg(mut self, argument: impl Into<OsString>) -> Self {
        self.options.push(argument.into());
        self
    }

    /// Replaces the default bound of ten minutes.
    pub fn timeout(mut self, seconds: u32) -> Self {
        self.timeout_seconds = seconds;
        self
    }

    /// The command that runs `scripts/<name>` on every node, for a test that acts while the lab
    /// is up. Such a test holds a [`crate::Turn`].
    pub fn command(&self, name: &str) -> Command {
        let mut command = softhca();
        command.arg("lab").args(&self.options);
        command.args(["--timeout", &self.timeout_seconds.to_string()]);
        command.arg("--run").arg(script(name));
        command
    }

    /// Waits for a turn, then runs `scripts/<name>` on every node. The caller judges the result.
    pub fn run(&self, name: &str) -> Transcript {
        let _turn = take_turn();
        Transcript::of(self.command(name))
    }

    /// Gives [`Lab::check`]'s script the file `/share/<name>`.
    pub fn file(mut self, name: &str, contents: String) -> Self {
        self.files.push((name.into(), contents));
        self
    }

    /// Gives [`Lab::check`]'s script `scripts/<name>` to source, as `/share/<name>`.
    pub fn library(self, name: &str) -> Self {
        self.file(name, fs::read_to_string(script(name)).expect(name))
    }

    /// Runs a script that is built on `checks.sh`, with that and `verbs-check` in `/share`, and
    /// fails the test unless every check passes.
    #[track_caller]
    pub fn check(self, name: &str) -> Transcript {
        let share = tempfile::tempdir().expect("a temporary folder");
        self.check_in(share.path(), name)
    }

    /// [`Lab::check`] with `share` as `/share`, for a test that talks to its script through files.
    #[track_caller]
    pub fn check_in(self, share: &Path, name: &str) -> Transcript {
        furnish(share);
        for (name, contents) in &self.files {
            fs::write(share.join(name), contents).expect("room for a small file");
        }
        let transcript = self.arg("--share").arg(share).run(name);
        transcript
            .assert_success()
            .assert_contains("all checks passed");
        // `--nocapture` shows how long each check took.
        println!("{transcript}");
        transcript
    }
}
