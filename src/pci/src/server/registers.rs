//! A client's reads and writes of the BARs and configuration space.

use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX;

use super::Device;
use super::message::Access;
use crate::Identity;
use crate::config::ConfigSpace;

/// The widest access that a card sees. QEMU sends nothing wider to a BAR.
const WIDEST_ACCESS: usize = 8;

pub fn region_size(identity: &Identity, index: u32) -> u64 {
    match index {
        VFIO_PCI_CONFIG_REGION_INDEX => ConfigSpace::SIZE,
        _ => identity
            .bars
            .iter()
            .find(|bar| u32::from(bar.index) == index)
            .map_or(0, |bar| bar.size),
    }
}

fn is_within(identity: &Identity, access: Access) -> bool {
    let end = access.offset.checked_add(access.count.into());
    end.is_some_and(|end| end <= region_size(identity, access.region))
}

/// Fills `data`, which arrives zeroed. Where there is no register, it reads all ones.
pub fn read(device: &mut impl Device, identity: &Identity, access: Access, data: &mut [u8]) {
    let Access { offset, region, .. } = access;
    if !is_within(identity, access) {
        data.fill(u8::MAX);
    } else if region == VFIO_PCI_CONFIG_REGION_INDEX {
        device.with_endpoint(|endpoint| endpoint.read_config(offset as usize, data));
    } else {
        let offsets = (offset..).step_by(WIDEST_ACCESS);
        for (part, offset) in data.chunks_mut(WIDEST_ACCESS).zip(offsets) {
            device.read(region as u8, offset, part);
        }
    }
}

#[inline]
pub fn write(device: &mut impl Device, identity: &Identity, access: Access, data: &[u8]) {
    let Access { offset, region, .. } = access;
    if !is_within(identity, access) {
        log::debug!("ignored a write outside region {region}, at {offset:#x}");
    } else if region == VFIO_PCI_CONFIG_REGION_INDEX {
        device.with_endpoint(|endpoint| endpoint.write_config(offset as usize, data));
    } else {
        let offsets = (offset..).step_by(WIDEST_ACCESS);
        for (part, offset) in data.chunks(WIDEST_ACCESS).zip(offsets) {
            device.write(region as u8, offset, part);
        }
    }
}
