//! The parts of an envelope that ride in the BTH's seven reserved bits, since RoCEv2 has no LRH or GRH.

use bitfield_struct::bitfield;
use softhca_wire::{Envelope, GlobalRoute, ServiceLevel};

use crate::uplink::Peer;

/// The hop limits that a hint can name, after 0 for "no GRH".
const HOP_LIMITS: [u8; 3] = [0, 1, 255];

#[bitfield(u8)]
pub struct Hint {
    #[bits(4)]
    service_level: u8,
    #[bits(2)]
    global: usize,
    /// Set by every softhca sender.
    emulated: bool,
    __: bool,
}

impl Hint {
    /// The hint from which the receiver rebuilds exactly this envelope, if there is one.
    pub fn new_for(envelope: &Envelope, from: &Peer, to: &Peer) -> Option<Self> {
        let global = match envelope.global {
            Some(route) => {
                HOP_LIMITS
                    .iter()
                    .position(|limit| *limit == route.hop_limit)?
                    + 1
            }
            None => 0,
        };
        let hint = Self::new()
            .with_emulated(true)
            .with_service_level(envelope.service_level.get())
            .with_global(global);
        (hint.envelope(from, to) == *envelope).then_some(hint)
    }

    pub fn envelope(self, from: &Peer, to: &Peer) -> Envelope {
        let route = |index: usize| GlobalRoute {
            sgid: from.gid,
            dgid: to.gid,
            hop_limit: HOP_LIMITS[index],
            ..GlobalRoute::default()
        };
        Envelope {
            dlid: to.lid,
            slid: from.lid,
            service_level: ServiceLevel::new(self.service_level()),
            management: false,
            global: self.global().checked_sub(1).map(route),
        }
    }
}
