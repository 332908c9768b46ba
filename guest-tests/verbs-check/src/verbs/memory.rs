//! Memory that a card may change at any time, and its registration.

use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;

use super::abi;
use super::device::Domain;
use super::library::{created, destroyed};
use super::types::{Access, Key};

pub const PAGE: usize = 4096;
const WORD: usize = size_of::<u64>();

/// Page-aligned memory. It is made of atomic words, because the card writes it behind the
/// compiler's back and because an emulated processor is far quicker by the word than by the byte.
pub struct Memory {
    allocation: Box<[AtomicU64]>,
    aligned: Range<usize>,
}

impl Memory {
    pub fn new(bytes: usize) -> Rc<Self> {
        let allocation: Box<[_]> = (0..(bytes + PAGE) / WORD)
            .map(|_| AtomicU64::new(0))
            .collect();
        let start = allocation.as_ptr().align_offset(PAGE);
        Rc::new(Self {
            allocation,
            aligned: start..start + bytes / WORD,
        })
    }

    fn words(&self) -> &[AtomicU64] {
        &self.allocation[self.aligned.clone()]
    }

    /// The virtual address of the first byte.
    pub fn address(&self) -> u64 {
        self.words().as_ptr().expose_provenance() as u64
    }

    pub(super) fn contains(&self, segment: &abi::Segment) -> bool {
        let room = (size_of_val(self.words()) as u64).checked_sub(segment.length.into());
        let offset = segment.address.checked_sub(self.address());
        offset
            .zip(room)
            .is_some_and(|(offset, room)| offset <= room)
    }

    /// Copies `image`, a whole number of words, to the start.
    pub fn load(&self, image: &[u8]) {
        for (word, bytes) in self.words()[..image.len() / WORD]
            .iter()
            .zip(image.as_chunks().0)
        {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
    }

    /// The offset of the first byte that differs from `image`, a whole number of words.
    pub fn first_difference(&self, image: &[u8]) -> Option<usize> {
        let word = self.words()[..image.len() / WORD]
            .iter()
            .zip(image.as_chunks().0)
            .position(|(word, bytes)| word.load(Relaxed) != u64::from_ne_bytes(*bytes))?;
        // A byte that changes back meanwhile has still been wrong.
        let mut bytes = word * WORD..(word + 1) * WORD;
        Some(
            bytes
                .find(|&at| self.byte(at) != image[at])
                .unwrap_or(word * WORD),
        )
    }

    pub fn byte(&self, offset: usize) -> u8 {
        self.words()[offset / WORD].load(Relaxed).to_ne_bytes()[offset % WORD]
    }

    /// Inverts every bit of one byte.
    pub fn invert(&self, offset: usize) {
        let mut mask = [0; WORD];
        mask[offset % WORD] = 0xff;
        self.words()[offset / WORD].fetch_xor(u64::from_ne_bytes(mask), Relaxed);
    }
}

/// A registered part of a [`Memory`].
pub struct Region {
    pub local_key: Key,
    pub remote_key: Key,
    raw: *mut abi::Mr,
    domain: Rc<Domain>,
    _memory: Rc<Memory>,
}

impl Region {
    pub fn new(
        domain: &Rc<Domain>,
        memory: &Rc<Memory>,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Self> {
        assert!(bytes.start <= bytes.end && bytes.end <= size_of_val(memory.words()));
        let start = memory
            .words()
            .as_ptr()
            .wrapping_byte_add(bytes.start)
            .cast_mut();
        // SAFETY: the bytes lie within atomics, which anyone may write, and which we keep alive
        // until the registration ends. A region that is not null can be read.
        unsafe {
            let raw = (domain.library().ibv_reg_mr)(domain.raw, start.cast(), bytes.len(), access);
            let raw = created(raw, "a memory region")?;
            Ok(Self {
                local_key: (*raw).local_key,
                remote_key: (*raw).remote_key,
                raw,
                domain: domain.clone(),
                _memory: memory.clone(),
            })
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region is ours, and is not used again.
        destroyed(
            unsafe { (self.domain.library().ibv_dereg_mr)(self.raw) },
            "a memory region",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wrong_byte_is_found_where_it_is() {
        let memory = Memory::new(PAGE);
        assert_eq!(memory.address() % PAGE as u64, 0);
        let image: Vec<u8> = (0..=255).collect();
        memory.load(&image);
        for offset in 0..image.len() {
            assert_eq!(memory.first_difference(&image), None);
            memory.invert(offset);
            assert_eq!(memory.first_difference(&image), Some(offset));
            memory.invert(offset);
        }
    }
}
