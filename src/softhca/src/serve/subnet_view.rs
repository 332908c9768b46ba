//! The monitor's `subnet` command: what this card's copy of the switch's tables says.

use softhca_fabric::Port;
use softhca_fabric::uplink::{Directory, Master, Peer};
use softhca_monitor::{Answer, Value, json};
use softhca_wire::Lid;

pub fn subnet(port: &Port) -> Answer {
    let (uplink, directory) = (port.uplink(), port.directory());
    let mut cards: Vec<&Peer> = directory.cards().collect();
    cards.sort_by_key(|card| card.port.number);
    let holder = cards.iter().find(|card| card.port.flags.holds_switch());
    let (master, master_lid) = match directory.master() {
        Master::Nobody => ("none", None),
        Master::BuiltIn(lid) => ("builtin", Some(lid.0)),
        Master::Guest(lid) => ("guest", Some(lid.0)),
    };
    Answer::new(json!({
        "name": uplink.subnet().to_string(),
        "joined": uplink.is_joined(),
        "switch_at": holder.map(|card| card.address),
        "switch_lid": assigned(Lid(directory.switch().lid.get())),
        "master": master,
        "master_lid": master_lid,
        "ports": Value::from_iter(cards.into_iter().map(port_row)),
        "groups": group_rows(directory),
    }))
}

/// In decimal, as InfiniBand's tools take it.
fn assigned(lid: Lid) -> Option<u16> {
    lid.is_unicast().then_some(lid.0)
}

fn port_row(card: &Peer) -> Value {
    let state = match card.port.flags.disabled() {
        true => "DISABLED".into(),
        false => card.port.state().to_string(),
    };
    let pkeys = card.port.pkeys().filter(|pkey| pkey.partition() != 0);
    json!({
        "port": card.port.number.0,
        "state": state,
        "lid": assigned(card.lid),
        "address": card.address,
        "kind": if card.port.flags.foreign() { "peer" } else { "card" },
        "gid": card.gid.to_string(),
        "mtu": card.port.mtu().bytes(),
        "pkeys": Value::from_iter(pkeys.map(|pkey| pkey.to_string())),
    })
}

fn group_rows(directory: &Directory) -> Value {
    Value::from_iter(directory.groups().map(|group| {
        json!({
            "mlid": group.lid().to_string(),
            "mgid": group.gid().map(|gid| gid.to_string()),
            "ports": Value::from_iter(group.ports.iter().map(|port| port.0)),
        })
    }))
}
