//! What this host has of the things that a lab needs.

use std::fs::File;
use std::process::Command;

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use rustix::fs::{Access, access, statvfs};

use self::Finding::{Fine, Limited, Missing};
use super::archive::{Archive, WITHOUT_APT};
use super::{CacheFolder, tools};
use crate::{Accelerator, process};

/// What the first lab adds to the cache, with room for the files that building it takes.
const FIRST_LAB_BYTES: u64 = 2 << 30;

/// How one need stands, and the remedy if it takes one.
pub enum Finding {
    /// Nothing is wrong.
    Fine(String),
    /// The defaults work, but something is slower, weaker or out of reach.
    Limited(String),
    /// The defaults cannot work.
    Missing(String),
}

/// Looks at each need, by name, without changing or fetching anything.
pub fn examine_host(cache: &CacheFolder) -> [(&'static str, Result<Finding>); 5] {
    [
        ("downloads", downloads(cache)),
        ("cache", room(cache)),
        ("QEMU", Ok(qemu())),
        ("KVM", Ok(kvm())),
        ("tap bridge", Ok(bridge())),
    ]
}

fn has_guest(cache: &CacheFolder) -> Result<bool> {
    let is_whole_guest = |name: &str| name.starts_with("guest-") && !name.ends_with(".partial");
    Ok(cache.parts()?.iter().any(|part| is_whole_guest(&part.name)))
}

fn downloads(cache: &CacheFolder) -> Result<Finding> {
    Ok(if Archive::is_reachable() {
        Fine("apt-get can fetch QEMU, a kernel and a guest".into())
    } else if has_guest(cache)? {
        Limited("only what the cache holds; more takes apt-get on an x86-64 host".into())
    } else {
        Missing(WITHOUT_APT.into())
    })
}

fn room(cache: &CacheFolder) -> Result<Finding> {
    let path = std::path::absolute(cache.path())?;
    let nearest = path.ancestors().find(|folder| folder.exists());
    let nearest = nearest.context("there is no root folder")?;
    let disk = statvfs(nearest)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let lack = if access(nearest, Access::WRITE_OK).is_err() {
        "cannot be written".into()
    } else if free < FIRST_LAB_BYTES {
        format!(
            "has {} free, and a new guest takes {}",
            HumanBytes(free),
            HumanBytes(FIRST_LAB_BYTES)
        )
    } else {
        return Ok(Fine(format!("{path:?} has {} free", HumanBytes(free))));
    };
    let text = format!("{path:?} {lack}; name another folder with --cache");
    Ok(if has_guest(cache)? {
        Limited(text)
    } else {
        Missing(text)
    })
}

fn qemu() -> Finding {
    match tools::qemu_on_path() {
        Some(qemu) => Fine(format!("{qemu:?} has vfio-user-pci")),
        None => Limited(
            "none on PATH has vfio-user-pci (10.1 or later), so labs fetch Debian's; \
             `softhca lab --prepare` prints its path"
                .into(),
        ),
    }
}

fn kvm() -> Finding {
    match Accelerator::kvm_opens() {
        true => Fine("/dev/kvm opens; a lab uses it if it can boot a kernel".into()),
        false => Limited(
            "/dev/kvm does not open, so guests are emulated and slower; join its group if it exists".into(),
        ),
    }
}

fn bridge() -> Finding {
    let mut unshare = Command::new("unshare");
    unshare.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    let lack = if File::options().write(true).open("/dev/net/tun").is_err() {
        "access to /dev/net/tun"
    } else if process::output(unshare.args(["--net", "true"])).is_err() {
        "a network namespace, which `unshare --map-root-user --net true` cannot make here"
    } else {
        return Fine("rxe nodes can meet cards".into());
    };
    Limited(format!(
        "--ethernet tap, and rxe nodes beside cards, need {lack}"
    ))
}
