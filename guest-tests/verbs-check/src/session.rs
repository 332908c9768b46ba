//! One end of a run: its device and memory, and what it knows of the other end.
//!
//! Both ends run the same code with the same seed, so each knows all that the other will do. They
//! exchange only what a card chooses: addresses, keys and queue pair numbers.

use std::ops::{Index, IndexMut};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::link::Link;
use crate::quirks::{Driver, Quirk};
use crate::verbs::{Access, Device, Domain, Event, Gid, Key, Lid, Memory, Mtu, ObjectId, Region};

/// The longest message that we send.
pub const LARGEST_MESSAGE: usize = 8 << 20;
const MEMORY_BYTES: usize = LARGEST_MESSAGE + (1 << 20);

/// How long something that must happen may take.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long we watch for something that must not happen. A slow machine can only miss a fault.
pub const QUIET_SPELL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// The end that connects, and sends unless a case says otherwise.
    Requester,
    Responder,
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Requester => Self::Responder,
            Self::Responder => Self::Requester,
        }
    }
}

/// One value for each end.
#[derive(Clone, Copy, Default)]
pub struct Both<T>(pub [T; 2]);

impl<T> Both<T> {
    pub fn new(side: Side, ours: T, theirs: T) -> Self {
        Self(if side == Side::Requester {
            [ours, theirs]
        } else {
            [theirs, ours]
        })
    }
}

impl<T> Index<Side> for Both<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self.0[side as usize]
    }
}

impl<T> IndexMut<Side> for Both<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self.0[side as usize]
    }
}

/// What an end tells the other about itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct End {
    pub name: String,
    pub driver: Driver,
    pub is_ethernet: bool,
    pub lid: Lid,
    pub gid: Gid,
    pub gid_index: u8,
    pub mtu: Mtu,
    pub max_message: u32,
    pub max_segments: u32,
    pub max_read_depth: u32,
    pub has_atomics: bool,
    pub has_srq: bool,
    pub migrates_paths: bool,
    pub memory_address: u64,
    pub local_key: Key,
    pub remote_key: Key,
}

impl End {
    fn describe(device: &Device, gid_index: u8, memory: &Memory, region: &Region) -> Result<Self> {
        let (limits, port) = (device.attributes()?, device.port()?);
        Ok(Self {
            name: device.name.clone(),
            driver: Driver::of_device(&device.name),
            is_ethernet: port.is_ethernet(),
            lid: port.lid,
            gid: device.gid(gid_index)?,
            gid_index,
            mtu: port.active_mtu,
            max_message: port.max_message,
            max_segments: limits.max_segments.min(limits.max_read_segments),
            max_read_depth: limits.max_initiator_depth.min(limits.max_responder_depth),
            has_atomics: limits.atomics != 0,
            has_srq: limits.max_srq != 0,
            migrates_paths: limits.migrates_paths(),
            memory_address: memory.address(),
            local_key: region.local_key,
            remote_key: region.remote_key,
        })
    }
}

pub struct Session {
    pub side: Side,
    pub ends: Both<End>,
    pub link: Link,
    /// Both ends draw the same numbers, so no draw may depend on the side.
    pub rng: Rng,
    pub device: Rc<Device>,
    pub domain: Rc<Domain>,
    pub memory: Rc<Memory>,
    /// What the start of each end's memory must hold when the current batch is over.
    pub expected: Both<Vec<u8>>,
    /// Spoils this byte of our memory before each comparison, to show that comparing works.
    pub sabotage: Option<usize>,
    _region: Region,
}

impl Session {
    pub fn open(device: Rc<Device>, gid_index: u8, side: Side, mut link: Link) -> Result<Self> {
        let domain = Domain::new(&device)?;
        let memory = Memory::new(MEMORY_BYTES);
        let region = Region::new(&domain, &memory, 0..MEMORY_BYTES, Access::all())?;
        let ours = End::describe(&device, gid_index, &memory, &region)?;
        let theirs = link.exchange(&ours)?;
        Ok(Self {
            side,
            ends: Both::new(side, ours, theirs),
            link,
            rng: Rng::with_seed(0),
            device,
            domain,
            memory,
            expected: Both([(); 2].map(|()| Vec::with_capacity(MEMORY_BYTES))),
            sabotage: None,
            _region: region,
        })
    }

    /// The smaller of the two ends' values of a limit.
    pub fn least<T: Ord>(&self, limit: impl Fn(&End) -> T) -> T {
        limit(&self.ends[Side::Requester]).min(limit(&self.ends[Side::Responder]))
    }

    pub fn has_quirk(&self, side: Side, quirk: Quirk) -> bool {
        self.ends[side].driver.has(quirk)
    }

    /// Like [`Self::has_quirk`], for a fault in the handling of packets.
    pub fn has_wire_quirk(&self, side: Side, quirk: Quirk) -> bool {
        self.has_quirk(side, quirk) && !self.bypasses_transport()
    }

    /// Whether either port is RoCE, which has no LIDs and always routes by GID.
    pub fn crosses_ethernet(&self) -> bool {
        self.ends.0.iter().any(|end| end.is_ethernet)
    }

    /// Whether both ends are on one qib port, where rdmavt copies the data and makes no packets.
    pub fn bypasses_transport(&self) -> bool {
        let [first, second] = &self.ends.0;
        first.driver == Driver::Qib && first.gid == second.gid
    }

    /// Waits for the other end to reach the same step.
    pub fn meet(&mut self) -> Result<()> {
        self.link.exchange(&())
    }

    /// Runs `step` on one side only.
    pub fn on(&self, side: Side, step: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.side == side { step() } else { Ok(()) }
    }

    /// Repeats `attempt` until it yields. It sleeps between attempts, since the card and the other
    /// end may need our processor.
    pub fn wait_for<T>(
        &self,
        what: impl Fn() -> String,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut start = None;
        loop {
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            self.link.check_peer()?;
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            ensure!(waited < PATIENCE, "waited in vain for {}", what());
            thread::sleep((waited / 4).clamp(Duration::from_micros(200), Duration::from_millis(5)));
        }
    }

    /// The next asynchronous event, leaving out the subnet manager's doings.
    fn take_event(&self) -> Result<Option<(Event, ObjectId)>> {
        use Event::*;
        loop {
            match self.device.take_event()? {
                Some((
                    PortActive | LidChange | PartitionChange | ManagerChange | ClientReregister
                    | GidChange,
                    _,
                )) => {}
                other => return Ok(other),
            }
        }
    }

    /// The next asynchronous event must be `wanted`, and about `object`.
    pub fn expect_event(&self, wanted: Event, object: ObjectId) -> Result<()> {
        let (event, about) =
            self.wait_for(|| format!("the event {wanted:?}"), || self.take_event())?;
        ensure!(
            event == wanted,
            "got the event {event:?}, expected {wanted:?}"
        );
        ensure!(about == object, "the event {event:?} names the wrong queue");
        Ok(())
    }

    pub fn expect_no_event(&self) -> Result<()> {
        match self.take_event()? {
            Some((event, _)) => bail!("got the event {event:?}, expected none"),
            None => Ok(()),
        }
    }
}
