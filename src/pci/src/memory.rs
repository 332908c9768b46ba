//! The guest memory that a card can reach by DMA.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use vm_memory::{Bytes, FileOffset, GuestAddress, MmapRegion, VolatileMemory, VolatileSlice};
use zerocopy::{FromBytes, Immutable, IntoBytes};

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
}

struct Window {
    mapping: MmapRegion,
    writable: bool,
}

/// Windows of guest memory by bus address. The guest may change any byte at any time.
#[derive(Default)]
pub struct GuestMemory {
    windows: BTreeMap<u64, Arc<Window>>,
    /// Nearly every access is to the bulk of the guest's RAM, which is found without a search.
    largest: Option<(u64, Arc<Window>)>,
    bus_master: bool,
    failure: Cell<Option<DmaError>>,
}

impl GuestMemory {
    /// Zeroed memory at bus address 0, for driving a model without a guest.
    pub fn anonymous(size: usize) -> io::Result<Self> {
        let window = Window {
            mapping: MmapRegion::new(size).map_err(io::Error::other)?,
            writable: true,
        };
        Ok(Self {
            windows: BTreeMap::from([(0, Arc::new(window))]),
            largest: None,
            bus_master: true,
            failure: Cell::default(),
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
        let size = range.end - range.start;
        let metadata = file.metadata()?;
        // Touching a mapping past the end of its file would kill the process.
        if metadata.is_file()
            && offset
                .checked_add(size)
                .is_none_or(|end| end > metadata.len())
        {
            return Err(io::Error::other("the range runs past the end of its file"));
        }
        let protection = libc::PROT_READ | if writable { libc::PROT_WRITE } else { 0 };
        let flags = libc::MAP_SHARED | libc::MAP_NORESERVE;
        let mapping = MmapRegion::build(
            Some(FileOffset::new(file, offset)),
            size as usize,
            protection,
            flags,
        );
        let mapping = mapping.map_err(io::Error::other)?;
        self.unmap(range.clone());
        let window = Arc::new(Window { mapping, writable });
        if self
            .largest
            .as_ref()
            .is_none_or(|(_, largest)| largest.mapping.size() < window.mapping.size())
        {
            self.largest = Some((range.start, window.clone()));
        }
        self.windows.insert(range.start, window);
        Ok(())
    }

    /// Drops every window that overlaps `range`.
    pub(crate) fn unmap(&mut self, range: Range<u64>) {
        while let Some((&start, window)) = self.windows.range(..range.end).next_back()
            && start + window.mapping.size() as u64 > range.start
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
            .and_then(|window| {
                window
                    .mapping
                    .get_slice(0, window.mapping.size().min(1 << 20))
                    .ok()
            })
            .is_some_and(blank)
    }

    /// The part of `length` bytes at `address` that lies in one window.
    #[inline]
    fn slice(
        &self,
        address: u64,
        length: usize,
        write: bool,
    ) -> Result<VolatileSlice<'_>, DmaError> {
        if !self.bus_master {
            return Err(DmaError::NotBusMaster);
        }
        let unmapped = DmaError::Unmapped(address);
        let (start, window) = match &self.largest {
            Some((start, window))
                if address.wrapping_sub(*start) < window.mapping.size() as u64 =>
            {
                (start, window)
            }
            _ => self.windows.range(..=address).next_back().ok_or(unmapped)?,
        };
        let offset = (address - start) as usize;
        let room = window
            .mapping
            .size()
            .checked_sub(offset)
            .filter(|room| *room > 0)
            .ok_or(unmapped)?;
        if write && !window.writable {
            return Err(DmaError::ReadOnly(address));
        }
        window
            .mapping
            .get_slice(offset, length.min(room))
            .map_err(|_| unmapped)
    }

    #[inline]
    fn noted_slice(
        &self,
        address: u64,
        length: usize,
        write: bool,
    ) -> Result<VolatileSlice<'_>, DmaError> {
        self.slice(address, length, write)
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
            let slice = self.noted_slice(address.0 + done as u64, data.len() - done, false)?;
            done += slice.copy_to(&mut data[done..]);
        }
        Ok(())
    }

    #[inline]
    pub fn write(&self, address: GuestAddress, data: &[u8]) -> Result<(), DmaError> {
        let mut done = 0;
        while done < data.len() {
            let slice = self.noted_slice(address.0 + done as u64, data.len() - done, true)?;
            slice.copy_from(&data[done..]);
            done += slice.len();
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
        let slice = self.noted_slice(address.0, size_of::<u64>(), true)?;
        let word = slice
            .get_atomic_ref::<AtomicU64>(0)
            .map_err(|_| DmaError::Misaligned(address.0))?;
        let change = |old| change(u64::from_le(old)).to_le();
        Ok(u64::from_le(word.update(
            Ordering::SeqCst,
            Ordering::SeqCst,
            change,
        )))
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
    fn a_window_larger_than_its_file_is_refused() {
        assert!(
            GuestMemory::default()
                .map(0..4096, tempfile::tempfile().unwrap(), 0, true)
                .is_err()
        );
    }
}
