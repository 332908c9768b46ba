//! What users ask of the built-in manager.

use softhca_wire::mad::PkeyBlock;
use softhca_wire::{Gid, Pkey, layout};
use zerocopy::FromZeros;
use zerocopy::big_endian::{U16, U64};

use crate::cable::pkey_block;

softhca_wire::big_endian_bits! { u16 as U16;
    pub struct Choices {
        #[bits(15)]
        __: u16,
        unmanaged: bool,
    }
}

layout! {
    /// One card's wishes for its subnet. The subnet grants those of every card that has been in it.
    pub struct Settings {
        prefix: U64,
        partitions: PkeyBlock,
        choices: Choices,
    }
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("a subnet has room for {} partitions besides the default one", Settings::PARTITIONS - 1)]
pub struct TooManyPartitions;

impl Default for Settings {
    fn default() -> Self {
        Self {
            prefix: Gid::DEFAULT_PREFIX.into(),
            partitions: pkey_block(&[Pkey::DEFAULT]),
            ..Self::new_zeroed()
        }
    }
}

impl Settings {
    pub const PARTITIONS: usize = size_of::<PkeyBlock>() / size_of::<U16>();

    pub fn prefix(&self) -> u64 {
        self.prefix.get()
    }

    pub fn set_prefix(&mut self, prefix: u64) {
        self.prefix.set(prefix);
    }

    /// Whether the built-in manager runs while no other does.
    pub fn is_managed(&self) -> bool {
        !self.choices.unmanaged()
    }

    pub fn set_managed(&mut self, managed: bool) {
        self.choices.set_unmanaged(!managed);
    }

    /// Every port is a full member of these. The default partition comes first.
    pub fn partitions(&self) -> impl Iterator<Item = Pkey> + use<> {
        let keys = self.partitions.into_iter().map(|key| Pkey(key.get()));
        keys.filter(|key| key.partition() != 0)
    }

    /// Adds the partition that `pkey` names, whatever its membership bit.
    pub fn add_partition(&mut self, pkey: Pkey) -> Result<(), TooManyPartitions> {
        let full = U16::new(pkey.full().0);
        if pkey.partition() != 0 && !self.partitions.contains(&full) {
            let free = self.partitions.iter_mut().find(|key| **key == 0);
            *free.ok_or(TooManyPartitions)? = full;
        }
        Ok(())
    }

    /// Adds another card's wishes. Of two prefixes other than the default, the earlier stays.
    pub(crate) fn merge(&mut self, other: &Self) -> Result<(), TooManyPartitions> {
        if self.prefix() == Gid::DEFAULT_PREFIX {
            self.prefix = other.prefix;
        }
        self.set_managed(self.is_managed() && other.is_managed());
        other
            .partitions()
            .try_for_each(|pkey| self.add_partition(pkey))
    }
}
