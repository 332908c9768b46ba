//! `serve --trace`, `--strict` and `--fault`, and the monitor's `capture`.

use std::time::Duration;

use guest_tests::{Lab, Served, Transcript, softhca};

#[test]
fn a_boot_is_traced_and_captured_until_a_violation_ends_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut card = Served::start(
        folder.path(),
        "card",
        "--model mthca --strict --trace=commands,packets",
    );
    let capture = folder.path().join("card.pcapng");
    card.ask(&format!("capture start {}", capture.display()))
        .assert_success();

    // These are the packages of the test against Soft-RoCE's wire, whose image this one shares.
    let packages = ["python3-scapy", "tcpdump", "tshark"];
    let lab = packages.iter().fold(Lab::new("mthca"), |lab, name| {
        lab.arg("--package").arg(name)
    });
    lab.arg("--attach")
        .arg(&card.socket)
        .check_in(folder.path(), "capture.sh");

    assert_eq!(
        card.process
            .wait_for(Duration::from_secs(60))
            .and_then(|status| status.code()),
        Some(1)
    );
    let log = Vec::from_iter(card.log).join("\n");
    for wanted in [
        "QUERY_FW modifier:0x0",
        "SW2HW_CQ status:0x00",
        "RC_ACKNOWLEDGE",
        "error: violation: ",
        "because of --strict",
    ] {
        assert!(log.contains(wanted), "no {wanted:?} in the card's log");
    }
}

#[test]
fn a_capture_reports_a_full_disk_and_spares_a_file_that_it_refuses() {
    let folder = tempfile::tempdir().unwrap();
    let card = Served::start(folder.path(), "card", "--model qib");
    let notes = folder.path().join("notes");
    std::fs::write(&notes, "kept").unwrap();
    card.ask("capture start /dev/full").assert_success();
    card.ask(&format!("capture start {}", notes.display()))
        .assert_failure()
        .assert_contains("capture stop");
    card.ask("capture stop")
        .assert_failure()
        .assert_contains("No space left");
    assert_eq!(std::fs::read_to_string(notes).unwrap(), "kept");
}

#[test]
fn faults_given_at_start_up_are_listed_and_bad_ones_refused() {
    let folder = tempfile::tempdir().unwrap();
    let card = Served::start(folder.path(), "card", "--model mthca --fault=LOSS");
    card.ask("--json fault list")
        .assert_contains(r#""fault":"loss""#);
    card.ask("fault command-fail SW2HW_QQ")
        .assert_failure()
        .assert_contains("SW2HW_CQ");
    card.ask("fault clear").assert_success();
    assert_eq!(card.ask("--json fault list").text.trim(), "[]");
    assert_eq!(card.ask("--json violations").text.trim(), "[]");
    Transcript::of(Served::command(
        softhca(),
        folder.path(),
        "other",
        "--model qib --fault=catastrophe",
    ))
    .assert_failure()
    .assert_contains("cannot arm --fault");
}
