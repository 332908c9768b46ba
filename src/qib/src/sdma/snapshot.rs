//! A raw copy of the engine and its queue, quick to take while the card waits.

use softhca_pci::{DmaError, GuestAddress, GuestMemory};
use softhca_wire::Lid;

use super::descriptor::{Descriptor, Ring};
use super::error::Fault;
use super::{Sdma, State};
use crate::chip::Chip;
use crate::registers::Register;

/// The bytes of a send buffer that can be PBC and headers.
const LEAD: usize = 96;

/// A descriptor, with as much of its data as may be headers.
#[derive(Clone, Copy)]
pub struct Entry {
    pub index: u16,
    pub descriptor: Descriptor,
    lead: [u8; LEAD],
    lead_length: usize,
}

fn lead_length(descriptor: Descriptor) -> usize {
    descriptor
        .length()
        .min(LEAD.saturating_sub(descriptor.offset()))
}

impl Entry {
    pub fn new(index: u16, descriptor: Descriptor, data: &[u8]) -> Self {
        let lead_length = lead_length(descriptor).min(data.len());
        let mut lead = [0; LEAD];
        lead[..lead_length].copy_from_slice(&data[..lead_length]);
        Self {
            index,
            descriptor,
            lead,
            lead_length,
        }
    }

    pub fn read(memory: &GuestMemory, ring: Ring, index: u16) -> Result<Self, DmaError> {
        let descriptor = ring.fetch(memory, index)?;
        let data = &mut [0; LEAD][..lead_length(descriptor)];
        let read = memory.read(GuestAddress(descriptor.address()), data);
        Ok(Self::new(index, descriptor, read.map_or(&[], |()| data)))
    }

    pub fn lead(&self) -> &[u8] {
        &self.lead[..self.lead_length]
    }
}

pub struct Snapshot {
    pub state: State,
    pub paused: bool,
    pub fault: Option<Fault>,
    pub blocked_on: Option<Lid>,
    /// Under the labels of the driver's dump, in its order.
    pub registers: Vec<(&'static str, Vec<u64>)>,
    pub ring: Ring,
    pub head: u16,
    pub generation: u8,
    /// The first index and the bytes of the packet that the head stands within.
    pub begun: Option<(u16, Vec<u8>)>,
    pub entries: Vec<Entry>,
    /// Why `entries` ends before the tail.
    pub unreadable: Option<DmaError>,
}

impl Sdma {
    pub(super) fn snapshot(&self, chip: &Chip, memory: &GuestMemory) -> Snapshot {
        let ring = Ring::of(chip);
        let indices = std::iter::successors(Some(self.head), |index| Some(ring.after(*index)));
        let mut entries = Vec::new();
        let unreadable = indices
            .take(ring.outstanding(self.head).unwrap_or(0).into())
            .try_for_each(|index| Entry::read(memory, ring, index).map(|entry| entries.push(entry)))
            .err();
        let begun = self.assembly.begun();
        Snapshot {
            state: self.state(chip),
            paused: self.probe.paused,
            fault: self.fault.clone(),
            blocked_on: self.blocked_on.map(|envelope| envelope.dlid),
            registers: self.registers(chip),
            ring,
            head: self.head,
            generation: self.generation,
            begun: begun.map(|(first, bytes)| (first, bytes.to_vec())),
            entries,
            unreadable,
        }
    }

    fn registers(&self, chip: &Chip) -> Vec<(&'static str, Vec<u64>)> {
        let one = |register: Register| vec![chip.registers[register]];
        let masks = (0..3).map(|word| chip.registers[(Register::SendDmaBufMask, word)]);
        vec![
            ("senddmastatus", vec![self.status_register()]),
            ("sendctrl", one(Register::PortSendCtrl)),
            ("senddmabase", one(Register::SendDmaBase)),
            ("senddmabufmask", masks.collect()),
            ("senddmatail", one(Register::SendDmaTail)),
            ("senddmahead", vec![self.head_register()]),
            ("senddmaheadaddr", one(Register::SendDmaHeadAddr)),
            ("senddmalengen", one(Register::SendDmaLenGen)),
            ("senddmadesccnt", one(Register::SendDmaDescCnt)),
            ("senddmaidlecnt", one(Register::SendDmaIdleCnt)),
            // Spelled as the driver spells it, so that the two dumps can be compared with diff.
            ("senddmapriorityhld", one(Register::SendDmaPriorityThld)),
            ("senddmareloadcnt", one(Register::SendDmaReloadCnt)),
        ]
    }
}
