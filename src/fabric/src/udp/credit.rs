//! Flow control between two softhca ports, which makes UDP as lossless as an InfiniBand link.
//!
//! A sender counts what its datagrams cost the peer's socket, and now and then sends that count in
//! a *mark*. The mark queues behind the data, so when the peer reads it, everything before it has
//! left the socket, received or lost. The peer echoes it in a *grant*, with the window that the
//! sender may have outstanding. Both are RoCEv2 packets with manufacturer-specific opcodes.

use std::time::{Duration, Instant};

use softhca_wire::{Bth, Opcode, Pkey, Psn, Qpn, layout};
use zerocopy::FromBytes;
use zerocopy::big_endian::{U32, U64};

const MARK: Opcode = Opcode(0xfe);
const GRANT: Opcode = Opcode(0xff);

/// What the kernel charges a socket for one send, beyond its bytes.
const SEND_OVERHEAD: u64 = 1024;
/// The window before the first grant, and the least after it.
const MIN_WINDOW: u32 = 16 << 10;
/// More would only push the data out of the processor's cache before it is read.
const MAX_WINDOW: u32 = 1 << 20;
const MARKS_PER_WINDOW: u32 = 2;
/// How long to wait before taking a mark or its grant for lost.
const MARK_INTERVAL: Duration = Duration::from_millis(10);
/// How long a peer may hold up a sender, like a switch's head-of-queue lifetime.
const STALL_LIFETIME: Duration = Duration::from_secs(2);

/// One sender's share of a socket that can queue `capacity` bytes.
pub fn window(capacity: usize, peers: usize) -> u32 {
    (capacity / peers.max(1)).clamp(MIN_WINDOW as usize, MAX_WINDOW as usize) as u32
}

layout! {
    pub struct ControlBody {
        bth: Bth,
        position: U64,
        window: U32,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Mark { position: u64 },
    Grant { position: u64, window: u32 },
}

impl Control {
    pub fn parse(body: &[u8]) -> Option<Self> {
        let body = ControlBody::ref_from_bytes(body).ok()?;
        let position = body.position.get();
        match body.bth.opcode() {
            MARK => Some(Self::Mark { position }),
            GRANT => Some(Self::Grant {
                position,
                window: body.window.get(),
            }),
            _ => None,
        }
    }

    pub fn body(self) -> ControlBody {
        let (opcode, position, window) = match self {
            Self::Mark { position } => (MARK, position, 0),
            Self::Grant { position, window } => (GRANT, position, window),
        };
        let bth = Bth::new(opcode, Pkey::DEFAULT, Qpn::MULTICAST, Psn::default());
        ControlBody {
            bth,
            position: position.into(),
            window: window.into(),
        }
    }
}

/// What a sender with a full window does next.
pub struct Wait {
    pub mark: Option<Control>,
    pub until: Instant,
}

struct Stall {
    since: Instant,
    next_mark: Instant,
}

/// A sender's view of one peer's socket.
pub struct Account {
    sent: u64,
    marked: u64,
    drained: u64,
    window: u32,
    stall: Option<Stall>,
}

impl Default for Account {
    fn default() -> Self {
        Self {
            sent: 0,
            marked: 0,
            drained: 0,
            window: MIN_WINDOW,
            stall: None,
        }
    }
}

impl Account {
    pub fn has_room(&self) -> bool {
        self.sent - self.drained < self.window.into()
    }

    pub fn charge(&mut self, bytes: usize, starts_send: bool) {
        self.sent += bytes as u64 + if starts_send { SEND_OVERHEAD } else { 0 };
    }

    fn mark(&mut self) -> Control {
        self.marked = self.sent;
        Control::Mark {
            position: self.sent,
        }
    }

    pub fn due_mark(&mut self) -> Option<Control> {
        (self.sent - self.marked >= (self.window / MARKS_PER_WINDOW).into()).then(|| self.mark())
    }

    pub fn grant(&mut self, position: u64, window: u32) {
        if (self.drained..=self.sent).contains(&position) {
            self.drained = position;
            self.window = window.clamp(MIN_WINDOW, MAX_WINDOW);
            // Grants that leave the window full must not prolong the wait.
            if self.has_room() {
                self.stall = None;
            }
        }
    }

    /// Passes time with a full window. A peer that leaves it full for too long forfeits it.
    pub fn wait(&mut self, now: Instant) -> Wait {
        let stall = self.stall.get_or_insert(Stall {
            since: now,
            next_mark: now + MARK_INTERVAL,
        });
        if now >= stall.since + STALL_LIFETIME {
            self.grant(self.sent, MIN_WINDOW);
            return Wait {
                mark: None,
                until: now,
            };
        }
        let repeat = now >= stall.next_mark;
        if repeat {
            // Backing off keeps the marks themselves from filling a stopped peer's socket.
            stall.next_mark = (now + (now - stall.since)).min(stall.since + STALL_LIFETIME);
        }
        let until = stall.next_mark;
        Wait {
            mark: repeat.then(|| self.mark()),
            until,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn full() -> Account {
        let mut account = Account::default();
        account.charge(MIN_WINDOW as usize, false);
        assert!(!account.has_room());
        account
    }

    #[test]
    fn a_lost_mark_is_sent_again() {
        let (mut account, start) = (full(), Instant::now());
        let lost = account.due_mark();
        let wait = account.wait(start);
        assert_eq!(wait.mark, None);
        assert_eq!(account.wait(wait.until).mark, lost);
        account.grant(MIN_WINDOW.into(), MIN_WINDOW);
        assert!(account.has_room());
    }

    #[test]
    fn a_peer_that_grants_nothing_holds_the_sender_for_its_lifetime_only() {
        let (mut account, start) = (full(), Instant::now());
        let (mut now, mut marks) = (start, 0);
        while !account.has_room() {
            let wait = account.wait(now);
            marks += usize::from(wait.mark.is_some());
            now = wait.until;
            account.grant(0, MIN_WINDOW);
            assert!(now - start <= STALL_LIFETIME);
        }
        assert_eq!((now - start, marks), (STALL_LIFETIME, 8));
    }

    #[test]
    fn a_grant_for_unsent_data_is_ignored() {
        let mut account = full();
        account.grant(u64::MAX, u32::MAX);
        assert!(!account.has_room());
    }
}
