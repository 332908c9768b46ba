//! The records that describe nodes, ports and links.

use softhca_wire::mad::{
    self, LinearForwardingRecord, LinkRecord, NodeRecord, PkeyTableRecord, PortInfo,
    PortInfoRecord, SaAttribute, SaMad, SmInfoRecord, SmpData, Status, SwitchInfoRecord,
};
use zerocopy::FromZeros;
use zerocopy::big_endian::{U16, U64};

use super::transfers::Table;
use crate::PortNumber;
use crate::cable::pkey_block;
use crate::manager::Manager;
use crate::switch::Switch;

pub(super) fn find(switch: &Switch, manager: &Manager, request: &SaMad) -> Result<Table, Status> {
    let (lid, reserved) = (switch.own().lid, U16::ZERO);
    Ok(match request.attribute() {
        SaAttribute::NodeRecord => Table::matching(request, nodes(switch, manager)),
        SaAttribute::PortInfoRecord => find_ports(switch, manager, *request),
        SaAttribute::LinkRecord => Table::matching(request, links(switch, manager)),
        SaAttribute::PkeyTableRecord => Table::matching(request, pkey_tables(switch, manager)),
        SaAttribute::SwitchInfoRecord => {
            let info = switch.info();
            Table::matching(
                request,
                [SwitchInfoRecord {
                    lid,
                    reserved,
                    info,
                }],
            )
        }
        SaAttribute::SmInfoRecord => {
            let info = manager.info(switch);
            Table::matching(
                request,
                [SmInfoRecord {
                    lid,
                    reserved,
                    info,
                }],
            )
        }
        SaAttribute::LinearForwardingRecord => {
            let blocks = 0..=switch.tables.top().0 / size_of::<SmpData>() as u16;
            let record = |block: u16| LinearForwardingRecord {
                lid,
                block: block.into(),
                ports: switch.tables.linear_block(block),
                ..LinearForwardingRecord::new_zeroed()
            };
            Table::matching(request, blocks.map(record))
        }
        _ => return Err(Status::UnsupportedAttribute),
    })
}

fn nodes(switch: &Switch, manager: &Manager) -> impl Iterator<Item = NodeRecord> {
    let own = (switch.own().lid, switch.node.info, switch.node.description);
    let adapters = manager
        .adapters()
        .map(|(_, adapter)| (adapter.port.lid, adapter.node, adapter.description));
    [own]
        .into_iter()
        .chain(adapters)
        .map(|(lid, node, description)| NodeRecord {
            lid,
            reserved: U16::ZERO,
            node,
            description,
        })
}

fn find_ports(switch: &Switch, manager: &Manager, mut request: SaMad) -> Table {
    let own = (0..=PortNumber::LAST.0)
        .map(|port| (switch.own().lid, port, switch.port(PortNumber(port)).info));
    let adapters = manager
        .adapters()
        .map(|(_, adapter)| (adapter.port.lid, adapter.port.local_port, adapter.port));
    let records = own.chain(adapters).map(|(lid, port, info)| PortInfoRecord {
        lid,
        port,
        options: 0,
        info: PortInfo {
            mkey: U64::ZERO,
            ..info
        },
    });
    let mut required = 0;
    if request.header.modifier.get() & SaMad::MATCH_CAPABILITIES != 0
        && request.sa.components.get() & PortInfoRecord::CAPABILITIES != 0
    {
        required = mad::read::<PortInfoRecord, _>(&request.data)
            .info
            .capabilities
            .get();
        request.sa.components &= !PortInfoRecord::CAPABILITIES;
    }
    Table::matching(
        &request,
        records.filter(|record| record.info.capabilities.get() & required == required),
    )
}

fn links(switch: &Switch, manager: &Manager) -> impl Iterator<Item = LinkRecord> {
    manager.adapters().flat_map(|(number, adapter)| {
        let ends = (
            (switch.own().lid, number.0),
            (adapter.port.lid, adapter.port.local_port),
        );
        [ends, (ends.1, ends.0)].map(|((from_lid, from_port), (to_lid, to_port))| LinkRecord {
            from_lid,
            from_port,
            to_port,
            to_lid,
        })
    })
}

/// The manager gives both ends of a link the same table.
fn pkey_tables(switch: &Switch, manager: &Manager) -> impl Iterator<Item = PkeyTableRecord> {
    let own = switch.own().lid;
    let ends = manager.adapters().flat_map(move |(number, adapter)| {
        [
            (own, number.0, number),
            (adapter.port.lid, adapter.port.local_port, number),
        ]
    });
    [(own, 0, PortNumber::MANAGEMENT)]
        .into_iter()
        .chain(ends)
        .map(|(lid, port, number)| PkeyTableRecord {
            lid,
            port,
            pkeys: pkey_block(&switch.port(number).pkeys),
            ..PkeyTableRecord::new_zeroed()
        })
}
