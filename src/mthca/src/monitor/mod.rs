//! The monitor commands that show the card's objects.

mod memory;
mod qps;
mod queues;

use clap::Subcommand;
use softhca_card::Io;
use softhca_firmware::mthca::QueuePair;
use softhca_firmware::mthca::limits::{FIRMWARE_VERSION, register};
use softhca_monitor::{Answer, Filter, Outcome, Refusal, Value, json, number};
use softhca_wire::{MemoryKey, Qpn};

use crate::Mthca;

/// The entries that a detailed view shows of any list.
const SHOWN: usize = 64;

#[derive(Subcommand)]
pub enum Show {
    /// List the queue pairs, or show one with its pending WQEs and what it waits for
    Qps {
        qpn: Option<Qpn>,
        #[command(flatten)]
        filter: Filter,
    },
    /// List the completion queues, or show one with its unread entries
    Cqs(Choice),
    /// List the shared receive queues, or show one with its posted WQEs
    Srqs(Choice),
    /// List the event queues, or show one with its latest entries
    Eqs(Choice),
    /// List the memory regions, or show a key's translation to guest pages
    Mrs {
        #[arg(value_parser = number::<u32>)]
        key: Option<u32>,
        /// Start at the page of this address in the region
        #[arg(long, value_name = "ADDRESS", requires = "key", value_parser = number::<u64>)]
        from: Option<u64>,
        #[command(flatten)]
        filter: Filter,
    },
    /// List the registers
    Regs(Filter),
    /// List the ICM that is mapped, and what lies in it
    Icm(Filter),
}

#[derive(clap::Args)]
pub struct Choice {
    #[arg(value_parser = number::<u32>)]
    number: Option<u32>,
    #[command(flatten)]
    filter: Filter,
}

fn missing(kind: &str, number: u32, list: &str) -> Refusal {
    Refusal(format!(
        "the card has no {kind} {number:#x}; `{list}` lists those that it has"
    ))
}

/// Makes a row into a detailed view by adding fields.
fn detailed(row: impl serde::Serialize, details: Value) -> Answer {
    let mut view = json!(row);
    if let (Some(view), Value::Object(details)) = (view.as_object_mut(), details) {
        view.extend(details);
    }
    Answer::new(view)
}

impl Mthca {
    /// Takes 0 and 1 for the special queue pairs, as well as their numbers in the table.
    pub(crate) fn find_qp(&self, qpn: Qpn) -> Result<&QueuePair, Refusal> {
        let qps = &self.firmware.hca.qps;
        qps.table
            .get(qps.resolve(qpn).unwrap_or(qpn))
            .ok_or_else(|| missing("queue pair outside RESET numbered", qpn.get(), "qps"))
    }

    pub(crate) fn summary(&self) -> Value {
        let (agent, hca) = (&self.firmware.port.agent, &self.firmware.hca);
        json!({
            "device": "Mellanox InfiniHost III Ex",
            "guid": self.guid.to_string(),
            "lid": agent.lid().to_string(),
            "port_state": format!("{:?}", agent.state()),
            "firmware_version": FIRMWARE_VERSION.map(|part| part.to_string()).join("."),
            "firmware": self.firmware.phase(),
            "queue_pairs": hca.qps.table.len(),
            "completion_queues": hca.cqs.len(),
            "shared_receive_queues": hca.srqs.len(),
            "event_queues": hca.eqs.table.len(),
            "memory_regions": hca.regions.count(),
        })
    }

    /// Each register word that holds anything. Those that are only written show what the card keeps of them.
    fn registers(&self, io: &Io<'_>) -> Vec<Value> {
        let eqs = &self.firmware.hca.eqs.table;
        let read = |offset| {
            let mut word = [0; 4];
            self.read_register(offset, &mut word);
            (offset, u32::from_be_bytes(word))
        };
        let command = (register::COMMAND..crate::registers::COMMAND_END)
            .step_by(4)
            .map(read);
        let consumers = eqs.iter().map(|eq| {
            (
                register::EQ_CONSUMER + crate::registers::EQ_CONSUMER_STRIDE * u64::from(eq.eqn.0),
                eq.consumer,
            )
        });
        let armed = eqs
            .iter()
            .fold(0, |bits, eq| bits | u32::from(eq.armed) << eq.eqn.0);
        let interrupt = u32::from(io.interrupts.intx) << softhca_firmware::mthca::limits::INTX_PIN;
        let others = [
            read(register::ERROR_BUFFER),
            (crate::registers::EQ_ARM_LOW, armed),
            (crate::registers::CLEAR_INTERRUPT_LOW, interrupt),
        ];
        let row = |(offset, value): (u64, u32)| json!({ "name": crate::registers::name(offset), "offset": format!("{offset:#07x}"), "value": format!("{value:#010x}") });
        command.chain(consumers).chain(others).map(row).collect()
    }

    pub(crate) fn show(&self, io: &Io<'_>, command: Show) -> Outcome {
        let hca = &self.firmware.hca;
        let translator = hca.regions.translator(io.memory, &self.firmware.icm);
        Ok(match command {
            Show::Qps { qpn: Some(qpn), .. } => {
                self.qp_view(translator, self.find_qp(qpn)?, io.now)
            }
            Show::Qps { filter, .. } => Answer::table(
                hca.qps
                    .table
                    .iter()
                    .map(|qp| self.qp_row(translator, qp))
                    .collect(),
                filter,
            ),
            Show::Cqs(Choice {
                number: Some(cqn), ..
            }) => queues::cq_view(
                translator,
                hca.cqs.get(cqn).ok_or_else(|| missing("CQ", cqn, "cqs"))?,
            ),
            Show::Cqs(Choice { filter, .. }) => Answer::table(
                hca.cqs
                    .iter()
                    .map(|cq| queues::cq_row(translator, cq))
                    .collect(),
                filter,
            ),
            Show::Srqs(Choice {
                number: Some(srqn), ..
            }) => queues::srq_view(
                translator,
                hca.srqs
                    .get(srqn)
                    .ok_or_else(|| missing("SRQ", srqn, "srqs"))?,
            ),
            Show::Srqs(Choice { filter, .. }) => Answer::table(
                hca.srqs
                    .iter()
                    .map(|srq| queues::srq_row(translator, srq))
                    .collect(),
                filter,
            ),
            Show::Eqs(Choice {
                number: Some(eqn), ..
            }) => queues::eq_view(
                translator,
                &hca.eqs,
                hca.eqs
                    .table
                    .get(eqn)
                    .ok_or_else(|| missing("EQ", eqn, "eqs"))?,
            ),
            Show::Eqs(Choice { filter, .. }) => {
                Answer::table(hca.eqs.table.iter().map(queues::eq_row).collect(), filter)
            }
            Show::Mrs {
                key: Some(key),
                from,
                ..
            } => memory::region_view(
                translator,
                hca.regions
                    .get(MemoryKey(key))
                    .ok_or_else(|| missing("key", key, "mrs"))?,
                from,
            )?,
            Show::Mrs { filter, .. } => {
                Answer::table(hca.regions.list().map(memory::region_row).collect(), filter)
            }
            Show::Regs(filter) => Answer::table(self.registers(io), filter),
            Show::Icm(filter) => Answer::table(memory::icm_rows(&self.firmware), filter),
        })
    }
}
