//! Runs in two guests, and takes the RDMA connection manager down the paths that its example
//! programs do not. `cm-check` is the server, and `cm-check HOST` the client.

mod rdmacm;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, ToSocketAddrs};

use anyhow::{Context, Result, ensure};
use rdmacm::{Channel, Event, Id, Kind, PortSpace};

const PORT: u16 = 7100;
/// Its listener never looks at its requests.
const DOOMED_PORT: u16 = 7101;
const EMPTY_PORT: u16 = 7102;
const PENDING_REQUESTS: usize = 3;

/// Reasons in a rejection, and in the answer to a datagram service's look-up.
const NO_SUCH_SERVICE: i32 = 8;
const CONSUMER_REJECTED: i32 = 28;
const LOOKUP_UNSUPPORTED: i32 = 1;
const LOOKUP_REJECTED: i32 = 2;

/// Each is as long as the shortest message that carries it allows.
const QUESTION: &[u8] = &[b'?'; 56];
const WELCOME: &[u8] = &[b'w'; 136];
const REFUSAL: &[u8] = &[b'r'; 136];

#[track_caller]
fn expect(channel: &Channel, kind: Kind, status: i32, private_data: &[u8]) -> Result<Event> {
    let event = channel.next()?;
    ensure!(
        (event.kind, event.status, &event.private_data[..]) == (kind, status, private_data),
        "at {}: expected {kind:?} with status {status}, got {event:?}",
        std::panic::Location::caller()
    );
    Ok(event)
}

fn serve() -> Result<()> {
    let listen = |channel: &Channel, space, port| {
        let id = channel.id(space)?;
        id.listen(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port))
            .map(|()| id)
    };
    let (channel, unread) = (Channel::new()?, Channel::new()?);
    let doomed = listen(&unread, PortSpace::Tcp, DOOMED_PORT)?;
    let _datagrams = listen(&channel, PortSpace::Udp, PORT)?;
    let _connections = listen(&channel, PortSpace::Tcp, PORT)?;
    let request = || {
        expect(&channel, Kind::Request, 0, QUESTION)?
            .request
            .context("no identifier")
    };

    for server_hangs_up in [false, true] {
        let id = request()?;
        id.accept(WELCOME)?;
        expect(&channel, Kind::Established, 0, &[])?;
        if server_hangs_up {
            id.disconnect()?;
        }
        expect(&channel, Kind::Disconnected, 0, &[])?;
    }
    // This request came after those to the doomed listener.
    let id = request()?;
    drop(doomed);
    id.reject(REFUSAL)?;

    request()?.accept(WELCOME)?;
    request()?.reject(REFUSAL)
}

fn call(server: Ipv4Addr) -> Result<()> {
    let connect = |space, port| -> Result<(Channel, Id)> {
        let channel = Channel::new()?;
        let id = channel.id(space)?;
        id.resolve_address(SocketAddrV4::new(server, port))?;
        expect(&channel, Kind::AddressResolved, 0, &[])?;
        id.resolve_route()?;
        expect(&channel, Kind::RouteResolved, 0, &[])?;
        id.connect(QUESTION)?;
        Ok((channel, id))
    };
    let answered = |space, port, kind, status, private_data| {
        let (channel, _id) = connect(space, port)?;
        expect(&channel, kind, status, private_data).map(drop)
    };

    for server_hangs_up in [false, true] {
        let (channel, id) = connect(PortSpace::Tcp, PORT)?;
        expect(&channel, Kind::Response, 0, WELCOME)?;
        id.establish()?;
        if !server_hangs_up {
            id.disconnect()?;
        }
        expect(&channel, Kind::Disconnected, 0, &[])?;
    }
    println!("accepted, and disconnected from either side");

    let pending = (0..PENDING_REQUESTS).map(|_| connect(PortSpace::Tcp, DOOMED_PORT));
    let pending = pending.collect::<Result<Vec<_>>>()?;
    answered(
        PortSpace::Tcp,
        PORT,
        Kind::Rejected,
        CONSUMER_REJECTED,
        REFUSAL,
    )?;
    println!("rejected with private data");
    for (channel, _id) in &pending {
        expect(channel, Kind::Rejected, CONSUMER_REJECTED, &[])?;
    }
    println!("rejected by a listener's destruction");

    answered(
        PortSpace::Tcp,
        EMPTY_PORT,
        Kind::Rejected,
        NO_SUCH_SERVICE,
        &[],
    )?;
    answered(
        PortSpace::Udp,
        EMPTY_PORT,
        Kind::Unreachable,
        LOOKUP_UNSUPPORTED,
        &[],
    )?;
    println!("found nobody");

    answered(PortSpace::Udp, PORT, Kind::Established, 0, WELCOME)?;
    answered(
        PortSpace::Udp,
        PORT,
        Kind::Unreachable,
        LOOKUP_REJECTED,
        REFUSAL,
    )?;
    println!("accepted and rejected as a datagram service");
    Ok(())
}

fn main() -> Result<()> {
    let Some(host) = std::env::args().nth(1) else {
        return serve();
    };
    let address = (host.as_str(), PORT)
        .to_socket_addrs()?
        .find_map(|address| match address {
            SocketAddr::V4(address) => Some(*address.ip()),
            SocketAddr::V6(_) => None,
        });
    call(address.context("the server has no IPv4 address")?)
}
