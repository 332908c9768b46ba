//! A guest that writes anything to mthca's registers, mailboxes and queues.

use softhca_card::Card;
use softhca_firmware::mthca::Opcode;
use softhca_monitor::Format;
use strum::VariantArray;

use crate::input::Input;
use crate::mthca_driver::*;
use crate::{promises, qib_driver};

/// RC, UC, UD, RC with a shared receive queue, QP0 and QP1.
pub(crate) const QPS: [u32; 6] = [0x11, 0x12, 0x13, 0x14, 8, 9];
const SERVICES: [u32; 6] = [0, 1, 3, 0, 7, 7];
const SRQN: u32 = 8;
/// Three pages from address 0, through a translation table.
const PAGED_KEY: u32 = 0x1100;
pub(crate) const GROUP: [u32; 4] = [0xff12_0000, 0, 0, 1];
const RINGS: u64 = 0x2_0000;
const STRIDE: u64 = 256;
const MTT: u64 = 0x6_0000;

pub(crate) const LIKELY: &[u32] = &[
    0,
    1,
    8,
    0x11,
    0x13,
    1024,
    5000,
    KEY,
    PAGED_KEY,
    CQN,
    DATA as u32,
    MEMORY as u32 - 8,
    3 << 24 | 1,
];

fn word(input: &mut Input<'_>) -> u32 {
    input.word(LIKELY)
}

/// A key and an address in its region.
pub(crate) fn place(input: &mut Input<'_>) -> [u32; 2] {
    input.pick(&[[KEY, DATA as u32], [PAGED_KEY, 0xff8]])
}

fn segment(input: &mut Input<'_>) -> [u32; 4] {
    let [key, address] = place(input);
    let length = input.pick(&[8, 0, 1, 300, 1024, 2500, 8000, 100_000]);
    [length, key, 0, address]
}

fn send_ring(qp: usize) -> u64 {
    RINGS + 0x1000 * qp as u64
}

fn receive_ring(qp: usize) -> u64 {
    send_ring(qp) + 0x800
}

fn record(qp: usize) -> u64 {
    RECEIVE_RECORD + 8 * (1 + qp as u64)
}

/// A card with a queue pair of each kind in RTS, each connected to itself.
pub(crate) struct Guest {
    pub driver: Driver,
    sends: [u32; QPS.len()],
    receives: [u32; QPS.len()],
}

impl Guest {
    pub fn new() -> Self {
        let mut guest = Self {
            driver: Driver::connected(),
            sends: [0; _],
            receives: [0; _],
        };
        let mut statuses = Vec::from_iter((0..4).map(|kind| guest.create(kind)));
        for role in 0..2 {
            statuses.push(guest.driver.command(role << 12 | 0x023, 0, 8 + role));
        }
        for qp in 0..QPS.len() {
            statuses.extend([0x019, 0x01a, 0x01b].map(|opcode| guest.modify(opcode, qp)));
        }
        assert!(statuses.iter().all(|status| *status == 0), "{statuses:x?}");
        guest.driver.stepwise = true;
        guest
    }

    /// Makes the paged region, the shared receive queue, or one of the two buckets of groups.
    fn create(&mut self, kind: u32) -> u32 {
        let driver = &mut self.driver;
        match kind {
            0 => {
                driver.put(ICM + MTT, &[0, 0x9001, 0, 0x7001, 0, 0x8001]);
                let (flags, length) = ((0, 0x7d00), (0x1c, 0x3000));
                let region = [flags, (8, 17), (12, 1), length, (0x30, MTT as u32)];
                driver.mailbox(0x00d, 17, &region)
            }
            1 => {
                let (size, start) = ((0, 3 << 24 | SRQN), (0x14, receive_ring(3) as u32));
                let (stride, limit) = ((12, 4 << 29 | 1), (0x1c, 1 << 16));
                let queue = [size, (4, KEY), (8, 5), stride, start, (0x18, 1), limit];
                driver.mailbox(0x035, SRQN, &queue)
            }
            _ => {
                let group = [(0x10, GROUP[0]), (0x1c, GROUP[3]), (0x20, 1 << 31 | QPS[2])];
                driver.mailbox(0x026, kind % 2, &group)
            }
        }
    }

