//! The port's UDP socket.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{setsockopt, sockopt};
use nix::{libc, setsockopt_impl, sockopt_impl};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use softhca_wire::icrc::UDP_PORT;

/// Where ports without a given address look for one: 127.47.0.1 and up.
const AUTOMATIC_NETWORK: Ipv4Addr = Ipv4Addr::new(127, 47, 0, 0);
const AUTOMATIC_HOSTS: u32 = 4095;
/// The buffer size to ask for. The kernel caps it at `net.core.rmem_max` and `wmem_max`.
const WANTED_BUFFER: usize = 8 << 20;
/// How long a send waits for a full buffer to drain into the network.
const DRAIN_MILLISECONDS: u8 = 10;

sockopt_impl!(
    AcceptZeroChecksum,
    SetOnly,
    libc::SOL_UDP,
    libc::UDP_NO_CHECK6_RX,
    bool
);

/// Why a port has no address.
#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error(
        "UDP port {UDP_PORT} of {0} is in use: give another --address, or leave it out to get a free one"
    )]
    InUse(IpAddr),
    #[error(
        "UDP port {UDP_PORT} is in use on every loopback address, as it is when this host runs Soft-RoCE: \
         unload rdma_rxe, or run softhca in a network namespace of its own"
    )]
    AllInUse,
    #[error(
        "{0} is not a unicast address of this host: give an --address that `ip address` lists, or leave it out"
    )]
    NotLocal(IpAddr),
    #[error(
        "{0} is link-local, which softhca does not support: give a global or unique local --address"
    )]
    LinkLocal(IpAddr),
    #[error("the loopback interface is down: run `ip link set lo up`")]
    NoLoopback,
    #[error("cannot open a UDP socket: {0}")]
    Io(#[from] io::Error),
}

struct Shared {
    socket: UdpSocket,
    state: UdpSocketState,
    /// A wait for the buffer was in vain, so sends do not wait until one has succeeded.
    stalled: AtomicBool,
}

/// A socket bound to RoCEv2's port on one address. Clones share it.
///
/// It stays unconnected and forbids fragmentation, which makes the IP headers that the ICRC covers predictable.
#[derive(Clone)]
pub struct Socket {
    shared: Arc<Shared>,
    address: IpAddr,
    capacity: usize,
}

impl Socket {
    /// Binds `address`, or else the first free loopback address.
    pub fn bind(address: Option<IpAddr>) -> Result<Self, BindError> {
        if let Some(address) = address {
            return Self::bind_to(address.to_canonical());
        }
        for host in 1..=AUTOMATIC_HOSTS {
            match Self::bind_to(Ipv4Addr::from_bits(AUTOMATIC_NETWORK.to_bits() + host).into()) {
                Err(BindError::InUse(_)) => {}
                Err(BindError::NotLocal(_)) => return Err(BindError::NoLoopback),
                outcome => return outcome,
            }
        }
        Err(BindError::AllInUse)
    }

    fn bind_to(address: IpAddr) -> Result<Self, BindError> {
        if address.is_unspecified() || address.is_multicast() || address == Ipv4Addr::BROADCAST {
            return Err(BindError::NotLocal(address));
        }
        if matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()) {
            return Err(BindError::LinkLocal(address));
        }
        let socket = UdpSocket::bind((address, UDP_PORT)).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => BindError::InUse(address),
            ErrorKind::AddrNotAvailable => BindError::NotLocal(address),
            _ => error.into(),
        })?;
        if address.is_ipv6() {
            // RoCEv2 peers leave the UDP checksum out, which IPv6 forbids by default.
            setsockopt(&socket, AcceptZeroChecksum, &true).map_err(io::Error::from)?;
        }
        let state = UdpSocketState::new((&socket).into())?;
        // The library's timestamps leave a run of datagrams no room for its congestion mark.
        setsockopt(&socket, sockopt::ReceiveTimestampns, &false).map_err(io::Error::from)?;
        state.set_recv_buffer_size((&socket).into(), WANTED_BUFFER)?;
        state.set_send_buffer_size((&socket).into(), WANTED_BUFFER)?;
        // The kernel reports twice the size, and keeps half for its own rounding.
        let capacity = state.recv_buffer_size((&socket).into())? / 2;
        Ok(Self {
            shared: Arc::new(Shared {
                socket,
                state,
                stalled: false.into(),
            }),
            address,
            capacity,
        })
    }

    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// The bytes that can wait in the socket.
    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(super) fn max_segments(&self) -> usize {
        self.shared.state.max_gso_segments()
    }

    pub(super) fn send(&self, peer: SocketAddr, contents: &[u8], segment: usize) -> io::Result<()> {
        match self.send_at_once(peer, contents, segment) {
            // The route cannot split a send, as under IPsec, and the library has given up batching.
            Err(_) if contents.len() > segment && self.max_segments() == 1 => contents
                .chunks(segment)
                .try_for_each(|datagram| self.send_at_once(peer, datagram, segment)),
            outcome => outcome,
        }
    }

    fn send_at_once(&self, peer: SocketAddr, contents: &[u8], segment: usize) -> io::Result<()> {
        let transmit = Transmit {
            destination: peer,
            ecn: None,
            contents,
            segment_size: Some(segment),
            src_ip: None,
        };
        let Shared {
            socket,
            state,
            stalled,
        } = &*self.shared;
        let is_full = |outcome: &io::Result<()>| matches!(outcome, Err(error) if error.kind() == ErrorKind::WouldBlock);
        let mut outcome = state.try_send(socket.into(), &transmit);
        // Loopback never fills the buffer, but a real network is slower than a peer's credit allows for.
        if is_full(&outcome) && !stalled.load(Ordering::Relaxed) {
            let mut writable = [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)];
            // However the wait ends, the send tells.
            let _ = poll(&mut writable, DRAIN_MILLISECONDS);
            outcome = state.try_send(socket.into(), &transmit);
        }
        stalled.store(is_full(&outcome), Ordering::Relaxed);
        outcome
    }

    pub(super) fn receive(
        &self,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> io::Result<usize> {
        self.shared
            .state
            .recv((&self.shared.socket).into(), buffers, meta)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.socket.as_fd()
    }
}
