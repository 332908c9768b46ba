//! Boots each configuration in `qemu-configs` as its README says, and sends through its cards.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use guest_tests::{Transcript, script, softhca, take_turn};
use softhca_lab::{Bench, Child};

#[test]
fn one_card() {
    boot("one-card.sh", 1, "").assert_contains("mthca0 is active, DMA: direct");
}

#[test]
fn two_cards() {
    boot("two-cards.sh", 2, "").assert_contains("mthca1 is active");
}

#[test]
fn iommu() {
    boot("iommu.sh", 1, "intel_iommu=on").assert_contains("mthca0 is active, DMA: DMA");
}

#[test]
fn libvirt_accepts_the_domain() {
    let mut checker = Command::new("virt-xml-validate");
    checker
        .arg(configurations().join("libvirt.xml"))
        .arg("domain");
    Transcript::of(checker).assert_success();
}

#[test]
fn systemd_accepts_the_unit() {
    let home = tempfile::tempdir().unwrap();
    let programs = home.path().join(".cargo/bin");
    fs::create_dir_all(&programs).unwrap();
    std::os::unix::fs::symlink(softhca().get_program(), programs.join("softhca")).unwrap();
    let mut checker = Command::new("systemd-analyze");
    checker
        .args(["verify", "--user", "--man=no"])
        .arg(configurations().join("softhca@.service"));
    checker
        .env("HOME", home.path())
        .env("XDG_RUNTIME_DIR", home.path());
    let verdict = Transcript::of(checker);
    // A misspelt setting gets only a warning.
    assert!(
        verdict.status.success() && !verdict.text.contains("softhca@"),
        "{verdict}"
    );
}

#[test]
fn no_configuration_goes_untested() {
    let files = fs::read_dir(configurations()).unwrap().flatten();
    let files: BTreeSet<_> = files.map(|file| file.file_name()).collect();
    let known = [
        "README.md",
        "common.sh",
        "iommu.sh",
        "kernel.config",
        "libvirt.xml",
        "one-card.sh",
        "softhca@.service",
        "two-cards.sh",
    ];
    assert_eq!(Vec::from_iter(files), known);
}

fn configurations() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../qemu-configs")
}

fn boot(configuration: &str, cards: usize, kernel_words: &str) -> Transcript {
    let _turn = take_turn();
    let bench = Bench::provide(&Default::default()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let sockets: Vec<_> = (0..cards)
        .map(|card| folder.path().join(format!(r#"card "{card}", \.sock"#)))
        .collect();
    let _cards: Vec<_> = sockets.iter().map(|socket| serve(socket)).collect();

    let init = fs::read_to_string(script("qemu-config.sh")).unwrap();
    let guest = bench.plain_guest(&folder.path().join("initramfs"), &init, kernel_words);
    let mut command = Command::new("timeout");
    command.arg("300").arg(configurations().join(configuration));
    command.args(&sockets).args(guest.unwrap());
    command.args(["-nographic", "-nic", "none", "-no-reboot"]);
    command.env("QEMU", &bench.qemu).env("MEMORY", "1G");
    let run = Transcript::of(command);
    run.assert_success()
        .assert_contains("20 iters in")
        .assert_contains("status 0");
    run
}

fn serve(socket: &Path) -> Child {
    let folder = socket.parent().and_then(Path::file_name).unwrap();
    let subnet = format!("test{}", folder.display());
    let mut command = softhca();
    command.args(["serve", "--model", "mthca", "--subnet", &subnet, "--socket"]);
    command.env("RUST_LOG", "error");
    let mut card = Child::spawn(command.arg(socket).stdout(Stdio::null())).unwrap();
    while !socket.exists() {
        assert_eq!(card.wait_for(Duration::ZERO), None, "serve has exited");
        sleep(Duration::from_millis(10));
    }
    card
}
