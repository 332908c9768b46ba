//! The hardware errors that `fault hardware-error` raises.

use clap::ValueEnum;
use softhca_card::Fault;
use softhca_monitor::Refusal;

use crate::bits::{Control, HardwareError};
use crate::chip::Chip;
use crate::registers::Register;

/// Each is also known by the name that the driver logs.
#[derive(Clone, Copy, ValueEnum)]
pub enum Breakdown {
    #[value(alias = "statusValidNoEop")]
    MissingEndOfPacket,
    #[value(alias = "IBCBusFromSPCParityErr")]
    LinkParity,
    #[value(alias = "SDmaMemReadErr")]
    SdmaMemRead,
    #[value(alias = "PciePoisonedTLP")]
    PciePoisoned,
    #[value(alias = "PcieCplTimeout")]
    PcieTimeout,
    #[value(alias = "PCIeBusParityErr")]
    PcieParity,
    #[value(alias = "MemoryErr")]
    Memory,
    #[value(alias = "TempsenseTholdReached")]
    Temperature,
    #[value(alias = "PowerOnBISTFailed")]
    SelfTest,
    #[value(alias = "PCIESerdesPClkNotDetect")]
    PcieClock,
}

impl Breakdown {
    pub fn of(fault: &Fault) -> Result<Self, Refusal> {
        let Fault::HardwareError { name } = fault else {
            return Err(Refusal(
                "that fault is mthca's; qib has `fault hardware-error` and `sdma fail`".into(),
            ));
        };
        Self::from_str(&name.replace('_', "-"), true).map_err(|_| {
            let values = Self::value_variants()
                .iter()
                .filter_map(Self::to_possible_value);
            let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
            Refusal(format!("{name:?} is none of {}", names.join(", ")))
        })
    }

    /// An error that has corrupted the chip's state also freezes it.
    pub fn raise(self, chip: &mut Chip) {
        chip.raise(match self {
            Self::MissingEndOfPacket => HardwareError::MISSING_END_OF_PACKET,
            Self::LinkParity => HardwareError::LINK_PARITY,
            Self::SdmaMemRead => HardwareError::SDMA_MEM_READ,
            Self::PciePoisoned => HardwareError::PCIE_POISONED,
            Self::PcieTimeout => HardwareError::PCIE_TIMEOUT,
            Self::PcieParity => HardwareError::PCIE_PARITY,
            Self::Memory => HardwareError::MEMORY,
            Self::Temperature => HardwareError::TEMPERATURE,
            Self::SelfTest => HardwareError::SELF_TEST,
            Self::PcieClock => HardwareError::PCIE_CLOCK,
        });
        if matches!(self, Self::LinkParity | Self::PcieParity | Self::Memory) {
            chip.registers[Register::Control] |= Control::FREEZE.bits();
        }
    }
}
