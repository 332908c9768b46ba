//! A small driver. It spells out the hardware's offsets itself, as a check on the card's layouts.

use std::time::Duration;

use serde_json::Value;
use softhca_card::{Bench, Card};
use softhca_monitor::{Format, Outcome};
use softhca_mthca::Mthca;
use softhca_pci::GuestAddress;
use softhca_wire::Guid;

pub const MEMORY: usize = 4 << 20;
pub const INBOX: u64 = 0x1000;
pub const OUTBOX: u64 = 0x2000;
pub const EQ_RING: u64 = 0x3000;
pub const CQ_RING: u64 = 0x4000;
pub const SEND_RING: u64 = 0x5000;
pub const RECEIVE_RING: u64 = 0x6000;
pub const DATA: u64 = 0x1_0000;
/// ICM is one megabyte, mapped here. Doorbell records start at its half.
pub const ICM: u64 = 1 << 20;
const RECORDS: u64 = ICM + 0x8_0000 + 0x1000;
pub const CQ_RECORD: u64 = RECORDS;
pub const RECEIVE_RECORD: u64 = RECORDS + 8;

/// Covers all memory, untranslated.
pub const KEY: u32 = 0x1000;
pub const EQN: u32 = 1;
pub const CQN: u32 = 0x01_0008;
pub const QPN: u32 = 0x02_0010;
pub const LID: u16 = 5;
/// Every ring has eight entries.
pub const ENTRIES: u32 = 8;
pub const UAR: u64 = 0x1000;
pub const HCR: u64 = 0x8_0680;

pub const SEND: u8 = 0x0a;
pub const WRITE: u8 = 0x08;

pub struct Driver {
    pub card: Mthca,
    pub bench: Bench,
    pub sends: u32,
    pub receives: u32,
    pub polled: u32,
    /// The card is polled once after each access, and what it sends stays on the link.
    pub stepwise: bool,
    events: u32,
}

impl Driver {
    pub fn new() -> Self {
        Self {
            card: Mthca::new(Guid(1)),
            bench: Bench::new(MEMORY).unwrap(),
            sends: 0,
            receives: 0,
            polled: 0,
            stepwise: false,
            events: 0,
        }
    }

    pub fn put(&self, address: u64, words: &[u32]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
        self.bench
            .memory
            .write(GuestAddress(address), &bytes)
            .unwrap();
    }

    pub fn get<const N: usize>(&self, address: u64) -> [u32; N] {
        self.bench
            .memory
            .get::<[u32; N]>(GuestAddress(address))
            .unwrap()
            .map(u32::from_be)
    }

    /// Lets the card work, and hands it back what it sends to itself.
    pub fn settle(&mut self) {
        for _ in 0..1000 {
            let busy = self.card.poll(&mut self.bench.io()) == Some(self.bench.now);
            if self.stepwise {
                return;
            }
            let sent = std::mem::take(&mut self.bench.link.sent);
            sent.iter()
                .for_each(|packet| self.card.receive(&mut self.bench.io(), packet.as_packet()));
            if !busy && sent.is_empty() {
                return;
            }
        }
        panic!("the card never comes to rest");
    }

    pub fn wait(&mut self, time: Duration) {
        self.bench.now += time;
        self.settle();
    }

    pub fn write(&mut self, bar: u8, offset: u64, words: &[u32]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
        self.card.write(&mut self.bench.io(), bar, offset, &bytes);
        self.settle();
    }

    pub fn read(&mut self, offset: u64) -> u32 {
        let mut word = [0; 4];
        self.card.read(&mut self.bench.io(), 0, offset, &mut word);
        u32::from_be_bytes(word)
    }

    /// Runs a polled command, and returns its status.
    pub fn command(&mut self, opcode: u32, input: u64, modifier: u32) -> u32 {
        let words = [
            (input >> 32) as u32,
            input as u32,
            modifier,
            0,
            OUTBOX as u32,
            0,
            1 << 23 | opcode,
        ];
        for (index, word) in words.into_iter().enumerate() {
            self.write(0, HCR + 4 * index as u64, &[word]);
        }
        self.read(HCR + 0x18) >> 24
    }

