//! InfiniHost context memory: a virtual space that the driver backs with guest pages.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::Range;

use softhca_pci::{GuestAddress, GuestMemory};
use softhca_wire::{big_endian_bits, layout};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromZeros, IntoBytes};

use super::limits::{MAX_ICM, UAR_SPACE};
use super::{Command, Refusal, Status};

const LOG_PAGE: u8 = 12;
pub(super) const PAGE: u64 = 1 << LOG_PAGE;
/// A mailbox holds this many chunks.
const MAX_CHUNKS: usize = 256;
/// Chunks of up to 4 MiB, which keeps one command's work small.
const LOG_MAX_CHUNK_PAGES: u16 = 10;
/// The pages that the firmware asks for to describe any ICM.
const AUXILIARY_PAGES: u64 = 4;
const RECORD_SIZE: u64 = 8;

big_endian_bits! { u64 as U64;
    pub struct ChunkAddress {
        #[bits(52)]
        page: u64,
        #[bits(12)]
        log_pages: u16,
    }
}

layout! {
    /// An entry of the MAP_FA, MAP_ICM_AUX and MAP_ICM mailboxes.
    pub struct Chunk {
        icm_address: U64,
        guest: ChunkAddress,
    }
}

pub(super) fn chunks(memory: &GuestMemory, command: &Command) -> Result<Vec<Chunk>, Refusal> {
    let count = command.input_modifier as usize;
    Status::BadParameter.unless(count <= MAX_CHUNKS, "more chunks than a mailbox holds")?;
    let mut chunks = vec![Chunk::new_zeroed(); count];
    memory.read(GuestAddress(command.input), chunks.as_mut_bytes())?;
    let sound = |chunk: &Chunk| {
        chunk.guest.log_pages() <= LOG_MAX_CHUNK_PAGES
            && chunk
                .guest
                .page()
                .is_multiple_of(1 << chunk.guest.log_pages())
    };
    Status::BadParameter.unless(
        chunks.iter().all(sound),
        "a chunk is too large, or not aligned to its size",
    )?;
    Ok(chunks)
}

/// The pages that a mapping command lends.
pub(super) fn count_pages(memory: &GuestMemory, command: &Command) -> Result<u64, Refusal> {
    Ok(chunks(memory, command)?
        .iter()
        .map(|chunk| 1 << chunk.guest.log_pages())
        .sum())
}

/// The index of a user access region: a page of doorbells and the doorbell records that go with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uar(pub u32);

/// The ICM address of a doorbell record: a counter that software advances without a trap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record(u64);

/// How INIT_HCA laid out the user access regions.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct UarLayout {
    pub records_base: u64,
    /// The pages of records for each region.
    pub log_record_pages: u8,
    /// The size of a doorbell page, in 4 KiB.
    pub log_page_size: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub address: u64,
    pub guest: GuestAddress,
    pub length: u64,
}

#[derive(Default)]
pub struct Icm {
    /// The guest address of each page, with the lowest bit set so that an unmapped page is all zeros.
    pages: Vec<Option<NonZeroU64>>,
    auxiliary_pages: u64,
    uars: UarLayout,
}

impl Icm {
    /// Returns the auxiliary pages that the driver must map.
    pub(super) fn set_size(&mut self, size: u64) -> Result<u64, Refusal> {
        Status::ExceedsLimit.unless(size <= MAX_ICM, "more ICM than QUERY_DEV_LIM allows")?;
        Status::BadSystemState.unless(self.auxiliary_pages == 0, "ICM is in use")?;
        self.pages = vec![None; size.div_ceil(PAGE) as usize];
        Ok(AUXILIARY_PAGES)
    }

    pub(super) fn map_auxiliary(
        &mut self,
        memory: &GuestMemory,
        command: &Command,
    ) -> Result<(), Refusal> {
        self.auxiliary_pages = self
            .auxiliary_pages
            .saturating_add(count_pages(memory, command)?);
        Ok(())
    }

    pub(super) fn unmap_auxiliary(&mut self) -> Result<(), Refusal> {
        *self = Self::default();
        Ok(())
    }

    fn span(&self, address: u64, pages: u64) -> Result<Range<usize>, Refusal> {
        let span = (address / PAGE) as usize..(address / PAGE + pages) as usize;
        let sound = address.is_multiple_of(PAGE) && span.end <= self.pages.len();
        Status::BadParameter.unless(sound, "the range is not whole pages within SET_ICM_SIZE")?;
        Ok(span)
    }

