//! The choice of LIDs.

use rustc_hash::FxHashMap;
use softhca_wire::{Guid, Lid};

use crate::PortNumber;
use crate::switch::{Switch, UNICAST_LIDS};

/// Who last had each LID. A card that comes back gets its own again, and stray packets for a card
/// that has left reach nobody.
#[derive(Default)]
pub(super) struct Lids {
    owners: FxHashMap<Lid, Guid>,
    lids: FxHashMap<Guid, Lid>,
}

impl Lids {
    /// Picks the LID of the card on `port`, which now has `current`.
    pub fn choose(&mut self, switch: &Switch, port: PortNumber, current: Lid) -> Lid {
        let guid = switch.guid(port);
        let is_free = |lid: &Lid| {
            let user = switch.tables.route(*lid).filter(|&user| user != port);
            lid.is_unicast()
                && *lid != switch.own().lid()
                && !user.is_some_and(|user| switch.is_linked(user))
        };
        let from = |first: u16| (first..UNICAST_LIDS).map(Lid);
        // The switch is LID 1, so in a new subnet the card on port N is LID N + 1.
        let unused = from(u16::from(port.0) + 1).filter(|lid| !self.owners.contains_key(lid));
        let candidates = [current].into_iter().chain(self.lids.get(&guid).copied());
        let lid = candidates
            .chain(unused)
            .chain(from(1))
            .find(is_free)
            .unwrap_or(current);
        if let Some(old) = self.lids.insert(guid, lid) {
            self.owners.remove(&old);
        }
        if let Some(evicted) = self.owners.insert(lid, guid) {
            self.lids.remove(&evicted);
        }
        lid
    }
}
