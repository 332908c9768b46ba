//! The nodes' Ethernet as tap devices on a bridge, in a network namespace of the lab's own.

use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{NodeId, words};
use crate::Child;

/// Makes the bridge and its taps, reports that, and holds the namespace open.
const SET_UP: &str = r#"set -e
busybox=$1 mtu=$2 taps=$3 addresses=$4
"$busybox" ip link set lo up
"$busybox" brctl addbr lab
for tap in $taps; do
    "$busybox" tunctl -t "$tap" >/dev/null
    "$busybox" ip link set "$tap" mtu "$mtu" up
    "$busybox" brctl addif lab "$tap"
done
"$busybox" ip link set lab mtu "$mtu" up
for address in $addresses; do
    case $address in
    *:*)
        # A card cannot bind an address that is still being checked for duplicates.
        echo 0 >/proc/sys/net/ipv6/conf/lab/accept_dad
        "$busybox" ip address add "$address/64" dev lab
        ;;
    *) "$busybox" ip address add "$address/24" dev lab ;;
    esac
done
printf ready
exec >&- 2>&-
read -r _"#;

pub(super) struct Bridge {
    pub(super) mtu: u32,
    busybox: PathBuf,
    holder: Child,
    /// Whether the namespace belongs to a user namespace, as it must for anyone but root.
    unprivileged: bool,
}

impl Bridge {
    /// Makes a bridge that has `addresses`, and a tap for each node, named after the node.
    pub(super) fn create(
        busybox: &Path,
        nodes: impl Iterator<Item = NodeId>,
        mtu: u32,
        addresses: &[IpAddr],
    ) -> Result<Self> {
        let unprivileged = !rustix::process::geteuid().is_root();
        let (mut report, writer) = std::io::pipe()?;
        let holder = Child::spawn(
            Command::new(busybox)
                .args(["unshare", "-n"])
                .args(unprivileged.then_some("-r"))
                .arg(busybox)
                .args(["sh", "-c", SET_UP, "sh"])
                .arg(busybox)
                .args([mtu.to_string(), words(nodes), words(addresses.iter())])
                .stdin(Stdio::piped())
                .stdout(writer.try_clone()?)
                .stderr(writer),
        )?;
        let mut said = String::new();
        (report.read_to_string(&mut said)).context("cannot set up the bridge")?;
        ensure!(said == "ready", "{}", said.trim());
        Ok(Self {
            mtu,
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
