//! A Mellanox InfiniHost III Ex (mem-free, one port): its registers, doorbells and queue formats.

mod arrivals;
mod command;
mod counters;
mod cq;
mod doorbells;
mod eq;
mod port;
mod queues;
mod registers;
mod turns;
mod wqe;

use std::fmt;
use std::time::Instant;

use softhca_card::{Card, Io};
use softhca_firmware::mthca::limits::{self, register};
use softhca_firmware::mthca::{Firmware, Translator};
use softhca_monitor::{Value, json};
use softhca_pci::{Bar, Identity, Msix};
use softhca_wire::{Counter, Guid, Packet};

use self::command::CommandRegister;
use self::counters::Counters;
use self::doorbells::HalfDoorbell;
use self::port::{Multicast, Tally};

const REGISTERS_BAR: u8 = 0;
const DOORBELLS_BAR: u8 = 2;
/// The driver's mistakes that are logged. Later ones are only counted.
const LOGGED_COMPLAINTS: u64 = 100;

pub struct Mthca {
    guid: Guid,
    firmware: Firmware,
    command_register: CommandRegister,
    command_doorbell: CommandRegister,
    half_doorbells: Vec<HalfDoorbell>,
    multicast: Multicast,
    tally: Tally,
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
            counters: Counters::default(),
            transport_counters: softhca_roce::Counters::default(),
        }
    }

    /// Explains on the host what the driver did wrong.
    fn complain(&mut self, mistake: fmt::Arguments<'_>) {
        self.counters.driver_mistakes += 1;
        if self.counters.driver_mistakes <= LOGGED_COMPLAINTS {
            log::warn!("{mistake}");
        }
    }

    fn report_port_change(&mut self) {
        if let Some(event) = self.firmware.port.take_change() {
            self.firmware.hca.eqs.post(event);
        }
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
        let (words, rest) = data.as_chunks();
        if !rest.is_empty() || !offset.is_multiple_of(4) {
            return self.complain(format_args!(
                "ignored a write at {offset:#x} of BAR {bar} that is not whole aligned words"
            ));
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

    fn link_changed(&mut self, _: &mut Io<'_>, up: bool) {
        self.firmware.port.link_changed(up);
        self.report_port_change();
    }

    fn receive(&mut self, io: &mut Io<'_>, packet: Packet<'_>) {
        self.firmware
            .port
            .agent
            .count_received(packet.envelope.wire_size(packet.body.len()));
        self.dispatch(io, packet);
    }

    fn poll(&mut self, io: &mut Io<'_>) -> Option<Instant> {
        let next = self.deal_turns(io);
        while let Some(packet) = self.multicast.looped.pop_front() {
            self.dispatch(io, packet.as_packet());
        }
        let Firmware { icm, hca, .. } = &mut self.firmware;
        let translator = Translator {
            memory: io.memory,
            icm,
            regions: &hca.regions,
        };
        eq::deliver(&mut hca.eqs, translator, io.interrupts, &mut self.counters);
        if hca.scheduler.has_ready() {
            Some(io.now)
        } else {
            next
        }
    }

    fn info(&self) -> Value {
        let (agent, hca) = (&self.firmware.port.agent, &self.firmware.hca);
        json!({
            "device": "Mellanox InfiniHost III Ex (15b3:6282)",
            "guid": self.guid.to_string(),
            "lid": agent.lid().to_string(),
            "port_state": format!("{:?}", agent.state()),
            "firmware": self.firmware.phase(),
            "queue_pairs": hca.qps.table.len(),
            "completion_queues": hca.cqs.len(),
            "shared_receive_queues": hca.srqs.len(),
            "event_queues": hca.eqs.table.len(),
            "memory_regions": hca.regions.count(),
        })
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
