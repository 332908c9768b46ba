//! Path records, from the switch's own tables.

use softhca_wire::mad::{
    self, Method, PathClass, PathComponents as Given, PathRecord, SaMad, Status,
};
use softhca_wire::{Gid, Lid, Pkey};
use zerocopy::FromZeros;

use super::selectors::Demand;
use super::transfers::Table;
use crate::switch::Switch;
use crate::{PortNumber, PortSet};

pub(super) fn find(switch: &Switch, request: &SaMad) -> Result<Table, Status> {
    let query: PathRecord = mad::read(&request.data);
    let given = Given::from_bits_retain(request.sa.components.get());
    let names = |gid, lid| given.intersects(gid | lid);
    if request.header.method() == Method::Get
        && !(names(Given::SGID, Given::SLID) && names(Given::DGID, Given::DLID))
    {
        return Err(Status::InsufficientComponents);
    }
    let sources = ends(
        switch,
        given.contains(Given::SGID).then_some(Gid(query.sgid)),
        given.contains(Given::SLID).then_some(Lid(query.slid.get())),
    )?;
    let destinations = ends(
        switch,
        given.contains(Given::DGID).then_some(Gid(query.dgid)),
        given.contains(Given::DLID).then_some(Lid(query.dlid.get())),
    )?;
    let pairs = sources
        .iter()
        .flat_map(|from| destinations.iter().map(move |to| (from, to)));
    Ok(pairs
        .filter_map(|(from, to)| path(switch, &query, given, from, to))
        .collect())
}

/// The ports that one end of a query stands for.
fn ends(switch: &Switch, gid: Option<Gid>, lid: Option<Lid>) -> Result<PortSet, Status> {
    let named = match (gid, lid) {
        (Some(gid), _) => Some(switch.port_of(gid).ok_or(Status::InvalidGid)?),
        (None, Some(lid)) => switch.tables.route(lid),
        (None, None) => {
            return Ok(switch
                .plugged()
                .iter()
                .chain([PortNumber::MANAGEMENT])
                .collect());
        }
    };
    Ok(named
        .into_iter()
        .filter(|&port| lid.is_none() || switch.lid(port) == lid)
        .collect())
}

fn path(
    switch: &Switch,
    query: &PathRecord,
    given: Given,
    from: PortNumber,
    to: PortNumber,
) -> Option<PathRecord> {
    let (source, destination) = (switch.port(from), switch.port(to));
    let wanted = given
        .contains(Given::PKEY)
        .then_some(Pkey(query.pkey.get()));
    let pkey = source.pkeys.iter().find(|pkey| {
        wanted.is_none_or(|wanted| wanted.partition() == pkey.partition())
            && destination.pkeys.iter().any(|theirs| theirs.admits(**pkey))
    })?;
    let demand = |field, selector, value| {
        Demand::new(field, given.contains(selector), given.contains(value))
    };
    let mut path = PathRecord {
        sgid: switch.gid(from).0,
        dgid: switch.gid(to).0,
        slid: switch.lid(from)?.0.into(),
        dlid: switch.lid(to)?.0.into(),
        class: PathClass::new().with_reversible(true),
        pkey: pkey.0.into(),
        mtu: demand(query.mtu, Given::MTU_SELECTOR, Given::MTU)
            .mtu(source.info.mtu().min(destination.info.mtu()))?,
        rate: demand(query.rate, Given::RATE_SELECTOR, Given::RATE).rate()?,
        lifetime: demand(query.lifetime, Given::LIFETIME_SELECTOR, Given::LIFETIME).lifetime()?,
        // The hop limit stays zero: any other makes the sender add a global route header.
        ..PathRecord::new_zeroed()
    };
    if given.intersects(Given::SERVICE_ID) {
        path.service_id = query.service_id;
    }
    if given.contains(Given::FLOW_LABEL) {
        path.flow.set_label(query.flow.label());
    }
    if given.contains(Given::TRAFFIC_CLASS) {
        path.class.set_traffic_class(query.class.traffic_class());
    }
    if given.contains(Given::QOS_CLASS) {
        path.service.set_class(query.service.class());
    }
    if given.contains(Given::SERVICE_LEVEL) {
        path.service.set_level(query.service.level());
    }
    Some(path)
}
