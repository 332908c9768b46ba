//! The forwarding tables, which note whose entries change.

use std::collections::BTreeSet;

use softhca_wire::mad::SmpData;
use softhca_wire::{Gid, Lid};
use zerocopy::FromZeros;

use crate::cable::GroupEntry;
use crate::{PortNumber, PortSet};

pub(crate) const UNICAST_LIDS: u16 = Lid::FIRST_MULTICAST.0;
pub(crate) const MULTICAST_LIDS: u16 = 1024;
pub(super) const ROUTES_PER_BLOCK: u16 = 64;

pub(crate) struct Tables {
    linear: Vec<PortNumber>,
    /// No LID above this is forwarded.
    top: Lid,
    /// The inverse of `linear`.
    lids: Vec<BTreeSet<Lid>>,
    groups: Vec<GroupEntry>,
    pub changed_ports: PortSet,
    pub changed_groups: BTreeSet<Lid>,
}

impl Tables {
    pub fn new() -> Self {
        let group = |index: u16| GroupEntry {
            lid: (Lid::FIRST_MULTICAST.0 + index).into(),
            ..GroupEntry::new_zeroed()
        };
        Self {
            linear: vec![PortNumber::NONE; UNICAST_LIDS.into()],
            top: Lid::UNASSIGNED,
            lids: vec![BTreeSet::new(); PortNumber::NONE.index()],
            groups: (0..MULTICAST_LIDS).map(group).collect(),
            changed_ports: PortSet::default(),
            changed_groups: BTreeSet::new(),
        }
    }

    pub fn top(&self) -> Lid {
        self.top
    }

    pub fn set_top(&mut self, top: Lid) {
        let (low, high) = (self.top.min(top), self.top.max(top));
        self.top = top;
        for lid in low.0..=high.0 {
            self.changed_ports.set(self.stored(Lid(lid)), true);
        }
    }

    /// The table's entry, even above the top.
    fn stored(&self, lid: Lid) -> PortNumber {
        *self
            .linear
            .get(usize::from(lid.0))
            .unwrap_or(&PortNumber::NONE)
    }

    /// One of the linear table's blocks.
    pub fn linear_block(&self, block: u16) -> SmpData {
        std::array::from_fn(|index| self.stored(Lid(block * ROUTES_PER_BLOCK + index as u16)).0)
    }

    pub fn route(&self, lid: Lid) -> Option<PortNumber> {
        Some(self.stored(lid)).filter(|&port| lid <= self.top && port != PortNumber::NONE)
    }

    pub fn set_route(&mut self, lid: Lid, port: PortNumber) {
        if !lid.is_unicast() {
            return;
        }
        let old = std::mem::replace(&mut self.linear[usize::from(lid.0)], port);
        if let Some(lids) = self.lids.get_mut(old.index()) {
            lids.remove(&lid);
        }
        if let Some(lids) = self.lids.get_mut(port.index()) {
            lids.insert(lid);
        }
        self.changed_ports.set(old, true);
        self.changed_ports.set(port, true);
    }

    /// Makes `lids` the only ones that lead to `port`, and raises the top to cover them.
    pub fn assign(&mut self, port: PortNumber, lids: impl IntoIterator<Item = Lid>) {
        for old in self.lids[port.index()].clone() {
            self.set_route(old, PortNumber::NONE);
        }
        for lid in lids.into_iter().filter(|lid| lid.is_unicast()) {
            self.set_route(lid, port);
            self.set_top(self.top.max(lid));
        }
    }

    /// The LIDs that lead to `port`, lowest first.
    pub fn lids(&self, port: PortNumber) -> impl Iterator<Item = Lid> {
        self.lids[port.index()].range(..=self.top).copied()
    }

    pub fn group(&self, lid: Lid) -> Option<&GroupEntry> {
        self.groups
            .get(usize::from(lid.0.checked_sub(Lid::FIRST_MULTICAST.0)?))
    }

    pub fn groups(&self) -> impl Iterator<Item = &GroupEntry> {
        self.groups.iter().filter(|group| !group.ports.is_empty())
    }

    pub fn set_members(&mut self, lid: Lid, ports: PortSet) {
        self.change_group(lid, |group| {
            group.ports = ports;
            if ports.is_empty() {
                group.gid.zero();
            }
        });
    }

    /// Notes which group uses a LID. Forwarding does not depend on it.
    pub fn name_group(&mut self, lid: Lid, gid: Gid) {
        self.change_group(lid, |group| {
            if !group.ports.is_empty() {
                group.gid = gid.0;
            }
        });
    }

    pub fn clear_groups(&mut self) {
        for index in 0..MULTICAST_LIDS {
            self.set_members(Lid(Lid::FIRST_MULTICAST.0 + index), PortSet::default());
        }
    }

    fn change_group(&mut self, lid: Lid, change: impl FnOnce(&mut GroupEntry)) {
        let index = lid.0.checked_sub(Lid::FIRST_MULTICAST.0);
        if let Some(group) = index.and_then(|index| self.groups.get_mut(usize::from(index))) {
            let before = *group;
            change(group);
            if *group != before {
                self.changed_groups.insert(lid);
            }
        }
    }
}
