//! The invariant CRC of RoCEv2 (InfiniBand Architecture, annex A17).
//!
//! It covers the IP and UDP headers, which a UDP socket neither takes nor shows, so they are rebuilt
//! here. Linux sets "don't fragment" on our socket and numbers the datagrams of one send from zero.
//! IPv6 has no such fields.

use std::net::{IpAddr, SocketAddr};

use crc32fast::Hasher;
use zerocopy::big_endian::U16;
use zerocopy::{FromBytes, IntoBytes};

use crate::{Bth, Gid, layout};

/// The bytes that the CRC takes at the end of a datagram.
pub const SIZE: usize = 4;
/// RoCEv2's UDP destination port.
pub const UDP_PORT: u16 = 4791;

const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const IPV6_ANY_FLOW: [u8; 4] = [0x6f, 0xff, 0xff, 0xff];
const IPV4_HEADER: usize = 20;
const DONT_FRAGMENT: u16 = 0x4000;
const PROTOCOL_UDP: u8 = 17;
/// The most datagrams in one send.
const REMEMBERED: usize = 64;

// What precedes a packet's BTH in the CRC. Fields that routers change are all ones.
layout! {
    struct Ipv4Preamble {
        lrh: [u8; 8],
        version: u8,
        type_of_service: u8,
        length: U16,
        id: U16,
        fragment: U16,
        time_to_live: u8,
        protocol: u8,
        checksum: U16,
        source: [u8; 4],
        destination: [u8; 4],
        udp: UdpHeader,
    }

    struct Ipv6Preamble {
        lrh: [u8; 8],
        version_class_and_flow: [u8; 4],
        length: U16,
        next_header: u8,
        hop_limit: u8,
        source: [u8; 16],
        destination: [u8; 16],
        udp: UdpHeader,
    }

    struct UdpHeader {
        source_port: U16,
        destination_port: U16,
        length: U16,
        checksum: U16,
    }
}

/// The two ends of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Flow {
    /// The CRC, in wire order, of a body (BTH through padding) in the IP packet numbered `id`.
    pub fn icrc(&self, id: u16, body: &[u8]) -> [u8; SIZE] {
        finish(self.preamble(id, body.len()), &mut body.to_vec())
    }

    /// The CRC of what precedes a body of `length` bytes.
    fn preamble(&self, id: u16, length: usize) -> u32 {
        let udp_length = size_of::<UdpHeader>() + length + SIZE;
        let udp = UdpHeader {
            source_port: self.source.port().into(),
            destination_port: self.destination.port().into(),
            length: (udp_length as u16).into(),
            checksum: U16::MAX_VALUE,
        };
        let mut hasher = Hasher::new();
        match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => hasher.update(
                Ipv4Preamble {
                    lrh: [u8::MAX; 8],
                    version: IPV4_WITHOUT_OPTIONS,
                    type_of_service: u8::MAX,
                    length: ((IPV4_HEADER + udp_length) as u16).into(),
                    id: id.into(),
                    fragment: DONT_FRAGMENT.into(),
                    time_to_live: u8::MAX,
                    protocol: PROTOCOL_UDP,
                    checksum: U16::MAX_VALUE,
                    source: source.octets(),
                    destination: destination.octets(),
                    udp,
                }
                .as_bytes(),
            ),
            (source, destination) => hasher.update(
                Ipv6Preamble {
                    lrh: [u8::MAX; 8],
                    version_class_and_flow: IPV6_ANY_FLOW,
                    length: udp.length,
                    next_header: PROTOCOL_UDP,
                    hop_limit: u8::MAX,
                    source: Gid::of_address(source).0,
                    destination: Gid::of_address(destination).0,
                    udp,
                }
                .as_bytes(),
            ),
        }
        hasher.finalize()
    }
}

/// The BTH's congestion byte counts as all ones. Changing it for a moment saves a pass.
#[inline]
fn finish(preamble: u32, body: &mut [u8]) -> [u8; SIZE] {
    let swap_tag = |body: &mut [u8], new| {
        let destination = &mut Bth::mut_from_prefix(body).ok()?.0.destination;
        let old = destination.tag();
        destination.set_tag(new);
        Some(old)
    };
    let tag = swap_tag(body, u8::MAX);
    let mut hasher = Hasher::new_with_initial(preamble);
    hasher.update(body);
    tag.and_then(|tag| swap_tag(body, tag));
    hasher.finalize().to_le_bytes()
}

