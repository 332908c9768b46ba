//! What a card and the switch say to each other, and its encoding on a byte stream.
//!
//! Besides packets, the switch sends every card a copy of its tables. Cards use the copy to reach
//! each other directly, and bring their part of it to the next switch if this one dies.

use std::net::IpAddr;

use num_enum::{IntoPrimitive, TryFromPrimitive};
use softhca_wire::mad::{PkeyBlock, PortState};
use softhca_wire::{Gid, Lid, MAX_BODY, Mtu, OwnedPacket, Packet, Pkey, big_endian_bits, layout};
use zerocopy::big_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{PortNumber, PortSet, Settings};

/// Changes with every change to this file's formats.
pub const VERSION: u16 = 2;
const MAX_CONTENT: usize = MAX_BODY + 64;

big_endian_bits! { u16 as U16;
    pub struct PortFlags {
        /// A [`PortState`], of the switch's end of the link.
        #[bits(4)]
        pub state: u8,
        /// An [`Mtu`].
        #[bits(4)]
        pub mtu: u8,
        /// How many low bits of the port's LIDs vary.
        #[bits(3)]
        pub lmc: u8,
        /// The port holds the proxy of a peer that speaks only RoCEv2.
        pub foreign: bool,
        /// The card's process runs the switch, so that the two die together.
        pub holds_switch: bool,
        /// A manager has turned the switch's end off.
        pub disabled: bool,
        pub enforce_inbound: bool,
        pub enforce_outbound: bool,
    }

    pub struct HelloFlags {
        /// The greatest [`Mtu`] that the card's network carries.
        pub mtu: u8,
        #[bits(4)]
        __: u8,
        pub foreign: bool,
        pub holds_switch: bool,
        pub enabled: bool,
        /// The link was up when the last switch died, and the guest has not been told otherwise.
        pub linked: bool,
    }
}

layout! {
    /// A port of the switch that has a card on it.
    pub struct PortEntry {
        /// As a GID.
        pub address: [u8; 16],
        pub number: PortNumber,
        pub flags: PortFlags,
        /// The lowest LID that the switch forwards to the port.
        pub lid: U16,
        pub pkeys: PkeyBlock,
    }

    /// The switch's own addressing.
    pub struct SwitchEntry {
        pub lid: U16,
        pub sm_lid: U16,
        pub prefix: U64,
        pub settings: Settings,
    }

    /// A row of the multicast forwarding table.
    pub struct GroupEntry {
        pub lid: U16,
        /// Zero until the switch has learnt it.
        pub gid: [u8; 16],
        pub ports: PortSet,
    }

    /// A card's first message. Any further ones name its RoCEv2 peers.
    pub struct Hello {
        /// As a GID.
        pub address: [u8; 16],
        pub flags: HelloFlags,
        pub settings: Settings,
        /// What the last switch said, or zeros.
        pub previous_port: PortEntry,
        pub previous_switch: SwitchEntry,
    }

    /// A switch's first message, which every version begins alike.
    pub struct Greeting {
        pub version: U16,
        pub subnet: [u8; 64],
    }

    /// What a card has exchanged directly with others since its last report. A word has four bytes.
    pub struct Traffic {
        pub sent_packets: U64,
        pub sent_words: U64,
        pub received_packets: U64,
        pub received_words: U64,
    }

    struct FrameHeader {
        kind: u8,
        length: U16,
    }
}

impl PortEntry {
    pub fn address(&self) -> IpAddr {
        Gid(self.address).address()
    }

    pub fn lid(&self) -> Lid {
        Lid(self.lid.get())
    }

    pub fn state(&self) -> PortState {
        self.flags.state().into()
    }

    pub fn mtu(&self) -> Mtu {
        self.flags.mtu().try_into().unwrap_or_default()
    }

    pub fn pkeys(&self) -> impl Iterator<Item = Pkey> {
        self.pkeys.iter().map(|key| Pkey(key.get()))
    }
}

impl Hello {
    pub fn address(&self) -> IpAddr {
        Gid(self.address).address()
    }
}

impl GroupEntry {
    pub fn lid(&self) -> Lid {
        Lid(self.lid.get())
    }

    pub fn gid(&self) -> Option<Gid> {
        Some(Gid(self.gid)).filter(|gid| gid.is_multicast())
    }
}

