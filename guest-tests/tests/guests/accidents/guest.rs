//! A guest that a test gives orders to.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use guest_tests::{Lab, Served, eventually, furnish};
use rustix::process::{Pid, Signal, kill_process};
use softhca_lab::Child;
use tempfile::TempDir;

const VICTIM: &str = "10.2.0.2";
const ORDER_LIMIT: Duration = Duration::from_secs(300);
/// Each order has a limit, so the lab's own only has to outlast any soak.
const LAB_LIMIT_SECONDS: u32 = 24 * 3600;

/// A lab of one node, which runs the functions of `accidents.sh` on request.
pub struct Guest {
    pub lab: Child,
    share: TempDir,
}

impl Guest {
    pub fn boot(model: &str, card: &Served) -> Self {
        let share = tempfile::tempdir().unwrap();
        furnish(share.path());
        fs::create_dir(share.path().join("orders")).unwrap();
        let lab = Lab::new(model)
            .timeout(LAB_LIMIT_SECONDS)
            .arg("--attach")
            .arg(&card.socket);
        let lab = lab
            .arg("--share")
            .arg(share.path())
            .arg("--qemu-arg=-pidfile");
        let mut command = lab
            .arg("--qemu-arg")
            .arg(share.path().join("pid"))
            .command("accidents.sh");
        let log = File::create(share.path().join("log")).unwrap();
        let lab = Child::spawn(command.stdout(log.try_clone().unwrap()).stderr(log)).unwrap();
        Self { lab, share }
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.share.path().join(file)).unwrap()
    }

    pub fn order(&self, command: &str) -> PathBuf {
        let order = self.share.path().join("orders").join(command);
        File::create(&order).unwrap();
        order
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) {
        self.wait_for(&self.order(command));
    }

    /// Waits until an order has been carried out.
    #[track_caller]
    pub fn wait_for(&mut self, order: &Path) {
        let end = Instant::now() + ORDER_LIMIT;
        while order.exists() {
            assert_eq!(
                self.lab.wait_for(Duration::from_millis(10)),
                None,
                "{order:?}"
            );
            assert!(Instant::now() < end, "{order:?} takes too long");
        }
    }

    pub fn signal_qemu(&self, signal: Signal) {
        let pid = Pid::from_raw(self.read("pid").trim().parse().unwrap());
        kill_process(pid.unwrap(), signal).unwrap();
    }

    /// Starts a function of the script as the victim's server, and as our client.
    #[track_caller]
    pub fn start(&mut self, victim: &mut Self, function: &str) {
        victim.run(function);
        self.run(&format!("{function} {VICTIM}"));
    }

    #[track_caller]
    pub fn meet(&mut self, victim: &mut Self) {
        victim.run("become victim");
        self.run("eventually finds_victim");
        self.start(victim, "compares_bytes");
    }

    /// Has `accident` strike while we are reading the victim's memory.
    #[track_caller]
    pub fn read_until(
        &mut self,
        victim: &mut Self,
        card: &Served,
        accident: impl FnOnce(&mut Self),
    ) {
        self.start(victim, "reads");
        let before = card.counter("udp_bytes_sent");
        eventually("traffic", || {
            card.counter("udp_bytes_sent") > before + (1 << 20)
        });
        accident(victim);
        self.run("reader_fails");
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.read("log"));
        }
    }
}
