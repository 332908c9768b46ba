//! The register map, under the chip's own names. Every register is 64 bits wide.

use std::fmt;
use std::ops::{Index, IndexMut};

use softhca_firmware::qib::Serdes;

/// The bytes of one register.
pub const WIDTH: u64 = 8;
/// Receive contexts.
pub const CONTEXTS: usize = 18;
/// Entries of the eager array, which the contexts share out.
pub const EAGER_ENTRIES: usize = 18 * 1024;

/// Where the send buffers lie: small ones, then large ones, whose last two are for VL15.
pub mod send_buffers {
    pub const SMALL_BASE: u64 = 0x10_0000;
    pub const SMALL_STRIDE: u64 = 0x1000;
    pub const SMALL_SIZE: usize = 0x880;
    pub const SMALL_COUNT: usize = 128;
    pub const LARGE_BASE: u64 = 0x18_0000;
    pub const LARGE_STRIDE: u64 = 0x2000;
    pub const LARGE_SIZE: usize = 0x1080;
    pub const LARGE_COUNT: usize = 32;
    pub const FIRST_VL15: usize = SMALL_COUNT + LARGE_COUNT;
    pub const COUNT: usize = FIRST_VL15 + 2;
}
use send_buffers::*;

/// Where each context's head and tail registers lie.
pub const CONTEXT_BASE: u64 = 0x20_0000;
pub const CONTEXT_STRIDE: u64 = 0x1_0000;

/// Board 1 (QLE7340), software interface 2, architecture 1, chip 6.2.
const REVISION: u64 = 0x1_0201_0602;
/// SDR, DDR and QDR on the first port.
const ONE_PORT: u64 = 0b111;

const fn pair(low: u64, high: u64) -> u64 {
    high << 32 | low
}

/// What a write does to a register's stored value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing, though it may set something off.
    Fixed,
    Stored,
    /// Each one written clears that bit.
    OneClears,
}

struct Definition {
    register: Register,
    count: usize,
    access: Access,
    initial: u64,
}

macro_rules! registers {
    ($($offset:literal $name:ident $([$count:expr])? $access:ident $(= $initial:expr)?;)*) => {
        /// A register, or an array of them. Its value is its offset in BAR 0.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Register {
            $($name = $offset,)*
        }

        const MAP: &[Definition] = &[$(Definition {
            register: Register::$name,
            count: [$($count,)? 1][0],
            access: Access::$access,
            initial: [$($initial,)? 0][0],
        },)*];
    };
}

registers! {
    0x0000 Revision Fixed = REVISION;
    0x0008 Control Stored;
    0x0010 PageAlign Fixed = SMALL_STRIDE;
    0x0018 ContextCnt Fixed = CONTEXTS as u64;
    0x0020 Scratch Stored;
    0x0028 CntrRegBase Fixed = Register::Counters as u64;
    0x0030 SendRegBase Fixed = Register::SendBufAvail as u64;
    0x0038 UserRegBase Fixed = CONTEXT_BASE;
    0x0068 IntMask Stored;
    0x0070 IntStatus Fixed;
    0x0078 IntClear Fixed;
    0x0080 ErrMask Stored;
    0x0088 ErrStatus Fixed;
    0x0090 ErrClear Fixed;
    0x0098 HwErrMask Stored;
    0x00a0 HwErrStatus Fixed;
    0x00a8 HwErrClear Fixed;
    0x00b0 HwDiagCtrl Stored;
    0x00c0 ExtStatus Fixed;
    0x00c8 ExtCtrl Stored;
    0x00e0 GpioOut Stored;
    0x00e8 GpioMask Stored;
    0x00f0 GpioStatus Fixed;
    0x00f8 GpioClear Fixed;
    0x0100 RcvCtrl Stored;
    0x0110 RcvHdrSize Stored;
    0x0118 RcvHdrCnt Stored;
    0x0120 RcvHdrEntSize Stored;
    0x0128 RcvTidBase Fixed = Register::RcvTidArray as u64;
    0x0130 RcvTidCnt Fixed = 512;
    0x0138 RcvEgrBase Fixed = Register::RcvEgrArray as u64;
    0x0140 RcvEgrCnt Fixed;
    0x0190 FeatureMask Fixed = ONE_PORT;
    0x0198 ActiveFeatureMask Fixed = ONE_PORT;
    0x01c0 SendCtrl Stored;
    0x01c8 SendBufBase Fixed = pair(SMALL_BASE, LARGE_BASE);
    0x01d0 SendBufSize Fixed = pair(SMALL_SIZE as u64, LARGE_SIZE as u64);
    0x01d8 SendBufCnt Fixed = pair(SMALL_COUNT as u64, LARGE_COUNT as u64);
    0x01e0 SendBufAvailAddr Stored;
    0x0240 SendBufErr[3] OneClears;
    0x0280 RcvHdrAddr[CONTEXTS] Stored;
    0x0340 RcvHdrTailAddr[CONTEXTS] Stored;
    0x0460 AhbAccessCtrl Stored;
    0x0468 AhbTransaction Fixed = Serdes::READY;
    0x04c0 SendCheckMask[3] Stored;
    0x04e0 SendGrhCheckMask[3] Stored;
    0x0500 SendIbPacketMask[3] Stored;
    0x0540 IntRedirect[6] Stored;
    0x0570 IntGranted Fixed;
    0x0578 VecClrWithoutInt Fixed;
    0x0580 DcaCtrl[6] Stored;
    0x0c00 RcvAvailTimeOut[CONTEXTS] Stored;

    0x1028 PortCntrRegBase Fixed = Register::PortCounters as u64;
    0x1080 PortErrMask Stored;
    0x1088 PortErrStatus Fixed;
    0x1090 PortErrClear Fixed;
    0x1100 PortRcvCtrl Stored;
    0x1108 RcvBthQp Stored;
    0x1110 RcvQpMapTable[6] Stored;
    0x1140 PsStat Fixed;
    0x1148 PsStart Stored;
    0x1150 PsInterval Stored;
    0x1168 RcvPartitionKey Stored;
    0x1170 RcvQpMulticastContext Stored;
    0x1178 RcvPktLedCnt Stored;
    0x1180 SendDmaIdleCnt Fixed;
    0x1188 SendDmaReloadCnt Stored;
    0x1190 SendDmaDescCnt Stored;
    0x11c0 PortSendCtrl Stored;
    0x11f8 SendDmaBase Stored;
    0x1200 SendDmaLenGen Stored;
    0x1208 SendDmaTail Stored;
    0x1210 SendDmaHead Fixed;
    0x1218 SendDmaHeadAddr Stored;
    0x1220 SendDmaBufMask[3] Stored;
    0x1238 SendDmaStatus Fixed;
    0x1258 SendDmaPriorityThld Stored;
    0x1260 SendHdrErrSymptom Stored;
    0x1280 RxCreditVl[16] Stored;
    0x1480 SendDmaBufUsed[3] OneClears;
    0x14a8 SendCheckControl Stored;
    0x14b0 SendIbSlidMask Stored;
    0x14b8 SendIbSlidAssign Stored;
    0x1540 IbcStatusA Fixed;
    0x1548 IbcStatusB Fixed;
    0x1560 IbcCtrlA Stored;
    0x1568 IbcCtrlB Stored = 0x3_05ff;
    0x1570 IbcCtrlC Stored = 0x301;
    0x1588 HeartbeatGuid Stored;
    0x1590 IbSdTestIfTx Stored;
    0x15b8 IbNcModeCtrl Stored;
    0x15d8 IbPcsConfig Stored = 0x7;
    0x15e0 IbSerdesCtrl Stored = 0xff_a00f;
    0x1600 TxDeemphasisOverride Stored;
    0x1640 AdaptDisable[7] Stored;
    0x1bc0 HighPriorityLimit Stored;
    0x1c00 LowPriority[16] Stored;
    0x1e00 HighPriority[16] Stored;

    0x2000 AbsentSecondPort[512] Fixed;
    0x3000 SendBufAvail[6] Fixed;
    0x8000 MsixTable[64] Fixed;
    0x1_1000 Counters[512] Fixed;
    0x1_2000 PortCounters[512] Fixed;
    0x1_4000 RcvEgrArray[EAGER_ENTRIES] Stored;
    0x5_0000 RcvTidArray[CONTEXTS * 512] Fixed;
    0xd_0000 DdsMapTable[48] Fixed;
}

