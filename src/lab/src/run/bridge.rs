//! The nodes' Ethernet as tap devices on a bridge, in a network namespace of the lab's own.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::NodeId;
use crate::Child;

pub(super) const MTU: u32 = 9000;

/// Makes the bridge and a tap for each argument, reports that, and holds the namespace open.
const SET_UP: &str = r#"set -e
busybox=$1 mtu=$2; shift 2
"$busybox" brctl addbr lab
for tap; do
    "$busybox" tunctl -t "$tap" >/dev/null
    "$busybox" ip link set "$tap" mtu "$mtu" up
    "$busybox" brctl addif lab "$tap"
done
"$busybox" ip link set lab mtu "$mtu" up
printf ready
exec >&- 2>&-
read -r _"#;

pub(super) struct Bridge {
    busybox: PathBuf,
    holder: Child,
    /// Whether the namespace belongs to a user namespace, as it must for anyone but root.
    unprivileged: bool,
}

impl Bridge {
    /// Makes a bridge with a tap for each node, named after the node.
    pub(super) fn create(busybox: &Path, nodes: usize) -> Result<Self> {
        let unprivileged = !rustix::process::geteuid().is_root();
        let (mut report, writer) = std::io::pipe()?;
        let holder = Child::spawn(
            Command::new(busybox)
                .args(["unshare", "-n"])
                .args(unprivileged.then_some("-r"))
                .arg(busybox)
                .args(["sh", "-c", SET_UP, "sh"])
                .arg(busybox)
                .arg(MTU.to_string())
                .args((0..nodes).map(|index| NodeId(index).to_string()))
                .stdin(Stdio::piped())
                .stdout(writer.try_clone()?)
                .stderr(writer),
        )?;
        let mut said = String::new();
        (report.read_to_string(&mut said)).context("cannot set up the bridge")?;
        ensure!(
            said == "ready",
            "--ethernet tap needs /dev/net/tun, and root or a user namespace; \
             --ethernet hub needs neither ({})",
            said.trim()
        );
        Ok(Self {
            busybox: busybox.into(),
            holder,
            unprivileged,
        })
    }

    /// A command that runs `program` where the taps are.
    pub(super) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(&self.busybox);
        command.args(["nsenter", "-n", "-t", &self.holder.0.id().to_string()]);
        if self.unprivileged {
            command.args(["-U", "--preserve-credentials"]);
        }
        command.arg(program);
        command
    }
}
