//! BAR 0. Every register is made of big-endian words.

use softhca_card::{Card, Io};
use softhca_firmware::mthca::limits::{EQS, INTX_PIN, register};

use crate::Mthca;
use crate::command::CommandRegister;

const COMMAND_END: u64 = register::COMMAND + CommandRegister::SIZE;
/// The low half of each 64-bit register, which is all that 32 event queues and the pin need.
const EQ_ARM_LOW: u64 = register::EQ_ARM + 4;
const CLEAR_INTERRUPT_LOW: u64 = register::CLEAR_INTERRUPT + 4;
const EQ_CONSUMER_STRIDE: u64 = 8;
const EQ_CONSUMER_END: u64 = register::EQ_CONSUMER + (EQ_CONSUMER_STRIDE << EQS.log_max);

impl Mthca {
    /// Only the command register reads as anything but zero.
    pub(crate) fn read_register(&self, offset: u64, data: &mut [u8]) {
        if let register::COMMAND..COMMAND_END = offset {
            self.command_register.read(offset - register::COMMAND, data);
        }
    }

    pub(crate) fn write_register(&mut self, io: &mut Io<'_>, offset: u64, word: u32) {
        let eqs = &mut self.firmware.hca.eqs;
        match offset {
            register::COMMAND..COMMAND_END => {
                if let Some(posted) = self
                    .command_register
                    .write(offset - register::COMMAND, word)
                {
                    let outcome = self.run_command(io, &posted);
                    self.command_register.finish(outcome);
                }
            }
            register::EQ_CONSUMER..EQ_CONSUMER_END if offset.is_multiple_of(EQ_CONSUMER_STRIDE) => {
                if let Some(eq) =
                    eqs.touch(((offset - register::EQ_CONSUMER) / EQ_CONSUMER_STRIDE) as u32)
                {
                    eq.consumer = word;
                }
            }
            EQ_ARM_LOW => {
                for index in (0..u32::BITS).filter(|index| word >> index & 1 != 0) {
                    if let Some(eq) = eqs.touch(index) {
                        eq.armed = true;
                    }
                }
            }
            CLEAR_INTERRUPT_LOW if word >> INTX_PIN & 1 != 0 => io.interrupts.intx = false,
            register::RESET if word & 1 != 0 => self.reset(io),
            register::EQ_ARM
            | register::CLEAR_INTERRUPT
            | CLEAR_INTERRUPT_LOW
            | register::RESET => {}
            _ => self.complain(format_args!(
                "ignored a write at {offset:#x} of BAR 0, where no register is"
            )),
        }
    }
}
