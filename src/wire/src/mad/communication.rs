//! Communication management (chapter 12): the messages that connect and disconnect queue pairs.
//!
//! Each layout starts after the MAD header.

use num_enum::{FromPrimitive, IntoPrimitive};
use zerocopy::big_endian::{U16, U32, U64};

use crate::{big_endian_bits, layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive, IntoPrimitive)]
#[repr(u16)]
pub enum CmAttribute {
    ClassPortInfo = 0x01,
    Req = 0x10,
    Mra = 0x11,
    Rej = 0x12,
    Rep = 0x13,
    Rtu = 0x14,
    Dreq = 0x15,
    Drep = 0x16,
    SidrReq = 0x17,
    SidrRep = 0x18,
    Lap = 0x19,
    Apr = 0x1a,
    #[num_enum(catch_all)]
    Other(u16),
}

/// The usual reasons for a REJ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive)]
#[repr(u16)]
pub enum Rejection {
    NoQueuePair = 1,
    NoResources = 3,
    Timeout = 4,
    Unsupported = 5,
    InvalidCommunicationId = 6,
    InvalidServiceId = 8,
    InvalidTransport = 9,
    StaleConnection = 10,
    InvalidGid = 12,
    InvalidLid = 13,
    InvalidMtu = 26,
    TooFewResponderResources = 27,
    ByConsumer = 28,
    #[num_enum(catch_all)]
    Other(u16),
}

big_endian_bits! { u32 as U32;
    /// A 24-bit number and the byte after it.
    pub struct Leading24 {
        #[bits(24)]
        pub number: u32,
        pub rest: u8,
    }

    pub struct RequestTransport {
        #[bits(29)]
        __: u32,
        /// 0 is RC, and 1 is UC.
        #[bits(2)]
        pub service: u8,
        pub flow_control: bool,
    }

    pub struct RequestSequence {
        #[bits(24)]
        pub psn: u32,
        #[bits(5)]
        pub response_timeout: u8,
        #[bits(3)]
        pub retries: u8,
    }

    pub struct RequestLimits {
        pub pkey: u16,
        #[bits(4)]
        pub mtu: u8,
        __: bool,
        #[bits(3)]
        pub rnr_retries: u8,
        __: u8,
    }

    pub struct PathTiming {
        pub traffic_class: u8,
        pub hop_limit: u8,
        #[bits(4)]
        pub service_level: u8,
        #[bits(4)]
        __: u8,
        #[bits(5)]
        pub ack_timeout: u8,
        #[bits(3)]
        __: u8,
    }
}

layout! {
    /// How every message about a connection starts. A REQ has no remote ID yet.
    pub struct CommunicationIds {
        pub local: U32,
        pub remote: U32,
    }

    /// A path, as the sender of a REQ sees it.
    pub struct ConnectionPath {
        pub local_lid: U16,
        pub remote_lid: U16,
        pub local_gid: [u8; 16],
        pub remote_gid: [u8; 16],
        pub flow_and_rate: U32,
        pub timing: PathTiming,
    }

    /// REQ.
    pub struct ConnectRequest {
        pub ids: CommunicationIds,
        pub service_id: U64,
        pub guid: U64,
        pub reserved: U32,
        pub qkey: U32,
        /// The rest is the responder resources.
        pub qpn: Leading24,
        /// The rest is the initiator depth.
        pub depth: Leading24,
        pub transport: RequestTransport,
        pub sequence: RequestSequence,
        pub limits: RequestLimits,
        pub primary: ConnectionPath,
        pub alternate: ConnectionPath,
        pub private: [u8; 92],
    }

    /// REP.
    pub struct ConnectReply {
        pub ids: CommunicationIds,
        pub qkey: U32,
        pub qpn: Leading24,
        pub end_to_end_context: Leading24,
        pub psn: Leading24,
        pub responder_resources: u8,
        pub initiator_depth: u8,
        pub delay_and_retries: [u8; 2],
        pub guid: U64,
    }

    /// REJ.
    pub struct Reject {
        pub ids: CommunicationIds,
        pub message_and_length: [u8; 2],
        pub reason: U16,
    }

    /// DREQ.
    pub struct DisconnectRequest {
        pub ids: CommunicationIds,
        pub remote_qpn: Leading24,
    }

    /// SIDR_REQ, which asks for the UD queue pair of a service.
    pub struct ServiceRequest {
        pub id: U32,
        pub pkey: U16,
        pub reserved: U16,
        pub service_id: U64,
        pub private: [u8; 216],
    }

    /// SIDR_REP.
    pub struct ServiceReply {
        pub id: U32,
        pub status: u8,
        pub length_and_vendor: [u8; 3],
        pub qpn: Leading24,
        pub service_id: U64,
        pub qkey: U32,
    }
}

const _: () = assert!(size_of::<ConnectRequest>() == 232 && size_of::<ServiceRequest>() == 232);
