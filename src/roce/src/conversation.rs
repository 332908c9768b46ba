//! When an acknowledgement waits to leave with a reply.
//!
//! Alone, it costs a UDP send and wakes the peer's card, which is a third of a short round trip.

use std::time::{Duration, Instant};

/// How soon a reply counts as prompt, and so the longest that an acknowledgement waits for one.
const PROMPT: Duration = Duration::from_micros(400);
/// The prompt replies in a row after which the next is waited for. It makes a wait in vain rare.
const HABIT: u8 = 32;

/// Whether software replies to each message at once.
#[derive(Debug, Default)]
pub struct Conversation {
    prompt_replies: u8,
    /// When the reply to the latest message is due, until it is sent.
    reply_due: Option<Instant>,
}

impl Conversation {
    /// A whole send or write has arrived.
    pub fn heard(&mut self, now: Instant) {
        if self.reply_due.replace(now + PROMPT).is_some() {
            self.prompt_replies = 0;
        }
    }

    /// Packets of a request have left.
    pub fn spoke(&mut self, now: Instant) {
        self.prompt_replies = match self.reply_due.take() {
            Some(due) if now < due => HABIT.min(self.prompt_replies + 1),
            Some(_) => 0,
            None => self.prompt_replies,
        };
    }

    /// The time until which a reply is expected, if one is.
    pub fn expects_reply(&self, now: Instant) -> Option<Instant> {
        self.reply_due
            .filter(|due| self.prompt_replies == HABIT && now < *due)
    }
}
