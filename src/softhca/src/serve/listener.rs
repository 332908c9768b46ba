//! Unix sockets that only their owner can open, and that leave no file behind.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::socket::{MsgFlags, Shutdown, UnixAddr, getsockname, recv, shutdown};
use socket2::{Domain, SockAddr, Socket, Type};

const OWNER_ONLY: u32 = 0o600;
const BACKLOG: i32 = 16;
/// A connection gets the lowest free descriptor, and before QEMU connects few are in use.
const SEARCHED_DESCRIPTORS: RawFd = 1024;
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

/// A listening socket's file, which is removed on drop.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
    /// The address that its connections have too.
    address: UnixAddr,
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
            address: UnixAddr::new(path)?,
        };
        socket.listen(BACKLOG)?;
        Ok((file, socket.into()))
    }

    /// The absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Stops clients from sending, and waits until what they have sent has been read.
    ///
    /// Closing a connection with unread bytes resets it, and then QEMU aborts with its guest. The
    /// vfio-user library keeps its connection to itself, so that has to be found by its address.
    pub fn hang_up(&self) {
        let end = Instant::now() + DRAIN_LIMIT;
        for socket in (0..SEARCHED_DESCRIPTORS).filter(|&fd| getsockname(fd) == Ok(self.address)) {
            // It fails only if the connection has just been closed.
            let _ = shutdown(socket, Shutdown::Read);
            let peek = || {
                recv(
                    socket,
                    &mut [0],
                    MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT,
                )
            };
            while peek() == Ok(1) && Instant::now() < end {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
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
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_busy_client_sees_an_end_and_not_a_reset() {
        let folder = tempfile::tempdir().unwrap();
        let (file, listener) = SocketFile::listen(&folder.path().join("card"), "--socket").unwrap();
        let mut client = UnixStream::connect(file.path()).unwrap();
        let (mut connection, _) = listener.accept().unwrap();
        client.write_all(b"unread").unwrap();
        let reader = std::thread::spawn(move || connection.read_to_end(&mut Vec::new()));
        file.hang_up();
        assert_eq!(
            client.write(b"late").unwrap_err().kind(),
            ErrorKind::BrokenPipe
        );
        assert_eq!(reader.join().unwrap().unwrap(), b"unread".len());
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }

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
