//! The firmware of a mem-free InfiniHost III Ex: its commands, and the contexts that they manage.
//!
//! Contexts live here rather than in the ICM that the driver lends, since the driver only ever
//! reaches them through commands. Translation tables and doorbell records are read from ICM.

mod command;
mod cq;
mod eq;
mod icm;
mod lifecycle;
pub mod limits;
mod mailbox;
mod multicast;
mod port;
mod qp;
mod queries;
mod regions;
mod rules;
mod srq;
mod table;

use softhca_pci::GuestMemory;
use softhca_roce::Scheduler;
use softhca_wire::{Guid, Link};
use std::time::Instant;

pub use self::command::{Command, Opcode, Refusal, Status};
pub use self::cq::{Arm, CompletionQueue, Cqn};
pub use self::eq::{Eqn, Event, EventKind, EventQueue, EventQueues, Signal};
pub use self::icm::{Extent, Icm, Record, Uar};
use self::lifecycle::Phase;
pub use self::multicast::Groups;
pub use self::port::Port;
pub use self::qp::{
    AddressVector, Batch, Queue, QueuePair, QueuePairs, ReceiveQueue, SendQueue, Shape,
};
pub use self::regions::{Domain, Pd, RegionInfo, Regions, Ring, Translator};
pub use self::srq::{SharedQueue, Srqn};
pub use self::table::Table;

/// What a command can reach outside the firmware.
pub struct Bus<'a> {
    pub now: Instant,
    pub memory: &'a GuestMemory,
    pub link: &'a mut dyn Link,
    /// A rule that the command broke, though hardware would not have noticed and so it succeeded.
    pub broken_rule: Option<&'static str>,
}

/// Everything that commands set up, for the card's data path to use.
pub struct Firmware {
    phase: Phase,
    pub port: Port,
    pub icm: Icm,
    pub hca: Hca,
}

/// What exists from INIT_HCA to CLOSE_HCA. Outside that time every table is empty.
#[derive(Default)]
pub struct Hca {
    pub regions: Regions,
    pub eqs: EventQueues,
    pub cqs: Table<CompletionQueue>,
    pub srqs: Table<SharedQueue>,
    pub qps: QueuePairs,
    pub groups: Groups,
    pub scheduler: Scheduler,
}

impl Firmware {
    /// The firmware as a reset leaves it.
    pub fn new(guid: Guid) -> Self {
        Self {
            phase: Phase::default(),
            port: Port::new(guid),
            icm: Icm::default(),
            hca: Hca::default(),
        }
    }

    /// Runs a command to its end, and returns its immediate result.
    pub fn execute(&mut self, bus: &mut Bus<'_>, command: &Command) -> Result<u64, Refusal> {
        use Opcode::*;
        let opcode = command
            .opcode()
            .ok_or(Status::BadOpcode.because("the card has no such command"))?;
        self.phase.permit(opcode)?;
        bus.broken_rule = self.hca.rule_broken_by(opcode, command);
        let (memory, icm, hca) = (bus.memory, &self.icm, &mut self.hca);
        match opcode {
            Nop | SyncTpt | SysDis => Ok(()),
            QueryFw => command.reply(memory, &queries::firmware()),
            QueryDevLim => command.reply(memory, &queries::device_limits()),
            QueryAdapter => command.reply(memory, &queries::adapter()),
            EnableLam | DisableLam => {
                Err(Status::NoLocalMemory.routinely("the card has no memory of its own"))
            }
            MapFa => self.map_firmware_area(memory, command),
            RunFw => self.run(),
            UnmapFa => self.stop(),
            SetIcmSize => return self.icm.set_size(command.input),
            MapIcmAux => self.icm.map_auxiliary(memory, command),
            UnmapIcmAux => self.icm.unmap_auxiliary(),
            MapIcm => self.icm.map(memory, command),
            UnmapIcm => self.icm.unmap(command),
            InitHca => self.open(memory, command),
            CloseHca => self.close(bus),
            InitIb => self.port.open(bus, command),
            CloseIb => self.port.close(bus, command),
            SetIb => self.port.configure(bus, command),
            MadIfc => self.port.process_mad(bus, command),
            Sw2HwMpt => hca.regions.create(memory, icm, command),
            Hw2SwMpt => hca.regions.destroy(memory, command),
            Sw2HwEq => hca.create_eq(memory, icm, command),
            Hw2SwEq => hca.eqs.destroy(memory, command),
            MapEq => hca.eqs.map(command),
            Sw2HwCq => hca.create_cq(memory, icm, command),
            Hw2SwCq => hca.destroy_cq(memory, command),
            ResizeCq => hca.resize_cq(memory, icm, command),
            Sw2HwSrq => hca.create_srq(memory, icm, command),
            Hw2SwSrq => hca.destroy_srq(memory, icm, command),
            QuerySrq => hca.query_srq(memory, icm, command),
            ArmSrq => hca.arm_srq(command),
            ConfSpecialQp => hca.qps.set_special(command),
            QueryQp => hca.qps.query(memory, command),
            ToReset => hca.reset_qp(memory, command),
            ResetToInit | InitToInit | InitToRtr | RtrToRts | RtsToRts | SqErrToRts | RtsToSqd
            | SqdToSqd | SqdToRts | ToError => hca.modify_qp(memory, icm, opcode, command),
            MgidHash => return hca.groups.hash(memory, command),
            ReadMgm => hca.groups.read(memory, command),
            WriteMgm => hca.groups.write(memory, icm, command),
        }
        .map(|()| 0)
    }
}
