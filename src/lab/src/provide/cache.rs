//! The cache folder. An entry is built under another name and renamed, so it is whole or absent.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, io};

use anyhow::{Context, Result, bail};

/// Raise this when a change to the code alters what an entry holds.
const FORMAT: u32 = 1;

/// The unit of a file's `blocks`.
const BLOCK: u64 = 512;

/// Where the cache is, or would be.
pub struct CacheFolder(PathBuf);

/// One thing in the cache.
pub struct CachePart {
    /// The name of its folder.
    pub name: String,
    /// The room that it takes on the disk.
    pub bytes: u64,
}

impl CacheFolder {
    /// Finds `chosen` or the default folder, and creates nothing.
    pub fn locate(chosen: Option<&Path>) -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        (chosen.map(PathBuf::from))
            .or_else(|| Some(variable("SOFTHCA_CACHE")?.into()))
            .or_else(|| Some(Path::new(&variable("XDG_CACHE_HOME")?).join("softhca")))
            .or_else(|| Some(env::home_dir()?.join(".cache/softhca")))
            .map(Self)
            .context("there is no home folder for the cache; name a folder with --cache")
    }

    /// Its path, as the user gave it.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The lock that each part has beside it. Only by these do we know our own, since `--cache`
    /// may name a folder that holds other things.
    fn locks(&self) -> Result<Vec<PathBuf>> {
        let is_entry = |(kind, key): (&str, &str)| {
            !kind.contains('.') && key.len() == 8 && u32::from_str_radix(key, 16).is_ok()
        };
        let is_part = |name: &str| name == "apt" || name.rsplit_once('-').is_some_and(is_entry);
        let files = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            files => files.with_context(|| {
                format!(
                    "cannot read {:?}; name the cache's folder with --cache",
                    self.0
                )
            })?,
        };
        let mut locks: Vec<_> = (files.flatten())
            .filter(|file| {
                file.file_name()
                    .to_string_lossy()
                    .strip_suffix(".lock")
                    .is_some_and(is_part)
            })
            .map(|file| file.path())
            .collect();
        locks.sort();
        Ok(locks)
    }

    /// What it holds, whole or in the making, by name.
    pub fn parts(&self) -> Result<Vec<CachePart>> {
        let locks = self.locks()?;
        let folders = locks
            .iter()
            .flat_map(|lock| ["", "partial"].map(|end| lock.with_extension(end)));
        let part = |folder: PathBuf| CachePart {
            name: folder
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            bytes: disk_usage(&folder),
        };
        Ok(folders.filter(|folder| folder.is_dir()).map(part).collect())
    }

    /// Removes every part, unless a lab is using them. Returns what they were.
    pub fn clear(&self) -> Result<Vec<CachePart>> {
        if self.locks()?.is_empty() {
            return Ok(Vec::new());
        }
        let folder = File::open(&self.0)?;
        if let Err(TryLockError::WouldBlock) = folder.try_lock() {
            bail!(
                "a lab is using {:?}; clear it once that lab has ended",
                self.0
            );
        }
        let parts = self.parts()?;
        for part in &parts {
            // Without its name, a half-removed entry cannot pass for a whole one.
            let path = self.0.join(&part.name);
            let partial = path.with_extension("partial");
            let remove = || {
                if path != partial {
                    remove_folder(&partial)?;
                    fs::rename(&path, &partial)?;
                }
                remove_folder(&partial)
            };
            remove().with_context(|| format!("cannot remove {path:?}"))?;
        }
        self.locks()?.iter().try_for_each(fs::remove_file)?;
        Ok(parts)
    }
}

fn disk_usage(path: &Path) -> u64 {
    let Ok(file) = fs::symlink_metadata(path) else {
        return 0;
    };
    let inside = file.is_dir().then(|| fs::read_dir(path).ok()).flatten();
    let inside = inside.into_iter().flatten().flatten();
    file.blocks() * BLOCK + inside.map(|entry| disk_usage(&entry.path())).sum::<u64>()
}

pub(super) struct Cache {
    root: PathBuf,
    mirror: String,
    /// A shared lock on the folder, which keeps it from being cleared.
    pub(super) claim: Arc<File>,
}

