//! One receive context: a queue of headers, and a ring of eager buffers for their payloads.

use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use bitfield_struct::bitfield;
use softhca_card::{Category, Io, Note};
use softhca_monitor::{Value, json};
use softhca_pci::{DmaError, GuestAddress};
use softhca_wire::{Bth, Packet, Qpn, Service, icrc};
use zerocopy::IntoBytes;

use super::Pointer;
use crate::bits::{ChipError, Interrupt, PortError, RcvCtrl};
use crate::chip::{ADDRESS_MASK, Chip};
use crate::registers::{EAGER_ENTRIES, Register};

/// How long an interrupt waits for the rest of a message that has begun to arrive.
const INTERRUPT_DELAY: Duration = Duration::from_millis(1);
/// The eager entries of the first port's kernel context, which takes the second port's too.
const KERNEL_EAGER: usize = 2048;
const EAGER_UNIT: u64 = 2048;
const LAST_SEQUENCE: u8 = 13;
/// The receive type of everything but PSM's packets.
const ORDINARY: u8 = 2;

/// The receive header flags, which end each entry of the header queue.
#[bitfield(u64)]
struct Rhf {
    /// From the LRH through the ICRC.
    #[bits(11)]
    words: usize,
    #[bits(3)]
    kind: u8,
    #[bits(2)]
    __: u8,
    #[bits(12)]
    eager_index: usize,
    #[bits(3)]
    __: u8,
    uses_eager: bool,
    #[bits(4)]
    sequence: u8,
    #[bits(21)]
    __: u32,
    /// The payload is lost, for want of a buffer.
    no_buffer: bool,
    #[bits(6)]
    __: u8,
}

impl fmt::Display for Rhf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "RHF {:#018x} seq:{} len:{}",
            self.0,
            self.sequence(),
            self.words()
        )?;
        match (self.uses_eager(), self.no_buffer()) {
            (true, _) => write!(f, " eager:{}", self.eager_index()),
            (_, true) => f.write_str(" TIDERR"),
            _ => Ok(()),
        }
    }
}

#[bitfield(u64)]
struct EagerEntry {
    /// In units of 2 KiB.
    #[bits(37)]
    address: u64,
    /// Zero is invalid, one is 2 KiB, and each step doubles it.
    #[bits(3)]
    size: u8,
    #[bits(24)]
    __: u32,
}

#[bitfield(u64)]
struct HeaderHead {
    word: u32,
    /// Interrupt once, at the latest when this many packets are unread. Zero is never.
    threshold: u16,
    __: u16,
}

/// What a context has run out of.
#[derive(Clone, Copy)]
pub enum Full {
    Headers,
    Eager,
}

/// A packet, split as the chip delivers it.
pub struct Arrival<'a> {
    packet: Packet<'a>,
    /// All that follows the headers, padding included.
    payload: &'a [u8],
    qpn: Qpn,
    is_datagram: bool,
    /// No more of its message follows, or its sender wants an answer.
    is_urgent: bool,
}

impl<'a> Arrival<'a> {
    pub fn new(packet: Packet<'a>, bth: &Bth, payload: &'a [u8]) -> Self {
        let operation = bth.opcode().operation();
        Self {
            packet,
            payload,
            qpn: bth.qpn(),
            is_datagram: bth.opcode().service() == Some(Service::Ud),
            is_urgent: bth.sequence.ack_request() || operation.is_none_or(|op| op.place().ends()),
        }
    }

    /// The driver reads a word past a datagram that has an immediate, even an empty one.
    fn needs_buffer(&self) -> bool {
        self.is_datagram || !self.payload.is_empty()
    }

    fn wire_size(&self) -> usize {
        self.packet.envelope.wire_size(self.packet.body.len())
    }

    fn header_size(&self) -> usize {
        self.wire_size() - self.payload.len() - icrc::SIZE
    }
}

fn control(chip: &Chip) -> RcvCtrl {
    chip.registers[Register::RcvCtrl].into()
}

/// The eager entries of each context after the first two.
pub fn eager_count(chip: &Chip) -> usize {
    4096 >> control(chip).context_config()
}

/// The words of one header entry, and of the whole queue.
fn geometry(chip: &Chip) -> (u32, u32) {
    let entry = u32::from(chip.registers[Register::RcvHdrEntSize] as u16).max(1);
    let count = chip.registers[Register::RcvHdrCnt] as u32;
    (entry, entry.saturating_mul(count.max(1)))
}

#[derive(Default)]
pub struct Context {
    number: usize,
    head: HeaderHead,
    tail: u32,
    /// The last eager buffer that the driver has emptied.
    eager_head: usize,
    eager_tail: usize,
    sequence: u8,
    /// When the unread packets are to be announced. None once they have been.
    interrupt_at: Option<Instant>,
    packets: u64,
    pub overflows: u64,
}

impl Context {
    pub fn new(number: usize) -> Self {
        Self {
            number,
            ..Self::default()
        }
    }

    pub fn restart(&mut self) {
        *self = Self {
            packets: self.packets,
            overflows: self.overflows,
            ..Self::new(self.number)
        };
    }