/// One register of the map.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    pub register: Register,
    /// Its place in an array.
    pub index: usize,
    pub access: Access,
    in_array: bool,
}

impl Location {
    /// The register that holds the byte at `offset`.
    pub fn of(offset: u64) -> Option<Self> {
        let below = MAP.partition_point(|definition| definition.register as u64 <= offset);
        let definition = MAP[..below].last()?;
        let index = ((offset - definition.register as u64) / WIDTH) as usize;
        (index < definition.count).then_some(Self {
            register: definition.register,
            index,
            access: definition.access,
            in_array: definition.count > 1,
        })
    }

    /// The offsets of the registers that are worth listing: all but the large tables.
    pub fn listed() -> impl Iterator<Item = u64> {
        let small = MAP.iter().filter(|definition| definition.count <= CONTEXTS);
        small.flat_map(|definition| {
            (definition.register as u64..)
                .step_by(WIDTH as usize)
                .take(definition.count)
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.register)?;
        if self.in_array {
            write!(f, "[{}]", self.index)?;
        }
        Ok(())
    }
}

impl Register {
    const fn slot(self) -> usize {
        self as usize / WIDTH as usize
    }
}

/// The stored values, up to the end of the eager array. All beyond it read as zero.
pub struct Registers(Box<[u64]>);

impl Default for Registers {
    fn default() -> Self {
        let mut registers = Self(vec![0; Register::RcvEgrArray.slot() + EAGER_ENTRIES].into());
        for definition in MAP.iter().filter(|definition| definition.initial != 0) {
            registers[definition.register] = definition.initial;
        }
        registers
    }
}

impl Registers {
    pub fn get(&self, location: Location) -> u64 {
        let slot = location.register.slot() + location.index;
        self.0.get(slot).copied().unwrap_or(0)
    }
}

impl Index<(Register, usize)> for Registers {
    type Output = u64;

    fn index(&self, (array, index): (Register, usize)) -> &u64 {
        &self.0[array.slot() + index]
    }
}

impl IndexMut<(Register, usize)> for Registers {
    fn index_mut(&mut self, (array, index): (Register, usize)) -> &mut u64 {
        &mut self.0[array.slot() + index]
    }
}

impl Index<Register> for Registers {
    type Output = u64;

    fn index(&self, register: Register) -> &u64 {
        &self[(register, 0)]
    }
}

impl IndexMut<Register> for Registers {
    fn index_mut(&mut self, register: Register) -> &mut u64 {
        &mut self[(register, 0)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_map_ascends_without_overlap_and_stores_all_that_is_writable() {
        for pair in MAP.windows(2) {
            let (this, next) = (&pair[0], &pair[1]);
            let end = this.register.slot() + this.count;
            assert!(end <= next.register.slot(), "{:?}", this.register);
            assert!(this.access == Access::Fixed || end <= Registers::default().0.len());
        }
    }
}
