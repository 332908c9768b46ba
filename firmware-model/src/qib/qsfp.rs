//! The memory of the cable's QSFP module (SFF-8436): a passive copper cable of one metre.

use std::mem::offset_of;

use softhca_wire::{Guid, layout};
use zerocopy::{FromZeros, IntoBytes, transmute};

use super::twsi::Memory;
use super::{field, serial, sum};

const QSFP: u8 = 0x0c;
const NO_PAGES: u8 = 1 << 2;
const UNEQUALISED_COPPER: u8 = 0xa0;
const SDR_DDR_QDR: u8 = 0b111;

layout! {
    struct Module {
        identifier: u8,
        revision: u8,
        status: u8,
        monitors: [u8; 125],
        identifier_again: u8,
        compliance: [u8; 17],
        metres: u8,
        technology: u8,
        vendor: [u8; 16],
        speeds: u8,
        oui: [u8; 3],
        part: [u8; 16],
        part_revision: [u8; 2],
        /// In decibels, at 2.5 and 5 GHz.
        attenuation: [u8; 2],
        tolerances: [u8; 3],
        base_checksum: u8,
        options: [u8; 4],
        serial: [u8; 16],
        date_and_lot: [u8; 8],
        diagnostics: [u8; 3],
        extended_checksum: u8,
        vendor_data: [u8; 32],
    }
}

pub fn contents(guid: Guid) -> Memory {
    let mut module = Module {
        identifier: QSFP,
        status: NO_PAGES,
        identifier_again: QSFP,
        metres: 1,
        technology: UNEQUALISED_COPPER,
        vendor: field("softhca", b' '),
        speeds: SDR_DDR_QDR,
        part: field("EMULATED-CABLE", b' '),
        part_revision: field("A", b' '),
        attenuation: [2, 3],
        serial: field(&serial(guid), b' '),
        date_and_lot: field("000101", b' '),
        ..FromZeros::new_zeroed()
    };
    let base = offset_of!(Module, identifier_again)..offset_of!(Module, base_checksum);
    let extended = offset_of!(Module, options)..offset_of!(Module, extended_checksum);
    module.base_checksum = sum(&module.as_bytes()[base]);
    module.extended_checksum = sum(&module.as_bytes()[extended]);
    Memory::new(transmute!(module))
}
