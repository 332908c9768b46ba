//! What a queue pair needs from its card.

use std::time::Instant;

use softhca_wire::{Envelope, Headers, Link, Pkey};

use crate::{
    Access, Address, Arrival, Counters, Event, Location, ReceiveRequest, SendRequest, Status,
    WorkId,
};

/// A key, bounds, rights or protection domain check failed, or the memory is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

/// The memory regions of the queue pair's protection domain. Every call checks key, bounds and rights.
pub trait Memory {
    fn check(&self, start: Location, length: u32, access: Access) -> Result<(), Fault>;
    fn read(&self, start: Location, access: Access, data: &mut [u8]) -> Result<(), Fault>;
    /// The guest sees the bytes only after those of every earlier call.
    fn write(&self, start: Location, access: Access, data: &[u8]) -> Result<(), Fault>;
    /// Changes an aligned word atomically, and returns what it held.
    fn update(&self, at: Location, change: &dyn Fn(u64) -> u64) -> Result<u64, Fault>;
}

/// The queue pair's work queues and completion queues.
pub trait Queues {
    fn next_send(&mut self) -> Option<SendRequest>;
    fn next_receive(&mut self) -> Option<ReceiveRequest>;
    /// Success comes with the message's length, and only for a signalled request.
    fn complete_send(&mut self, request: &SendRequest, outcome: Result<u32, Status>);
    fn complete_receive(&mut self, id: WorkId, outcome: Result<&Arrival, Status>);
    fn report(&mut self, event: Event);
}

/// The card's port.
pub trait Port: Link {
    /// Fills in the port's own LID and GID.
    fn envelope(&self, to: &Address) -> Envelope;
    fn pkeys(&self) -> &[Pkey];
    fn count_bad_pkey(&mut self);
    fn count_bad_qkey(&mut self);
}

/// The surroundings of one queue pair, for the length of a call.
pub struct Context<'a> {
    pub now: Instant,
    pub queues: &'a mut dyn Queues,
    pub memory: &'a dyn Memory,
    /// The memory that receives name. A shared receive queue has a protection domain of its own.
    pub receive_memory: &'a dyn Memory,
    pub port: &'a mut dyn Port,
    pub counters: &'a mut Counters,
    /// The card holds as many fetched requests as it will, so each queue pair may keep only one.
    pub crowded: bool,
    /// The card can keep the answer to another read or atomic.
    pub has_room_for_answers: bool,
}

impl Context<'_> {
    /// Sends a packet whose `length` bytes of payload `fill` supplies. If that fails, nothing is sent.
    #[inline]
    pub(crate) fn send(
        &mut self,
        envelope: &Envelope,
        headers: &Headers,
        length: usize,
        fill: impl FnOnce(&dyn Memory, &mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let body = self.port.reserve(envelope, headers.body_size(length));
        fill(self.memory, headers.emit(body, length))?;
        self.port.commit();
        Ok(())
    }

    /// Sends a packet that has no payload.
    pub(crate) fn send_headers(&mut self, envelope: &Envelope, headers: &Headers) {
        headers.emit(self.port.reserve(envelope, headers.size()), 0);
        self.port.commit();
    }

    /// The key at an index of the port's table. An index past the table names no partition.
    pub(crate) fn pkey(&self, index: u16) -> Pkey {
        self.port
            .pkeys()
            .get(usize::from(index))
            .copied()
            .unwrap_or_default()
    }
}
