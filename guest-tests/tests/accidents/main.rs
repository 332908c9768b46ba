//! One guest survives a run of accidents to its peer, each under traffic. It carries on or gets the
//! proper error completion, and once the peer is back every byte arrives intact.
//!
//! `subnet.rs` has the loss of the switch.

use std::fs::{self, File};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use guest_tests::{Lab, PATIENCE, Served, eventually, furnish, take_turn};
use rustix::process::{Pid, Signal, kill_process};
use softhca_lab::Child;
use tempfile::TempDir;

const VICTIM: &str = "10.2.0.2";
/// Longer than a peer's retries last. `SOFTHCA_TEST_PAUSE` gives other seconds.
const PAUSE_SECONDS: u64 = 3;

/// A lab of one node, which runs the functions of `accidents.sh` on request.
struct Guest {
    lab: Child,
    share: TempDir,
}

impl Guest {
    fn boot(model: &str, card: &Served) -> Self {
        let share = tempfile::tempdir().unwrap();
        furnish(share.path());
        fs::create_dir(share.path().join("orders")).unwrap();
        let lab = Lab::new(model).arg("--attach").arg(&card.socket);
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

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.share.path().join(file)).unwrap()
    }

    fn order(&self, command: &str) -> PathBuf {
        let order = self.share.path().join("orders").join(command);
        File::create(&order).unwrap();
        order
    }

    /// The lab's own timeout bounds the wait.
    #[track_caller]
    fn run(&mut self, command: &str) {
        let order = self.order(command);
        while order.exists() {
            assert_eq!(
                self.lab.wait_for(Duration::from_millis(10)),
                None,
                "{command}"
            );
        }
    }

    fn signal_qemu(&self, signal: Signal) {
        let pid = Pid::from_raw(self.read("pid").trim().parse().unwrap());
        kill_process(pid.unwrap(), signal).unwrap();
    }

    /// Starts a function of the script as the victim's server, and as our client.
    #[track_caller]
    fn start(&mut self, victim: &mut Self, function: &str) {
        victim.run(function);
        self.run(&format!("{function} {VICTIM}"));
    }

    #[track_caller]
    fn meet(&mut self, victim: &mut Self) {
        victim.run("become victim");
        self.run("eventually finds_victim");
        self.start(victim, "compares_bytes");
    }

    /// Has `accident` strike while we are reading the victim's memory.
    #[track_caller]
    fn read_until(&mut self, victim: &mut Self, card: &Served, accident: impl FnOnce(&mut Self)) {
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
    /// The test harness shows this if the test fails.
    fn drop(&mut self) {
        println!("{}", self.read("log"));
    }
}

#[test]
fn a_guest_outlives_every_accident_to_its_peer() {
    let _turn = take_turn();
    let folder = tempfile::tempdir().unwrap();
    let serve = |name, model| Served::start(folder.path(), name, &format!("--model {model}"));
    let (own_card, mut card) = (serve("survivor", "mthca"), serve("victim", "mthca"));
    let (mut survivor, mut victim) = (Guest::boot("mthca", &own_card), Guest::boot("mthca", &card));
    survivor.run("become survivor");
    survivor.meet(&mut victim);

    // A process is killed.
    survivor.read_until(&mut victim, &card, |victim| victim.run("kill_reader"));

    // A capture fills its disk, and QEMU is paused, during one connection.
    survivor.start(&mut victim, "rpings");
    card.ask("capture start /dev/full").assert_success();
    survivor.run("rping_goes_on");
    card.ask("capture stop").assert_contains("No space left");
    let pause =
        std::env::var("SOFTHCA_TEST_PAUSE").map_or(PAUSE_SECONDS, |text| text.parse().unwrap());
    victim.signal_qemu(Signal::STOP);
    sleep(Duration::from_secs(pause));
    victim.signal_qemu(Signal::CONT);
    survivor.run("rping_goes_on");
    survivor.run("pkill rping");
    victim.run("ends_rping");

    // The driver is reloaded.
    survivor.run("floods");
    victim.run("reloads");
    survivor.meet(&mut victim);
    survivor.run("flood_was_unspoilt");

    // The guest reboots.
    survivor.read_until(&mut victim, &card, |victim| victim.run("reboots"));
    survivor.meet(&mut victim);

    // The guest panics. Its card answers on until the lab kills QEMU, and then serves the next.
    survivor.read_until(&mut victim, &card, |victim| {
        victim.order("panics");
        assert!(victim.lab.wait_for(PATIENCE).is_some());
        assert!(victim.read("log").contains("kernel crashed"));
    });
    victim = Guest::boot("mthca", &card);
    survivor.meet(&mut victim);
    assert_eq!(card.counter("violations"), 0);

    // The card is told to end. Its own guest lives on too.
    survivor.read_until(&mut victim, &card, |_| card.signal(Signal::TERM));
    assert!(card.process.wait_for(PATIENCE).unwrap().success());
    assert!(!card.socket.exists() && !card.monitor.exists());
    victim.run("true");
    drop(victim);

    // Another card is killed, and the next takes over the sockets that it leaves.
    card = serve("victim", "qib");
    victim = Guest::boot("qib", &card);
    survivor.meet(&mut victim);
    survivor.read_until(&mut victim, &card, |_| card.signal(Signal::KILL));
    assert!(card.process.wait_for(PATIENCE).is_some());
    serve("victim", "qib");

    survivor.run("log_is_clean");
    assert_eq!(own_card.counter("violations"), 0);
}
