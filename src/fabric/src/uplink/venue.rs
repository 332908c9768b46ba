//! Where a subnet's cards meet their switch, and who may come.
//!
//! On one host that is an abstract Unix socket: binding it is the lock, and it vanishes with its
//! owner. Across hosts it is a TCP port at the wire address of whichever member holds the switch.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use softhca_wire::icrc;

use super::{SubnetName, UplinkOptions};

/// The TCP port of the switch: the same number as RoCEv2's UDP port.
const TCP_PORT: u16 = icrc::UDP_PORT;
/// How long another host may be silent before it counts as dead.
const SILENCE: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(3);
const BACKLOG: i32 = 512;

#[derive(Clone, Debug)]
pub(super) struct Venue {
    pub subnet: SubnetName,
    pub own: IpAddr,
    /// In order, and without `own`. Empty for a subnet on one host.
    pub others: Vec<IpAddr>,
}

impl Venue {
    pub fn new(options: &UplinkOptions, own: IpAddr) -> Self {
        let mut others = options.members.clone();
        others.retain(|&member| member != own);
        others.sort_unstable();
        others.dedup();
        Self {
            subnet: options.subnet.clone(),
            own,
            others,
        }
    }

    pub fn spans_hosts(&self) -> bool {
        !self.others.is_empty()
    }

    /// The members whose switch wins over ours, should there be two.
    pub fn seniors(&self) -> &[IpAddr] {
        &self.others[..self.others.partition_point(|&other| other < self.own)]
    }

    /// A new socket, and the address of the switch if `holder` has it.
    fn socket(&self, holder: IpAddr) -> io::Result<(Socket, SockAddr)> {
        if !self.spans_hosts() {
            let name = format!("\0softhca/{}/{}", geteuid(), self.subnet);
            // A sandbox that allowed Unix streams would let a card call a session bus or an X server.
            return Ok((
                Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?,
                SockAddr::unix(name)?,
            ));
        }
        let address = SocketAddr::new(holder, TCP_PORT);
        // Accepted sockets inherit these.
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_INTERVAL);
        socket.set_tcp_keepalive(&keepalive.with_interval(KEEPALIVE_INTERVAL))?;
        socket.set_tcp_user_timeout(Some(SILENCE))?;
        socket.set_tcp_nodelay(true)?;
        socket.set_reuse_address(true)?;
        Ok((socket, address.into()))
    }

    /// Begins to connect to the switch at `holder`. On one host the address does not matter.
    pub fn dial(&self, holder: IpAddr) -> io::Result<Socket> {
        let (socket, address) = self.socket(holder)?;
        if self.spans_hosts() {
            socket.bind(&SocketAddr::new(self.own, 0).into())?;
        }
        match socket.connect(&address) {
            Err(error) if error.raw_os_error() == Some(nix::libc::EINPROGRESS) => {}
            outcome => outcome?,
        }
        if !self.spans_hosts() {
            self.check_user(&socket)?;
        }
        Ok(socket)
    }

    /// Claims the right to hold the switch.
    pub fn listen(&self) -> io::Result<Socket> {
        let (socket, address) = self.socket(self.own)?;
        socket.bind(&address)?;
        socket.listen(BACKLOG)?;
        Ok(socket)
    }

    /// Checks who has connected, and returns the only wire address that they may claim, if any.
    pub fn admit(&self, socket: &Socket, from: &SockAddr) -> io::Result<Option<IpAddr>> {
        match from.as_socket().map(|from| from.ip()) {
            None => self.check_user(socket).map(|()| None),
            Some(from) if from == self.own || self.others.contains(&from) => Ok(Some(from)),
            Some(from) => Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!("{from} is not a member; name it with --member to let it in"),
            )),
        }
    }

    fn check_user(&self, socket: &Socket) -> io::Result<()> {
        match getsockopt(socket, sockopt::PeerCredentials)?.uid() {
            user if user == geteuid().as_raw() => Ok(()),
            user => Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!(
                    "another user ({user}) is on the socket of subnet {}; choose another --subnet",
                    self.subnet
                ),
            )),
        }
    }
}
