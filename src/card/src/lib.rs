//! What every emulated card is to the process around it.
//!
//! A card does no I/O and reads no clock. It is driven in steps: some register accesses or packets,
//! then [`Card::poll`]. Packets leave and interrupts are delivered when the step ends.

mod bench;
mod faults;
mod journal;

use std::time::{Duration, Instant};

pub use bench::Bench;
use clap::{ArgMatches, Command};
pub use faults::{Armed, Fault, Faults, Occasion, Strike, Trigger};
pub use journal::{Category, Journal, MAX_VIOLATIONS, Note, TraceEvent, Violation};
use softhca_monitor::{Outcome, Refusal, Value};
use softhca_pci::{GuestMemory, Identity, Interrupts};
use softhca_wire::{Counter, Link, Packet, Qpn, Volume};

/// The world outside a card, for the length of one step.
pub struct Io<'a> {
    pub now: Instant,
    pub memory: &'a GuestMemory,
    pub interrupts: &'a mut Interrupts,
    pub link: &'a mut dyn Link,
    pub journal: &'a Journal,
    pub faults: &'a Faults,
}

/// What one queue pair has moved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub qpn: Qpn,
    /// The number is the other end's, because the card does not know its own.
    pub remote: bool,
    pub sent: Volume,
    pub received: Volume,
}

/// How a write stands among those around it. Work that is done in batches costs far less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    /// The guest may be waiting for it.
    #[default]
    Awaited,
    /// It is the newest of a stream of doorbells, and the next ones can wait up to this long.
    Stream(Duration),
}

/// An InfiniBand card with one port.
pub trait Card: Send {
    fn identity(&self) -> Identity;

    /// A read of 1 to 8 bytes that lies within a BAR. `data` arrives zeroed.
    fn read(&mut self, io: &mut Io<'_>, bar: u8, offset: u64, data: &mut [u8]);

    /// A write of 1 to 8 bytes that lies within a BAR.
    fn write(&mut self, io: &mut Io<'_>, bar: u8, offset: u64, data: &[u8]);

    /// How soon the latest write's work must be done.
    fn pace(&self) -> Pace {
        Pace::Awaited
    }

    /// Returns to the power-on state, with the link turned off.
    fn reset(&mut self, io: &mut Io<'_>);

    /// The link has trained, after [`Link::set_enabled`], or has been lost.
    fn link_changed(&mut self, io: &mut Io<'_>, up: bool);

    /// A packet has arrived. Its CRC is checked; nothing else in it is.
    fn receive(&mut self, io: &mut Io<'_>, packet: Packet<'_>);

    /// Does a bounded amount of pending work, and returns when to be polled next: `io.now` if work
    /// is left. Work that waits for room on the link needs no deadline. It runs in every step, so
    /// it is cheap when idle.
    fn poll(&mut self, io: &mut Io<'_>) -> Option<Instant>;

    /// Whether the card holds received packets that the guest has no buffers for yet. While it
    /// does, other softhca ports get no more credit, so at most a few megabytes more arrive.
    fn is_backlogged(&self) -> bool {
        false
    }

    fn counters(&self) -> Vec<Counter>;

    /// The totals of each queue pair, for `top`.
    fn traffic(&self) -> Vec<Traffic> {
        Vec::new()
    }

    /// The name of the register at an offset of a BAR, for the trace.
    fn register_name(&self, _bar: u8, _offset: u64) -> Option<String> {
        None
    }

    /// Refuses a fault that the card cannot have. The link's and the interrupts' faults never come here.
    fn check_fault(&self, _fault: &Fault, _qp: Option<Qpn>) -> Result<(), Refusal> {
        Err(Refusal(
            "this card has no such fault; see `help fault`".into(),
        ))
    }

    /// Suffers a spontaneous fault that [`Self::check_fault`] accepted.
    fn suffer(&mut self, _io: &mut Io<'_>, _strike: &Strike) {}

    /// The card's part of the monitor's `info`: an object of what it is and what state it is in.
    fn info(&self) -> Value;

    /// Adds the monitor commands that only this model has, as subcommands of `monitor`.
    fn declare_commands(&self, monitor: Command) -> Command {
        monitor
    }

    /// Runs one of the declared commands. The answer holds a copy of the state, which is rendered
    /// after the card has been released.
    fn run_command(&mut self, _io: &mut Io<'_>, _command: &ArgMatches) -> Outcome {
        Err(Refusal("this card has no such command; try `help`".into()))
    }
}
