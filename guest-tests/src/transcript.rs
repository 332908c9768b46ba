//! What a finished command printed.

use std::fmt;
use std::io::{self, Read};
use std::process::{Command, ExitStatus, Stdio};

/// A finished command: how it ended, and its two output streams as a terminal would mix them.
pub struct Transcript {
    /// How the command ended.
    pub status: ExitStatus,
    /// Standard output and standard error together.
    pub text: String,
    command: String,
}

impl Transcript {
    /// Runs `command` to its end, without input.
    pub fn of(mut command: Command) -> Self {
        let description = format!("{command:?}");
        let (mut reader, writer) = io::pipe().expect("a pipe");
        let mut child = command
            .stdin(Stdio::null())
            .stdout(writer.try_clone().expect("a second end of the pipe"))
            .stderr(writer)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        // The pipe reaches its end only once our own copies of the writing end are closed.
        drop(command);
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).expect("readable output");
        Self {
            status: child.wait().expect("an exit status"),
            text: String::from_utf8_lossy(&bytes).into_owned(),
            command: description,
        }
    }

    /// Fails the test unless the command succeeded.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// Fails the test if the command succeeded.
    #[track_caller]
    pub fn assert_failure(&self) -> &Self {
        assert!(!self.status.success(), "expected a failure of {self}");
        self
    }

    /// Fails the test unless the command printed `wanted`.
    #[track_caller]
    pub fn assert_contains(&self, wanted: &str) -> &Self {
        assert!(self.text.contains(wanted), "no {wanted:?} from {self}");
        self
    }
}

impl fmt::Display for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}\n{}", self.command, self.text, self.status)
    }
}
