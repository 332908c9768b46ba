//! A command as the driver posts it, and the ways in which it can fail.

use num_enum::{IntoPrimitive, TryFromPrimitive};
use softhca_pci::{DmaError, GuestAddress, GuestMemory};
use softhca_wire::Qpn;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Each displays under the name that the driver uses.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    IntoPrimitive,
    TryFromPrimitive,
    strum::Display,
    strum::VariantArray,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[repr(u16)]
pub enum Opcode {
    SysDis = 0x002,
    QueryDevLim = 0x003,
    QueryFw = 0x004,
    QueryAdapter = 0x006,
    InitHca = 0x007,
    CloseHca = 0x008,
    InitIb = 0x009,
    CloseIb = 0x00a,
    SetIb = 0x00c,
    #[strum(serialize = "SW2HW_MPT")]
    Sw2HwMpt = 0x00d,
    #[strum(serialize = "HW2SW_MPT")]
    Hw2SwMpt = 0x00f,
    MapEq = 0x012,
    #[strum(serialize = "SW2HW_EQ")]
    Sw2HwEq = 0x013,
    #[strum(serialize = "HW2SW_EQ")]
    Hw2SwEq = 0x014,
    #[strum(serialize = "SW2HW_CQ")]
    Sw2HwCq = 0x016,
    #[strum(serialize = "HW2SW_CQ")]
    Hw2SwCq = 0x017,
    #[strum(serialize = "RST2INIT")]
    ResetToInit = 0x019,
    #[strum(serialize = "INIT2RTR")]
    InitToRtr = 0x01a,
    #[strum(serialize = "RTR2RTS")]
    RtrToRts = 0x01b,
    #[strum(serialize = "RTS2RTS")]
    RtsToRts = 0x01c,
    #[strum(serialize = "SQERR2RTS")]
    SqErrToRts = 0x01d,
    #[strum(serialize = "2ERR")]
    ToError = 0x01e,
    #[strum(serialize = "RTS2SQD")]
    RtsToSqd = 0x01f,
    #[strum(serialize = "SQD2RTS")]
    SqdToRts = 0x020,
    #[strum(serialize = "ERR2RST")]
    ToReset = 0x021,
    QueryQp = 0x022,
    ConfSpecialQp = 0x023,
    MadIfc = 0x024,
    ReadMgm = 0x025,
    WriteMgm = 0x026,
    MgidHash = 0x027,
    ResizeCq = 0x02c,
    #[strum(serialize = "INIT2INIT")]
    InitToInit = 0x02d,
    SyncTpt = 0x02f,
    Nop = 0x031,
    #[strum(serialize = "SW2HW_SRQ")]
    Sw2HwSrq = 0x035,
    #[strum(serialize = "HW2SW_SRQ")]
    Hw2SwSrq = 0x036,
    QuerySrq = 0x037,
    #[strum(serialize = "SQD2SQD")]
    SqdToSqd = 0x038,
    ArmSrq = 0x040,
    RunFw = 0xff6,
    DisableLam = 0xff7,
    EnableLam = 0xff8,
    UnmapIcm = 0xff9,
    MapIcm = 0xffa,
    UnmapIcmAux = 0xffb,
    MapIcmAux = 0xffc,
    SetIcmSize = 0xffd,
    UnmapFa = 0xffe,
    MapFa = 0xfff,
}

/// A failed command's status code. Success is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoPrimitive)]
#[repr(u8)]
pub enum Status {
    InternalError = 0x01,
    BadOpcode = 0x02,
    BadParameter = 0x03,
    BadSystemState = 0x04,
    BadResource = 0x05,
    ExceedsLimit = 0x08,
    BadResourceState = 0x09,
    BadIndex = 0x0a,
    BadQpState = 0x10,
    BadSegment = 0x20,
    NoLocalMemory = 0x22,
    BadPacket = 0x30,
}

impl Status {
    pub(super) fn because(self, reason: &'static str) -> Refusal {
        Refusal {
            status: self,
            reason,
            is_routine: false,
        }
    }

    pub(super) fn routinely(self, reason: &'static str) -> Refusal {
        Refusal {
            is_routine: true,
            ..self.because(reason)
        }
    }

    /// Fails with this status unless `condition` holds.
    pub(super) fn unless(self, condition: bool, reason: &'static str) -> Result<(), Refusal> {
        if condition {
            Ok(())
        } else {
            Err(self.because(reason))
        }
    }
}

/// The status that the driver gets, and the explanation that the host's log gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: Status,
    pub reason: &'static str,
    /// A correct driver can draw it: it is an answer, not a mistake.
    pub is_routine: bool,
}

impl From<DmaError> for Refusal {
    fn from(error: DmaError) -> Self {
        Status::InternalError.because(match error {
            DmaError::NotBusMaster => "bus mastering is off",
            _ => "the mailbox is not in the guest's memory",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Command {
    pub opcode: u16,
    pub opcode_modifier: u8,
    /// A value, or the address of the input mailbox.
    pub input: u64,
    pub input_modifier: u32,
    /// The address of the output mailbox.
    pub output: u64,
}

impl Command {
    pub fn opcode(&self) -> Option<Opcode> {
        self.opcode.try_into().ok()
    }

    /// The queue pair that the command is about, if it is about one.
    pub fn qpn(&self) -> Option<Qpn> {
        use Opcode::*;
        let about_qp = matches!(
            self.opcode()?,
            ResetToInit
                | InitToInit
                | InitToRtr
                | RtrToRts
                | RtsToRts
                | SqErrToRts
                | RtsToSqd
                | SqdToSqd
                | SqdToRts
                | ToError
                | ToReset
                | QueryQp
        );
        about_qp.then(|| Qpn::new(self.input_modifier))
    }

    pub(super) fn mailbox<T: FromBytes + IntoBytes>(
        &self,
        memory: &GuestMemory,
    ) -> Result<T, Refusal> {
        Ok(memory.get(GuestAddress(self.input))?)
    }

    pub(super) fn reply<T: IntoBytes + Immutable>(
        &self,
        memory: &GuestMemory,
        value: &T,
    ) -> Result<(), Refusal> {
        Ok(memory.put(GuestAddress(self.output), value)?)
    }

    /// Replies unless the opcode modifier says that there is no output mailbox.
    pub(super) fn reply_if_wanted<T: IntoBytes + Immutable>(
        &self,
        memory: &GuestMemory,
        value: &T,
    ) -> Result<(), Refusal> {
        const NO_MAILBOX: u8 = 1;
        if self.opcode_modifier & NO_MAILBOX == 0 {
            self.reply(memory, value)
        } else {
            Ok(())
        }
    }
}
