//! Carries a plan out on a connection, and judges the completions and the memory.
//!
//! Both ends call every method, and each does its own part.

use std::ops::{Bound, Range, RangeBounds};

use anyhow::{Context, Result, bail, ensure};

use crate::allowances::{accommodate, excess};
use crate::connection::{Connection, QKEY, Queue, same};
use crate::message::{GRH_BYTES, Message};
use crate::plan::{self, Planned, Span};
use crate::quirks::Quirk;
use crate::session::{End, Session, Side};
use crate::verbs::*;

/// A planned message as the cards are told of it. Error cases spoil these members.
pub struct Transfer {
    pub plan: Planned,
    pub local: Vec<Segment>,
    pub remote: Segment,
    pub receive: Vec<Segment>,
    pub qkey: QKey,
    id: u64,
}

impl Transfer {
    /// The end that owns this message's request on `queue`, if it has one.
    fn owner(&self, queue: Queue) -> Option<Side> {
        let message = &self.plan.message;
        match queue {
            Queue::Send => Some(message.from),
            Queue::Receive => message.has_receive().then(|| message.from.other()),
        }
    }

    fn request<'a>(&'a self, connection: &'a Connection) -> SendRequest<'a> {
        let Planned {
            ref message,
            immediate,
            compare_or_add,
            swap,
            ..
        } = self.plan;
        let target = match &connection.handle {
            Some(handle) => Target::Datagram {
                handle,
                qp: connection.peers[message.lane],
                qkey: self.qkey,
            },
            None if message.operation.is_send() => Target::Peer,
            None if message.operation.is_atomic() => Target::Atomic {
                word: self.remote,
                compare_or_add,
                swap,
            },
            None => Target::Memory(self.remote),
        };
        SendRequest {
            id: self.id,
            operation: message.operation,
            flags: message.flags,
            immediate,
            segments: &self.local,
            target,
        }
    }
}

/// Messages that are in memory together.
pub struct Batch<'a> {
    pub session: &'a mut Session,
    pub connection: &'a Connection,
    pub transfers: Vec<Transfer>,
    /// Whether the other end is known to have staged this batch, and so to be done with the last.
    peer_is_ready: bool,
}

impl<'a> Batch<'a> {
    /// Plans `messages` and fills our memory. Nothing is posted yet.
    pub fn stage(
        session: &'a mut Session,
        connection: &'a Connection,
        mut messages: Vec<Message>,
    ) -> Self {
        let transport = connection.setup.transport;
        for message in &mut messages {
            accommodate(session, transport, message);
        }
        let plans = plan::place(&mut session.rng, messages, transport, &mut session.expected);
        session.memory.load(&session.expected[session.side]);
        let segment = |end: &End, span: &Span| Segment {
            address: end.memory_address + span.start as u64,
            length: span.len() as u32,
            key: end.local_key,
        };
        let mut transfers = Vec::with_capacity(plans.len());
        for mut plan in plans {
            plan.apply(transport, &mut session.expected);
            let from = plan.message.from;
            let (near, far) = (&session.ends[from], &session.ends[from.other()]);
            transfers.push(Transfer {
                local: plan.local.iter().map(|span| segment(near, span)).collect(),
                remote: Segment {
                    key: far.remote_key,
                    ..segment(far, &plan.remote)
                },
                receive: plan.receive.iter().map(|span| segment(far, span)).collect(),
                qkey: QKEY,
                id: session.rng.u64(..),
                plan,
            });
        }
        Self {
            session,
            connection,
            transfers,
            peer_is_ready: false,
        }
    }

