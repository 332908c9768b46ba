//! The commands around an installation: help, completions, manual pages, `doctor` and `cache`.

use std::fs;
use std::path::Path;
use std::process::Command;

use guest_tests::{Transcript, softhca};

fn run_in(folder: &Path, words: &str) -> Transcript {
    let mut command = softhca();
    command.args(words.split(' ')).current_dir(folder);
    Transcript::of(command)
}

#[test]
fn every_command_has_an_example_and_a_manual_page() {
    let folder = tempfile::tempdir().unwrap();
    let run = |words: &str| run_in(folder.path(), words);
    run("--version").assert_contains(concat!("softhca ", env!("CARGO_PKG_VERSION")));
    run("manual man/man1").assert_success();
    let page = |name: &str| {
        fs::read_to_string(folder.path().join(format!("man/man1/{name}.1"))).expect(name)
    };
    assert!(page("softhca-serve").contains(r"\-\-model"));
    for command in [
        "demo",
        "serve",
        "lab",
        "monitor",
        "doctor",
        "cache",
        "completions",
        "manual",
    ] {
        assert!(page("softhca").contains(&format!(r"softhca\-{command}(1)")));
        assert!(page(&format!("softhca-{command}")).contains("Example"));
        run(&format!("{command} --help")).assert_contains("Example");
    }
}

#[test]
fn bash_completes_a_model() {
    let mut bash = Command::new("bash");
    bash.arg("-c").arg(
        r#"source <("$0" completions bash)
        COMP_WORDS=(softhca serve --model q) COMP_CWORD=3
        _softhca softhca q --model; echo "${COMPREPLY[@]}""#,
    );
    bash.arg(softhca().get_program());
    assert_eq!(Transcript::of(bash).text, "qib\n");
}

#[test]
fn doctor_names_what_is_missing_and_neither_it_nor_cache_creates_anything() {
    let folder = tempfile::tempdir().unwrap();
    let mut without_apt = softhca();
    without_apt.args(["doctor", "--cache", "cache"]);
    without_apt.current_dir(&folder).env("PATH", folder.path());
    Transcript::of(without_apt)
        .assert_failure()
        .assert_contains("ok       UDP port")
        .assert_contains("MISSING  downloads")
        .assert_contains("--rootfs");
    for action in ["list", "clear"] {
        run_in(folder.path(), &format!("cache {action} --cache cache"))
            .assert_success()
            .assert_contains(" 0 MiB");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
