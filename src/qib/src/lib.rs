//! A QLogic QLE7340: the 7322 chip with one port, as Linux's `ib_qib` drives it.
//!
//! The driver runs the InfiniBand transport itself, so this card only moves whole packets: out of
//! PIO buffers or the SDMA queue, and into header queues and eager buffers. `docs/qib.md` is the
//! programmer's reference.

mod bits;
mod chip;
mod counters;
mod faults;
mod gpio;
mod mmio;
mod monitor;
mod pio;
mod receive;
mod registers;
mod sdma;
mod traffic;
mod transmit;

use std::time::Instant;

use clap::{ArgMatches, Command, FromArgMatches, Subcommand};
use softhca_card::{Card, Fault, Io, Pace, Strike, Traffic};
use softhca_firmware::qib::Serdes;
use softhca_monitor::{Outcome, Refusal, Value};
use softhca_pci::{Bar, Identity, Msix};
use softhca_wire::{Counter, Guid, Packet, Qpn};

use crate::bits::ChipError;
use crate::chip::Chip;
use crate::faults::Breakdown;
use crate::gpio::Gpio;
use crate::monitor::MonitorCommand;
use crate::pio::Pio;
use crate::receive::Receiver;
use crate::registers::{Register, WIDTH};
use crate::sdma::Sdma;

const IDENTITY: Identity = Identity {
    vendor: 0x1077,
    device: 0x7322,
    revision: 2,
    bars: &[Bar {
        index: 0,
        size: 4 << 20,
        prefetchable: false,
    }],
    msix: Msix {
        vectors: 32,
        table: Register::MsixTable as u32,
        pending_bits: 0x9000,
    },
};

/// The card.
pub struct Qib {
    guid: Guid,
    chip: Chip,
    gpio: Gpio,
    serdes: Serdes,
    pio: Pio,
    sdma: Sdma,
    receiver: Receiver,
    /// That of the latest write.
    pace: Pace,
}

impl Qib {
    /// A card whose EEPROM holds `guid`.
    pub fn new(guid: Guid) -> Self {
        Self {
            guid,
            chip: Chip::default(),
            gpio: Gpio::new(guid),
            serdes: Serdes::default(),
            pio: Pio::default(),
            sdma: Sdma::default(),
            receiver: Receiver::default(),
            pace: Pace::Awaited,
        }
    }
}

impl Card for Qib {
    fn identity(&self) -> Identity {
        IDENTITY
    }

    fn read(&mut self, io: &mut Io<'_>, _bar: u8, offset: u64, data: &mut [u8]) {
        self.chip.counters.register_reads += 1;
        let register = self.read_bar(io, offset).to_le_bytes();
        for (out, byte) in data.iter_mut().zip(&register[(offset % WIDTH) as usize..]) {
            *out = *byte;
        }
    }

    fn write(&mut self, io: &mut Io<'_>, _bar: u8, offset: u64, data: &[u8]) {
        self.chip.counters.register_writes += 1;
        self.pace = Pace::Awaited;
        self.write_bar(io, offset, data);
    }

    fn pace(&self) -> Pace {
        self.pace
    }

    fn reset(&mut self, io: &mut Io<'_>) {
        io.link.set_enabled(false);
        self.chip = Chip::default();
        self.chip.raise(ChipError::RESET);
        self.gpio.update(&mut self.chip);
        self.serdes = Serdes::default();
        self.pio = Pio::default();
        self.sdma.reset();
        self.receiver = Receiver::default();
    }

    fn link_changed(&mut self, io: &mut Io<'_>, up: bool) {
        self.chip.change_link(io, |link| link.cable_changed(up));
    }

    fn receive(&mut self, io: &mut Io<'_>, packet: Packet<'_>) {
        self.receiver.receive(&mut self.chip, io, packet);
    }

    fn poll(&mut self, io: &mut Io<'_>) -> Option<Instant> {
        let (chip, now) = (&mut self.chip, io.now);
        self.pio.poll(chip, io);
        let deadlines = [
            chip.change_link(io, |link| link.poll(now)),
            self.sdma.poll(chip, io),
            self.receiver.poll(chip, io),
        ];
        chip.signal(io.interrupts);
        deadlines.into_iter().flatten().min()
    }

    fn is_backlogged(&self) -> bool {
        self.receiver.backlog() != 0
    }

    fn counters(&self) -> Vec<Counter> {
        self.chip.counters.list()
    }

    fn traffic(&self) -> Vec<Traffic> {
        self.chip.traffic.list()
    }

    fn register_name(&self, _bar: u8, offset: u64) -> Option<String> {
        mmio::register_name(offset)
    }

    fn check_fault(&self, fault: &Fault, _: Option<Qpn>) -> Result<(), Refusal> {
        Breakdown::of(fault).map(drop)
    }

    fn suffer(&mut self, _: &mut Io<'_>, strike: &Strike) {
        if let Ok(breakdown) = Breakdown::of(&strike.fault) {
            breakdown.raise(&mut self.chip);
        }
    }

    fn info(&self) -> Value {
        self.summary()
    }

    fn declare_commands(&self, monitor: Command) -> Command {
        MonitorCommand::augment_subcommands(monitor)
    }

    fn run_command(&mut self, io: &mut Io<'_>, command: &ArgMatches) -> Outcome {
        self.run(io, MonitorCommand::from_arg_matches(command)?)
    }
}
