//! A port's connections: RoCEv2 over UDP to its peers, and a stream to the switch.

pub mod uplink;
