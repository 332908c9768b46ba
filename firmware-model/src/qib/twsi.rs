//! A 256-byte memory on the two-wire (I²C) bus, which the driver clocks one edge at a time.

/// The levels of the two wires, as the host leaves them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Wires {
    pub clock: bool,
    pub data: bool,
}

/// What the byte in transit is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// None of ours: wait for a start condition.
    Idle,
    Device,
    Offset,
    Write,
    Read,
}

/// Whether a memory heeds the host now.
#[derive(Clone, Copy)]
pub struct Selection {
    /// Its bus address, with the read bit clear, or none while it is deselected.
    pub device: Option<u8>,
    pub writable: bool,
}

const READ: u8 = 1;
/// The clock pulse that follows a byte's eight, in which the receiver acknowledges.
const ACKNOWLEDGE: u8 = 9;

pub struct Memory {
    bytes: [u8; 256],
    offset: u8,
    wires: Wires,
    phase: Phase,
    pulses: u8,
    shifter: u8,
    /// Whether this memory holds the data wire low.
    pub pulls_data_low: bool,
}

impl Memory {
    pub fn new(bytes: [u8; 256]) -> Self {
        Self {
            bytes,
            offset: 0,
            wires: Wires {
                clock: true,
                data: true,
            },
            phase: Phase::Idle,
            pulses: 0,
            shifter: 0,
            pulls_data_low: false,
        }
    }

    pub fn observe(&mut self, wires: Wires, selection: Selection) {
        let before = std::mem::replace(&mut self.wires, wires);
        match (before.clock, wires.clock) {
            // Data that changes under a high clock is a start or stop condition.
            (true, true) if before.data != wires.data => {
                self.phase = if wires.data {
                    Phase::Idle
                } else {
                    Phase::Device
                };
                self.pulses = 0;
                self.pulls_data_low = false;
            }
            _ if self.phase == Phase::Idle => {}
            (false, true) => self.sample(wires.data),
            (true, false) => self.advance(selection),
            _ => {}
        }
    }

    fn sample(&mut self, bit: bool) {
        self.pulses += 1;
        if self.pulses < ACKNOWLEDGE {
            self.shifter = self.shifter << 1 | u8::from(bit);
        } else if bit && !self.pulls_data_low {
            // Nobody acknowledged, so the transfer is over.
            self.phase = Phase::Idle;
        }
    }

    fn advance(&mut self, selection: Selection) {
        if self.pulses == ACKNOWLEDGE - 1 {
            self.pulls_data_low = self.accept(selection);
            return;
        }
        if self.pulses == ACKNOWLEDGE {
            self.pulses = 0;
            if self.phase == Phase::Read {
                self.shifter = self.bytes[self.next_offset()];
            }
        }
        self.pulls_data_low = self.phase == Phase::Read && self.shifter.leading_zeros() > 0;
    }

    /// Takes the byte that has just ended, and returns whether to acknowledge it.
    fn accept(&mut self, selection: Selection) -> bool {
        let byte = self.shifter;
        self.phase = match self.phase {
            Phase::Read => return false,
            Phase::Device if selection.device == Some(byte) => Phase::Offset,
            Phase::Device if selection.device == Some(byte ^ READ) => Phase::Read,
            Phase::Offset => {
                self.offset = byte;
                Phase::Write
            }
            Phase::Write if selection.writable => {
                self.bytes[self.next_offset()] = byte;
                Phase::Write
            }
            _ => Phase::Idle,
        };
        self.phase != Phase::Idle
    }

    fn next_offset(&mut self) -> usize {
        let offset = self.offset;
        self.offset = offset.wrapping_add(1);
        offset.into()
    }
}
