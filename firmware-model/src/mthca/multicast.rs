//! The multicast group table (MGM): hash chains that the driver keeps, and the card follows.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter::successors;
use std::ops::Range;

use softhca_pci::GuestMemory;
use softhca_wire::{Gid, Qpn, big_endian_bits, layout};
use zerocopy::FromZeros;
use zerocopy::big_endian::U32;

use super::limits::LOG_MAX_GROUPS;
use super::{Command, Icm, Refusal, Status};

/// A longer chain is a loop: the hash spreads any real set of groups far better.
const MAX_CHAIN: usize = 256;

big_endian_bits! { u32 as U32;
    pub struct Link {
        /// Zero ends the chain.
        #[bits(26)]
        index: u32,
        #[bits(6)]
        __: u8,
    }

    pub struct Member {
        valid: bool,
        #[bits(7)]
        __: u8,
        #[bits(24)]
        qpn: u32,
    }
}

layout! {
    pub struct Group {
        next: Link,
        _0x04: [U32; 3],
        gid: [u8; 16],
        members: [Member; 56],
    }
}

#[derive(Default)]
pub struct Groups {
    entries: Vec<Option<Box<Group>>>,
    icm_base: u64,
    hash_size: u16,
}

impl Groups {
    pub(super) fn new(
        icm_base: u64,
        log_entries: u8,
        log_entry_size: u16,
        hash_size: u16,
    ) -> Result<Self, Refusal> {
        Status::ExceedsLimit.unless(
            log_entries <= LOG_MAX_GROUPS,
            "more multicast groups than QUERY_DEV_LIM allows",
        )?;
        let sound = u32::from(log_entry_size) == size_of::<Group>().ilog2()
            && (1..=1 << log_entries).contains(&u32::from(hash_size));
        Status::BadParameter.unless(
            sound,
            "the multicast table's entry size or hash size is not supported",
        )?;
        Ok(Self {
            entries: vec![None; 1 << log_entries],
            icm_base,
            hash_size,
        })
    }

    pub fn icm_range(&self) -> Range<u64> {
        self.icm_base
            ..self
                .icm_base
                .saturating_add((self.entries.len() * size_of::<Group>()) as u64)
    }

    fn bucket(&self, gid: Gid) -> usize {
        let mut hasher = DefaultHasher::new();
        gid.hash(&mut hasher);
        hasher
            .finish()
            .checked_rem(self.hash_size.into())
            .unwrap_or(0) as usize
    }

    pub(super) fn hash(&self, memory: &GuestMemory, command: &Command) -> Result<u64, Refusal> {
        Ok(self.bucket(Gid(command.mailbox(memory)?)) as u64)
    }

    fn named(&mut self, command: &Command) -> Result<&mut Option<Box<Group>>, Refusal> {
        self.entries
            .get_mut(command.input_modifier as usize)
            .ok_or(Status::BadIndex.because("the index is past the table's end"))
    }

    pub(super) fn read(&mut self, memory: &GuestMemory, command: &Command) -> Result<(), Refusal> {
        command.reply(
            memory,
            self.named(command)?
                .as_deref()
                .unwrap_or(&Group::new_zeroed()),
        )
    }

    pub(super) fn write(
        &mut self,
        memory: &GuestMemory,
        icm: &Icm,
        command: &Command,
    ) -> Result<(), Refusal> {
        let place = self
            .icm_base
            .wrapping_add(u64::from(command.input_modifier) * size_of::<Group>() as u64);
        let slot = self.named(command)?;
        Status::BadResource.unless(icm.locate(place).is_some(), "the entry's ICM is not mapped")?;
        *slot = Some(Box::new(command.mailbox(memory)?));
        Ok(())
    }

    /// The queue pairs attached to a group.
    pub fn members(&self, gid: Gid) -> impl Iterator<Item = Qpn> + use<> {
        let entry = |index: usize| self.entries.get(index)?.as_deref();
        let chain = successors(entry(self.bucket(gid)), |group| match group.next.index() {
            0 => None,
            next => entry(next as usize),
        });
        let group = chain.take(MAX_CHAIN).find(|group| group.gid == gid.0);
        group.map(Group::members).into_iter().flatten()
    }
}

impl Group {
    fn members(&self) -> impl Iterator<Item = Qpn> + use<> {
        self.members
            .into_iter()
            .take_while(Member::valid)
            .map(|member| Qpn::new(member.qpn()))
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "gid:{} next:{} qps:{:?}",
            Gid(self.gid),
            self.next.index(),
            Vec::from_iter(self.members())
        )
    }
}
