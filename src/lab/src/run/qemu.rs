//! A node's QEMU command line.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use anyhow::Result;

use super::output::quoted;
use super::{NodeId, Site, settings};
use crate::boot::{self, Writes};
use crate::{Child, attach};

/// A command line in the making, with the descriptors that it names.
pub(super) struct Qemu {
    pub(super) command: Command,
    descriptors: Vec<OwnedFd>,
    niceness: i32,
}

impl Qemu {
    /// The node's machine, with its disks and Ethernet, but neither card nor ports.
    pub(super) fn new(site: &Site, node: NodeId) -> Result<Self> {
        let Site { lab, bench, .. } = site;
        let mut command = site.network.command(&bench.qemu);
        command
            .args(["-name", &format!("{node},process=qemu-{node}")])
            .args(bench.accelerator.bare_machine())
            .args(attach::machine(lab.memory_mib))
            .args(["-smp", &lab.cpus.to_string()]);

        let mut words = Vec::new();
        if lab.iommu {
            // The card hears of each mapping as it is made, and of its end at once.
            command.args(["-device", "intel-iommu,caching-mode=on"]);
            words.push("intel_iommu=on iommu.strict=1".into());
        }
        if lab.debugged == Some(node.0) {
            wait_for_debugger(&mut command, site, node);
            words.push("nokaslr".into());
        }
        words.extend_from_slice(&lab.kernel_words);
        let initramfs = site.workspace.file(node, "initramfs");
        let files = settings::files(site, node)?;
        command.args(bench.guest(&initramfs, &files, Writes::Discarded, &words)?);
        if let Some(share) = &lab.share {
            command.args(boot::folder("share", "", &share.canonicalize()?));
        }

        let (backend, cable) = site.network.connect(node)?;
        let mac = node.mac().map(|byte| format!("{byte:02x}")).join(":");
        command.args(["-netdev", &format!("{backend},id=ethernet"), "-device"]);
        command.arg(format!("virtio-net-pci,netdev=ethernet,romfile=,mac={mac}"));
        Ok(Self {
            command,
            descriptors: cable.into_iter().collect(),
            niceness: site.niceness,
        })
    }

    /// Adds a character device, and gives our end of it.
    pub(super) fn channel(&mut self, name: &str) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let device = format!("socket,id={name},fd={}", theirs.as_raw_fd());
        self.command.args(["-chardev", &device]);
        self.descriptors.push(theirs.into());
        Ok(ours)
    }

    /// Adds a port that the guest knows as `/run/lab/port/NAME`.
    pub(super) fn port(&mut self, name: &str) -> Result<UnixStream> {
        let device = format!("virtserialport,chardev={name},name={name}");
        self.command.args(["-device", &device]);
        self.channel(name)
    }

    pub(super) fn start(mut self) -> Result<Child> {
        self.command.stdin(Stdio::null()).stdout(Stdio::null());
        Child::spawn_with(
            self.command.stderr(Stdio::piped()),
            self.descriptors,
            self.niceness,
        )
    }
}

fn wait_for_debugger(command: &mut Command, site: &Site, node: NodeId) {
    let socket = site.workspace.file(node, "gdb");
    let listener = boot::with_path("socket,id=gdb,server=on,wait=off,path=", &socket);
    command
        .args(["-S", "-gdb", "chardev:gdb", "-chardev"])
        .arg(listener);
    let tree = site.lab.sources.kernel.tree();
    let symbols = tree.and_then(|tree| tree.join("vmlinux").canonicalize().ok());
    log::info!(
        "{node} waits for a debugger: gdb -ex {} {}",
        quoted(format!("target remote {}", socket.display()).as_ref()),
        symbols.as_deref().map(quoted).unwrap_or_default()
    );
}
