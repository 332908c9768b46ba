//! Which data packets the switch lets through.
//!
//! Most packets bypass the switch, so their senders apply the same rules to the same entries.

use softhca_wire::mad::PortState;
use softhca_wire::{Headers, Packet, Pkey};

use crate::cable::PortEntry;

/// The way through the switch from one card to another.
#[derive(Clone, Copy, Debug)]
pub struct Passage {
    pub from: PortEntry,
    pub to: PortEntry,
}

impl Passage {
    /// Whether the switch would pass the packet. If not, it should get the packet, to count it.
    pub fn admits(&self, packet: Packet<'_>) -> bool {
        Cargo::of(packet)
            .is_some_and(|cargo| cargo.enter(&self.from).and(cargo.leave(&self.to)).is_ok())
    }
}

/// Why a port of the switch stops a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Inactive,
    TooLong,
    Partition,
}

/// What the rules look at.
#[derive(Clone, Copy)]
pub(crate) struct Cargo {
    pkey: Pkey,
    payload: usize,
}

impl Cargo {
    pub fn of(packet: Packet<'_>) -> Option<Self> {
        let (headers, payload) = Headers::parse(packet.body).ok()?;
        Some(Self {
            pkey: headers.bth.pkey(),
            payload: payload.len(),
        })
    }

    pub fn enter(self, port: &PortEntry) -> Result<(), Refusal> {
        // A limited member may not pose as a full one.
        let holds = |key: Pkey| key == self.pkey || (key.is_full_member() && key.admits(self.pkey));
        self.cross(
            port,
            !port.flags.enforce_inbound() || port.pkeys().any(holds),
        )
    }

    pub fn leave(self, port: &PortEntry) -> Result<(), Refusal> {
        let admits = |key: Pkey| key.admits(self.pkey);
        self.cross(
            port,
            !port.flags.enforce_outbound() || port.pkeys().any(admits),
        )
    }

    fn cross(self, port: &PortEntry, member: bool) -> Result<(), Refusal> {
        if port.state() < PortState::Armed {
            Err(Refusal::Inactive)
        } else if self.payload > port.mtu().bytes() as usize {
            Err(Refusal::TooLong)
        } else if !member {
            Err(Refusal::Partition)
        } else {
            Ok(())
        }
    }
}
