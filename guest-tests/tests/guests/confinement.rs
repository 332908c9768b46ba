//! A real `serve` is confined on every thread, keeps to its owner and to loopback, and still tidies up.

use std::collections::BTreeSet;
use std::fs;
use std::net::UdpSocket;
use std::os::unix::fs::MetadataExt;

use guest_tests::{PATIENCE, Served, eventually};
use rustix::process::Signal;

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    let mut values = status.lines().filter_map(|line| line.strip_prefix(name));
    values.next().expect(name).trim()
}

/// The name of each of a card's threads, and whether it has filters that this test lacks.
fn threads(card: &Served) -> BTreeSet<(String, bool)> {
    let filters = |status: &str| field(status, "Seccomp_filters:").parse::<u32>().unwrap();
    let inherited = filters(&fs::read_to_string("/proc/self/status").unwrap());
    let tasks = fs::read_dir(format!("/proc/{}/task", card.process.pid())).unwrap();
    (tasks.flatten())
        .filter_map(|task| fs::read_to_string(task.path().join("status")).ok())
        // A thread that is ending has given its filters back.
        .filter(|status| {
            field(status, "FDSize:") != "0" && field(status, "Name:") != "monitor-client"
        })
        .map(|status| (field(&status, "Name:").into(), filters(&status) > inherited))
        .collect()
}

fn assert_confined(card: &Served, names: &[&str]) {
    eventually("every kind of thread", || {
        let threads = threads(card);
        assert!(threads.iter().all(|(_, confined)| *confined), "{threads:?}");
        (names.iter()).all(|name| threads.contains(&(name.to_string(), true)))
    });
}

fn address(card: &Served) -> String {
    field(&card.ask("info").text, "address").into()
}

#[test]
fn every_thread_is_confined_and_a_signal_still_ends_a_capture_and_removes_the_sockets() {
    let folder = tempfile::tempdir().unwrap();
    let mut holder = Served::start(folder.path(), "holder", "--model mthca --trace");
    let heir = Served::start(folder.path(), "heir", "--model qib");
    let capture = folder.path().join("capture");
    (holder.ask(&format!("capture start {}", capture.display()))).assert_success();
    let names = [
        "capture",
        "monitor",
        "network",
        "setup",
        "signals",
        "switch",
        "trace",
        "vfio-user",
    ];
    assert_confined(&holder, &names);
    for file in [&holder.socket, &holder.monitor, &capture] {
        assert_eq!(fs::metadata(file).unwrap().mode() & 0o077, 0, "{file:?}");
    }

    holder.signal(Signal::TERM);
    assert!(holder.process.wait_for(PATIENCE).unwrap().success());
    assert!(!holder.socket.exists() && !holder.monitor.exists());
    assert!(fs::read(capture).unwrap().starts_with(b"\n\r\r\n"));
    assert_confined(&heir, &["switch"]);

    let free = Served::start(folder.path(), "free", "--model qib --no-sandbox");
    assert!(threads(&free).iter().all(|(_, confined)| !confined));
}

#[test]
fn a_card_holds_its_loopback_port_alone_and_ignores_other_ports_of_a_card_s_address() {
    let folder = tempfile::tempdir().unwrap();
    let [card, other] =
        ["card", "other"].map(|name| Served::start(folder.path(), name, "--model mthca"));
    let port = std::net::SocketAddr::new(address(&card).parse().unwrap(), 4791);
    assert!(port.ip().is_loopback());

    let sharer = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None).unwrap();
    sharer.set_reuse_address(true).unwrap();
    sharer.set_reuse_port(true).unwrap();
    assert!(sharer.bind(&port.into()).is_err());

    let stranger = UdpSocket::bind((address(&other), 0)).unwrap();
    stranger.send_to(&[0; 64], port).unwrap();
    eventually("the drop", || card.counter("dropped_unknown_sender") > 0);
    assert_eq!(card.counter("udp_packets_received"), 0);
}
