//! The ordinary InfiniBand stack runs on each pair of cards, under either manager.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::thread;

use guest_tests::{Lab, Served, Transcript, await_request, softhca, take_turn};

fn lab(nodes: &str) -> Lab {
    Lab::new(nodes).library("subnet-checks.sh")
}

fn runs_the_stack(nodes: &str) {
    lab(nodes).arg("--pkey=0x8012").check("subnet.sh");
}

#[test]
fn mthca_runs_the_stack() {
    runs_the_stack("mthca,mthca");
}

#[test]
fn qib_runs_the_stack() {
    runs_the_stack("qib,qib");
}

#[test]
fn mthca_and_qib_run_the_stack_together() {
    runs_the_stack("mthca,qib");
}

#[test]
fn opensm_takes_over_on_either_card_and_hands_back() {
    lab("mthca,qib").check("opensm.sh");
}

/// Runs a script on `cards`, and kills `holder` when the script asks.
fn check_and_kill(lab: Lab, folder: &Path, script: &str, holder: Served, cards: &[Served; 2]) {
    let share = folder.to_owned();
    let killer = thread::spawn(move || {
        await_request(&share, "kill");
        let before = holder.ask("--json subnet");
        drop(holder);
        fs::write(share.join("killed"), "").map(|()| before)
    });
    let lab = lab.arg("--attach").arg(&cards[0].socket);
    let lab = lab.arg("--attach").arg(&cards[1].socket);
    lab.check_in(folder, script);
    // The card without a guest was the only one whose link was down.
    let before = killer.join().unwrap().unwrap();
    let address = before
        .text
        .split(r#""switch_at":"#)
        .nth(1)
        .unwrap()
        .split(',')
        .next()
        .unwrap();
    before.assert_contains(&format!(r#""state":"DOWN","lid":null,"address":{address}"#));
    cards[0]
        .ask("--json subnet")
        .assert_contains(r#""joined":true"#);
}

#[test]
fn opensm_starts_an_unmanaged_subnet_which_outlives_its_switch() {
    let folder = tempfile::tempdir().unwrap();
    let start = |name| Served::start(folder.path(), name, "--model mthca --sm none --strict");
    let (holder, cards) = (start("holder"), ["first", "second"].map(start));
    let lab = lab("mthca,mthca").arg("--wait=init");
    check_and_kill(lab, folder.path(), "subnet-unmanaged.sh", holder, &cards);
}

/// A network namespace, which ends with the test.
struct Host(process::Child);

impl Host {
    fn new(mut unshare: Command) -> Self {
        unshare.args(["--net", "sh", "-c", "echo; read -r end"]);
        let mut shell = unshare
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ready = shell.stdout.take().unwrap().read_exact(&mut [0]);
        ready.expect("this test needs user namespaces");
        Self(shell)
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--preserve-credentials", "--net"]);
        command
            .arg(format!("--target={}", self.0.id()))
            .arg(program);
        command
    }

    fn ip(&self, commands: &[&str]) {
        for words in commands {
            let mut ip = self.command("ip");
            ip.args(words.split(' '));
            Transcript::of(ip).assert_success();
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.0.wait();
    }
}

#[test]
fn two_hosts_on_a_1500_byte_link_are_one_subnet_which_outlives_its_switch() {
    let mut unshare = Command::new("unshare");
    unshare.args(["--user", "--map-root-user"]);
    let left = Host::new(unshare);
    let right = Host::new(left.command("unshare"));
    let wire = format!(
        "link add wire mtu 1500 type veth peer wire mtu 1500 netns {}",
        right.0.id()
    );
    left.ip(&[
        &wire,
        "address add 192.0.2.1/24 dev wire",
        "address add 192.0.2.2/24 dev wire",
    ]);
    right.ip(&["address add 192.0.2.3/24 dev wire"]);
    for host in [&left, &right] {
        host.ip(&["link set lo up", "link set wire up"]);
    }

    let folder = tempfile::tempdir().unwrap();
    let start = |host: &Host, name, model, number| {
        let members = "--member 192.0.2.1,192.0.2.2,192.0.2.3";
        let options = format!("--strict --model {model} --address 192.0.2.{number} {members}");
        Served::start_with(
            host.command(softhca().get_program()),
            folder.path(),
            name,
            &options,
        )
    };
    let holder = start(&left, "holder", "mthca", 1);
    let cards = [
        start(&left, "first", "mthca", 2),
        start(&right, "second", "qib", 3),
    ];
    check_and_kill(
        lab("mthca,qib"),
        folder.path(),
        "subnet-hosts.sh",
        holder,
        &cards,
    );
}

#[test]
fn the_example_for_a_project_s_ci_passes() {
    let page = include_str!("../../../docs/ci.md");
    let mut blocks = page
        .split("```bash\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let (test, command) = (blocks.next().unwrap(), blocks.next().unwrap());
    let project = tempfile::tempdir().unwrap();
    fs::write(project.path().join("rdma-test.sh"), test).unwrap();
    let mut shell = Command::new("bash");
    shell
        .current_dir(project.path())
        .env("SOFTHCA", softhca().get_program());
    shell
        .arg("-c")
        .arg(format!("softhca() {{ \"$SOFTHCA\" \"$@\"; }}\n{command}"));
    let _turn = take_turn();
    Transcript::of(shell).assert_success();
    let result = fs::read_to_string(project.path().join("node1.log")).unwrap();
    assert!(result.contains("iters in"), "{result}");
}
