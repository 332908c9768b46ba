//! One guest survives a run of accidents to its peer, each under traffic. It carries on or gets the
//! proper error completion, and once the peer is back every byte arrives intact.
//!
//! `subnet.rs` has the loss of the switch.

mod endurance;
mod guest;

use std::thread::sleep;
use std::time::Duration;

use guest_tests::{PATIENCE, Served, take_turn};
use rustix::process::Signal;

use guest::Guest;

/// Longer than a peer's retries last.
const PAUSE_SECONDS: u64 = 3;

/// What the environment gives for a run outside CI.
fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().ok().expect(name))
}

#[test]
fn a_guest_outlives_every_accident_to_its_peer() {
    let _turn = take_turn();
    let folder = tempfile::tempdir().unwrap();
    let serve = |name, model: &str| Served::start(folder.path(), name, &format!("--model {model}"));
    let model = &*setting("SOFTHCA_TEST_CARD", String::from("mthca"));
    let (own_card, mut card) = (serve("survivor", model), serve("victim", model));
    let (mut survivor, mut victim) = (Guest::boot(model, &own_card), Guest::boot(model, &card));
    survivor.run("become survivor");
    survivor.meet(&mut victim);

    // A process is killed.
    survivor.read_until(&mut victim, &card, |victim| victim.run("kill_reader"));

    // A capture fills its disk, and QEMU is paused, during one connection.
    survivor.start(&mut victim, "rpings");
    card.ask("capture start /dev/full").assert_success();
    survivor.run("rping_goes_on");
    card.ask("capture stop").assert_contains("No space left");
    victim.signal_qemu(Signal::STOP);
    sleep(Duration::from_secs(setting(
        "SOFTHCA_TEST_PAUSE",
        PAUSE_SECONDS,
    )));
    victim.signal_qemu(Signal::CONT);
    survivor.run("rping_outlasts_pause");
    survivor.run("ends_rping");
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
    victim = Guest::boot(model, &card);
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
