//! Management datagrams, or MADs (InfiniBand Architecture, volume 1, chapters 13 to 16).

mod administration;
mod communication;
mod performance;
mod smp;
mod summary;

pub use administration::*;
pub use communication::*;
use num_enum::{FromPrimitive, IntoPrimitive};
pub use performance::*;
pub use smp::*;
pub use summary::Summary;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{
    Bth, Deth, Envelope, Headers, Lid, Opcode, Operation, OwnedPacket, Packet, Pkey, Psn, Qkey,
    Qpn, Service, layout,
};

/// Every MAD has this many bytes.
pub const SIZE: usize = 256;

/// Which manager and agent a MAD passes between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive, IntoPrimitive)]
#[repr(u8)]
pub enum Class {
    LidRouted = 0x01,
    Administration = 0x03,
    Performance = 0x04,
    Communication = 0x07,
    DirectedRoute = 0x81,
    #[num_enum(catch_all)]
    Other(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive, IntoPrimitive)]
#[repr(u8)]
pub enum Method {
    Get = 0x01,
    Set = 0x02,
    Send = 0x03,
    Trap = 0x05,
    Report = 0x06,
    TrapRepress = 0x07,
    GetTable = 0x12,
    Delete = 0x15,
    GetResponse = 0x81,
    ReportResponse = 0x86,
    GetTableResponse = 0x92,
    DeleteResponse = 0x95,
    #[num_enum(catch_all)]
    Other(u8),
}

impl Method {
    const RESPONSE: u8 = 0x80;

    /// The method that answers this one, if any does.
    pub fn response(self) -> Option<Self> {
        match self {
            Self::Set => Some(Self::GetResponse),
            Self::Trap => Some(Self::TrapRepress),
            Self::Send | Self::TrapRepress => None,
            _ if u8::from(self) & Self::RESPONSE != 0 => None,
            _ => Some((u8::from(self) | Self::RESPONSE).into()),
        }
    }
}

/// How a request ended. The last group is the subnet administrator's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive, IntoPrimitive)]
#[repr(u16)]
pub enum Status {
    Success = 0,
    Busy = 0x01,
    BadVersion = 0x04,
    UnsupportedMethod = 0x08,
    UnsupportedAttribute = 0x0c,
    InvalidField = 0x1c,

    NoResources = 0x100,
    InvalidRequest = 0x200,
    NoRecords = 0x300,
    TooManyRecords = 0x400,
    InvalidGid = 0x500,
    InsufficientComponents = 0x600,
    #[num_enum(catch_all)]
    Other(u16),
}

crate::big_endian_bits! { u16 as U16;
    pub struct StatusWord {
        /// Set in a directed-route packet that is on its way back.
        pub returning: bool,
        #[bits(15)]
        pub code: u16,
    }
}

layout! {
    /// The start of every MAD.
    pub struct MadHeader {
        pub base_version: u8,
        pub class: u8,
        pub class_version: u8,
        pub method: u8,
        pub status: StatusWord,
        /// This and the count are used on directed routes only.
        pub hop_pointer: u8,
        pub hop_count: u8,
        pub transaction: U64,
        pub attribute: U16,
        pub reserved: U16,
        pub modifier: U32,
    }

    /// What an agent says about itself; attribute 1 of every class on QP1.
    pub struct ClassPortInfo {
        pub base_version: u8,
        pub class_version: u8,
        pub capabilities: U16,
        /// The low five bits encode the response time; the others are more capabilities.
        pub response_time: U32,
        pub redirection: [u8; 32],
        pub trap_destination: [u8; 32],
    }
}

impl MadHeader {
    pub const BASE_VERSION: u8 = 1;

    pub fn new(class: Class, method: Method, attribute: u16, transaction: u64) -> Self {
        Self {
            base_version: Self::BASE_VERSION,
            class: class.into(),
            class_version: class.version(),
            method: method.into(),
            transaction: transaction.into(),
            attribute: attribute.into(),
            ..Self::new_zeroed()
        }
    }

    pub fn class(&self) -> Class {
        self.class.into()
    }

    pub fn method(&self) -> Method {
        self.method.into()
    }

    pub fn status(&self) -> Status {
        self.status.code().into()
    }

