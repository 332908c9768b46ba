//! The asking side. Each command has a connection of its own, whose end is the answer's end.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use crate::Format;
use crate::commands::{COMPLETE, JSON, format_of};

/// How long a card may take to start its answer.
const PATIENCE: Duration = Duration::from_secs(10);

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

impl Client {
    /// Runs the command that `words` make up, and copies its answer to `out`.
    pub fn run(&self, words: &[String], out: &mut impl Write) -> Result<(), ClientError> {
        let line = shlex::try_join(words.iter().map(String::as_str));
        self.run_line(&line.or(Err(ClientError::NotOneLine))?, out)
    }

    /// Runs a line as it was typed.
    pub fn run_line(&self, line: &str, out: &mut impl Write) -> Result<(), ClientError> {
        if line.contains('\n') {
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
        let _ = socket.write_all(request.as_bytes());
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
        socket.set_read_timeout(None)?;
        let copied = out
            .write_all(reply.as_bytes())
            .and_then(|()| io::copy(&mut reader, out));
        match copied {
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
