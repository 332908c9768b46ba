//! Queue pairs on the two ends, joined one to one.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};

use crate::session::{Both, Session, Side};
use crate::verbs::*;

pub const QKEY: QKey = QKey(0x1234_5678);
/// The inline data that we ask room for.
const INLINE_BYTES: u32 = 200;

/// How to build a connection. [`Setup::new`] gives ordinary values.
#[derive(Clone, Copy)]
pub struct Setup {
    pub transport: Transport,
    /// The number of queue pairs on each end.
    pub lanes: usize,
    /// The length of each work queue.
    pub depth: usize,
    /// The room in each completion queue, if not enough for every request.
    pub cq_capacity: Option<usize>,
    pub cq_per_lane: bool,
    pub shared_receives: bool,
    pub segments: usize,
    pub mtu: Mtu,
    pub global: bool,
    pub service_level: u8,
    /// The first PSN in each direction, if not a random one.
    pub psn: Option<Psn>,
    pub access: Access,
    pub read_depth: u8,
    /// The ACK timeout, as the exponent in 4.096 µs × 2ⁿ.
    pub timeout: u8,
    pub retries: u8,
    /// Seven means for ever.
    pub rnr_retries: u8,
    /// The delay that an RNR NAK asks for, in the specification's code.
    pub rnr_timer: u8,
    /// The state in which the responder's queue pairs are left.
    pub responder_state: QpState,
}

impl Setup {
    pub fn new(session: &Session, transport: Transport) -> Self {
        Self {
            transport,
            lanes: 1,
            depth: 32,
            cq_capacity: None,
            cq_per_lane: false,
            shared_receives: false,
            segments: 1,
            mtu: session.least(|end| end.mtu),
            global: session.crosses_ethernet(),
            service_level: 0,
            psn: None,
            access: Access::all() - Access::LOCAL_WRITE,
            read_depth: session.least(|end| end.max_read_depth).min(4) as u8,
            timeout: 18,
            retries: 7,
            rnr_retries: 7,
            rnr_timer: 12,
            responder_state: QpState::ReadyToSend,
        }
    }

    /// Creates our queue pairs and joins them to those that the other end creates meanwhile.
    pub fn connect(self, session: &mut Session) -> Result<Connection> {
        let (depth, segments) = (self.depth as u32, self.segments as u32);
        let srq = self
            .shared_receives
            .then(|| SharedQueue::new(&session.domain, depth, segments))
            .transpose()?;
        let capacity = QpCapacity {
            sends: depth,
            receives: if srq.is_some() { 0 } else { depth },
            send_segments: segments,
            receive_segments: if srq.is_some() { 0 } else { segments },
            inline_bytes: INLINE_BYTES,
        };
        let new_cq =
            || CompletionQueue::new(&session.device, self.cq_capacity.unwrap_or(self.depth));
        let mut qps: Vec<QueuePair> = Vec::new();
        for _ in 0..self.lanes {
            let cqs = match qps.first() {
                Some(first) if !self.cq_per_lane => {
                    [&first.send_cq, &first.receive_cq].map(Rc::clone)
                }
                _ => [new_cq()?, new_cq()?],
            };
            qps.push(QueuePair::new(
                &session.domain,
                self.transport,
                capacity,
                cqs,
                srq.clone(),
            )?);
        }

        let numbers: Vec<Qpn> = qps.iter().map(|qp| qp.number).collect();
        let our_inline = qps[0].capacity.inline_bytes as usize;
        let (peers, their_inline) = session.link.exchange(&(numbers, our_inline))?;
        let handle = (self.transport == Transport::Ud)
            .then(|| AddressHandle::new(&session.domain, self.path(session)))
            .transpose()?;
        let connection = Connection {
            setup: self,
            qps,
            peers,
            srq,
            handle,
            inline_bytes: Both::new(session.side, our_inline, their_inline),
            polled: Default::default(),
        };
        connection.bring_up(session)?;
        Ok(connection)
    }

    /// The way to the other end.
    pub fn path(&self, session: &Session) -> AddressVector {
        let (ours, theirs) = (
            &session.ends[session.side],
            &session.ends[session.side.other()],
        );
        let route = GlobalRoute {
            destination: theirs.gid,
            source_index: ours.gid_index,
            hop_limit: 64,
            ..Default::default()
        };
        AddressVector {
            route: if self.global {
                route
            } else {
                GlobalRoute::default()
            },
            lid: theirs.lid,
            service_level: self.service_level,
            is_global: self.global.into(),
            port: Device::PORT,
            ..Default::default()
        }
    }

    /// Each state on the way up, with the attributes that entering it takes.
    fn transitions(&self) -> [(QpState, QpMask); 3] {
        use QpMask as M;
        let path = M::PATH | M::PATH_MTU | M::PEER | M::RECEIVE_PSN;
        let [init, receive, send] = match self.transport {
            Transport::Ud => [M::QKEY, M::empty(), M::empty()],
            Transport::Uc => [M::ACCESS, path, M::empty()],
            Transport::Rc => [
                M::ACCESS,
                path | M::RESPONDER_DEPTH | M::RNR_TIMER,
                M::TIMEOUT | M::RETRIES | M::RNR_RETRIES | M::INITIATOR_DEPTH,
            ],
        };
        [
            (QpState::Init, init | M::PKEY_INDEX | M::PORT),
            (QpState::ReadyToReceive, receive),
            (QpState::ReadyToSend, send | M::SEND_PSN),
        ]
    }
}