/// Computes the CRCs of a stream. Its packets repeat a few lengths and numbers, so the part that
/// covers their IP and UDP headers is remembered.
pub struct Calculator {
    flow: Option<Flow>,
    /// A body's length and its preamble's CRC, by the number of the IP packet.
    preambles: [Option<(u16, u32)>; REMEMBERED],
}

impl Default for Calculator {
    fn default() -> Self {
        Self {
            flow: None,
            preambles: [None; REMEMBERED],
        }
    }
}

impl Calculator {
    /// The same as [`Flow::icrc`]. The body is left as it was.
    #[inline]
    pub fn icrc(&mut self, flow: &Flow, id: u16, body: &mut [u8]) -> [u8; SIZE] {
        if self.flow.as_ref() != Some(flow) {
            *self = Self::default();
            self.flow = Some(*flow);
        }
        // The headers hold only 16 bits of the length.
        let length = body.len() as u16;
        let compute = || flow.preamble(id, body.len());
        let preamble = match self.preambles.get_mut(usize::from(id)) {
            Some(Some((known, preamble))) if *known == length => *preamble,
            Some(other) => other.insert((length, compute())).1,
            None => compute(),
        };
        finish(preamble, body)
    }

    /// Checks a datagram's CRC and returns the number of the IP packet that it was computed for.
    ///
    /// A datagram that has the `likely` number gets a 32-bit check. For any other, 16 bits go to
    /// recovering the number.
    #[inline]
    pub fn verify(
        &mut self,
        flow: &Flow,
        likely: u16,
        body: &mut [u8],
        icrc: [u8; SIZE],
    ) -> Option<u16> {
        let difference =
            u32::from_le_bytes(self.icrc(flow, likely, body)) ^ u32::from_le_bytes(icrc);
        if difference == 0 {
            return Some(likely);
        }
        if flow.source.is_ipv6() {
            return None;
        }
        // A CRC is linear: dividing by x^8 for each byte from the number on leaves the flipped bits.
        let bytes = size_of::<Ipv4Preamble>() - std::mem::offset_of!(Ipv4Preamble, id) + body.len();
        let flipped = u16::try_from(rewind(difference, bytes * 8)).ok()?;
        Some(likely ^ flipped.swap_bytes())
    }
}

/// CRC-32's polynomial, with x^0 in the top bit.
const POLYNOMIAL: u32 = 0xedb8_8320;
/// The polynomial that gives 1 when multiplied by x.
const INVERSE_OF_X: u32 = POLYNOMIAL << 1 | 1;

fn multiply(a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    for bit in (0..32).rev() {
        product ^= b * (a >> bit & 1);
        b = (b >> 1) ^ (POLYNOMIAL * (b & 1));
    }
    product
}

/// Undoes the passage of `bits` zero bits through a CRC register.
fn rewind(mut register: u32, mut bits: usize) -> u32 {
    let mut power = INVERSE_OF_X;
    while bits != 0 {
        if bits & 1 != 0 {
            register = multiply(register, power);
        }
        power = multiply(power, power);
        bits >>= 1;
    }
    register
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flow() -> Flow {
        Flow {
            source: "127.0.0.2:4791".parse().unwrap(),
            destination: "127.0.0.3:4791".parse().unwrap(),
        }
    }

    #[test]
    fn the_packet_number_is_recovered() {
        for (id, words) in [(0, 3), (1, 4), (0x0100, 19), (0xbeef, 515), (0xffff, 1027)] {
            let mut body: Vec<u8> = (0..words * 4).map(|byte| byte as u8).collect();
            let icrc = flow().icrc(id, &body);
            assert_eq!(
                Calculator::default().verify(&flow(), 7, &mut body, icrc),
                Some(id)
            );
        }
    }

    #[test]
    fn what_is_remembered_changes_no_crc() {
        let reversed = Flow {
            source: flow().destination,
            destination: flow().source,
        };
        let mut calculator = Calculator::default();
        for round in 0..2000 {
            let flow = [flow(), reversed][round / 300 % 2];
            let (id, body) = (round % 70, vec![round as u8; 12 + round / 140 % 3 * 4]);
            let crc = calculator.icrc(&flow, id as u16, &mut body.clone());
            assert_eq!(crc, flow.icrc(id as u16, &body), "round {round}");
        }
    }

    #[test]
    fn every_flipped_bit_is_caught_except_in_the_congestion_byte() {
        let body = [0x5a; 80];
        let icrc = flow().icrc(0, &body);
        for bit in 0..body.len() * 8 {
            let mut damaged = body;
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(
                Calculator::default()
                    .verify(&flow(), 0, &mut damaged, icrc)
                    .is_some(),
                bit / 8 == 4,
                "bit {bit}"
            );
        }
    }
}
