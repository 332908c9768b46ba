//! The send DMA engine: walks the descriptor queue from head to tail, and sends what it names.

mod assembly;
mod commands;
mod descriptor;
mod dump;
mod error;
mod pacing;
mod snapshot;

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use softhca_card::{Category, Io, Note, Pace};
use softhca_wire::Envelope;

use assembly::Assembly;
pub use commands::SdmaCommand;
use descriptor::{Descriptor, Ring};
use error::{Fault, SdmaError};
use pacing::Gathering;
use snapshot::{Entry, Snapshot};

use crate::bits::{Interrupt, PortSendCtrl, SendDmaHead, SendDmaLenGen, SendDmaStatus};
use crate::chip::Chip;
use crate::registers::Register;
use crate::transmit::{Pbc, queue_pair};

/// The most descriptors consumed in one poll.
const BURST: usize = 256;
/// How many consumed descriptors are remembered.
const HISTORY: usize = 256;
const QUEUE: &str = "the SDMA queue";
const GENERATIONS: u8 = 4;

/// Whether the engine moves, and what stops it if not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Failed,
    Halted,
    Frozen,
    Disabled,
    SendDisabled,
    Paused,
    Idle,
    Blocked,
    Running,
}

/// What the monitor has set, and what it can look back on. A reset of the card leaves it alone.
#[derive(Default)]
struct Probe {
    paused: bool,
    history: VecDeque<Entry>,
    failures: u64,
    last_failure: Option<Arc<Snapshot>>,
}

#[derive(Default)]
pub struct Sdma {
    head: u16,
    /// What the descriptor at the head must carry.
    generation: u8,
    halted: bool,
    /// What halted the engine, until the driver cleans up.
    fault: Option<Fault>,
    assembly: Assembly,
    /// The destination that had no room for the packet at the head.
    blocked_on: Option<Envelope>,
    gathering: Gathering,
    idle_at: Option<Instant>,
    /// The engine has gone idle, and has yet to say so.
    owes_idle: bool,
    probe: Probe,
}

impl Sdma {
    pub fn reset(&mut self) {
        *self = Self {
            probe: std::mem::take(&mut self.probe),
            ..Self::default()
        };
    }

    pub fn head_register(&self) -> u64 {
        let head = SendDmaHead::new().with_head(self.head);
        head.with_internal_head(self.head).into()
    }

    pub fn status_register(&self) -> u64 {
        let mut status = SendDmaStatus::SPLIT_FIFO_EMPTY;
        status.set(
            SendDmaStatus::SCOREBOARD_EMPTY,
            self.assembly.begun().is_none(),
        );
        status.set(SendDmaStatus::HALTED, self.halted);
        status.bits()
    }

    /// What keeps the engine from working, apart from the monitor and the link.
    fn stop(&self, chip: &Chip) -> Option<State> {
        let control = chip.send_control();
        match self.halted {
            true if self.fault.is_some() => Some(State::Failed),
            true => Some(State::Halted),
            _ if chip.is_frozen() => Some(State::Frozen),
            _ if !control.contains(PortSendCtrl::SDMA_ENABLE) => Some(State::Disabled),
            _ if !control.contains(PortSendCtrl::SEND_ENABLE) => Some(State::SendDisabled),
            _ => None,
        }
    }

    pub fn state(&self, chip: &Chip) -> State {
        self.stop(chip).unwrap_or(match self.blocked_on {
            _ if self.probe.paused => State::Paused,
            _ if self.head == Ring::of(chip).tail => State::Idle,
            Some(_) => State::Blocked,
            None => State::Running,
        })
    }

    /// Follows a write to the port's SendCtrl.
    pub fn control_written(&mut self, chip: &mut Chip, io: &Io<'_>, before: PortSendCtrl) {
        let control = chip.send_control();
        if control.contains(PortSendCtrl::SDMA_HALT) {
            self.halt(chip, io);
        } else if before.contains(PortSendCtrl::SDMA_HALT)
            || !control.contains(PortSendCtrl::SDMA_ENABLE)
        {
            if std::mem::take(&mut self.halted) {
                trace_state(io, "released");
            }
            self.fault = None;
        }
        if control.contains(PortSendCtrl::SDMA_CLEANUP) {
            chip.registers[Register::PortSendCtrl] = (control - PortSendCtrl::SDMA_CLEANUP).bits();
            self.rewind();
            trace_state(io, "cleaned up");
            chip.raise(Interrupt::SDMA_CLEANUP_DONE);
        }
    }

    /// Follows a write that moves or resizes the queue.
    pub fn check_stopped(&self, chip: &Chip, io: &Io<'_>) {
        if self.stop(chip).is_none() {
            io.journal.violation(
                QUEUE,
                "it may be moved or resized only while the engine is stopped",
            );
        }
    }