    pub fn has_known_version(&self) -> bool {
        self.base_version == Self::BASE_VERSION && self.class_version == self.class().version()
    }

    /// The header of the answer, if the method has one.
    pub fn response(&self, status: Status) -> Option<Self> {
        Some(Self {
            method: self.method().response()?.into(),
            status: StatusWord::new().with_code(status.into()),
            ..*self
        })
    }
}

impl Class {
    pub fn version(self) -> u8 {
        match self {
            Self::Administration | Self::Communication => 2,
            _ => 1,
        }
    }

    /// Whether the class travels on QP0.
    pub fn manages_subnet(self) -> bool {
        matches!(self, Self::LidRouted | Self::DirectedRoute)
    }
}

impl ClassPortInfo {
    /// The class of an agent that answers within about a second.
    pub fn new(class: Class, capabilities: u16) -> Self {
        Self {
            base_version: MadHeader::BASE_VERSION,
            class_version: class.version(),
            capabilities: capabilities.into(),
            response_time: 18.into(),
            ..Self::new_zeroed()
        }
    }
}

/// Reads a layout from the start of a MAD or of its data.
pub fn read<T: FromBytes, const N: usize>(data: &[u8; N]) -> T {
    const { assert!(size_of::<T>() <= N) };
    T::read_from_prefix(data).map_or_else(|_| T::new_zeroed(), |(value, _)| value)
}

/// A layout's bytes, followed by zeros.
pub fn padded<T: IntoBytes + Immutable, const N: usize>(value: &T) -> [u8; N] {
    const { assert!(size_of::<T>() <= N) };
    let mut data = [0; N];
    data[..size_of::<T>()].copy_from_slice(value.as_bytes());
    data
}

/// A MAD with the headers of the packet that carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    pub envelope: Envelope,
    pub pkey: Pkey,
    pub source: Qpn,
    pub destination: Qpn,
    pub mad: [u8; SIZE],
}

impl Datagram {
    const OPCODE: Opcode = Opcode::new(Service::Ud, Operation::SendOnly);

    /// A MAD between the queue pairs that its class uses, in the default partition.
    pub fn new(slid: Lid, dlid: Lid, mad: [u8; SIZE]) -> Self {
        let management = read::<MadHeader, _>(&mad).class().manages_subnet();
        let qpn = if management { Qpn::SMI } else { Qpn::GSI };
        Self {
            envelope: Envelope {
                dlid,
                slid,
                management,
                ..Envelope::default()
            },
            pkey: Pkey::DEFAULT,
            source: qpn,
            destination: qpn,
            mad,
        }
    }

    /// The MAD in a packet, if QP0 or QP1 would accept it.
    pub fn parse(packet: Packet<'_>) -> Option<Self> {
        let (headers, payload) = Headers::parse(packet.body).ok()?;
        let deth = headers.deth?;
        let datagram = Self {
            envelope: packet.envelope,
            pkey: headers.bth.pkey(),
            source: deth.source.qpn(),
            destination: headers.bth.qpn(),
            mad: payload.try_into().ok()?,
        };
        let management = datagram.header().class().manages_subnet();
        let accepted = match datagram.destination {
            Qpn::SMI => management,
            Qpn::GSI => !management && deth.qkey() == Qkey::GSI,
            _ => false,
        };
        (accepted && packet.envelope.management == management).then_some(datagram)
    }

    pub fn header(&self) -> MadHeader {
        read(&self.mad)
    }

    /// `mad` on the way back to this one's sender, from a full member of the partition.
    pub fn reply(&self, mad: [u8; SIZE]) -> Self {
        Self {
            envelope: self.envelope.reversed(),
            pkey: self.pkey.full(),
            source: self.destination,
            destination: self.source,
            mad,
        }
    }

    pub fn to_packet(&self) -> OwnedPacket {
        let qkey = match self.destination {
            Qpn::SMI => Qkey(0),
            _ => Qkey::GSI,
        };
        let bth = Bth::new(Self::OPCODE, self.pkey, self.destination, Psn::new(0));
        let headers = Headers {
            deth: Some(Deth::new(qkey, self.source)),
            ..Headers::new(bth)
        };
        OwnedPacket {
            envelope: self.envelope,
            body: headers.with_payload(&self.mad),
        }
    }
}
