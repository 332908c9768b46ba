//! Packets that leave in one system call, in runs for the kernel to split (`UDP_SEGMENT`).
//!
//! A receiver that shares the sender's core runs as soon as the call returns, so each call saved is
//! two context switches and an acknowledgement saved.

use std::net::{IpAddr, SocketAddr};

use softhca_wire::icrc::{self, Calculator, Flow};

/// The most that one UDP send over IPv4 can carry.
const RUN_CAPACITY: usize = 65_507;
/// A batch takes no new run once it has this many bytes, so that it stays in the processor's cache.
const FULL: usize = 320 << 10;
pub const MAX_RUNS: usize = 32;

/// Datagrams to one peer, all of one size except that the last may be shorter.
#[derive(Clone, Copy)]
pub struct Run {
    pub flow: Flow,
    pub segment: usize,
    pub count: u16,
    start: usize,
    length: usize,
}

impl Run {
    fn new(flow: Flow, start: usize) -> Self {
        Self {
            flow,
            segment: 0,
            count: 0,
            start,
            length: 0,
        }
    }

    pub fn bytes<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[self.start..self.end()]
    }

    fn end(&self) -> usize {
        self.start + self.length
    }
}

pub struct Batch {
    buffer: Box<[u8]>,
    closed: Vec<Run>,
    open: Run,
    crcs: Calculator,
}

impl Default for Batch {
    fn default() -> Self {
        let nowhere = SocketAddr::from(([0; 4], 0));
        let flow = Flow {
            source: nowhere,
            destination: nowhere,
        };
        Self {
            buffer: vec![0; FULL + RUN_CAPACITY].into(),
            closed: Vec::with_capacity(MAX_RUNS),
            open: Run::new(flow, 0),
            crcs: Calculator::default(),
        }
    }
}

impl Batch {
    /// Whether the next body is the first of its run.
    pub fn starts_run(&self) -> bool {
        self.open.count == 0
    }

    pub fn peer(&self) -> IpAddr {
        self.open.flow.destination.ip()
    }

    /// Whether a body can join the open run.
    pub fn fits(&self, flow: Flow, length: usize, max_segments: usize) -> bool {
        let (run, size) = (&self.open, length + icrc::SIZE);
        let count = usize::from(run.count);
        (1..max_segments).contains(&count)
            && flow == run.flow
            && size <= run.segment
            && run.length == count * run.segment
            && run.length + size <= RUN_CAPACITY
    }

    /// Whether the batch must be sent before another run starts.
    pub fn is_full(&self) -> bool {
        self.open.end() >= FULL || self.closed.len() + 1 >= MAX_RUNS
    }

    /// Closes the open run, and aims the next.
    pub fn start_run(&mut self, flow: Flow) {
        if self.open.count > 0 {
            self.closed.push(self.open);
        }
        self.open = Run::new(flow, self.open.end());
    }

    pub fn next_body(&mut self, length: usize) -> &mut [u8] {
        &mut self.buffer[self.open.end()..][..length]
    }

    /// Adds the next body to the open run, followed by its CRC.
    pub fn seal(&mut self, length: usize) {
        let run = &mut self.open;
        let (body, rest) = self.buffer[run.end()..].split_at_mut(length);
        rest[..icrc::SIZE].copy_from_slice(&self.crcs.icrc(&run.flow, run.count, body));
        if run.count == 0 {
            run.segment = length + icrc::SIZE;
        }
        run.length += length + icrc::SIZE;
        run.count += 1;
    }

    /// Flips a bit in the middle of the latest datagram, whose body had `length` bytes.
    pub fn spoil_last(&mut self, length: usize) {
        self.buffer[self.open.end() - icrc::SIZE - length / 2] ^= 1;
    }

    /// Lends `send` the runs and the buffer that holds them, and empties the batch.
    pub fn drain(&mut self, send: impl FnOnce(&[Run], &[u8])) {
        self.start_run(self.open.flow);
        send(&self.closed, &self.buffer);
        self.closed.clear();
        self.open.start = 0;
    }
}
