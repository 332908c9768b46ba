//! Datagrams read from the socket, many to a system call.

use std::io::IoSliceMut;
use std::net::SocketAddr;

use quinn_udp::{EcnCodepoint, RecvMeta};

use super::Socket;

const BUFFERS: usize = 32;
/// Room for the largest run of datagrams that the kernel delivers as one (`UDP_GRO`).
const BUFFER_SIZE: usize = 1 << 16;

/// One datagram, unchecked.
pub struct Datagram<'a> {
    pub source: SocketAddr,
    /// Its place in the run that it came in, which is most likely its IP packet's number.
    pub(super) index: u16,
    /// A router marked it "congestion experienced".
    pub(super) congested: bool,
    pub(super) bytes: &'a mut [u8],
}

/// The reading side of a port's socket. It is apart from the port so that reading takes no lock.
pub struct Inbox {
    socket: Socket,
    buffers: Box<[u8]>,
    meta: [RecvMeta; BUFFERS],
}

impl Inbox {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            buffers: vec![0; BUFFERS * BUFFER_SIZE].into(),
            meta: Default::default(),
        }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Reads some of what is waiting, without blocking.
    pub fn read(&mut self) -> impl Iterator<Item = Datagram<'_>> {
        let mut buffers = self.buffers.chunks_mut(BUFFER_SIZE);
        let mut slices: [_; BUFFERS] =
            std::array::from_fn(|_| IoSliceMut::new(buffers.next().unwrap_or_default()));
        // An unconnected socket reports no peer's errors, so failure means that nothing is waiting.
        let count = self
            .socket
            .receive(&mut slices, &mut self.meta)
            .unwrap_or(0);
        let runs = self
            .buffers
            .chunks_mut(BUFFER_SIZE)
            .zip(&self.meta[..count]);
        runs.filter_map(|(buffer, meta)| {
            let source = meta.addr;
            let congested = meta.ecn == Some(EcnCodepoint::Ce);
            let datagrams = buffer.get_mut(..meta.len)?.chunks_mut(meta.stride.max(1));
            Some(datagrams.enumerate().map(move |(index, bytes)| Datagram {
                source,
                index: index as u16,
                congested,
                bytes,
            }))
        })
        .flatten()
    }
}
