//! What a command returns: a snapshot that is rendered later, in either format.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::{Filter, text};

/// How an answer is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Lines for people.
    Text,
    /// One line for scripts.
    Json,
}

impl Format {
    /// How a refusal starts, and no answer does.
    pub(crate) fn refusal_prefix(self) -> &'static str {
        match self {
            Self::Text => "error: ",
            Self::Json => r#"{"error":"#,
        }
    }
}

/// How a command ended.
pub type Outcome = Result<Answer, Refusal>;

/// Why a command did nothing: the cause, and the remedy.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

impl From<clap::Error> for Refusal {
    fn from(error: clap::Error) -> Self {
        let message = error.to_string();
        let message = message.trim_start_matches(Format::Text.refusal_prefix());
        Self(message.trim_end().into())
    }
}

impl Refusal {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text => text::printable_lines(&format!("{}{self}", format.refusal_prefix())),
            Format::Json => format!("{}\n", json!({ "error": self.0 })),
        }
    }
}

/// In a text answer, a line of this alone asks a terminal to start afresh.
pub(crate) const NEW_PAGE: &str = "\x0c\n";

/// An answer that goes on until it ends or its reader leaves.
pub trait Stream: Send {
    /// What has come within `patience`, which may be nothing. Returns `None` at the end.
    fn next(&mut self, patience: Duration) -> Option<Vec<Answer>>;
}

enum Content {
    Snapshot(Box<dyn FnOnce(Format) -> String + Send>),
    Stream(Box<dyn Stream>),
}

/// A snapshot or a stream, not yet rendered. It has no top-level field named `error`.
pub struct Answer(Content);

fn to_value(data: &impl Serialize) -> Value {
    serde_json::to_value(data).unwrap_or_else(|error| json!({ "error": error.to_string() }))
}

impl Answer {
    /// How often a quiet stream looks whether its reader is still there.
    const PATIENCE: Duration = Duration::from_millis(200);

    /// As text, a struct becomes labelled lines, and a list of structs becomes a table.
    pub fn new(data: impl Serialize + Send + 'static) -> Self {
        Self::rendered_by(data, |data| text::layout(&to_value(data)))
    }

    /// For data whose text has a form of its own.
    pub fn with_text(data: impl Serialize + Display + Send + 'static) -> Self {
        Self::rendered_by(data, ToString::to_string)
    }

    /// The rows that the user's filter chooses.
    pub fn table<T: Serialize + Send + 'static>(rows: Vec<T>, filter: Filter) -> Self {
        Self::snapshot(move |format| match filter.apply(&rows) {
            Ok(rows) => Self::new(rows).render(format),
            Err(refusal) => refusal.render(format),
        })
    }

    /// Puts off decoding a raw snapshot until the card's lock has been released.
    pub fn deferred(decode: impl FnOnce() -> Self + Send + 'static) -> Self {
        Self::snapshot(|format| decode().render(format))
    }

    pub fn stream(stream: impl Stream + 'static) -> Self {
        Self(Content::Stream(Box::new(stream)))
    }

    /// On a terminal, this answer replaces what came before it.
    pub fn on_a_new_page(self) -> Self {
        Self::snapshot(|format| match format {
            Format::Text => format!("{NEW_PAGE}{}", self.render(format)),
            Format::Json => self.render(format),
        })
    }

    fn snapshot(render: impl FnOnce(Format) -> String + Send + 'static) -> Self {
        Self(Content::Snapshot(Box::new(render)))
    }

    fn rendered_by<T: Serialize + Send + 'static>(data: T, as_text: fn(&T) -> String) -> Self {
        Self::snapshot(move |format| match format {
            Format::Text => text::printable_lines(&as_text(&data)),
            Format::Json => format!("{}\n", to_value(&data)),
        })
    }

    pub(crate) fn is_stream(&self) -> bool {
        matches!(self.0, Content::Stream(_))
    }

    /// Writes the answer's lines, each with its newline, as they come.
    pub fn write(self, format: Format, out: &mut impl Write) -> io::Result<()> {
        match self.0 {
            Content::Snapshot(render) => out.write_all(render(format).as_bytes()),
            Content::Stream(mut stream) => {
                while let Some(answers) = stream.next(Self::PATIENCE) {
                    let lines: String = answers
                        .into_iter()
                        .map(|answer| answer.render(format))
                        .collect();
                    // Even a write of nothing fails on a socket whose reader has left.
                    let written = out.write(lines.as_bytes())?;
                    out.write_all(&lines.as_bytes()[written..])?;
                }
                Ok(())
            }
        }
    }

    /// All of the answer's lines.
    pub fn render(self, format: Format) -> String {
        let mut lines = Vec::new();
        self.write(format, &mut lines)
            .expect("a vector takes any bytes");
        String::from_utf8(lines).expect("answers are text")
    }
}

/// An address or register. It is a string in JSON, where many readers round large numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hex(pub u64);

impl Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        as_text(self, serializer)
    }
}

/// A value that is serialized as it displays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shown<T>(pub T);

impl<T: Display> Serialize for Shown<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        as_text(&self.0, serializer)
    }
}

/// Serializes a field as it displays: `#[serde(serialize_with = "as_text")]`.
pub fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
