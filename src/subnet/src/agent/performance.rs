//! Port counters, and the performance management agent that reads and clears them.

use softhca_wire::mad::{
    self, Class, ClassPortInfo, CounterSelect, Method, PerformanceAttribute, PerformanceMad,
    PortCounters, PortCountersExtended, Status,
};
use zerocopy::FromZeros;

use super::Port;

/// Packets in one direction, and their size in four-byte words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Volume {
    pub packets: u64,
    pub words: u64,
}

impl Volume {
    pub fn count(&mut self, wire_bytes: usize) {
        let words = wire_bytes as u64 / 4;
        self.add(Self { packets: 1, words });
    }

    pub fn add(&mut self, more: Self) {
        self.packets = self.packets.saturating_add(more.packets);
        self.words = self.words.saturating_add(more.words);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Counters {
    pub sent: Volume,
    pub received: Volume,
    pub link_downed: u64,
    /// Packets that had nowhere to go.
    pub relay_errors: u64,
    /// Packets for a link that was down, congested or too narrow for them.
    pub send_discards: u64,
    /// Packets that partition enforcement stopped, on their way out and in.
    pub send_constraint_errors: u64,
    pub receive_constraint_errors: u64,
}

impl Counters {
    fn clear(&mut self, select: CounterSelect) {
        let counters = [
            (select.sent_packets(), &mut self.sent.packets),
            (select.sent_words(), &mut self.sent.words),
            (select.received_packets(), &mut self.received.packets),
            (select.received_words(), &mut self.received.words),
            (select.link_downed(), &mut self.link_downed),
            (select.relay_errors(), &mut self.relay_errors),
            (select.send_discards(), &mut self.send_discards),
            (
                select.send_constraint_errors(),
                &mut self.send_constraint_errors,
            ),
            (
                select.receive_constraint_errors(),
                &mut self.receive_constraint_errors,
            ),
        ];
        for (_, counter) in counters.into_iter().filter(|(selected, _)| *selected) {
            *counter = 0;
        }
    }
}

/// Answers a performance MAD for `ports`, which are numbered from `first`.
pub(crate) fn answer(
    mad: &[u8; mad::SIZE],
    ports: &mut [Port],
    first: u8,
) -> Option<[u8; mad::SIZE]> {
    let request: PerformanceMad = mad::read(mad);
    let outcome = attribute(&request, ports, first);
    Some(mad::padded(&PerformanceMad {
        header: request
            .header
            .response(outcome.err().unwrap_or(Status::Success))?,
        data: outcome.unwrap_or([0; _]),
        ..request
    }))
}

fn attribute(request: &PerformanceMad, ports: &mut [Port], first: u8) -> Result<[u8; 192], Status> {
    let set = match request.header.method() {
        _ if !request.header.has_known_version() => return Err(Status::BadVersion),
        Method::Get => false,
        Method::Set => true,
        _ => return Err(Status::UnsupportedMethod),
    };
    match request.attribute() {
        PerformanceAttribute::ClassPortInfo if !set => Ok(mad::padded(&ClassPortInfo::new(
            Class::Performance,
            PerformanceMad::CAN_SELECT_ALL_PORTS | PerformanceMad::HAS_EXTENDED_COUNTERS,
        ))),
        PerformanceAttribute::PortCounters => {
            let asked: PortCounters = mad::read(&request.data);
            let ports = select(ports, first, asked.port, set.then_some(asked.select))?;
            Ok(mad::padded(&narrow(&asked, ports)))
        }
        PerformanceAttribute::PortCountersExtended => {
            let asked: PortCountersExtended = mad::read(&request.data);
            let clear = CounterSelect::new()
                .with_sent_words(asked.select.sent_words())
                .with_received_words(asked.select.received_words())
                .with_sent_packets(asked.select.sent_packets())
                .with_received_packets(asked.select.received_packets());
            let ports = select(ports, first, asked.port, set.then_some(clear))?;
            Ok(mad::padded(&PortCountersExtended {
                sent_words: total(ports, u64::MAX, |c| c.sent.words).into(),
                received_words: total(ports, u64::MAX, |c| c.received.words).into(),
                sent_packets: total(ports, u64::MAX, |c| c.sent.packets).into(),
                received_packets: total(ports, u64::MAX, |c| c.received.packets).into(),
                ..asked
            }))
        }
        _ => Err(Status::UnsupportedAttribute),
    }
}

/// The ports that `number` stands for, after clearing some of their counters.
fn select(
    ports: &mut [Port],
    first: u8,
    number: u8,
    clear: Option<CounterSelect>,
) -> Result<&[Port], Status> {
    let index = usize::from(number.saturating_sub(first));
    let ports = match number {
        PerformanceMad::ALL_PORTS => ports,
        _ => ports.get_mut(index..=index).ok_or(Status::InvalidField)?,
    };
    for port in &mut *ports {
        port.counters.clear(clear.unwrap_or_default());
    }
    Ok(ports)
}

/// The sum of one counter over `ports`, or `limit` if that is less.
fn total<T: TryFrom<u64>>(ports: &[Port], limit: T, counter: impl Fn(&Counters) -> u64) -> T {
    let values = ports.iter().map(|port| counter(&port.counters));
    values
        .fold(0, u64::saturating_add)
        .try_into()
        .unwrap_or(limit)
}

fn narrow(asked: &PortCounters, ports: &[Port]) -> PortCounters {
    PortCounters {
        port: asked.port,
        select: asked.select,
        link_downed: total(ports, u8::MAX, |c| c.link_downed),
        relay_errors: total(ports, u16::MAX, |c| c.relay_errors).into(),
        send_discards: total(ports, u16::MAX, |c| c.send_discards).into(),
        send_constraint_errors: total(ports, u8::MAX, |c| c.send_constraint_errors),
        receive_constraint_errors: total(ports, u8::MAX, |c| c.receive_constraint_errors),
        sent_words: total(ports, u32::MAX, |c| c.sent.words).into(),
        received_words: total(ports, u32::MAX, |c| c.received.words).into(),
        sent_packets: total(ports, u32::MAX, |c| c.sent.packets).into(),
        received_packets: total(ports, u32::MAX, |c| c.received.packets).into(),
        ..PortCounters::new_zeroed()
    }
}