    pub fn tail_written(&self, chip: &Chip, io: &Io<'_>, before: u16) {
        let ring = Ring::of(chip);
        let note = Note {
            values: [ring.tail, self.head, self.generation.into(), 0].map(u64::from),
            describe: |[tail, head, generation, _]| {
                format!("SDMA tail {tail}, with the head at {head} in generation {generation}")
            },
        };
        io.journal.note(Category::Doorbells, None, note);
        let earlier = Ring {
            tail: before,
            ..ring
        };
        if let (Some(then), Some(now)) =
            (earlier.outstanding(self.head), ring.outstanding(self.head))
            && now < then
            && self.stop(chip).is_none()
        {
            io.journal
                .violation(QUEUE, "the tail may not pass the head, or move back");
        }
    }

    pub fn pace(&self, chip: &Chip, io: &Io<'_>) -> Pace {
        pacing::pace(io.memory, Ring::of(chip), self.head)
    }

    /// Follows a write to SendDmaLenGen. Loading the generation starts the queue afresh.
    pub fn length_written(&mut self, chip: &Chip, io: &Io<'_>, before: SendDmaLenGen) {
        self.check_stopped(chip, io);
        let now = SendDmaLenGen::from(chip.registers[Register::SendDmaLenGen]);
        if now.check_generation() && !before.check_generation() {
            self.generation = now.generation();
            self.rewind();
        }
    }

    fn rewind(&mut self) {
        self.head = 0;
        self.fault = None;
        self.blocked_on = None;
        self.assembly.discard();
    }

    /// Only the change is reported: a second report would make the driver restart the engine again.
    fn halt(&mut self, chip: &mut Chip, io: &Io<'_>) {
        if !std::mem::replace(&mut self.halted, true) {
            trace_state(io, "halted");
            SdmaError::Halt.raise(chip);
            if self.idle_at.take().is_some() {
                self.write_head(chip, io);
            }
        }
    }

    fn fail(&mut self, chip: &mut Chip, io: &Io<'_>, fault: Fault) {
        chip.counters.sdma_errors += 1;
        self.probe.failures += 1;
        // Ever more rarely, so that a guest cannot flood the log.
        if self.probe.failures.is_power_of_two() {
            log::warn!(
                "SDMA halted at descriptor {}: {fault}; the monitor's `sdma error` shows the queue",
                self.head
            );
        }
        trace_state(io, format_args!("error: {fault}"));
        fault.kind.raise(chip);
        self.halt(chip, io);
        self.fault = Some(fault);
        self.probe.last_failure = Some(Arc::new(self.snapshot(chip, io.memory)));
    }

    fn write_head(&self, chip: &mut Chip, io: &Io<'_>) {
        let address = chip.registers[Register::SendDmaHeadAddr];
        chip.post(io, address, &u64::from(self.head).to_le());
    }

    /// Does now what the chip would have done at each write of the tail. A management packet that
    /// passed those packets could take their route away.
    pub fn catch_up(&mut self, chip: &mut Chip, io: &mut Io<'_>) {
        if !self.probe.paused {
            self.run(chip, io, BURST);
        }
    }

    /// Returns when to be polled next.
    pub fn poll(&mut self, chip: &mut Chip, io: &mut Io<'_>) -> Option<Instant> {
        if !self.probe.paused && self.stop(chip).is_none() {
            if self.blocked_on.is_none()
                && let Some(until) =
                    self.gathering
                        .wait(io.memory, io.now, Ring::of(chip), self.head)
            {
                return Some(until);
            }
            if self.run(chip, io, BURST) == BURST {
                return Some(io.now);
            }
        }
        if self.idle_at.take_if(|due| *due <= io.now).is_some() && self.stop(chip).is_none() {
            self.write_head(chip, io);
            self.owes_idle = true;
        }
        // The driver clears the bit and then reads the head from memory. Its write may reach us much
        // later, and must not clear the news of a later head.
        let standing = chip.registers[Register::IntStatus] & Interrupt::SDMA_IDLE.bits() != 0;
        if !standing && std::mem::take(&mut self.owes_idle) && self.stop(chip).is_none() {
            interrupt(chip, Interrupt::SDMA_IDLE);
        }
        self.idle_at
    }

