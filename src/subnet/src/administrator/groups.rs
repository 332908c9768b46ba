//! Multicast groups and their members.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

use softhca_wire::mad::{
    self, JoinState, MemberComponents as Given, MemberRecord, Membership, Record, SaMad, Selected,
    Status,
};
use softhca_wire::{Gid, Lid, Mtu, Pkey, Qkey};
use zerocopy::FromZeros;

use super::selectors::Demand;
use super::transfers::Table;
use crate::PortNumber;
use crate::switch::{MULTICAST_LIDS, Switch};

/// What IPoIB expects of a partition's broadcast group (RFC 4391).
const BROADCAST_QKEY: Qkey = Qkey(0x0b1b);
const BROADCAST_MTU: Mtu = Mtu::B2048;
const IPV4_SIGNATURE: u16 = 0x401b;
/// Marks a GID that the administrator chose.
const ALLOCATED_SIGNATURE: u16 = 0xa01b;
/// A transient multicast address of link-local scope.
const LINK_LOCAL: u16 = 0xff12;
const SCOPE_BITS: u8 = 0xf;

/// Such members keep a group alive, and may create it.
const FOUNDERS: JoinState = JoinState::FULL.union(JoinState::SEND_ONLY_FULL);
const RECEIVERS: JoinState = JoinState::FULL.union(JoinState::NON_MEMBER);

const TO_JOIN: Given = Given::PORT_GID.union(Given::JOIN_STATE);
const TO_CREATE: Given = Given::QKEY
    .union(Given::PKEY)
    .union(Given::SERVICE_LEVEL)
    .union(Given::FLOW_LABEL)
    .union(Given::TRAFFIC_CLASS);
/// A join that gives one of these must agree with the group.
const FIXED: Given = TO_CREATE
    .difference(Given::PKEY)
    .union(Given::MLID)
    .union(Given::HOP_LIMIT);

struct Group {
    /// Without a port's GID or join state.
    record: MemberRecord,
    members: BTreeMap<PortNumber, JoinState>,
    permanent: bool,
}

/// A request's record, and which of its fields count.
struct Request {
    record: MemberRecord,
    given: Given,
}

impl Request {
    fn new(mad: &SaMad) -> Self {
        Self {
            record: mad::read(&mad.data),
            given: Given::from_bits_retain(mad.sa.components.get()),
        }
    }

    /// A join or leave, which a port makes for itself.
    fn of_member(switch: &Switch, port: PortNumber, mad: &SaMad) -> Result<Self, Status> {
        let request = Self::new(mad);
        if !request.given.contains(TO_JOIN) {
            Err(Status::InsufficientComponents)
        } else if switch.port_of(Gid(request.record.port_gid)) != Some(port) {
            Err(Status::InvalidGid)
        } else if request.state().is_empty() {
            Err(Status::InvalidRequest)
        } else {
            Ok(request)
        }
    }

    fn state(&self) -> JoinState {
        JoinState::from_bits_retain(self.record.membership.state())
    }

    /// Of MTU, rate and lifetime.
    fn demands(&self) -> [Demand; 3] {
        let demand = |field: Selected, selector, value| {
            Demand::new(
                field,
                self.given.contains(selector),
                self.given.contains(value),
            )
        };
        [
            demand(self.record.mtu, Given::MTU_SELECTOR, Given::MTU),
            demand(self.record.rate, Given::RATE_SELECTOR, Given::RATE),
            demand(
                self.record.lifetime,
                Given::LIFETIME_SELECTOR,
                Given::LIFETIME,
            ),
        ]
    }

    /// Whether a group has what is asked for, and the same `exact` fields where they are given.
    fn fits(&self, group: &MemberRecord, exact: Given) -> bool {
        let [mtu, rate, lifetime] = self.demands();
        let partition = |record: &MemberRecord| Pkey(record.pkey.get()).partition();
        group.matches(&self.record, (self.given & exact).bits())
            && (!self.given.contains(Given::PKEY) || partition(group) == partition(&self.record))
            && mtu.accepts(group.mtu)
            && rate.accepts_rate(group.rate)
            && lifetime.accepts(group.lifetime)
    }
}

impl Group {
    fn member(&self, gid: Gid, state: JoinState) -> MemberRecord {
        MemberRecord {
            port_gid: gid.0,
            membership: self.record.membership.with_state(state.bits()),
            ..self.record
        }
    }

    fn lid(&self) -> Lid {
        Lid(self.record.mlid.get())
    }
}

#[derive(Default)]
pub(super) struct Groups {
    groups: BTreeMap<Gid, Group>,
    free: BTreeSet<Lid>,
}

impl Groups {
    /// The broadcast group of each partition.
    pub fn new(switch: &Switch) -> Self {
        let mut groups = Self {
            groups: BTreeMap::new(),
            free: (0..MULTICAST_LIDS)
                .map(|index| Lid(Lid::FIRST_MULTICAST.0 + index))
                .collect(),
        };
        for pkey in switch.settings.partitions() {
            let gid = Ipv6Addr::new(
                LINK_LOCAL,
                IPV4_SIGNATURE,
                pkey.0,
                0,
                0,
                0,
                u16::MAX,
                u16::MAX,
            );
            let record = MemberRecord {
                mgid: gid.octets(),
                qkey: BROADCAST_QKEY.0.into(),
                pkey: pkey.0.into(),
                ..MemberRecord::new_zeroed()
            };
            if let Ok(group) = groups.found(
                record,
                [Demand::NONE; 3],
                BROADCAST_MTU.min(switch.narrowest),
            ) {
                group.permanent = true;
            }
        }
        groups
    }

