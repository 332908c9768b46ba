//! What a command returns: a snapshot that is rendered later, in either format.

use std::fmt::{self, Display};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::text;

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
    pub(crate) fn render(&self, format: Format) -> String {
        match format {
            Format::Text => text::printable(&format!("{}{self}", format.refusal_prefix())),
            Format::Json => format!("{}\n", json!({ "error": self.0 })),
        }
    }
}

/// A snapshot, not yet rendered. It has no top-level field named `error`.
pub struct Answer(Box<dyn FnOnce(Format) -> String + Send>);

fn to_value(data: &impl Serialize) -> Value {
    serde_json::to_value(data).unwrap_or_else(|error| json!({ "error": error.to_string() }))
}

impl Answer {
    /// As text, a struct becomes labelled lines, and a list of structs becomes a table.
    pub fn new(data: impl Serialize + Send + 'static) -> Self {
        Self::rendered_by(data, |data| text::layout(&to_value(data)))
    }

    /// For data whose text has a form of its own.
    pub fn with_text(data: impl Serialize + Display + Send + 'static) -> Self {
        Self::rendered_by(data, ToString::to_string)
    }

    /// Puts off decoding a raw snapshot until the card's lock has been released.
    pub fn deferred(decode: impl FnOnce() -> Self + Send + 'static) -> Self {
        Self(Box::new(|format| decode().render(format)))
    }

    fn rendered_by<T: Serialize + Send + 'static>(data: T, as_text: fn(&T) -> String) -> Self {
        Self(Box::new(move |format| match format {
            Format::Text => text::printable(&as_text(&data)),
            Format::Json => format!("{}\n", to_value(&data)),
        }))
    }

    /// The answer's lines, each with its newline.
    pub fn render(self, format: Format) -> String {
        self.0(format)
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

/// Serializes a field as it displays: `#[serde(serialize_with = "as_text")]`.
pub fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
