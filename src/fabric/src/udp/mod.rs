//! The direct path: RoCEv2 datagrams between two ports.

mod batch;
mod credit;
mod inbox;
mod sendmmsg;
mod socket;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use softhca_wire::icrc::{self, Calculator, Flow};
use softhca_wire::{Bth, counters};
use zerocopy::{FromBytes, IntoBytes};

use self::batch::Batch;
use self::credit::{Account, Control};
pub use self::inbox::{Datagram, Inbox};
pub use self::socket::{BindError, Socket};

counters! {
    pub struct Counters {
        udp_packets_sent,
        udp_bytes_sent,
        udp_batches_sent,
        udp_packets_received,
        udp_bytes_received,
        /// Times that a peer's window was full.
        credit_waits,
        /// Times that a peer's window was reopened without its word.
        credit_timeouts,
        dropped_send_error,
        dropped_bad_icrc,
        dropped_short_datagram,
    }
}

/// Sends and checks datagrams, and keeps each peer's socket from overflowing.
pub struct Udp {
    socket: Socket,
    batch: Batch,
    checker: Calculator,
    reserved: usize,
    accounts: BTreeMap<IpAddr, Account>,
    /// Peers whose windows refused data and have not opened since.
    awaited: Vec<IpAddr>,
    /// The latest mark of each peer that has not been answered.
    marks: BTreeMap<IpAddr, u64>,
    pub counters: Counters,
}

fn endpoint(address: IpAddr) -> SocketAddr {
    SocketAddr::new(address, icrc::UDP_PORT)
}

