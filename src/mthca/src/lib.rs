//! A Mellanox InfiniHost III Ex (mem-free, one port): its registers, doorbells and queue formats.

mod arrivals;
mod command;
mod counters;
mod cq;
mod doorbells;
mod eq;
mod faults;
mod monitor;
mod port;
mod queues;
mod registers;
mod streak;
mod turns;
mod wqe;

use std::time::Instant;

use clap::{ArgMatches, FromArgMatches, Subcommand};
use softhca_card::{Card, Category, Fault, Io, Pace, Strike, Traffic};
use softhca_firmware::mthca::limits::{self, register};
use softhca_firmware::mthca::{Event, Firmware};
use softhca_monitor::{Outcome, Refusal, Value};
use softhca_pci::{Bar, Identity, Msix};
use softhca_wire::mad::PortState;
use softhca_wire::{Counter, Guid, Packet, Qpn};

use self::command::CommandRegister;
use self::counters::Counters;
use self::doorbells::HalfDoorbell;
use self::port::{Multicast, Tally};
use self::streak::Streak;

const REGISTERS_BAR: u8 = 0;
const DOORBELLS_BAR: u8 = 2;

pub struct Mthca {
    guid: Guid,
    firmware: Firmware,
    command_register: CommandRegister,
    command_doorbell: CommandRegister,
    half_doorbells: Vec<HalfDoorbell>,
    multicast: Multicast,
    tally: Tally,
    streak: Streak,
    /// That of the latest write.
    pace: Pace,
    /// The error buffer shows a catastrophic error.
    catastrophe: bool,
    counters: Counters,
    transport_counters: softhca_roce::Counters,
}

impl Mthca {
    pub fn new(guid: Guid) -> Self {
        Self {
            guid,
            firmware: Firmware::new(guid),
            command_register: CommandRegister::default(),
            command_doorbell: CommandRegister::default(),
            half_doorbells: Vec::new(),
            multicast: Multicast::default(),
            tally: Tally::default(),
            streak: Streak::default(),
            pace: Pace::Awaited,
            catastrophe: false,
            counters: Counters::default(),
            transport_counters: softhca_roce::Counters::default(),
        }
    }

    fn is_active(&self) -> bool {
        self.firmware.port.agent.state() == PortState::Active
    }

    /// Runs something that may change the port's state, and tells the driver if it did.
    fn watching_port<R>(
        &mut self,
        io: &mut Io<'_>,
        work: impl FnOnce(&mut Self, &mut Io<'_>) -> R,
    ) -> R {
        let before = self.firmware.port.agent.state();
        let result = work(self, io);
        let after = self.firmware.port.agent.state();
        if before != after {
            io.journal.trace(Category::States, None, || {
                format!("port {before:?} -> {after:?}")
            });
        }
        if (before == PortState::Active) != self.is_active() {
            self.firmware.hca.eqs.post(Event::Port {
                active: after == PortState::Active,
            });
        }
        result
    }
}

impl Card for Mthca {
    fn identity(&self) -> Identity {
        Identity {
            vendor: limits::VENDOR,
            device: limits::DEVICE,
            revision: limits::REVISION,
            bars: &[
                Bar {
                    index: REGISTERS_BAR,
                    size: 1 << 20,
                    prefetchable: false,
                },
                Bar {
                    index: DOORBELLS_BAR,
                    size: limits::UAR_SPACE,
                    prefetchable: true,
                },
            ],
            msix: Msix {
                vectors: limits::VECTORS.into(),
                table: register::MSIX_TABLE,
                pending_bits: register::MSIX_PENDING,
            },
        }
    }

    fn read(&mut self, _: &mut Io<'_>, bar: u8, offset: u64, data: &mut [u8]) {
        if bar == REGISTERS_BAR {
            self.read_register(offset, data);
        }
    }

    fn write(&mut self, io: &mut Io<'_>, bar: u8, offset: u64, data: &[u8]) {
        self.pace = Pace::Awaited;
        let (words, rest) = data.as_chunks();
        if !rest.is_empty() || !offset.is_multiple_of(4) {
            return io.journal.violation(
                format_args!("BAR{bar}+{offset:#x}"),
                "registers and doorbells take whole, aligned words",
            );
        }
        for (word, offset) in words
            .iter()
            .map(|word| u32::from_be_bytes(*word))
            .zip((offset..).step_by(4))
        {
            match bar {
                REGISTERS_BAR => self.write_register(io, offset, word),
                _ => self.write_doorbell(io, offset, word),
            }
        }
    }

    fn pace(&self) -> Pace {
        self.pace
    }

    fn reset(&mut self, io: &mut Io<'_>) {
        io.link.set_enabled(false);
        io.interrupts.intx = false;
        let (counters, transport_counters) =
            (self.counters.clone(), self.transport_counters.clone());
        *self = Self {
            counters,
            transport_counters,
            ..Self::new(self.guid)
        };
    }

    fn link_changed(&mut self, io: &mut Io<'_>, up: bool) {
        self.watching_port(io, |card, _| card.firmware.port.link_changed(up));
    }

    fn receive(&mut self, io: &mut Io<'_>, packet: Packet<'_>) {
        self.firmware
            .port
            .agent
            .count_received(packet.envelope.wire_size(packet.body.len()));
        self.dispatch(io, packet);
    }

    fn poll(&mut self, io: &mut Io<'_>) -> Option<Instant> {
        let training = self.firmware.port.train(io.now, io.link);
        let next = self.deal_turns(io).into_iter().chain(training).min();
        while let Some(packet) = self.multicast.looped.pop_front() {
            self.dispatch(io, packet.as_packet());
        }
        let Firmware { icm, hca, .. } = &mut self.firmware;
        let translator = hca.regions.translator(io.memory, icm);
        eq::deliver(&mut hca.eqs, translator, io, &mut self.counters);
        if hca.scheduler.has_ready() {
            Some(io.now)
        } else {
            next
        }
    }

    fn traffic(&self) -> Vec<Traffic> {
        let qps = self.firmware.hca.qps.table.iter();
        qps.map(|qp| Traffic {
            qpn: qp.qpn,
            remote: false,
            sent: qp.sent,
            received: qp.received,
        })
        .collect()
    }

    fn register_name(&self, bar: u8, offset: u64) -> Option<String> {
        if bar == REGISTERS_BAR {
            registers::name(offset)
        } else {
            self.doorbell_name(offset)
        }
    }

    fn check_fault(&self, fault: &Fault, qp: Option<Qpn>) -> Result<(), Refusal> {
        self.validate_fault(fault, qp)
    }

    fn suffer(&mut self, _: &mut Io<'_>, strike: &Strike) {
        self.suffer_fault(strike);
    }

    fn info(&self) -> Value {
        self.summary()
    }

    fn declare_commands(&self, monitor: clap::Command) -> clap::Command {
        monitor::Show::augment_subcommands(monitor)
    }

    fn run_command(&mut self, io: &mut Io<'_>, command: &ArgMatches) -> Outcome {
        self.show(io, monitor::Show::from_arg_matches(command)?)
    }

    fn counters(&self) -> Vec<Counter> {
        let dropped_events = vec![("dropped_events", self.firmware.hca.eqs.dropped)];
        [
            self.counters.list(),
            dropped_events,
            self.transport_counters.list(),
        ]
        .concat()
    }
}
