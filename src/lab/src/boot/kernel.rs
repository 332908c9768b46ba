//! A kernel image and its modules.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::workspace::Workspace;

/// A kernel that guests can boot.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The bzImage.
    pub image: PathBuf,
    /// What `uname -r` prints.
    pub release: String,
    /// The folder that holds `modules.dep`, unless every driver is built in.
    pub modules: Option<PathBuf>,
    dependencies: String,
    built_in: String,
    /// Keeps modules that were gathered for this lab from being removed.
    gathered: Option<Arc<Workspace>>,
}

impl Kernel {
    /// Opens a bzImage, or the one in a built tree. Its modules are in `lib/modules/RELEASE` or
    /// `usr/lib/modules/RELEASE`, below the nearest folder above the image that has them.
    pub(crate) fn open(image: &Path) -> Result<Self> {
        let mut image = std::path::absolute(image)?;
        if image.is_dir() {
            image.push("arch/x86/boot/bzImage");
        }
        let mut start = Vec::new();
        File::open(&image)?.take(1 << 16).read_to_end(&mut start)?;
        let release = release(&start).context("it is not an x86 bzImage")?;
        let modules = (image.ancestors().skip(1))
            .flat_map(|above| ["lib/modules", "usr/lib/modules"].map(|lib| above.join(lib)))
            .map(|all| all.join(&release))
            .find(|modules| modules.is_dir());
        let mut kernel = Self {
            image,
            release,
            modules,
            dependencies: String::new(),
            built_in: String::new(),
            gathered: None,
        };
        kernel.read_lists()?;
        Ok(kernel)
    }

    /// The same image with other `modules`, which lie in `workspace`.
    pub(crate) fn with_modules(mut self, modules: PathBuf, workspace: Workspace) -> Result<Self> {
        self.modules = Some(modules);
        self.gathered = Some(Arc::new(workspace));
        self.read_lists()?;
        Ok(self)
    }

    fn read_lists(&mut self) -> Result<()> {
        if let Some(modules) = &self.modules {
            self.dependencies = fs::read_to_string(modules.join("modules.dep"))
                .with_context(|| format!("{modules:?} has no modules.dep; run depmod on it"))?;
            self.built_in = fs::read_to_string(modules.join("modules.builtin")).unwrap_or_default();
        }
        Ok(())
    }

    pub(crate) fn has_built_in(&self, module: &str) -> bool {
        self.built_in.lines().any(|line| describes(line, module))
    }

    /// Whether the kernel is known not to have `module`, either loadable or built in.
    pub(crate) fn lacks(&self, module: &str) -> bool {
        let mut known = self.dependencies.lines().chain(self.built_in.lines());
        self.modules.is_some() && !known.any(|line| describes(line, module))
    }

    /// The files to load, in order, to have those of `wanted` that are loadable modules.
    pub(super) fn load_order(&self, wanted: &[&str]) -> Vec<PathBuf> {
        let mut order = Vec::new();
        for module in wanted {
            let line = self.dependencies.lines().find(|l| describes(l, module));
            let files = line.unwrap_or_default().split([':', ' ']).rev();
            for file in files.filter(|file| !file.is_empty()) {
                let path = self.modules.clone().unwrap_or_default().join(file);
                if !order.contains(&path) {
                    order.push(path);
                }
            }
        }
        order
    }
}

/// Whether a line of `modules.dep` or `modules.builtin` is about `module`.
fn describes(line: &str, module: &str) -> bool {
    let path = line.split(".ko").next().unwrap_or_default();
    let name = path.rsplit('/').next().unwrap_or_default();
    name.replace('-', "_") == module
}

/// Reads the release from the set-up header that the x86 boot protocol defines.
fn release(image: &[u8]) -> Option<String> {
    const SETUP: usize = 0x200;
    const MAGIC: usize = 0x202;
    const VERSION_POINTER: usize = 0x20e;
    image.get(MAGIC..)?.strip_prefix(b"HdrS")?;
    let pointer = u16::from_le_bytes(*image.get(VERSION_POINTER..)?.first_chunk()?);
    let version = image.get(SETUP + usize::from(pointer)..)?;
    let word = version.split(|byte| !byte.is_ascii_graphic()).next()?;
    String::from_utf8(word.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_load_once_and_after_what_they_need() {
        let kernel = Kernel {
            image: PathBuf::new(),
            release: String::new(),
            modules: Some("m".into()),
            dependencies:
                "fs/9p.ko.xz: 9pnet.ko.xz netfs.ko.xz\nnet/9pnet-virtio.ko: 9pnet.ko.xz\n".into(),
            built_in: "kernel/fs/ext4.ko\n".into(),
            gathered: None,
        };
        assert_eq!(
            kernel.load_order(&["ext4", "9p", "9pnet_virtio"]),
            [
                "netfs.ko.xz",
                "9pnet.ko.xz",
                "fs/9p.ko.xz",
                "net/9pnet-virtio.ko"
            ]
            .map(|file| Path::new("m").join(file))
        );
        assert!(!kernel.lacks("ext4") && !kernel.lacks("9p") && kernel.lacks("ib_qib"));
    }
}
