//! InfiniBand and RoCEv2 packet formats, and the link that a card sends them on.

mod counters;
mod describe;
mod headers;
pub mod icrc;
mod ids;
mod link;
pub mod mad;
mod opcode;
mod packet;
mod transport;

pub use counters::{Counter, Volume};
pub use describe::Described;
pub use headers::*;
pub use ids::*;
pub use link::{Link, RecordingLink};
pub use opcode::{Opcode, Operation, Place, Service};
pub use packet::{Envelope, GlobalRoute, MAX_BODY, OwnedPacket, Packet};
pub use transport::{Headers, Malformed, padding};