impl Udp {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            batch: Batch::default(),
            checker: Calculator::default(),
            reserved: 0,
            accounts: BTreeMap::new(),
            awaited: Vec::new(),
            marks: BTreeMap::new(),
            counters: Counters::default(),
        }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn has_room(&mut self, peer: IpAddr) -> bool {
        let room = self.accounts.get(&peer).is_none_or(Account::has_room);
        if !room && !self.awaited.contains(&peer) {
            self.counters.credit_waits += 1;
            self.awaited.push(peer);
        }
        room
    }

    /// Space for a body of `length` bytes.
    pub fn reserve(&mut self, peer: IpAddr, length: usize) -> &mut [u8] {
        self.reserved = length;
        let flow = Flow {
            source: endpoint(self.socket.address()),
            destination: endpoint(peer),
        };
        if !self.batch.fits(flow, length, self.socket.max_segments()) {
            if self.batch.is_full() {
                self.send_batch();
            }
            self.batch.start_run(flow);
        }
        self.batch.next_body(length)
    }

    pub fn reserved_body(&mut self) -> &[u8] {
        self.batch.next_body(self.reserved)
    }

    /// Queues the reserved body, with `hint` in its BTH's reserved bits.
    pub fn commit(&mut self, hint: u8) {
        if let Ok((bth, _)) = Bth::mut_from_prefix(self.batch.next_body(self.reserved)) {
            bth.sequence.set_reserved(hint);
        }
        let peer = self.batch.peer();
        let account = self.accounts.entry(peer).or_default();
        account.charge(self.reserved + icrc::SIZE, self.batch.starts_run());
        self.batch.seal(self.reserved);
        if let Some(mark) = account.due_mark() {
            self.send_control(peer, mark);
        }
    }

    /// Sends a body to a peer that is not a softhca port: without hint or flow control, and alone,
    /// since a network card that splits a batch may number its IP packets in any way.
    pub fn send_foreign(&mut self, peer: IpAddr, body: &[u8], corrupted: bool) {
        self.send_batch();
        self.reserve(peer, body.len()).copy_from_slice(body);
        self.batch.seal(body.len());
        if corrupted {
            self.batch.spoil_last(body.len());
        }
        self.send_batch();
    }

    /// Queues the reserved body with a wrong CRC.
    pub fn commit_corrupted(&mut self) {
        self.batch.seal(self.reserved);
        self.batch.spoil_last(self.reserved);
    }

    fn send_control(&mut self, peer: IpAddr, control: Control) {
        let body = control.body();
        let body = body.as_bytes();
        self.reserve(peer, body.len()).copy_from_slice(body);
        self.batch.seal(body.len());
    }

    fn send_batch(&mut self) {
        let (socket, counters) = (&self.socket, &mut self.counters);
        self.batch.drain(|runs, buffer| {
            let together = match runs {
                [] | [_] => 0,
                _ => sendmmsg::send(socket, runs, buffer),
            };
            for (index, run) in runs.iter().enumerate() {
                let (peer, bytes) = (run.flow.destination, run.bytes(buffer));
                // The rest go one by one, which also finds out what is wrong.
                if index >= together
                    && let Err(error) = socket.send(peer, bytes, run.segment)
                {
                    if counters.dropped_send_error == 0 {
                        log::warn!(
                            "cannot send to {peer}: {error}; the counter dropped_send_error counts further losses"
                        );
                    }
                    counters.dropped_send_error += u64::from(run.count);
                } else {
                    counters.udp_batches_sent += 1;
                    counters.udp_packets_sent += u64::from(run.count);
                    counters.udp_bytes_sent += bytes.len() as u64;
                }
            }
        });
    }

    /// Checks a datagram from a known peer. Returns its hint and body, unless it was only flow control.
    pub fn admit<'a>(&mut self, datagram: Datagram<'a>) -> Option<(u8, &'a mut [u8])> {
        let Datagram {
            source,
            index,
            congested,
            bytes,
        } = datagram;
        self.counters.udp_packets_received += 1;
        self.counters.udp_bytes_received += bytes.len() as u64;
        let split = bytes
            .split_last_chunk_mut()
            .filter(|(body, _)| body.len() >= size_of::<Bth>());
        let Some((body, crc)) = split else {
            self.counters.dropped_short_datagram += 1;
            return None;
        };
        let flow = Flow {
            source,
            destination: endpoint(self.socket.address()),
        };
        if self.checker.verify(&flow, index, body, *crc).is_none() {
            self.counters.dropped_bad_icrc += 1;
            return None;
        }
        match Control::parse(body) {
            Some(Control::Mark { position }) => {
                self.marks.insert(source.ip(), position);
            }
            Some(Control::Grant { position, window }) => {
                self.accounts.get_mut(&source.ip())?.grant(position, window);
                self.forget_open_windows();
            }
            None => {
                let (bth, _) = Bth::mut_from_prefix(body).ok()?;
                let hint = bth.sequence.reserved();
                bth.sequence.set_reserved(0);
                if congested {
                    bth.mark_congestion();
                }
                return Some((hint, body));
            }
        }
        None
    }

    /// Answers the peers' marks, giving each an equal share of the socket's buffer.
    pub fn grant_credit(&mut self, peers: usize) {
        while let Some((peer, position)) = self.marks.pop_first() {
            let window = credit::window(self.socket.capacity(), peers);
            self.send_control(peer, Control::Grant { position, window });
        }
    }

    /// Forgets the peers that `is_known` no longer knows.
    pub fn retain_peers(&mut self, is_known: impl Fn(IpAddr) -> bool) {
        self.accounts.retain(|peer, _| is_known(*peer));
        self.marks.retain(|peer, _| is_known(*peer));
    }

    /// Sends what is queued, and returns when to see to the windows that are still full.
    pub fn flush(&mut self, now: Instant) -> Option<Instant> {
        let mut deadline = None;
        for index in 0..self.awaited.len() {
            let peer = self.awaited[index];
            let Some(account) = self.accounts.get_mut(&peer) else {
                continue;
            };
            let wait = account.wait(now);
            self.counters.credit_timeouts += u64::from(account.has_room());
            if let Some(mark) = wait.mark {
                self.send_control(peer, mark);
            }
            deadline = deadline.into_iter().chain([wait.until]).min();
        }
        self.forget_open_windows();
        self.send_batch();
        deadline
    }

    fn forget_open_windows(&mut self) {
        self.awaited.retain(|peer| {
            self.accounts
                .get(peer)
                .is_some_and(|account| !account.has_room())
        });
    }
}

#[cfg(test)]
mod tests;