    /// Creates a group like `record`, and names it if that has no MGID.
    fn found(
        &mut self,
        mut record: MemberRecord,
        demands: [Demand; 3],
        limit: Mtu,
    ) -> Result<&mut Group, Status> {
        let [mtu, rate, lifetime] = demands;
        let met = mtu.mtu(limit).zip(rate.rate()).zip(lifetime.lifetime());
        ((record.mtu, record.rate), record.lifetime) = met.ok_or(Status::InvalidRequest)?;
        let lid = *self.free.first().ok_or(Status::NoResources)?;
        if record.mgid == [0; 16] {
            let pkey = record.pkey.get();
            record.mgid =
                Ipv6Addr::new(LINK_LOCAL, ALLOCATED_SIGNATURE, pkey, 0, 0, 0, 0, lid.0).octets();
        }
        if !Gid(record.mgid).is_multicast() || self.groups.contains_key(&Gid(record.mgid)) {
            return Err(Status::InvalidRequest);
        }
        self.free.remove(&lid);
        record.mlid = lid.0.into();
        record.port_gid.zero();
        record.membership = Membership::new().with_scope(record.mgid[1] & SCOPE_BITS);
        Ok(self.groups.entry(Gid(record.mgid)).or_insert(Group {
            record,
            members: BTreeMap::new(),
            permanent: false,
        }))
    }

    pub fn join(
        &mut self,
        switch: &mut Switch,
        port: PortNumber,
        mad: &SaMad,
    ) -> Result<MemberRecord, Status> {
        let mut request = Request::of_member(switch, port, mad)?;
        if !request.given.contains(Given::MGID) {
            request.record.mgid.zero();
        }
        let link = switch.port(port);
        let may_join = |record: &MemberRecord| {
            let partition = Pkey(record.pkey.get()).partition();
            partition != 0 && link.pkeys.iter().any(|pkey| pkey.partition() == partition)
        };
        let group = match self.groups.get_mut(&Gid(request.record.mgid)) {
            Some(group) => {
                let carried = group.record.mtu.value() <= link.info.mtu().into();
                let allowed =
                    carried && may_join(&group.record) && request.fits(&group.record, FIXED);
                allowed.then_some(group).ok_or(Status::InvalidRequest)?
            }
            None if !request.given.contains(TO_CREATE) => {
                return Err(Status::InsufficientComponents);
            }
            None if !request.state().intersects(FOUNDERS) || !may_join(&request.record) => {
                return Err(Status::InvalidRequest);
            }
            None => {
                // Without a demand, the MTU is one that every card can join with.
                let usual = BROADCAST_MTU.min(switch.narrowest).min(link.info.mtu());
                let [mtu, ..] = request.demands();
                let limit = if mtu.mtu(usual).is_some() {
                    usual
                } else {
                    link.info.mtu()
                };
                self.found(request.record, request.demands(), limit)?
            }
        };
        let state = group.members.entry(port).or_default();
        *state |= request.state();
        let state = *state;
        let record = group.member(Gid(request.record.port_gid), state);
        self.update(switch, Gid(record.mgid));
        Ok(record)
    }

    pub fn leave(
        &mut self,
        switch: &mut Switch,
        port: PortNumber,
        mad: &SaMad,
    ) -> Result<MemberRecord, Status> {
        let request = Request::of_member(switch, port, mad)?;
        let gid = Gid(request.record.mgid);
        let group = self.groups.get_mut(&gid).ok_or(Status::InvalidRequest)?;
        let state = group
            .members
            .get_mut(&port)
            .filter(|state| state.intersects(request.state()));
        let state = state.ok_or(Status::InvalidRequest)?;
        let left = *state & request.state();
        state.remove(left);
        if state.is_empty() {
            group.members.remove(&port);
        }
        let record = group.member(Gid(request.record.port_gid), left);
        self.update(switch, gid);
        Ok(record)
    }

    /// Takes a port out of every group.
    pub fn forget(&mut self, switch: &mut Switch, port: PortNumber) {
        let groups = self.groups.iter_mut();
        let left = groups.filter_map(|(gid, group)| group.members.remove(&port).map(|_| *gid));
        for gid in left.collect::<Vec<_>>() {
            self.update(switch, gid);
        }
    }

    /// Programs the switch for a group's members, and ends a group that has no full ones.
    fn update(&mut self, switch: &mut Switch, gid: Gid) {
        let Some(group) = self.groups.get(&gid) else {
            return;
        };
        let lid = group.lid();
        let alive = group.permanent
            || group
                .members
                .values()
                .any(|state| state.intersects(FOUNDERS));
        let receivers = group
            .members
            .iter()
            .filter(|(_, state)| alive && state.intersects(RECEIVERS));
        switch
            .tables
            .set_members(lid, receivers.map(|(port, _)| *port).collect());
        switch.tables.name_group(lid, gid);
        if !alive {
            self.groups.remove(&gid);
            self.free.insert(lid);
        }
    }

    /// A record for each group, or for each member if the query names one or gives any SM key.
    pub fn find(&self, switch: &Switch, mad: &SaMad) -> Table {
        let request = Request::new(mad);
        let exact = FIXED | Given::MGID | Given::SCOPE;
        let groups = self
            .groups
            .values()
            .filter(|group| request.fits(&group.record, exact));
        if mad.sa.sm_key == 0 && !request.given.contains(Given::PORT_GID) {
            return groups.map(|group| group.record).collect();
        }
        let members = groups.flat_map(|group| {
            group
                .members
                .iter()
                .map(|(port, state)| group.member(switch.gid(*port), *state))
        });
        members
            .filter(|member| request.fits(member, TO_JOIN))
            .collect()
    }
}
