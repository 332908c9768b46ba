//! `softhca lab` and `softhca demo`, as their users see them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use guest_tests::{Lab, Transcript, script, softhca, take_turn};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};
use tempfile::tempdir;

#[test]
fn a_script_gets_what_it_is_promised() {
    let folder = tempdir().unwrap();
    let share = folder.path().join("my files, 'shared'");
    fs::create_dir(&share).unwrap();
    // As a Windows editor saves it, and with no interpreter named.
    let text = fs::read_to_string(script("lab-tour.sh")).unwrap();
    let text = text
        .replace("#!/bin/bash", "\u{feff}")
        .replace('\n', "\r\n");
    let tour = folder.path().join("tour.txt");
    fs::write(&tour, text).unwrap();

    Lab::new("mthca,mthca,mthca")
        .arg("--cpus=2")
        .arg("--append=favourite=green")
        .arg("--share")
        .arg(&share)
        .run(tour.to_str().unwrap())
        .assert_success()
        .assert_contains("[node1] I am node1, 1 of 3, beside node0 node2, in /share\n")
        .assert_contains("[node0] 2 processors, favourite=green\n")
        .assert_contains("[node0] /usr/bin/chage is root:shadow 2755\n")
        .assert_contains("[node2] \\u{1b}[2J\n")
        .assert_contains("[node2] model mthca\n")
        .assert_contains("[node1] boot 2 kept the disk\n")
        .assert_contains("[node1] 10 iters in")
        .assert_contains("[node2] no line feed\n");
    for seen in ["seen0", "seen1", "seen2"] {
        assert_eq!(fs::read_to_string(share.join(seen)).unwrap(), "0\n1\n2\n");
    }
}

#[test]
fn the_first_failure_ends_the_lab_with_its_status() {
    let run = Lab::new("rxe,rxe").run("lab-failure.sh");
    run.assert_contains("the script failed on node1 with status 7")
        .assert_contains("[node0] barrier: node1's script ended without reaching it")
        .assert_contains("[node0] barrier failed\n");
    assert_eq!(run.status.code(), Some(7));
}

#[test]
fn a_crashed_kernel_fails_the_lab_and_is_shown() {
    Lab::new("rxe")
        .run("lab-oops.sh")
        .assert_failure()
        .assert_contains("Kernel panic - not syncing: sysrq triggered crash")
        .assert_contains("Call Trace:")
        .assert_contains("node0's kernel crashed");
}

#[test]
fn the_timeout_bounds_a_lab() {
    let run = Lab::new("rxe").timeout(1).run("lab-idle.sh");
    run.assert_contains("timed out after 1 s, with node0 still");
    assert_eq!(run.status.code(), Some(124));
}

#[test]
fn added_packages_are_configured() {
    Lab::new("rxe")
        .arg("--package=nano,libyaml-0-2")
        .arg("--package=dbus-system-bus-common")
        .run("lab-packages.sh")
        .assert_success()
        .assert_contains("user messagebus")
        .assert_contains("editor /usr/bin/nano")
        .assert_contains("libyaml-0.so.2");
}

#[test]
fn soft_roce_runs_on_a_tap_bridge() {
    let run = Lab::new("rxe,rxe").arg("--ethernet=tap").run("lab-tap.sh");
    let may_have_taps = Command::new("unshare")
        .args([
            "--net",
            "--map-root-user",
            "ip",
            "tuntap",
            "add",
            "mode",
            "tap",
        ])
        .status();
    if may_have_taps.unwrap().success() {
        run.assert_success().assert_contains("active_mtu: 4096");
    } else {
        run.assert_failure()
            .assert_contains("--ethernet hub needs neither");
    }
}

