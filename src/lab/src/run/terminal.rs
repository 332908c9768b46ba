//! The user's terminal, which shows one node's shell at a time.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::mpsc::SyncSender;
use std::thread;

use anyhow::Result;
use rustix::termios::{self, OptionalActions, Termios};

use super::node::Node;
use super::{Event, NodeId};

/// Ctrl-], which neither a shell nor tmux nor screen has much use for.
const ESCAPE: u8 = 0x1d;
const HELP: &str = "Ctrl-] then: n next node, p previous, 0-9 that node, q quit";
/// How much of a hidden shell's latest output is kept for when the user turns to it.
const BACKLOG: usize = 1 << 16;

#[derive(Clone, Default)]
struct Shell {
    /// What the user has not seen; or, once they have, the line that the cursor is on.
    backlog: VecDeque<u8>,
    /// Whether the user has exited from it. The lab ends when that is so of all.
    left: bool,
}

pub(super) struct Terminal<'a> {
    nodes: &'a [Node],
    shells: Vec<Shell>,
    shown: usize,
    escaped: bool,
    closed: bool,
    original: Termios,
}

impl<'a> Terminal<'a> {
    /// Takes over the terminal until dropped. What the user types arrives through `events`.
    pub(super) fn open(nodes: &'a [Node], events: SyncSender<Event>) -> Result<Self> {
        let original = termios::tcgetattr(io::stdin())?;
        let mut raw = original.clone();
        raw.make_raw();
        // Kernel and card messages still end in a bare line feed.
        raw.output_modes = original.output_modes;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        thread::spawn(move || {
            let mut keys = [0; 1024];
            while let Ok(length @ 1..) = io::stdin().read(&mut keys) {
                let _ = events.send(Event::Keys(keys[..length].to_vec()));
            }
            let _ = events.send(Event::Keys(vec![ESCAPE, b'q']));
        });
        let mut terminal = Self {
            nodes,
            shells: vec![Shell::default(); nodes.len()],
            shown: 0,
            escaped: false,
            closed: false,
            original,
        };
        terminal.show(0);
        Ok(terminal)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(super) fn keys(&mut self, keys: &[u8]) {
        let count = self.nodes.len();
        for &key in keys {
            match (std::mem::take(&mut self.escaped), key.to_ascii_lowercase()) {
                (false, ESCAPE) => self.escaped = true,
                (false, _) | (true, ESCAPE) => self.nodes[self.shown].type_in(key),
                (true, b'q') => self.closed = true,
                (true, b'n') => self.show((self.shown + 1) % count),
                (true, b'p') => self.show((self.shown + count - 1) % count),
                (true, b'0'..=b'9') if usize::from(key - b'0') < count => {
                    self.show(usize::from(key - b'0'));
                }
                (true, _) => self.show(self.shown),
            }
        }
    }

    pub(super) fn output(&mut self, node: NodeId, bytes: &[u8]) {
        let backlog = &mut self.shells[node.0].backlog;
        backlog.extend(bytes);
        backlog.drain(..backlog.len().saturating_sub(BACKLOG));
        if node.0 == self.shown {
            write(bytes);
            self.forget_seen_lines();
        }
    }

    /// Turns from a shell that has ended to the next one that has not.
    pub(super) fn leave(&mut self, node: NodeId) {
        self.shells[node.0].left = true;
        match self.shells.iter().position(|shell| !shell.left) {
            None => self.closed = true,
            Some(next) if node.0 == self.shown => self.show(next),
            Some(_) => {}
        }
    }

    /// Tells the guests the terminal's size.
    pub(super) fn resize(&mut self) {
        if let Ok(size) = termios::tcgetwinsize(io::stdin()) {
            for node in self.nodes {
                node.order(&format!("size {} {}", size.ws_row, size.ws_col));
            }
        }
    }

    fn show(&mut self, index: usize) {
        self.shown = index;
        self.shells[index].left = false;
        write(format!("\n--- {} --- {HELP}\n", NodeId(index)).as_bytes());
        write(self.shells[index].backlog.make_contiguous());
        self.forget_seen_lines();
    }

    fn forget_seen_lines(&mut self) {
        let backlog = &mut self.shells[self.shown].backlog;
        if let Some(end) = backlog.iter().rposition(|&byte| byte == b'\n') {
            backlog.drain(..=end);
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        // A shell at its prompt has bracketed paste switched on.
        write(b"\x1b[?2004l\n");
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.original);
    }
}

fn write(bytes: &[u8]) {
    let mut screen = io::stdout().lock();
    let _ = screen.write_all(bytes).and_then(|()| screen.flush());
}