    pub fn read(&self, pointer: Pointer) -> u64 {
        match pointer {
            Pointer::RcvHdrTail => self.tail.into(),
            Pointer::RcvHdrHead => self.head.into(),
            Pointer::RcvEgrIndexTail => self.eager_tail as u64,
            Pointer::RcvEgrIndexHead => self.eager_head as u64,
            Pointer::Psm => 0,
        }
    }

    pub fn is_enabled(&self, chip: &Chip) -> bool {
        super::control(chip).enabled() >> self.number & 1 != 0
    }

    fn violation(&self, chip: &Chip, io: &Io<'_>, rule: &'static str) {
        if self.is_enabled(chip) {
            io.journal
                .violation(format_args!("receive context {}", self.number), rule);
        }
    }

    pub fn write(&mut self, chip: &Chip, io: &Io<'_>, pointer: Pointer, value: u64) {
        let note = |describe| {
            let values = [self.number as u64, value, 0, 0];
            io.journal
                .note(Category::Doorbells, None, Note { values, describe });
        };
        match pointer {
            Pointer::RcvHdrHead => {
                note(|[context, head, ..]| {
                    let head = HeaderHead::from(head);
                    let (word, threshold) = (head.word(), head.threshold());
                    format!(
                        "context {context} header head {word}, interrupt by {threshold} packets"
                    )
                });
                self.move_head(chip, io, value.into());
            }
            Pointer::RcvEgrIndexHead => {
                note(|[context, head, ..]| format!("context {context} eager head {head}"));
                self.move_eager_head(chip, io, (value as u16).into());
            }
            _ => {}
        }
    }

    fn move_head(&mut self, chip: &Chip, io: &Io<'_>, head: HeaderHead) {
        let ((entry, queue), unread) = (geometry(chip), self.unread(chip));
        self.head = head;
        if head.word() >= queue || !head.word().is_multiple_of(entry) {
            self.violation(
                chip,
                io,
                "the header head must be the start of an entry of the queue",
            );
        } else if self.unread(chip) > unread {
            self.violation(
                chip,
                io,
                "the header head may not pass the tail, or move back",
            );
        }
        if head.word() == self.tail {
            self.interrupt_at = None;
        } else {
            self.interrupt_at.get_or_insert(io.now);
        }
    }

    fn move_eager_head(&mut self, chip: &Chip, io: &Io<'_>, head: usize) {
        let count = self.eager_entries(chip).len().max(1);
        let ahead = |index: usize| (index + count - self.eager_head % count) % count;
        if head >= count || ahead(head) > ahead(self.eager_tail) {
            self.violation(
                chip,
                io,
                "the eager head must be a buffer that the card has filled",
            );
        }
        self.eager_head = head;
    }

    /// This context's share of the eager array.
    fn eager_entries(&self, chip: &Chip) -> Range<usize> {
        let count = eager_count(chip);
        match self.number.checked_sub(2) {
            None if self.number == 0 => 0..KERNEL_EAGER,
            Some(later) if KERNEL_EAGER + (later + 1) * count <= EAGER_ENTRIES => {
                KERNEL_EAGER + later * count..KERNEL_EAGER + (later + 1) * count
            }
            _ => 0..0,
        }
    }

    fn next_tail(&self, chip: &Chip) -> u32 {
        let (entry, queue) = geometry(chip);
        Some(self.tail.saturating_add(entry))
            .filter(|next| *next < queue)
            .unwrap_or(0)
    }

    fn next_eager_tail(&self, chip: &Chip) -> usize {
        (self.eager_tail + 1) % self.eager_entries(chip).len().max(1)
    }

    fn unread(&self, chip: &Chip) -> u32 {
        let (entry, queue) = geometry(chip);
        let words = i64::from(self.tail) - i64::from(self.head.word());
        words.rem_euclid(queue.into()) as u32 / entry
    }

    pub fn shortage(&self, chip: &Chip, arrival: &Arrival<'_>) -> Option<Full> {
        if self.next_tail(chip) == self.head.word() {
            Some(Full::Headers)
        } else if arrival.needs_buffer() && self.next_eager_tail(chip) == self.eager_head {
            Some(Full::Eager)
        } else {
            None
        }
    }

    pub fn deliver(&mut self, chip: &mut Chip, io: &Io<'_>, arrival: &Arrival<'_>) {
        let mut flags = Rhf::new();
        let mut stored = Ok(());
        if arrival.needs_buffer() {
            flags = flags
                .with_uses_eager(true)
                .with_eager_index(self.eager_tail);
            stored = self.write_payload(chip, io, arrival);
        }
        match stored.and_then(|()| self.write_entry(chip, io, arrival, flags)) {
            Ok(()) if flags.uses_eager() => self.eager_tail = self.next_eager_tail(chip),
            Ok(()) => {}
            Err(error) => {
                chip.counters.rx_dropped_bad_buffer += 1;
                chip.raise(error);
            }
        }
    }