#[test]
fn two_labs_are_strangers_and_leave_nothing_behind() {
    let _turn = take_turn();
    let (share, temporary) = (tempdir().unwrap(), tempdir().unwrap());
    let start = |nodes| {
        let lab = Lab::new(nodes).arg("--share").arg(share.path());
        let mut command = lab.command("lab-idle.sh");
        command.env("TMPDIR", temporary.path());
        Running::piped(command)
    };
    let (mut large, mut small) = (start("mthca,mthca"), start("mthca"));
    large.expect("] up");
    small.expect("] up");
    File::create(share.path().join("go")).unwrap();
    large.expect("[node0] reached 10.0.0.2");
    large.expect("[node0] idle among 2 cards");
    let seen = small.expect("idle among 1 cards");
    assert!(seen.contains("10.0.0.1") && !seen.contains("10.0.0.2"));

    let folders = || {
        let names = fs::read_dir(&temporary).unwrap().flatten();
        names
            .filter(|entry| entry.path().join("lock").exists())
            .count()
    };
    assert_eq!(large.stop(Signal::INT, 4).code(), Some(130));
    assert_eq!(folders(), 1);
    small.stop(Signal::KILL, 2);
    // The next lab clears up after the killed one.
    let mut next = Lab::new("rxe").timeout(1).command("lab-idle.sh");
    next.env("TMPDIR", temporary.path());
    Transcript::of(next).assert_contains("timed out");
    assert_eq!(folders(), 0);
}

#[test]
fn a_terminal_gets_a_shell_on_each_node() {
    let _turn = take_turn();
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = File::from(pty::openpt(flags).unwrap());
    pty::unlockpt(&keyboard).unwrap();
    let terminal = File::from(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
    let size = Winsize {
        ws_row: 33,
        ws_col: 111,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    termios::tcsetwinsize(&terminal, size).unwrap();
    let stream = || terminal.try_clone().unwrap();
    let mut command = softhca();
    command.args(["lab", "--nodes=rxe,rxe", "--timeout=120"]);
    command.stdin(stream()).stdout(stream()).stderr(stream());
    drop(terminal);
    let mut lab = Running::start(command, keyboard.try_clone().unwrap());

    lab.expect("root@node0:~# ");
    for (keys, answer) in [
        ("stty size\r", "33 111"),
        ("sh -c 'echo $((6 * 7)); exec sleep 1000'\r", "42"),
        ("\x03", "root@node0:~# "),
        ("\x1dn", "root@node1:~# "),
        ("echo $PEERS:$DEVICE\r", "node0:rxe0"),
        ("exit\r", "--- node0 ---"),
    ] {
        keyboard.write_all(keys.as_bytes()).unwrap();
        lab.expect(answer);
    }
    keyboard.write_all(b"\x1dq").unwrap();
    assert!(lab.process.wait().unwrap().success());
    let modes = termios::tcgetattr(&keyboard).unwrap().local_modes;
    assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO));
}

#[test]
fn a_named_mirror_is_the_only_one_asked() {
    let (mirror, cache) = (tempdir().unwrap(), tempdir().unwrap());
    let url = format!("file:{}", mirror.path().display());
    let mut command = softhca();
    command.args(["lab", "--prepare", "--mirror", &url, "--cache"]);
    command.arg(cache.path());
    Transcript::of(command)
        .assert_failure()
        .assert_contains(&url)
        .assert_contains("name a Debian mirror with --mirror");
}

#[test]
fn a_host_without_apt_is_told_what_to_supply_and_that_suffices() {
    let bench = {
        let _turn = take_turn();
        softhca_lab::Bench::provide(&Default::default()).unwrap()
    };
    let (path, cache) = (tempdir().unwrap(), tempdir().unwrap());
    let without_apt = |lab: Lab| {
        let lab = lab.arg("--accel=tcg").arg("--cache").arg(cache.path());
        let mut command = lab.command("lab-tap.sh");
        command.env("PATH", path.path());
        command
    };
    Transcript::of(without_apt(Lab::new("rxe")))
        .assert_failure()
        .assert_contains("--rootfs PATH")
        .assert_contains("busybox on PATH");

    for program in ["busybox", "dirname", "readlink"] {
        symlink(&bench.busybox, path.path().join(program)).unwrap();
    }
    symlink(&bench.qemu, path.path().join("qemu-system-x86_64")).unwrap();
    let lab = Lab::new("rxe").kernel(bench.kernel.image.to_str().unwrap());
    let _turn = take_turn();
    Transcript::of(without_apt(lab.arg("--rootfs").arg(&bench.rootfs)))
        .assert_contains("[node0] active_mtu: 1024");
}

