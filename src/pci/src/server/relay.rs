//! The way to the `vfio_user` library, which serves every message but register accesses.
//!
//! The library owns any connection that it serves, takes three system calls for each message, and
//! trusts the sizes in it. So it gets a connection from us, and only messages that have been checked.

use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix,
    SocketFlags, SocketType, bind, connect, getsockname, listen, sendmsg, socket_with,
};
use zerocopy::IntoBytes;

use super::incoming::MAX_DESCRIPTORS;
use super::message::{Flags, Header};

pub struct Relay(UnixStream);

impl Relay {
    /// Returns it with a listener for the library, whose first connection it is.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let socket = |flags| {
            let flags = flags | SocketFlags::CLOEXEC;
            socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
        };
        let listener = socket(SocketFlags::empty())?;
        bind(&listener, &SocketAddrUnix::new_unnamed())?;
        // Anyone can call this address, but only one connection fits: ours is that one, or fails.
        listen(&listener, 0)?;
        let stream = UnixStream::from(socket(SocketFlags::NONBLOCK)?);
        connect(&stream, &getsockname(&listener)?)?;
        stream.set_nonblocking(false)?;
        Ok((Self(stream), listener))
    }

    /// Returns the library's reply, unless it refuses the message.
    pub fn ask(
        &self,
        mut header: Header,
        body: &[u8],
        descriptors: &[OwnedFd],
    ) -> io::Result<Option<Vec<u8>>> {
        header.flags = Flags::empty();
        let descriptors: Vec<_> = (descriptors.iter().take(MAX_DESCRIPTORS))
            .map(AsFd::as_fd)
            .collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
        // It is far shorter than the socket's buffer, which is empty.
        let message = [header.as_bytes(), body].map(IoSlice::new);
        retry_on_intr(|| sendmsg(&self.0, &message, &mut ancillary, SendFlags::NOSIGNAL))?;

        (&self.0).read_exact(header.as_mut_bytes())?;
        let mut reply = header.as_bytes().to_vec();
        reply.resize(size_of::<Header>().max(header.size as usize), 0);
        (&self.0).read_exact(&mut reply[size_of::<Header>()..])?;
        Ok((!header.flags.contains(Flags::ERROR)).then_some(reply))
    }
}