    /// Loses a packet. If its header fits, the driver gets that, and asks an RC sender to repeat.
    pub fn overflow(&mut self, chip: &mut Chip, io: &Io<'_>, arrival: &Arrival<'_>, full: Full) {
        self.overflows += 1;
        match full {
            Full::Headers => {
                chip.counters.rx_dropped_header_queue_full += 1;
                chip.raise(ChipError::HEADER_QUEUE_FULL);
            }
            Full::Eager => {
                chip.counters.rx_dropped_eager_full += 1;
                chip.raise(ChipError::EAGER_FULL);
                let flags = Rhf::new().with_no_buffer(true);
                if let Err(error) = self.write_entry(chip, io, arrival, flags) {
                    chip.raise(error);
                }
            }
        }
    }

    fn write_payload(
        &self,
        chip: &Chip,
        io: &Io<'_>,
        arrival: &Arrival<'_>,
    ) -> Result<(), PortError> {
        let index = self.eager_entries(chip).nth(self.eager_tail);
        let index = index.ok_or(PortError::RECEIVE_BAD_BUFFER)?;
        let entry = EagerEntry::from(chip.registers[(Register::RcvEgrArray, index)]);
        let (size, length) = (
            EAGER_UNIT << entry.size() >> 1,
            arrival.payload.len() as u64,
        );
        if entry.size() == 0 {
            self.violation(chip, io, "every eager entry needs a buffer");
        }
        if entry.size() == 0 || length > size {
            return Err(PortError::RECEIVE_BAD_BUFFER);
        }
        let mut place = Cursor(io, entry.address() * EAGER_UNIT);
        place.write(arrival.payload)?;
        if arrival.is_datagram && length < size {
            // In place of the ICRC, so that the driver's extra word is not an older packet's.
            place.write(&[0; icrc::SIZE])?;
        }
        Ok(())
    }

    fn write_entry(
        &mut self,
        chip: &mut Chip,
        io: &Io<'_>,
        arrival: &Arrival<'_>,
        flags: Rhf,
    ) -> Result<(), PortError> {
        let entry_size = geometry(chip).0 as usize * 4;
        if arrival.header_size() + size_of::<Rhf>() > entry_size {
            return Err(PortError::RECEIVE_HEADER_LENGTH);
        }
        let queue = chip.registers[(Register::RcvHdrAddr, self.number)] & ADDRESS_MASK;
        let start = queue + u64::from(self.tail) * 4;
        let Packet { envelope, body } = arrival.packet;
        let mut place = Cursor(io, start);
        place.write(envelope.lrh(body.len()).as_bytes())?;
        if let Some(global) = envelope.global {
            place.write(global.header(body.len()).as_bytes())?;
        }
        place.write(&body[..body.len() - arrival.payload.len()])?;

        self.sequence = self.sequence % LAST_SEQUENCE + 1;
        let flags = flags
            .with_words(arrival.wire_size() / 4)
            .with_kind(ORDINARY)
            .with_sequence(self.sequence);
        let end = start + (entry_size - size_of::<Rhf>()) as u64;
        chip.post(io, end, &flags.into_bits().to_le());
        io.journal.trace(Category::Cqes, Some(arrival.qpn), || {
            format!(
                "context {} entry at word {}: {flags}",
                self.number, self.tail
            )
        });
        self.tail = self.next_tail(chip);
        if control(chip).write_tails() {
            let address = chip.registers[(Register::RcvHdrTailAddr, self.number)];
            chip.post(io, address, &u64::from(self.tail).to_le());
        }

        self.packets += 1;
        chip.traffic
            .count_received(arrival.qpn, arrival.payload.len());
        let due = self.interrupt_at.get_or_insert(io.now + INTERRUPT_DELAY);
        if arrival.is_urgent {
            *due = io.now;
        }
        Ok(())
    }

    /// Interrupts if it is time, and otherwise returns when it will be.
    pub fn poll(&mut self, chip: &mut Chip, now: Instant) -> Option<Instant> {
        let due = self.interrupt_at?;
        let threshold = self.head.threshold();
        if threshold == 0 || control(chip).interrupting() >> self.number & 1 == 0 {
            return None;
        }
        if now < due && self.unread(chip) < threshold.into() {
            return Some(due);
        }
        chip.raise(Interrupt::from_bits_retain(1 << self.number));
        self.head.set_threshold(0);
        self.interrupt_at = None;
        None
    }

    /// A row of the monitor's `info`.
    pub fn info(&self, chip: &Chip) -> Value {
        json!({
            "context": self.number,
            "packets": self.packets,
            "unread": self.unread(chip),
            "overflows": self.overflows,
            "eager_buffers": self.eager_entries(chip).len(),
        })
    }
}

/// Writes one piece after another to the guest's memory.
struct Cursor<'a, 'io>(&'a Io<'io>, u64);

impl Cursor<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), PortError> {
        let written = self.0.memory.write(GuestAddress(self.1), bytes);
        self.1 += bytes.len() as u64;
        written.map_err(|_: DmaError| PortError::RECEIVE_BAD_BUFFER)
    }
}
