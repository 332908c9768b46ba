//! A port with just enough of a card behind it to be given a LID.

use std::time::Instant;

use nix::poll::{PollFd, PollFlags, poll};
use softhca_fabric::uplink::{UplinkEvent, UplinkOptions};
use softhca_fabric::{Inbox, Port, Socket};
use softhca_subnet::{NodeIdentity, PortAgent};
use softhca_wire::mad::PortState;
use softhca_wire::{Gid, Guid, Lid, Link, Mtu};

pub const PATIENCE_MS: u16 = 60_000;

pub struct Plugged {
    pub port: Port,
    pub inbox: Inbox,
    agent: PortAgent,
}

impl Plugged {
    pub fn new(socket: Socket, options: UplinkOptions) -> Self {
        let mut port = Port::open(socket.clone(), options).unwrap();
        port.set_enabled(true);
        let agent = PortAgent::new(NodeIdentity {
            guid: Guid::of_address(socket.address()),
            vendor_id: 1,
            device_id: 2,
            revision: 3,
            description: "card",
            mtu: Mtu::B2048,
            gids: 1,
            pkeys: 1,
        });
        let inbox = Inbox::new(socket);
        Self { port, inbox, agent }
    }

    pub fn lid(&self) -> Lid {
        self.agent.lid()
    }

    pub fn gid(&self) -> Option<Gid> {
        self.agent.gid(0)
    }

    /// Acts on the switch's next word. Returns false if there is none yet.
    pub fn hear_switch(&mut self) -> bool {
        match self.port.next_event() {
            Some(UplinkEvent::Link(up)) => self.agent.set_link(up),
            Some(UplinkEvent::Packet(packet)) => {
                if let Some(answer) = self.agent.respond(Instant::now(), packet.as_packet()) {
                    self.port.send(answer.as_packet());
                }
            }
            Some(UplinkEvent::Directory) => {}
            None => return false,
        }
        true
    }

    /// Answers the switch until the port is active and `holds`.
    pub fn settle(&mut self, holds: impl Fn(&Port) -> bool) {
        while self.agent.state() != PortState::Active || !holds(&self.port) {
            self.port.flush(Instant::now(), true);
            let switch = PollFd::new(self.port.uplink_fd(), PollFlags::POLLIN);
            // A fuzzer's alarm may interrupt it.
            assert_ne!(poll(&mut [switch], PATIENCE_MS), Ok(0));
            self.hear_switch();
        }
        self.port.flush(Instant::now(), true);
    }
}
