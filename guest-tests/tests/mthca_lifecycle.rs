//! An mthca card outlives its driver, its guest and its QEMU, and `serve` explains what it cannot do.

use std::io::{self, BufRead, BufReader};
use std::net::UdpSocket;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use guest_tests::{Lab, Transcript, softhca, take_turn};
use softhca_lab::{Bench, Child, attach};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

/// A folder with room for a socket, and a subnet that no other test shares.
struct Place(TempDir);

impl Place {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn socket(&self) -> PathBuf {
        self.0.path().join("card.sock")
    }

    fn serve(&self) -> Command {
        let folder = self.0.path().file_name().unwrap().to_str().unwrap();
        let subnet = format!("test-{}-{}", process::id(), folder.trim_start_matches('.'));
        let mut command = softhca();
        command.args(["serve", "--model", "mthca", "--subnet", &subnet]);
        command.arg("--socket").arg(self.socket());
        command.env("RUST_LOG", "warn");
        command
    }
}

/// A running `serve`.
struct Card {
    process: Child,
    log: Receiver<String>,
}

impl Card {
    /// Returns once the card listens, which it shows by printing QEMU's arguments.
    fn start(place: &Place) -> Self {
        let [(printed, stdout), (logged, stderr)] = [(); 2].map(|()| io::pipe().unwrap());
        let process = Child::spawn(place.serve().stdout(stdout).stderr(stderr)).unwrap();
        let (sender, log) = channel();
        let messages = BufReader::new(logged).lines();
        thread::spawn(move || {
            messages
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let mut arguments = BufReader::new(printed).lines();
        let socket = place.socket().into_os_string().into_string().unwrap();
        let listens = arguments.any(|line| line.unwrap().contains(&socket));
        assert!(listens, "serve ended: {:?}", Vec::from_iter(log));
        Self { process, log }
    }

    fn assert_running(&mut self) {
        let status = self.process.wait_for(Duration::ZERO);
        assert_eq!(status, None, "{:?}", Vec::from_iter(self.log.try_iter()));
    }
}

fn carries_data(socket: &Path) {
    Lab::new("mthca")
        .arg("--attach")
        .arg(socket)
        .check("loopback.sh");
}

#[track_caller]
fn assert_refused(command: Command, cause: &str, remedy: &str) {
    let transcript = Transcript::of(command);
    transcript
        .assert_failure()
        .assert_contains(cause)
        .assert_contains(remedy);
    assert_eq!(transcript.text.lines().count(), 1, "{transcript}");
}

#[test]
fn survives_reloads_in_every_mode_and_a_reboot() {
    Lab::new("mthca,mthca")
        .check("mthca-driver.sh")
        .assert_contains("[node0] rebooted")
        .assert_contains("[node1] rebooted");
}

#[test]
fn serves_one_qemu_after_another() {
    let place = Place::new();
    let mut card = Card::start(&place);

    // The first forgets to share its RAM, and is told so.
    {
        let _turn = take_turn();
        let mut qemu = Command::new(Bench::provide(&Default::default()).unwrap().qemu);
        qemu.args([
            "-S",
            "-nodefaults",
            "-display",
            "none",
            "-machine",
            "q35",
            "-m",
            "256",
        ]);
        let _qemu = Child::spawn(qemu.args(attach::card(&place.socket()).unwrap())).unwrap();
        let complaint = card.log.recv_timeout(PATIENCE).unwrap();
        assert!(complaint.contains("share=on"), "{complaint}");
    }
    // Each lab kills its QEMU with the driver still loaded.
    for _ in 0..2 {
        carries_data(&place.socket());
    }
    card.assert_running();
    assert_eq!(
        Vec::from_iter(card.log.try_iter()),
        [""; 0],
        "nothing else is worth a warning"
    );
}

#[test]
fn takes_over_a_stale_socket_but_not_a_live_one() {
    let place = Place::new();
    drop(UnixListener::bind(place.socket()).unwrap());
    let mut card = Card::start(&place);
    assert_refused(place.serve(), "in use", "--socket");
    card.assert_running();
    assert!(place.socket().exists());
}

#[test]
fn names_the_remedy_for_an_address_in_use() {
    let addresses = (1..=254).map(|host| format!("127.250.250.{host}"));
    let mut taken =
        addresses.filter_map(|address| Some((UdpSocket::bind((&*address, 4791)).ok()?, address)));
    let (_socket, address) = taken.next().expect("a free loopback address");
    let place = Place::new();
    let mut command = place.serve();
    command.args(["--address", &address]);
    assert_refused(command, "in use", "--address");
    assert!(!place.socket().exists());
}
