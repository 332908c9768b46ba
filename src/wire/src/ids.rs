//! The identifiers that InfiniBand packets carry.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::{Add, Sub};

use num_enum::{IntoPrimitive, TryFromPrimitive};

const LOW_24_BITS: u32 = 0x00ff_ffff;

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident($vis:vis $inner:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name($vis $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

identifier!(
    /// A port's or multicast group's address within its subnet.
    Lid(pub u16), "{:#06x}"
);
identifier!(
    /// A 24-bit queue pair number.
    Qpn(u32), "{:#08x}"
);
identifier!(
    /// A 24-bit packet sequence number. It wraps: compare with [`Psn::precedes`].
    Psn(u32), "{:#08x}"
);
identifier!(
    /// A partition key: 15 bits name the partition and the top bit marks a full member.
    Pkey(pub u16), "{:#06x}"
);
identifier!(
    /// The key that admits a datagram to a queue pair.
    Qkey(pub u32), "{:#010x}"
);
identifier!(
    /// The local or remote key of a memory region.
    MemoryKey(pub u32), "{:#010x}"
);
identifier!(
    /// The permanent identity of a node or port.
    Guid(pub u64), "{:#018x}"
);
identifier!(
    /// A 4-bit service level.
    ServiceLevel(u8), "{}"
);

impl Lid {
    /// The LID of a port that no manager has configured.
    pub const UNASSIGNED: Self = Self(0);
    pub const FIRST_MULTICAST: Self = Self(0xc000);
    /// Accepted by any port; directed-route management packets use it.
    pub const PERMISSIVE: Self = Self(0xffff);

    pub fn is_unicast(self) -> bool {
        self != Self::UNASSIGNED && self < Self::FIRST_MULTICAST
    }

    pub fn is_multicast(self) -> bool {
        self >= Self::FIRST_MULTICAST && self != Self::PERMISSIVE
    }
}

impl Qpn {
    /// QP0, for subnet management.
    pub const SMI: Self = Self(0);
    /// QP1, for general services.
    pub const GSI: Self = Self(1);
    pub const MULTICAST: Self = Self(LOW_24_BITS);

    /// Keeps the low 24 bits.
    pub const fn new(value: u32) -> Self {
        Self(value & LOW_24_BITS)
    }

    pub const fn get(self) -> u32 {
        self.0
    }
}

/// Reads decimal, or hexadecimal after `0x`.
impl std::str::FromStr for Qpn {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let value = parse_int::parse(&text.to_ascii_lowercase())
            .ok()
            .filter(|value| *value <= LOW_24_BITS);
        value
            .map(Self)
            .ok_or("give a queue pair's 24-bit number, in decimal or in hexadecimal after 0x")
    }
}

impl From<Qpn> for u32 {
    fn from(qpn: Qpn) -> u32 {
        qpn.0
    }
}

impl Psn {
    /// Half of the number space: what lies this far ahead counts as behind.
    pub const HALF: u32 = 1 << 23;

    /// Keeps the low 24 bits.
    pub const fn new(value: u32) -> Self {
        Self(value & LOW_24_BITS)
    }

    pub const fn get(self) -> u32 {
        self.0
    }

    /// How many steps lead from `earlier` to this number.
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & LOW_24_BITS
    }

    /// Whether this number lies in the half of the space that is behind `other`.
    pub fn precedes(self, other: Self) -> bool {
        self.since(other) >= Self::HALF
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    fn add(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_add(steps))
    }
}

impl Sub<u32> for Psn {
    type Output = Self;

    fn sub(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_sub(steps))
    }
}

impl Pkey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);
    const FULL_MEMBER: u16 = 0x8000;

    /// The partition's number, without the membership bit. Zero names no partition.
    pub fn partition(self) -> u16 {
        self.0 & !Self::FULL_MEMBER
    }

    /// The key of the partition's full members.
    pub fn full(self) -> Self {
        Self(self.0 | Self::FULL_MEMBER)
    }

    pub fn is_full_member(self) -> bool {
        self.0 & Self::FULL_MEMBER != 0
    }

    /// Whether holders of the two keys may talk: one partition, and at least one full member.
    pub fn admits(self, other: Self) -> bool {
        self.partition() != 0
            && self.partition() == other.partition()
            && (self.is_full_member() || other.is_full_member())
    }
}

impl Qkey {
    /// The well-known key of QP1.
    pub const GSI: Self = Self(0x8001_0000);

    /// In a send request, such a key stands for the queue pair's own.
    pub fn is_controlled(self) -> bool {
        self.0 >> 31 != 0
    }
}

impl Guid {
    /// The GUID of the port at a wire address: the low half of that address's GID.
    pub fn of_address(address: impl Into<IpAddr>) -> Self {
        Gid::of_address(address.into()).guid()
    }
}

impl ServiceLevel {
    /// Keeps the low 4 bits.
    pub const fn new(value: u8) -> Self {
        Self(value & 0xf)
    }

    pub const fn get(self) -> u8 {
        self.0
    }
}

/// A global address: a subnet prefix and a GUID, or a multicast group.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// `fe80::`, the prefix of a subnet that has no other.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    pub fn new(prefix: u64, guid: Guid) -> Self {
        Self((u128::from(prefix) << 64 | u128::from(guid.0)).to_be_bytes())
    }

    /// RoCEv2's GID for an address. One for IPv4 has the prefix 0.
    pub fn of_address(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }

    /// The inverse of [`Self::of_address`].
    pub fn address(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    pub fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    pub fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    pub fn is_multicast(self) -> bool {
        Ipv6Addr::from(self.0).is_multicast()
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Ipv6Addr::from(self.0), f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The largest payload of one packet, in InfiniBand's encoding.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, IntoPrimitive, TryFromPrimitive,
)]
#[repr(u8)]
pub enum Mtu {
    #[default]
    B256 = 1,
    B512 = 2,
    B1024 = 3,
    B2048 = 4,
    B4096 = 5,
}

impl Mtu {
    pub const fn bytes(self) -> u32 {
        128 << self as u8
    }

    /// How many packets carry a message of `length` bytes. An empty message takes one.
    pub fn packets(self, length: u32) -> u32 {
        length.div_ceil(self.bytes()).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_numbers_compare_across_the_wrap() {
        let last = Psn::new(0xff_ffff);
        assert_eq!(last + 3, Psn::new(2));
        assert_eq!(Psn::new(2).since(last), 3);
        assert!(last.precedes(last + 3));
        assert!(!(last + 3).precedes(last));
        assert!(!last.precedes(last));
    }

    #[test]
    fn two_limited_members_cannot_talk() {
        assert!(Pkey(0x8001).admits(Pkey(0x0001)));
        assert!(!Pkey(0x0001).admits(Pkey(0x0001)));
        assert!(!Pkey(0x8001).admits(Pkey(0x8002)));
        assert!(!Pkey(0x8000).admits(Pkey(0x8000)));
    }

    #[test]
    fn a_guid_under_prefix_zero_is_the_mapped_address() {
        let guid = Guid::of_address([127, 0, 0, 9]);
        assert_eq!(Gid::new(0, guid).to_string(), "::ffff:127.0.0.9");
    }
}