#[test]
fn qemu_unplugs_and_replugs_cards_behind_an_iommu_under_traffic() {
    Lab::new("mthca,qib")
        .arg("--hotplug")
        .arg("--iommu")
        .arg("--strict")
        .arg("--trace=commands")
        .run("lab-replug.sh")
        .assert_success()
        .assert_contains("QUERY_FW")
        .assert_contains("[node0] mthca is back, with DMA mode DMA\n")
        .assert_contains("[node1] qib is back, with DMA mode DMA\n");
}

#[test]
fn a_built_tree_boots_with_a_replaced_module_once_the_debugger_lets_it() {
    let _turn = take_turn();
    let tree = tempdir().unwrap();
    imitate_a_built_tree(tree.path());
    let module = tree.path().join("rdma_rxe.ko");
    fs::copy(
        tree.path().join("drivers/infiniband/sw/rxe/rdma_rxe.ko"),
        &module,
    )
    .unwrap();
    let lab = Lab::new("rxe").kernel(tree.path().to_str().unwrap());
    let lab = lab.arg("--module").arg(module).arg("--gdb");
    let mut lab = Running::piped(lab.command("lab-modules.sh"));

    lab.expect("gdb -ex 'target remote ");
    let socket = lab.expect(".gdb");
    let mut stub = loop {
        match UnixStream::connect(&socket) {
            Ok(stub) => break stub,
            Err(_) => assert_eq!(lab.process.try_wait().unwrap(), None),
        }
        sleep(Duration::from_millis(20));
    };
    // In gdb's protocol: why have you stopped? Then: continue.
    stub.write_all(b"$?#3f").unwrap();
    let mut answer = [0; 3];
    stub.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"+$T");
    stub.write_all(b"+$c#63").unwrap();

    lab.expect("[node0] kernel/drivers/infiniband/core/ib_core.ko\n");
    lab.expect("[node0] updates/rdma_rxe.ko\n");
    assert!(lab.process.wait().unwrap().success());
}

/// Lays out Debian's kernel, and the modules that an rxe node needs, as `make` leaves them.
fn imitate_a_built_tree(tree: &Path) {
    let bench = softhca_lab::Bench::provide(&Default::default()).unwrap();
    let modules = bench.kernel.modules.unwrap();
    let put = |name: &str, content: &[u8]| {
        fs::create_dir_all(tree.join(name).parent().unwrap()).unwrap();
        fs::write(tree.join(name), content).unwrap();
    };
    put(
        "arch/x86/boot/bzImage",
        &fs::read(bench.kernel.image).unwrap(),
    );

    let needed = ["/virtio_", "/ext4.", "/crc32", "/9p", "/rdma_rxe."];
    let dependencies = fs::read_to_string(modules.join("modules.dep")).unwrap();
    let files: BTreeSet<_> = (dependencies.lines())
        .filter(|line| {
            let (module, _) = line.split_once(':').unwrap();
            needed.iter().any(|name| module.contains(name))
        })
        .flat_map(|line| line.split([':', ' ']).filter(|file| !file.is_empty()))
        .collect();
    let mut order = String::new();
    for file in files {
        let mut xzcat = Command::new(&bench.busybox);
        let module = xzcat.arg("xzcat").arg(modules.join(file)).output().unwrap();
        let stem = file
            .trim_start_matches("kernel/")
            .trim_end_matches(".ko.xz");
        put(&format!("{stem}.ko"), &module.stdout);
        order += &format!("{stem}.o\n");
    }
    put("modules.order", order.as_bytes());
}

