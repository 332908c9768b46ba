//! The SMPs that take one adapter's port from INIT to ACTIVE, or adopt one that is there already.

use std::time::{Duration, Instant};

use softhca_wire::mad::{
    self, Method, NodeInfo, Notice, PortInfo, PortState, Smp, SmpAttribute, SmpData, Status,
};
use softhca_wire::{Gid, Guid, Lid, Pkey};
use zerocopy::FromZeros;
use zerocopy::big_endian::{U16, U64};

use super::lids::Lids;
use crate::PortNumber;
use crate::cable::pkey_block;
use crate::switch::Switch;

/// A link trains before the guest's QP0 listens, so the first requests are often lost.
const QUICK_RETRY: Duration = Duration::from_millis(50);
const QUICK_ATTEMPTS: u32 = 200;
const SLOW_RETRY: Duration = Duration::from_secs(1);
/// About a second, in the encoding of timeouts.
const SUBNET_TIMEOUT: u8 = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    ReadNode,
    ReadDescription,
    ReadPort,
    /// Sets one block of the P_Key table.
    SetPartitions(u16),
    SetAddresses,
    Activate,
    Done,
}

/// What the manager knows of an adapter, and what it has yet to do to it.
pub(crate) struct Adapter {
    pub node: NodeInfo,
    pub description: SmpData,
    pub port: PortInfo,
    /// The port has been brought up, so that the fields above are right.
    pub known: bool,
    step: Step,
    /// The manager is only reading the port again, after a trap.
    refreshing: bool,
    lid: Lid,
    /// Repeats of one request share it, so that a slow guest's answer to any of them counts.
    transaction: Option<u64>,
    attempts: u32,
    /// When to send the step's request.
    pub due: Option<Instant>,
}

impl Adapter {
    pub(super) fn new(due: Instant) -> Self {
        Self {
            node: NodeInfo::new_zeroed(),
            description: [0; _],
            port: PortInfo::new_zeroed(),
            known: false,
            step: Step::ReadNode,
            refreshing: false,
            lid: Lid::UNASSIGNED,
            transaction: None,
            attempts: 0,
            due: Some(due),
        }
    }

    /// The news that the port has come into service, or has left it.
    pub(super) fn notice(&self, switch: &Switch, in_service: bool) -> Notice {
        let gid = Gid::new(self.port.prefix.get(), Guid(self.node.port_guid.get()));
        Notice::port_changed(switch.own().lid(), gid, in_service)
    }

    /// Takes a trap's word for a new capability mask, and reads the port again for any other news.
    /// A driver that unloads changes its mask last, and complains of a request that comes after.
    pub(super) fn hear(&mut self, now: Instant, notice: &Notice) {
        if let Some(capabilities) = notice.new_capabilities() {
            self.port.capabilities = capabilities;
        } else if self.step == Step::Done || self.refreshing {
            self.refreshing = true;
            self.begin(now, Step::ReadDescription);
        }
    }

    fn begin(&mut self, due: Instant, step: Step) {
        self.step = step;
        self.transaction = None;
        self.attempts = 0;
        self.due = (step != Step::Done).then_some(due);
    }

    /// The request of the present step. `transaction` is a number that no request has had.
    pub(super) fn request(
        &mut self,
        now: Instant,
        switch: &Switch,
        number: PortNumber,
        transaction: u64,
    ) -> Smp {
        self.attempts = self.attempts.saturating_add(1);
        // A repeated Set would make the guest reregister twice, so only reads are impatient.
        let quick = self.step == Step::ReadNode && self.attempts <= QUICK_ATTEMPTS;
        self.due = Some(now + if quick { QUICK_RETRY } else { SLOW_RETRY });
        let transaction = *self.transaction.get_or_insert(transaction);
        let get = |attribute| Smp::new(Method::Get, attribute, transaction);
        let set = |attribute, data| Smp {
            data,
            ..Smp::new(Method::Set, attribute, transaction)
        };
        match self.step {
            Step::ReadNode => get(SmpAttribute::NodeInfo),
            Step::ReadDescription => get(SmpAttribute::NodeDescription),
            Step::ReadPort | Step::Done => get(SmpAttribute::PortInfo),
            Step::SetPartitions(block) => {
                let pkeys = if block == 0 {
                    &switch.port(number).pkeys[..]
                } else {
                    &[]
                };
                let mut smp = set(SmpAttribute::PkeyTable, mad::padded(&pkey_block(pkeys)));
                smp.header.modifier.set(block.into());
                smp
            }
            Step::SetAddresses | Step::Activate => set(
                SmpAttribute::PortInfo,
                mad::padded(&self.wanted(switch, number)),
            ),
        }
    }

