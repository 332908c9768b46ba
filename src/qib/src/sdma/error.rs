//! The engine's errors.

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;
use softhca_pci::DmaError;

use crate::bits::{ChipError, HardwareError, PortError};
use crate::chip::Chip;

/// Each is also known by the name that the driver logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum SdmaError {
    /// A descriptor has the wrong generation
    #[value(aliases = ["SDmaGenMismatchErr", "GenMismatch"])]
    GenMismatch,
    /// A descriptor runs past the end of the send buffer
    #[value(aliases = ["SDmaOutOfBoundErr", "OutOfBound"])]
    OutOfBound,
    /// The tail is outside the queue
    #[value(aliases = ["SDmaTailOutOfBoundErr", "TailOutOfBound"])]
    TailOutOfBound,
    /// The queue's address is not aligned
    #[value(alias = "SDmaBaseErr")]
    Base,
    /// A packet starts without the first flag
    #[value(aliases = ["SDma1stDescErr", "1stDesc"])]
    FirstDesc,
    /// A PCIe read came back with the wrong tag
    #[value(aliases = ["SDmaRpyTagErr", "RpyTag"])]
    RpyTag,
    /// A PCIe read came back with the wrong word enables
    #[value(aliases = ["SDmaDwEnErr", "DwEn"])]
    DwEn,
    /// A packet has a gap, or ends early
    #[value(aliases = ["SDmaMissingDwErr", "MissingDw"])]
    MissingDw,
    /// A descriptor overlaps the one before, or runs past the packet's length
    #[value(aliases = ["SDmaUnexpDataErr", "UnexpData"])]
    UnexpData,
    /// A descriptor's address is not aligned
    #[value(aliases = ["SDmaDescAddrMisalignErr", "DescAddrMisalign"])]
    DescAddrMisalign,
    /// The queue or a packet's data cannot be read
    #[value(aliases = ["SDmaMemReadErr", "MemRead"])]
    MemRead,
    /// A packet asks for VL15
    #[value(alias = "SDmaVL15Err")]
    Vl15,
    /// A packet asks for the second port
    #[value(aliases = ["SDmaWrongPortErr", "WrongPort"])]
    WrongPort,
    /// The engine stops, with no other error
    #[value(aliases = ["SDmaHaltErr", "SDmaHalted"])]
    Halt,
}

impl SdmaError {
    pub fn raise(self, chip: &mut Chip) {
        match self {
            Self::GenMismatch => chip.raise(PortError::SDMA_GEN_MISMATCH),
            Self::OutOfBound => chip.raise(PortError::SDMA_OUT_OF_BOUND),
            Self::TailOutOfBound => chip.raise(PortError::SDMA_TAIL_OUT_OF_BOUND),
            Self::Base => chip.raise(PortError::SDMA_BASE),
            Self::FirstDesc => chip.raise(PortError::SDMA_FIRST_DESC),
            Self::RpyTag => chip.raise(PortError::SDMA_RPY_TAG),
            Self::DwEn => chip.raise(PortError::SDMA_DW_EN),
            Self::MissingDw => chip.raise(PortError::SDMA_MISSING_DW),
            Self::UnexpData => chip.raise(PortError::SDMA_UNEXP_DATA),
            Self::DescAddrMisalign => chip.raise(PortError::SDMA_DESC_ADDR_MISALIGN),
            Self::MemRead => chip.raise(HardwareError::SDMA_MEM_READ),
            Self::Vl15 => chip.raise(ChipError::SDMA_VL15),
            Self::WrongPort => chip.raise(ChipError::SDMA_WRONG_PORT),
            Self::Halt => chip.raise(PortError::SDMA_HALT),
        }
    }

    /// What the driver has broken, if the error was not injected. The card's host reports failed DMA.
    pub fn rule(self) -> Option<&'static str> {
        Some(match self {
            Self::GenMismatch => "a descriptor must carry the queue's present generation",
            Self::OutOfBound => "a descriptor's data must fit the send buffer",
            Self::TailOutOfBound => "the tail must lie within the queue",
            Self::Base => "the queue must be aligned to 16 bytes",
            Self::FirstDesc => "a packet's first descriptor must have flag F",
            Self::MissingDw => "a packet's descriptors must cover it without a gap, up to flag L",
            Self::UnexpData => "a descriptor may not overlap another, or run past its packet",
            Self::DescAddrMisalign => "a descriptor's address must be a multiple of four",
            Self::Vl15 | Self::WrongPort => "SDMA sends on the data lanes of the first port only",
            Self::RpyTag | Self::DwEn | Self::MemRead | Self::Halt => return None,
        })
    }

    pub fn because(self, cause: impl Into<String>) -> Fault {
        Fault {
            kind: self,
            cause: cause.into(),
        }
    }
}

impl fmt::Display for SdmaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An error, and what brought it about.
#[derive(Clone, Debug, Serialize)]
pub struct Fault {
    pub kind: SdmaError,
    pub cause: String,
}

impl From<DmaError> for Fault {
    fn from(error: DmaError) -> Self {
        SdmaError::MemRead.because(error.to_string())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind, self.cause)
    }
}
