//! The vfio-user adapter: turns a client's messages into calls on a device.

mod incoming;
mod message;
mod registers;
mod relay;
mod setup;

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX;
use zerocopy::IntoBytes;

use self::incoming::Incoming;
use self::message::{Access, Header, Malformed, Message, Request};
use self::relay::Relay;
pub use self::setup::Setup;
use crate::{Endpoint, Identity};

/// How long [`Server::hang_up`] waits for the client's messages to be read.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

/// A card in its slot, as the adapter drives it.
pub trait Device {
    /// Runs `change` while the card is at rest, then delivers any interrupt that became deliverable.
    fn with_endpoint<R>(&mut self, change: impl FnOnce(&mut Endpoint) -> R) -> R;
    /// A read of 1 to 8 bytes that lies within a BAR. `data` arrives zeroed.
    fn read(&mut self, bar: u8, offset: u64, data: &mut [u8]);
    /// A write of 1 to 8 bytes that lies within a BAR. Its work may wait for [`Self::flush`].
    fn write(&mut self, bar: u8, offset: u64, data: &[u8]);
    /// Does the work of the writes so far.
    fn flush(&mut self);
    /// Every message that had arrived is served and flushed.
    fn caught_up(&mut self) {}
    /// Returns the card to its power-on state.
    fn reset(&mut self);
}

/// Serves one function to one client at a time.
pub struct Server {
    listener: UnixListener,
    identity: Identity,
    relay: Relay,
    client: Mutex<Option<Arc<UnixStream>>>,
    client_left: Condvar,
}

/// Why a client's session ended early.
#[derive(thiserror::Error, Debug)]
enum Break {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Connection(#[from] io::Error),
    #[error(transparent)]
    Relay(io::Error),
}

impl Server {
    /// The server works only while the [`Setup`] that comes with it runs on another thread.
    pub fn new(listener: UnixListener, identity: Identity) -> io::Result<(Self, Setup)> {
        let (relay, far_end) = Relay::new()?;
        let server = Self {
            listener,
            identity,
            relay,
            client: Mutex::default(),
            client_left: Condvar::new(),
        };
        Ok((server, Setup::new(far_end, &identity)))
    }

    fn client(&self) -> MutexGuard<'_, Option<Arc<UnixStream>>> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a client, serves it until it leaves, and resets the device.
    /// Fails only if no client can be served.
    pub fn serve_client(&self, device: &mut impl Device) -> io::Result<()> {
        let socket = Arc::new(self.listener.accept()?.0);
        *self.client() = Some(socket.clone());
        let session = Session {
            server: self,
            socket: &socket,
            device,
            has_spoken: false,
            sharing_checked: false,
        };
        let outcome = session.run();
        *self.client() = None;
        self.client_left.notify_all();
        device.with_endpoint(Endpoint::detach);
        device.reset();
        match outcome {
            Ok(()) => {}
            Err(Break::Malformed(reason)) => log::warn!("dropped a vfio-user client: {reason}"),
            Err(Break::Connection(error)) => log::debug!("the client left: {error}"),
            Err(Break::Relay(error)) => return Err(error),
        }
        Ok(())
    }

    /// Stops the client from sending, and waits until what it has sent has been read.
    ///
    /// Closing a connection with unread bytes resets it, and then QEMU aborts with its guest.
    pub fn hang_up(&self) {
        let client = self.client();
        if let Some(socket) = &*client {
            // It fails only if the client has just left.
            let _ = socket.shutdown(Shutdown::Read);
        }
        let left = &self.client_left;
        drop(left.wait_timeout_while(client, DRAIN_LIMIT, |client| client.is_some()));
    }
}

struct Session<'a, D> {
    server: &'a Server,
    socket: &'a UnixStream,
    device: &'a mut D,
    has_spoken: bool,
    sharing_checked: bool,
}

impl<D: Device> Session<'_, D> {
    fn run(mut self) -> Result<(), Break> {
        let mut incoming = Incoming::new();
        loop {
            if !self.has_spoken {
                self.await_first_word()?;
            }
            if !incoming.fill(self.socket)? {
                return Ok(());
            }
            while let Some((message, descriptors)) = incoming.take()? {
                self.has_spoken = true;
                self.serve(message, &descriptors)?;
            }
            self.device.flush();
            self.device.caught_up();
        }
    }

    /// QEMU speaks at once. Something that connected by mistake must not keep the card from it.
    fn await_first_word(&self) -> Result<(), Break> {
        let mut sockets = [
            PollFd::new(self.socket, PollFlags::IN),
            PollFd::new(&self.server.listener, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut sockets, None)).map_err(io::Error::from)?;
        match sockets[0].revents().is_empty() {
            true => Err(Malformed::Silent.into()),
            false => Ok(()),
        }
    }

    #[inline]
    fn serve(&mut self, message: Message<'_>, descriptors: &[OwnedFd]) -> Result<(), Break> {
        let Message { header, request } = message;
        let identity = &self.server.identity;
        // Nothing overtakes a posted write, so a driver can read a register to see one through.
        let is_posted = |access: &Access| access.region != VFIO_PCI_CONFIG_REGION_INDEX;
        if !matches!(&request, Request::Write(access, _) if is_posted(access)) {
            self.device.flush();
        }
        match request {
            Request::Write(access, data) => {
                if is_posted(&access) && !std::mem::replace(&mut self.sharing_checked, true) {
                    self.device.with_endpoint(Endpoint::check_sharing);
                }
                registers::write(self.device, identity, access, data);
                self.answer_access(header, access, &[])
            }
            Request::Read(access) => {
                let mut data = vec![0; access.count as usize];
                registers::read(self.device, identity, access, &mut data);
                self.answer_access(header, access, &data)
            }
            Request::Setup(command, body) => {
                let reply = self.server.relay.ask(header, body, descriptors);
                let reply = reply.map_err(Break::Relay)?;
                let reply = reply.ok_or(Malformed::Body(command))?;
                if header.wants_reply() {
                    self.socket.write_all(&reply)?;
                }
                Ok(())
            }
        }
    }

    #[inline]
    fn answer_access(&mut self, header: Header, access: Access, data: &[u8]) -> Result<(), Break> {
        if header.wants_reply() {
            self.device.flush();
            let header = header.reply(size_of::<Access>() + data.len());
            (self.socket).write_all(&[header.as_bytes(), access.as_bytes(), data].concat())?;
        }
        Ok(())
    }
}
