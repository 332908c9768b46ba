//! A private folder for one lab's sockets and initramfs files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::NodeId;

const PREFIX: &str = "softhca-lab-";
/// A socket's whole path must fit in 107 bytes.
const MAX_PARENT_LENGTH: usize = 64;

pub(super) struct Workspace {
    folder: TempDir,
    /// Held while the lab lives, so that a later lab can tell a killed lab's folder.
    _lock: File,
}

impl Workspace {
    pub(super) fn create() -> Result<Self> {
        let parent = Some(std::path::absolute(std::env::temp_dir())?)
            .filter(|parent| parent.as_os_str().len() <= MAX_PARENT_LENGTH)
            .unwrap_or_else(|| "/tmp".into());
        remove_abandoned(&parent);
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .with_context(|| format!("cannot write in {parent:?}; set TMPDIR to another folder"))?;
        // The lock takes its name once it is held, or another lab could find it free.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        let _lock = lock.persist(folder.path().join("lock"))?;
        Ok(Self { folder, _lock })
    }

    /// A name that no other running lab has.
    pub(super) fn name(&self) -> String {
        let name = self.folder.path().file_name().unwrap_or_default();
        name.to_string_lossy().replace(PREFIX, "lab-")
    }

    pub(super) fn file(&self, node: NodeId, extension: &str) -> PathBuf {
        self.folder.path().join(format!("{node}.{extension}"))
    }
}

/// Removes the folders that this user's killed labs left in `parent`.
fn remove_abandoned(parent: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry
                .metadata()
                .is_ok_and(|m| m.is_dir() && m.uid() == user)
            && File::open(entry.path().join("lock")).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
