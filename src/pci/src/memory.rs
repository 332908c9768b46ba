//! The guest memory that a card can reach by DMA.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, Weak};

use vm_memory::{Bytes, GuestAddress, VolatileMemory, VolatileSlice};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::mapping::{Mapping, Source};

/// Behind an IOMMU each page is a window, and this many make 16 GiB.
const MAX_WINDOWS: usize = 1 << 22;

/// Why a DMA did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DmaError {
    #[error("bus mastering is off")]
    NotBusMaster,
    #[error("bus address {0:#x} is not in the guest's memory")]
    Unmapped(u64),
    #[error("bus address {0:#x} is read-only")]
    ReadOnly(u64),
    #[error("bus address {0:#x} is not aligned")]
    Misaligned(u64),
    #[error("the file behind the guest's memory has shrunk, or its file system is full")]
    Lost,
}

/// A range of bus addresses, as a part of a mapping.
#[derive(Clone)]
struct Window {
    mapping: Arc<Mapping>,
    offset: usize,
    size: usize,
    writable: bool,
}

impl Window {
    /// Up to `length` bytes from `offset` on, if there are any.
    #[inline]
    fn slice(&self, offset: usize, length: usize) -> Option<VolatileSlice<'_>> {
        let room = self.size.checked_sub(offset).filter(|room| *room > 0)?;
        let region = &self.mapping.region;
        region
            .get_slice(self.offset + offset, length.min(room))
            .ok()
    }
}

/// Windows of guest memory by bus address. The guest may change any byte at any time.
#[derive(Default)]
pub struct GuestMemory {
    windows: BTreeMap<u64, Window>,
    /// Windows share these, since a process may have only so many descriptors and mappings.
    mappings: Vec<Weak<Mapping>>,
    /// Nearly every access is to the bulk of the guest's RAM, which is found without a search.
    largest: Option<(u64, Window)>,
    bus_master: bool,
    failure: Cell<Option<DmaError>>,
}

impl GuestMemory {
    /// Zeroed memory at bus address 0, for driving a model without a guest.
    pub fn anonymous(size: usize) -> io::Result<Self> {
        let window = Window {
            mapping: Mapping::anonymous(size)?.into(),
            offset: 0,
            size,
            writable: true,
        };
        Ok(Self {
            windows: BTreeMap::from([(0, window)]),
            bus_master: true,
            ..Self::default()
        })
    }

    pub(crate) fn set_bus_master(&mut self, enabled: bool) {
        self.bus_master = enabled;
    }

    /// Maps part of a file at `range`, in place of whatever was there.
    pub(crate) fn map(
        &mut self,
        range: Range<u64>,
        file: File,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        self.unmap(range.clone());
        if self.windows.len() == MAX_WINDOWS {
            let reason = format!("at most {MAX_WINDOWS} ranges may be mapped at once");
            return Err(io::Error::other(reason));
        }
        let size = range.end - range.start;
        let mapping = self.mapping_of(Source::new(file, offset, size, writable)?)?;
        let window = Window {
            offset: (offset - mapping.span.start) as usize,
            size: size as usize,
            mapping,
            writable,
        };
        if (self.largest.as_ref()).is_none_or(|(_, largest)| largest.size < window.size) {
            self.largest = Some((range.start, window.clone()));
        }
        self.windows.insert(range.start, window);
        Ok(())
    }

    fn mapping_of(&mut self, source: Source) -> io::Result<Arc<Mapping>> {
        self.mappings.retain(|mapping| mapping.strong_count() > 0);
        let mut live = self.mappings.iter().filter_map(Weak::upgrade);
        if let Some(mapping) = live.find(|mapping| mapping.covers(&source)) {
            return Ok(mapping);
        }
        let mapping = Arc::new(Mapping::new(source)?);
        self.mappings.push(Arc::downgrade(&mapping));
        Ok(mapping)
    }

    /// Drops every window that overlaps `range`.
    pub(crate) fn unmap(&mut self, range: Range<u64>) {
        while !range.is_empty()
            && let Some((&start, window)) = self.windows.range(..range.end).next_back()
            && start + window.size as u64 > range.start
        {
            self.windows.remove(&start);
            self.largest.take_if(|(largest, _)| *largest == start);
        }
    }