impl Cache {
    /// Opens `chosen` or the default folder. Entries from a named `mirror` are kept apart.
    pub(super) fn open(chosen: Option<&Path>, mirror: Option<&str>) -> Result<Self> {
        let CacheFolder(root) = CacheFolder::locate(chosen)?;
        let root = fs::create_dir_all(&root)
            .and_then(|()| root.canonicalize())
            .with_context(|| unusable(&root))?;
        let mirror = mirror.unwrap_or_default().to_owned();
        let claim = Arc::new(File::open(&root).with_context(|| unusable(&root))?);
        // Some network file systems cannot lock a folder, and a lab works there all the same.
        let _ = claim.lock_shared();
        Ok(Self {
            root,
            mirror,
            claim,
        })
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// The folder for `recipe`, which `build` fills unless this or another lab already has.
    pub(super) fn entry(
        &self,
        kind: &str,
        recipe: &str,
        build: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let key = crc32fast::hash(format!("{FORMAT} {} {recipe}", self.mirror).as_bytes());
        let entry = self.root.join(format!("{kind}-{key:08x}"));
        if entry.exists() {
            return Ok(entry);
        }
        let _lock = lock(&entry)?;
        if !entry.exists() {
            let partial = entry.with_extension("partial");
            empty_folder(&partial)?;
            if let Err(error) = build(&partial) {
                let _ = fs::remove_dir_all(&partial);
                return Err(error);
            }
            // Were the rename to reach the disk first, a power cut could leave a hollow entry.
            rustix::fs::syncfs(File::open(&partial)?)?;
            fs::rename(&partial, &entry)?;
        }
        Ok(entry)
    }
}

/// Keeps other labs from changing `path` until the result is dropped.
pub(super) fn lock(path: &Path) -> Result<File> {
    let file = File::create(path.with_extension("lock")).with_context(|| unusable(path))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            log::info!("waiting for another lab to finish with {path:?}");
            file.lock()?;
        }
        locked => locked?,
    }
    Ok(file)
}

/// Makes `path` an empty folder, whatever an interrupted lab left there.
pub(super) fn empty_folder(path: &Path) -> Result<()> {
    (remove_folder(path).and_then(|()| fs::create_dir_all(path))).with_context(|| unusable(path))
}

fn remove_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn unusable(path: &Path) -> String {
    format!("cannot write {path:?}; name another cache folder with --cache")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicU32, Ordering};

    #[test]
    fn an_interrupted_build_is_started_afresh() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::open(Some(root.path()), None).unwrap();
        let interrupted = std::panic::catch_unwind(|| {
            cache.entry("guest", "", |folder| {
                fs::write(folder.join("half"), "")?;
                panic!("killed");
            })
        });
        assert!(interrupted.is_err());
        let build = |folder: &Path| Ok(fs::write(folder.join("whole"), "")?);
        let entry = cache.entry("guest", "", build).unwrap();
        assert!(entry.join("whole").exists() && !entry.join("half").exists());
    }

    #[test]
    fn clearing_waits_for_labs_and_spares_what_is_not_ours() {
        let root = tempfile::tempdir().unwrap();
        let theirs = ["Cargo", "Cargo.lock", "apt", "photos-20240101"];
        for name in theirs {
            fs::create_dir(root.path().join(name)).unwrap();
        }
        let cache = Cache::open(Some(root.path()), None).unwrap();
        let build = |folder: &Path| Ok(fs::write(folder.join("image"), "data")?);
        let entry = cache.entry("guest", "", build).unwrap();
        fs::create_dir(entry.with_extension("partial")).unwrap();

        let folder = CacheFolder::locate(Some(root.path())).unwrap();
        assert!(folder.clear().is_err() && entry.exists());
        // Dropping would not do, while another test's child briefly has the descriptor.
        cache.claim.unlock().unwrap();
        assert_eq!(folder.clear().unwrap().len(), 2);
        let left = fs::read_dir(root.path()).unwrap().flatten();
        let mut left = Vec::from_iter(left.map(|file| file.file_name()));
        left.sort();
        assert_eq!(left, theirs);
    }

    #[test]
    fn labs_that_start_together_build_once() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::open(Some(root.path()), None).unwrap();
        let builds = AtomicU32::new(0);
        let build = |_: &Path| {
            builds.fetch_add(1, Ordering::Relaxed);
            std::thread::sleep(std::time::Duration::from_millis(20));
            Ok(())
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert!(cache.entry("guest", "", build).unwrap().is_dir()));
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }
}
