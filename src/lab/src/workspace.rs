//! A private folder for what one lab makes and no other needs.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

const PREFIX: &str = "softhca-lab-";
/// A socket's whole path must fit in 107 bytes.
const MAX_PARENT_LENGTH: usize = 64;

#[derive(Debug)]
pub(crate) struct Workspace {
    folder: TempDir,
    /// Held while the lab lives, so that a later lab can tell a killed lab's folder.
    _lock: File,
}

impl Workspace {
    /// Makes one among the temporary files, with a path short enough for sockets.
    pub(crate) fn create() -> Result<Self> {
        let parent = Some(std::path::absolute(std::env::temp_dir())?)
            .filter(|parent| parent.as_os_str().len() <= MAX_PARENT_LENGTH)
            .unwrap_or_else(|| "/tmp".into());
        Self::create_in(&parent).context("set TMPDIR to another folder")
    }

    pub(crate) fn create_in(parent: &Path) -> Result<Self> {
        remove_abandoned(parent);
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .with_context(|| format!("cannot write in {parent:?}"))?;
        // The lock takes its name once it is held, or another lab could find it free.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        let _lock = lock.persist(folder.path().join("lock"))?;
        Ok(Self { folder, _lock })
    }

    /// A name that no other running lab has.
    pub(crate) fn name(&self) -> String {
        let name = self.folder.path().file_name().unwrap_or_default();
        name.to_string_lossy().replace(PREFIX, "lab-")
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn file(&self, node: impl Display, extension: &str) -> PathBuf {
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
