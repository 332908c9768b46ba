//! How QEMU runs a guest's code.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use strum::{Display, EnumString, VariantNames};

use crate::Child;

/// KVM boots a kernel in about a second. One that takes this long is no better than TCG.
const TRIAL_LIMIT: Duration = Duration::from_secs(8);

/// How QEMU runs a guest's code.
#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Accelerator {
    /// On the host's processor.
    Kvm,
    /// By translation.
    Tcg,
}

impl Accelerator {
    /// QEMU's arguments for a machine with no display and no devices but those asked for.
    pub(crate) fn bare_machine(self) -> impl Iterator<Item = &'static str> {
        let processor = match self {
            Self::Kvm => "-accel kvm -cpu host",
            // Told that `rep movsb` is fast, a guest copies bytewise, which TCG takes literally.
            Self::Tcg => "-accel tcg -cpu max,la57=off,erms=off,fsrm=off,fsrs=off",
        };
        let bare = "-nodefaults -no-user-config -display none";
        processor.split(' ').chain(bare.split(' '))
    }

    /// Whether this user may open KVM, which does not mean that it can run a guest.
    pub(crate) fn kvm_opens() -> bool {
        let mut options = File::options();
        options.read(true).write(true).open("/dev/kvm").is_ok()
    }

    /// Boots `kernel` under KVM with no root file system, and chooses KVM if it gets as far as
    /// missing one. Where nested virtualisation is broken, QEMU reports an error and then hangs.
    pub(crate) fn by_trial(qemu: &Path, kernel: &Path) -> Result<Self> {
        let (mut messages, writer) = std::io::pipe()?;
        let mut guest = Child::spawn(
            Command::new(qemu)
                .args(Self::Kvm.bare_machine())
                .args("-machine q35 -m 512 -no-reboot".split(' '))
                .args([
                    "-serial",
                    "stdio",
                    "-append",
                    "console=ttyS0 quiet panic=-1",
                ])
                .arg("-kernel")
                .arg(kernel)
                .stdin(Stdio::null())
                .stdout(writer.try_clone()?)
                .stderr(writer),
        )
        .context("cannot try KVM")?;
        let (sender, verdict) = std::sync::mpsc::channel();
        thread::spawn(move || {
            let (mut seen, mut chunk) = (String::new(), [0; 4096]);
            while let Ok(length @ 1..) = messages.read(&mut chunk) {
                seen += &String::from_utf8_lossy(&chunk[..length]);
                if seen.contains("Unable to mount root") || seen.contains("KVM internal error") {
                    break;
                }
            }
            sender.send(seen.contains("Unable to mount root"))
        });
        let works = verdict.recv_timeout(TRIAL_LIMIT) == Ok(true);
        let _ = guest.0.kill();
        Ok(if works { Self::Kvm } else { Self::Tcg })
    }
}