    fn modify(&mut self, opcode: u32, qp: usize) -> u32 {
        let changes = [
            (0x00, SERVICES[qp] << 16),
            (0x08, 3 << 29 | 0x1c << 16 | 0x1c << 8),
            (0x70, 1 << 21 | 2 << 16 | 7 << 13),
            (0x80, send_ring(qp) as u32),
            (0xa0, receive_ring(qp) as u32),
            (0xa4, 2 + qp as u32),
            (0xac, if qp == 3 { 1 << 24 | SRQN } else { 0 }),
        ];
        self.driver.modify_with(opcode, QPS[qp], &changes)
    }

    /// What comes between a send WQE's head and its data.
    fn addressing(input: &mut Input<'_>, qp: usize, opcode: u32) -> Vec<u32> {
        let lid = u32::from(LID);
        let [key, address] = place(input);
        match (SERVICES[qp], opcode) {
            (3, _) => {
                let (route, qpn) = input.pick(&[(lid, QPS[qp]), (1 << 23 | 0xc000, 0xff_ffff)]);
                [[1 << 24 | 1, route, 0, 0], GROUP, [qpn, 0, 0, 0]].concat()
            }
            (7, _) => {
                let (lrh, bth) = ([2 << 16 | lid, lid], [0x6400_ffff, qp as u32 - 4, 0]);
                [&[1 << 31 | 28][..], &lrh, &bth, &[0x8001_0000, 1]].concat()
            }
            (_, 0x08 | 0x09 | 0x10) => vec![0, address, key, 0],
            (_, 0x11 | 0x12) => vec![0, address, key, 0, 0, 1, 0, 0],
            _ => Vec::new(),
        }
    }

    /// Posts one WQE, and rings for it and perhaps for whatever follows it.
    pub fn send(&mut self, input: &mut Input<'_>) {
        let qp = input.below(QPS.len());
        let opcode = input.pick(&[0x0a, 0x0b, 0x08, 0x09, 0x10, 0x11, 0x12, 0]);
        let flags = input.pick(&[9, 1, 11]) | u32::from(qp == 4) << 17;
        let mut wqe = [vec![0, 0, flags, 0], Self::addressing(input, qp, opcode)].concat();
        for _ in 0..input.pick(&[1, 0, 2, 4]) {
            wqe.extend(segment(input));
        }
        if SERVICES[qp] == 7 || input.flag() {
            wqe.extend([1 << 31 | 4, 0, 0, 0]);
        }
        let (counter, size) = (self.sends[qp], wqe.len() as u32 / 4);
        (wqe[0], wqe[1]) = (opcode, size);
        input.spoil(&mut wqe, word);
        let slot = u64::from(counter % ENTRIES);
        self.driver.put(send_ring(qp) + STRIDE * slot, &wqe);
        let (count, fence) = input.pick(&[(1, 0), (1, 0), (1, 1), (2, 0), (8, 0)]);
        self.sends[qp] += count;
        let mut doorbell = [
            count << 24 | counter << 8 | fence << 5 | opcode,
            QPS[qp] << 8 | size,
        ];
        input.spoil(&mut doorbell, word);
        self.driver.write(2, UAR + 0x10, &doorbell);
    }

    pub fn post_receive(&mut self, input: &mut Input<'_>) {
        let qp = input.below(QPS.len());
        let slot = u64::from(self.receives[qp] % ENTRIES);
        let head = [(STRIDE * (slot + 1)) as u32, 0, 0, 0];
        let mut wqe = [head, segment(input), segment(input), [0, 0x100, 0, 0]].concat();
        input.spoil(&mut wqe, word);
        self.driver.put(receive_ring(qp) + STRIDE * slot, &wqe);
        self.receives[qp] += 1;
        self.driver.put(record(qp), &[self.receives[qp]]);
    }

    pub fn transition(&mut self, input: &mut Input<'_>) {
        let opcodes = [0x19, 0x1a, 0x1b, 0x1c, 0x1d, 0x1e, 0x1f, 0x20, 0x21, 0x38];
        let (opcode, qp) = (input.pick(&opcodes), input.below(QPS.len()));
        // A no-op leaves a sound context in the mailbox, whose first word chooses optional fields.
        self.modify(0x031, qp);
        let flags = SERVICES[qp] << 16 | (input.below(4) as u32) << 11;
        self.driver.put(INBOX, &[input.word(&[0, 0x401]), 0, flags]);
        self.driver.command(opcode, INBOX, QPS[qp]);
    }

