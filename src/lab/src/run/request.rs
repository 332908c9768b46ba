//! The host's end of `guest/request.sh`: commands in a guest that ask something of the lab.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use super::output;

/// What a guest's command prints: as its output if it succeeded, and as an error if not.
pub(super) type Answer = Result<String, String>;

/// A guest's command that waits for its answer.
pub(super) struct Request {
    pub(super) words: String,
    answer: Sender<Answer>,
}

impl Request {
    pub(super) fn answer(self, answer: Answer) {
        let _ = self.answer.send(answer);
    }
}

/// Hands each request on `port` to `handle`, and the next only once that one is answered.
pub(super) fn serve(port: UnixStream, mut handle: impl FnMut(Request) + Send + 'static) {
    let port = Arc::new(port);
    std::thread::spawn(move || {
        for line in output::lines(&*port) {
            let (tag, words) = line.split_once(' ').unwrap_or((&line, ""));
            let (answer, answered) = mpsc::channel();
            let words = words.trim().to_owned();
            handle(Request { words, answer });
            let (stream, text, status) = match answered.recv() {
                Ok(Ok(text)) => ("out", text, 0),
                Ok(Err(text)) => ("err", text, 1),
                Err(_) => continue,
            };
            let lines = text.lines().map(|line| format!("{tag} {stream} {line}\n"));
            let reply: String = lines.chain([format!("{tag} exit {status}\n")]).collect();
            let _ = (&*port).write_all(reply.as_bytes());
        }
    });
}
