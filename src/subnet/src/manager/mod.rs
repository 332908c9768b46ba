//! The built-in subnet manager. It sits in the switch, and is master whenever no guest is.
//!
//! It does not advertise itself in its port's capability mask, so a guest's manager finds no rival
//! and simply takes over. This one then watches it, and comes back when it has gone.

mod bring_up;
mod lids;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub(crate) use bring_up::Adapter;
use lids::Lids;
use softhca_wire::mad::{self, Datagram, Method, Notice, SmInfo, Smp, SmpAttribute, Status};
use softhca_wire::{Lid, Mtu, Pkey};
use zerocopy::big_endian::U64;

use crate::agent::answer;
use crate::switch::{Switch, UNICAST_LIDS};
use crate::{PortNumber, Settings};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// How many polls a guest's manager may leave unanswered. An emulated guest can be very slow.
const WATCH_PATIENCE: u8 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Idle,
    /// With the settings and the common MTU that the ports were given.
    Master(Settings, Mtu),
    Standby {
        due: Instant,
        unanswered: u8,
    },
}

pub(crate) struct Manager {
    role: Role,
    adapters: BTreeMap<PortNumber, Adapter>,
    lids: Lids,
    /// The key that the last master may have left on the ports.
    mkey: U64,
    /// How many requests have been sent.
    activity: u64,
    last_yield: Option<Instant>,
    /// Every port is about to be configured again, by this manager or another, and to reregister.
    pub reset: bool,
    /// For the administrator's subscribers.
    pub notices: Vec<Notice>,
}

impl Manager {
    pub fn new() -> Self {
        Self {
            role: Role::Idle,
            adapters: BTreeMap::new(),
            lids: Lids::default(),
            mkey: U64::ZERO,
            activity: 0,
            last_yield: None,
            reset: false,
            notices: Vec::new(),
        }
    }

    pub fn is_master(&self) -> bool {
        matches!(self.role, Role::Master(..))
    }

    /// The adapters that have been read, by the switch port that each is on.
    pub fn adapters(&self) -> impl Iterator<Item = (PortNumber, &Adapter)> {
        let adapters = self
            .adapters
            .iter()
            .map(|(number, adapter)| (*number, adapter));
        adapters.filter(|(_, adapter)| adapter.known)
    }

    pub fn info(&self, switch: &Switch) -> SmInfo {
        SmInfo {
            guid: switch.node.info.port_guid,
            key: U64::ZERO,
            activity: (self.activity as u32).into(),
            priority_and_state: SmInfo::MASTER,
        }
    }

    /// The link on a port has come, gone, or gone and come again.
    pub fn link_changed(&mut self, now: Instant, switch: &mut Switch, number: PortNumber) {
        if let Some(adapter) = self.adapters.remove(&number)
            && adapter.known
            && !switch.is_linked(number)
        {
            self.notices.push(adapter.notice(switch, false));
        }
        if !self.is_master() {
            return;
        }
        if switch.is_linked(number) {
            // A port without a LID must not be given one that a latecomer still has.
            let is_new = switch.lid(number).is_none();
            let due = switch.settles.filter(|_| is_new).unwrap_or(now);
            self.adapters.insert(number, Adapter::new(due));
        } else {
            switch.tables.assign(number, []);
        }
    }

    /// Becomes master or stops being it, as the switch's state calls for.
    pub fn review(&mut self, now: Instant, switch: &mut Switch) {
        let before = self.role;
        match self.role {
            _ if !switch.settings.is_managed() => {
                self.role = Role::Idle;
                if switch.own().sm_lid == switch.own().lid {
                    switch.port_mut(PortNumber::MANAGEMENT).info.sm_lid.set(0);
                }
            }
            Role::Idle | Role::Master(..) if switch.has_guest_master() => {
                // A guest can change the master as fast as it can send.
                if self
                    .last_yield
                    .replace(now)
                    .is_none_or(|last| now >= last + WATCH_INTERVAL)
                {
                    log::info!(
                        "the manager at LID {} is now master",
                        switch.own().sm_lid().0
                    );
                }
                self.role = Role::Standby {
                    due: now + WATCH_INTERVAL,
                    unanswered: 0,
                };
            }
            Role::Standby { .. } if switch.has_guest_master() => {}
            role if role == Role::Master(switch.settings, switch.narrowest)
                && switch.own().sm_lid != 0 => {}
            _ => self.take_over(now, switch),
        }
        if matches!(before, Role::Master(..)) && !self.is_master() {
            self.adapters.clear();
            self.reset = true;
        }
    }

