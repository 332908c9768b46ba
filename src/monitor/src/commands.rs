//! The set of commands: turns one line into one answer.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::sync::Arc;

use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Command, Subcommand};
use serde::Serialize;

use crate::{Answer, Format, Outcome, Refusal};

/// The word that asks for JSON, anywhere in a line.
pub(crate) const JSON: &str = "--json";
/// The hidden command that lists what may follow some words.
pub(crate) const COMPLETE: &str = "complete";

type Handler = Arc<dyn Fn(&ArgMatches, Option<File>) -> Outcome + Send + Sync>;

/// The commands of one card.
pub struct Monitor {
    grammar: Command,
    handlers: HashMap<String, Handler>,
}

#[derive(Serialize)]
struct Help {
    help: String,
}

impl fmt::Display for Help {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.help)
    }
}

impl Default for Monitor {
    fn default() -> Self {
        let words = Arg::new("words").num_args(0..).allow_hyphen_values(true);
        let grammar = Command::new("monitor")
            .multicall(true)
            .subcommand_required(true)
            .help_template("{all-args}{after-help}")
            .after_help("`help COMMAND` says more. Add --json to any command for one line of JSON.")
            .subcommand(Command::new(COMPLETE).hide(true).arg(words));
        Self {
            grammar,
            handlers: HashMap::new(),
        }
    }
}

impl Monitor {
    /// Adds each variant of `C` as a command.
    pub fn with<C: Subcommand>(self, run: impl Fn(C) -> Outcome + Send + Sync + 'static) -> Self {
        self.with_files(move |command, _| run(command))
    }

    /// Like [`Self::with`], and `run` gets the open file that the client sent with its line, if any.
    pub fn with_files<C: Subcommand>(
        self,
        run: impl Fn(C, Option<File>) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        self.add(
            C::augment_subcommands,
            Arc::new(move |matches, file| run(C::from_arg_matches(matches)?, file)),
        )
    }

    /// Adds the subcommands that `declare` adds. `run` gets matches whose subcommand is one of them.
    pub fn with_declared(
        self,
        declare: impl FnOnce(Command) -> Command,
        run: impl Fn(&ArgMatches) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        self.add(declare, Arc::new(move |matches, _| run(matches)))
    }

    fn add(mut self, declare: impl FnOnce(Command) -> Command, run: Handler) -> Self {
        for command in declare(Command::new("")).get_subcommands() {
            self.handlers.insert(command.get_name().into(), run.clone());
            self.grammar = self.grammar.subcommand(command.clone().display_order(0));
        }
        self
    }

    /// Runs one line, and returns how it ended and the format to say so in. A blank line gets nothing.
    pub fn answer(&self, line: &str, file: Option<File>) -> Option<(Outcome, Format)> {
        let Some(mut words) = shlex::split(line.trim()) else {
            let refusal = Refusal("a quotation mark is not closed".into());
            return Some((Err(refusal), format_of(line.split_whitespace())));
        };
        words.first()?;
        let format = format_of(words.iter().map(String::as_str));
        words.retain(|word| !word.eq_ignore_ascii_case(JSON));
        Some((self.run(words, file), format))
    }

    fn run(&self, mut words: Vec<String>, file: Option<File>) -> Outcome {
        let mut grammar = self.grammar.clone();
        grammar.build();
        descend(&grammar, &mut words);
        if words
            .first()
            .is_none_or(|word| word == "--help" || word == "?")
        {
            words = vec!["help".into()];
        }
        let matches = match grammar.try_get_matches_from_mut(&words) {
            Ok(matches) => matches,
            Err(help) if help.kind() == ErrorKind::DisplayHelp => {
                let help = help.to_string();
                return Ok(Answer::with_text(Help { help }));
            }
            Err(error) => return Err(error.into()),
        };
        let handler = matches
            .subcommand_name()
            .and_then(|name| self.handlers.get(name));
        match handler {
            Some(run) => run(&matches, file),
            None => Ok(Answer::new(followers(&grammar, &mut words[1..]))),
        }
    }
}

pub(crate) fn format_of<'a>(mut words: impl Iterator<Item = &'a str>) -> Format {
    if words.any(|word| word.eq_ignore_ascii_case(JSON)) {
        Format::Json
    } else {
        Format::Text
    }
}

/// Follows the leading words that name commands, mending their letter case.
/// Returns the command reached, and how many words led there.
fn descend<'a>(mut command: &'a Command, words: &mut [String]) -> (&'a Command, usize) {
    let mut depth = 0;
    while let Some(word) = words.get_mut(depth)
        && let Some(inner) = command.find_subcommand(word.to_ascii_lowercase())
    {
        word.make_ascii_lowercase();
        command = inner;
        depth += 1;
    }
    (command, depth)
}

/// The words that may come next.
fn followers(grammar: &Command, words: &mut [String]) -> Vec<String> {
    let (command, depth) = descend(grammar, words);
    let mut next = Vec::new();
    if depth == words.len() {
        let commands = command.get_subcommands();
        let shown = commands.filter(|command| !command.is_hide_set());
        next.extend(shown.map(|command| command.get_name().to_owned()));
    }
    if let Some(argument) = command.get_positionals().nth(words.len() - depth) {
        let values = argument.get_possible_values();
        next.extend(values.iter().map(|value| value.get_name().to_owned()));
    }
    let options = command.get_opts().filter_map(Arg::get_long);
    next.extend(options.map(|name| format!("--{name}")));
    next
}
