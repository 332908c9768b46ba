//! A table of contexts, indexed by the low bits of their numbers.

use std::ops::Range;

use super::limits::TableLimits;
use super::{Icm, Refusal, Status};

/// Numbers carry generation bits above the index. An entry answers only to its whole number.
pub struct Table<T> {
    slots: Vec<Option<Box<(u32, T)>>>,
    size: u32,
    limits: TableLimits,
    icm_base: u64,
    len: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            size: 0,
            limits: TableLimits::default(),
            icm_base: 0,
            len: 0,
        }
    }
}

impl<T> Table<T> {
    pub(super) fn new(icm_base: u64, log_size: u8, limits: TableLimits) -> Result<Self, Refusal> {
        Status::ExceedsLimit.unless(
            log_size <= limits.log_max,
            "a table is larger than QUERY_DEV_LIM allows",
        )?;
        Ok(Self {
            size: 1 << log_size,
            limits,
            icm_base,
            ..Self::default()
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn index(&self, number: u32) -> u32 {
        number & self.size.wrapping_sub(1)
    }

    /// The number of the entry at an index.
    pub(super) fn number_at(&self, index: u32) -> Result<u32, Refusal> {
        Status::BadIndex.unless(index < self.size, "the index is past the table's end")?;
        self.slots
            .get(index as usize)
            .and_then(Option::as_deref)
            .map(|(number, _)| *number)
            .ok_or(Self::absent())
    }

    #[inline]
    pub fn get(&self, number: impl Into<u32>) -> Option<&T> {
        let number = number.into();
        let (owner, entry) = self.slots.get(self.index(number) as usize)?.as_deref()?;
        (*owner == number).then_some(entry)
    }

    #[inline]
    pub fn get_mut(&mut self, number: impl Into<u32>) -> Option<&mut T> {
        let number = number.into();
        let index = self.index(number);
        let (owner, entry) = self.slots.get_mut(index as usize)?.as_deref_mut()?;
        (*owner == number).then_some(entry)
    }

    /// Every entry, in the order of their indexes.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten().map(|slot| &slot.1)
    }

    /// The part of ICM that the driver has set aside for the contexts.
    pub fn icm_range(&self) -> Range<u64> {
        self.icm_base
            ..self
                .icm_base
                .saturating_add(u64::from(self.size) * u64::from(self.limits.entry_size))
    }

    pub(super) fn has_context_in(&self, icm: &Range<u64>) -> bool {
        let index = |address: u64| {
            (address.saturating_sub(self.icm_base) / u64::from(self.limits.entry_size.max(1)))
                as usize
        };
        self.slots
            .iter()
            .take(index(icm.end))
            .skip(index(icm.start))
            .any(Option::is_some)
    }

    fn absent() -> Refusal {
        Status::BadResourceState.because("the card does not own that context")
    }

    /// An entry that a command names.
    pub(super) fn named(&mut self, number: impl Into<u32>) -> Result<&mut T, Refusal> {
        self.get_mut(number).ok_or(Self::absent())
    }

    pub(super) fn insert(
        &mut self,
        icm: &Icm,
        number: impl Into<u32>,
        entry: T,
    ) -> Result<(), Refusal> {
        let number = number.into();
        let index = self.index(number);
        Status::BadResource.unless(
            index >= 1 << self.limits.log_reserved,
            "the firmware reserves that context",
        )?;
        let place = self
            .icm_base
            .wrapping_add(u64::from(index) * u64::from(self.limits.entry_size));
        Status::BadResource.unless(
            icm.locate(place).is_some(),
            "the context's ICM is not mapped",
        )?;
        if self.slots.len() <= index as usize {
            self.slots.resize_with(index as usize + 1, || None);
        }
        let slot = &mut self.slots[index as usize];
        Status::BadResourceState.unless(slot.is_none(), "the card already owns that context")?;
        *slot = Some(Box::new((number, entry)));
        self.len += 1;
        Ok(())
    }

    pub(super) fn remove(&mut self, number: impl Into<u32>) -> Result<T, Refusal> {
        let number = number.into();
        let index = self.index(number);
        let slot = self
            .slots
            .get_mut(index as usize)
            .and_then(|slot| slot.take_if(|slot| slot.0 == number));
        let (_, entry) = *slot.ok_or(Self::absent())?;
        self.len -= 1;
        Ok(entry)
    }
}

/// Declares the number of a kind of context.
macro_rules! context_number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub u32);

        impl From<$name> for u32 {
            fn from(number: $name) -> u32 {
                number.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{:#08x}", self.0)
            }
        }
    };
}
pub(super) use context_number;
