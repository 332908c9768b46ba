//! The harness of the guest tests: runs the real `softhca` command line and judges what it prints.
//!
//! Everything here panics on failure, with the command's whole output, as a test should.

mod lab;
mod served;
mod transcript;
mod turn;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use lab::{Lab, await_request, furnish};
pub use served::Served;
pub use transcript::Transcript;
pub use turn::{Turn, take_turn};

/// How long to wait for what takes moments on an idle host.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `holds`, and fails the test if it never does.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let end = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < end, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The path of one of this package's executables.
pub fn executable(name: &str) -> PathBuf {
    env::var_os(format!("CARGO_BIN_EXE_{name}"))
        .unwrap_or_else(|| panic!("cannot find {name}: use `cargo test` or `cargo bench`"))
        .into()
}

/// The `softhca` command, without arguments.
pub fn softhca() -> Command {
    Command::new(executable("softhca-under-test"))
}

/// The path of a file in `guest-tests/scripts`.
pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("scripts")
        .join(name)
}
