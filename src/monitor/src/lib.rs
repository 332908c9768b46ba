//! The monitor: commands on a live card, answered in text or JSON.
//!
//! To add a command, declare it with `clap` in the crate that knows the state, and return an
//! [`Answer`] that holds a serializable copy of that state. Parsing, help, suggestions, completion
//! and both renderings follow from those two, and all of them run outside the card's lock.

mod answer;
mod client;
mod commands;
mod filter;
mod prompt;
mod server;
mod text;

pub use answer::{Answer, Format, Hex, Outcome, Refusal, Shown, Stream, as_text};
pub use client::{Client, ClientError, join};
pub use commands::Monitor;
pub use filter::{Filter, number};
pub use prompt::prompt;
pub use serde_json::{Value, json};
pub use text::printable;
