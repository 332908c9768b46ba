//! The lab's two networks: the nodes' Ethernet, and the addresses that RDMA uses.
//!
//! A node's RDMA address is that of `ib0`, or a second one of `eth0` under Soft-RoCE. Where cards
//! meet Soft-RoCE, each card also sends from that address, on the bridge: RDMA CM carries the
//! guest's address in its messages, and Soft-RoCE answers to it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::NodeId;
use super::bridge::Bridge;
use super::hub::Hub;
use crate::{Bench, Ethernet, Lab, Wire};

const STANDARD_MTU: u32 = 1500;
const JUMBO_MTU: u32 = 9000;
/// Soft-RoCE proposes the largest InfiniBand MTU that fits, and mthca stops at 2048.
const MIXED_MTU: u32 = 4000;

impl NodeId {
    pub(super) fn mac(self) -> [u8; 6] {
        [0x52, 0x54, 0, 0, 0, self.host_number()]
    }

    pub(super) fn ethernet_address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, self.host_number())
    }

    pub(super) fn rdma_address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 1, 0, self.host_number())
    }

    pub(super) fn rdma_address6(self) -> Ipv6Addr {
        Ipv6Addr::new(0xfd00, 1, 0, 0, 0, 0, 0, self.host_number().into())
    }

    /// The address in the node's RoCEv2 packets, where it meets Soft-RoCE.
    pub(super) fn wire_address(self, lab: &Lab) -> IpAddr {
        match lab.wire {
            Wire::Ipv4 => self.rdma_address().into(),
            Wire::Ipv6 => self.rdma_address6().into(),
        }
    }

    fn host_number(self) -> u8 {
        self.0 as u8 + 1
    }
}

pub(super) enum Network {
    Hub(Hub),
    Bridge(Bridge),
}

impl Network {
    pub(super) fn create(lab: &Lab, bench: &Bench) -> Result<Self> {
        let (mtu, cards, why) = if lab.is_mixed() {
            let why = "joining rxe nodes to cards needs /dev/net/tun, and root or a user namespace";
            let cards = NodeId::all(lab).filter(|node| node.kind(lab).is_card());
            (
                MIXED_MTU,
                cards.map(|card| card.wire_address(lab)).collect(),
                why,
            )
        } else if lab.ethernet == Some(Ethernet::Tap) {
            let why = "--ethernet tap needs /dev/net/tun, and root or a user namespace; \
                --ethernet hub needs neither";
            (JUMBO_MTU, Vec::new(), why)
        } else {
            return Ok(Self::Hub(Hub::default()));
        };
        let bridge = Bridge::create(&bench.busybox, NodeId::all(lab), mtu, &cards);
        Ok(Self::Bridge(bridge.context(why)?))
    }

    pub(super) fn mtu(&self) -> u32 {
        match self {
            Self::Hub(_) => STANDARD_MTU,
            Self::Bridge(bridge) => bridge.mtu,
        }
    }

    /// A command that runs `program` where it can reach this network.
    pub(super) fn command(&self, program: &Path) -> Command {
        match self {
            Self::Hub(_) => Command::new(program),
            Self::Bridge(bridge) => bridge.command(program),
        }
    }

    /// QEMU's `-netdev` for `node`, and the descriptor that it names, if any.
    pub(super) fn connect(&self, node: NodeId) -> Result<(String, Option<OwnedFd>)> {
        Ok(match self {
            Self::Hub(hub) => {
                let cable = hub.connect(node.mac())?;
                let backend = format!("dgram,local.type=fd,local.str={}", cable.as_raw_fd());
                (backend, Some(cable))
            }
            Self::Bridge(_) => (format!("tap,ifname={node},script=no,downscript=no"), None),
        })
    }
}
