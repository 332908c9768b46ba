//! One port of an adapter or switch, as a subnet manager reads and sets it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use softhca_wire::mad::{
    self, Capabilities, Method, PhysicalState, PkeyBlock, PortInfo, PortLanes, PortLimits,
    PortLink, PortState, Smp, SmpData, Status,
};
use softhca_wire::{Gid, Mtu, Pkey};
use zerocopy::FromZeros;
use zerocopy::big_endian::{U16, U64};

use super::NodeIdentity;
use super::performance::Counters;
use crate::cable::{PortEntry, pkey_block};

/// Links are four lanes wide at double data rate. Both are bit 1 of their masks.
const ACTIVE_WIDTH_AND_SPEED: u8 = 0b10;
const SUPPORTED_WIDTHS_AND_SPEEDS: u8 = 0b11;
const ALL_WIDTHS: u8 = 0xff;
const ALL_SPEEDS: u8 = 0xf;
/// The encoding of a single data lane, VL0.
const ONE_LANE: u8 = 1;
const ARBITRATION_ENTRIES: u8 = 8;
/// About a quarter of a second.
const RESPONSE_TIME: u8 = 16;
const PKEYS_PER_BLOCK: usize = size_of::<PkeyBlock>() / size_of::<U16>();

/// What a manager has asked of a port's physical link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkRequest {
    /// Go down and train again.
    Bounce,
    /// Go down and stay there.
    Disable,
    /// Train again, having been disabled.
    Enable,
}

pub(crate) struct Port {
    pub info: PortInfo,
    pub pkeys: Vec<Pkey>,
    pub counters: Counters,
    /// By input port. With one data lane, this and the arbitration tables are only stored.
    lane_maps: BTreeMap<u8, [u8; 8]>,
    arbitration: [SmpData; 2],
    /// When the M_Key stops protecting the port, unless its holder shows it first.
    lease_end: Option<Instant>,
}

/// Adds one to a counter that stops at its greatest value.
pub(super) fn count(counter: &mut U16) {
    counter.set(counter.get().saturating_add(1));
}

impl Port {
    /// A port without an address, as a switch's external ones are.
    pub fn new(mtu: Mtu, pkeys: u16) -> Self {
        let mut pkeys = vec![Pkey(0); pkeys.max(1).into()];
        pkeys[0] = Pkey::DEFAULT;
        Self {
            info: PortInfo {
                width_enabled: SUPPORTED_WIDTHS_AND_SPEEDS,
                width_supported: SUPPORTED_WIDTHS_AND_SPEEDS,
                width_active: ACTIVE_WIDTH_AND_SPEED,
                link: PortLink::new()
                    .with_state(PortState::Down.into())
                    .with_physical_state(PhysicalState::Polling.into())
                    .with_down_default_state(PhysicalState::Polling.into())
                    .with_speed_supported(SUPPORTED_WIDTHS_AND_SPEEDS)
                    .with_speed_enabled(SUPPORTED_WIDTHS_AND_SPEEDS)
                    .with_speed_active(ACTIVE_WIDTH_AND_SPEED),
                lanes: PortLanes::new()
                    .with_neighbor_mtu(mtu.into())
                    .with_capability(ONE_LANE)
                    .with_high_arbitration_entries(ARBITRATION_ENTRIES),
                limits: PortLimits::new()
                    .with_low_arbitration_entries(ARBITRATION_ENTRIES)
                    .with_mtu_capability(mtu.into())
                    .with_operational_lanes(ONE_LANE),
                ..PortInfo::new_zeroed()
            },
            pkeys,
            counters: Counters::default(),
            lane_maps: BTreeMap::new(),
            arbitration: [[0; _]; _],
            lease_end: None,
        }
    }

    /// A port that has a LID and GIDs.
    pub fn addressable(identity: &NodeIdentity<'_>, capabilities: Capabilities) -> Self {
        let mut port = Self::new(identity.mtu, identity.pkeys);
        port.info.prefix = Gid::DEFAULT_PREFIX.into();
        port.info.capabilities = capabilities.bits().into();
        port.info.response_time = RESPONSE_TIME;
        let guids = identity.gids.try_into().unwrap_or(u8::MAX);
        port.info.subnet.set_guid_capacity(guids);
        port
    }

