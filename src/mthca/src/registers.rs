//! BAR 0. Every register is made of big-endian words.

use softhca_card::{Card, Io};
use softhca_firmware::mthca::limits::{EQS, INTX_PIN, register};

use crate::Mthca;
use crate::command::CommandRegister;

pub const COMMAND_END: u64 = register::COMMAND + CommandRegister::SIZE;
/// The low half of each 64-bit register, which is all that 32 event queues and the pin need.
pub const EQ_ARM_LOW: u64 = register::EQ_ARM + 4;
pub const CLEAR_INTERRUPT_LOW: u64 = register::CLEAR_INTERRUPT + 4;
pub const EQ_CONSUMER_STRIDE: u64 = 8;
const EQ_CONSUMER_END: u64 = register::EQ_CONSUMER + (EQ_CONSUMER_STRIDE << EQS.log_max);

/// The error buffer's first word after a catastrophic error. Its top byte, zero, says "internal error".
const INTERNAL_ERROR: u32 = 1;
const ERROR_BUFFER_END: u64 = register::ERROR_BUFFER + 4 * register::ERROR_BUFFER_WORDS as u64;

pub fn name(offset: u64) -> Option<String> {
    Some(match offset {
        register::COMMAND..COMMAND_END => format!(
            "HCR.{}",
            CommandRegister::word_name(offset - register::COMMAND)
        ),
        register::ERROR_BUFFER..ERROR_BUFFER_END => {
            format!("ERROR_BUFFER[{}]", (offset - register::ERROR_BUFFER) / 4)
        }
        register::EQ_CONSUMER..EQ_CONSUMER_END => format!(
            "EQ_CONSUMER[{}]",
            (offset - register::EQ_CONSUMER) / EQ_CONSUMER_STRIDE
        ),
        register::EQ_ARM | EQ_ARM_LOW => "EQ_ARM".into(),
        register::CLEAR_INTERRUPT | CLEAR_INTERRUPT_LOW => "CLEAR_INTERRUPT".into(),
        register::RESET => "RESET".into(),
        _ => return None,
    })
}

impl Mthca {
    /// All else reads as zero.
    pub(crate) fn read_register(&self, offset: u64, data: &mut [u8]) {
        match offset {
            register::COMMAND..COMMAND_END => {
                self.command_register.read(offset - register::COMMAND, data)
            }
            register::ERROR_BUFFER if self.catastrophe => {
                data.iter_mut()
                    .zip(INTERNAL_ERROR.to_be_bytes())
                    .for_each(|(out, byte)| *out = byte);
            }
            _ => {}
        }
    }

    pub(crate) fn write_register(&mut self, io: &mut Io<'_>, offset: u64, word: u32) {
        let eqs = &mut self.firmware.hca.eqs;
        match offset {
            register::COMMAND..COMMAND_END => {
                self.write_command_register(io, offset - register::COMMAND, word)
            }
            register::EQ_CONSUMER..EQ_CONSUMER_END if offset.is_multiple_of(EQ_CONSUMER_STRIDE) => {
                if let Some(eq) =
                    eqs.touch(((offset - register::EQ_CONSUMER) / EQ_CONSUMER_STRIDE) as u32)
                {
                    if word.wrapping_sub(eq.consumer) > eq.producer.wrapping_sub(eq.consumer) {
                        return io.journal.violation(
                            format_args!("EQ {}", eq.eqn.0),
                            "the consumer index must stay within the events produced",
                        );
                    }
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
            _ => io.journal.violation(
                format_args!("BAR0+{offset:#x}"),
                "no register is there to write",
            ),
        }
    }
}
