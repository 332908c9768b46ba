//! Translation between a card's InfiniBand packets and a peer that speaks only RoCEv2.
//!
//! The peer has a proxy in the subnet, and so a LID and a GID. Its own idea of a GID is an IP address.

mod neighbours;

use softhca_wire::mad::{Class, CmAttribute, ConnectRequest, Datagram, MadHeader};
use softhca_wire::{Envelope, Gid, GlobalRoute, Headers, Packet, Qpn, Service};
use zerocopy::FromBytes;

pub use self::neighbours::{IPOIB_QPN, answer_for};
use crate::uplink::Peer;

/// What the GRH that we make up says. The IP header's own is not known.
const HOP_LIMIT: u8 = 64;

/// The route headers of a packet from a peer, or `None` if no peer may send it.
///
/// A connected queue pair, and QP1, must not see a GRH that its path lacks. Other datagrams need
/// one, because a RoCE program expects to learn its sender from it.
pub fn envelope(body: &[u8], from: &Peer, to: &Peer) -> Option<Envelope> {
    let bth = Headers::parse_prefix(body).ok()?.0.bth;
    let global = bth.opcode().service() == Some(Service::Ud) && bth.qpn() != Qpn::GSI;
    (![Qpn::SMI, Qpn::MULTICAST].contains(&bth.qpn())).then(|| Envelope {
        dlid: to.lid,
        slid: from.lid,
        global: global.then_some(GlobalRoute {
            sgid: from.gid,
            dgid: to.gid,
            hop_limit: HOP_LIMIT,
            ..GlobalRoute::default()
        }),
        ..Envelope::default()
    })
}

/// Whether a packet for a peer is really for its proxy's counters or its imaginary IPoIB interface.
pub fn is_for_proxy(packet: Packet<'_>) -> bool {
    match Headers::parse_prefix(packet.body).map(|(headers, _)| headers.bth.qpn()) {
        Ok(Qpn::GSI) => {
            Datagram::parse(packet).is_some_and(|mad| mad.header().class() == Class::Performance)
        }
        Ok(qpn) => qpn == IPOIB_QPN,
        Err(_) => false,
    }
}

/// The connection request in a packet, if that is what it holds.
fn connect_request(body: &mut [u8]) -> Option<&mut ConnectRequest> {
    let (headers, _) = Headers::parse(body).ok()?;
    let mad = body
        .get_mut(headers.size()..)
        .filter(|_| headers.bth.qpn() == Qpn::GSI)?;
    let (header, message) = MadHeader::mut_from_prefix(mad).ok()?;
    let is_request =
        header.class() == Class::Communication && header.attribute == u16::from(CmAttribute::Req);
    ConnectRequest::mut_from_bytes(message)
        .ok()
        .filter(|_| is_request)
}

/// Makes a connection request name both ends by their IP addresses.
pub fn translate_outbound(body: &mut [u8], from: &Peer, to: &Peer) {
    if let Some(ConnectRequest { primary, .. }) = connect_request(body) {
        primary.local_gid = Gid::of_address(from.address).0;
        primary.remote_gid = Gid::of_address(to.address).0;
    }
}

/// Makes a connection request describe a path within the subnet.
pub fn translate_inbound(body: &mut [u8], from: &Peer, to: &Peer) {
    if let Some(ConnectRequest { primary, .. }) = connect_request(body) {
        (primary.local_lid, primary.remote_lid) = (from.lid.0.into(), to.lid.0.into());
        (primary.local_gid, primary.remote_gid) = (from.gid.0, to.gid.0);
        // With any other, the connection would send and expect a GRH.
        primary.timing.set_hop_limit(0);
    }
}
