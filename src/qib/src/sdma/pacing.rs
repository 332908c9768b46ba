//! When the engine starts on its queue, and when it reports being idle.
//!
//! A driver announces each packet alone, but packets cross the host's network stack many times more
//! cheaply in a batch. So the engine lets the rest of a message arrive before it starts.

use std::time::{Duration, Instant};

use softhca_card::Pace;
use softhca_pci::GuestMemory;
use softhca_wire::{Envelope, Opcode, Place, Service};

use super::descriptor::Ring;
use super::snapshot::Entry;
use crate::transmit::Pbc;

/// The longest that the start of a message waits for the rest.
const GATHER_TIME: Duration = Duration::from_millis(1);
/// How long the tail writes within a message can wait. Each wake-up interrupts the sending guest.
const STREAM_PATIENCE: Duration = Duration::from_micros(200);
/// The descriptors that are worth a batch: those of a 64 KiB message, and a few for its seams.
const BATCH: u16 = 36;
/// How long the engine stands still before it says so. Each interrupt costs an emulated guest as
/// much as several packets, so the gaps within a stream must not count.
const IDLE_TIME: Duration = Duration::from_micros(200);
/// No RC completion waits for that interrupt: the driver looks at the head when it is acknowledged.
const IDLE_TIME_AFTER_RC: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Gathering {
    until: Option<Instant>,
}

fn opcode(buffer: &[u8]) -> Option<Opcode> {
    let (.., body) = Envelope::parse(Pbc::split(buffer).1).ok()?;
    body.first().copied().map(Opcode)
}

/// How long after working on the packet in `buffer` the engine is idle.
pub fn idle_time(buffer: &[u8]) -> Duration {
    match opcode(buffer).and_then(Opcode::service) {
        Some(Service::Rc) => IDLE_TIME_AFTER_RC,
        _ => IDLE_TIME,
    }
}

/// Where in its message the last packet in the queue is.
fn last_place(memory: &GuestMemory, ring: Ring, outstanding: u16) -> Option<Place> {
    let backwards = std::iter::successors(Some(ring.tail), |index| Some(ring.before(*index)));
    let mut entries = backwards
        .skip(1)
        .take(outstanding.into())
        .map_while(|index| Entry::read(memory, ring, index).ok());
    let first = entries.find(|entry| entry.descriptor.first())?;
    Some(opcode(first.lead())?.operation()?.place())
}

/// How a write of the tail stands. The driver makes one for each packet, so those within a message
/// are a stream.
pub fn pace(memory: &GuestMemory, ring: Ring, head: u16) -> Pace {
    let outstanding = ring.outstanding(head).unwrap_or(0);
    match last_place(memory, ring, outstanding.min(BATCH)) {
        Some(Place::Middle) => Pace::Stream(STREAM_PATIENCE),
        _ => Pace::Awaited,
    }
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
            && last_place(memory, ring, outstanding).is_some_and(|place| !place.ends());
        self.until = waits.then_some(until);
        self.until
    }
}
