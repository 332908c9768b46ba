//! `softhca monitor` against a served card of each model.

use std::fs;
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use guest_tests::{Served, Transcript, softhca};
use tempfile::TempDir;

/// A card without a guest, in a subnet of its own.
fn serve(model: &str) -> (Served, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (
        Served::start(folder.path(), "card", &format!("--model {model}")),
        folder,
    )
}

#[test]
fn info_and_counters_work_on_both_cards() {
    for (model, device) in [("mthca", "InfiniHost"), ("qib", "QLE7340")] {
        let (card, _folder) = serve(model);
        assert_eq!(fs::metadata(&card.monitor).unwrap().mode() & 0o777, 0o600);
        card.ask("info").assert_success().assert_contains(device);
        card.ask("--json info")
            .assert_contains(&format!(r#"{{"model":"{model}","address":"127."#))
            .assert_contains(r#""port_state":"Down""#);
        card.ask("counters")
            .assert_success()
            .assert_contains("\nlink:\n");
        card.ask("counters --json").assert_contains(r#"{"card":{"#);
        assert_eq!(card.ask("help").text.contains("sdma"), model == "qib");
    }
}

#[test]
fn mistakes_fail_with_a_remedy() {
    let (card, folder) = serve("qib");
    for (line, remedy) in [
        ("smda", "'sdma'"),
        ("sdma puase", "'pause'"),
        ("sdma fail generation", "gen-mismatch"),
        ("sdma fail halt", "stopped already"),
        ("sdma step 0", "1..=256"),
        (
            "--json sdma error",
            r#"{"error":"the engine has had no error"#,
        ),
    ] {
        card.ask(line).assert_failure().assert_contains(remedy);
    }
    let mut stray = softhca();
    stray
        .arg("monitor")
        .arg(folder.path().join("none"))
        .arg("info");
    Transcript::of(stray)
        .assert_failure()
        .assert_contains("serve --monitor");
}

#[test]
fn standard_input_is_a_list_of_commands() {
    let (card, folder) = serve("qib");
    fs::write(
        folder.path().join("list"),
        "# hold it\r\nSDMA Pause\r\n\r\nnonsense\r\n  info",
    )
    .unwrap();
    let list = fs::File::open(folder.path().join("list")).unwrap();
    let output = card.client().stdin(list).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.contains("also paused") && text.contains("QLE7340"),
        "{text}"
    );
    assert_eq!(output.status.code(), Some(1));
}

/// Types each line at its prompt, on a terminal that `script` provides, and returns the screen.
fn type_at_prompt(folder: &TempDir, lines: &[&str]) -> String {
    let mut session = Command::new("script")
        .args([
            "--quiet",
            "--command",
            r#""$SOFTHCA" monitor card.monitor"#,
            "/dev/null",
        ])
        .env("SOFTHCA", softhca().get_program())
        .env("HOME", folder.path())
        .envs([("TERM", "xterm"), ("SHELL", "/bin/sh")])
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // The editor turns bracketed paste on as it starts to read each line.
    const READING: &[u8] = b"\x1b[?2004h";
    let mut keys = session.stdin.take().unwrap();
    let (mut screen, mut lines) = (Vec::new(), lines.iter());
    for byte in BufReader::new(session.stdout.take().unwrap()).bytes() {
        screen.push(byte.unwrap());
        if screen.ends_with(READING) {
            let line = lines.next().unwrap_or(&"quit");
            keys.write_all(format!("{line}\r").as_bytes()).unwrap();
        }
    }
    session.wait().unwrap();
    String::from_utf8(screen).unwrap()
}

#[test]
fn the_prompt_completes_and_remembers() {
    let (_card, folder) = serve("qib");
    let screen = type_at_prompt(&folder, &["sd\thi\t"]);
    assert!(screen.contains("SDMA engine disabled"), "{screen}");
    let two_lines_up = "\x1b[A\x1b[A";
    let screen = type_at_prompt(&folder, &[two_lines_up]);
    assert!(screen.contains("SDMA engine disabled"), "{screen}");
}
