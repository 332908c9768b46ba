//! Lines from guests and child processes, on their way to the user.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::thread::{self, JoinHandle};

use softhca_monitor::printable;

/// A longer line is passed on in pieces.
const MAX_LINE: usize = 1 << 20;

/// One of the lab's own output streams.
#[derive(Clone, Copy)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// Writes `line` after `[source]`. A reader that has gone away is no reason to stop the lab.
    pub(super) fn show(self, source: &str, line: &str) {
        let line = format!("[{source}] {}\n", printable(line));
        let _ = match self {
            Self::Stdout => io::stdout().write_all(line.as_bytes()),
            Self::Stderr => io::stderr().write_all(line.as_bytes()),
        };
    }
}

/// `path` as one word of a command that the user is to paste.
pub(super) fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).unwrap_or_default().into_owned()
}

/// The lines of `source`, without their endings.
pub(super) fn lines(source: impl Read) -> impl Iterator<Item = String> {
    let mut source = BufReader::new(source);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let _ = (source.by_ref().take(MAX_LINE as u64)).read_until(b'\n', &mut line);
        let text = String::from_utf8_lossy(&line);
        (!line.is_empty()).then(|| text.trim_end_matches(['\r', '\n']).to_owned())
    })
}

/// Calls `handle` with each line of `source`, on a thread of its own.
pub(super) fn follow(
    source: impl Read + Send + 'static,
    handle: impl FnMut(String) + Send + 'static,
) -> JoinHandle<()> {
    thread::spawn(move || lines(source).for_each(handle))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_line_comes_in_pieces() {
        let source = io::repeat(b'x').take(MAX_LINE as u64 + 3);
        let source = source.chain(&b"\r\n\nlast"[..]);
        let lengths: Vec<_> = lines(source).map(|line| line.len()).collect();
        assert_eq!(lengths, [MAX_LINE, 3, 0, 4]);
    }
}
