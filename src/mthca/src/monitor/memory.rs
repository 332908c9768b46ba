//! Memory regions and ICM, as the monitor shows them.

use serde::Serialize;
use softhca_firmware::mthca::{Extent, Firmware, RegionInfo, Translator};
use softhca_monitor::{Answer, Hex, Outcome, Refusal, Shown, json};
use softhca_roce::{Access, Location};
use softhca_wire::MemoryKey;

use super::{SHOWN, detailed};

pub fn rights(access: Access) -> Vec<String> {
    access
        .iter_names()
        .map(|(name, _)| name.to_ascii_lowercase())
        .collect()
}

#[derive(Serialize)]
pub struct RegionRow {
    key: Shown<MemoryKey>,
    pd: u32,
    start: Hex,
    length: Hex,
    /// Nothing, if the region's addresses are bus addresses.
    page_size: Option<u64>,
    #[serde(serialize_with = "list_rights")]
    access: Access,
}

fn list_rights<S: serde::Serializer>(access: &Access, serializer: S) -> Result<S::Ok, S::Error> {
    rights(*access).serialize(serializer)
}

pub fn region_row(region: RegionInfo) -> RegionRow {
    RegionRow {
        key: Shown(region.key),
        pd: region.pd.0,
        start: Hex(region.start),
        length: Hex(region.length),
        page_size: region.page_size,
        access: region.access,
    }
}

pub fn region_view(translator: Translator<'_>, region: RegionInfo, from: Option<u64>) -> Outcome {
    let within = |address: &u64| {
        address
            .checked_sub(region.start)
            .is_some_and(|offset| offset < region.length)
    };
    if from.is_some_and(|address| !within(&address)) {
        return Err(Refusal(format!(
            "the region holds {:#x} bytes from {:#x}; give a --from among them",
            region.length, region.start
        )));
    }
    let Some(page) = region.page_size else {
        return Ok(Answer::new(region_row(region)));
    };
    let starts = std::iter::successors(from.or(Some(region.start)), |address| {
        (address | (page - 1)).checked_add(1)
    });
    let translate = |address| {
        let guest = translator.domain(region.pd).translate(Location {
            key: region.key,
            address,
        });
        json!({ "address": Hex(address), "guest": guest.map(|guest| Hex(guest.0)) })
    };
    let pages = Vec::from_iter(starts.take_while(within).take(SHOWN).map(translate));
    Ok(detailed(
        region_row(region),
        json!({ "translations_in_icm": Hex(region.translations), "pages": pages }),
    ))
}

#[derive(Serialize)]
pub struct IcmRow {
    address: Hex,
    guest: Hex,
    pages: u64,
    holds: &'static str,
}

pub fn icm_rows(firmware: &Firmware) -> Vec<IcmRow> {
    let hca = &firmware.hca;
    let tables = [
        (hca.qps.table.icm_range(), "qp contexts"),
        (hca.cqs.icm_range(), "cq contexts"),
        (hca.srqs.icm_range(), "srq contexts"),
        (hca.eqs.table.icm_range(), "eq contexts"),
        (hca.regions.icm_range(), "region contexts"),
        (hca.groups.icm_range(), "multicast groups"),
        (firmware.icm.records(), "doorbell records"),
    ];
    let row = |extent: Extent| IcmRow {
        address: Hex(extent.address),
        guest: Hex(extent.guest.0),
        pages: extent.length >> 12,
        holds: tables
            .iter()
            .find(|(range, _)| range.contains(&extent.address))
            .map_or("translations or scratch", |(_, name)| name),
    };
    firmware.icm.extents().into_iter().map(row).collect()
}
