//! Programmed I/O: send buffers that the driver fills by writing to the card.

use std::collections::VecDeque;
use std::fmt;

use softhca_card::{Category, Io, Note};
use softhca_wire::{Opcode, Operation, Packet, Service};

use crate::bits::{ChipError, Interrupt, PortError, PortSendCtrl, SendCtrl};
use crate::chip::Chip;
use crate::registers::send_buffers::*;
use crate::registers::{Register, WIDTH};
use crate::transmit::{Pbc, queue_pair};

/// The availability map has two bits for each buffer: this one flips with each use,
const GENERATION: u64 = 0b01;
/// and this one is set until the packet has left.
const BUSY: u64 = 0b10;
const BUFFERS_PER_MAP_WORD: usize = 32;
const MAP_WORDS: usize = COUNT.div_ceil(BUFFERS_PER_MAP_WORD);
/// What launches a buffer in special-trigger mode, written to the last word of its address range.
const TRIGGER: [u8; 4] = 0xaebe_cede_u32.to_le_bytes();
const BUSY_RULE: &str = "a busy buffer may not be written";
const ACKNOWLEDGE: Opcode = Opcode::new(Service::Rc, Operation::Acknowledge);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Free,
    Filling,
    /// Whole, and waiting for the link.
    Launched,
    /// Its packet was refused. It is busy until the driver disarms it.
    Failed,
}

struct Buffer {
    bytes: Box<[u8]>,
    state: State,
}

/// A place in the send buffers' address range.
pub struct Place {
    buffer: usize,
    offset: usize,
    is_trigger: bool,
}

impl Place {
    pub fn of(address: u64) -> Option<Self> {
        let (base, stride, buffers) = if address < LARGE_BASE {
            (SMALL_BASE, SMALL_STRIDE, 0..SMALL_COUNT)
        } else {
            (LARGE_BASE, LARGE_STRIDE, SMALL_COUNT..COUNT)
        };
        let past = address.checked_sub(base)?;
        let buffer = buffers.start + (past / stride) as usize;
        buffers.contains(&buffer).then_some(Self {
            buffer,
            offset: (past % stride) as usize,
            is_trigger: past % stride == stride - TRIGGER.len() as u64,
        })
    }

    pub fn begins_management(&self) -> bool {
        self.buffer >= FIRST_VL15 && self.offset == 0
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SendBuf[{}]+{}", self.buffer, self.offset)
    }
}

fn violation(io: &Io<'_>, buffer: usize, rule: &'static str) {
    io.journal
        .violation(format_args!("PIO buffer {buffer}"), rule);
}

pub struct Pio {
    buffers: Vec<Buffer>,
    /// Launched buffers, in order.
    queue: VecDeque<usize>,
}

impl Default for Pio {
    fn default() -> Self {
        let buffer = |number| Buffer {
            bytes: vec![
                0;
                if number < SMALL_COUNT {
                    SMALL_SIZE
                } else {
                    LARGE_SIZE
                }
            ]
            .into(),
            state: State::Free,
        };
        Self {
            buffers: (0..COUNT).map(buffer).collect(),
            queue: VecDeque::new(),
        }
    }
}

fn control(chip: &Chip) -> SendCtrl {
    chip.registers[Register::SendCtrl].into()
}

/// Copies one word of the availability map to the guest's memory.
fn publish(chip: &mut Chip, io: &Io<'_>, word: usize) {
    if control(chip).update_availability() {
        let map = chip.registers[Register::SendBufAvailAddr];
        let value = chip.registers[(Register::SendBufAvail, word)].to_le();
        chip.post(io, map.wrapping_add(word as u64 * WIDTH), &value);
    }
}

fn flip(chip: &mut Chip, io: &Io<'_>, buffer: usize, bits: u64) {
    let word = buffer / BUFFERS_PER_MAP_WORD;
    chip.registers[(Register::SendBufAvail, word)] ^= bits << (buffer % BUFFERS_PER_MAP_WORD * 2);
    publish(chip, io, word);
}

fn announce(chip: &mut Chip) {
    if control(chip).interrupt_when_available() {
        chip.raise(Interrupt::SEND_BUFFER_AVAILABLE);
    }
}

impl Pio {
    pub fn busy(&self) -> usize {
        let busy = |buffer: &&Buffer| buffer.state != State::Free;
        self.buffers.iter().filter(busy).count()
    }

