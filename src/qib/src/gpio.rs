//! The general-purpose pins, between their registers and the board.

use softhca_firmware::qib::{Board, Pins};
use softhca_wire::Guid;

use crate::bits::{ExtCtrl, ExtStatus};
use crate::chip::Chip;
use crate::registers::Register;

pub struct Gpio {
    board: Board,
    /// The unmasked pins that were at their interrupting level at the last look.
    asserted: u64,
}

impl Gpio {
    pub fn new(guid: Guid) -> Self {
        Self {
            board: Board::new(guid),
            asserted: 0,
        }
    }

    pub fn status(&self) -> ExtStatus {
        ExtStatus::new()
            .with_self_test_done(true)
            .with_pins(self.board.pins().bits())
    }

    /// Drives the pins as the registers say, and latches each one that has become asserted.
    pub fn update(&mut self, chip: &mut Chip) {
        let registers = &mut chip.registers;
        let control = ExtCtrl::from(registers[Register::ExtCtrl]);
        let high = !control.driven() | registers[Register::GpioOut] as u16;
        self.board.drive(Pins::from_bits_retain(high));
        let levels = self.board.pins().bits() ^ control.inverted();
        let asserted = u64::from(levels) & registers[Register::GpioMask];
        registers[Register::GpioStatus] |= asserted & !self.asserted;
        self.asserted = asserted;
    }
}
