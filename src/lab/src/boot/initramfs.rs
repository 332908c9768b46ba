//! The initramfs: BusyBox, the modules that reach the root file system, and the lab's own files.

use std::fs::{self, File};
use std::io::{BufWriter, Cursor, Write};
use std::path::Path;

use anyhow::{Context, Result};
use cpio::NewcBuilder;

use super::Kernel;

/// Drivers for the disk, the shared folders and the lab's ports. ext4 asks for its checksum by
/// name, so `modules.dep` does not list that.
const EARLY_MODULES: &[&str] = &[
    "virtio_pci",
    "virtio_blk",
    "virtio_console",
    "crc32c_generic",
    "ext4",
    "9pnet_virtio",
    "9p",
];

const DIRECTORY: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;

/// Files that a guest finds in `/run/lab`. The one named `init` becomes its first process.
pub(crate) struct Files(Vec<(&'static str, Vec<u8>)>);

impl Files {
    pub(crate) fn with_init(script: &str) -> Self {
        Self(vec![("init", script.into())])
    }

    /// Adds a file to `/run/lab` itself or to its `bin`.
    pub(crate) fn add(&mut self, name: &'static str, content: impl Into<Vec<u8>>) {
        self.0.push((name, content.into()));
    }
}

pub(super) fn write(path: &Path, busybox: &Path, kernel: &Kernel, files: &Files) -> Result<()> {
    let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {path:?}"));
    let mut entries = Vec::new();
    let mut add = |name: &str, mode, content: Vec<u8>| {
        entries.push((NewcBuilder::new(name).mode(mode), Cursor::new(content)));
    };
    for directory in ["modules", "lab", "lab/bin"] {
        add(directory, DIRECTORY, Vec::new());
    }
    let early = include_str!("../../guest/early.sh");
    add("init", PROGRAM, early.into());
    add("lab/busybox", PROGRAM, read(busybox)?);
    for (position, module) in kernel.load_order(EARLY_MODULES).iter().enumerate() {
        let name = module.file_name().unwrap_or_default().display();
        let name = format!("modules/{position:02}-{name}");
        add(&name, PROGRAM, read(module)?);
    }
    for (name, content) in &files.0 {
        add(&format!("lab/{name}"), PROGRAM, content.clone());
    }
    let write =
        || cpio::write_cpio(entries.into_iter(), BufWriter::new(File::create(path)?))?.flush();
    write().with_context(|| format!("cannot write {path:?}"))
}