/// The first 32 of `pkeys`, followed by zeros.
pub(crate) fn pkey_block(pkeys: &[Pkey]) -> PkeyBlock {
    std::array::from_fn(|index| pkeys.get(index).map_or(0, |pkey| pkey.0).into())
}

/// One message, in either direction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Packet(OwnedPacket),
    /// From a card: its end of the cable is on. From the switch: the link has trained.
    Link(bool),

    Hello(Hello),
    Traffic(Traffic),

    Greeting(Greeting),
    Switch(SwitchEntry),
    Port(PortEntry),
    Unplugged(IpAddr),
    Group(GroupEntry),
    /// Every port of the switch is taken.
    Full,
}

#[derive(Clone, Copy, IntoPrimitive, TryFromPrimitive)]
#[repr(u8)]
enum Kind {
    Greeting = 1,
    Hello,
    Packet,
    Link,
    Traffic,
    Switch,
    Port,
    Unplugged,
    Group,
    Full,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("the other end of the switch link sent something that is not a message")]
pub struct BadMessage;

fn frame(kind: Kind, out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    let end = start + size_of::<FrameHeader>();
    out.resize(end, 0);
    content(out);
    let header = FrameHeader {
        kind: kind.into(),
        length: ((out.len() - end) as u16).into(),
    };
    out[start..end].copy_from_slice(header.as_bytes());
}

fn frame_layout(kind: Kind, out: &mut Vec<u8>, layout: &(impl IntoBytes + Immutable)) {
    frame(kind, out, |out| out.extend_from_slice(layout.as_bytes()));
}

fn exactly<T: FromBytes>(content: &[u8]) -> Result<T, BadMessage> {
    T::read_from_bytes(content).map_err(|_| BadMessage)
}

impl Message {
    /// Appends [`Message::Packet`] without owning the packet.
    pub fn encode_packet(packet: Packet<'_>, out: &mut Vec<u8>) {
        frame(Kind::Packet, out, |out| packet.emit(out));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Packet(packet) => Self::encode_packet(packet.as_packet(), out),
            Self::Link(on) => frame_layout(Kind::Link, out, on),
            Self::Hello(hello) => frame_layout(Kind::Hello, out, hello),
            Self::Traffic(traffic) => frame_layout(Kind::Traffic, out, traffic),
            Self::Greeting(greeting) => frame_layout(Kind::Greeting, out, greeting),
            Self::Switch(entry) => frame_layout(Kind::Switch, out, entry),
            Self::Port(entry) => frame_layout(Kind::Port, out, entry),
            Self::Unplugged(address) => {
                frame_layout(Kind::Unplugged, out, &Gid::of_address(*address).0)
            }
            Self::Group(entry) => frame_layout(Kind::Group, out, entry),
            Self::Full => frame_layout(Kind::Full, out, &()),
        }
    }

    /// Takes the first message off `bytes`, if all of it is there.
    pub fn decode(bytes: &mut &[u8]) -> Result<Option<Self>, BadMessage> {
        let Ok((header, rest)) = FrameHeader::read_from_prefix(bytes) else {
            return Ok(None);
        };
        let kind = Kind::try_from(header.kind).map_err(|_| BadMessage)?;
        let length = usize::from(header.length.get());
        if length > MAX_CONTENT {
            return Err(BadMessage);
        }
        let Some((content, rest)) = rest.split_at_checked(length) else {
            return Ok(None);
        };
        *bytes = rest;
        Ok(Some(match kind {
            Kind::Packet => {
                Self::Packet(Packet::parse(content).map_err(|_| BadMessage)?.to_owned())
            }
            Kind::Link => Self::Link(exactly::<u8>(content)? != 0),
            Kind::Hello => Self::Hello(exactly(content)?),
            Kind::Traffic => Self::Traffic(exactly(content)?),
            Kind::Greeting => Self::Greeting(exactly(content)?),
            Kind::Switch => Self::Switch(exactly(content)?),
            Kind::Port => Self::Port(exactly(content)?),
            Kind::Unplugged => Self::Unplugged(Gid(exactly(content)?).address()),
            Kind::Group => Self::Group(exactly(content)?),
            Kind::Full => Self::Full,
        }))
    }
}
