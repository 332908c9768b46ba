//! What a node is told about itself and the others: its addresses, and its files in `/run/lab`.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::Result;

use super::{NodeId, bridge};
use crate::boot::Files;
use crate::{Ethernet, Lab, NodeKind};

impl NodeId {
    pub(super) fn mac(self) -> [u8; 6] {
        [0x52, 0x54, 0, 0, 0, self.host_number()]
    }

    fn ethernet_address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, self.host_number())
    }

    fn ipoib_address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 1, 0, self.host_number())
    }

    fn ipoib_address6(self) -> Ipv6Addr {
        Ipv6Addr::new(0xfd00, 1, 0, 0, 0, 0, 0, self.host_number().into())
    }

    fn host_number(self) -> u8 {
        self.0 as u8 + 1
    }
}

pub(super) fn files(lab: &Lab, node: NodeId) -> Result<Files> {
    let mut files = Files::with_init(include_str!("../../guest/node.sh"));
    files.add("settings", settings(lab, node)?);
    files.add("hosts", hosts(lab));
    files.add("bashrc", include_str!("../../guest/bashrc.sh"));
    files.add("bin/pair", include_str!("../../guest/pair.sh"));
    for name in ["bin/barrier", "bin/monitor"] {
        files.add(name, include_str!("../../guest/request.sh"));
    }
    for name in ["bin/poweroff", "bin/reboot"] {
        files.add(name, include_str!("../../guest/power.sh"));
    }
    if let Some(script) = &lab.script {
        files.add("script", script.bytes());
    }
    Ok(files)
}

fn all(lab: &Lab) -> impl Iterator<Item = NodeId> {
    (0..lab.nodes.len()).map(NodeId)
}

fn hosts(lab: &Lab) -> String {
    let mut hosts = String::from("127.0.0.1 localhost\n::1 ip6-localhost\n");
    for node in all(lab) {
        hosts += &format!("{} {node}\n", node.ethernet_address());
        if lab.nodes[node.0].is_card() {
            hosts += &format!("{} {node}-ib\n", node.ipoib_address());
            hosts += &format!("{} {node}-ib6\n", node.ipoib_address6());
        }
    }
    hosts
}

/// Shell variables. Those in capitals are exported to the user's script.
fn settings(lab: &Lab, node: NodeId) -> Result<String> {
    fn words(items: impl Iterator<Item = impl ToString>) -> String {
        let words: Vec<_> = items.map(|item| item.to_string()).collect();
        words.join(" ")
    }
    let kind = lab.nodes[node.0];
    let mtu = match lab.ethernet {
        Ethernet::Hub => 1500,
        Ethernet::Tap => bridge::MTU,
    };
    let terminal = std::env::var("TERM").ok().filter(|_| lab.script.is_none());
    let variables = [
        ("export NODE", node.0.to_string()),
        ("export NODE_COUNT", lab.nodes.len().to_string()),
        ("export NODES", words(all(lab))),
        ("export PEERS", words(all(lab).filter(|&n| n != node))),
        ("export MODEL", kind.to_string()),
        ("export MODELS", words(lab.nodes.iter())),
        ("export DEVICE", format!("{kind}0")),
        // Soft-RoCE's first GID is link-local; the next is its IPv4 address.
        (
            "export GID_INDEX",
            u8::from(kind == NodeKind::Rxe).to_string(),
        ),
        ("export TERM", terminal.unwrap_or_else(|| "dumb".into())),
        ("driver", kind.driver().into()),
        ("wait", lab.wait.to_string()),
        ("shared", words(lab.share.iter().map(|_| "yes"))),
        (
            "ethernet_address",
            format!("{}/24", node.ethernet_address()),
        ),
        ("ipoib_address", format!("{}/24", node.ipoib_address())),
        ("ipoib_address6", format!("{}/64", node.ipoib_address6())),
        ("ethernet_mtu", mtu.to_string()),
    ];
    let assign =
        |(name, value): &(&str, String)| Ok(format!("{name}={}\n", shlex::try_quote(value)?));
    variables.iter().map(assign).collect()
}
