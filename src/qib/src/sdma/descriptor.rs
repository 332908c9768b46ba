//! The descriptor queue's format.

use bitfield_struct::bitfield;
use softhca_pci::{DmaError, GuestAddress, GuestMemory};

use crate::bits::SendDmaLenGen;
use crate::chip::{ADDRESS_MASK, Chip};
use crate::registers::Register;

/// One piece of a packet: where it is in memory, and where it goes in the send buffer.
#[bitfield(u128)]
pub struct Descriptor {
    #[bits(11)]
    pub offset_words: usize,
    pub last: bool,
    pub first: bool,
    /// Write the head to memory when this one is consumed.
    pub write_head: bool,
    pub large_buffer: bool,
    pub interrupt: bool,
    #[bits(11)]
    pub words: usize,
    #[bits(3)]
    __: u8,
    #[bits(2)]
    pub generation: u8,
    #[bits(48)]
    pub address: u64,
    #[bits(48)]
    __: u64,
}

impl Descriptor {
    pub const SIZE: u64 = size_of::<Self>() as u64;

    pub fn offset(self) -> usize {
        self.offset_words() * 4
    }

    pub fn length(self) -> usize {
        self.words() * 4
    }
}

/// The queue, as the registers describe it now.
#[derive(Clone, Copy)]
pub struct Ring {
    pub base: u64,
    pub size: u16,
    pub tail: u16,
    pub checks_generation: bool,
}

impl Ring {
    pub fn of(chip: &Chip) -> Self {
        let length = SendDmaLenGen::from(chip.registers[Register::SendDmaLenGen]);
        Self {
            base: chip.registers[Register::SendDmaBase] & ADDRESS_MASK,
            size: length.length(),
            tail: chip.registers[Register::SendDmaTail] as u16,
            checks_generation: length.check_generation(),
        }
    }

    pub fn after(self, index: u16) -> u16 {
        index
            .checked_add(1)
            .filter(|next| *next < self.size)
            .unwrap_or(0)
    }

    pub fn before(self, index: u16) -> u16 {
        index.checked_sub(1).unwrap_or(self.size.saturating_sub(1))
    }

    /// How many descriptors lie from `head` up to the tail. None if either is outside the queue.
    pub fn outstanding(self, head: u16) -> Option<u16> {
        let distance = i32::from(self.tail) - i32::from(head);
        (head.max(self.tail) < self.size).then(|| distance.rem_euclid(self.size.into()) as u16)
    }

    pub fn fetch(self, memory: &GuestMemory, index: u16) -> Result<Descriptor, DmaError> {
        let address = GuestAddress(self.base + u64::from(index) * Descriptor::SIZE);
        Ok(u128::from_le_bytes(memory.get(address)?).into())
    }
}
