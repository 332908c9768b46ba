//! Answers IPoIB's address resolution for a peer (RFC 4391).
//!
//! The connection manager finds a GID by resolving an IP address on `ib0`, where the peer is not.

use std::net::{IpAddr, Ipv6Addr};

use softhca_wire::{Bth, Deth, Envelope, Headers, OwnedPacket, Packet, Psn, Qpn, Tagged24, layout};
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::uplink::Peer;

/// Where the guest is told that the peer's IPoIB interface is. Nothing sent there leaves the card.
pub const IPOIB_QPN: Qpn = Qpn::new(0xff_fffe);

const ETHERTYPE_ARP: u16 = 0x0806;
const ETHERTYPE_IPV6: u16 = 0x86dd;
const ARP_REQUEST: u16 = 1;
const ARP_REPLY: u16 = 2;
const ICMPV6: u8 = 58;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const SOLICITED_AND_OVERRIDE: u32 = 0x6000_0000;
const TARGET_ADDRESS_OPTION: u8 = 2;

layout! {
    struct Encapsulation {
        ethertype: U16,
        reserved: U16,
    }

    struct HardwareAddress {
        /// The tag's flags stay clear: the peer does not offer connected mode.
        qpn: Tagged24,
        gid: [u8; 16],
    }

    struct Arp {
        types_and_lengths: [u8; 6],
        operation: U16,
        sender: HardwareAddress,
        sender_ip: [u8; 4],
        target: HardwareAddress,
        target_ip: [u8; 4],
    }

    struct Ipv6Header {
        flow: U32,
        length: U16,
        next_header: u8,
        hop_limit: u8,
        source: [u8; 16],
        destination: [u8; 16],
    }

    /// A neighbour solicitation or advertisement, with its one option.
    struct Discovery {
        kind: u8,
        code: u8,
        checksum: [u8; 2],
        flags: U32,
        target: [u8; 16],
        option: u8,
        option_words: u8,
        padding: U16,
        address: HardwareAddress,
    }
}

fn hardware_address(peer: &Peer) -> HardwareAddress {
    HardwareAddress {
        qpn: IPOIB_QPN.into(),
        gid: peer.gid.0,
    }
}

/// The answer to a packet that asks for the address of a peer which `find` knows.
pub fn answer_for<'a>(
    packet: Packet<'_>,
    find: impl Fn(IpAddr) -> Option<&'a Peer>,
) -> Option<OwnedPacket> {
    let (headers, payload) = Headers::parse(packet.body).ok()?;
    let deth = headers.deth?;
    let (encapsulation, frame) = Encapsulation::read_from_prefix(payload).ok()?;
    let (peer, answer) = match encapsulation.ethertype.get() {
        ETHERTYPE_ARP => {
            let (request, _) = Arp::read_from_prefix(frame).ok()?;
            let peer =
                find(request.target_ip.into()).filter(|_| request.operation == ARP_REQUEST)?;
            (peer, arp_reply(&request, peer))
        }
        ETHERTYPE_IPV6 => {
            let (ip, rest) = Ipv6Header::read_from_prefix(frame).ok()?;
            let (request, _) = Discovery::read_from_prefix(rest).ok()?;
            let solicits = (ip.next_header, request.kind) == (ICMPV6, SOLICITATION)
                && !Ipv6Addr::from(ip.source).is_unspecified();
            let peer = find(request.target.into()).filter(|_| solicits)?;
            (peer, advertisement(&ip, request.target, peer))
        }
        _ => return None,
    };
    let bth = Bth::new(
        headers.bth.opcode(),
        headers.bth.pkey(),
        deth.source.qpn(),
        Psn::default(),
    );
    let headers = Headers {
        bth,
        deth: Some(Deth::new(deth.qkey(), IPOIB_QPN)),
        ..headers
    };
    Some(OwnedPacket {
        envelope: Envelope {
            dlid: packet.envelope.slid,
            slid: peer.lid,
            ..Envelope::default()
        },
        body: headers.with_payload(&[encapsulation.as_bytes(), &answer].concat()),
    })
}

fn arp_reply(request: &Arp, peer: &Peer) -> Vec<u8> {
    let reply = Arp {
        operation: ARP_REPLY.into(),
        sender: hardware_address(peer),
        sender_ip: request.target_ip,
        target: request.sender,
        target_ip: request.sender_ip,
        ..*request
    };
    reply.as_bytes().to_vec()
}

fn advertisement(request: &Ipv6Header, target: [u8; 16], peer: &Peer) -> Vec<u8> {
    let ip = Ipv6Header {
        length: (size_of::<Discovery>() as u16).into(),
        source: target,
        destination: request.source,
        ..*request
    };
    let mut answer = Discovery {
        kind: ADVERTISEMENT,
        flags: SOLICITED_AND_OVERRIDE.into(),
        target,
        option: TARGET_ADDRESS_OPTION,
        option_words: size_of::<HardwareAddress>().div_ceil(8) as u8,
        address: hardware_address(peer),
        ..Discovery::new_zeroed()
    };
    let covered = [
        &ip.source,
        &ip.destination,
        ip.length.as_bytes(),
        &[0, ICMPV6],
        answer.as_bytes(),
    ];
    answer.checksum = internet_checksum::checksum(&covered.concat());
    [ip.as_bytes(), answer.as_bytes()].concat()
}
