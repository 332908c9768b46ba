//! Sending tables by the reliable multi-packet protocol, RMPP (volume 1, section 13.6).

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use softhca_wire::mad::{
    self, Datagram, Record, RmppControl, RmppHeader, RmppType, SaData, SaHeader, SaMad, Status,
};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::PortNumber;
use crate::switch::Switch;

const SEGMENT: usize = size_of::<SaData>();
const VERSION: u8 = 1;
/// In place of a response time: use the default.
const NO_RESPONSE_TIME: u8 = 0x1f;
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(2);
const ATTEMPTS: u8 = 4;
const TRANSFERS_PER_PORT: usize = 32;
/// No table is begun while this much is held. The largest, of all paths, has 4 MiB.
const HELD_BYTES: usize = 16 << 20;

/// The records that a query found.
pub(super) struct Table {
    stride: usize,
    bytes: Vec<u8>,
}

impl Table {
    /// Those of `records` that have the fields which the request gives.
    pub fn matching<R: Record>(request: &SaMad, records: impl IntoIterator<Item = R>) -> Self {
        let (query, components) = (mad::read(&request.data), request.sa.components.get());
        records
            .into_iter()
            .filter(|record| record.matches(&query, components))
            .collect()
    }

    /// The answer to a Get.
    pub fn only_record(self) -> Result<SaData, Status> {
        match self.bytes.len() / self.stride {
            0 => Err(Status::NoRecords),
            1 => Ok(self.segment(1)),
            _ => Err(Status::TooManyRecords),
        }
    }

    fn segments(&self) -> u32 {
        self.bytes.len().div_ceil(SEGMENT).max(1) as u32
    }

    fn segment(&self, number: u32) -> SaData {
        let start = (number as usize - 1) * SEGMENT;
        std::array::from_fn(|index| self.bytes.get(start + index).copied().unwrap_or(0))
    }
}

impl<R: IntoBytes + Immutable> FromIterator<R> for Table {
    fn from_iter<I: IntoIterator<Item = R>>(records: I) -> Self {
        let stride = size_of::<R>().next_multiple_of(8);
        let mut bytes = Vec::new();
        for record in records {
            bytes.extend_from_slice(record.as_bytes());
            bytes.resize(bytes.len().next_multiple_of(stride), 0);
        }
        Self { stride, bytes }
    }
}

struct Transfer {
    request: Datagram,
    table: Table,
    acknowledged: u32,
    sent: u32,
    /// The last segment that the receiver takes.
    window: u32,
    deadline: Instant,
    attempts: u8,
}

impl Transfer {
    fn send_window(&mut self, now: Instant, switch: &mut Switch) {
        let request: SaMad = mad::read(&self.request.mad);
        let Some(header) = request.header.response(Status::Success) else {
            return;
        };
        let (count, size) = (self.table.segments(), self.table.bytes.len());
        while self.sent < count.min(self.window) {
            self.sent += 1;
            let (first, last) = (self.sent == 1, self.sent == count);
            // Each segment's copy of the SA header counts as payload.
            let length = match (first, last) {
                (true, _) => size + count as usize * size_of::<SaHeader>(),
                (_, true) => size - (count as usize - 1) * SEGMENT + size_of::<SaHeader>(),
                _ => 0,
            };
            let control = RmppControl::new()
                .with_version(VERSION)
                .with_kind(RmppType::Data.into())
                .with_response_time(NO_RESPONSE_TIME)
                .with_active(true);
            let segment = SaMad {
                header,
                rmpp: RmppHeader {
                    control: control.with_first(first).with_last(last),
                    segment: self.sent.into(),
                    length_or_window: (length as u32).into(),
                },
                sa: SaHeader {
                    record_words: ((self.table.stride / 8) as u16).into(),
                    components: request.sa.components,
                    ..SaHeader::new_zeroed()
                },
                data: self.table.segment(self.sent),
            };
            switch.send(now, &self.request.reply(mad::padded(&segment)));
        }
    }
}

/// The tables on their way, by port and transaction.
#[derive(Default)]
pub(super) struct Transfers(BTreeMap<(PortNumber, u64), Transfer>);

impl Transfers {
    pub fn has_room(&self, port: PortNumber) -> bool {
        let held: usize = self
            .0
            .values()
            .map(|transfer| transfer.table.bytes.len())
            .sum();
        held < HELD_BYTES && self.0.range((port, 0)..=(port, u64::MAX)).count() < TRANSFERS_PER_PORT
    }

    pub fn start(
        &mut self,
        now: Instant,
        switch: &mut Switch,
        port: PortNumber,
        request: &Datagram,
        table: Table,
    ) {
        let mut transfer = Transfer {
            request: *request,
            table,
            acknowledged: 0,
            sent: 0,
            window: 1,
            deadline: now + ACKNOWLEDGE_TIMEOUT,
            attempts: 1,
        };
        transfer.send_window(now, switch);
        self.0
            .insert((port, request.header().transaction.get()), transfer);
    }

    /// Takes a receiver's acknowledgement, or its refusal to go on.
    pub fn receive(&mut self, now: Instant, switch: &mut Switch, port: PortNumber, mad: &SaMad) {
        let key = (port, mad.header.transaction.get());
        let Some(mut transfer) = self.0.remove(&key) else {
            return;
        };
        let segment = mad.rmpp.segment.get();
        if RmppType::from(mad.rmpp.control.kind()) != RmppType::Acknowledge
            || segment >= transfer.table.segments()
        {
            return;
        }
        if segment > transfer.acknowledged {
            transfer.acknowledged = segment;
            transfer.sent = transfer.sent.max(segment);
            (transfer.deadline, transfer.attempts) = (now + ACKNOWLEDGE_TIMEOUT, 1);
        }
        transfer.window = transfer.window.max(mad.rmpp.length_or_window.get());
        transfer.send_window(now, switch);
        self.0.insert(key, transfer);
    }

    pub fn forget(&mut self, port: PortNumber) {
        self.0.retain(|(receiver, _), _| *receiver != port);
    }

    pub fn poll(&mut self, now: Instant, switch: &mut Switch) {
        self.0
            .retain(|_, transfer| transfer.deadline > now || transfer.attempts < ATTEMPTS);
        for transfer in self
            .0
            .values_mut()
            .filter(|transfer| transfer.deadline <= now)
        {
            transfer.attempts += 1;
            transfer.deadline = now + ACKNOWLEDGE_TIMEOUT;
            transfer.sent = transfer.acknowledged;
            transfer.send_window(now, switch);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.values().map(|transfer| transfer.deadline).min()
    }
}
