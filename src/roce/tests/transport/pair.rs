//! Two connected nodes, and a network that a test can tamper with.

use std::time::Instant;

use softhca_roce::*;
use softhca_wire::*;

use crate::node::{KEY, Node};

pub const MEMORY: usize = 1 << 16;
pub const MTU: usize = 256;
pub const SEND: Verb = Verb::Send { immediate: None };
pub const WRITE: Verb = Verb::Write {
    immediate: None,
    to: Location {
        key: KEY,
        address: 0,
    },
};
pub const LIDS: [Lid; 2] = [Lid(0x10), Lid(0x20)];
pub const QPNS: [Qpn; 2] = [Qpn::new(0xaa), Qpn::new(0xbb)];
/// Near the end of the number space, so that every test crosses the wrap.
pub const FIRST_PSN: Psn = Psn::new(0xff_fffe);
pub const QKEY: Qkey = Qkey(0x1234);

pub fn attributes(side: usize) -> Attributes {
    let address = Address {
        dlid: LIDS[1 - side],
        ..Address::default()
    };
    Attributes {
        path: Path {
            address,
            pkey_index: 0,
            ack_timeout: 14,
            rnr_retries: 7,
        },
        remote_qpn: QPNS[1 - side],
        mtu: Mtu::B256,
        qkey: QKEY,
        access: Access::all(),
        retries: 7,
        rnr_timer: 12,
        initiator_depth: 4,
        responder_depth: 4,
        ..Attributes::default()
    }
}

pub fn node(
    side: usize,
    service: Service,
    attributes: Attributes,
    psn: Psn,
    memory: Vec<u8>,
) -> Node {
    let mut qp = QueuePair::new(QPNS[side], service, attributes);
    qp.set_receive_psn(psn);
    qp.set_send_psn(psn);
    qp.set_state(State::ReadyToSend);
    Node::new(qp, LIDS[side], memory)
}

/// A packet that was sent, whether or not it arrived.
pub struct Sent {
    pub time: Instant,
    pub headers: Headers,
}

/// `a` requests and `b` responds, unless a test says otherwise.
pub struct Pair {
    pub a: Node,
    pub b: Node,
    pub now: Instant,
    pub log: Vec<Sent>,
}

impl Pair {
    pub fn new(service: Service) -> Self {
        let node = |side| {
            let memory = (0..MEMORY)
                .map(|index| (index % 251 + side) as u8)
                .collect();
            node(side, service, attributes(side), FIRST_PSN, memory)
        };
        Self {
            a: node(0),
            b: node(1),
            now: Instant::now(),
            log: Vec::new(),
        }
    }

    /// Exchanges packets until both ends wait for time. `tamper` may change a packet, or lose it by returning false.
    pub fn exchange(&mut self, mut tamper: impl FnMut(&mut Headers, &mut Vec<u8>) -> bool) {
        let mut idle_turns = 0;
        let (mut from, mut to) = (&mut self.a, &mut self.b);
        while idle_turns < 2 {
            from.run(self.now);
            let busy = from.wait.another_turn || !from.port.link.sent.is_empty();
            idle_turns = if busy { 0 } else { idle_turns + 1 };
            for mut packet in from.port.link.sent.drain(..) {
                let (mut headers, payload) = Headers::parse(&packet.body).unwrap();
                let mut payload = payload.to_vec();
                self.log.push(Sent {
                    time: self.now,
                    headers,
                });
                if tamper(&mut headers, &mut payload) {
                    packet.body = headers.with_payload(&payload);
                    to.receive(self.now, &packet);
                }
            }
            (from, to) = (to, from);
        }
    }

    pub fn flow(&mut self) {
        self.exchange(|_, _| true);
    }

    /// Moves the clock to the next timer, if one is set.
    pub fn advance(&mut self) -> bool {
        let next = self.a.wait.time.into_iter().chain(self.b.wait.time).min();
        next.map(|time| self.now = time).is_some()
    }

    /// Exchanges packets and passes time until nothing more will happen.
    pub fn settle(&mut self, mut tamper: impl FnMut(&mut Headers, &mut Vec<u8>) -> bool) {
        for _ in 0..10_000 {
            self.exchange(&mut tamper);
            if !self.advance() {
                return;
            }
        }
        panic!("the pair never comes to rest");
    }

    pub fn packets(&self, operation: Operation) -> Vec<&Sent> {
        self.log
            .iter()
            .filter(|sent| is(&sent.headers, operation))
            .collect()
    }

    /// What each acknowledgement that was not positive said.
    pub fn naks(&self) -> Vec<Syndrome> {
        let syndromes = self
            .log
            .iter()
            .filter_map(|sent| sent.headers.aeth)
            .map(|aeth| aeth.syndrome());
        syndromes
            .filter(|syndrome| *syndrome != Syndrome::ACK)
            .collect()
    }
}

pub fn is(headers: &Headers, operation: Operation) -> bool {
    headers.bth.opcode().operation() == Some(operation)
}

/// Loses the first packet with this operation.
pub fn lose_first(operation: Operation) -> impl FnMut(&mut Headers, &mut Vec<u8>) -> bool {
    let mut lost = false;
    move |headers, _| !is(headers, operation) || std::mem::replace(&mut lost, true)
}

pub fn datagram(qkey: Qkey) -> Verb {
    let envelope = Envelope {
        dlid: LIDS[1],
        slid: LIDS[0],
        ..Envelope::default()
    };
    Verb::Datagram {
        immediate: None,
        to: Destination {
            envelope,
            qpn: QPNS[1],
            qkey,
            pkey: None,
        },
    }
}
