//! The contents of the board's EEPROM.

use softhca_wire::{Guid, layout};
use zerocopy::big_endian::U64;
use zerocopy::{FromZeros, IntoBytes, transmute};

use super::twsi::Memory;
use super::{field, serial, sum};

layout! {
    struct Identity {
        version: u8,
        checksum: u8,
        length: u8,
        guid: U64,
        guid_count: u8,
        serial: [u8; 12],
        dates_and_statistics: [u8; 22],
        comment: [u8; 32],
        unused: [u8; 50],
    }
}

pub fn contents(guid: Guid) -> Memory {
    let mut identity = Identity {
        version: 2,
        length: size_of::<Identity>() as u8,
        guid: guid.0.into(),
        guid_count: 1,
        serial: field(&serial(guid), 0),
        // The driver reports a board without these words as faulty.
        comment: field("Tested successfully", 0),
        ..FromZeros::new_zeroed()
    };
    identity.checksum = !sum(identity.as_bytes());
    let identity: [u8; 128] = transmute!(identity);
    Memory::new(transmute!([identity, [u8::MAX; 128]]))
}
