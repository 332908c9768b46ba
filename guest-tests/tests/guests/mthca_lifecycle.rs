//! An mthca card outlives its driver, its guest and its QEMU, and `serve` explains what it cannot do.

use std::net::UdpSocket;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use guest_tests::{Lab, Served, Transcript, softhca, take_turn};
use softhca_lab::{Bench, Child, attach};

const PATIENCE: Duration = Duration::from_secs(60);

const MTHCA: &str = "--model mthca --strict";

fn assert_running(card: &mut Served) {
    let status = card.process.wait_for(Duration::ZERO);
    assert_eq!(status, None, "{:?}", Vec::from_iter(card.log.try_iter()));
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
    let folder = tempfile::tempdir().unwrap();
    let mut card = Served::start(folder.path(), "card", MTHCA);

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
        let _qemu = Child::spawn(qemu.args(attach::card(&card.socket).unwrap())).unwrap();
        let complaint = card.log.recv_timeout(PATIENCE).unwrap();
        assert!(complaint.contains("share=on"), "{complaint}");
    }
    // Each lab kills its QEMU with the driver still loaded.
    for _ in 0..2 {
        carries_data(&card.socket);
    }
    assert_running(&mut card);
    assert_eq!(
        Vec::from_iter(card.log.try_iter()),
        [""; 0],
        "nothing else is worth a warning"
    );
}

#[test]
fn takes_over_a_stale_socket_but_not_a_live_one() {
    let folder = tempfile::tempdir().unwrap();
    drop(UnixListener::bind(folder.path().join("card")).unwrap());
    let mut card = Served::start(folder.path(), "card", MTHCA);
    assert_refused(
        Served::command(softhca(), folder.path(), "card", MTHCA),
        "in use",
        "--socket",
    );
    assert_running(&mut card);
    assert!(folder.path().join("card").exists());
}

#[test]
fn names_the_remedy_for_an_address_in_use() {
    let addresses = (1..=254).map(|host| format!("127.250.250.{host}"));
    let mut taken =
        addresses.filter_map(|address| Some((UdpSocket::bind((&*address, 4791)).ok()?, address)));
    let (_socket, address) = taken.next().expect("a free loopback address");
    let folder = tempfile::tempdir().unwrap();
    let mut command = Served::command(softhca(), folder.path(), "card", MTHCA);
    command.args(["--address", &address]);
    assert_refused(command, "in use", "--address");
    assert!(!folder.path().join("card").exists());
}

/// QEMU hands over the file behind such RAM all the same, but the guest's writes never reach it.
#[test]
fn names_the_remedy_for_a_private_mapping_of_ram() {
    let private = [
        "-object",
        "memory-backend-memfd,id=private,size=512M,share=off",
        "-machine",
        "memory-backend=private",
    ];
    let lab = private.iter().fold(Lab::new("mthca"), |lab, word| {
        lab.arg(format!("--qemu-arg={word}"))
    });
    lab.arg("--memory=512M")
        .run("lab-idle.sh")
        .assert_failure()
        .assert_contains("share=on");
}
