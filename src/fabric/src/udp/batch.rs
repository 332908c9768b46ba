//! Packets that leave in one system call, for the kernel to split (`UDP_SEGMENT`).

use std::net::{IpAddr, SocketAddr};

use softhca_wire::icrc::{self, Flow};

/// The most that one UDP send over IPv4 can carry.
const CAPACITY: usize = 65_507;

/// Datagrams to one peer, all of one size except that the last may be shorter.
pub struct Batch {
    buffer: Box<[u8]>,
    flow: Flow,
    used: usize,
    segment: usize,
    count: u16,
}

impl Default for Batch {
    fn default() -> Self {
        let nowhere = SocketAddr::from(([0; 4], 0));
        let flow = Flow {
            source: nowhere,
            destination: nowhere,
        };
        Self {
            buffer: vec![0; CAPACITY].into(),
            flow,
            used: 0,
            segment: 0,
            count: 0,
        }
    }
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn peer(&self) -> IpAddr {
        self.flow.destination.ip()
    }

    /// Whether a body can join the datagrams that are already here.
    pub fn fits(&self, flow: Flow, length: usize, max_segments: usize) -> bool {
        let (size, count) = (length + icrc::SIZE, usize::from(self.count));
        (1..max_segments).contains(&count)
            && flow == self.flow
            && size <= self.segment
            && self.used == count * self.segment
            && self.used + size <= CAPACITY
    }

    /// Aims an empty batch.
    pub fn start(&mut self, flow: Flow) {
        self.flow = flow;
    }

    pub fn next_body(&mut self, length: usize) -> &mut [u8] {
        &mut self.buffer[self.used..][..length]
    }

    /// Adds the next body to the batch, followed by its CRC.
    pub fn seal(&mut self, length: usize) {
        let (body, rest) = self.buffer[self.used..].split_at_mut(length);
        rest[..icrc::SIZE].copy_from_slice(&self.flow.icrc(self.count, body));
        if self.count == 0 {
            self.segment = length + icrc::SIZE;
        }
        self.used += length + icrc::SIZE;
        self.count += 1;
    }

    /// Flips a bit in the middle of the latest datagram, whose body had `length` bytes.
    pub fn spoil_last(&mut self, length: usize) {
        self.buffer[self.used - icrc::SIZE - length / 2] ^= 1;
    }

    /// Empties the batch, and returns its bytes and the size of each datagram.
    pub fn take(&mut self) -> Option<(&[u8], usize)> {
        let used = std::mem::take(&mut self.used);
        (std::mem::take(&mut self.count) > 0).then(|| (&self.buffer[..used], self.segment))
    }
}
