//! The simplest card that a queue pair can live in: one flat memory, and queues that are lists.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use softhca_roce::*;
use softhca_wire::*;

/// Covers all memory, with every right.
pub const KEY: MemoryKey = MemoryKey(1);
/// Covers all memory, with no rights.
pub const POWERLESS_KEY: MemoryKey = MemoryKey(2);
pub const UNKNOWN_KEY: MemoryKey = MemoryKey(3);

pub fn at(address: usize) -> Location {
    Location {
        key: KEY,
        address: address as u64,
    }
}

pub fn segment(address: usize, length: usize) -> Segment {
    Segment {
        start: at(address),
        length: length as u32,
    }
}

pub struct FlatMemory(pub RefCell<Vec<u8>>);

impl FlatMemory {
    fn range(&self, start: Location, length: usize, access: Access) -> Result<Range<usize>, Fault> {
        let range =
            start.address as usize..(start.address as usize).checked_add(length).ok_or(Fault)?;
        let permitted = start.key == KEY || (start.key == POWERLESS_KEY && access.is_empty());
        if permitted && range.end <= self.0.borrow().len() {
            Ok(range)
        } else {
            Err(Fault)
        }
    }
}

impl Memory for FlatMemory {
    fn check(&self, start: Location, length: u32, access: Access) -> Result<(), Fault> {
        self.range(start, length as usize, access).map(drop)
    }

    fn read(&self, start: Location, access: Access, data: &mut [u8]) -> Result<(), Fault> {
        self.range(start, data.len(), access)
            .map(|range| data.copy_from_slice(&self.0.borrow()[range]))
    }

    fn write(&self, start: Location, access: Access, data: &[u8]) -> Result<(), Fault> {
        self.range(start, data.len(), access)
            .map(|range| self.0.borrow_mut()[range].copy_from_slice(data))
    }

    fn update(&self, at: Location, change: &dyn Fn(u64) -> u64) -> Result<u64, Fault> {
        let mut word = [0; 8];
        self.read(at, Access::REMOTE_ATOMIC, &mut word)?;
        let original = u64::from_le_bytes(word);
        self.write(at, Access::REMOTE_ATOMIC, &change(original).to_le_bytes())
            .map(|()| original)
    }
}

#[derive(Default)]
pub struct Lists {
    pub sends: VecDeque<SendRequest>,
    pub receives: VecDeque<ReceiveRequest>,
    pub sent: Vec<(u32, Result<u32, Status>)>,
    pub received: Vec<(u32, Result<Arrival, Status>)>,
    pub events: Vec<Event>,
}

impl Queues for Lists {
    fn next_send(&mut self) -> Option<SendRequest> {
        self.sends.pop_front()
    }

    fn next_receive(&mut self) -> Option<ReceiveRequest> {
        self.receives.pop_front()
    }

    fn complete_send(&mut self, request: &SendRequest, outcome: Result<u32, Status>) {
        self.sent.push((request.id.0, outcome));
    }

    fn complete_receive(&mut self, id: WorkId, outcome: Result<&Arrival, Status>) {
        self.received.push((id.0, outcome.copied()));
    }

    fn report(&mut self, event: Event) {
        self.events.push(event);
    }
}

pub struct TestPort {
    pub lid: Lid,
    pub link: RecordingLink,
    pub bad_keys: u32,
}

impl Link for TestPort {
    fn has_room(&mut self, envelope: &Envelope) -> bool {
        self.link.has_room(envelope)
    }

    fn reserve(&mut self, envelope: &Envelope, length: usize) -> &mut [u8] {
        self.link.reserve(envelope, length)
    }

    fn commit(&mut self) {
        self.link.commit();
    }

    fn set_enabled(&mut self, enabled: bool) {
        self.link.set_enabled(enabled);
    }
}

impl Port for TestPort {
    fn envelope(&self, to: &Address) -> Envelope {
        Envelope {
            dlid: to.dlid,
            slid: Lid(self.lid.0 | u16::from(to.source_bits)),
            ..Envelope::default()
        }
    }

    fn pkeys(&self) -> &[Pkey] {
        &[Pkey::DEFAULT, Pkey(0x8001)]
    }

    fn count_bad_pkey(&mut self) {
        self.bad_keys += 1;
    }

    fn count_bad_qkey(&mut self) {
        self.bad_keys += 1;
    }
}

pub struct Node {
    pub qp: QueuePair,
    pub memory: FlatMemory,
    pub lists: Lists,
    pub port: TestPort,
    pub counters: Counters,
    /// What the latest turn left the queue pair waiting for.
    pub wait: Wait,
    pub crowded: bool,
    pub has_room_for_answers: bool,
    sends_posted: u32,
    receives_posted: u32,
}

impl Node {
    pub fn new(qp: QueuePair, lid: Lid, memory: Vec<u8>) -> Self {
        Self {
            qp,
            memory: FlatMemory(memory.into()),
            lists: Lists::default(),
            port: TestPort {
                lid,
                link: RecordingLink::default(),
                bad_keys: 0,
            },
            counters: Counters::default(),
            wait: Wait::default(),
            crowded: false,
            has_room_for_answers: true,
            sends_posted: 0,
            receives_posted: 0,
        }
    }

    fn call<R>(
        &mut self,
        now: Instant,
        call: impl FnOnce(&mut QueuePair, &mut Context<'_>) -> R,
    ) -> R {
        let (memory, queues, port, counters) = (
            &self.memory,
            &mut self.lists,
            &mut self.port,
            &mut self.counters,
        );
        call(
            &mut self.qp,
            &mut Context {
                now,
                queues,
                memory,
                receive_memory: memory,
                port,
                counters,
                crowded: self.crowded,
                has_room_for_answers: self.has_room_for_answers,
            },
        )
    }

    pub fn run(&mut self, now: Instant) {
        self.wait = self.call(now, QueuePair::run);
    }

    pub fn release_ack(&mut self, now: Instant) {
        self.call(now, QueuePair::release_ack);
    }

    pub fn receive(&mut self, now: Instant, packet: &OwnedPacket) {
        if let Ok((headers, payload)) = Headers::parse(&packet.body) {
            self.call(now, |qp, context| {
                qp.receive(context, &packet.envelope, &headers, payload)
            });
        }
    }

    /// Posts a signalled request. Requests are numbered from zero.
    pub fn post(&mut self, verb: Verb, segments: &[Segment]) -> &mut SendRequest {
        let id = WorkId(self.sends_posted);
        self.sends_posted += 1;
        let request = SendRequest {
            id,
            verb,
            segments: segments.into(),
            signalled: true,
            solicited: false,
            fenced: false,
        };
        self.lists.sends.push_back_mut(request)
    }

    pub fn post_receive(&mut self, segments: &[Segment]) {
        self.lists.receives.push_back(ReceiveRequest {
            id: WorkId(self.receives_posted),
            segments: segments.into(),
        });
        self.receives_posted += 1;
    }

    pub fn bytes(&self, address: usize, length: usize) -> Vec<u8> {
        self.memory.0.borrow()[address..][..length].to_vec()
    }

    /// The outcome of each completed send, in order.
    pub fn sent(&self) -> Vec<Result<u32, Status>> {
        self.lists
            .sent
            .iter()
            .map(|(_, outcome)| *outcome)
            .collect()
    }

    /// The length or failure of each completed receive, in order.
    pub fn received(&self) -> Vec<Result<u32, Status>> {
        self.lists
            .received
            .iter()
            .map(|(_, outcome)| outcome.map(|arrival| arrival.length))
            .collect()
    }
}