/// One of a queue pair's two work queues.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Queue {
    Send,
    Receive,
}

/// Our end of a connection.
pub struct Connection {
    pub setup: Setup,
    pub qps: Vec<QueuePair>,
    pub peers: Vec<Qpn>,
    pub srq: Option<Rc<SharedQueue>>,
    pub handle: Option<AddressHandle>,
    pub inline_bytes: Both<usize>,
    /// For each [`Queue`], completions that turned up while we looked for another lane's.
    polled: [RefCell<VecDeque<Completion>>; 2],
}

impl Connection {
    /// Takes the queue pairs from the reset state to work, with fresh PSNs.
    pub fn bring_up(&self, session: &mut Session) -> Result<()> {
        let setup = &self.setup;
        for (qp, &peer) in self.qps.iter().zip(&self.peers) {
            let psns = Both([(); 2].map(|()| setup.psn.unwrap_or(Psn(session.rng.u32(..1 << 24)))));
            let attributes = QpAttributes {
                port: Device::PORT,
                qkey: QKEY,
                access: setup.access,
                path: setup.path(session),
                path_mtu: setup.mtu,
                peer,
                receive_psn: psns[session.side.other()],
                send_psn: psns[session.side],
                responder_depth: setup.read_depth,
                initiator_depth: setup.read_depth,
                rnr_timer: setup.rnr_timer,
                timeout: setup.timeout,
                retries: setup.retries,
                rnr_retries: setup.rnr_retries,
                ..Default::default()
            };
            for (state, mask) in setup.transitions() {
                qp.modify(state, &attributes, mask)?;
                if session.side == Side::Responder && state == setup.responder_state {
                    break;
                }
            }
        }
        session.meet()
    }

    /// The first queue pair, which in most cases is the only one.
    pub fn qp(&self) -> &QueuePair {
        &self.qps[0]
    }

    fn cq(&self, lane: usize, queue: Queue) -> &CompletionQueue {
        match queue {
            Queue::Send => &self.qps[lane].send_cq,
            Queue::Receive => &self.qps[lane].receive_cq,
        }
    }

    /// The oldest completion of one work queue, if it has one.
    pub fn poll(&self, lane: usize, queue: Queue) -> Result<Option<Completion>> {
        let number = self.qps[lane].number;
        let mut polled = self.polled[queue as usize].borrow_mut();
        if let Some(index) = polled.iter().position(|completion| completion.qp == number) {
            return Ok(polled.remove(index));
        }
        while let Some(completion) = self.cq(lane, queue).poll()? {
            if completion.qp == number {
                return Ok(Some(completion));
            }
            polled.push_back(completion);
        }
        Ok(None)
    }

    pub fn expect_no_completion(&self) -> Result<()> {
        for queue in [Queue::Send, Queue::Receive] {
            let mut stray = self.polled[queue as usize].borrow_mut().pop_front();
            for lane in 0..self.qps.len() {
                stray = stray.or(self.cq(lane, queue).poll()?);
            }
            if let Some(stray) = stray {
                bail!(
                    "unexpected {queue:?} completion, {:?}: {stray:x?}",
                    stray.status()
                );
            }
        }
        Ok(())
    }

    /// The first queue pair must be in `wanted`, or be about to enter it.
    pub fn expect_state(&self, session: &Session, wanted: QpState) -> Result<()> {
        let state = || self.qp().query().map(|(state, _)| state);
        session.wait_for(
            || format!("the QP state {wanted:?}; it is {:?}", state().ok()),
            || Ok((state()? == wanted).then_some(())),
        )
    }

    /// The card must report the attributes that it was given.
    pub fn expect_attributes(&self, session: &Session) -> Result<()> {
        let (setup, (state, got)) = (&self.setup, self.qp().query()?);
        ensure!(state == QpState::ReadyToSend, "the QP is in {state:?}");
        if setup.transport == Transport::Ud {
            return same("Q_Key", got.qkey.0, QKEY.0);
        }
        same("peer", got.peer, self.peers[0])?;
        same("path MTU", got.path_mtu, setup.mtu)?;
        if !session.crosses_ethernet() {
            same("DLID", got.path.lid, setup.path(session).lid)?;
        }
        if setup.transport == Transport::Rc {
            same("timeout", got.timeout, setup.timeout)?;
            same("retry count", got.retries, setup.retries)?;
            same("RNR retry count", got.rnr_retries, setup.rnr_retries)?;
            same("RNR timer", got.rnr_timer, setup.rnr_timer)?;
            same("initiator depth", got.initiator_depth, setup.read_depth)?;
            same("responder depth", got.responder_depth, setup.read_depth)?;
        }
        Ok(())
    }
}

/// Fails, naming `field`, unless it has the wanted value.
pub fn same<T: PartialEq + std::fmt::Debug>(field: &str, got: T, wanted: T) -> Result<()> {
    ensure!(got == wanted, "{field} is {got:?}, expected {wanted:?}");
    Ok(())
}
