//! Accesses to BAR 0: hands each to the unit that it concerns.

use softhca_card::{Card, Io};

use crate::Qib;
use crate::bits::{Control, IbcCtrlA, PortError, PortSendCtrl};
use crate::pio::Place;
use crate::receive::{Pointer, eager_count};
use crate::registers::{Access, Location, Register, WIDTH};

/// Up to eight bytes written to one register.
#[derive(Clone, Copy)]
struct Written {
    /// In their place, with zeros around them.
    bits: u64,
    mask: u64,
}

impl Written {
    fn new(offset: u64, data: &[u8]) -> Self {
        let (mut bits, mut mask) = ([0; WIDTH as usize], [0; WIDTH as usize]);
        for (place, byte) in ((offset % WIDTH) as usize..bits.len()).zip(data) {
            (bits[place], mask[place]) = (*byte, u8::MAX);
        }
        Self {
            bits: u64::from_le_bytes(bits),
            mask: u64::from_le_bytes(mask),
        }
    }

    fn over(self, old: u64) -> u64 {
        old & !self.mask | self.bits
    }
}

pub fn register_name(offset: u64) -> Option<String> {
    if let Some((context, pointer)) = Pointer::of(offset) {
        Some(format!("{pointer:?}[{context}]"))
    } else if let Some(place) = Place::of(offset) {
        Some(place.to_string())
    } else {
        Location::of(offset).map(|location| location.to_string())
    }
}

impl Qib {
    /// The register that holds the byte at `offset`. Looking changes nothing.
    pub(crate) fn peek(&self, offset: u64) -> Option<u64> {
        if let Some((context, pointer)) = Pointer::of(offset) {
            return Some(self.receiver.contexts[context].read(pointer));
        }
        let (chip, location) = (&self.chip, Location::of(offset)?);
        Some(match location.register {
            Register::IbcStatusA => chip.link_status().into(),
            Register::ExtStatus => self.gpio.status().into(),
            Register::IntGranted => chip.granted_vectors(),
            Register::RcvEgrCnt => eager_count(chip) as u64,
            Register::SendDmaHead => self.sdma.head_register(),
            Register::SendDmaStatus => self.sdma.status_register(),
            block @ (Register::Counters | Register::PortCounters) => {
                let overflows = self.receiver.contexts.each_ref().map(|c| c.overflows);
                chip.counters.register(block, location.index, &overflows)
            }
            _ => chip.registers.get(location),
        })
    }

    pub(crate) fn read_bar(&mut self, io: &mut Io<'_>, offset: u64) -> u64 {
        let value = self.peek(offset);
        let (chip, now) = (&mut self.chip, io.now);
        chip.counters.unknown_register_accesses += u64::from(value.is_none());
        let unacknowledged =
            chip.registers[Register::PortErrStatus] & PortError::LINK_CHANGED.bits();
        if offset == Register::IbcStatusA as u64 && unacknowledged == 0 {
            chip.change_link(io, |link| link.seen(now));
        }
        value.unwrap_or(0)
    }

    pub(crate) fn write_bar(&mut self, io: &mut Io<'_>, offset: u64, data: &[u8]) {
        let written = Written::new(offset, data);
        if let Some((context, pointer)) = Pointer::of(offset) {
            let context = &mut self.receiver.contexts[context];
            context.write(&self.chip, io, pointer, written.over(context.read(pointer)));
        } else if let Some(place) = Place::of(offset) {
            if place.begins_management() {
                self.sdma.catch_up(&mut self.chip, io);
            }
            self.pio.write(&mut self.chip, io, place, data);
        } else if let Some(location) = Location::of(offset) {
            let registers = &mut self.chip.registers;
            let (slot, before) = ((location.register, location.index), registers.get(location));
            match location.access {
                Access::Fixed => {}
                Access::Stored => registers[slot] = written.over(before),
                Access::OneClears => registers[slot] &= !written.bits,
            }
            self.react(io, location.register, before, written);
        } else {
            self.chip.counters.unknown_register_accesses += 1;
        }
    }

    /// Does what a write sets off, once its value has been stored.
    fn react(&mut self, io: &mut Io<'_>, register: Register, before: u64, written: Written) {
        let (chip, bits) = (&mut self.chip, written.bits);
        match register {
            Register::Control if bits & Control::RESET.bits() != 0 => self.reset(io),
            Register::IntClear => chip.clear_interrupts(bits),
            Register::IntGranted => chip.release_vectors(bits),
            Register::ErrClear => chip.registers[Register::ErrStatus] &= !bits,
            Register::HwErrClear => chip.registers[Register::HwErrStatus] &= !bits,
            Register::PortErrClear => chip.registers[Register::PortErrStatus] &= !bits,
            Register::GpioClear => chip.registers[Register::GpioStatus] &= !bits,
            Register::ExtCtrl | Register::GpioOut | Register::GpioMask => self.gpio.update(chip),
            Register::AhbTransaction => {
                let access = chip.registers[Register::AhbAccessCtrl];
                chip.registers[register] = self.serdes.transact(access, written.over(before));
            }
            Register::IbcCtrlA => {
                let control = IbcCtrlA::from(written.over(before));
                let (link, physical) = (control.link_command(), control.physical_command());
                chip.registers[register] =
                    control.with_link_command(0).with_physical_command(0).into();
                chip.change_link(io, |training| {
                    training.command(control.link_enabled(), link.into(), physical.into())
                });
            }
            Register::SendCtrl => self.pio.control_written(chip, io, before.into()),
            Register::PortSendCtrl => {
                if bits & PortSendCtrl::DRAIN_LAUNCH_QUEUE.bits() != 0 {
                    self.pio.drain(chip, io);
                }
                let before = PortSendCtrl::from_bits_retain(before);
                self.sdma.control_written(chip, io, before);
            }
            Register::SendDmaBase => self.sdma.check_stopped(chip, io),
            Register::SendDmaLenGen => self.sdma.length_written(chip, io, before.into()),
            Register::SendDmaTail => {
                self.sdma.tail_written(chip, io, before as u16);
                self.pace = self.sdma.pace(chip, io);
            }
            Register::PortRcvCtrl => self.receiver.control_written(chip, io, before.into()),
            _ => {}
        }
    }
}
