//! What the chip's units share: registers, counters, the link, and the raising of events.

use softhca_card::{Category, Io};
use softhca_firmware::qib::{LinkState, LinkTraining};
use softhca_pci::{GuestAddress, Interrupts};
use softhca_wire::{Lid, OwnedPacket};
use zerocopy::{Immutable, IntoBytes};

use crate::bits::{
    ChipError, Control, HardwareError, IbcCtrlA, IbcCtrlB, IbcStatusA, Interrupt, PortError,
    PortSendCtrl,
};
use crate::counters::Counters;
use crate::registers::Register::{
    self, ErrMask, ErrStatus, GpioMask, GpioStatus, HwErrMask, HwErrStatus, IntMask, IntRedirect,
    IntStatus, PortErrMask, PortErrStatus,
};
use crate::registers::Registers;
use crate::traffic::TrafficTable;

/// The chip drives 48 address lines.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;
const REDIRECTS_PER_REGISTER: usize = 12;

/// A status register, its mask, and the register and bit that summarise them. Innermost first.
const SUMMARIES: [(Register, Register, Register, u64); 4] = [
    (
        HwErrStatus,
        HwErrMask,
        ErrStatus,
        ChipError::HARDWARE.bits(),
    ),
    (ErrStatus, ErrMask, IntStatus, Interrupt::ERROR.bits()),
    (
        PortErrStatus,
        PortErrMask,
        IntStatus,
        Interrupt::PORT_ERROR.bits(),
    ),
    (GpioStatus, GpioMask, IntStatus, Interrupt::GPIO.bits()),
];

/// Bits that latch in a status register until the driver clears them.
pub trait Event {
    const STATUS: Register;
    fn mask(self) -> u64;
}

macro_rules! events {
    ($($flags:ty => $status:ident),*) => {$(
        impl Event for $flags {
            const STATUS: Register = $status;

            fn mask(self) -> u64 {
                self.bits()
            }
        }
    )*};
}

events!(Interrupt => IntStatus, ChipError => ErrStatus, PortError => PortErrStatus, HardwareError => HwErrStatus);

/// The places of the ones in a word.
fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        place
    })
}

#[derive(Default)]
pub struct Chip {
    pub registers: Registers,
    pub counters: Counters,
    pub traffic: TrafficTable,
    /// Multicast sent in this step. No switch returns it, so the port itself has to receive it.
    pub looped: Vec<OwnedPacket>,
    link: LinkTraining,
    /// The interrupts whose message has been sent, and which the driver has not cleared since.
    signalled: u64,
}

impl Chip {
    pub fn raise<E: Event>(&mut self, event: E) {
        self.registers[E::STATUS] |= event.mask();
    }

    /// A write to IntClear. Zero clears nothing, and sends each pending message again.
    pub fn clear_interrupts(&mut self, cleared: u64) {
        self.registers[IntStatus] &= !cleared;
        self.signalled &= if cleared == 0 { 0 } else { !cleared };
    }

    /// Entry `index` of a table of five-bit numbers, `per_register` of them in each register.
    pub fn table_entry(&self, table: Register, per_register: usize, index: usize) -> usize {
        let register = self.registers[(table, index / per_register)];
        (register >> (index % per_register * 5) & 0x1f) as usize
    }

    fn vector(&self, interrupt: usize) -> u16 {
        self.table_entry(IntRedirect, REDIRECTS_PER_REGISTER, interrupt) as u16
    }

    /// The vectors that await the driver, one bit each.
    pub fn granted_vectors(&self) -> u64 {
        ones(self.signalled).fold(0, |vectors, bit| vectors | 1 << self.vector(bit))
    }

    /// Lets these vectors send their messages again.
    pub fn release_vectors(&mut self, vectors: u64) {
        for bit in ones(self.signalled) {
            if vectors >> self.vector(bit) & 1 != 0 {
                self.signalled &= !(1 << bit);
            }
        }
    }

    /// Latches the summary of each unmasked error, and signals what the driver has not been told.
    pub fn signal(&mut self, interrupts: &mut Interrupts) {
        for (status, mask, summary, bit) in SUMMARIES {
            if self.registers[status] & self.registers[mask] != 0 {
                self.registers[summary] |= bit;
            }
        }
        let pending = self.registers[IntStatus] & self.registers[IntMask];
        interrupts.intx = pending != 0;
        for bit in ones(pending & !self.signalled) {
            interrupts.raise(self.vector(bit));
            self.counters.interrupts += 1;
        }
        self.signalled = pending;
    }

    /// Writes to the guest's memory. The chip has no error bit for a write that goes nowhere.
    pub fn post<T: IntoBytes + Immutable>(&mut self, io: &Io<'_>, address: u64, value: &T) {
        let written = io.memory.put(GuestAddress(address & ADDRESS_MASK), value);
        self.counters.failed_dma_writes += u64::from(written.is_err());
    }

    pub fn send_control(&self) -> PortSendCtrl {
        PortSendCtrl::from_bits_retain(self.registers[Register::PortSendCtrl])
    }

    pub fn is_frozen(&self) -> bool {
        self.registers[Register::Control] & Control::FREEZE.bits() != 0
    }

    pub fn link(&self) -> &LinkTraining {
        &self.link
    }

    /// Whatever `change` does to the link is passed on to the cable and reported to the driver.
    pub fn change_link<R>(
        &mut self,
        io: &mut Io<'_>,
        change: impl FnOnce(&mut LinkTraining) -> R,
    ) -> R {
        let visible = |link: &LinkTraining| (link.state(), link.physical_state());
        let (before, had_cable) = (visible(&self.link), self.link.wants_cable());
        let result = change(&mut self.link);
        if self.link.wants_cable() != had_cable {
            io.link.set_enabled(!had_cable);
        }
        if visible(&self.link) != before {
            let (state, physical) = visible(&self.link);
            io.journal.trace(Category::States, None, || {
                format!("port {state:?}, {physical:?}")
            });
            self.raise(PortError::LINK_CHANGED);
            self.counters.link_changes += 1;
            let went_down = before.0 != LinkState::Down && state == LinkState::Down;
            self.counters.link_downs += u64::from(went_down);
        }
        result
    }

    /// The link is DDR if that is allowed: the driver renegotiates SDR, and retunes QDR at length.
    pub fn link_status(&self) -> IbcStatusA {
        let allowed = self.addressing();
        IbcStatusA::new()
            .with_state(self.link.state().into())
            .with_physical_state(self.link.physical_state().into())
            .with_four_lanes(allowed.widths() != 0)
            .with_ddr(allowed.ddr())
            .with_qdr(allowed.qdr() && !allowed.ddr())
    }

    fn addressing(&self) -> IbcCtrlB {
        self.registers[Register::IbcCtrlB].into()
    }

    pub fn lid(&self) -> Lid {
        Lid(self.addressing().lid())
    }

    /// Whether a unicast LID is one of the port's.
    pub fn owns(&self, lid: Lid) -> bool {
        (lid.0 ^ self.lid().0) & self.addressing().lid_mask() == 0
    }

    /// The bytes of the longest packet that the port passes, from the LRH through the ICRC.
    pub fn longest_packet(&self) -> usize {
        IbcCtrlA::from(self.registers[Register::IbcCtrlA]).longest_packet() * 4
    }
}
