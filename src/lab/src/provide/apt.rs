//! The host's `apt-get`, working in a folder of ours and blind to what the host has installed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::deb::Deb;
use super::{cache, progress};
use crate::process::{self, Child};

/// The host's settings that say how it reaches the network. Its hooks and pins stay behind.
const INHERITED: &[&str] = &[
    "Acquire::http",
    "Acquire::https",
    "Acquire::Check-Date",
    "Acquire::Check-Valid-Until",
    "Acquire::ForceIPv4",
    "Acquire::ForceIPv6",
    "Dir::Etc",
];

pub(super) struct Apt {
    folder: PathBuf,
}

impl Apt {
    /// An apt in `folder` that reads `sources`, or the host's own sources. The caller holds a lock.
    pub(super) fn new(folder: PathBuf, sources: Option<&str>) -> Result<Self> {
        let Some(at) = folder.to_str().filter(|at| !at.contains(['"', '\n'])) else {
            bail!("apt cannot work in {folder:?}; name a plainer folder with --cache");
        };
        for needed in ["lists/partial", "archives/partial", "keys", "none"] {
            fs::create_dir_all(folder.join(needed))?;
        }
        fs::write(folder.join("status"), "")?;
        let mut settings = process::text(Command::new("apt-config").arg("dump").args(INHERITED))?;
        settings += &format!(
            r#"Dir::State "{at}"; Dir::State::status "{at}/status"; Dir::Cache "{at}";
            Dir::Log "{at}"; Dir::Etc::main "{at}/status"; Dir::Etc::parts "{at}/none";
            Dir::Etc::preferences "{at}/status"; Dir::Etc::preferencesparts "{at}/none";
            APT::Architecture "amd64"; APT::Architectures {{ "amd64"; }};
            APT::Cmd::Pattern-Only "true"; APT::Install-Recommends "false"; APT::Sandbox::User "root";
            Acquire::Languages "none"; Acquire::Retries "3"; pkgCacheGen::ForceEssential ",";
            "#
        );
        if let Some(sources) = sources {
            fs::write(folder.join("sources.list"), sources)?;
            settings += &format!(
                r#"Dir::Etc::sourcelist "{at}/sources.list"; Dir::Etc::sourceparts "{at}/none";
                Dir::Etc::trusted "{at}/none.gpg"; Dir::Etc::trustedparts "{at}/keys";"#
            );
        }
        // A proxy's address may hold a password.
        let mut private = File::options();
        private.write(true).create(true).truncate(true).mode(0o600);
        writeln!(private.open(folder.join("apt.conf"))?, "{settings}")?;
        Ok(Self { folder })
    }

    /// Sets the keys that may sign sources other than the host's.
    pub(super) fn trust_only(&self, keyring: &[u8]) -> Result<()> {
        Ok(fs::write(self.folder.join("keys/debian.gpg"), keyring)?)
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new("apt-get");
        command.env("APT_CONFIG", self.folder.join("apt.conf"));
        command.env("LC_ALL", "C");
        command
    }

    /// Fetches the package lists and verifies their signatures.
    pub(super) fn update(&self, arguments: &[&str]) -> Result<()> {
        let mut command = self.command();
        self.transfer(command.arg("update").args(arguments), "the package lists")
    }

    /// Every package that `apt-get install` with these arguments would put on an empty system.
    pub(super) fn resolve(&self, arguments: &[&str]) -> Result<Vec<Deb>> {
        let mut command = self.command();
        command.args(["install", "--print-uris", "--quiet=2"]);
        let listing = process::text(command.args(arguments))?;
        let files = listing.lines().filter_map(|line| line.split(' ').nth(1));
        let debs = self.folder.join("debs");
        Ok(files.filter_map(|file| Deb::at(debs.join(file))).collect())
    }

    /// Fetches those of `debs` that are not here yet. Each takes its place once apt has checked it.
    pub(super) fn download(&self, debs: &[Deb], what: &str) -> Result<()> {
        let missing: Vec<_> = debs.iter().filter(|deb| !deb.path.exists()).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let staging = self.folder.join("staging");
        cache::empty_folder(&staging)?;
        let mut command = self.command();
        command.arg("download").current_dir(&staging);
        command.args(missing.iter().map(|deb| deb.selector()));
        self.transfer(&mut command, what)?;
        fs::create_dir_all(self.folder.join("debs"))?;
        for deb in missing {
            let staged = staging.join(deb.path.file_name().unwrap_or_default());
            // For a mirror on the local disk, apt leaves a link.
            if staged.is_symlink() {
                let original = staged.canonicalize()?;
                fs::remove_file(&staged)?;
                fs::copy(original, &staged)?;
            }
            File::open(&staged)?.sync_all()?;
            fs::rename(staged, &deb.path)?;
        }
        Ok(())
    }

    /// Runs a command that downloads, and follows its progress.
    fn transfer(&self, command: &mut Command, what: &str) -> Result<()> {
        let bar = progress::bar(format!("downloading {what}"), 100);
        let errors: &Path = &self.folder.join("errors");
        command.args(["--quiet=2", "--option", "APT::Status-Fd=1"]);
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        let mut apt = Child::spawn(command.stderr(File::create(errors)?))?;
        let status = BufReader::new(apt.0.stdout.take().context("apt has no output")?);
        for line in status.lines().map_while(Result::ok) {
            // dlstatus:ITEM:PERCENT:DESCRIPTION
            if let Some(Ok(percent)) = line.split(':').nth(2).map(str::parse::<f32>) {
                bar.set_position(percent as u64);
            }
        }
        ensure!(
            apt.0.wait()?.success(),
            "cannot download {what}; check the network, or name a Debian mirror with --mirror\n{}",
            String::from_utf8_lossy(&fs::read(errors)?).trim()
        );
        Ok(())
    }
}