    /// Whether the memory at address 0, up to a megabyte of it, is all zeros, which no running guest leaves it.
    pub(crate) fn looks_unused(&self) -> bool {
        let blank = |slice: VolatileSlice<'_>| {
            (0..slice.len())
                .step_by(8)
                .all(|at| slice.read_obj::<u64>(at).is_ok_and(|word| word == 0))
        };
        self.windows
            .get(&0)
            .and_then(|window| window.slice(0, 1 << 20))
            .is_some_and(blank)
    }

    /// The window at `address`, and the part of `length` bytes that lies in it.
    #[inline]
    fn find(
        &self,
        address: u64,
        length: usize,
        write: bool,
    ) -> Result<(&Window, VolatileSlice<'_>), DmaError> {
        if !self.bus_master {
            return Err(DmaError::NotBusMaster);
        }
        let unmapped = DmaError::Unmapped(address);
        let (start, window) = match &self.largest {
            Some((start, window)) if address.wrapping_sub(*start) < window.size as u64 => {
                (start, window)
            }
            _ => self.windows.range(..=address).next_back().ok_or(unmapped)?,
        };
        let slice = window.slice((address - start) as usize, length);
        match slice.ok_or(unmapped)? {
            _ if write && !window.writable => Err(DmaError::ReadOnly(address)),
            slice => Ok((window, slice)),
        }
    }

    /// Lends `work` the part of `length` bytes at `address` that lies in one window.
    #[inline]
    fn access<R>(
        &self,
        address: u64,
        length: usize,
        write: bool,
        work: impl FnOnce(VolatileSlice<'_>) -> R,
    ) -> Result<R, DmaError> {
        self.find(address, length, write)
            .and_then(|(window, slice)| {
                let result = work(slice);
                match window.mapping.is_lost() {
                    true => Err(DmaError::Lost),
                    false => Ok(result),
                }
            })
            .inspect_err(|error| self.failure.set(Some(*error)))
    }

    /// The latest access that failed, if one has since the last call.
    pub fn take_failure(&self) -> Option<DmaError> {
        self.failure.take()
    }

    #[inline]
    pub fn read(&self, address: GuestAddress, data: &mut [u8]) -> Result<(), DmaError> {
        let mut done = 0;
        while done < data.len() {
            let (at, rest) = (address.0 + done as u64, &mut data[done..]);
            done += self.access(at, rest.len(), false, |slice| slice.copy_to(rest))?;
        }
        Ok(())
    }

    #[inline]
    pub fn write(&self, address: GuestAddress, data: &[u8]) -> Result<(), DmaError> {
        let mut done = 0;
        while done < data.len() {
            let (at, rest) = (address.0 + done as u64, &data[done..]);
            done += self.access(at, rest.len(), true, |slice| {
                slice.copy_from(rest);
                slice.len()
            })?;
        }
        Ok(())
    }

    /// Reads a declared layout. An aligned value of up to 8 bytes is read in one access.
    #[inline]
    pub fn get<T: FromBytes + IntoBytes>(&self, address: GuestAddress) -> Result<T, DmaError> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes())?;
        fence(Ordering::Acquire);
        Ok(value)
    }

    /// Writes a declared layout, which the guest sees only after every earlier write.
    /// An aligned value of up to 8 bytes is written in one access.
    #[inline]
    pub fn put<T: IntoBytes + Immutable>(
        &self,
        address: GuestAddress,
        value: &T,
    ) -> Result<(), DmaError> {
        fence(Ordering::Release);
        self.write(address, value.as_bytes())
    }

    /// Changes an aligned little-endian word atomically, and returns what it held.
    pub fn update(
        &self,
        address: GuestAddress,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, DmaError> {
        let change = |old| change(u64::from_le(old)).to_le();
        let old = self.access(address.0, size_of::<u64>(), true, |slice| {
            let word = slice.get_atomic_ref::<AtomicU64>(0).ok()?;
            Some(word.update(Ordering::SeqCst, Ordering::SeqCst, change))
        })?;
        old.map(u64::from_le).ok_or(DmaError::Misaligned(address.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_pages(second_is_writable: bool) -> GuestMemory {
        let mut memory = GuestMemory::anonymous(4096).unwrap();
        let file = tempfile::tempfile().unwrap();
        file.set_len(4096).unwrap();
        memory.map(4096..8192, file, 0, second_is_writable).unwrap();
        memory
    }

    #[test]
    fn dma_crosses_windows_and_stops_at_their_end() {
        let memory = two_pages(true);
        memory.write(GuestAddress(4094), &[1, 2, 3, 4]).unwrap();
        assert_eq!(memory.get(GuestAddress(4094)), Ok([1u8, 2, 3, 4]));
        assert_eq!(
            memory.get::<u32>(GuestAddress(8190)),
            Err(DmaError::Unmapped(8192))
        );
        assert_eq!(
            memory.get::<u32>(GuestAddress(u64::MAX)),
            Err(DmaError::Unmapped(u64::MAX))
        );
    }

    #[test]
    fn dma_needs_permission() {
        let mut memory = two_pages(false);
        assert_eq!(
            memory.put(GuestAddress(4096), &1u8),
            Err(DmaError::ReadOnly(4096))
        );
        memory.unmap(5000..u64::MAX);
        assert_eq!(
            memory.get::<u8>(GuestAddress(4096)),
            Err(DmaError::Unmapped(4096))
        );
        assert_eq!(memory.get(GuestAddress(4095)), Ok(0u8));
        memory.set_bus_master(false);
        assert_eq!(
            memory.get::<u8>(GuestAddress(0)),
            Err(DmaError::NotBusMaster)
        );
    }

    #[test]
    fn dma_fails_once_the_file_has_shrunk() {
        type Access = fn(&GuestMemory) -> Result<(), DmaError>;
        let accesses: [Access; 3] = [
            |memory| memory.read(GuestAddress(4000), &mut [0; 200]),
            |memory| memory.write(GuestAddress(4000), &[1; 200]),
            |memory| memory.update(GuestAddress(4096), |old| old + 1).map(drop),
        ];
        for access in accesses {
            let (mut memory, file) = (two_pages(true), tempfile::tempfile().unwrap());
            file.set_len(8192).unwrap();
            memory
                .map(0..8192, file.try_clone().unwrap(), 0, true)
                .unwrap();
            assert_eq!(access(&memory), Ok(()));
            file.set_len(4096).unwrap();
            assert_eq!([access(&memory), access(&memory)], [Err(DmaError::Lost); 2]);
            file.set_len(8192).unwrap();
            memory.map(0..8192, file, 0, true).unwrap();
            assert_eq!(access(&memory), Ok(()));
        }
    }

    #[test]
    fn a_window_larger_than_its_file_is_refused() {
        assert!(
            GuestMemory::default()
                .map(0..4096, tempfile::tempfile().unwrap(), 0, true)
                .is_err()
        );
    }
}
