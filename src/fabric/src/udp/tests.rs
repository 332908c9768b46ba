//! Two real sockets on loopback, where a datagram has arrived when its send returns.

use super::*;

fn port() -> (Udp, Inbox, IpAddr) {
    let socket = Socket::bind(None).unwrap();
    (
        Udp::new(socket.clone()),
        Inbox::new(socket.clone()),
        socket.address(),
    )
}

fn drain(udp: &mut Udp, inbox: &mut Inbox) -> Vec<(u8, Vec<u8>)> {
    let mut bodies = Vec::new();
    loop {
        let before = udp.counters.udp_packets_received;
        bodies.extend(
            inbox
                .read()
                .filter_map(|datagram| udp.admit(datagram))
                .map(|(hint, body)| (hint, body.to_vec())),
        );
        if udp.counters.udp_packets_received == before {
            return bodies;
        }
    }
}

fn body(number: usize) -> Vec<u8> {
    let mut body = vec![number as u8; [2076, 2060, 2060, 2060, 16, 4108, 12, 12][number % 8]];
    body[..12].fill(0);
    body
}

#[test]
fn a_sender_that_heeds_its_window_loses_nothing_to_an_idle_receiver() {
    let (mut sender, mut sender_inbox, _) = port();
    let (mut receiver, mut receiver_inbox, address) = port();
    let (total, mut sent, mut received) = (20_000, 0, 0);
    while received < total {
        while sent < total && sender.has_room(address) {
            sender
                .reserve(address, body(sent).len())
                .copy_from_slice(&body(sent));
            sender.commit(0x55);
            sent += 1;
        }
        sender.flush(Instant::now());
        for arrival in drain(&mut receiver, &mut receiver_inbox) {
            assert_eq!(arrival, (0x55, body(received)));
            received += 1;
        }
        assert_eq!(received, sent);
        receiver.grant_credit(1);
        receiver.flush(Instant::now());
        assert_eq!(drain(&mut sender, &mut sender_inbox), []);
    }
    assert!(sender.counters.credit_waits > 10);
    assert_eq!(sender.counters.credit_timeouts, 0);
    assert!(sender.counters.udp_batches_sent < sender.counters.udp_packets_sent);
}

#[test]
fn a_wrong_crc_is_dropped_and_counted() {
    let (sender, ..) = port();
    let (mut receiver, mut inbox, address) = port();
    sender.socket.send(endpoint(address), &[7; 70], 64).unwrap();
    assert_eq!(drain(&mut receiver, &mut inbox), []);
    assert_eq!(
        (
            receiver.counters.dropped_bad_icrc,
            receiver.counters.dropped_short_datagram
        ),
        (1, 1)
    );
}

#[test]
fn an_address_is_bound_once() {
    let (_udp, _, address) = port();
    assert!(matches!(
        Socket::bind(Some(address)),
        Err(BindError::InUse(_))
    ));
}

#[test]
fn eight_senders_into_one_port_all_make_progress_and_lose_nothing() {
    const SENDERS: usize = 8;
    let (mut receiver, mut receiver_inbox, address) = port();
    let mut senders = [(); SENDERS].map(|()| port());
    for _ in 0..20 {
        let mut sent = [0; SENDERS];
        for (number, (sender, inbox, _)) in senders.iter_mut().enumerate() {
            drain(sender, inbox);
            while sender.has_room(address) {
                sender
                    .reserve(address, body(1).len())
                    .copy_from_slice(&body(1));
                sender.commit(number as u8);
                sent[number] += 1;
            }
            sender.flush(Instant::now());
        }
        let mut received = [0; SENDERS];
        drain(&mut receiver, &mut receiver_inbox)
            .iter()
            .for_each(|(number, _)| received[usize::from(*number)] += 1);
        assert!(sent.iter().all(|packets| *packets > 0), "{sent:?}");
        assert_eq!(received, sent);
        receiver.grant_credit(SENDERS);
        receiver.flush(Instant::now());
    }
}

#[test]
fn a_batch_that_the_route_cannot_split_goes_a_datagram_at_a_time() {
    use nix::{libc, setsockopt_impl, sockopt_impl};
    sockopt_impl!(
        NoChecksum,
        SetOnly,
        libc::SOL_SOCKET,
        libc::SO_NO_CHECK,
        bool
    );

    let (mut sender, ..) = port();
    let (mut receiver, mut inbox, address) = port();
    // Without checksums, Linux refuses to split a send.
    nix::sys::socket::setsockopt(sender.socket(), NoChecksum, &true).unwrap();
    for _ in 0..2 {
        for number in 1..4 {
            sender.reserve(address, 2060).copy_from_slice(&body(number));
            sender.commit(0);
        }
        sender.flush(Instant::now());
        let expected = [1, 2, 3].map(|number| (0, body(number)));
        assert_eq!(drain(&mut receiver, &mut inbox), expected);
    }
    assert_eq!(sender.socket.max_segments(), 1);
}

#[test]
fn a_run_of_datagrams_keeps_its_congestion_mark() {
    let (_receiver, mut inbox, address) = port();
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let transmit = quinn_udp::Transmit {
        destination: endpoint(address),
        ecn: Some(quinn_udp::EcnCodepoint::Ce),
        contents: &[0; 128],
        segment_size: Some(64),
        src_ip: None,
    };
    let state = quinn_udp::UdpSocketState::new((&socket).into()).unwrap();
    state.try_send((&socket).into(), &transmit).unwrap();
    let marks = Vec::from_iter(inbox.read().map(|datagram| datagram.congested));
    assert_eq!(marks, [true; 2]);
}
