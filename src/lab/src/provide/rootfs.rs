//! The guests' root file system.
//!
//! The packages are merged on the host into a [`Tree`], and `mke2fs` turns that into an image. One
//! guest then boots the image to run the maintainer scripts. Those are slow under TCG, so most base
//! packages go without.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::archive::{RELEASE, Suite};
use super::tree::Tree;
use super::{Provider, deb, progress};
use crate::boot::{Files, Writes};
use crate::{Bench, Child, process};

const BASE: &[&str] = &[
    "?essential",
    "bash",
    "ibverbs-providers",
    "ibverbs-utils",
    "infiniband-diags",
    "iperf3",
    "iproute2",
    "iputils-ping",
    "kmod",
    "mawk",
    "opensm",
    "pciutils",
    "perftest",
    "procps",
    "rdma-core",
    "rdmacm-utils",
];

/// The base packages that are of no use without their maintainer scripts.
const BASE_TO_CONFIGURE: &[&str] = &[
    "base-files",
    "base-passwd",
    "debianutils",
    "libc-bin",
    "libpam-modules",
    "libpam-runtime",
    "mawk",
    "passwd",
];

const CONFIGURE: &str = include_str!("../../guest/configure.sh");
const CONFIGURE_LIMIT: Duration = Duration::from_secs(3600);
/// The image is sparse, so room costs nothing.
const IMAGE_SIZE: &str = "16G";

/// The user's package names, tidied, sorted and without those that every guest has.
pub(super) fn package_names(typed: &[String]) -> Result<BTreeSet<String>> {
    let words = typed
        .iter()
        .flat_map(|list| list.split([',', ' ', '\t', '\r', '\n']));
    let mut names = BTreeSet::new();
    for name in words.filter(|word| !word.is_empty()).map(str::to_lowercase) {
        let legal = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        ensure!(
            name.starts_with(char::is_alphanumeric)
                && !name.ends_with('-')
                && name.chars().all(legal),
            "--package takes the name of a Debian package, not {name:?}"
        );
        names.extend(Some(name).filter(|name| !BASE.contains(&name.as_str())));
    }
    Ok(names)
}

/// Checks the user's own image.
pub(super) fn open(image: &Path) -> Result<PathBuf> {
    const MAGIC_OFFSET: u64 = 0x438;
    const MAGIC: [u8; 2] = 0xef53_u16.to_le_bytes();
    let check = || {
        let mut magic = [0; 2];
        File::open(image)?.read_exact_at(&mut magic, MAGIC_OFFSET)?;
        ensure!(magic == MAGIC, "it holds something else");
        Ok(image.canonicalize()?)
    };
    check().with_context(|| {
        format!("cannot use {image:?} (--rootfs takes a raw ext4 image, as `mke2fs -d` makes)")
    })
}

impl Provider {
    /// The base guest with `extra` packages. `bench` is to boot it while it is built.
    pub(super) fn rootfs(&self, extra: &BTreeSet<String>, bench: &Bench) -> Result<PathBuf> {
        let recipe = format!("{RELEASE} {BASE:?} {BASE_TO_CONFIGURE:?} {extra:?} {CONFIGURE}");
        let entry = self.cache.entry("guest", &recipe, |folder| {
            let (tarball, rootfs) = (folder.join("rootfs.tar"), folder.join("rootfs.ext4"));
            self.merge_packages(extra, &tarball)?;
            self.make_image(&tarball, &rootfs)?;
            fs::remove_file(tarball)?;
            let bench = Bench {
                rootfs,
                ..bench.clone()
            };
            configure(&bench, folder)
        })?;
        Ok(entry.join("rootfs.ext4"))
    }

    fn merge_packages(&self, extra: &BTreeSet<String>, tarball: &Path) -> Result<()> {
        let fetch = |what, names: &[&str]| self.archive.fetch(what, Suite::Stable, names, |_| true);
        let mut debs = fetch("the guest", BASE)?;
        let names = debs.iter().map(|deb| deb.name.clone());
        let as_they_are: HashSet<_> = names
            .filter(|name| !BASE_TO_CONFIGURE.contains(&name.as_str()))
            .collect();
        if !extra.is_empty() {
            let all = BASE.iter().copied().chain(extra.iter().map(String::as_str));
            debs = fetch("the added packages", &all.collect::<Vec<_>>())?;
        }
        let tree = Tree::create(tarball)?;
        deb::in_parallel(&debs, "the guest", |deb| {
            tree.install(deb, as_they_are.contains(&deb.name))
        })?;
        tree.finish()
    }

    fn make_image(&self, tarball: &Path, image: &Path) -> Result<()> {
        let mut mke2fs = self.image_tool("mke2fs")?;
        let _step = progress::spinner("making the guest's file system".into());
        mke2fs.args("-q -t ext4 -E root_owner=0:0,lazy_journal_init=1 -d".split(' '));
        process::output(mke2fs.args([tarball, image]).arg(IMAGE_SIZE))?;
        Ok(())
    }
}

/// Boots the image once, for the maintainer scripts.
fn configure(bench: &Bench, folder: &Path) -> Result<()> {
    let _step = progress::spinner("configuring the guest's packages".into());
    let (initramfs, log) = (folder.join("initramfs"), folder.join("configure.log"));
    let files = Files::with_init(CONFIGURE);
    let console = File::create(&log)?;
    let mut guest = Child::spawn(
        Command::new(&bench.qemu)
            .args(bench.accelerator.bare_machine())
            .args("-machine q35 -m 1024 -no-reboot -serial stdio".split(' '))
            .args(bench.guest(&initramfs, &files, Writes::Kept, &["panic=-1".into()])?)
            .stdin(Stdio::null())
            .stdout(console.try_clone()?)
            .stderr(console),
    )?;
    let ended = guest.wait_for(CONFIGURE_LIMIT).is_some();
    let log = fs::read(log)?;
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<_> = log
        .lines()
        .map(|l| l.replace(char::is_control, " "))
        .collect();
    ensure!(
        ended && log.contains("softhca: configured"),
        "the guest could not configure its packages:\n{}",
        lines[lines.len().saturating_sub(40)..].join("\n")
    );
    Ok(fs::remove_file(initramfs)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_set_of_packages_however_it_is_typed() {
        let typed = ["QPerf, g++".into(), "perftest qperf".into()];
        assert!(package_names(&typed).unwrap().iter().eq(["g++", "qperf"]));
    }

    #[test]
    fn what_apt_would_take_for_an_option_or_a_pattern_is_refused() {
        for typed in ["--purge", "bash-", "lib*", "?essential", "./own.deb"] {
            assert!(package_names(&[typed.into()]).is_err(), "{typed}");
        }
    }
}