    pub fn set_state(&mut self, state: PortState) {
        self.info.link.set_state(state.into());
    }

    pub fn set_physical_state(&mut self, state: PhysicalState) {
        self.info.link.set_physical_state(state.into());
    }

    pub fn set_link(&mut self, up: bool) {
        if up {
            self.set_state(PortState::Init);
            self.set_physical_state(PhysicalState::LinkUp);
        } else if self.info.state() != PortState::Down {
            self.set_state(PortState::Down);
            self.set_physical_state(PhysicalState::Polling);
            self.counters.link_downed += 1;
        }
    }

    /// Brings the link up as it was under a switch that has died.
    pub fn restore(&mut self, previous: &PortEntry) {
        self.set_link(true);
        self.set_state(previous.state().max(PortState::Init));
        self.pkeys = previous.pkeys().collect();
        let mtu = previous.mtu().min(self.info.mtu_capability());
        self.info.lanes.set_neighbor_mtu(mtu.into());
    }

    /// Whether an SMP knows the M_Key, or `None` if it is to be dropped for not knowing it.
    pub fn check_mkey(&mut self, now: Instant, smp: &Smp) -> Option<bool> {
        if self.lease_end.take_if(|end| *end <= now).is_some() {
            self.info.mkey = U64::ZERO;
            self.info.link.set_mkey_protection(0);
        }
        if self.info.mkey == 0 || self.info.mkey == smp.mkey {
            self.lease_end = None;
            return Some(true);
        }
        match (smp.header.method(), self.info.link.mkey_protection()) {
            (Method::Get, level @ 0..=1) => Some(level == 0),
            _ => {
                count(&mut self.info.mkey_violations);
                if self.info.mkey_lease != 0 {
                    let lease = Duration::from_secs(self.info.mkey_lease.get().into());
                    self.lease_end.get_or_insert(now + lease);
                }
                None
            }
        }
    }

    /// The PortInfo for a request that came in by `ingress` and, if it is a Set, holds `set`.
    pub fn describe(&self, ingress: u8, set: Option<&SmpData>) -> SmpData {
        let mut info = self.info;
        info.local_port = ingress;
        let reregister =
            set.is_some_and(|set| mad::read::<PortInfo, _>(set).subnet.client_reregister());
        info.subnet.set_client_reregister(reregister);
        mad::padded(&info)
    }

    /// Applies a Set of PortInfo, wholly or not at all.
    pub fn set(&mut self, new: &PortInfo) -> Result<Option<LinkRequest>, Status> {
        let (state, request) = self.transition(new).ok_or(Status::InvalidField)?;
        self.info = self.configured(new).ok_or(Status::InvalidField)?;
        match request {
            None => self.set_state(state),
            Some(request) => {
                self.set_link(false);
                self.set_physical_state(match request {
                    LinkRequest::Disable => PhysicalState::Disabled,
                    LinkRequest::Bounce | LinkRequest::Enable => PhysicalState::Polling,
                });
            }
        }
        Ok(request)
    }

    /// Where a Set takes the link, if it may go there.
    fn transition(&self, new: &PortInfo) -> Option<(PortState, Option<LinkRequest>)> {
        use {PhysicalState as Physical, PortState as State};
        let current = self.info.state();
        let wanted = match new.link.state() {
            0 => None,
            state if state > State::Active.into() => return None,
            state => Some(State::from(state)),
        };
        let disabled = self.info.physical_state() == Physical::Disabled;
        let request = match (wanted, new.physical_state()) {
            (None, Physical::NoChange) => return Some((current, None)),
            (Some(state @ (State::Armed | State::Active)), Physical::NoChange) => {
                let allowed = current == state || u8::from(current) + 1 == state.into();
                return allowed.then_some((state, None));
            }
            (Some(State::Down), Physical::NoChange) if disabled => LinkRequest::Disable,
            (None | Some(State::Down), physical) => match physical {
                Physical::Disabled => LinkRequest::Disable,
                Physical::Polling | Physical::Sleep if disabled => LinkRequest::Enable,
                Physical::Polling | Physical::Sleep | Physical::NoChange => LinkRequest::Bounce,
                Physical::LinkUp | Physical::Other(_) => return None,
            },
            _ => return None,
        };
        Some((State::Down, Some(request)))
    }