    /// Consumes up to `most` descriptors, and returns how many.
    fn run(&mut self, chip: &mut Chip, io: &mut Io<'_>, most: usize) -> usize {
        let ring = Ring::of(chip);
        let mut consumed = 0;
        while consumed < most && self.head != ring.tail && self.stop(chip).is_none() {
            match self.consume(chip, io, ring) {
                Ok(true) => consumed += 1,
                Ok(false) => break,
                Err(fault) => {
                    self.blame(io, ring, fault.kind);
                    self.fail(chip, io, fault);
                }
            }
        }
        consumed
    }

    /// Reports the driver's mistake, after the descriptor that holds it.
    fn blame(&self, io: &Io<'_>, ring: Ring, error: SdmaError) {
        let Some(rule) = error.rule() else { return };
        if matches!(error, SdmaError::TailOutOfBound | SdmaError::Base) {
            return io.journal.violation(QUEUE, rule);
        }
        if let Ok(descriptor) = ring.fetch(io.memory, self.head) {
            io.journal
                .note(Category::Wqes, None, dump::note(self.head, descriptor));
        }
        io.journal
            .violation(format_args!("SDMA descriptor {}", self.head), rule);
    }

    fn fetch(&self, io: &Io<'_>, ring: Ring) -> Result<Descriptor, Fault> {
        if ring.outstanding(self.head).is_none() {
            let (head, tail, size) = (self.head, ring.tail, ring.size);
            let cause = format!("head {head} and tail {tail} in a queue of {size}");
            return Err(SdmaError::TailOutOfBound.because(cause));
        }
        if !ring.base.is_multiple_of(Descriptor::SIZE) {
            return Err(SdmaError::Base.because(format!("the queue is at {:#x}", ring.base)));
        }
        let descriptor = ring.fetch(io.memory, self.head)?;
        let (found, wanted) = (descriptor.generation(), self.generation);
        if ring.checks_generation && found != wanted {
            let cause = format!("it has generation {found}, and {wanted} is due");
            return Err(SdmaError::GenMismatch.because(cause));
        }
        Ok(descriptor)
    }

    /// Consumes the descriptor at the head, or returns false if its destination has no room.
    fn consume(&mut self, chip: &mut Chip, io: &mut Io<'_>, ring: Ring) -> Result<bool, Fault> {
        if self.blocked_on.is_some_and(|to| chip.must_wait(io, &to)) {
            return Ok(false);
        }
        self.blocked_on = None;
        let descriptor = self.fetch(io, ring)?;
        let buffer = self.assembly.read(io.memory, descriptor)?;
        // The link is asked once, for the descriptor that completes the route headers.
        let route = |bytes| Envelope::parse(Pbc::split(bytes).1).map(|(envelope, ..)| envelope);
        if route(&buffer[..descriptor.offset()]).is_err()
            && let Ok(envelope) = route(buffer)
            && chip.must_wait(io, &envelope)
        {
            self.blocked_on = Some(envelope);
            chip.counters.sdma_waits_for_link += 1;
            return Ok(false);
        }
        let qp = io.journal.wants(Category::Wqes).then(|| queue_pair(buffer));
        io.journal.note(
            Category::Wqes,
            qp.flatten(),
            dump::note(self.head, descriptor),
        );
        if descriptor.last() {
            chip.transmit(io, buffer);
        }
        let history = &mut self.probe.history;
        if history.len() == HISTORY {
            history.pop_front();
        }
        history.push_back(Entry::new(
            self.head,
            descriptor,
            &buffer[descriptor.offset()..],
        ));
        self.idle_at = Some(io.now + pacing::idle_time(buffer));
        self.assembly.keep(self.head, descriptor);
        self.advance(chip, io, ring, descriptor);
        Ok(true)
    }

    fn advance(&mut self, chip: &mut Chip, io: &Io<'_>, ring: Ring, consumed: Descriptor) {
        self.head = ring.after(self.head);
        if self.head == 0 {
            self.generation = (self.generation + 1) % GENERATIONS;
        }
        chip.counters.sdma_descriptors += 1;

        let countdown = chip.registers[Register::SendDmaDescCnt] as u16;
        chip.registers[Register::SendDmaDescCnt] = countdown.saturating_sub(1).into();
        let mut due = Interrupt::empty();
        due.set(Interrupt::SDMA, consumed.interrupt());
        due.set(Interrupt::SDMA_PROGRESS, countdown == 1);
        if consumed.write_head() || !due.is_empty() {
            self.write_head(chip, io);
        }
        interrupt(chip, due);
    }
}

fn trace_state(io: &Io<'_>, change: impl Display) {
    io.journal
        .trace(Category::States, None, || format!("SDMA {change}"));
}

fn interrupt(chip: &mut Chip, interrupt: Interrupt) {
    if chip.send_control().contains(PortSendCtrl::SDMA_INT_ENABLE) {
        chip.raise(interrupt);
    }
}
