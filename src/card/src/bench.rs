//! A card's surroundings in memory, on a virtual clock.

use std::time::Instant;

use softhca_pci::{GuestMemory, Interrupts};
use softhca_wire::RecordingLink;

use crate::{Faults, Io, Journal};

/// Everything that an [`Io`] borrows, for tests and benchmarks without a guest.
pub struct Bench {
    pub now: Instant,
    pub memory: GuestMemory,
    pub interrupts: Interrupts,
    pub link: RecordingLink,
    pub journal: Journal,
    pub faults: Faults,
}

impl Bench {
    /// A bench with `memory` bytes at bus address 0.
    pub fn new(memory: usize) -> std::io::Result<Self> {
        Ok(Self {
            now: Instant::now(),
            memory: GuestMemory::anonymous(memory)?,
            interrupts: Interrupts::default(),
            link: RecordingLink::default(),
            journal: Journal::default(),
            faults: Faults::default(),
        })
    }

    pub fn io(&mut self) -> Io<'_> {
        Io {
            now: self.now,
            memory: &self.memory,
            interrupts: &mut self.interrupts,
            link: &mut self.link,
            journal: &self.journal,
            faults: &self.faults,
        }
    }
}