    /// The port's description with the writable fields of `new`, if they are valid.
    fn configured(&self, new: &PortInfo) -> Option<PortInfo> {
        let mut info = self.info;
        if info.subnet.guid_capacity() != 0 {
            if new.lid().is_multicast() || new.sm_lid().is_multicast() {
                return None;
            }
            (info.lid, info.sm_lid, info.prefix) = (new.lid, new.sm_lid, new.prefix);
            (info.mkey, info.mkey_lease) = (new.mkey, new.mkey_lease);
            info.link.set_mkey_protection(new.link.mkey_protection());
            info.link.set_lmc(new.link.lmc());
            info.lanes
                .set_sm_service_level(new.lanes.sm_service_level());
            info.subnet.set_timeout(new.subnet.timeout());
            info.mkey_violations = info.mkey_violations.min(new.mkey_violations);
            info.pkey_violations = info.pkey_violations.min(new.pkey_violations);
            info.qkey_violations = info.qkey_violations.min(new.qkey_violations);
        } else {
            info.limits
                .set_enforce_inbound(new.limits.enforce_inbound());
            info.limits
                .set_enforce_outbound(new.limits.enforce_outbound());
            info.limits.set_stall_count(new.limits.stall_count());
            info.limits
                .set_head_of_queue_life(new.limits.head_of_queue_life());
        }
        info.width_enabled = enabled(info.width_enabled, new.width_enabled, ALL_WIDTHS)?;
        let speeds = enabled(
            info.link.speed_enabled(),
            new.link.speed_enabled(),
            ALL_SPEEDS,
        )?;
        info.link.set_speed_enabled(speeds);
        match new.link.down_default_state().into() {
            PhysicalState::NoChange => {}
            state @ (PhysicalState::Sleep | PhysicalState::Polling) => {
                info.link.set_down_default_state(state.into());
            }
            _ => return None,
        }
        match new.lanes.neighbor_mtu() {
            0 => {}
            mtu if mtu <= info.limits.mtu_capability() => info.lanes.set_neighbor_mtu(mtu),
            _ => return None,
        }
        info.lanes.set_high_limit(new.lanes.high_limit());
        info.error_thresholds = new.error_thresholds;
        (new.limits.operational_lanes() <= ONE_LANE).then_some(info)
    }

    pub fn pkey_block(&mut self, block: u16, new: Option<&SmpData>) -> Result<SmpData, Status> {
        let mut blocks = self.pkeys.chunks_mut(PKEYS_PER_BLOCK);
        let pkeys = blocks.nth(block.into()).ok_or(Status::InvalidField)?;
        if let Some(new) = new {
            for (pkey, new) in pkeys.iter_mut().zip(mad::read::<PkeyBlock, _>(new)) {
                *pkey = Pkey(new.get());
            }
        }
        Ok(mad::padded(&pkey_block(pkeys)))
    }

    /// The lane of each service level, for packets that came in by `input`.
    pub fn lane_map(&mut self, input: u8, new: Option<&SmpData>) -> SmpData {
        if let Some(new) = new {
            self.lane_maps.insert(input, mad::read(new));
        }
        self.lane_maps.get(&input).map_or([0; _], mad::padded)
    }

    pub fn arbitration(&mut self, block: u16, new: Option<&SmpData>) -> Result<SmpData, Status> {
        let [low, high] = &mut self.arbitration;
        let table = match block {
            1 => low,
            3 => high,
            _ => return Err(Status::InvalidField),
        };
        *table = *new.unwrap_or(table);
        Ok(*table)
    }
}

/// The widths or speeds that are enabled after a Set, if it asks only for supported ones.
fn enabled(current: u8, wanted: u8, all: u8) -> Option<u8> {
    match wanted {
        0 => Some(current),
        _ if wanted == all => Some(SUPPORTED_WIDTHS_AND_SPEEDS),
        _ => (wanted & !SUPPORTED_WIDTHS_AND_SPEEDS == 0).then_some(wanted),
    }
}
