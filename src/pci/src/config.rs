//! Configuration space: a type 0 header with PCI Express and MSI-X capabilities.

use std::mem::offset_of;

use bitflags::bitflags;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// A 64-bit memory BAR. It takes two registers, so `index` is 0, 2 or 4.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    pub index: u8,
    /// A power of two.
    pub size: u64,
    pub prefetchable: bool,
}

/// Where the MSI-X structures lie in BAR 0. QEMU keeps their contents.
#[derive(Clone, Copy, Debug)]
pub struct Msix {
    /// At most 64. With none, the card has no MSI-X capability.
    pub vectors: u16,
    pub table: u32,
    pub pending_bits: u32,
}

/// How a card presents itself on the bus.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub vendor: u16,
    pub device: u16,
    pub revision: u8,
    pub bars: &'static [Bar],
    pub msix: Msix,
}

bitflags! {
    #[derive(Clone, Copy)]
    pub(crate) struct Command: u16 {
        const MEMORY = 1 << 1;
        const BUS_MASTER = 1 << 2;
        const PARITY_ERRORS = 1 << 6;
        const SYSTEM_ERRORS = 1 << 8;
        const INTX_DISABLE = 1 << 10;
    }

    struct Status: u16 {
        const INTERRUPT = 1 << 3;
        const CAPABILITIES = 1 << 4;
    }

    struct MsixControl: u16 {
        const MASKED = 1 << 14;
        const ENABLED = 1 << 15;
    }
}