    /// Mapping a page again replaces it, as the driver does with a user's doorbell records.
    pub(super) fn map(&mut self, memory: &GuestMemory, command: &Command) -> Result<(), Refusal> {
        Status::BadSystemState.unless(
            self.auxiliary_pages >= AUXILIARY_PAGES,
            "MAP_ICM_AUX must come first",
        )?;
        let chunks = chunks(memory, command)?;
        let spans = chunks
            .iter()
            .map(|chunk| self.span(chunk.icm_address.get(), 1 << chunk.guest.log_pages()));
        for (span, chunk) in spans
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .zip(chunks)
        {
            for (slot, page) in self.pages[span].iter_mut().zip(chunk.guest.page()..) {
                *slot = Some(NonZeroU64::MIN | (page << LOG_PAGE));
            }
        }
        Ok(())
    }

    pub(super) fn unmap(&mut self, command: &Command) -> Result<(), Refusal> {
        let span = self.span(command.input, command.input_modifier.into())?;
        self.pages[span].fill(None);
        Ok(())
    }

    /// Where an ICM address is in guest memory.
    #[inline]
    pub fn locate(&self, address: u64) -> Option<GuestAddress> {
        let page = (*self.pages.get((address / PAGE) as usize)?)?;
        Some(GuestAddress((page.get() & !(PAGE - 1)) | (address % PAGE)))
    }

    /// The mapped ranges, each contiguous in ICM and in guest memory.
    pub fn extents(&self) -> Vec<Extent> {
        let mut extents: Vec<Extent> = Vec::new();
        for address in (0..self.pages.len() as u64).map(|page| page * PAGE) {
            match (self.locate(address), extents.last_mut()) {
                (Some(guest), Some(last))
                    if last.address + last.length == address
                        && last.guest.0.wrapping_add(last.length) == guest.0 =>
                {
                    last.length += PAGE
                }
                (Some(guest), _) => extents.push(Extent {
                    address,
                    guest,
                    length: PAGE,
                }),
                (None, _) => {}
            }
        }
        extents
    }

    /// The part of ICM that holds doorbell records.
    pub fn records(&self) -> Range<u64> {
        let regions = u64::from(self.split_doorbell(UAR_SPACE).0.0);
        self.uars.records_base
            ..self.uars.records_base + regions * (PAGE << self.uars.log_record_pages)
    }

    pub(super) fn set_uar_layout(&mut self, layout: UarLayout) -> Result<(), Refusal> {
        let sound = layout.log_record_pages <= 16
            && layout.log_page_size <= 8
            && layout.records_base <= MAX_ICM;
        Status::BadParameter.unless(sound, "the user access regions are too large")?;
        self.uars = layout;
        Ok(())
    }

    /// Splits an offset in BAR 2 into a region and an offset in its page.
    pub fn split_doorbell(&self, offset: u64) -> (Uar, u64) {
        let page = PAGE << self.uars.log_page_size;
        (Uar((offset / page) as u32), offset % page)
    }

    pub(super) fn record(&self, uar: Uar, index: U32) -> Result<Record, Refusal> {
        let (size, offset) = (
            PAGE << self.uars.log_record_pages,
            u64::from(index.get()) * RECORD_SIZE,
        );
        let within = uar.0 < self.split_doorbell(UAR_SPACE).0.0 && offset < size;
        Status::BadParameter.unless(
            within,
            "the user access region or its doorbell record is out of range",
        )?;
        let record = Record(self.uars.records_base + u64::from(uar.0) * size + offset);
        Status::BadResource.unless(
            self.locate(record.0).is_some(),
            "the doorbell record's ICM is not mapped",
        )?;
        Ok(record)
    }

    /// A record's counter, unless its page is gone.
    #[inline]
    pub fn read_record(&self, memory: &GuestMemory, record: Record) -> Option<u32> {
        memory
            .get::<u32>(self.locate(record.0)?)
            .ok()
            .map(u32::from_be)
    }
}

impl fmt::Display for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:#x}->{:#x}+{}p",
            self.icm_address.get(),
            self.guest.page() << LOG_PAGE,
            1u32 << self.guest.log_pages()
        )
    }
}
