//! The cache folder. An entry is built under another name and renamed, so it is whole or absent.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};

/// Raise this when a change to the code alters what an entry holds.
const FORMAT: u32 = 1;

pub(super) struct Cache {
    root: PathBuf,
    mirror: String,
}

impl Cache {
    /// Opens `chosen` or the default folder. Entries from a named `mirror` are kept apart.
    pub(super) fn open(chosen: Option<&Path>, mirror: Option<&str>) -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let root = (chosen.map(PathBuf::from))
            .or_else(|| Some(variable("SOFTHCA_CACHE")?.into()))
            .or_else(|| Some(Path::new(&variable("XDG_CACHE_HOME")?).join("softhca")))
            .or_else(|| Some(env::home_dir()?.join(".cache/softhca")))
            .context("there is no home folder for the cache; name a folder with --cache")?;
        let root = fs::create_dir_all(&root)
            .and_then(|()| root.canonicalize())
            .with_context(|| unusable(&root))?;
        let mirror = mirror.unwrap_or_default().to_owned();
        Ok(Self { root, mirror })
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
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => fs::create_dir_all(path),
    }
    .with_context(|| unusable(path))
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
