//! Debian package files, read through the host's `dpkg-deb`.

use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::Mutex;
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};

use super::progress;
use crate::Child;

/// A member of one of a package's two archives.
pub(super) type Entry<'a> = tar::Entry<'a, ChildStdout>;

pub(super) struct Deb {
    pub(super) name: String,
    version: String,
    pub(super) path: PathBuf,
}

impl Deb {
    /// The package that apt would save as `path`: `NAME_VERSION_ARCHITECTURE.deb`.
    pub(super) fn at(path: PathBuf) -> Option<Self> {
        let file = path.file_name()?.to_str()?.strip_suffix(".deb")?;
        let mut fields = file.split('_');
        Some(Self {
            name: fields.next()?.into(),
            version: fields.next()?.replace("%3a", ":"),
            path,
        })
    }

    /// How to name this very version to apt.
    pub(super) fn selector(&self) -> String {
        format!("{}={}", self.name, self.version)
    }

    /// Visits what the package installs, by paths relative to the root.
    pub(super) fn each_file(
        &self,
        visit: impl FnMut(&Path, &mut Entry) -> Result<()>,
    ) -> Result<()> {
        self.each("--fsys-tarfile", visit)
    }

    /// Visits the package's description and maintainer scripts.
    pub(super) fn each_control_file(
        &self,
        visit: impl FnMut(&Path, &mut Entry) -> Result<()>,
    ) -> Result<()> {
        self.each("--ctrl-tarfile", visit)
    }

    fn each(
        &self,
        part: &str,
        mut visit: impl FnMut(&Path, &mut Entry) -> Result<()>,
    ) -> Result<()> {
        let mut read = || {
            let mut command = Command::new("dpkg-deb");
            let mut dpkg = Child::spawn(command.arg(part).arg(&self.path).stdout(Stdio::piped()))?;
            let mut archive = tar::Archive::new(dpkg.0.stdout.take().context("no output")?);
            for entry in archive.entries()? {
                let mut entry = entry?;
                let path = relative(&entry.path()?);
                if path != Path::new("") {
                    visit(&path, &mut entry)?;
                }
            }
            io::copy(&mut archive.into_inner(), &mut io::sink())?;
            ensure!(dpkg.0.wait()?.success(), "it is damaged; delete it");
            Ok(())
        };
        read().with_context(|| format!("cannot unpack {:?}", self.path))
    }
}

/// A path from a package's archive, without its leading `./`.
pub(super) fn relative(path: &Path) -> PathBuf {
    path.strip_prefix(".").unwrap_or(path).into()
}

/// Calls `unpack` for every package, on all of the host's processors.
pub(super) fn in_parallel(
    debs: &[Deb],
    what: &str,
    unpack: impl Fn(&Deb) -> Result<()> + Sync,
) -> Result<()> {
    let bar = progress::bar(format!("unpacking {what}"), debs.len() as u64);
    let queue = Mutex::new(debs.iter());
    let next = || queue.lock().ok()?.next();
    let work = || std::iter::from_fn(next).try_for_each(|deb| unpack(deb).map(|()| bar.inc(1)));
    thread::scope(|scope| {
        let count = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
        let mut results = workers.into_iter().map(|worker| worker.join());
        results.try_for_each(|result| result.map_err(|_| anyhow!("cannot unpack {what}"))?)
    })
}

/// Unpacks into `folder` the files of `debs` whose paths `wanted` accepts.
pub(super) fn extract(
    debs: &[Deb],
    what: &str,
    folder: &Path,
    wanted: impl Fn(&Path) -> bool + Sync,
) -> Result<()> {
    in_parallel(debs, what, |deb| {
        deb.each_file(|path, entry| {
            if wanted(path) && !entry.header().entry_type().is_dir() {
                entry.unpack_in(folder)?;
            }
            Ok(())
        })
    })
}

/// Whether `path` is a manual or a translation, which nothing in the lab can show.
pub(super) fn is_reading_matter(path: &Path) -> bool {
    let folders = ["usr/share/info", "usr/share/locale", "usr/share/man"];
    folders.iter().any(|folder| path.starts_with(folder))
}