    pub fn write(&mut self, chip: &mut Chip, io: &mut Io<'_>, place: Place, data: &[u8]) {
        let number = place.buffer;
        let buffer = &mut self.buffers[number];
        match buffer.state {
            State::Free => {
                buffer.state = State::Filling;
                buffer.bytes[..Pbc::SIZE].fill(0);
                flip(chip, io, number, GENERATION | BUSY);
            }
            State::Filling if place.offset == 0 && Pbc::split(&buffer.bytes).0.words() != 0 => {
                violation(io, number, BUSY_RULE)
            }
            State::Filling => {}
            State::Launched => {
                violation(io, number, BUSY_RULE);
                return chip.raise(ChipError::ARM_LAUNCH);
            }
            State::Failed if place.offset == 0 => return violation(io, number, BUSY_RULE),
            State::Failed => return,
        }
        let written = place.offset..place.offset + data.len();
        if let Some(bytes) = buffer.bytes.get_mut(written.clone()) {
            bytes.copy_from_slice(data);
        } else if !place.is_trigger {
            violation(io, number, "a write must lie within the buffer");
        }
        let (pbc, _) = Pbc::split(&buffer.bytes);
        let length = pbc.buffer_length();
        let launched = if control(chip).special_trigger() {
            place.is_trigger && data == TRIGGER
        } else {
            pbc.words() != 0 && written.contains(&(length - 1))
        };
        if length > buffer.bytes.len() {
            violation(io, number, "the PBC's length must fit the buffer");
            chip.counters.tx_dropped_bad_length += 1;
            chip.raise(PortError::SEND_TOO_LONG);
            self.fail(chip, number);
        } else if launched {
            self.launch(chip, io, number, pbc);
            self.poll(chip, io);
        }
    }

    fn launch(&mut self, chip: &mut Chip, io: &Io<'_>, number: usize, pbc: Pbc) {
        let note = Note {
            values: [number as u64, pbc.into(), 0, 0],
            describe: |[number, pbc, ..]| format!("PIO buffer {number} launched, PBC {pbc:#018x}"),
        };
        let traced = io
            .journal
            .wants(Category::Wqes)
            .then_some(&self.buffers[number].bytes);
        io.journal.note(
            Category::Wqes,
            traced.and_then(|bytes| queue_pair(bytes)),
            note,
        );
        self.buffers[number].state = State::Launched;
        let misuse = match (number >= FIRST_VL15, pbc.vl15()) {
            // VL15 is not flow-controlled, so it passes whatever waits.
            (true, true) => return self.queue.push_front(number),
            (false, false) => return self.queue.push_back(number),
            (true, false) => PortError::VL15_BUFFER_MISUSE,
            (false, true) => PortError::SEND_BUFFER_MISUSE,
        };
        violation(
            io,
            number,
            "VL15 packets, and no others, go in the VL15 buffers",
        );
        chip.counters.tx_dropped_wrong_buffer += 1;
        chip.raise(misuse);
        self.fail(chip, number);
    }

    /// Sends the launched buffers that the link has room for.
    pub fn poll(&mut self, chip: &mut Chip, io: &mut Io<'_>) {
        while let Some(&number) = self.queue.front()
            && chip.send_control().contains(PortSendCtrl::SEND_ENABLE)
            && !chip.is_frozen()
        {
            let bytes = &self.buffers[number].bytes;
            let bytes = &bytes[..Pbc::split(bytes).0.buffer_length()];
            if let Ok(packet) = Packet::parse(Pbc::split(bytes).1)
                && packet.body.first() != Some(&ACKNOWLEDGE.0)
                && chip.must_wait(io, &packet.envelope)
            {
                return;
            }
            self.queue.pop_front();
            if chip.transmit(io, bytes) {
                chip.counters.tx_pio_packets += 1;
                self.free(chip, io, number);
            } else {
                self.fail(chip, number);
            }
        }
    }

    fn fail(&mut self, chip: &mut Chip, number: usize) {
        self.buffers[number].state = State::Failed;
        chip.registers[(Register::SendBufErr, number / 64)] |= 1 << (number % 64);
    }

    fn free(&mut self, chip: &mut Chip, io: &Io<'_>, number: usize) {
        self.buffers[number].state = State::Free;
        flip(chip, io, number, BUSY);
        announce(chip);
    }

    fn disarm(&mut self, chip: &mut Chip, io: &Io<'_>, number: usize) {
        match self.buffers.get(number).map(|buffer| buffer.state) {
            None => return violation(io, number, "only a buffer that exists can be disarmed"),
            Some(State::Free) => return,
            Some(State::Launched) => {
                self.queue.retain(|queued| *queued != number);
                chip.counters.tx_dropped_flushed += 1;
            }
            Some(State::Filling | State::Failed) => {}
        }
        self.free(chip, io, number);
    }

    /// Discards every launched buffer.
    pub fn drain(&mut self, chip: &mut Chip, io: &Io<'_>) {
        while let Some(&number) = self.queue.front() {
            self.disarm(chip, io, number);
        }
    }

    /// Follows a write to SendCtrl.
    pub fn control_written(&mut self, chip: &mut Chip, io: &Io<'_>, before: SendCtrl) {
        let now = control(chip);
        if now.disarm() {
            self.disarm(chip, io, now.buffer_to_disarm());
            chip.registers[Register::SendCtrl] = now.with_disarm(false).into();
        }
        if !before.update_availability() {
            (0..MAP_WORDS).for_each(|word| publish(chip, io, word));
        }
        // The buffer that the driver found busy may have left before this write arrived.
        if self.queue.is_empty() {
            announce(chip);
        }
    }
}
