//! What each queue pair has moved, as far as packets' headers tell.

use std::collections::BTreeMap;

use softhca_card::Traffic;
use softhca_wire::{Headers, Packet, Qpn};

/// The card is never told that a queue pair has gone, so past this many it starts afresh.
const MOST_QUEUE_PAIRS: usize = 1 << 16;

#[derive(Default)]
pub struct TrafficTable(BTreeMap<(Qpn, bool), Traffic>);

/// The queue pair that a sent packet names, and whether that is the other end's.
/// Only a datagram names its source.
pub fn sender_of(headers: &Headers) -> (Qpn, bool) {
    let remote = (headers.bth.qpn(), true);
    headers
        .deth
        .map_or(remote, |deth| (deth.source.qpn(), false))
}

impl TrafficTable {
    fn entry(&mut self, key: (Qpn, bool)) -> &mut Traffic {
        if self.0.len() > MOST_QUEUE_PAIRS {
            self.0.clear();
        }
        self.0.entry(key).or_insert(Traffic {
            qpn: key.0,
            remote: key.1,
            ..Traffic::default()
        })
    }

    pub fn count_sent(&mut self, packet: Packet<'_>) {
        if let Ok((headers, payload)) = Headers::parse(packet.body) {
            self.entry(sender_of(&headers)).sent.count(payload.len());
        }
    }

    pub fn count_received(&mut self, qpn: Qpn, bytes: usize) {
        self.entry((qpn, false)).received.count(bytes);
    }

    pub fn list(&self) -> Vec<Traffic> {
        self.0.values().copied().collect()
    }
}
