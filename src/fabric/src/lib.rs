//! A port's connections: RoCEv2 over UDP to its peers, and a stream to the switch.

mod foreign;
mod hint;
mod loopback;
mod port;
mod udp;
pub mod uplink;

pub use loopback::Loopback;
pub use port::Port;
pub use udp::{BindError, Datagram, Inbox, Socket};
