//! When the engine starts on its queue.
//!
//! A driver announces each packet alone, but packets cross the host's network stack many times more
//! cheaply in a batch. So the engine lets the rest of a message arrive before it starts.

use std::time::{Duration, Instant};

use softhca_pci::GuestMemory;
use softhca_wire::{Envelope, Opcode};

use super::descriptor::Ring;
use super::snapshot::Entry;
use crate::transmit::Pbc;

/// The longest that the start of a message waits for the rest.
const GATHER_TIME: Duration = Duration::from_micros(500);
/// The descriptors that are worth a batch: fifteen packets of 4 KiB fill one UDP send.
const BATCH: u16 = 30;

#[derive(Default)]
pub struct Gathering {
    until: Option<Instant>,
}

/// Whether more of its message follows the last packet in the queue.
fn message_continues(memory: &GuestMemory, ring: Ring, outstanding: u16) -> Option<bool> {
    let backwards = std::iter::successors(Some(ring.tail), |index| Some(ring.before(*index)));
    let mut entries = backwards
        .skip(1)
        .take(outstanding.into())
        .map_while(|index| Entry::read(memory, ring, index).ok());
    let first = entries.find(|entry| entry.descriptor.first())?;
    let (.., body) = Envelope::parse(Pbc::split(first.lead()).1).ok()?;
    Some(!Opcode(*body.first()?).operation()?.place().ends())
}

impl Gathering {
    /// Returns the time until which the engine waits for more descriptors, if it does.
    pub fn wait(
        &mut self,
        memory: &GuestMemory,
        now: Instant,
        ring: Ring,
        head: u16,
    ) -> Option<Instant> {
        let outstanding = ring.outstanding(head).unwrap_or(0);
        let until = self.until.unwrap_or(now + GATHER_TIME);
        let waits = (1..BATCH.min(ring.size / 2)).contains(&outstanding)
            && now < until
            && message_continues(memory, ring, outstanding) == Some(true);
        self.until = waits.then_some(until);
        self.until
    }
}
