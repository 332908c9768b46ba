//! Memory regions: the protection table (MPT), and translation through the tables in ICM (MTT).

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use softhca_pci::{GuestAddress, GuestMemory};
use softhca_roce::{Access, Fault, Location, Memory};
use softhca_wire::{MemoryKey, big_endian_bits, layout};
use zerocopy::big_endian::{U32, U64};

use super::table::context_number;
use super::{Command, Icm, Refusal, Status, Table};

const LOG_BASE_PAGE: u32 = 12;
const LOG_MAX_PAGE: u32 = 31;
const TRANSLATION_SIZE: u64 = 8;
const TRANSLATION_PRESENT: u64 = 1;

context_number! {
    /// A protection domain.
    Pd
}

big_endian_bits! { u32 as U32;
    pub struct RegionFlags {
        #[bits(17)]
        __: u32,
        remote_atomic: bool,
        remote_write: bool,
        remote_read: bool,
        local_write: bool,
        local_read: bool,
        /// Addresses are bus addresses, with no translation.
        physical: bool,
        /// A region, as opposed to a window.
        region: bool,
        __: u8,
    }
}

layout! {
    pub struct RegionContext {
        flags: RegionFlags,
        /// In powers of two above 4 KiB.
        log_page_size: U32,
        /// The key rotated right by 8 bits, which puts the table index at the bottom.
        key: U32,
        pd: U32,
        start: U64,
        length: U64,
        _windows: [u8; 12],
        /// The ICM address of the first page's translation.
        translations: U64,
        _0x34: [u8; 12],
    }
}

pub(super) struct Region {
    context: RegionContext,
    access: Access,
}

#[derive(Default)]
pub struct Regions {
    pub(super) table: Table<Region>,
}

/// A region, as the monitor shows it.
#[derive(Clone, Copy, Debug)]
pub struct RegionInfo {
    pub key: MemoryKey,
    pub pd: Pd,
    pub start: u64,
    pub length: u64,
    pub access: Access,
    /// Nothing, if its addresses are bus addresses.
    pub page_size: Option<u64>,
    /// The ICM address of its translations.
    pub translations: u64,
}

impl RegionContext {
    fn key(&self) -> MemoryKey {
        MemoryKey(self.key.get().rotate_left(8))
    }
}

impl Region {
    fn info(&self) -> RegionInfo {
        let context = &self.context;
        RegionInfo {
            key: context.key(),
            pd: Pd(context.pd.get()),
            start: context.start.get(),
            length: context.length.get(),
            access: self.access,
            page_size: (!context.flags.physical())
                .then(|| 1 << (context.log_page_size.get() + LOG_BASE_PAGE)),
            translations: context.translations.get(),
        }
    }
}

fn key_number(key: MemoryKey) -> u32 {
    key.0.rotate_right(8)
}

impl Regions {
    pub(super) fn new(table: Table<Region>) -> Self {
        Self { table }
    }

    #[inline]
    pub fn translator<'a>(&'a self, memory: &'a GuestMemory, icm: &'a Icm) -> Translator<'a> {
        Translator {
            memory,
            icm,
            regions: self,
        }
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn list(&self) -> impl Iterator<Item = RegionInfo> {
        self.table.iter().map(Region::info)
    }

    pub fn get(&self, key: MemoryKey) -> Option<RegionInfo> {
        self.table.get(key_number(key)).map(Region::info)
    }

    pub fn icm_range(&self) -> Range<u64> {
        self.table.icm_range()
    }

    pub(super) fn create(
        &mut self,
        memory: &GuestMemory,
        icm: &Icm,
        command: &Command,
    ) -> Result<(), Refusal> {
        let context: RegionContext = command.mailbox(memory)?;
        let flags = context.flags;
        Status::BadIndex.unless(
            self.table.index(context.key.get()) == command.input_modifier,
            "the key does not name this entry",
        )?;
        Status::BadParameter.unless(flags.region(), "memory windows are not modelled")?;
        Status::BadParameter.unless(
            context.log_page_size.get() <= LOG_MAX_PAGE - LOG_BASE_PAGE,
            "the page size is too large",
        )?;
        let last = context
            .start
            .get()
            .checked_add(context.length.get().saturating_sub(1));
        Status::BadSegment.unless(last.is_some(), "the region runs off the address space")?;
        let aligned = context.translations.get().is_multiple_of(TRANSLATION_SIZE);
        Status::BadParameter.unless(
            flags.physical() || aligned,
            "the translation table is not aligned",
        )?;
        let mut access = Access::empty();
        access.set(Access::LOCAL_WRITE, flags.local_write());
        access.set(Access::REMOTE_READ, flags.remote_read());
        access.set(Access::REMOTE_WRITE, flags.remote_write());
        access.set(Access::REMOTE_ATOMIC, flags.remote_atomic());
        self.table
            .insert(icm, context.key, Region { context, access })
    }

    pub(super) fn destroy(
        &mut self,
        memory: &GuestMemory,
        command: &Command,
    ) -> Result<(), Refusal> {
        let region = self
            .table
            .remove(self.table.number_at(command.input_modifier)?)?;
        command.reply_if_wanted(memory, &region.context)
    }
}

/// Everything that it takes to get from a key and an address to guest memory.
#[derive(Clone, Copy)]
pub struct Translator<'a> {
    pub memory: &'a GuestMemory,
    pub icm: &'a Icm,
    pub regions: &'a Regions,
}

