//! What a port sends to a RoCEv2 device, and takes from it.

mod bench;
mod plugged;

use softhca_fabric::Loopback;
use softhca_wire::mad::{Class, CmAttribute, ConnectRequest, Datagram, MadHeader, Method};
use softhca_wire::{Envelope, Gid, GlobalRoute, Headers, Lid, Link, OwnedPacket, Qpn, Service};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use bench::{Bench, body};

#[test]
fn a_peer_is_reached_by_gid_or_lid_and_gets_nothing_but_the_packets() {
    let mut bench = Bench::new(1);
    let global = GlobalRoute {
        dgid: Gid::of_address(bench.peer_address()),
        ..GlobalRoute::default()
    };
    // Far more than a softhca port would be sent without a word about credit.
    for (dlid, global) in [(Lid::UNASSIGNED, Some(global)), (bench.peer_lid, None)].repeat(50) {
        let packet = OwnedPacket {
            envelope: Envelope {
                dlid,
                slid: bench.own_lid,
                global,
                ..Envelope::default()
            },
            body: body(Service::Rc, 9, &[7; 2048]),
        };
        assert!(bench.port.has_room(&packet.envelope));
        assert_eq!(bench.outbound(&packet), packet.body);
    }
}

#[test]
fn only_the_named_address_is_heard_and_only_datagrams_get_a_grh() {
    let mut bench = Bench::new(2);
    let peer = bench.peer_address();
    let connected = bench
        .inbound(peer, &body(Service::Rc, 9, b"data"))
        .unwrap()
        .envelope;
    assert_eq!(
        (connected.slid, connected.dlid, connected.global),
        (bench.peer_lid, bench.own_lid, None)
    );
    let datagram = bench
        .inbound(peer, &body(Service::Ud, 9, b"data"))
        .unwrap()
        .envelope;
    assert_eq!(datagram.global.unwrap().sgid, Gid::of_address(peer));
    assert_eq!(bench.inbound(peer, &body(Service::Ud, 0, &[0; 256])), None);
    assert_eq!(bench.inbound(peer, &body(Service::Rc, 9, &[0; 4096])), None);
    assert_eq!(
        bench.inbound([127, 0, 0, 1].into(), &body(Service::Rc, 9, b"data")),
        None
    );
}

#[test]
fn a_peer_s_connection_request_gets_a_path_within_the_subnet() {
    let mut bench = Bench::new(3);
    let mut request = ConnectRequest::new_zeroed();
    request.primary.timing.set_hop_limit(64);
    let header = MadHeader::new(
        Class::Communication,
        Method::Send,
        CmAttribute::Req.into(),
        1,
    );
    let mad = [header.as_bytes(), request.as_bytes()]
        .concat()
        .try_into()
        .unwrap();
    let sent = Datagram::new(Lid::UNASSIGNED, Lid::UNASSIGNED, mad).to_packet();
    let packet = bench.inbound(bench.peer_address(), &sent.body).unwrap();
    let mad = Datagram::parse(packet.as_packet()).unwrap().mad;
    let path = ConnectRequest::read_from_suffix(&mad).unwrap().1.primary;
    assert_eq!(
        (
            Lid(path.local_lid.get()),
            path.timing.hop_limit(),
            packet.envelope.global
        ),
        (bench.peer_lid, 0, None)
    );
    assert_eq!(Gid(path.remote_gid).address(), bench.port.address());
}

#[test]
fn arp_finds_a_peer_and_nobody_else() {
    let mut bench = Bench::new(4);
    let gid = Gid::of_address(bench.peer_address()).0;
    let mut answers = Loopback::default();
    for target in [&[192, 0, 2, 1], &gid[12..]] {
        let header = [8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1];
        let request = [&header[..], &[0x11; 20], &[10, 0, 0, 1], &[0; 20], target].concat();
        let packet = OwnedPacket {
            envelope: Envelope {
                dlid: Lid::FIRST_MULTICAST,
                slid: bench.own_lid,
                ..Envelope::default()
            },
            body: body(Service::Ud, Qpn::MULTICAST.get(), &request),
        };
        bench.port.send(packet.as_packet());
    }
    bench.port.swap_loopback(&mut answers);
    let [answer] = Vec::from_iter(answers.drain())[..] else {
        panic!("there is not exactly one answer");
    };
    let (headers, frame) = Headers::parse(answer.body).unwrap();
    assert_eq!(
        (headers.bth.qpn(), answer.envelope.slid),
        (Qpn::new(77), bench.peer_lid)
    );
    let expected = [
        &[0, 2, 0, 0xff, 0xff, 0xfe][..],
        &gid,
        &gid[12..],
        &[0x11; 20],
        &[10, 0, 0, 1],
    ];
    assert_eq!(frame[10..], expected.concat());
}
