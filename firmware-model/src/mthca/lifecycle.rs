//! Starting and stopping: the firmware area, RUN_FW, INIT_HCA and their reverses.

use std::fmt;
use std::mem::offset_of;

use softhca_pci::GuestMemory;
use softhca_wire::{big_endian_bits, layout};
use zerocopy::big_endian::{U16, U64};

use super::icm::{self, UarLayout};
use super::limits::{self, TableLimits};
use super::{
    Bus, Command, EventQueues, Firmware, Groups, Hca, Icm, Opcode, QueuePairs, Refusal, Regions,
    Status, Table,
};

/// The guest pages that the firmware asks for to run in.
pub(super) const FIRMWARE_PAGES: u16 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Boot { pages: u64 },
    Running,
    Open,
}

impl Default for Phase {
    fn default() -> Self {
        Self::Boot { pages: 0 }
    }
}

impl Phase {
    pub fn permit(self, opcode: Opcode) -> Result<(), Refusal> {
        use Opcode::*;
        let booting = matches!(self, Self::Boot { .. });
        let (permitted, rule) = match opcode {
            QueryFw | Nop => return Ok(()),
            EnableLam | DisableLam | SysDis | UnmapFa => {
                (self != Self::Open, "CLOSE_HCA must come first")
            }
            MapFa | RunFw => (booting, "the firmware is running already"),
            QueryDevLim | QueryAdapter | MapIcm | UnmapIcm => (!booting, "RUN_FW must come first"),
            SetIcmSize | MapIcmAux | UnmapIcmAux | InitHca => (
                self == Self::Running,
                "this belongs after RUN_FW, while the HCA is closed",
            ),
            _ => (self == Self::Open, "INIT_HCA must come first"),
        };
        Status::BadSystemState.unless(permitted, rule)
    }
}

big_endian_bits! { u64 as U64;
    /// Where a table of contexts is in ICM, and its size.
    pub struct TablePlace {
        #[bits(59)]
        base_in_32_bytes: u64,
        #[bits(5)]
        log_size: u8,
    }
}

impl TablePlace {
    fn table<T>(self, limits: TableLimits) -> Result<Table<T>, Refusal> {
        Table::new(self.base_in_32_bytes() * 32, self.log_size(), limits)
    }
}

layout! {
    pub struct InitHca {
        _flags: [u8; 0x30],
        qps: TablePlace,
        _end_to_end_contexts: [u8; 0x10],
        srqs: TablePlace,
        cqs: TablePlace,
        _extended_contexts: [u8; 0x28],
        eqs: TablePlace,
        _read_buffers_and_address_vectors: [u8; 0x38],
        groups_base: U64,
        _0xc8: [u8; 10],
        log_group_size: U16,
        _0xd4: [u8; 2],
        group_hash_size: U16,
        _0xd8: [u8; 3],
        log_groups: u8,
        _0xdc: [u8; 0x14],
        regions_base: U64,
        _0xf8: [u8; 3],
        log_regions: u8,
        _translation_table: [u8; 0x2d],
        log_record_pages: u8,
        _log_uars: u8,
        log_uar_page_size: u8,
        _scratch: [u8; 12],
        records_base: U64,
    }
}

const _: () = assert!(
    offset_of!(InitHca, eqs) == 0x80
        && offset_of!(InitHca, regions_base) == 0xf0
        && offset_of!(InitHca, records_base) == 0x138
);

impl Firmware {
    pub(super) fn map_firmware_area(
        &mut self,
        memory: &GuestMemory,
        command: &Command,
    ) -> Result<(), Refusal> {
        if let Phase::Boot { pages } = &mut self.phase {
            *pages = pages.saturating_add(icm::count_pages(memory, command)?);
        }
        Ok(())
    }

    pub(super) fn run(&mut self) -> Result<(), Refusal> {
        let loaded = matches!(self.phase, Phase::Boot { pages } if pages >= FIRMWARE_PAGES.into());
        Status::BadSystemState.unless(
            loaded,
            "MAP_FA has not mapped the pages that QUERY_FW asks for",
        )?;
        self.phase = Phase::Running;
        Ok(())
    }

    pub(super) fn stop(&mut self) -> Result<(), Refusal> {
        (self.phase, self.icm) = (Phase::default(), Icm::default());
        Ok(())
    }

    pub(super) fn open(&mut self, memory: &GuestMemory, command: &Command) -> Result<(), Refusal> {
        let init: InitHca = command.mailbox(memory)?;
        let hca = Hca {
            regions: Regions::new(Table::new(
                init.regions_base.get(),
                init.log_regions,
                limits::REGIONS,
            )?),
            eqs: EventQueues::new(init.eqs.table(limits::EQS)?),
            cqs: init.cqs.table(limits::CQS)?,
            srqs: init.srqs.table(limits::SRQS)?,
            qps: QueuePairs::new(init.qps.table(limits::QPS)?),
            groups: Groups::new(
                init.groups_base.get(),
                init.log_groups,
                init.log_group_size.get(),
                init.group_hash_size.get(),
            )?,
            scheduler: Default::default(),
        };
        self.icm.set_uar_layout(UarLayout {
            records_base: init.records_base.get(),
            log_record_pages: init.log_record_pages,
            log_page_size: init.log_uar_page_size,
        })?;
        (self.phase, self.hca) = (Phase::Open, hca);
        Ok(())
    }

    pub(super) fn close(&mut self, bus: &mut Bus<'_>) -> Result<(), Refusal> {
        self.port.shut(bus.link);
        (self.phase, self.hca) = (Phase::Running, Hca::default());
        Ok(())
    }

    /// How far the driver has brought the card, in a word.
    pub fn phase(&self) -> &'static str {
        match self.phase {
            Phase::Boot { .. } => "reset",
            Phase::Running => "running",
            Phase::Open => "open",
        }
    }
}

impl fmt::Display for InitHca {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "log_qps:{} log_cqs:{} log_srqs:{} log_eqs:{} log_regions:{} log_groups:{} records:{:#x}",
            self.qps.log_size(),
            self.cqs.log_size(),
            self.srqs.log_size(),
            self.eqs.log_size(),
            self.log_regions,
            self.log_groups,
            self.records_base.get()
        )
    }
}