    /// Any command, with a mailbox that was sound for some command a moment ago.
    fn command(&mut self, input: &mut Input<'_>) {
        match input.below(8) {
            0 => _ = self.modify(0x031, input.below(QPS.len())),
            1 => _ = self.driver.create_cq(CQN),
            kind @ 2..5 => _ = self.create(kind as u32 - 2),
            5 => self.driver.put(INBOX, &[0; 128]),
            _ => {}
        }
        let mut mailbox = self.driver.get::<80>(INBOX);
        input.spoil(&mut mailbox, word);
        self.driver.put(INBOX, &mailbox);
        let opcode = u32::from(u16::from(input.pick(Opcode::VARIANTS)));
        let control = opcode | input.pick(&[0, 0, 1, 2, 3]) << 12 | input.pick(&[0, 1]) << 22;
        let argument = input.long(&[INBOX as u32]);
        self.driver.command(control, argument, word(input));
    }

    fn access_register(&mut self, input: &mut Input<'_>) {
        let (bar, base) = input.pick(&[
            (0, HCR),
            (0, 0x1_0000),
            (0, 0x4_1000),
            (0, 0x7_2000),
            (0, 0xf_0000),
            (0, 0xf_00d0),
            (2, 0),
            (2, UAR + 0x10),
            (2, (8 << 20) - 0x1000),
        ]);
        let (offset, width) = (base + input.below(40) as u64, input.pick(&[4, 8, 1, 2]));
        let data = [word(input), word(input)].map(u32::to_be_bytes).concat();
        let Driver { card, bench, .. } = &mut self.driver;
        card.register_name(bar, offset);
        card.write(&mut bench.io(), bar, offset, &data[..width]);
        card.read(&mut bench.io(), bar, offset, &mut [0; 8][..width]);
    }

    /// Looks at the card as its monitor does, which must cope with any state.
    fn inspect(&mut self, input: &mut Input<'_>) {
        let list = input.pick(&["qps", "cqs", "eqs", "srqs", "mrs", "icm", "regs"]);
        let line = match input.flag() {
            true => format!("{list} {}", word(input)),
            false => list.into(),
        };
        if let Ok(answer) = self.driver.try_monitor(&line) {
            answer.render(Format::Text);
        }
        let card = &self.driver.card;
        drop((card.info(), card.traffic(), card.counters()));
    }

    /// Lets the card work for a while, handing it back what it sends if `looped`.
    pub fn work(&mut self, looped: bool) {
        let Driver { card, bench, .. } = &mut self.driver;
        for _ in 0..4 {
            let busy = promises::poll(card, bench);
            let sent = promises::take_sent(bench);
            if !busy && sent.is_empty() {
                break;
            }
            for packet in sent.iter().filter(|_| looped) {
                card.receive(&mut bench.io(), packet.as_packet());
            }
        }
    }

    pub fn act(&mut self, input: &mut Input<'_>) {
        match input.below(16) {
            0..4 => self.send(input),
            4..6 => self.post_receive(input),
            6..8 => self.command(input),
            8 => self.transition(input),
            9 => self.access_register(input),
            10 => {
                let ring = send_ring(input.below(QPS.len()));
                let base = input.pick(&[ring, ring + 0x800, CQ_RECORD, ICM + MTT]);
                let address = base + 4 * input.below(256) as u64;
                self.driver.put(address, &[word(input)]);
            }
            11 => self
                .driver
                .arm(input.below(4) as u32, input.below(3) as u32),
            12 => self.inspect(input),
            13 => self.driver.bench.now += input.pause(),
            14 => self.driver.bench.link.limit = input.pick(&[None, Some(0), Some(3)]),
            _ => {
                let Driver { card, bench, .. } = &mut self.driver;
                card.link_changed(&mut bench.io(), input.flag());
            }
        }
        let manner = input.below(8);
        self.work(manner != 1);
        if manner != 2 {
            self.driver.completions();
            self.driver.events();
        }
    }
}

pub fn run(bytes: &[u8]) {
    let (mut guest, mut input) = (Guest::new(), Input::new(bytes));
    let traced = input.pick(&[0, 0, 0, u8::MAX]);
    guest.driver.bench.journal.set_wanted(traced);
    input.script(|input| guest.act(input));
    let Driver { card, bench, .. } = &mut guest.driver;
    promises::reset_ends_all_work(card, bench, &qib_driver::send(b"late"));
    assert_eq!(guest.driver.command(0x004, 0, 0), 0, "it works again");
}
