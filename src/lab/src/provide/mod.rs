//! Turns Debian's packages into QEMU, a kernel and a guest image, without root.

mod apt;
mod archive;
mod cache;
mod deb;
mod host;
mod kernel;
mod modules;
mod progress;
mod rootfs;
mod tools;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{Accelerator, Bench, Kernel, KernelChoice, Sources};
use archive::Archive;
use cache::Cache;
pub use cache::{CacheFolder, CachePart};
pub use host::{Finding, examine_host};

/// The cache, and the archive that fills it.
struct Provider {
    cache: Cache,
    archive: Archive,
}

impl Bench {
    /// Finds, fetches or builds what `sources` names. With a warm cache it uses no network.
    pub fn provide(sources: &Sources) -> Result<Self> {
        let packages = rootfs::package_names(&sources.packages)?;
        ensure!(
            packages.is_empty() || sources.rootfs.is_none(),
            "--package adds to the lab's own guest; install the packages in your --rootfs instead"
        );
        let own_rootfs = sources.rootfs.as_deref().map(rootfs::open).transpose()?;
        let cache = Cache::open(sources.cache.as_deref(), sources.mirror.as_deref())?;
        let archive = Archive::new(cache.root(), sources.mirror.clone());
        let provider = Provider { cache, archive };

        let kernel = match &sources.kernel {
            KernelChoice::Stable => provider.kernel(archive::Suite::Stable)?,
            KernelChoice::Backports => provider.kernel(archive::Suite::Backports)?,
            KernelChoice::Path(image) => Kernel::open(image).with_context(|| {
                format!("cannot use {image:?} (--kernel takes stable, backports, a bzImage or a built tree)")
            })?,
        };
        let tree = sources.kernel.tree();
        let kernel = provider.with_own_modules(kernel, tree, &sources.modules)?;
        let qemu = provider.qemu(sources.qemu.as_deref())?;
        let accelerator = match sources.accelerator {
            Some(chosen) => chosen,
            None => provider.accelerator(&qemu, &kernel.image)?,
        };
        let mut bench = Self {
            qemu,
            accelerator,
            kernel,
            busybox: provider.busybox()?,
            rootfs: PathBuf::new(),
            _cache_claim: provider.cache.claim.clone(),
        };
        bench.rootfs = match own_rootfs {
            Some(image) => image,
            None => provider.rootfs(&packages, &bench)?,
        };
        Ok(bench)
    }
}

impl Provider {
    /// KVM if it runs a guest. The verdict is kept until the host reboots.
    fn accelerator(&self, qemu: &Path, kernel: &Path) -> Result<Accelerator> {
        if !Accelerator::kvm_opens() {
            return Ok(Accelerator::Tcg);
        }
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let entry = self.cache.entry("kvm", &format!("{qemu:?}"), |_| Ok(()))?;
        let (file, _lock) = (entry.join("verdict"), cache::lock(&entry)?);
        let kept = fs::read_to_string(&file).unwrap_or_default();
        if let Some(Ok(verdict)) = kept.strip_prefix(&boot).map(str::parse) {
            return Ok(verdict);
        }
        let verdict = Accelerator::by_trial(qemu, kernel)?;
        fs::write(file, format!("{boot}{verdict}"))?;
        Ok(verdict)
    }
}
