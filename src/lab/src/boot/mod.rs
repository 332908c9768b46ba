//! What it takes to boot one guest: its kernel, its initramfs and QEMU's command line.

mod accelerator;
mod clock;
mod initramfs;
mod kernel;

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

pub use accelerator::Accelerator;
pub(crate) use initramfs::Files;
pub use kernel::Kernel;

/// The kernel's command line. Until init raises the log level, the console shows only disasters.
/// A busy host makes emulated timers look broken, so the kernel is told to trust them.
const KERNEL_WORDS: &str = "console=ttyS0 loglevel=3 printk.time=1 net.ifnames=0 \
    no_timer_check tsc=reliable mitigations=off cryptomgr.notests";

/// Everything that guests boot from, ready on disk.
#[derive(Clone, Debug)]
pub struct Bench {
    /// A QEMU that has `vfio-user-pci`.
    pub qemu: PathBuf,
    /// How it runs the guests' code.
    pub accelerator: Accelerator,
    /// The guests' kernel.
    pub kernel: Kernel,
    /// The guests' root file system, a raw ext4 image.
    pub rootfs: PathBuf,
    /// A statically linked BusyBox.
    pub busybox: PathBuf,
    /// Keeps the cache from being cleared.
    pub(crate) _cache_claim: Arc<File>,
}

/// What becomes of a guest's writes to its root file system.
#[derive(Clone, Copy)]
pub(crate) enum Writes {
    Discarded,
    Kept,
}

impl Bench {
    /// QEMU's arguments for a guest that runs the shell script `init` as its first process, with
    /// its console on the first serial port. It resets if `init` ends. The initramfs is written to
    /// `initramfs`.
    pub fn plain_guest(
        &self,
        initramfs: &Path,
        init: &str,
        kernel_words: &str,
    ) -> Result<Vec<OsString>> {
        let words = ["panic=-1".into(), kernel_words.into()];
        self.guest(
            initramfs,
            &Files::with_init(init),
            Writes::Discarded,
            &words,
        )
    }

    /// QEMU's arguments for the kernel, an initramfs that carries `files`, and the disks.
    pub(crate) fn guest(
        &self,
        initramfs: &Path,
        files: &Files,
        writes: Writes,
        kernel_words: &[String],
    ) -> Result<Vec<OsString>> {
        initramfs::write(initramfs, &self.busybox, &self.kernel, files)?;
        let drive = match writes {
            Writes::Discarded => "if=virtio,format=raw,snapshot=on,file.filename=",
            Writes::Kept => "if=virtio,format=raw,cache=unsafe,file.filename=",
        };
        let mut arguments = vec![
            "-kernel".into(),
            self.kernel.image.clone().into(),
            "-initrd".into(),
            initramfs.into(),
            "-append".into(),
            format!(
                "{KERNEL_WORDS} {} {}",
                clock::kernel_word(),
                kernel_words.join(" ")
            )
            .into(),
            "-drive".into(),
            with_path(drive, &self.rootfs),
        ];
        if let Some(modules) = &self.kernel.modules {
            arguments.extend(folder("modules", ",readonly=on", modules));
        }
        Ok(arguments)
    }
}

/// QEMU's arguments that offer the host's folder `path` to a guest, under the 9p tag `tag`.
pub(crate) fn folder(tag: &str, options: &str, path: &Path) -> [OsString; 2] {
    let option =
        format!("local,mount_tag={tag},security_model=none,multidevs=remap{options},path=");
    ["-virtfs".into(), with_path(&option, path)]
}

/// Ends a QEMU option with a path, in which a comma is written twice.
pub(crate) fn with_path(option: &str, path: &Path) -> OsString {
    let pieces: Vec<_> = path.as_os_str().as_bytes().split(|&b| b == b',').collect();
    OsString::from_vec([option.as_bytes(), &pieces.join(&b",,"[..])].concat())
}
