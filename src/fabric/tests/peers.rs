//! A port and a bare UDP socket that stands for a RoCEv2 device, on loopback.

use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use softhca_fabric::uplink::{UplinkEvent, UplinkOptions};
use softhca_fabric::{Inbox, Loopback, Port, Socket};
use softhca_subnet::{NodeIdentity, PortAgent};
use softhca_wire::icrc::{Flow, UDP_PORT};
use softhca_wire::mad::{Class, CmAttribute, ConnectRequest, Datagram, MadHeader, Method};
use softhca_wire::{
    Bth, Deth, Envelope, Gid, GlobalRoute, Guid, Headers, Lid, Link, Mtu, Opcode, Operation,
    OwnedPacket, Pkey, Psn, Qkey, Qpn, Service,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

struct Bench {
    port: Port,
    inbox: Inbox,
    peer: UdpSocket,
    own_lid: Lid,
    peer_lid: Lid,
}

impl Bench {
    fn new(test: u8) -> Self {
        let [.., high, low] = std::process::id().to_be_bytes();
        let address = IpAddr::from([127, high | 0x80, low, 100 + test]);
        let peer = UdpSocket::bind((address, UDP_PORT)).unwrap();
        peer.set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let socket = Socket::bind(None).unwrap();
        let options = UplinkOptions {
            subnet: format!("peer-{address}").parse().unwrap(),
            peers: vec![address],
            ..UplinkOptions::default()
        };
        let mut port = Port::open(socket.clone(), options).unwrap();
        let mut agent = PortAgent::new(NodeIdentity {
            guid: Guid::of_address(socket.address()),
            vendor_id: 1,
            device_id: 2,
            revision: 3,
            description: "card",
            mtu: Mtu::B2048,
            gids: 1,
            pkeys: 1,
        });
        port.set_enabled(true);
        while agent.lid() == Lid::UNASSIGNED || port.uplink().foreign_peer(address).is_none() {
            port.flush(Instant::now(), true);
            assert_eq!(
                poll(
                    &mut [PollFd::new(port.uplink_fd(), PollFlags::POLLIN)],
                    60_000_u16
                ),
                Ok(1)
            );
            match port.next_event() {
                Some(UplinkEvent::Link(up)) => agent.set_link(up),
                Some(UplinkEvent::Packet(smp)) => {
                    port.send(
                        agent
                            .respond(Instant::now(), smp.as_packet())
                            .unwrap()
                            .as_packet(),
                    );
                }
                _ => {}
            }
        }
        assert_eq!(agent.gid(0), Some(Gid::of_address(socket.address())));
        Self {
            own_lid: agent.lid(),
            peer_lid: port.uplink().foreign_peer(address).unwrap().lid,
            port,
            inbox: Inbox::new(socket),
            peer,
        }
    }

    fn peer_address(&self) -> IpAddr {
        self.peer.local_addr().unwrap().ip()
    }

    /// The body that the peer gets when the card sends a packet.
    fn outbound(&mut self, packet: &OwnedPacket) -> Vec<u8> {
        self.port.send(packet.as_packet());
        let mut buffer = [0; 5000];
        let (length, source) = self.peer.recv_from(&mut buffer).unwrap();
        let (body, icrc) = buffer[..length].split_last_chunk().unwrap();
        let destination = self.peer.local_addr().unwrap();
        assert_eq!(
            Flow {
                source,
                destination
            }
            .icrc(0, body),
            *icrc
        );
        body.to_vec()
    }

    /// What the card gets when `address` sends a body, from any UDP port.
    fn inbound(&mut self, address: IpAddr, body: &[u8]) -> Option<OwnedPacket> {
        let sender = UdpSocket::bind((address, 0)).unwrap();
        let (source, destination) = (
            sender.local_addr().unwrap(),
            (self.port.address(), UDP_PORT).into(),
        );
        let icrc = Flow {
            source,
            destination,
        }
        .icrc(0x1234, body);
        sender
            .send_to(&[body, &icrc].concat(), destination)
            .unwrap();
        poll(
            &mut [PollFd::new(self.inbox.socket().as_fd(), PollFlags::POLLIN)],
            60_000_u16,
        )
        .unwrap();
        let datagram = self.inbox.read().next().unwrap();
        self.port.admit(datagram).map(|packet| packet.to_owned())
    }
}

fn body(service: Service, qpn: u32, payload: &[u8]) -> Vec<u8> {
    let opcode = Opcode::new(service, Operation::SendOnly);
    let headers = Headers {
        deth: (service == Service::Ud).then(|| Deth::new(Qkey(0x0b1b), Qpn::new(77))),
        ..Headers::new(Bth::new(opcode, Pkey::DEFAULT, Qpn::new(qpn), Psn::new(5)))
    };
    headers.with_payload(payload)
}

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
