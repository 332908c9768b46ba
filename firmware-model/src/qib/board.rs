//! What the chip's general-purpose pins are wired to.

use bitflags::bitflags;
use softhca_wire::Guid;

use super::twsi::{Memory, Selection, Wires};
use super::{eeprom, qsfp};

const QSFP_ADDRESS: u8 = 0xa0;
const EEPROM_ADDRESS: u8 = 0xa2;

bitflags! {
    /// The pins that are high. One that nothing drives is pulled up.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Pins: u16 {
        const CLOCK = 1 << 0;
        const DATA = 1 << 1;
        const CABLE_DESELECTED = 1 << 2;
        const CABLE_ABSENT = 1 << 3;
        const EEPROM_PROTECTED = 1 << 14;
        const _ = !0;
    }
}

/// The EEPROM and the cable's module. They keep their contents when the chip is reset.
pub struct Board {
    eeprom: Memory,
    cable: Memory,
    driven: Pins,
}

impl Board {
    pub fn new(guid: Guid) -> Self {
        Self {
            eeprom: eeprom::contents(guid),
            cable: qsfp::contents(guid),
            driven: Pins::all(),
        }
    }

    /// The chip pulls low every pin that is not in `high`.
    pub fn drive(&mut self, high: Pins) {
        self.driven = high;
        let wires = Wires {
            clock: high.contains(Pins::CLOCK),
            data: high.contains(Pins::DATA),
        };
        let eeprom = Selection {
            device: Some(EEPROM_ADDRESS),
            writable: !high.contains(Pins::EEPROM_PROTECTED),
        };
        let cable = Selection {
            device: (!high.contains(Pins::CABLE_DESELECTED)).then_some(QSFP_ADDRESS),
            writable: false,
        };
        self.eeprom.observe(wires, eeprom);
        self.cable.observe(wires, cable);
    }

    pub fn pins(&self) -> Pins {
        let mut pins = self.driven - Pins::CABLE_ABSENT;
        if self.eeprom.pulls_data_low || self.cable.pulls_data_low {
            pins -= Pins::DATA;
        }
        pins
    }
}

#[cfg(test)]
mod tests {
    use super::super::sum;
    use super::*;

    /// The host's side of the bus.
    struct Host {
        board: Board,
        pins: Pins,
    }

    impl Host {
        fn new(low: Pins) -> Self {
            Self {
                board: Board::new(Guid(0xffff_7f00_0009)),
                pins: !low,
            }
        }

        fn set(&mut self, pin: Pins, high: bool) {
            self.pins.set(pin, high);
            self.board.drive(self.pins);
        }

        fn bit(&mut self, bit: bool) -> bool {
            self.set(Pins::CLOCK, false);
            self.set(Pins::DATA, bit);
            self.set(Pins::CLOCK, true);
            self.board.pins().contains(Pins::DATA)
        }

        fn byte(&mut self, byte: u8) -> u8 {
            let bits = (0..8).rev().map(|place| byte >> place & 1 != 0);
            bits.fold(0, |seen, bit| seen << 1 | u8::from(self.bit(bit)))
        }

        /// Starts a transfer, and returns whether every byte was acknowledged.
        fn send(&mut self, bytes: &[u8]) -> bool {
            self.bit(true);
            self.set(Pins::DATA, false);
            bytes.iter().all(|byte| {
                self.byte(*byte);
                !self.bit(true)
            })
        }

        fn read(&mut self, device: u8, offset: u8, count: usize) -> Vec<u8> {
            assert!(self.send(&[device, offset]) && self.send(&[device | 1]));
            let next = |number| {
                let byte = self.byte(u8::MAX);
                self.bit(number == count);
                byte
            };
            (1..=count).map(next).collect()
        }
    }

    #[test]
    fn the_eeprom_holds_the_guid_under_a_checksum() {
        let bytes = Host::new(Pins::empty()).read(EEPROM_ADDRESS, 0, 128);
        assert_eq!(bytes[3..12], [0, 0, 0xff, 0xff, 0x7f, 0, 0, 9, 1]);
        assert!(bytes[46..].starts_with(b"Tested successfully\0"));
        assert_eq!(sum(&bytes), u8::MAX);
    }

    #[test]
    fn the_eeprom_takes_writes_only_while_unprotected() {
        let mut host = Host::new(Pins::empty());
        assert!(!host.send(&[EEPROM_ADDRESS, 200, 7]));
        host.set(Pins::EEPROM_PROTECTED, false);
        assert!(host.send(&[EEPROM_ADDRESS, 201, 8, 9]));
        assert_eq!(host.read(EEPROM_ADDRESS, 200, 3), [0xff, 8, 9]);
    }

    #[test]
    fn the_cable_answers_only_while_selected() {
        assert!(!Host::new(Pins::empty()).send(&[QSFP_ADDRESS]));
        let bytes = Host::new(Pins::CABLE_DESELECTED).read(QSFP_ADDRESS, 0, 256);
        assert!(bytes[148..].starts_with(b"softhca "));
        assert_eq!(sum(&bytes[128..191]), bytes[191]);
        assert_eq!(sum(&bytes[192..223]), bytes[223]);
    }
}
