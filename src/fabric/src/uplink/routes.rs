//! Checks the addresses that a card is to reach, and finds the MTU of the routes to them.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, UdpSocket};

use nix::sys::socket::{getsockopt, sockopt};
use nix::{getsockopt_impl, libc, sockopt_impl};
use softhca_subnet::PortNumber;
use softhca_wire::{Guid, Mtu, icrc};

use super::UplinkOptions;

/// The most that UDP, transport headers and the ICRC add to a payload.
const OVERHEAD: u32 = 8 + 12 + 16 + 4 + 4;
const IPV4_HEADER: u32 = 20;
const IPV6_HEADER: u32 = 40;

sockopt_impl!(
    Ipv6Mtu,
    GetOnly,
    libc::IPPROTO_IPV6,
    libc::IPV6_MTU,
    libc::c_int
);

fn refuse<T>(reason: String) -> io::Result<T> {
    Err(io::Error::new(ErrorKind::InvalidInput, reason))
}

/// Returns the largest payload that one datagram carries to every member and peer.
pub(super) fn check(options: &UplinkOptions, own: IpAddr) -> io::Result<Mtu> {
    if options.peers.contains(&own) {
        return refuse(format!(
            "--peer {own} is this card's own address; give the other device's"
        ));
    }
    let mut mtu = options.mtu.unwrap_or(Mtu::B4096);
    let mut guids = HashMap::new();
    for &other in [own].iter().chain(&options.members).chain(&options.peers) {
        if other.is_ipv4() != own.is_ipv4() {
            return refuse(format!(
                "{own} cannot reach {other}; use IPv4 or IPv6 for both"
            ));
        }
        let guid = Guid::of_address(other);
        if guid == Guid(0)
            || guids
                .insert(guid, other)
                .is_some_and(|earlier| earlier != other)
        {
            return refuse(format!(
                "the low 64 bits of {other} are its GUID, and must be nonzero and unique in the subnet; use another address"
            ));
        }
        if guids.len() > PortNumber::external().count() {
            return refuse(format!(
                "a subnet has room for {} cards and peers",
                PortNumber::LAST
            ));
        }
        if other != own {
            let room = room(own, other)
                .or_else(|error| refuse(format!("no route from {own} to {other}: {error}")))?;
            let fitting = (1..=mtu.into()).filter_map(|code: u8| Mtu::try_from(code).ok());
            mtu = fitting
                .filter(|mtu| mtu.bytes() + OVERHEAD <= room)
                .max()
                .unwrap_or_default();
        }
    }
    Ok(mtu)
}

/// What an IP packet on the route can hold. Nothing is sent.
fn room(own: IpAddr, other: IpAddr) -> io::Result<u32> {
    let socket = UdpSocket::bind((own, 0))?;
    socket.connect((other, icrc::UDP_PORT))?;
    let (mtu, header) = match own {
        IpAddr::V4(_) => (getsockopt(&socket, sockopt::IpMtu)?, IPV4_HEADER),
        IpAddr::V6(_) => (getsockopt(&socket, Ipv6Mtu)?, IPV6_HEADER),
    };
    Ok(mtu.unsigned_abs().saturating_sub(header))
}
