//! The command register (HCR), and the doorbell that mirrors it.

use softhca_card::{Category, Fault, Io, Note, Occasion};
use softhca_firmware::mthca::{Bus, Command, Event, Opcode};
use softhca_roce::QueuePair;
use softhca_wire::{big_endian_bits, layout};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromZeros, IntoBytes};

use crate::{Mthca, faults};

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

struct Posted {
    command: Command,
    /// Present if the result is to come as an event.
    token: Option<u16>,
}

#[derive(Clone, Copy)]
struct Outcome {
    status: u8,
    output: u64,
}

impl CommandRegister {
    pub const SIZE: u64 = size_of::<Self>() as u64;

    pub fn word_name(offset: u64) -> &'static str {
        let names = [
            "input_high",
            "input_low",
            "input_modifier",
            "output_high",
            "output_low",
            "token",
            "control",
        ];
        names.get(offset as usize / 4).unwrap_or(&"end")
    }

    pub fn read(&self, offset: u64, data: &mut [u8]) {
        data.iter_mut()
            .zip(self.as_bytes().iter().skip(offset as usize))
            .for_each(|(out, byte)| *out = *byte);
    }

    /// Stores a word, and returns the command if that posted it. Words past the end are ignored.
    fn write(&mut self, offset: u64, word: u32) -> Option<Posted> {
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
}

fn name(opcode: u16) -> String {
    Opcode::try_from(opcode).map_or_else(
        |_| format!("command {opcode:#x}"),
        |opcode| opcode.to_string(),
    )
}

fn describe([opcode, opcode_modifier, input, input_modifier]: [u64; 4]) -> String {
    format!(
        "{} modifier:{input_modifier:#x} op_modifier:{opcode_modifier} input:{input:#x}",
        name(opcode as u16)
    )
}

impl Mthca {
    /// A command runs to its end at once, so only a fault ever leaves the register busy.
    pub(crate) fn write_command_register(&mut self, io: &mut Io<'_>, offset: u64, word: u32) {
        if self.command_register.control.go() {
            return io.journal.violation(
                "the command register",
                "a command must not be posted while another is running",
            );
        }
        let Some(posted) = self.command_register.write(offset, word) else {
            return;
        };
        match self.run_command(io, &posted) {
            Some(outcome) => {
                self.command_register.control.set_status(outcome.status);
                self.command_register.output = outcome.output.into();
            }
            None => self.command_register.control.set_go(posted.token.is_none()),
        }
    }

    pub(crate) fn write_command_doorbell(&mut self, io: &mut Io<'_>, offset: u64, word: u32) {
        if let Some(posted) = self.command_doorbell.write(offset, word) {
            self.run_command(io, &posted);
        }
    }

    /// Returns nothing if the command is never to complete.
    fn run_command(&mut self, io: &mut Io<'_>, posted: &Posted) -> Option<Outcome> {
        // Earlier doorbells of this batch come first, since the command may end their queue pairs.
        self.deal_turns(io);
        let command = &posted.command;
        let values = [
            command.opcode.into(),
            command.opcode_modifier.into(),
            command.input,
            command.input_modifier.into(),
        ];
        let qpn = command.qpn();
        io.journal.remember(Note { values, describe });
        io.journal.trace(Category::Commands, qpn, || {
            format!(
                "{} {}",
                describe(values),
                command.describe_mailbox(io.memory).unwrap_or_default()
            )
            .trim_end()
            .into()
        });
        self.counters.commands += 1;
        let fault = io.faults.strike(Occasion::Command, [qpn, None], |fault| {
            faults::aims_at(fault, command.opcode())
        });
        let outcome = match fault.clone() {
            None => Some(self.watching_port(io, |card, io| card.execute(io, command))),
            Some(Fault::CommandFail { status, .. }) => Some(Outcome { status, output: 0 }),
            Some(_) => None,
        };
        io.journal.trace(Category::Commands, qpn, || {
            let end = outcome.map_or("never completes".into(), |done| {
                format!("status:{:#04x} output:{:#x}", done.status, done.output)
            });
            format!(
                "{} {end}{}",
                name(command.opcode),
                if fault.is_some() { ", by a fault" } else { "" }
            )
        });
        let Outcome { status, output } = outcome?;
        self.counters.commands_failed += u64::from(status != 0);
        if let Some(token) = posted.token {
            self.firmware.hca.eqs.post(Event::Command {
                token,
                status,
                output,
            });
        }
        outcome
    }

    fn execute(&mut self, io: &mut Io<'_>, command: &Command) -> Outcome {
        let state = |card: &Self| {
            command
                .qpn()
                .and_then(|qpn| card.firmware.hca.qps.table.get(qpn))
                .map(|qp| qp.transport.state())
        };
        let before = state(self);
        if let Some(qpn) = command.qpn() {
            self.with_transport(io, qpn, QueuePair::release_ack);
        }
        let mut bus = Bus {
            now: io.now,
            memory: io.memory,
            link: io.link,
            broken_rule: None,
        };
        let result = self.firmware.execute(&mut bus, command);
        let refused = result
            .err()
            .filter(|refusal| !refusal.is_routine)
            .map(|refusal| refusal.reason);
        if let Some(rule) = refused.or(bus.broken_rule) {
            io.journal.violation(
                format_args!("{} {:#x}", name(command.opcode), command.input_modifier),
                rule,
            );
        }
        if let Some(qpn) = command.qpn() {
            crate::turns::trace_state(io.journal, qpn, before, state(self));
        }
        Outcome {
            status: result.map_or_else(|refusal| refusal.status.into(), |_| 0),
            output: result.unwrap_or(0),
        }
    }
}
