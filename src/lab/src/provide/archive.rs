//! Debian's archive: where it is, whose signature it bears, and packages from it.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::apt::Apt;
use super::cache;
use super::deb::Deb;
use crate::process;

/// The Debian release that everything comes from.
pub(super) const RELEASE: &str = "trixie";
/// A release that even Ubuntu 22.04 can verify, and whose keyring package can verify [`RELEASE`].
const OLD_RELEASE: &str = "bullseye";
const KEYRING_PACKAGE: &str = "debian-archive-keyring";
const HOST_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub(super) const WITHOUT_APT: &str = "\
the lab fetches its parts with apt-get on an x86-64 host, and cannot here. Supply them yourself:
  --qemu PATH    qemu-system-x86_64 10.1 or later, with vfio-user-pci (or have one on PATH)
  --kernel PATH  a bzImage with lib/modules/RELEASE in a folder above it, or a built tree and depmod on PATH
  --rootfs PATH  a raw ext4 image that holds bash, kmod, iproute2 and rdma-core
  and a statically linked x86-64 busybox on PATH.
Or copy the cache folder from a Debian or Ubuntu host that has run `softhca lab --prepare`.";

#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Suite {
    Stable,
    Backports,
}

impl Suite {
    fn name(self) -> String {
        match self {
            Self::Stable => RELEASE.into(),
            Self::Backports => format!("{RELEASE}-backports"),
        }
    }
}

pub(super) struct Archive {
    cache: PathBuf,
    mirror: Option<String>,
    /// Set once this process has brought the package lists up to date.
    apt: Cell<Option<Apt>>,
}

impl Archive {
    pub(super) fn new(cache: &Path, mirror: Option<String>) -> Self {
        Self {
            cache: cache.into(),
            mirror,
            apt: Cell::new(None),
        }
    }

    /// Whether this host can fetch packages and run the programs in them.
    pub(super) fn is_reachable() -> bool {
        cfg!(target_arch = "x86_64") && which::which("apt-get").is_ok()
    }

    /// Downloads `packages` and what they depend on, as far as `wanted` accepts their names.
    pub(super) fn fetch(
        &self,
        what: &str,
        suite: Suite,
        packages: &[&str],
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Deb>> {
        ensure!(Self::is_reachable(), WITHOUT_APT);
        let _lock = cache::lock(&self.cache.join("apt"))?;
        let apt = self.apt.take().map_or_else(|| self.connect(), Ok)?;
        let mut debs = apt
            .resolve(&[&["--target-release", &suite.name()], packages].concat())
            .with_context(|| format!("Debian {} cannot supply {what}", suite.name()))?;
        debs.retain(|deb| wanted(&deb.name));
        apt.download(&debs, what)?;
        self.apt.set(Some(apt));
        Ok(debs)
    }

    fn connect(&self) -> Result<Apt> {
        let mirror = match &self.mirror {
            Some(mirror) => mirror.trim().to_owned(),
            None => self
                .host_mirror()
                .context("cannot find a Debian mirror; name one with --mirror")?,
        };
        ensure!(
            mirror.contains(':') && !mirror.contains(char::is_whitespace),
            "--mirror takes the URL of a Debian archive, the one that holds dists/, not {mirror:?}"
        );
        let keyring = match fs::read(HOST_KEYRING) {
            Ok(keyring) => keyring,
            Err(_) => keyring_from(&self.host_apt()?)
                .with_context(|| format!("cannot get Debian's keys; install {KEYRING_PACKAGE}"))?,
        };
        let suites = [Suite::Stable.name(), Suite::Backports.name()];
        self.open(&mirror, &suites, &keyring).or_else(|error| {
            if !error.to_string().contains("NO_PUBKEY") {
                return Err(error);
            }
            let keyring = (self.open(&mirror, &[OLD_RELEASE.into()], &keyring))
                .and_then(|old| keyring_from(&old))
                .with_context(|| {
                    format!("cannot verify Debian {RELEASE}; install a newer {KEYRING_PACKAGE}")
                })?;
            self.open(&mirror, &suites, &keyring)
        })
    }

    /// An apt that has the current lists of `suites`, verified against `keyring` alone.
    fn open(&self, mirror: &str, suites: &[String], keyring: &[u8]) -> Result<Apt> {
        let source = |suite| format!("deb {mirror} {suite} main\n");
        let sources: String = suites.iter().map(source).collect();
        let folder = format!("apt/{:08x}", crc32fast::hash(sources.as_bytes()));
        let apt = Apt::new(self.cache.join(folder), Some(&sources))?;
        apt.trust_only(keyring)?;
        apt.update(&["--option", "APT::Update::Error-Mode=any"])?;
        Ok(apt)
    }

    /// An apt on the host's own sources, some of which may well be out of order.
    fn host_apt(&self) -> Result<Apt> {
        let apt = Apt::new(self.cache.join("apt/host"), None)?;
        if let Err(error) = apt.update(&[]) {
            log::warn!("{error:#}");
        }
        Ok(apt)
    }

    /// The mirror that the host uses if it runs Debian, or else the default of its `mmdebstrap`.
    fn host_mirror(&self) -> Result<String> {
        if let Some(mirror) = debian_source(Command::new("apt-get"))? {
            return Ok(mirror);
        }
        let apt = self.host_apt()?;
        if let Some(mirror) = debian_source(apt.command())? {
            return Ok(mirror);
        }
        let program = file_from(&apt, "mmdebstrap", &["usr/bin/mmdebstrap"])?;
        let program = String::from_utf8_lossy(&program);
        let mut words = program.split(['"', '\'', ' ']);
        let mirror = words.find(|word| word.starts_with("http://") && word.ends_with("/debian"));
        Ok(mirror.context("mmdebstrap names none")?.to_owned())
    }
}

/// The first of an apt's network sources whose release file says that it is Debian's main archive.
fn debian_source(mut apt: Command) -> Result<Option<String>> {
    apt.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]);
    let sources = process::text(&mut apt)?;
    let mut usable = sources.lines().filter(|uri| !uri.starts_with("cdrom:"));
    Ok(usable.next().map(String::from))
}

fn keyring_from(apt: &Apt) -> Result<Vec<u8>> {
    let names = ["gpg", "pgp"].map(|end| format!("usr/share/keyrings/{KEYRING_PACKAGE}.{end}"));
    file_from(apt, KEYRING_PACKAGE, &[&names[0], &names[1]])
}

/// The content of the regular file in `package` that has one of `names`.
fn file_from(apt: &Apt, package: &str, names: &[&str]) -> Result<Vec<u8>> {
    let mut debs = apt.resolve(&[package])?;
    debs.retain(|deb| deb.name == package);
    apt.download(&debs, package)?;
    let mut content = Vec::new();
    for deb in debs {
        deb.each_file(|path, entry| {
            if names.iter().any(|name| path == Path::new(name)) {
                std::io::copy(entry, &mut content)?;
            }
            Ok(())
        })?;
    }
    ensure!(!content.is_empty(), "{package} has no {}", names[0]);
    Ok(content)
}