    /// Runs a command whose mailbox has these words at these offsets.
    pub fn mailbox(&mut self, opcode: u32, modifier: u32, fields: &[(u64, u32)]) -> u32 {
        self.put(INBOX, &[0; 128]);
        fields
            .iter()
            .for_each(|&(offset, word)| self.put(INBOX + offset, &[word]));
        self.command(opcode, INBOX, modifier)
    }

    /// Up to INIT_HCA, with one region and one event queue that takes every event.
    pub fn opened() -> Self {
        let mut driver = Self::new();
        let tables = [
            (0x34, 8),
            (0x4c, 0x1_0004),
            (0x54, 0x2_0004),
            (0x84, 0x3_0005),
            (0xc4, 0x4_0000),
        ];
        let rest = [
            (0xd0, 8),
            (0xd4, 2),
            (0xd8, 3),
            (0xf4, 0x5_0000),
            (0xf8, 6),
            (0x13c, 0x8_0000),
        ];
        let statuses = [
            driver.mailbox(0xfff, 1, &[(12, 0x30_0004)]),
            driver.command(0xff6, 0, 0),
            driver.command(0xffd, 1 << 20, 0),
            driver.mailbox(0xffc, 1, &[(12, 0x31_0002)]),
            driver.mailbox(0xffa, 1, &[(12, ICM as u32 | 8)]),
            driver.mailbox(0x007, 0, &[&tables[..], &rest].concat()),
            driver.mailbox(
                0x00d,
                16,
                &[(0, 0x7f00), (8, 16), (12, 1), (0x1c, MEMORY as u32)],
            ),
            driver.mailbox(
                0x013,
                EQN,
                &[
                    (8, EQ_RING as u32),
                    (12, 3 << 24),
                    (0x14, 128),
                    (0x18, 1),
                    (0x1c, KEY),
                ],
            ),
            driver.command(0x012, u64::MAX, EQN),
        ];
        assert_eq!(statuses, [0; 9]);
        driver
    }

    pub fn create_cq(&mut self, cqn: u32) -> u32 {
        (0..ENTRIES).for_each(|index| self.put(CQ_RING + 32 * u64::from(index) + 28, &[0x80]));
        self.mailbox(
            0x016,
            cqn,
            &[
                (8, CQ_RING as u32),
                (12, 3 << 24 | 1),
                (0x14, EQN),
                (0x18, 1),
                (0x1c, KEY),
            ],
        )
    }

    /// A transition of the RC queue pair, which is connected to itself.
    pub fn modify(&mut self, opcode: u32) -> u32 {
        self.modify_with(opcode, QPN, &[])
    }

    /// A transition of any queue pair, with some words of that context changed.
    pub fn modify_with(&mut self, opcode: u32, qpn: u32, changes: &[(u64, u32)]) -> u32 {
        let context = [
            (0x08, 3 << 29 | 0x1a << 16 | 0x1a << 8),
            (0x0c, 1),
            (0x14, qpn),
            (0x24, 7 << 29 | u32::from(LID)),
            (0x28, 14 << 27),
            (0x64, 1),
            (0x6c, KEY),
            (0x70, 7 << 16 | 7 << 13),
            (0x7c, CQN),
            (0x80, SEND_RING as u32),
            (0x84, 2),
            (0x90, 7 << 13),
            (0x94, 1 << 24),
            (0x9c, CQN),
            (0xa0, RECEIVE_RING as u32),
            (0xa4, 1),
        ];
        let fields = context.iter().chain(changes);
        let fields = Vec::from_iter(fields.map(|(offset, word)| (offset + 8, *word)));
        self.mailbox(opcode, qpn, &fields)
    }

