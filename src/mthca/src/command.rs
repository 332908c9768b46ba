//! The command register (HCR), and the doorbell that mirrors it.

use softhca_card::Io;
use softhca_firmware::mthca::{Bus, Command, Event, Opcode, Status};
use softhca_wire::{big_endian_bits, layout};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromZeros, IntoBytes};

use crate::Mthca;

big_endian_bits! { u32 as U32;
    pub struct Control {
        status: u8,
        /// Software sets it to post the command, and the card clears it.
        go: bool,
        /// The result is to come as an event.
        event: bool,
        #[bits(6)]
        __: u8,
        #[bits(4)]
        opcode_modifier: u8,
        #[bits(12)]
        opcode: u16,
    }
}

layout! {
    pub struct CommandRegister {
        input: U64,
        input_modifier: U32,
        output: U64,
        token: U16,
        _0x16: U16,
        control: Control,
    }
}

impl Default for CommandRegister {
    fn default() -> Self {
        Self::new_zeroed()
    }
}

pub struct Posted {
    command: Command,
    /// Present if the result is to come as an event.
    token: Option<u16>,
}

#[derive(Clone, Copy)]
pub struct Outcome {
    status: u8,
    output: u64,
}

impl CommandRegister {
    pub const SIZE: u64 = size_of::<Self>() as u64;

    pub fn read(&self, offset: u64, data: &mut [u8]) {
        data.iter_mut()
            .zip(self.as_bytes().iter().skip(offset as usize))
            .for_each(|(out, byte)| *out = *byte);
    }

    /// Stores a word, and returns the command if that posted it. Words past the end are ignored.
    pub fn write(&mut self, offset: u64, word: u32) -> Option<Posted> {
        word.to_be()
            .write_to_prefix(self.as_mut_bytes().get_mut(offset as usize..)?)
            .ok()?;
        let control = self.control;
        self.control.set_go(false);
        let command = Command {
            opcode: control.opcode(),
            opcode_modifier: control.opcode_modifier(),
            input: self.input.get(),
            input_modifier: self.input_modifier.get(),
            output: self.output.get(),
        };
        control.go().then_some(Posted {
            command,
            token: control.event().then_some(self.token.get()),
        })
    }

    pub fn finish(&mut self, outcome: Outcome) {
        self.control.set_status(outcome.status);
        self.output = outcome.output.into();
    }
}

impl Mthca {
    /// A command runs to its end at once, so the driver never sees the register busy.
    pub(crate) fn run_command(&mut self, io: &mut Io<'_>, posted: &Posted) -> Outcome {
        let command = &posted.command;
        let result = self.firmware.execute(
            &mut Bus {
                now: io.now,
                memory: io.memory,
                link: io.link,
            },
            command,
        );
        log::debug!("command {:?} {command:x?}: {result:x?}", command.opcode());
        self.counters.commands += 1;
        if let Err(refusal) = result {
            self.counters.commands_failed += 1;
            // A correct driver draws these: they are answers, not mistakes.
            let routine = matches!(refusal.status, Status::NoLocalMemory | Status::BadPacket)
                || command.opcode() == Some(Opcode::ResizeCq);
            if !routine {
                self.complain(format_args!(
                    "command {:#05x} on {:#x} failed with {refusal}",
                    command.opcode, command.input_modifier
                ));
            }
        }
        let outcome = Outcome {
            status: result.map_or_else(|refusal| refusal.status.into(), |_| 0),
            output: result.unwrap_or(0),
        };
        self.report_port_change();
        if let Some(token) = posted.token {
            self.firmware.hca.eqs.post(Event::Command {
                token,
                status: outcome.status,
                output: outcome.output,
            });
        }
        outcome
    }
}