    /// The indexes within `range` of the messages for which we post to `queue`.
    fn ours(&self, queue: Queue, range: impl RangeBounds<usize>) -> Vec<usize> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            _ => 0,
        };
        (start..self.transfers.len())
            .take_while(|index| range.contains(index))
            .filter(|&index| self.transfers[index].owner(queue) == Some(self.session.side))
            .collect()
    }

    fn lane(&self, index: usize) -> usize {
        self.transfers[index].plan.message.lane
    }

    fn describe(&self, index: usize) -> String {
        format!("message {index} ({})", self.transfers[index].plan.message)
    }

    /// Posts receives, and returns once both ends have.
    pub fn post_receives(&mut self, range: impl RangeBounds<usize>) -> Result<()> {
        for chain in self
            .ours(Queue::Receive, range)
            .chunk_by(|&a, &b| self.lane(a) == self.lane(b))
        {
            let requests: Vec<_> = chain
                .iter()
                .map(|&index| &self.transfers[index])
                .map(|transfer| ReceiveRequest {
                    id: transfer.id,
                    segments: &transfer.receive,
                })
                .collect();
            match &self.connection.srq {
                Some(srq) => srq.post(&requests),
                None => self.connection.qps[self.lane(chain[0])].post_receives(&requests),
            }
            .with_context(|| format!("the receives from {}", self.describe(chain[0])))?;
        }
        self.peer_is_ready = true;
        self.session.meet()
    }

    /// Posts requests, with neighbours on one lane in one chain.
    pub fn post_sends(&mut self, range: impl RangeBounds<usize>) -> Result<()> {
        if !std::mem::replace(&mut self.peer_is_ready, true) {
            self.session.meet()?;
        }
        for chain in self
            .ours(Queue::Send, range)
            .chunk_by(|&a, &b| self.lane(a) == self.lane(b))
        {
            let requests: Vec<_> = chain
                .iter()
                .map(|&index| self.transfers[index].request(self.connection))
                .collect();
            self.connection.qps[self.lane(chain[0])]
                .post_sends(&requests, &self.session.memory)
                .with_context(|| format!("the chain from {}", self.describe(chain[0])))?;
        }
        Ok(())
    }

    /// The next completion on the message's queue must be its own, with this status.
    fn take(&self, queue: Queue, index: usize, status: Status) -> Result<Completion> {
        let next = || {
            self.session.wait_for(
                || format!("a completion with {status:?}"),
                || self.connection.poll(self.lane(index), queue),
            )
        };
        let mut completion = next()?;
        if (queue, index, completion.status()) == (Queue::Receive, 0, Status::Flushed)
            && completion.id != self.transfers[index].id
            && self.connection.setup.transport == Transport::Uc
            && self
                .session
                .has_wire_quirk(self.session.side, Quirk::LastUcReceiveFlushedAgain)
        {
            completion = next()?;
        }
        if completion.id != self.transfers[index].id {
            let owner = self
                .transfers
                .iter()
                .position(|transfer| transfer.id == completion.id);
            bail!(
                "got {:?} for message {owner:?} in its place",
                completion.status()
            );
        }
        same("status", completion.status(), status)?;
        Ok(completion)
    }

    /// The requests in `range` must complete in order with `status`. Successful ones must be right
    /// in every field, or, if unsignalled, must not appear.
    pub fn expect(
        &mut self,
        queue: Queue,
        range: impl RangeBounds<usize>,
        status: Status,
    ) -> Result<()> {
        for index in self.ours(queue, range) {
            let signalled = self.transfers[index]
                .plan
                .message
                .flags
                .contains(SendFlags::SIGNALLED);
            match (status, queue) {
                (Status::Success, Queue::Send) if !signalled => continue,
                (Status::Success, Queue::Send) => self.check_sent(index),
                (Status::Success, Queue::Receive) => self.check_received(index),
                _ => self.take(queue, index, status).map(drop),
            }
            .with_context(|| format!("{queue:?} queue, {}", self.describe(index)))?;
        }
        Ok(())
    }

    fn check_sent(&self, index: usize) -> Result<()> {
        let completion = self.take(Queue::Send, index, Status::Success)?;
        let message = &self.transfers[index].plan.message;
        if message.operation.fetches() {
            same("length", completion.length as usize, message.length())?;
        }
        same(
            "opcode",
            completion.completed(),
            message.operation.completed(),
        )
    }

    fn check_received(&mut self, index: usize) -> Result<()> {
        let completion = self.take(Queue::Receive, index, Status::Success)?;
        let Planned {
            message, immediate, ..
        } = &self.transfers[index].plan;
        let (operation, transport) = (message.operation, self.connection.setup.transport);
        let completed = if operation.is_send() {
            Completed::Receive
        } else {
            Completed::ReceiveWriteImmediate
        };
        same("opcode", completion.completed(), completed)?;
        let length = transport.receive_header() + message.length();
        let excess = excess(self.session, transport, message);
        same("length", completion.length as usize, length + excess)?;
        same(
            "immediate data",
            completion
                .flags
                .contains(CompletionFlags::IMMEDIATE)
                .then_some(completion.immediate),
            operation.has_immediate().then_some(*immediate),
        )?;
        if transport == Transport::Ud {
            self.check_source(index, &completion)?;
            // The header's other bytes are the network's, and without a GRH all are undefined.
            self.forgive_receive(index, 0..GRH_BYTES);
            self.forgive_receive(index, length..length + excess);
        }
        Ok(())
    }

    /// Checks what a datagram's completion and header say about its sender.
    fn check_source(&self, index: usize, completion: &Completion) -> Result<()> {
        let (session, setup, plan) = (
            &*self.session,
            &self.connection.setup,
            &self.transfers[index].plan,
        );
        let (source, destination) = (
            &session.ends[session.side.other()],
            &session.ends[session.side],
        );
        same(
            "source QP",
            completion.source_qp,
            self.connection.peers[self.lane(index)],
        )?;
        same(
            "GRH flag",
            completion.flags.contains(CompletionFlags::GRH),
            setup.global,
        )?;
        if !session.crosses_ethernet() {
            same("source LID", completion.source_lid, source.lid)?;
            same(
                "service level",
                completion.service_level,
                setup.service_level,
            )?;
            same("path bits", completion.path_bits, 0)?;
        }
        if !setup.global {
            return Ok(());
        }
        let header: Vec<u8> = plan::select(&plan.receive, 0..GRH_BYTES)
            .flatten()
            .map(|at| session.memory.byte(at))
            .collect();
        // Both a GRH and RoCE's IPv4 header end with the two addresses.
        let addresses = match (source.gid.ipv4(), destination.gid.ipv4()) {
            (Some(from), Some(to)) if destination.is_ethernet => {
                [from.octets(), to.octets()].concat()
            }
            _ => [source.gid.0, destination.gid.0].concat(),
        };
        ensure!(
            header.ends_with(&addresses),
            "the GRH is {header:02x?}, expected it to end in {addresses:02x?}"
        );
        Ok(())
    }

    /// Accepts whatever this part of a message's receive now holds.
    pub fn forgive_receive(&mut self, index: usize, part: Range<usize>) {
        let (session, transfer) = (&mut *self.session, &self.transfers[index]);
        if transfer.owner(Queue::Receive) == Some(session.side) {
            for at in plan::select(&transfer.plan.receive, part).flatten() {
                session.expected[session.side][at] = session.memory.byte(at);
            }
        }
    }

    /// Sends messages whose receives are posted, and checks their completions.
    pub fn deliver(&mut self, range: impl RangeBounds<usize> + Clone) -> Result<()> {
        self.post_sends(range.clone())?;
        self.expect(Queue::Send, range.clone(), Status::Success)?;
        self.expect(Queue::Receive, range, Status::Success)
    }

    /// Posts and delivers everything, then finishes.
    pub fn run(&mut self) -> Result<()> {
        self.post_receives(..)?;
        self.deliver(..)?;
        self.finish()
    }

    /// Once both ends are done: no completion or event may be left, and every byte must be right.
    pub fn finish(&mut self) -> Result<()> {
        self.session.meet()?;
        self.connection.expect_no_completion()?;
        self.session.expect_no_event()?;
        let (memory, expected) = (
            &self.session.memory,
            &self.session.expected[self.session.side],
        );
        if let Some(offset) = self.session.sabotage {
            memory.invert(offset % expected.len());
        }
        match memory.first_difference(expected) {
            Some(at) => bail!(
                "byte {at} is {:#04x}, expected {:#04x}: {}",
                memory.byte(at),
                expected[at],
                self.locate(at)
            ),
            None => Ok(()),
        }
    }

    /// Says which buffer holds the byte at `offset`, or lies nearest to it.
    fn locate(&self, offset: usize) -> String {
        let spans = self
            .transfers
            .iter()
            .enumerate()
            .flat_map(|(index, transfer)| {
                transfer
                    .plan
                    .spans(self.session.side)
                    .into_iter()
                    .map(move |span| (index, span))
            });
        let distance =
            |span: &Span| span.start.saturating_sub(offset) + (offset + 1).saturating_sub(span.end);
        match spans
            .filter(|(_, span)| !span.is_empty())
            .min_by_key(|(_, span)| distance(span))
        {
            Some((index, span)) => {
                let place = if span.contains(&offset) {
                    "in"
                } else {
                    "a guard byte near"
                };
                format!("{place} the buffer {span:?} of {}", self.describe(index))
            }
            None => "a guard byte".into(),
        }
    }
}
