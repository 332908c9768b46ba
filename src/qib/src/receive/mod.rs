//! The receive side: filters packets, picks their context, and holds those without a buffer.

mod context;
mod pointer;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use softhca_card::{Category, Io};
use softhca_firmware::qib::LinkState;

use softhca_wire::{Headers, OwnedPacket, Packet, Pkey, Qpn};

use context::Arrival;
pub use context::{Context, eager_count};
pub use pointer::Pointer;

use crate::bits::{PortError, PortRcvCtrl};
use crate::chip::Chip;
use crate::registers::{CONTEXTS, Register};

/// The most packets that wait for buffers: up to 16 MiB, well above what senders' credits allow.
const BACKLOG_LIMIT: usize = 4096;
/// How long one waits. Then it overflows, so that a stuck guest does not stop its peers for good.
const LIFETIME: Duration = Duration::from_secs(1);
const MAP_ENTRIES: u32 = 32;
const MAP_ENTRIES_PER_REGISTER: usize = 6;
/// The opcodes of PSM start here.
const FIRST_VENDOR_OPCODE: u8 = 0xc0;

struct Waiting {
    packet: OwnedPacket,
    expires: Instant,
}

pub struct Receiver {
    pub contexts: [Context; CONTEXTS],
    backlog: VecDeque<Waiting>,
}

impl Default for Receiver {
    fn default() -> Self {
        Self {
            contexts: std::array::from_fn(Context::new),
            backlog: VecDeque::new(),
        }
    }
}

fn control(chip: &Chip) -> PortRcvCtrl {
    chip.registers[Register::PortRcvCtrl].into()
}

/// The default partition is always open, besides the four in the register.
fn admits(chip: &Chip, pkey: Pkey) -> bool {
    let table = chip.registers[Register::RcvPartitionKey];
    let mut keys = (0..4).map(|place| Pkey((table >> (16 * place)) as u16));
    control(chip).ignore_partitions()
        || Pkey::DEFAULT.admits(pkey)
        || keys.any(|key| key.admits(pkey))
}

fn context_of(chip: &Chip, qpn: Qpn) -> usize {
    if qpn == Qpn::MULTICAST {
        chip.table_entry(Register::RcvQpMulticastContext, 1, 0)
    } else if control(chip).map_queue_pairs() {
        let entry = (qpn.get() >> 1) % MAP_ENTRIES;
        chip.table_entry(
            Register::RcvQpMapTable,
            MAP_ENTRIES_PER_REGISTER,
            entry as usize,
        )
    } else {
        0
    }
}

/// Finds a packet's context, or counts why it has none.
fn classify<'a>(chip: &mut Chip, packet: Packet<'a>) -> Option<(usize, Arrival<'a>)> {
    let Ok((headers, payload)) = Headers::parse_prefix(packet.body) else {
        chip.counters.rx_dropped_malformed += 1;
        chip.raise(PortError::RECEIVE_FORMAT);
        return None;
    };
    let (envelope, bth) = (&packet.envelope, &headers.bth);
    let is_data = !envelope.management;
    let needed = if is_data {
        LinkState::Armed
    } else {
        LinkState::Init
    };
    let context = context_of(chip, bth.qpn());
    let psm_qpn = Qpn::new(chip.registers[Register::RcvBthQp] as u32);
    if chip.link().state() < needed || !control(chip).port_enabled() {
        chip.counters.rx_dropped_link_down += 1;
    } else if chip.is_frozen() {
        chip.counters.rx_dropped_frozen += 1;
    } else if envelope.wire_size(packet.body.len()) > chip.longest_packet() {
        chip.counters.rx_dropped_too_long += 1;
        chip.raise(PortError::RECEIVE_TOO_LONG);
    } else if is_data && envelope.dlid.is_unicast() && !chip.owns(envelope.dlid) {
        chip.counters.rx_dropped_wrong_lid += 1;
    } else if bth.opcode().is_cnp() {
        chip.counters.rx_dropped_congestion_notice += 1;
    } else if is_data && !admits(chip, bth.pkey()) {
        chip.counters.rx_dropped_wrong_pkey += 1;
    } else if bth.opcode >= FIRST_VENDOR_OPCODE && bth.qpn().get() >> 1 == psm_qpn.get() >> 1 {
        if chip.counters.rx_dropped_psm == 0 {
            log::warn!("PSM packets are not modelled, and are dropped; use verbs instead");
        }
        chip.counters.rx_dropped_psm += 1;
    } else if control(chip).enabled() >> context & 1 == 0 {
        chip.counters.rx_dropped_context_disabled += 1;
    } else {
        return Some((context, Arrival::new(packet, bth, payload)));
    }
    None
}

impl Receiver {
    pub fn backlog(&self) -> usize {
        self.backlog.len()
    }

    /// The contexts that are on.
    pub fn enabled(&self, chip: &Chip) -> impl Iterator<Item = usize> {
        (0..CONTEXTS).filter(|number| self.contexts[*number].is_enabled(chip))
    }

    /// Follows a write to the port's RcvCtrl: a context starts afresh when it is turned on or off.
    pub fn control_written(&mut self, chip: &Chip, io: &Io<'_>, before: PortRcvCtrl) {
        let changed = before.enabled() ^ control(chip).enabled();
        for (number, context) in self.contexts.iter_mut().enumerate() {
            if changed >> number & 1 != 0 {
                context.restart();
                let state = if context.is_enabled(chip) {
                    "on"
                } else {
                    "off"
                };
                io.journal.trace(Category::States, None, || {
                    format!("receive context {number} {state}")
                });
            }
        }
    }

    pub fn receive(&mut self, chip: &mut Chip, io: &Io<'_>, packet: Packet<'_>) {
        chip.counters.rx_packets += 1;
        chip.counters.rx_bytes += packet.envelope.wire_size(packet.body.len()) as u64;
        if self.backlog.is_empty() && self.place(chip, io, packet, false) {
            return;
        }
        if self.backlog.len() == BACKLOG_LIMIT
            && let Some(oldest) = self.backlog.pop_front()
        {
            self.place(chip, io, oldest.packet.as_packet(), true);
        }
        chip.counters.rx_waited += 1;
        self.backlog.push_back(Waiting {
            packet: packet.to_owned(),
            expires: io.now + LIFETIME,
        });
    }

    /// Delivers or drops a packet, and returns true, unless it can wait for a buffer.
    fn place(&mut self, chip: &mut Chip, io: &Io<'_>, packet: Packet<'_>, expired: bool) -> bool {
        let Some((context, arrival)) = classify(chip, packet) else {
            return true;
        };
        let context = &mut self.contexts[context];
        match context.shortage(chip, &arrival) {
            None => context.deliver(chip, io, &arrival),
            Some(full) if expired => context.overflow(chip, io, &arrival, full),
            Some(_) => return false,
        }
        true
    }

    /// Returns when to be polled next.
    pub fn poll(&mut self, chip: &mut Chip, io: &Io<'_>) -> Option<Instant> {
        for packet in std::mem::take(&mut chip.looped) {
            self.receive(chip, io, packet.as_packet());
        }
        while let Some(oldest) = self.backlog.pop_front() {
            if !self.place(
                chip,
                io,
                oldest.packet.as_packet(),
                oldest.expires <= io.now,
            ) {
                self.backlog.push_front(oldest);
                break;
            }
        }
        let expiry = self.backlog.front().map(|oldest| oldest.expires);
        let contexts = self.contexts.iter_mut();
        let interrupts = contexts.filter_map(|context| context.poll(chip, io.now));
        interrupts.chain(expiry).min()
    }
}
