//! A subnet that spans hosts, on loopback. Two ports exchange data and credit, one of them also
//! sends any datagrams, and callers send the switch any bytes.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use socket2::{Domain, Type};
use softhca_fabric::Socket;
use softhca_fabric::uplink::{Settings, UplinkOptions};
use softhca_subnet::Station;
use softhca_subnet::cable::Message;
use softhca_wire::icrc::{Flow, UDP_PORT};
use softhca_wire::{Envelope, GlobalRoute, Lid, Link, Mtu, Packet, Service};

use crate::input::Input;
use crate::packets;
use crate::peer_bench::body;
use crate::plugged::Plugged;

/// How long a peer may keep a sender's window full.
const LONGEST_STALL: Duration = Duration::from_secs(2);
/// Each batch of waiting grants can open the window and shut it again.
const STALLS: usize = 20;
const BURSTS: &[usize] = &[1, 3, 20, 600];

thread_local! {
    /// Closed connections keep their TCP ports for a minute, so the addresses take turns.
    static ROUND: Cell<u8> = const { Cell::new(0) };
}

struct Subnet {
    /// The first holds the switch.
    cards: [Plugged; 2],
    /// The second card's socket.
    impostor: UdpSocket,
    /// Those of the cards, of a member without a card, and of a stranger.
    addresses: [IpAddr; 4],
    callers: [Option<socket2::Socket>; 2],
    now: Instant,
}

impl Subnet {
    fn new() -> Self {
        let [.., high, low] = std::process::id().to_be_bytes();
        let first = 4 * ROUND.replace((ROUND.get() + 1) % 60) + 4;
        let addresses =
            [0, 1, 2, 3].map(|host| [127, high & 0x3f | 0x40, low, first + host].into());
        let options = UplinkOptions {
            members: addresses[..3].to_vec(),
            ..UplinkOptions::default()
        };
        let mut cards = [0, 1].map(|card| {
            let socket = Socket::bind(Some(addresses[card])).unwrap();
            let mut card = Plugged::new(socket, options.clone());
            card.settle(|_| true);
            card
        });
        cards[0].settle(|port| port.directory().peer_at(addresses[1]).is_some());
        let impostor = cards[1].inbox.socket().as_fd().try_clone_to_owned();
        Self {
            cards,
            impostor: impostor.unwrap().into(),
            addresses,
            callers: [None, None],
            now: Instant::now(),
        }
    }

    fn envelope(&self, card: usize) -> Envelope {
        Envelope {
            slid: self.cards[card].lid(),
            dlid: self.cards[1 - card].lid(),
            ..Envelope::default()
        }
    }

    fn send(&mut self, input: &mut Input<'_>, card: usize) {
        let mut envelope = self.envelope(card);
        envelope.global = input.flag().then(|| GlobalRoute {
            sgid: self.cards[card].gid().unwrap(),
            dgid: self.cards[1 - card].gid().unwrap(),
            hop_limit: input.pick(&[0, 1, 255, 7]),
            ..GlobalRoute::default()
        });
        let body = body(
            Service::Uc,
            9,
            &[1; 4096][..input.pick(&[0, 64, 2048, 4096])],
        );
        let (port, packet) = (&mut self.cards[card].port, Packet::new(envelope, &body));
        for _ in 0..input.pick(BURSTS) {
            if port.has_room(&envelope) {
                port.send(packet.unwrap());
            }
        }
        if input.flag() {
            port.send_corrupted(packet.unwrap());
        }
    }

    /// Sends the first card flow control, or anything else, in the second card's name.
    fn forge(&mut self, input: &mut Input<'_>) {
        let mut body = match input.below(4) {
            0 => packets::body(input),
            1 => input.bytes(),
            _ => {
                let (position, window) = (input.long(&[0, 1 << 14]), input.word(&[1 << 20]));
                let fields = [&position.to_be_bytes()[..], &window.to_be_bytes()].concat();
                packets::credit(input.flag(), &fields)
            }
        };
        let [destination, source] = [0, 1].map(|card| (self.addresses[card], UDP_PORT).into());
        body.extend(
            Flow {
                source,
                destination,
            }
            .icrc(0, &body),
        );
        input.spoil(&mut body, Input::byte);
        self.impostor.send_to(&body, destination).unwrap();
    }

    /// Replaces a caller's connection. No caller ever reads.
    fn call(&mut self, caller: usize, from: IpAddr) {
        let socket = socket2::Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_linger(Some(Duration::ZERO)).unwrap();
        socket.bind(&SocketAddr::new(from, 0).into()).unwrap();
        let switch = SocketAddr::new(self.addresses[0], UDP_PORT);
        socket.connect(&switch.into()).unwrap();
        socket.set_nonblocking(true).unwrap();
        self.callers[caller] = Some(socket);
    }

    fn speak(&mut self, input: &mut Input<'_>, caller: usize) {
        let claimed = self.addresses[input.pick(&[2, 2, 2, 0, 1, 3])];
        let mut station = Station::new(claimed, Mtu::B4096, Settings::default());
        station.set_enabled(true);
        let envelope = Envelope {
            dlid: Lid(input.word(&[1, 2, 3, 4, 0xc000]) as u16),
            ..self.envelope(0)
        };
        let mut bytes = Vec::new();
        match input.below(5) {
            0 | 1 => Message::Hello(station.hello(input.flag())).encode(&mut bytes),
            2 => Message::Hello(station.sponsor(input.pick(&self.addresses))).encode(&mut bytes),
            3 => match Packet::new(envelope, &packets::body(input)) {
                Ok(packet) => Message::encode_packet(packet, &mut bytes),
                Err(_) => Message::Link(input.flag()).encode(&mut bytes),
            },
            _ => bytes = input.bytes(),
        }
        input.spoil(&mut bytes, Input::byte);
        if let Some(socket) = &self.callers[caller] {
            // The switch may have dropped the caller, and libFuzzer would die of SIGPIPE.
            let bytes = bytes.repeat(input.pick(&BURSTS[..3]));
            let _ = socket.send_with_flags(&bytes, nix::libc::MSG_NOSIGNAL);
        }
    }

    fn step(&mut self, card: usize, accepting: bool) {
        let card = &mut self.cards[card];
        while card.hear_switch() {}
        assert!(card.port.uplink().is_joined(), "a caller unplugged a card");
        for datagram in card.inbox.read() {
            card.port.admit(datagram);
        }
        card.port.flush(self.now, accepting);
    }
}

pub fn run(bytes: &[u8]) {
    let mut subnet = Subnet::new();
    Input::new(bytes).script(|input| {
        let which = input.below(2);
        match input.below(8) {
            0 | 1 => subnet.send(input, which),
            2 => subnet.forge(input),
            3 => subnet.call(which, subnet.addresses[input.pick(&[2, 2, 2, 3])]),
            4 => subnet.speak(input, which),
            5 => subnet.now += input.pause(),
            _ => subnet.step(which, input.below(4) != 1),
        }
    });
    let envelope = subnet.envelope(0);
    for _ in 0..STALLS {
        if subnet.cards[0].port.has_room(&envelope) {
            return;
        }
        subnet.step(0, true);
        subnet.now += LONGEST_STALL;
    }
    // A caller may have taken the route away, and room at the switch comes by the real clock.
    let directory = subnet.cards[0].port.directory();
    let ends = directory.own().zip(directory.route(envelope.dlid));
    let is_direct = ends.is_some_and(|(own, _)| own.lid == envelope.slid);
    assert!(!is_direct, "a peer holds the sender");
}
