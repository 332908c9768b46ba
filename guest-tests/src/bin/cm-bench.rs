//! Times 10,000 connections of the RDMA connection manager, made one after another and all kept
//! open. `cm-bench` is the server, and `cm-bench ADDRESS` the client.

#[expect(dead_code, reason = "cm-check uses the rest")]
#[path = "cm-check/rdmacm.rs"]
mod rdmacm;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Result, bail, ensure};
use rdmacm::{Channel, Kind, PortSpace};

const PORT: u16 = 7103;

/// The client hangs up in the order in which it called, so the oldest identifier is the one that ends.
fn serve(channel: &Channel) -> Result<()> {
    let listener = channel.id(PortSpace::Tcp)?;
    listener.listen(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, PORT))?;
    let mut open = VecDeque::new();
    loop {
        let event = channel.next()?;
        match (event.kind, event.request) {
            (_, Some(id)) => open.push_back_mut(id).accept(&[])?,
            (Kind::Established, _) => {}
            (Kind::Disconnected, _) => {
                open.pop_front();
                if open.is_empty() {
                    return Ok(());
                }
            }
            (kind, _) => bail!("unexpected event {kind:?}"),
        }
    }
}

fn main() -> Result<()> {
    let channel = Channel::new()?;
    let Some(server) = std::env::args().nth(1) else {
        return serve(&channel);
    };
    let server = SocketAddrV4::new(server.parse()?, PORT);
    let expect = |kind| {
        let event = channel.next()?;
        ensure!(event.kind == kind, "expected {kind:?}, got {event:?}");
        Ok(())
    };
    let connect = || {
        let id = channel.id(PortSpace::Tcp)?;
        id.resolve_address(server)?;
        expect(Kind::AddressResolved)?;
        id.resolve_route()?;
        expect(Kind::RouteResolved)?;
        id.connect(&[])?;
        expect(Kind::Response)?;
        id.establish().map(|()| id)
    };
    verbs_check::bench::life_cycle("cm", connect, |id| {
        id.disconnect()?;
        expect(Kind::Disconnected)
    })
}
