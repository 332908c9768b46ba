//! The asking side. Each command has a connection of its own, whose end is the answer's end.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use crate::Format;
use crate::answer::NEW_PAGE;
use crate::commands::{COMPLETE, JSON, format_of};

/// How long a card may take to start its answer.
const PATIENCE: Duration = Duration::from_secs(10);
const INTERRUPT_CHECK: Duration = Duration::from_millis(100);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

/// Why a command got no answer.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "no monitor at {0:?} ({1}); give the path that `softhca serve --monitor` was given, as the same user"
    )]
    Connect(PathBuf, io::Error),
    #[error(
        "{0:?} does not answer; give the path of --monitor, not of --socket, and see that `softhca serve` is not stopped"
    )]
    Silent(PathBuf),
    #[error("a command cannot hold a line break or a NUL")]
    NotOneLine,
    #[error("cannot write to {0:?} ({1}); name a file in a folder that you can write to")]
    File(String, io::Error),
    /// The card's whole reply, in the format that was asked for.
    #[error("{}", .0.trim_end())]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A way to one card's monitor.
#[derive(Clone, Debug)]
pub struct Client {
    pub path: PathBuf,
    pub format: Format,
}

/// How an answer reaches its reader.
#[derive(Clone, Copy, Default)]
struct Manner<'a> {
    terminal: bool,
    /// Ends a stream when it is set.
    interrupted: Option<&'a AtomicBool>,
}

/// Opens the file that `capture start FILE` names. The card's process is not allowed to.
fn file_for(line: &str) -> Result<Option<File>, ClientError> {
    let mut words = shlex::split(line).unwrap_or_default();
    words.retain(|word| !word.eq_ignore_ascii_case(JSON));
    match &words[..] {
        [capture, start, path]
            if capture.eq_ignore_ascii_case("capture")
                && start.eq_ignore_ascii_case("start")
                && !path.starts_with('-') =>
        {
            // The card empties it, once it has accepted the command. Packets hold guests' data and keys.
            let file = File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(path);
            file.map(Some)
                .map_err(|error| ClientError::File(path.clone(), error))
        }
        _ => Ok(None),
    }
}

/// Copies lines until the answer ends. `line` holds the first.
fn relay(
    reader: &mut impl BufRead,
    mut line: Vec<u8>,
    out: &mut impl Write,
    manner: Manner<'_>,
) -> io::Result<()> {
    while !manner
        .interrupted
        .is_some_and(|flag| flag.load(Ordering::Relaxed))
    {
        if line.ends_with(b"\n") {
            out.write_all(match (line == NEW_PAGE.as_bytes(), manner.terminal) {
                (true, true) => CLEAR_SCREEN,
                (true, false) => b"\n",
                (false, _) => &line,
            })?;
            line.clear();
        }
        match reader.read_until(b'\n', &mut line) {
            Ok(0) => return out.write_all(&line),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// The line that `words` make up.
pub fn join(words: &[String]) -> Result<String, ClientError> {
    shlex::try_join(words.iter().map(String::as_str)).or(Err(ClientError::NotOneLine))
}

impl Client {
    /// Runs the command that `words` make up, and copies its answer to `out`.
    pub fn run(&self, words: &[String], out: &mut impl Write) -> Result<(), ClientError> {
        self.run_line(&join(words)?, out)
    }

    /// Runs a line as it was typed. It opens no file, so the line may come from a guest.
    pub fn run_line(&self, line: &str, out: &mut impl Write) -> Result<(), ClientError> {
        self.exchange(line, None, out, Manner::default())
    }

    /// Runs a line of this process's own user, who may name a file, and answers on standard output.
    pub fn run_for_user(
        &self,
        line: &str,
        interrupted: Option<&AtomicBool>,
    ) -> Result<(), ClientError> {
        let manner = Manner {
            terminal: io::stdout().is_terminal(),
            interrupted,
        };
        self.exchange(line, file_for(line)?, &mut io::stdout(), manner)
    }

    fn exchange(
        &self,
        line: &str,
        file: Option<File>,
        out: &mut impl Write,
        manner: Manner<'_>,
    ) -> Result<(), ClientError> {
        if line.trim_end_matches('\r').contains(['\n', '\r']) {
            return Err(ClientError::NotOneLine);
        }
        let request = match self.format {
            Format::Text => format!("{line}\n"),
            Format::Json => format!("{JSON} {line}\n"),
        };
        let mut socket = UnixStream::connect(&self.path)
            .map_err(|error| ClientError::Connect(self.path.clone(), error))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        // A card that turns us away has closed its end already, and its reason waits to be read.
        let sent = file.and_then(|file| {
            socket
                .send_with_fd(request.as_bytes(), file.as_raw_fd())
                .ok()
        });
        let _ = socket.write_all(&request.as_bytes()[sent.unwrap_or(0)..]);
        let _ = socket.shutdown(Shutdown::Write);

        let mut reader = BufReader::new(&socket);
        let mut reply = String::new();
        if !matches!(reader.read_line(&mut reply), Ok(1..)) {
            return Err(ClientError::Silent(self.path.clone()));
        }
        let formats = [Format::Text, format_of(request.split_whitespace())];
        if formats
            .iter()
            .any(|f| reply.starts_with(f.refusal_prefix()))
        {
            while let Ok(1..) = reader.read_line(&mut reply) {}
            return Err(ClientError::Refused(reply));
        }
        socket.set_read_timeout(Some(INTERRUPT_CHECK))?;
        match relay(&mut reader, reply.into(), out, manner) {
            // As in `softhca monitor PATH sdma | head`.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// The words that may follow the whole words of `line`.
    pub fn followers(&self, line: &str) -> Result<Vec<String>, ClientError> {
        let mut reply = Vec::new();
        self.run_line(&format!("{JSON} {COMPLETE} {line}"), &mut reply)?;
        serde_json::from_slice(&reply).or(Err(ClientError::Silent(self.path.clone())))
    }
}
