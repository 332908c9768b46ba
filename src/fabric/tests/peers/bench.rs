//! A port and a bare UDP socket that stands for a RoCEv2 device, on loopback.

use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use softhca_fabric::uplink::UplinkOptions;
use softhca_fabric::{Inbox, Port, Socket};
use softhca_wire::icrc::{Flow, UDP_PORT};
use softhca_wire::{
    Bth, Deth, Gid, Headers, Lid, Link, Opcode, Operation, OwnedPacket, Pkey, Psn, Qkey, Qpn,
    Service,
};

use super::plugged::{PATIENCE_MS, Plugged};

pub struct Bench {
    pub port: Port,
    inbox: Inbox,
    peer: UdpSocket,
    pub own_lid: Lid,
    pub peer_lid: Lid,
}

impl Bench {
    pub fn new(test: u8) -> Self {
        let [.., high, low] = std::process::id().to_be_bytes();
        let address = IpAddr::from([127, high | 0x80, low, 100 + test]);
        let peer = UdpSocket::bind((address, UDP_PORT)).unwrap();
        peer.set_read_timeout(Some(Duration::from_millis(PATIENCE_MS.into())))
            .unwrap();
        let options = UplinkOptions {
            subnet: format!("peer-{address}").parse().unwrap(),
            peers: vec![address],
            ..UplinkOptions::default()
        };
        let mut card = Plugged::new(Socket::bind(None).unwrap(), options);
        card.settle(|port| port.uplink().foreign_peer(address).is_some());
        assert_eq!(card.gid(), Some(Gid::of_address(card.port.address())));
        Self {
            own_lid: card.lid(),
            peer_lid: card.port.uplink().foreign_peer(address).unwrap().lid,
            port: card.port,
            inbox: card.inbox,
            peer,
        }
    }

    pub fn peer_address(&self) -> IpAddr {
        self.peer.local_addr().unwrap().ip()
    }

    /// The body that the peer gets when the card sends a packet.
    pub fn outbound(&mut self, packet: &OwnedPacket) -> Vec<u8> {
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
    pub fn inbound(&mut self, address: IpAddr, body: &[u8]) -> Option<OwnedPacket> {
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
            PATIENCE_MS,
        )
        .unwrap();
        let datagram = self.inbox.read().next().unwrap();
        self.port.admit(datagram).map(|packet| packet.to_owned())
    }
}

pub fn body(service: Service, qpn: u32, payload: &[u8]) -> Vec<u8> {
    let opcode = Opcode::new(service, Operation::SendOnly);
    let headers = Headers {
        deth: (service == Service::Ud).then(|| Deth::new(Qkey(0x0b1b), Qpn::new(77))),
        ..Headers::new(Bth::new(opcode, Pkey::DEFAULT, Qpn::new(qpn), Psn::new(5)))
    };
    headers.with_payload(payload)
}
