//! The monitor's commands for this card.

use clap::Subcommand;
use softhca_card::Io;
use softhca_monitor::{Answer, Filter, Hex, Outcome, Value, json};

use crate::Qib;
use crate::mmio::register_name;
use crate::receive::Pointer;
use crate::registers::Location;
use crate::sdma::SdmaCommand;

#[derive(Subcommand)]
pub enum MonitorCommand {
    /// Show the send DMA engine and its outstanding descriptors, or hold it, or make it fail
    Sdma {
        #[command(subcommand)]
        command: Option<SdmaCommand>,
    },
    /// List the registers
    Regs(Filter),
}

impl Qib {
    pub(crate) fn run(&mut self, io: &mut Io<'_>, command: MonitorCommand) -> Outcome {
        match command {
            MonitorCommand::Sdma { command } => self.sdma.run_command(&mut self.chip, io, command),
            MonitorCommand::Regs(filter) => Ok(self.register_table(filter)),
        }
    }

    fn register_table(&self, filter: Filter) -> Answer {
        let contexts = self.receiver.enabled(&self.chip);
        let offsets = Location::listed().chain(contexts.flat_map(Pointer::offsets));
        let values: Vec<_> = offsets.map(|offset| (offset, self.peek(offset))).collect();
        let row = |(offset, value): (u64, Option<u64>)| json!({ "name": register_name(offset), "offset": format!("{offset:#08x}"), "value": value.map(Hex) });
        Answer::deferred(move || Answer::table(values.into_iter().map(row).collect(), filter))
    }

    pub(crate) fn summary(&self) -> Value {
        let (chip, receiver) = (&self.chip, &self.receiver);
        let contexts = receiver
            .enabled(chip)
            .map(|number| receiver.contexts[number].info(chip));
        json!({
            "device": "QLogic QLE7340 (1077:7322)",
            "guid": self.guid.to_string(),
            "lid": chip.lid().to_string(),
            "port_state": format!("{:?}", chip.link().state()),
            "physical_state": format!("{:?}", chip.link().physical_state()),
            "frozen": chip.is_frozen(),
            "sdma": self.sdma.state(chip),
            "busy_pio_buffers": self.pio.busy(),
            "waiting_packets": receiver.backlog(),
            "receive_contexts": contexts.collect::<Vec<_>>(),
        })
    }
}