    fn wanted(&self, switch: &Switch, number: PortNumber) -> PortInfo {
        let link = &switch.port(number).info;
        let mut info = PortInfo {
            mkey: U64::ZERO,
            mkey_lease: U16::ZERO,
            prefix: switch.own().prefix,
            lid: self.lid.0.into(),
            sm_lid: switch.own().lid,
            width_enabled: 0,
            ..self.port
        };
        let state = match (self.step, self.port.state()) {
            (Step::Activate, _) => PortState::Active.into(),
            (_, PortState::Init) => PortState::Armed.into(),
            _ => 0,
        };
        info.link = (info.link.with_state(state).with_physical_state(0))
            .with_down_default_state(0)
            .with_speed_enabled(0)
            .with_mkey_protection(0)
            .with_lmc(0);
        info.lanes.set_neighbor_mtu(link.lanes.neighbor_mtu());
        info.lanes.set_sm_service_level(0);
        info.limits
            .set_operational_lanes(link.limits.operational_lanes());
        info.subnet.set_timeout(SUBNET_TIMEOUT);
        info.subnet
            .set_client_reregister(self.step == Step::SetAddresses);
        info
    }

    /// Takes an answer from the adapter.
    pub(super) fn advance(
        &mut self,
        now: Instant,
        switch: &mut Switch,
        lids: &mut Lids,
        number: PortNumber,
        answer: &Smp,
    ) {
        if self.transaction != Some(answer.header.transaction.get()) {
            return;
        }
        if answer.header.status() != Status::Success {
            let (step, status) = (self.step, answer.header.status());
            log::debug!("the card on switch port {number} answered {step:?} with {status:?}");
            return self.begin(now + SLOW_RETRY, Step::ReadNode);
        }
        if answer.attribute() == SmpAttribute::PortInfo {
            self.port = mad::read(&answer.data);
        }
        let blocks = self.node.partition_capacity.get().div_ceil(32).min(4);
        let next = match self.step {
            Step::ReadNode => {
                self.node = mad::read(&answer.data);
                Step::ReadDescription
            }
            Step::ReadDescription => {
                self.description = answer.data;
                Step::ReadPort
            }
            Step::ReadPort if self.refreshing => Step::Done,
            Step::ReadPort => {
                self.lid = lids.choose(switch, number, self.port.lid());
                self.program_switch(switch, number);

                Step::SetPartitions(0)
            }
            Step::SetPartitions(block) if block + 1 < blocks => Step::SetPartitions(block + 1),
            Step::SetPartitions(_) => Step::SetAddresses,
            Step::SetAddresses | Step::Activate if self.port.state() == PortState::Active => {
                Step::Done
            }
            Step::SetAddresses => Step::Activate,
            // The port has not got there yet, or has fallen back.
            Step::Activate | Step::Done => return self.begin(now + QUICK_RETRY, Step::ReadPort),
        };
        self.known |= next == Step::Done;
        self.begin(now, next);
    }

    /// Opens the switch's end first, so that every card can reach the port once it is active.
    fn program_switch(&self, switch: &mut Switch, number: PortNumber) {
        let capacity = self.node.partition_capacity.get().into();
        if let Some(pkey) = switch.settings.partitions().nth(capacity) {
            log::debug!(
                "the card on switch port {number} has no room for P_Key {pkey} or later ones"
            );
        }
        let mut partitions = switch.settings.partitions().take(capacity);
        switch.tables.assign(number, [self.lid]);
        let port = switch.port_mut(number);
        port.pkeys
            .fill_with(|| partitions.next().unwrap_or(Pkey(0)));
        let mtu = port.info.mtu_capability().min(self.port.mtu_capability());
        port.info.lanes.set_neighbor_mtu(mtu.into());
        port.info.limits.set_enforce_inbound(true);
        port.info.limits.set_enforce_outbound(true);
        port.set_state(PortState::Active);
    }
}
