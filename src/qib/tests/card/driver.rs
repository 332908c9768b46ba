//! A small driver.

use std::time::{Duration, Instant};

use clap::Command;
use softhca_card::{Bench, Card};
use softhca_monitor::{Format, Outcome, Value};
use softhca_pci::GuestAddress;
use softhca_qib::Qib;
use softhca_wire::{
    Bth, Envelope, Guid, Headers, Lid, Opcode, Operation, OwnedPacket, Pkey, Psn, Qpn, Service,
};

pub const INT_STATUS: u64 = 0x70;
pub const INT_CLEAR: u64 = 0x78;
pub const ERR_STATUS: u64 = 0x88;
pub const HW_ERR_STATUS: u64 = 0xa0;
pub const SEND_CTRL: u64 = 0x1c0;
pub const PORT_ERR_STATUS: u64 = 0x1088;
pub const PORT_ERR_CLEAR: u64 = 0x1090;
pub const PORT_RCV_CTRL: u64 = 0x1100;
pub const PORT_SEND_CTRL: u64 = 0x11c0;
pub const SDMA_BASE: u64 = 0x11f8;
pub const SDMA_TAIL: u64 = 0x1208;
pub const SDMA_HEAD: u64 = 0x1210;
pub const IBC_STATUS: u64 = 0x1540;
pub const IBC_CTRL: u64 = 0x1560;

pub const LINK_ON: u64 = 1 << 61 | 1057 << 21;
pub const RUNNING: u64 = 1 << 3 | 1 << 9 | 1 << 11;
pub const HALT: u64 = 1 << 12;
pub const HALT_ERROR: u64 = 1 << 49;
pub const LAST: u64 = 1 << 11;
pub const FIRST: u64 = 1 << 12;

pub const MEMORY: u64 = 16 << 20;
pub const AVAILABILITY: u64 = 0x1000;
pub const HEAD_COPY: u64 = 0x2000;
pub const RING: u64 = 0x3000;
pub const RING_SIZE: u64 = 8;
pub const HEADERS: u64 = 0x10_0000;
pub const EAGER: u64 = 0x40_0000;
const SEND_DATA: u64 = 0x1_0000;

pub struct Driver {
    pub card: Qib,
    pub bench: Bench,
    pub deadline: Option<Instant>,
    /// Descriptors written since the engine started.
    posted: u64,
}

pub fn packet(operation: Operation, qpn: u32, payload: &[u8]) -> OwnedPacket {
    let opcode = Opcode::new(Service::Rc, operation);
    let bth = Bth::new(opcode, Pkey::DEFAULT, Qpn::new(qpn), Psn::new(5));
    OwnedPacket {
        envelope: Envelope {
            dlid: Lid(1),
            slid: Lid(2),
            ..Envelope::default()
        },
        body: Headers::new(bth).with_payload(payload),
    }
}

pub fn send(payload: &[u8]) -> OwnedPacket {
    packet(Operation::SendOnly, 2, payload)
}

/// A packet behind its PBC.
pub fn buffer(packet: &OwnedPacket) -> Vec<u8> {
    let words = packet.envelope.wire_size(packet.body.len()) as u64 / 4;
    let vl15 = u64::from(packet.envelope.management) << 63;
    let mut bytes = (words | vl15).to_le_bytes().to_vec();
    packet.as_packet().emit(&mut bytes);
    bytes
}

impl Driver {
    /// A card with its interrupts unmasked and its link off.
    pub fn probed() -> Self {
        let mut driver = Self {
            card: Qib::new(Guid(0xffff_7f00_0001)),
            bench: Bench::new(MEMORY as usize).unwrap(),
            deadline: None,
            posted: 0,
        };
        for mask in [0x68, 0x80, 0x98, 0x1080] {
            driver.write(mask, u64::MAX);
        }
        driver.write(0x1568, 0xffff_0001 << 32 | 0x3d);
        driver
    }

    /// A card at LID 1 that sends, and receives in context 0, with nothing pending.
    pub fn active() -> Self {
        let mut driver = Self::probed();
        driver.train();
        driver.write(IBC_CTRL, LINK_ON | 2 << 19);
        driver.write(IBC_CTRL, LINK_ON | 3 << 19);
        driver.write(0x1e0, AVAILABILITY);
        driver.write(SEND_CTRL, 1 << 2);
        driver.write(0x1218, HEAD_COPY);
        driver.restart_sdma();
        driver.write(0x118, 4096);
        driver.write(0x120, 32);
        driver.write(0x280, HEADERS);
        for entry in 0..2048 {
            driver.write(0x1_4000 + 8 * entry, 2 << 37 | (EAGER + 4096 * entry) >> 11);
        }
        driver.write(0x100, 1 << 20);
        driver.write(PORT_RCV_CTRL, 1 << 39 | 1);
        driver.release(0, 0);
        driver.clear();
        driver
    }

    pub fn train(&mut self) {
        self.write(IBC_CTRL, LINK_ON | 3 << 16);
        self.clear();
        self.read(IBC_STATUS);
        self.wait(Duration::from_secs(1));
        assert!(self.bench.link.enabled);
        self.card.link_changed(&mut self.bench.io(), true);
        self.poll();
    }