impl<'a> Translator<'a> {
    pub fn domain(self, pd: Pd) -> Domain<'a> {
        Domain {
            translator: self,
            pd,
        }
    }
}

/// The regions of one protection domain.
pub struct Domain<'a> {
    translator: Translator<'a>,
    pd: Pd,
}

impl Domain<'_> {
    #[inline]
    fn region(
        &self,
        start: Location,
        length: u64,
        access: Access,
    ) -> Result<&RegionContext, Fault> {
        let region = self
            .translator
            .regions
            .table
            .get(key_number(start.key))
            .ok_or(Fault)?;
        let context = &region.context;
        let end = start
            .address
            .checked_sub(context.start.get())
            .and_then(|offset| offset.checked_add(length));
        let permitted = Pd(context.pd.get()) == self.pd && region.access.contains(access);
        if permitted && end.is_some_and(|end| end <= context.length.get()) {
            Ok(context)
        } else {
            Err(Fault)
        }
    }

    /// Visits each run of guest memory behind a range, with its share of the range.
    #[inline]
    fn for_each_run(
        &self,
        start: Location,
        length: usize,
        access: Access,
        mut visit: impl FnMut(GuestAddress, Range<usize>) -> Result<(), softhca_pci::DmaError>,
    ) -> Result<(), Fault> {
        let context = self.region(start, length as u64, access)?;
        if context.flags.physical() {
            return visit(GuestAddress(start.address), 0..length).map_err(|_| Fault);
        }
        let Translator { memory, icm, .. } = self.translator;
        let shift = context.log_page_size.get() + LOG_BASE_PAGE;
        let within_page = (1 << shift) - 1;
        let mut done = 0;
        while done < length {
            let address = start.address + done as u64;
            let page = (address >> shift) - (context.start.get() >> shift);
            let entry = context
                .translations
                .get()
                .checked_add(page * TRANSLATION_SIZE)
                .and_then(|at| icm.locate(at));
            let entry = u64::from_be(memory.get(entry.ok_or(Fault)?).map_err(|_| Fault)?);
            if entry & TRANSLATION_PRESENT == 0 {
                return Err(Fault);
            }
            let size = (length - done).min((within_page - (address & within_page)) as usize + 1);
            visit(
                GuestAddress((entry & !within_page) | (address & within_page)),
                done..done + size,
            )
            .map_err(|_| Fault)?;
            done += size;
        }
        Ok(())
    }
}

impl Domain<'_> {
    /// Where one byte is in guest memory.
    pub fn translate(&self, at: Location) -> Option<GuestAddress> {
        let mut found = None;
        let note = |address, _| {
            found = Some(address);
            Ok(())
        };
        self.for_each_run(at, 1, Access::empty(), note)
            .ok()
            .and(found)
    }
}

impl Memory for Domain<'_> {
    fn check(&self, start: Location, length: u32, access: Access) -> Result<(), Fault> {
        self.region(start, length.into(), access).map(drop)
    }

    fn read(&self, start: Location, access: Access, data: &mut [u8]) -> Result<(), Fault> {
        self.for_each_run(start, data.len(), access, |address, part| {
            self.translator.memory.read(address, &mut data[part])
        })
    }

    fn write(&self, start: Location, access: Access, data: &[u8]) -> Result<(), Fault> {
        fence(Ordering::Release);
        self.for_each_run(start, data.len(), access, |address, part| {
            self.translator.memory.write(address, &data[part])
        })
    }

    fn update(&self, at: Location, change: &dyn Fn(u64) -> u64) -> Result<u64, Fault> {
        let mut original = 0;
        self.for_each_run(at, size_of::<u64>(), Access::REMOTE_ATOMIC, |address, _| {
            self.translator
                .memory
                .update(address, change)
                .map(|found| original = found)
        })?;
        Ok(original)
    }
}

/// A queue's buffer: a power of two of equal entries, in a memory region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ring {
    pub start: Location,
    pub pd: Pd,
    pub log_entries: u8,
    pub stride: u32,
}

impl Ring {
    pub fn entries(&self) -> u32 {
        1 << self.log_entries
    }

    /// The entry that a free-running counter names.
    #[inline]
    pub fn entry(&self, counter: u32) -> Location {
        self.start.offset(counter % self.entries() * self.stride)
    }

    /// Refuses a ring that is too long, or that its region does not cover with `access`.
    pub(super) fn checked(
        self,
        translator: Translator<'_>,
        log_max: u8,
        access: Access,
    ) -> Result<Self, Refusal> {
        Status::ExceedsLimit.unless(
            self.log_entries <= log_max,
            "the queue is larger than QUERY_DEV_LIM allows",
        )?;
        let covered = translator
            .domain(self.pd)
            .check(self.start, self.entries() * self.stride, access)
            .is_ok();
        Status::BadParameter.unless(
            covered,
            "the queue's key does not cover its buffer, in its protection domain",
        )?;
        Ok(self)
    }
}

impl fmt::Display for RegionContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "key:{} pd:{} start:{:#x} length:{:#x} flags:{:#x} log_page_size:{} translations:{:#x}",
            self.key(),
            self.pd,
            self.start.get(),
            self.length.get(),
            self.flags.into_bits().get(),
            self.log_page_size,
            self.translations.get()
        )
    }
}
