//! What is particular to the qib card, under the stock driver.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;

use guest_tests::{Lab, await_request};

/// The RAM of node1 in the lab that shares `share`.
fn guest_ram(share: &Path) -> File {
    let entries = |folder: &Path| {
        fs::read_dir(folder)
            .unwrap()
            .flatten()
            .map(|entry| entry.path())
    };
    let is_ours =
        |line: String| line.contains("qemu-node1") && line.contains(&*share.to_string_lossy());
    let qemu = entries(Path::new("/proc"))
        .find(|process| fs::read_to_string(process.join("cmdline")).is_ok_and(is_ours));
    let ram = entries(&qemu.unwrap().join("fd")).find(|file| {
        fs::read_link(file).is_ok_and(|name| name.to_string_lossy().contains("memory-backend"))
    });
    let mut options = File::options();
    options.read(true).write(true).open(ram.unwrap()).unwrap()
}

/// Plays a faulty driver: flips the bits that the script names in the file `flip`, and removes that.
fn flip_on_request(share: &Path) {
    while let Some(line) = await_request(share, "flip") {
        let (address, bits) = line.split_once(' ').unwrap();
        let [address, bits] = [address, bits].map(|number| number.parse::<u64>().unwrap());
        let (ram, mut word) = (guest_ram(share), [0; size_of::<u64>()]);
        ram.read_exact_at(&mut word, address).unwrap();
        let flipped = u64::from_le_bytes(word) ^ bits;
        ram.write_all_at(&flipped.to_le_bytes(), address).unwrap();
        fs::remove_file(share.join("flip")).unwrap();
    }
}

#[test]
fn sdma_dumps_errors_contexts_and_reloads() {
    let share = tempfile::tempdir().unwrap();
    let path = share.path().canonicalize().unwrap();
    thread::spawn(move || flip_on_request(&path));
    Lab::new("qib,qib")
        .check_in(share.path(), "qib.sh")
        .assert_contains("ok our dump is the driver's")
        .assert_contains("ok a descriptor outside memory")
        .assert_contains("ok each context received");
}