const CLASS_INFINIBAND: [u8; 3] = [0x00, 0x06, 0x0c];
const BAR_64_BIT: u64 = 0b0100;
const BAR_PREFETCHABLE: u64 = 0b1000;
const PIN_INTA: u8 = 1;
const CAPABILITY_EXPRESS: u8 = 0x10;
const CAPABILITY_MSIX: u8 = 0x11;
const EXPRESS_V2_ENDPOINT: u16 = 2;
const ROLE_BASED_ERRORS: u32 = 1 << 15;
const READ_REQUESTS_OF_512: u16 = 2 << 12;
const ALL_BUT_FUNCTION_RESET: u16 = 0x7fff;
const EIGHT_LANES_AT_2_5_GT: u16 = 8 << 4 | 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct MsixCapability {
    id: u8,
    next: u8,
    control: U16,
    table: U32,
    pending_bits: U32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ExpressCapability {
    id: u8,
    next: u8,
    kind: U16,
    device_capabilities: U32,
    device_control: U16,
    device_status: U16,
    link_capabilities: U32,
    link_control: U16,
    link_status: U16,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Registers {
    vendor: U16,
    device: U16,
    command: U16,
    status: U16,
    revision: u8,
    class: [u8; 3],
    cache_line_size: u8,
    latency_header_and_self_test: [u8; 3],
    bars: [U64; 3],
    cardbus: U32,
    subsystem_vendor: U16,
    subsystem: U16,
    rom: U32,
    capabilities: u8,
    reserved: [u8; 7],
    interrupt_line: u8,
    interrupt_pin: u8,
    grant_and_latency: [u8; 2],
    msix: MsixCapability,
    /// `ib_mthca` does not restore 0x58 to 0x5f after a reset, so nothing lives there.
    gap: [u8; 20],
    express: ExpressCapability,
}

/// The registers, and which of their bits software may change.
pub(crate) struct ConfigSpace {
    registers: Registers,
    writable: Registers,
}

impl ConfigSpace {
    pub const SIZE: u64 = 4096;

    pub fn new(identity: &Identity) -> Self {
        let mut registers = Registers {
            vendor: identity.vendor.into(),
            device: identity.device.into(),
            status: Status::CAPABILITIES.bits().into(),
            revision: identity.revision,
            class: CLASS_INFINIBAND,
            subsystem_vendor: identity.vendor.into(),
            subsystem: identity.device.into(),
            capabilities: offset_of!(Registers, msix) as u8,
            interrupt_pin: PIN_INTA,
            msix: MsixCapability {
                id: CAPABILITY_MSIX,
                next: offset_of!(Registers, express) as u8,
                control: identity.msix.vectors.saturating_sub(1).into(),
                table: identity.msix.table.into(),
                pending_bits: identity.msix.pending_bits.into(),
            },
            express: ExpressCapability {
                id: CAPABILITY_EXPRESS,
                kind: EXPRESS_V2_ENDPOINT.into(),
                device_capabilities: ROLE_BASED_ERRORS.into(),
                device_control: READ_REQUESTS_OF_512.into(),
                link_capabilities: u32::from(EIGHT_LANES_AT_2_5_GT).into(),
                link_status: EIGHT_LANES_AT_2_5_GT.into(),
                ..FromZeros::new_zeroed()
            },
            ..FromZeros::new_zeroed()
        };
        let mut writable = Registers::new_zeroed();
        writable.command = Command::all().bits().into();
        writable.cache_line_size = u8::MAX;
        writable.interrupt_line = u8::MAX;
        if identity.msix.vectors > 0 {
            writable.msix.control = MsixControl::all().bits().into();
        } else {
            registers.capabilities = registers.msix.next;
            registers.msix.zero();
        }
        writable.express.device_control = ALL_BUT_FUNCTION_RESET.into();
        writable.express.link_control = U16::MAX_VALUE;
        for bar in identity.bars {
            let slot = usize::from(bar.index / 2);
            registers.bars[slot] = (BAR_64_BIT
                | if bar.prefetchable {
                    BAR_PREFETCHABLE
                } else {
                    0
                })
            .into();
            writable.bars[slot] = bar.size.wrapping_neg().into();
        }
        Self {
            registers,
            writable,
        }
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        data.fill(0);
        for (out, byte) in data
            .iter_mut()
            .zip(self.registers.as_bytes().iter().skip(offset))
        {
            *out = *byte;
        }
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) {
        let targets = self
            .registers
            .as_mut_bytes()
            .iter_mut()
            .zip(self.writable.as_bytes())
            .skip(offset);
        for ((byte, writable), new) in targets.zip(data) {
            *byte = *byte & !writable | new & writable;
        }
    }

    pub fn command(&self) -> Command {
        Command::from_bits_truncate(self.registers.command.get())
    }

    pub fn msix_enabled(&self) -> bool {
        MsixControl::from_bits_truncate(self.registers.msix.control.get())
            .contains(MsixControl::ENABLED)
    }

    /// Shows the state of the INTx pin in the status register.
    pub fn show_interrupt(&mut self, asserted: bool) {
        let mut status = Status::CAPABILITIES;
        status.set(Status::INTERRUPT, asserted);
        self.registers.status = status.bits().into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space() -> ConfigSpace {
        let bars = &[Bar {
            index: 2,
            size: 8 << 20,
            prefetchable: true,
        }];
        let msix = Msix {
            vectors: 3,
            table: 0x1000,
            pending_bits: 0x2000,
        };
        ConfigSpace::new(&Identity {
            vendor: 0x15b3,
            device: 0x6282,
            revision: 1,
            bars,
            msix,
        })
    }

    fn word(space: &ConfigSpace, offset: usize) -> u32 {
        let mut bytes = [0; 4];
        space.read(offset, &mut bytes);
        u32::from_le_bytes(bytes)
    }

    #[test]
    fn writing_ones_sizes_the_bars_and_leaves_the_identity() {
        let mut space = space();
        space.write(0, &[0xff; 4096]);
        assert_eq!(word(&space, 0), 0x6282_15b3);
        assert_eq!(
            [0x10, 0x18, 0x1c].map(|bar| word(&space, bar)),
            [0, 0xff80_000c, 0xffff_ffff]
        );
        assert_eq!(word(&space, 0x100), 0);
        assert!(space.msix_enabled());
    }

    #[test]
    fn the_capability_list_links_msix_to_express() {
        let space = space();
        assert_eq!(
            [0x34, 0x40, 0x60].map(|offset| word(&space, offset)),
            [0x40, 0x0002_6011, 0x0002_0010]
        );
    }
}