    pub fn restart_sdma(&mut self) {
        self.write(PORT_SEND_CTRL, RUNNING | HALT);
        self.write(SDMA_BASE, RING);
        self.write(0x1200, RING_SIZE);
        self.write(0x1200, RING_SIZE | 1 << 18);
        self.write(SDMA_TAIL, 0);
        self.write(PORT_SEND_CTRL, RUNNING | HALT | 1 << 8);
        self.write(PORT_SEND_CTRL, RUNNING);
        self.posted = 0;
    }

    pub fn poll(&mut self) {
        self.deadline = self.card.poll(&mut self.bench.io());
    }

    /// Lets time pass, polling only when the card has asked for it.
    pub fn wait(&mut self, time: Duration) {
        let end = self.bench.now + time;
        while let Some(due) = self.deadline.filter(|due| *due <= end) {
            self.bench.now = due;
            self.poll();
        }
        self.bench.now = end;
    }

    pub fn read(&mut self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.card.read(&mut self.bench.io(), 0, offset, &mut bytes);
        self.poll();
        u64::from_le_bytes(bytes)
    }

    pub fn write_bytes(&mut self, offset: u64, bytes: &[u8]) {
        for (part, offset) in bytes.chunks(8).zip((offset..).step_by(8)) {
            self.card.write(&mut self.bench.io(), 0, offset, part);
            self.poll();
        }
    }

    pub fn write(&mut self, offset: u64, value: u64) {
        self.write_bytes(offset, &value.to_le_bytes());
    }

    pub fn clear(&mut self) {
        for register in [0xa8, 0x90, PORT_ERR_CLEAR, INT_CLEAR] {
            self.write(register, u64::MAX);
        }
        self.bench.interrupts.take_raised();
    }

    pub fn peek(&self, address: u64) -> u64 {
        u64::from_le(self.bench.memory.get(GuestAddress(address)).unwrap())
    }

    pub fn bytes(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let memory = &self.bench.memory;
        memory.read(GuestAddress(address), &mut bytes).unwrap();
        bytes
    }

    /// Queues a packet, cut at `cuts`, after `spoil` has seen each descriptor's first word.
    pub fn post_with(&mut self, bytes: &[u8], cuts: &[usize], spoil: impl Fn(usize, u64) -> u64) {
        let bounds = [&[0], cuts, &[bytes.len()]].concat();
        for (number, piece) in bounds.windows(2).enumerate() {
            let index = self.posted % RING_SIZE;
            let address = SEND_DATA + index * 0x2000;
            let word = address << 32
                | (self.posted / RING_SIZE % 4) << 30
                | ((piece[1] - piece[0]) as u64 / 4) << 16
                | if bytes.len() > 0x880 { 1 << 14 } else { 0 }
                | if number == 0 { FIRST } else { 0 }
                | if number == cuts.len() { LAST } else { 0 }
                | (piece[0] as u64 / 4);
            let memory = &self.bench.memory;
            let data = &bytes[piece[0]..piece[1]];
            memory.write(GuestAddress(address), data).unwrap();
            let descriptor = [spoil(number, word).to_le(), 0];
            let slot = GuestAddress(RING + 16 * index);
            memory.put(slot, &descriptor).unwrap();
            self.posted += 1;
        }
        self.write(SDMA_TAIL, self.posted % RING_SIZE);
    }

    /// Queues a packet as the Linux driver does: headers, then payload.
    pub fn post(&mut self, packet: &OwnedPacket) {
        self.post_with(&buffer(packet), &[28], |_, word| word);
    }

    pub fn receive(&mut self, packet: &OwnedPacket) {
        self.card.receive(&mut self.bench.io(), packet.as_packet());
        self.poll();
    }

    /// Gives back context 0's entries, and asks for an interrupt by the 16th unread packet.
    pub fn release(&mut self, entries: u64, last_eager: u64) {
        self.write(0x20_0018, last_eager);
        self.write(0x20_0008, 16 << 32 | (entries * 32));
    }

    pub fn sent(&mut self) -> Vec<OwnedPacket> {
        self.bench.link.sent.drain(..).collect()
    }

    /// Each violation so far, as "object: rule".
    pub fn violations(&self) -> Vec<String> {
        let violations = self.bench.journal.violations();
        violations
            .iter()
            .map(|v| format!("{}: {}", v.object, v.rule))
            .collect()
    }

    pub fn counter(&self, name: &str) -> u64 {
        let counters = self.card.counters();
        counters.iter().find(|(n, _)| *n == name).unwrap().1
    }

    pub fn command(&mut self, line: &str) -> Outcome {
        let grammar = self.card.declare_commands(Command::new("").multicall(true));
        let matches = grammar.try_get_matches_from(line.split(' '))?;
        let outcome = self.card.run_command(&mut self.bench.io(), &matches);
        self.poll();
        outcome
    }

    pub fn text(&mut self, line: &str) -> String {
        self.command(line).unwrap().render(Format::Text)
    }

    pub fn json(&mut self, line: &str) -> Value {
        serde_json::from_str(&self.command(line).unwrap().render(Format::Json)).unwrap()
    }
}
