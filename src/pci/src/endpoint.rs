//! The bus side of a card: its configuration, its view of memory, and its interrupts' way to QEMU.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use crate::config::{Command, ConfigSpace};
use crate::{GuestMemory, Identity, Interrupts};

/// How often an asserted INTx is sent again under KVM, which drops the line at each end of interrupt.
const RESAMPLE_INTERVAL: Duration = Duration::from_millis(1);

/// VFIO turns the INTx level into events: sending one masks the line until the client unmasks it.
#[derive(Default)]
pub(crate) struct IntxLine {
    pub trigger: Option<File>,
    pub masked: bool,
    /// KVM, not the client, ends each interrupt, so no unmask message comes.
    pub resampled: bool,
    repeat_at: Option<Instant>,
}

/// What a card needs from the bus.
pub struct Endpoint {
    pub memory: GuestMemory,
    pub interrupts: Interrupts,
    pub(crate) config: ConfigSpace,
    pub(crate) intx: IntxLine,
    pub(crate) vectors: Vec<Option<File>>,
    identity: Identity,
    reported_unshared: bool,
}

fn signal(event: &Option<File>) {
    if let Some(mut event) = event.as_ref() {
        // An event counter refuses a write only when it is full, and is then signalled already.
        let _ = event.write(&1u64.to_ne_bytes());
    }
}

impl Endpoint {
    /// A function with no client attached.
    pub fn new(identity: Identity) -> Self {
        Self {
            memory: GuestMemory::default(),
            interrupts: Interrupts::default(),
            config: ConfigSpace::new(&identity),
            intx: IntxLine::default(),
            vectors: (0..identity.msix.vectors).map(|_| None).collect(),
            identity,
            reported_unshared: false,
        }
    }

    /// The number of MSI-X vectors that the function offers.
    pub fn vectors(&self) -> u16 {
        self.identity.msix.vectors
    }

    /// Forgets the client's memory and interrupt routes.
    pub(crate) fn detach(&mut self) {
        *self = Self::new(self.identity);
    }

    pub(crate) fn report_unshared(&mut self) {
        if !std::mem::replace(&mut self.reported_unshared, true) {
            log::error!(
                "the guest's RAM is not shared, so the card cannot reach it: start QEMU with \
                 -machine memory-backend=ram -object memory-backend-memfd,id=ram,size=SIZE,share=on"
            );
        }
    }

    /// With share=off QEMU still sends the file, but a running guest's writes never reach it.
    pub(crate) fn check_sharing(&mut self) {
        if self.memory.looks_unused() {
            self.report_unshared();
        }
    }

    pub(crate) fn reset(&mut self) {
        self.config = ConfigSpace::new(&self.identity);
        self.interrupts = Interrupts::default();
        self.memory.set_bus_master(false);
    }

    pub(crate) fn read_config(&mut self, offset: usize, data: &mut [u8]) {
        self.config
            .show_interrupt(self.interrupts.intx && !self.interrupts.msix_enabled);
        self.config.read(offset, data);
    }

    pub(crate) fn write_config(&mut self, offset: usize, data: &[u8]) {
        self.config.write(offset, data);
        self.memory
            .set_bus_master(self.config.command().contains(Command::BUS_MASTER));
        self.interrupts.msix_enabled = self.config.msix_enabled();
    }

    /// Sends the guest what the card has raised, and returns when to call again, if that is needed.
    pub fn deliver_interrupts(&mut self, now: Instant) -> Option<Instant> {
        let raised = self.interrupts.take_raised();
        if self.interrupts.msix_enabled {
            for (vector, event) in self.vectors.iter().enumerate() {
                if raised >> vector & 1 != 0 {
                    signal(event);
                }
            }
            return None;
        }
        let line = &mut self.intx;
        if !self.interrupts.intx || self.config.command().contains(Command::INTX_DISABLE) {
            line.repeat_at = None;
        } else if line.resampled {
            if line.repeat_at.is_none_or(|due| due <= now) {
                signal(&line.trigger);
                line.repeat_at = Some(now + RESAMPLE_INTERVAL);
            }
        } else if !line.masked {
            signal(&line.trigger);
            line.masked = true;
        }
        line.repeat_at.filter(|_| line.resampled)
    }
}
