//! What surrounds the 7322 chip on a QLE7340: its EEPROM, its cable, and the training of its link.

mod board;
mod eeprom;
mod link;
mod qsfp;
mod serdes;
mod twsi;

pub use board::{Board, Pins};
pub use link::{LinkCommand, LinkState, LinkTraining, PhysicalCommand, PhysicalState};
pub use serdes::Serdes;

/// Text in a fixed field, filled up with `fill`.
fn field<const N: usize>(text: &str, fill: u8) -> [u8; N] {
    let mut bytes = text.bytes();
    std::array::from_fn(|_| bytes.next().unwrap_or(fill))
}

/// The low byte of a sum, which both memories use as a checksum.
fn sum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}

/// The serial number of the board and cable that have a GUID.
fn serial(guid: softhca_wire::Guid) -> String {
    format!("{:08X}", guid.0 as u32)
}
