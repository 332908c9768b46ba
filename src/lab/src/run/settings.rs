//! What a node is told about itself and the others: its files in `/run/lab`.

use anyhow::Result;

use super::{NodeId, Site, words};
use crate::boot::Files;
use crate::{Lab, NodeKind, Wire};

pub(super) fn files(site: &Site, node: NodeId) -> Result<Files> {
    let mut files = Files::with_init(include_str!("../../guest/node.sh"));
    files.add("settings", settings(site, node)?);
    files.add("hosts", hosts(site.lab));
    files.add("bashrc", include_str!("../../guest/bashrc.sh"));
    files.add("bin/ib0-up", include_str!("../../guest/ib0-up.sh"));
    files.add("bin/pair", include_str!("../../guest/pair.sh"));
    for name in ["bin/barrier", "bin/hotplug", "bin/monitor"] {
        files.add(name, include_str!("../../guest/request.sh"));
    }
    for name in ["bin/poweroff", "bin/reboot"] {
        files.add(name, include_str!("../../guest/power.sh"));
    }
    if let Some(script) = &site.lab.script {
        files.add("script", script.bytes());
    }
    Ok(files)
}

fn hosts(lab: &Lab) -> String {
    let mut hosts = String::from("127.0.0.1 localhost\n::1 ip6-localhost\n");
    for node in NodeId::all(lab) {
        hosts += &format!("{} {node}\n", node.ethernet_address());
        hosts += &format!("{} {node}-ib\n", node.rdma_address());
        hosts += &format!("{} {node}-ib6\n", node.rdma_address6());
    }
    hosts
}

/// Shell variables. Those in capitals are exported to the user's script.
fn settings(site: &Site, node: NodeId) -> Result<String> {
    let lab = site.lab;
    let kind = node.kind(lab);
    // Soft-RoCE's GIDs are its link-local address, its two IPv4 ones, and then its IPv6 one.
    let gid_index = match (kind, lab.wire) {
        (NodeKind::Rxe, Wire::Ipv4) => 1,
        (NodeKind::Rxe, Wire::Ipv6) => 3,
        _ => 0,
    };
    let terminal = std::env::var("TERM").ok().filter(|_| lab.script.is_none());
    let variables = [
        ("export NODE", node.0.to_string()),
        ("export NODE_COUNT", lab.nodes.len().to_string()),
        ("export NODES", words(NodeId::all(lab))),
        (
            "export PEERS",
            words(NodeId::all(lab).filter(|&n| n != node)),
        ),
        ("export MODEL", kind.to_string()),
        ("export MODELS", words(lab.nodes.iter())),
        ("export DEVICE", format!("{kind}0")),
        ("export GID_INDEX", gid_index.to_string()),
        ("export TERM", terminal.unwrap_or_else(|| "dumb".into())),
        ("driver", kind.driver().into()),
        ("wait", lab.wait.to_string()),
        ("shared", words(lab.share.iter().map(|_| "yes"))),
        (
            "ethernet_address",
            format!("{}/24", node.ethernet_address()),
        ),
        ("rdma_address", format!("{}/24", node.rdma_address())),
        ("rdma_address6", format!("{}/64", node.rdma_address6())),
        ("ethernet_mtu", site.network.mtu().to_string()),
    ];
    let assign =
        |(name, value): &(&str, String)| Ok(format!("{name}={}\n", shlex::try_quote(value)?));
    variables.iter().map(assign).collect()
}