    fn take_over(&mut self, now: Instant, switch: &mut Switch) {
        let settings = switch.settings;
        self.role = Role::Master(settings, switch.narrowest);
        self.reset = true;
        let unrouted = (1..UNICAST_LIDS)
            .map(Lid)
            .filter(|&lid| switch.tables.route(lid).is_none());
        let mut lids = [switch.own().lid()].into_iter().chain(unrouted);
        let lid = lids.find(|lid| lid.is_unicast()).unwrap_or(Lid(1));
        drop(lids);
        switch.tables.assign(PortNumber::MANAGEMENT, [lid]);
        let own = switch.port_mut(PortNumber::MANAGEMENT);
        (own.info.lid, own.info.sm_lid) = (lid.0.into(), lid.0.into());
        own.info.prefix = settings.prefix().into();
        if own.info.mkey != 0 {
            self.mkey = std::mem::take(&mut own.info.mkey);
        }
        let mut partitions = settings.partitions();
        own.pkeys.fill_with(|| partitions.next().unwrap_or(Pkey(0)));
        for number in PortNumber::external() {
            self.link_changed(now, switch, number);
        }
    }

    /// Takes an SMP that came in by `ingress`.
    pub fn receive(
        &mut self,
        now: Instant,
        switch: &mut Switch,
        ingress: PortNumber,
        datagram: &Datagram,
    ) {
        let smp: Smp = mad::read(&datagram.mad);
        let adapter = self.adapters.get_mut(&ingress);
        let before = (adapter.as_ref()).map(|adapter| (adapter.known, adapter.port.capabilities));
        match (smp.header.method(), &mut self.role) {
            (Method::GetResponse, Role::Standby { due, unanswered }) => {
                if smp.attribute() == SmpAttribute::SmInfo {
                    *unanswered = 0;
                    // The guest's kernel answers with an error once its manager has exited.
                    if smp.header.status() != Status::Success {
                        (*due, *unanswered) = (now, WATCH_PATIENCE);
                    }
                }
            }
            (Method::GetResponse, _) => {
                if let Some(adapter) = adapter {
                    adapter.advance(now, switch, &mut self.lids, ingress, &smp);
                }
            }
            (Method::Trap, _) => {
                if let (Some(adapter), Some(header)) =
                    (adapter, smp.header.response(Status::Success))
                {
                    adapter.hear(now, &mad::read(&smp.data));
                    switch.respond(now, datagram, Smp { header, ..smp });
                }
            }
            _ => {
                let info = self.is_master().then(|| mad::padded(&self.info(switch)));
                let attribute = |new: Option<&_>| {
                    info.filter(|_| new.is_none())
                        .ok_or(Status::UnsupportedAttribute)
                };
                if let Some(response) = answer(&smp, true, attribute) {
                    switch.respond(now, datagram, response);
                }
            }
        }
        let after = self.adapters.get(&ingress).filter(|adapter| adapter.known);
        if let Some(((was_known, capabilities), adapter)) = before.zip(after) {
            if !was_known {
                self.notices.push(adapter.notice(switch, true));
            } else if adapter.port.capabilities != capabilities {
                self.notices
                    .push(Notice::capabilities_changed(&adapter.port));
            }
        }
    }

    /// Sends the requests that are due.
    pub fn poll(&mut self, now: Instant, switch: &mut Switch) {
        if let Role::Standby { due, unanswered } = self.role
            && due <= now
        {
            self.watch(now, switch, unanswered);
        }
        for (&number, adapter) in &mut self.adapters {
            if adapter.due.is_some_and(|due| due <= now) {
                self.activity += 1;
                let mut smp = adapter.request(now, switch, number, self.activity);
                smp.mkey = self.mkey;
                switch.steer(now, PortNumber::MANAGEMENT, smp.directed(&[number.0]));
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.role {
            Role::Standby { due, .. } => Some(due),
            _ => self
                .adapters
                .values()
                .filter_map(|adapter| adapter.due)
                .min(),
        }
    }

    /// Polls the guest that is master, or takes its place.
    fn watch(&mut self, now: Instant, switch: &mut Switch, unanswered: u8) {
        let master = switch.master_port();
        if unanswered >= WATCH_PATIENCE || master.is_some_and(|port| !switch.is_linked(port)) {
            log::info!("the master has gone, so the built-in manager takes over");
            return self.take_over(now, switch);
        }
        if let Some(port) = master {
            self.activity += 1;
            let mut smp = Smp::new(Method::Get, SmpAttribute::SmInfo, self.activity);
            smp.mkey = switch.own().mkey;
            switch.steer(now, PortNumber::MANAGEMENT, smp.directed(&[port.0]));
        }
        let due = now + WATCH_INTERVAL;
        let unanswered = unanswered + 1;
        self.role = Role::Standby { due, unanswered };
    }
}