    /// With an active port, a completion queue, and the queue pair in RTS.
    pub fn connected() -> Self {
        let mut driver = Self::opened();
        (0..ENTRIES).for_each(|index| driver.put(EQ_RING + 32 * u64::from(index) + 28, &[0x80]));
        assert_eq!(driver.mailbox(0x009, 1, &[]), 0);
        driver.wait(Duration::from_secs(2));
        assert!(driver.bench.link.enabled);
        driver.card.link_changed(&mut driver.bench.io(), true);
        for state in [3, 4] {
            let port_info = [
                (0, 0x0101_0102),
                (16, 0x0015_0000),
                (80, u32::from(LID) << 16 | 1),
                (96, state << 24),
                (100, 4 << 28),
            ];
            assert_eq!(driver.mailbox(1 << 12 | 0x024, 1, &port_info), 0);
        }
        assert_eq!(driver.events(), [[0x0009_0004, 0]]);
        assert_eq!(
            [
                driver.create_cq(CQN),
                driver.modify(0x019),
                driver.modify(0x01a),
                driver.modify(0x01b)
            ],
            [0; 4]
        );
        driver.bench.interrupts.take_raised();
        driver
    }

    /// Writes a signalled WQE without ringing for it, and returns its doorbell.
    pub fn build_send(&mut self, opcode: u8, segments: &[u32]) -> [u32; 2] {
        self.put(
            SEND_RING + 64 * u64::from(self.sends % ENTRIES),
            &[&[0, 0, 9, 0], segments].concat(),
        );
        self.sends += 1;
        [
            1 << 24 | ((self.sends - 1) & 0xffff) << 8 | u32::from(opcode),
            QPN << 8 | (1 + segments.len() as u32 / 4),
        ]
    }

    pub fn send(&mut self, opcode: u8, segments: &[u32]) {
        let doorbell = self.build_send(opcode, segments);
        self.write(2, UAR + 0x10, &doorbell);
    }

    pub fn empty_write(&mut self) {
        self.send(WRITE, &[0; 4]);
    }

    pub fn post_receive(&mut self, address: u64, length: u32) {
        self.put(
            RECEIVE_RING + 64 * u64::from(self.receives % ENTRIES),
            &[0, 0, 0, 0, length, KEY, 0, address as u32, 0, 0x100],
        );
        self.receives += 1;
        self.put(RECEIVE_RECORD, &[self.receives & 0xffff]);
    }

    pub fn arm(&mut self, sequence: u32, request: u32) {
        self.write(
            2,
            UAR + 0x20,
            &[sequence << 28 | request << 24 | CQN, self.polled],
        );
    }

    fn take(&self, ring: u64, index: u32) -> Option<[u32; 8]> {
        let address = ring + 32 * u64::from(index % ENTRIES);
        let entry = Some(self.get(address)).filter(|entry| entry[7] & 0x80 == 0)?;
        self.put(address + 28, &[entry[7] | 0x80]);
        Some(entry)
    }

    /// The eight words of each new completion.
    pub fn completions(&mut self) -> Vec<[u32; 8]> {
        let entries: Vec<_> = (self.polled..)
            .map_while(|index| self.take(CQ_RING, index))
            .collect();
        self.polled += entries.len() as u32;
        self.put(CQ_RECORD, &[self.polled]);
        entries
    }

    /// The first two words of each new event. Rearms the queue.
    pub fn events(&mut self) -> Vec<[u32; 2]> {
        let entries: Vec<_> = (self.events..)
            .map_while(|index| self.take(EQ_RING, index))
            .collect();
        self.events += entries.len() as u32;
        self.write(0, 0x7_2000 + 8 * u64::from(EQN), &[self.events]);
        self.write(0, 0x4_1004, &[1 << EQN]);
        entries.iter().map(|entry| [entry[0], entry[1]]).collect()
    }

    /// The rule of each violation since the last call.
    pub fn violations(&mut self) -> Vec<&'static str> {
        self.bench
            .journal
            .take_new_violations()
            .iter()
            .map(|violation| violation.rule)
            .collect()
    }

    pub fn try_monitor(&mut self, line: &str) -> Outcome {
        let grammar = self
            .card
            .declare_commands(clap::Command::new("").no_binary_name(true));
        self.card.run_command(
            &mut self.bench.io(),
            &grammar.try_get_matches_from(line.split(' '))?,
        )
    }

    pub fn monitor(&mut self, line: &str) -> Value {
        serde_json::from_str(&self.try_monitor(line).unwrap().render(Format::Json)).unwrap()
    }
}
