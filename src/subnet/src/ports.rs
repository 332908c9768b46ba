//! The numbering of the switch's ports.

use std::fmt;

use softhca_wire::layout;
use zerocopy::FromZeros;
use zerocopy::big_endian::U16;

layout! {
    /// A port of the switch. Cards are on 1 to 254, and 0 is the switch's own.
    #[derive(Default, PartialOrd, Ord, Hash)]
    pub struct PortNumber(pub u8);

    /// Some of the switch's ports, sixteen to a word as in the multicast forwarding table.
    pub struct PortSet(pub(crate) [U16; 16]);
}

impl PortNumber {
    pub const MANAGEMENT: Self = Self(0);
    pub const LAST: Self = Self(254);
    /// In a forwarding table: there is no route.
    pub const NONE: Self = Self(0xff);

    /// The ports that cards plug into.
    pub fn external() -> impl Iterator<Item = Self> {
        (1..=Self::LAST.0).map(Self)
    }

    pub fn is_external(self) -> bool {
        self != Self::MANAGEMENT && self != Self::NONE
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for PortNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PortSet {
    const WORD: u8 = u16::BITS as u8;

    pub fn set(&mut self, port: PortNumber, present: bool) {
        let word = &mut self.0[usize::from(port.0 / Self::WORD)];
        let shift = port.0 % Self::WORD;
        word.set(word.get() & !(1 << shift) | u16::from(present) << shift);
    }

    pub fn contains(&self, port: PortNumber) -> bool {
        self.0[usize::from(port.0 / Self::WORD)].get() >> (port.0 % Self::WORD) & 1 != 0
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn iter(self) -> impl Iterator<Item = PortNumber> {
        (0..Self::WORD)
            .filter(move |&word| self.0[usize::from(word)] != 0)
            .flat_map(|word| (0..Self::WORD).map(move |bit| PortNumber(word * Self::WORD + bit)))
            .filter(move |&port| self.contains(port))
    }
}

impl Default for PortSet {
    fn default() -> Self {
        Self::new_zeroed()
    }
}

impl FromIterator<PortNumber> for PortSet {
    fn from_iter<I: IntoIterator<Item = PortNumber>>(ports: I) -> Self {
        let mut set = Self::default();
        ports.into_iter().for_each(|port| set.set(port, true));
        set
    }
}

impl From<PortNumber> for PortSet {
    fn from(port: PortNumber) -> Self {
        Self::from_iter([port])
    }
}