#[test]
fn mistakes_are_named_with_their_remedy() {
    let not_that = script("lab-oops.sh").display().to_string();
    let one = || Lab::new("mthca");
    for (lab, message) in [
        (
            Lab::new("mthca,rxe").arg("--ethernet=hub"),
            "on a tap bridge",
        ),
        (one().arg("--gdb=1"), "from 0 to 0"),
        (one().arg("--module").arg(&not_that), "uncompressed .ko"),
        (Lab::new("mlx5"), "one of mthca, qib, rxe"),
        (Lab::new(&"rxe,".repeat(65)), "1 to 64 nodes"),
        (Lab::new("qib").kernel("backports"), "use --kernel stable"),
        (one().kernel(&not_that), "not an x86 bzImage"),
        (one().arg("--rootfs").arg(&not_that), "a raw ext4 image"),
        (one().arg("--share").arg(&not_that), "takes a folder"),
        (one().arg("--attach").arg(&not_that), "takes the socket"),
        (one().arg("--qemu=true"), "has no vfio-user-pci"),
        (one().arg("--package=lib*"), "name of a Debian package"),
        (one().arg("--serve-arg=--no-such"), "card did not start"),
        (Lab::new("rxe").arg("--qemu-arg=-no-such"), "[node0 qemu]"),
    ] {
        lab.run("lab-oops.sh")
            .assert_failure()
            .assert_contains(message);
    }
    let mut shells = softhca();
    shells.arg("lab");
    Transcript::of(shells)
        .assert_failure()
        .assert_contains("--run FILE");
}

#[test]
fn the_demo_prints_figures_and_an_sdma_dump() {
    let _turn = take_turn();
    let mut command = softhca();
    command.arg("demo");
    let demo = Transcript::of(command);
    demo.assert_success()
        .assert_contains("InfiniHost III Ex")
        .assert_contains("SDMA sdmadesc[")
        .assert_contains("RDMA_WRITE_LAST");
    for label in [
        "RDMA write, 64 KiB",
        "RDMA read, 64 KiB",
        "Send latency, 64 B",
    ] {
        let (_, rest) = demo.text.split_once(label).expect(label);
        let figure = rest.split_whitespace().next().unwrap().parse::<f64>();
        assert!(figure.is_ok_and(|figure| figure > 0.0), "{demo}");
    }
}

/// A lab that a test watches while it runs. Its own timeout bounds every wait.
struct Running {
    process: std::process::Child,
    output: Box<dyn Read>,
    unread: String,
}

impl Running {
    fn start(mut command: Command, output: impl Read + 'static) -> Self {
        Self {
            process: command.spawn().unwrap(),
            output: Box::new(output),
            unread: String::new(),
        }
    }

    fn piped(mut command: Command) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        command.stdin(Stdio::null());
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        Self::start(command, reader)
    }

    /// Reads up to the end of `wanted`, and gives what was read.
    #[track_caller]
    fn expect(&mut self, wanted: &str) -> String {
        loop {
            if let Some(start) = self.unread.find(wanted) {
                return self.unread.drain(..start + wanted.len()).collect();
            }
            let mut chunk = [0; 4096];
            let length = self.output.read(&mut chunk).unwrap_or(0);
            assert!(length > 0, "no {wanted:?} in:\n{}", self.unread);
            self.unread += &String::from_utf8_lossy(&chunk[..length]);
        }
    }

    /// Signals the lab, which has `count` child processes, and sees them all end.
    fn stop(&mut self, signal: Signal, count: usize) -> ExitStatus {
        let lab = self.process.id().to_string();
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let children: Vec<PathBuf> = (processes.map(|entry| entry.path()))
            .filter(|process| parent_of_live(process).as_ref() == Some(&lab))
            .collect();
        assert_eq!(children.len(), count);
        kill_process(Pid::from_child(&self.process), signal).unwrap();
        let (status, ended) = (self.process.wait().unwrap(), Instant::now());
        while let Some(child) = children.iter().find(|c| parent_of_live(c).is_some()) {
            assert!(ended.elapsed().as_secs() < 30, "{child:?} outlived the lab");
            sleep(Duration::from_millis(20));
        }
        status
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The parent's id of the process at this place in `/proc`, unless the process has ended.
fn parent_of_live(process: &Path) -> Option<String> {
    let status = fs::read_to_string(process.join("stat")).ok()?;
    let mut fields = status.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z")?;
    fields.next().map(String::from)
}
