//! Unix sockets that only their owner can open, and that leave no file behind.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use socket2::{Domain, SockAddr, Socket, Type};

const OWNER_ONLY: u32 = 0o600;
const BACKLOG: i32 = 16;

/// A listening socket's file, which is removed on drop.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    /// Listens at `path`, in place of a socket that nobody serves. Errors name `option` as the remedy.
    pub fn listen(path: &Path, option: &str) -> Result<(Self, UnixListener)> {
        let Ok(address) = SockAddr::unix(path) else {
            bail!("{path:?} is too long for a socket: give a {option} of at most 107 bytes");
        };
        if let Ok(existing) = fs::symlink_metadata(path) {
            if !existing.file_type().is_socket() {
                bail!("{path:?} exists and is not a socket: give another {option}");
            }
            // A stream listener refuses a datagram socket by type, and so is not disturbed.
            let probe = Socket::new(Domain::UNIX, Type::DGRAM, None)?.connect(&address);
            if !probe.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
                bail!(
                    "{path:?} is in use: stop the process that serves it, or give another {option}"
                );
            }
            fs::remove_file(path)
                .with_context(|| format!("cannot replace {path:?}; give another {option}"))?;
        }
        // The file takes its mode from the socket, so it is never open to others.
        let unbound = File::from(OwnedFd::from(Socket::new(
            Domain::UNIX,
            Type::STREAM,
            None,
        )?));
        unbound.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
        let socket = Socket::from(OwnedFd::from(unbound));
        socket.bind(&address).with_context(|| {
            format!("cannot create {path:?}; give a {option} in a folder that you can write to")
        })?;
        let file = Self {
            path: std::path::absolute(path)?,
            inode: fs::metadata(path)?.ino(),
        };
        socket.listen(BACKLOG)?;
        Ok((file, socket.into()))
    }

    /// The absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(path: &Path) -> String {
        SocketFile::listen(path, "--socket")
            .err()
            .unwrap()
            .to_string()
    }

    #[test]
    fn only_a_stale_socket_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("card");
        drop(UnixListener::bind(&path).unwrap());
        let live = SocketFile::listen(&path, "--socket").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, OWNER_ONLY);
        assert!(refusal(&path).contains("is in use"));
        drop(live);
        assert!(!path.exists());

        fs::write(&path, "notes").unwrap();
        assert!(refusal(&path).contains("is not a socket"));
        assert_eq!(fs::read(&path).unwrap(), b"notes");
    }
}
