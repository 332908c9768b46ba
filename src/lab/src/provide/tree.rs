//! Packages merged into one tar archive, which keeps their owners and modes and needs no root.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use tar::{EntryType, Header};

use super::deb::{self, Deb};

/// A root file system in the making, with the database that `dpkg --unpack` would leave.
pub(super) struct Tree(Mutex<Merged>);

struct Merged {
    archive: tar::Builder<BufWriter<File>>,
    paths: HashSet<PathBuf>,
    status: String,
}

impl Tree {
    pub(super) fn create(tarball: &Path) -> Result<Self> {
        let tree = Self(Mutex::new(Merged {
            archive: tar::Builder::new(BufWriter::new(File::create(tarball)?)),
            paths: HashSet::new(),
            status: String::new(),
        }));
        for folder in ["var", "var/lib", "var/lib/dpkg", "var/lib/dpkg/info"] {
            tree.add(
                Path::new(folder),
                owned_by_root(EntryType::Directory),
                None,
                &[],
            )?;
        }
        tree.add_to_database("info/format", b"1\n")?;
        Ok(tree)
    }

    /// Adds a package. Unless it is `configured` already, dpkg will see it as merely unpacked.
    pub(super) fn install(&self, deb: &Deb, configured: bool) -> Result<()> {
        let mut list = b"/.\n".to_vec();
        deb.each_file(|path, entry| {
            let header = entry.header().clone();
            let kind = header.entry_type();
            if deb::is_reading_matter(path) && !kind.is_dir() {
                return Ok(());
            }
            list.extend([b"/", path.as_os_str().as_bytes(), b"\n"].concat());
            let target = entry.link_name()?.map(|target| match kind {
                EntryType::Link => in_usr(&deb::relative(&target)),
                _ => target.into_owned(),
            });
            let is_alias = kind.is_symlink() && path.parent() == Some(Path::new(""));
            let path = if is_alias { path.into() } else { in_usr(path) };
            self.add(&path, header, target, &read_all(entry)?)
        })?;

        let mut members = vec![("list".to_owned(), list)];
        let mut control = String::new();
        deb.each_control_file(|path, entry| {
            match path.display().to_string() {
                name if name == "control" => control = String::from_utf8(read_all(entry)?)?,
                name => members.push((name, read_all(entry)?)),
            }
            Ok(())
        })?;
        let qualified = control.lines().any(|line| line == "Multi-Arch: same");
        let architecture = if qualified { ":amd64" } else { "" };
        for (member, content) in members {
            self.add_to_database(
                &format!("info/{}{architecture}.{member}", deb.name),
                &content,
            )?;
        }
        let state = if configured { "installed" } else { "unpacked" };
        let stanza = format!("{}\nStatus: install ok {state}\n\n", control.trim_end());
        self.merged().status += &stanza;
        Ok(())
    }

    pub(super) fn finish(self) -> Result<()> {
        let status = std::mem::take(&mut self.merged().status);
        self.add_to_database("status", status.as_bytes())?;
        let archive = &mut self.merged().archive;
        archive.finish()?;
        Ok(archive.get_mut().flush()?)
    }

    fn add_to_database(&self, name: &str, content: &[u8]) -> Result<()> {
        let path = Path::new("var/lib/dpkg").join(name);
        self.add(&path, owned_by_root(EntryType::Regular), None, content)
    }

    /// Adds an entry, unless another package has that path: many share each folder.
    fn add(
        &self,
        path: &Path,
        mut header: Header,
        target: Option<PathBuf>,
        content: &[u8],
    ) -> Result<()> {
        let mut merged = self.merged();
        if merged.paths.insert(path.into()) {
            header.set_size(content.len() as u64);
            match target {
                Some(target) => merged.archive.append_link(&mut header, path, target)?,
                None => merged.archive.append_data(&mut header, path, content)?,
            }
        }
        Ok(())
    }

    fn merged(&self) -> std::sync::MutexGuard<'_, Merged> {
        self.0.lock().expect("no worker panics")
    }
}

fn read_all(entry: &mut impl Read) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    entry.read_to_end(&mut content)?;
    Ok(content)
}

fn owned_by_root(kind: EntryType) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// Where `path` really is, now that `/bin` and its like are links into `/usr`.
fn in_usr(path: &Path) -> PathBuf {
    let aliased = ["bin", "lib", "lib64", "sbin"]
        .iter()
        .any(|top| path.starts_with(top));
    Path::new(if aliased { "usr" } else { "" }).join(path)
}
