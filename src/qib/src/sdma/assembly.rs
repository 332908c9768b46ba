//! Puts one packet together from its descriptors, in the engine's send buffer.

use softhca_pci::{GuestAddress, GuestMemory};

use super::descriptor::Descriptor;
use super::error::{Fault, SdmaError};
use crate::registers::send_buffers::{LARGE_SIZE, SMALL_SIZE};
use crate::transmit::Pbc;

pub struct Assembly {
    buffer: Box<[u8; LARGE_SIZE]>,
    /// The bytes that consumed descriptors have brought.
    filled: usize,
    /// The index of the packet's first descriptor, once that has been consumed.
    first: Option<u16>,
}

impl Default for Assembly {
    fn default() -> Self {
        Self {
            buffer: Box::new([0; LARGE_SIZE]),
            filled: 0,
            first: None,
        }
    }
}

impl Assembly {
    /// The first index and the bytes of a packet that has been started and not finished.
    pub fn begun(&self) -> Option<(u16, &[u8])> {
        self.first.map(|first| (first, &self.buffer[..self.filled]))
    }

    pub fn discard(&mut self) {
        self.first = None;
        self.filled = 0;
    }

    /// Checks a descriptor and reads its data, and returns the buffer up to the end of that.
    /// Until [`Self::keep`], the same can be done again.
    pub fn read(&mut self, memory: &GuestMemory, descriptor: Descriptor) -> Result<&[u8], Fault> {
        self.check_place(descriptor)?;
        let end = descriptor.offset() + descriptor.length();
        let address = GuestAddress(descriptor.address());
        memory.read(address, &mut self.buffer[self.filled..end])?;
        let bytes = &self.buffer[..end];
        let (pbc, _) = Pbc::split(bytes);
        let stated = pbc.buffer_length();
        let mismatch = || format!("the packet has {end} bytes, and its PBC says {stated}");
        match end {
            ..Pbc::SIZE if descriptor.last() => {
                Err(SdmaError::MissingDw.because("the packet ends within its PBC"))
            }
            ..Pbc::SIZE => Ok(bytes),
            _ if pbc.vl15() => Err(SdmaError::Vl15.because("VL15 is for PIO only")),
            _ if pbc.second_port() => Err(SdmaError::WrongPort.because("the card has one port")),
            _ if end > stated => Err(SdmaError::UnexpData.because(mismatch())),
            _ if end < stated && descriptor.last() => Err(SdmaError::MissingDw.because(mismatch())),
            _ => Ok(bytes),
        }
    }

    fn check_place(&self, descriptor: Descriptor) -> Result<(), Fault> {
        let (offset, filled) = (descriptor.offset(), self.filled);
        let end = offset + descriptor.length();
        let size = if descriptor.large_buffer() {
            LARGE_SIZE
        } else {
            SMALL_SIZE
        };
        let misplaced = || format!("its offset is {offset} bytes, after {filled} bytes of packet");
        Err(match (self.first, descriptor.first()) {
            (None, false) => SdmaError::FirstDesc.because("it starts a packet, without flag F"),
            (Some(_), true) => SdmaError::MissingDw.because("the packet before it has no flag L"),
            _ if !descriptor.address().is_multiple_of(4) => SdmaError::DescAddrMisalign
                .because(format!("its address is {:#x}", descriptor.address())),
            _ if end > size => SdmaError::OutOfBound
                .because(format!("it ends at byte {end} of a buffer of {size}")),
            _ if offset > filled => SdmaError::MissingDw.because(misplaced()),
            _ if offset < filled => SdmaError::UnexpData.because(misplaced()),
            _ => return Ok(()),
        })
    }

    /// Accepts the descriptor that has just been read.
    pub fn keep(&mut self, index: u16, descriptor: Descriptor) {
        if descriptor.last() {
            self.discard();
        } else {
            self.first.get_or_insert(index);
            self.filled += descriptor.length();
        }
    }
}
