//! The attributes that adapters and switches have alike, and the frame of an SMP's answer.

use softhca_wire::mad::{
    self, MadHeader, Method, NodeInfo, NodeType, Notice, PortInfo, Smp, SmpAttribute, SmpData,
    Status,
};
use softhca_wire::{Guid, Mtu, Tagged24};
use zerocopy::big_endian::U64;

const GUIDS_PER_BLOCK: usize = 8;

/// What is fixed about a node.
#[derive(Clone, Copy, Debug)]
pub struct NodeIdentity<'a> {
    /// Of the node, its port and its system image.
    pub guid: Guid,
    pub vendor_id: u32,
    pub device_id: u16,
    pub revision: u32,
    /// At most 64 bytes are kept.
    pub description: &'a str,
    pub mtu: Mtu,
    /// The length of the GID table.
    pub gids: u16,
    /// The length of the P_Key table.
    pub pkeys: u16,
}

pub(crate) struct Node {
    pub info: NodeInfo,
    pub description: SmpData,
    pub guids: Vec<U64>,
    led: SmpData,
    traps: u64,
}

impl Node {
    pub fn new(identity: &NodeIdentity<'_>, node_type: NodeType, ports: u8) -> Self {
        let guid = identity.guid.0.into();
        let mut guids = vec![U64::ZERO; identity.gids.max(1).into()];
        guids[0] = guid;
        let text = identity.description.as_bytes();
        Self {
            info: NodeInfo {
                base_version: MadHeader::BASE_VERSION,
                class_version: 1,
                node_type: node_type.into(),
                ports,
                system_image_guid: guid,
                node_guid: guid,
                port_guid: guid,
                partition_capacity: identity.pkeys.into(),
                device_id: identity.device_id.into(),
                revision: identity.revision.into(),
                port_and_vendor: Tagged24::new().with_number(identity.vendor_id & 0xff_ffff),
            },
            description: std::array::from_fn(|index| text.get(index).copied().unwrap_or(0)),
            guids,
            led: [0; _],
            traps: 0,
        }
    }

    /// Reads an attribute, after setting it to `new`, for a request that came in by `ingress`.
    pub fn attribute(
        &mut self,
        smp: &Smp,
        ingress: u8,
        new: Option<&SmpData>,
    ) -> Result<SmpData, Status> {
        match (smp.attribute(), new) {
            (SmpAttribute::NodeDescription, None) => Ok(self.description),
            (SmpAttribute::NodeInfo, None) => {
                let mut info = self.info;
                info.port_and_vendor.set_tag(ingress);
                Ok(mad::padded(&info))
            }
            (SmpAttribute::GuidInfo, _) => self.guid_block(smp.header.modifier.get(), new),
            (SmpAttribute::LedInfo, _) => {
                self.led = *new.unwrap_or(&self.led);
                Ok(self.led)
            }
            _ => Err(Status::UnsupportedAttribute),
        }
    }

    fn guid_block(&mut self, block: u32, new: Option<&SmpData>) -> Result<SmpData, Status> {
        let mut blocks = self.guids.chunks_mut(GUIDS_PER_BLOCK);
        let guids = blocks.nth(block as usize).ok_or(Status::InvalidField)?;
        if let Some(new) = new {
            let new: [U64; GUIDS_PER_BLOCK] = mad::read(new);
            // The first GUID of all is the port's own.
            for (guid, new) in guids.iter_mut().zip(new).skip(usize::from(block == 0)) {
                *guid = new;
            }
        }
        let block: [U64; GUIDS_PER_BLOCK] =
            std::array::from_fn(|index| guids.get(index).copied().unwrap_or_default());
        Ok(mad::padded(&block))
    }

    /// A new trap from the port that `info` describes.
    pub fn trap(&mut self, info: &PortInfo, notice: &Notice) -> Smp {
        self.traps += 1;
        Smp {
            mkey: info.mkey,
            data: mad::padded(notice),
            ..Smp::new(Method::Trap, SmpAttribute::Notice, self.traps)
        }
    }
}

/// The answer to a request. `attribute` takes a Set's data and gives the attribute's value.
/// A sender that is not `trusted` does not see the M_Key.
pub(crate) fn answer(
    request: &Smp,
    trusted: bool,
    mut attribute: impl FnMut(Option<&SmpData>) -> Result<SmpData, Status>,
) -> Option<Smp> {
    let outcome = match request.header.method() {
        Method::Trap => return None,
        _ if !request.header.has_known_version() => Err(Status::BadVersion),
        Method::Get => attribute(None),
        Method::Set => attribute(Some(&request.data)),
        _ => Err(Status::UnsupportedMethod),
    };
    let (status, mut data) = match outcome {
        Ok(data) => (Status::Success, data),
        // A refused Set still reports the value in force.
        Err(Status::InvalidField) => (Status::InvalidField, attribute(None).unwrap_or([0; _])),
        Err(status) => (status, [0; _]),
    };
    if !trusted && request.attribute() == SmpAttribute::PortInfo {
        data = mad::padded(&PortInfo {
            mkey: U64::ZERO,
            ..mad::read(&data)
        });
    }
    Some(Smp {
        header: request.header.response(status)?,
        data,
        ..*request
    })
}
