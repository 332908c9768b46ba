//! An InfiniBand subnet of one switch, and the management agents of a card's port.
//!
//! Nothing here does I/O or reads a clock. A [`Subnet`] and each card's [`Station`] exchange the
//! messages of [`cable`]; the caller carries them.

mod administrator;
mod agent;
pub mod cable;
mod directory;
mod manager;
mod ports;
mod proxies;
mod rules;
mod settings;
mod station;
mod subnet;
mod switch;

pub use agent::{LinkRequest, NodeIdentity, PortAgent};
pub use directory::{Directory, Master, Peer};
pub use ports::{PortNumber, PortSet};
pub use rules::Passage;
pub use settings::{Settings, TooManyPartitions};
pub use softhca_wire::mad::PortState;
pub use station::{Event, Station};
pub use subnet::Subnet;
