//! The interactive prompt, with history and completion.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor};
use signal_hook::consts::SIGINT;

use crate::{Client, ClientError};

impl Completer for Client {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..cursor].rfind(' ').map_or(0, |space| space + 1);
        let begun = line[start..cursor].to_ascii_lowercase();
        let words = self.followers(&line[..start]).unwrap_or_default();
        let fitting = words.into_iter().filter(|word| word.starts_with(&begun));
        Ok((start, fitting.map(|word| word + " ").collect()))
    }
}

impl rustyline::hint::Hinter for Client {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Client {}
impl rustyline::validate::Validator for Client {}
impl rustyline::Helper for Client {}

/// Runs commands from standard input until it ends, and keeps typed ones in the `history` file.
/// Returns false if the input was not a terminal and a command failed.
pub fn prompt(client: &Client, history: Option<&Path>) -> Result<bool, ClientError> {
    // A wrong path is reported before anything is typed.
    client.followers("")?;
    let typed = io::stdin().is_terminal();
    let history = history.filter(|_| typed);
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .auto_add_history(true);
    let mut editor =
        Editor::<Client, FileHistory>::with_config(config.build()).map_err(io::Error::other)?;
    editor.set_helper(Some(client.clone()));
    if let Some(path) = history {
        // There is none the first time.
        let _ = editor.load_history(path);
    }
    let interrupted = Arc::new(AtomicBool::new(false));
    if typed {
        // Ctrl-C ends a stream such as `trace`, and not the prompt.
        signal_hook::flag::register(SIGINT, interrupted.clone())?;
        println!("`help` lists the commands, Tab completes them, and `quit` leaves.");
    }
    let mut all_succeeded = true;
    'input: loop {
        let lines = match editor.readline(if typed { "(softhca) " } else { "" }) {
            Ok(lines) => lines,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(io::Error::other(error).into()),
        };
        // A file may end its lines with CR alone.
        for line in lines.split('\r') {
            match line.trim().to_ascii_lowercase().as_str() {
                "quit" | "exit" => break 'input,
                blank if blank.is_empty() || blank.starts_with('#') => continue,
                _ => {}
            }
            interrupted.store(false, Ordering::Relaxed);
            if let Err(error) = client.run_for_user(line, Some(&interrupted)) {
                eprintln!("{error}");
                all_succeeded = false;
            }
        }
    }
    if let Some(path) = history
        && let Err(error) = editor.append_history(path)
    {
        log::warn!("cannot keep the history in {path:?}: {error}");
    }
    Ok(typed || all_succeeded)
}
