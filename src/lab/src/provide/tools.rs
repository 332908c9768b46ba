//! Programs for the host, run from unpacked Debian packages through those packages' own loader.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::archive::{Archive, RELEASE, Suite};
use super::{Provider, deb};
use crate::process;

const QEMU: &str = "qemu-system-x86_64";

/// A set of packages, and the programs in it that get a launcher in the entry's `bin`.
struct Kit {
    kind: &'static str,
    what: &'static str,
    suite: Suite,
    packages: &'static [&'static str],
    /// Each program's name and the rest of its launcher, in which `$tree` is the entry.
    programs: &'static [(&'static str, &'static str)],
}

const QEMU_KIT: Kit = Kit {
    kind: "qemu",
    what: "QEMU",
    suite: Suite::Backports,
    packages: &["qemu-system-x86"],
    programs: &[(
        QEMU,
        r#""$tree/usr/bin/qemu-system-x86_64" -L "$tree/usr/share/qemu" -L "$tree/usr/share/seabios" -L "$tree/usr/lib/ipxe/qemu""#,
    )],
};

const IMAGE_TOOLS: Kit = Kit {
    kind: "tools",
    what: "the image tools",
    suite: Suite::Stable,
    packages: &["busybox-static", "e2fsprogs", "kmod", "libarchive13t64"],
    programs: &[
        ("depmod", r#"--argv0 depmod "$tree/usr/bin/kmod""#),
        ("mke2fs", r#""$tree/usr/sbin/mke2fs""#),
    ],
};

const LAUNCHER: &str = r#"#!/bin/sh
tree=$(dirname "$(readlink -f "$0")")/..
lib=$tree/usr/lib/x86_64-linux-gnu
export QEMU_MODULE_DIR="$lib/qemu" MKE2FS_CONFIG="$tree/etc/mke2fs.conf"
exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib""#;

impl Provider {
    /// The `chosen` QEMU, or the one on `PATH` if it can attach a card, or else Debian's.
    pub(super) fn qemu(&self, chosen: Option<&Path>) -> Result<PathBuf> {
        if let Some(chosen) = chosen {
            let qemu = which::which(chosen)
                .with_context(|| format!("--qemu takes a program, and {chosen:?} is not one"))?;
            ensure!(
                has_vfio_user(&qemu)?,
                "{chosen:?} has no vfio-user-pci; name a {QEMU} 10.1 or later, or leave out --qemu"
            );
            return Ok(std::path::absolute(qemu)?);
        }
        match qemu_on_path() {
            Some(qemu) => Ok(qemu),
            None => Ok(self.unpack(&QEMU_KIT)?.join("bin").join(QEMU)),
        }
    }

    /// A BusyBox that needs no libraries.
    pub(super) fn busybox(&self) -> Result<PathBuf> {
        self.tool("usr/bin", "busybox")
    }

    /// A command for one of the programs that build images.
    pub(super) fn image_tool(&self, name: &str) -> Result<Command> {
        self.tool("bin", name).map(Command::new)
    }

    /// Debian's program, or the host's where Debian's is out of reach.
    fn tool(&self, folder: &str, name: &str) -> Result<PathBuf> {
        match self.unpack(&IMAGE_TOOLS) {
            Ok(tree) => Ok(tree.join(folder).join(name)),
            Err(error) if !Archive::is_reachable() => which::which(name).or(Err(error)),
            Err(error) => Err(error),
        }
    }

    fn unpack(&self, kit: &Kit) -> Result<PathBuf> {
        let recipe = format!("{RELEASE} {:?} {:?} {LAUNCHER}", kit.packages, kit.programs);
        self.cache.entry(kit.kind, &recipe, |folder| {
            let debs = (self.archive).fetch(kit.what, kit.suite, kit.packages, |_| true)?;
            deb::extract(&debs, kit.what, folder, |path| {
                !deb::is_reading_matter(path)
            })?;
            fs::create_dir_all(folder.join("bin"))?;
            for (name, rest) in kit.programs {
                let launcher = folder.join("bin").join(name);
                fs::write(&launcher, format!("{LAUNCHER} {rest} \"$@\"\n"))?;
                fs::set_permissions(&launcher, Permissions::from_mode(0o755))?;
            }
            Ok(())
        })
    }
}

/// The host's own QEMU, if it can attach a card.
pub(super) fn qemu_on_path() -> Option<PathBuf> {
    (which::which(QEMU).ok()).filter(|qemu| has_vfio_user(qemu).unwrap_or(false))
}

fn has_vfio_user(qemu: &Path) -> Result<bool> {
    let devices = process::text(Command::new(qemu).args(["-device", "help"]))?;
    Ok(devices.contains("vfio-user-pci"))
}
