//! A packet as cards exchange it: where it goes, and its bytes from the BTH on.

use zerocopy::IntoBytes;

use crate::transport::take;
use crate::{
    Bth, Gid, Grh, GrhFlow, Lid, Lrh, LrhControl, LrhLength, Malformed, Mtu, ServiceLevel, icrc,
};

/// The longest body: the largest payload behind more headers than any opcode has.
pub const MAX_BODY: usize = Mtu::B4096.bytes() as usize + 64;

/// What a global route header says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    pub sgid: Gid,
    pub dgid: Gid,
    pub traffic_class: u8,
    /// 20 bits.
    pub flow_label: u32,
    pub hop_limit: u8,
}

impl GlobalRoute {
    /// The header in front of a body of `body` bytes.
    pub fn header(&self, body: usize) -> Grh {
        Grh {
            flow: GrhFlow::new()
                .with_version(Grh::VERSION)
                .with_traffic_class(self.traffic_class)
                .with_flow_label(self.flow_label & 0xf_ffff),
            payload_length: ((body + icrc::SIZE) as u16).into(),
            next_header: Grh::NEXT_BTH,
            hop_limit: self.hop_limit,
            sgid: self.sgid.0,
            dgid: self.dgid.0,
        }
    }
}

/// What a packet's route headers say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub dlid: Lid,
    pub slid: Lid,
    pub service_level: ServiceLevel,
    /// The packet travels on VL15, as subnet management does. All others use VL0.
    pub management: bool,
    pub global: Option<GlobalRoute>,
}

impl Envelope {
    /// The envelope of an answer.
    pub fn reversed(&self) -> Self {
        let global = self.global.map(|route| GlobalRoute {
            sgid: route.dgid,
            dgid: route.sgid,
            ..route
        });
        Self {
            dlid: self.slid,
            slid: self.dlid,
            global,
            ..*self
        }
    }

    /// The local route header of a packet with `body` bytes, at most [`MAX_BODY`].
    pub fn lrh(&self, body: usize) -> Lrh {
        Lrh {
            control: LrhControl::new()
                .with_virtual_lane(if self.management {
                    Lrh::MANAGEMENT_LANE
                } else {
                    0
                })
                .with_service_level(self.service_level.get())
                .with_next_header(if self.global.is_some() {
                    Lrh::NEXT_GRH
                } else {
                    Lrh::NEXT_BTH
                }),
            dlid: self.dlid.0.into(),
            length: LrhLength::new().with_words((self.wire_size(body) / 4) as u16),
            slid: self.slid.0.into(),
        }
    }

    /// The bytes from the LRH through the ICRC of a packet with `body` bytes.
    pub fn wire_size(&self, body: usize) -> usize {
        size_of::<Lrh>() + self.global.map_or(0, |_| size_of::<Grh>()) + body + icrc::SIZE
    }

    /// Reads the route headers, and returns them with the LRH's length in bytes and all that follows.
    pub fn parse(mut bytes: &[u8]) -> Result<(Self, usize, &[u8]), Malformed> {
        let lrh: Lrh = take(&mut bytes)?;
        let global = match (lrh.control.version(), lrh.control.next_header()) {
            (0, Lrh::NEXT_BTH) => None,
            (0, Lrh::NEXT_GRH) => {
                let grh: Grh = take(&mut bytes)?;
                Some(GlobalRoute {
                    sgid: Gid(grh.sgid),
                    dgid: Gid(grh.dgid),
                    traffic_class: grh.flow.traffic_class(),
                    flow_label: grh.flow.flow_label(),
                    hop_limit: grh.hop_limit,
                })
            }
            _ => return Err(Malformed::Version),
        };
        let envelope = Self {
            dlid: Lid(lrh.dlid.get()),
            slid: Lid(lrh.slid.get()),
            service_level: ServiceLevel::new(lrh.control.service_level()),
            management: lrh.control.virtual_lane() == Lrh::MANAGEMENT_LANE,
            global,
        };
        Ok((envelope, usize::from(lrh.length.words()) * 4, bytes))
    }
}

/// A borrowed packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    pub envelope: Envelope,
    /// From the BTH through the padding: whole words, at most [`MAX_BODY`], and no CRC.
    pub body: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Checks that `body` has a length that a packet can have.
    pub fn new(envelope: Envelope, body: &'a [u8]) -> Result<Self, Malformed> {
        match body.len() {
            length if length < size_of::<Bth>() => Err(Malformed::Truncated),
            length if length > MAX_BODY || length % 4 != 0 => Err(Malformed::Length),
            _ => Ok(Self { envelope, body }),
        }
    }

    /// Reads an InfiniBand packet that starts with its LRH. Its CRCs may be there or not.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (envelope, length, rest) = Envelope::parse(bytes)?;
        let body = length
            .checked_sub(envelope.wire_size(0))
            .and_then(|body| rest.get(..body));
        Self::new(envelope, body.ok_or(Malformed::Truncated)?)
    }

    /// Appends the InfiniBand packet, from its LRH and without CRCs.
    pub fn emit(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.envelope.lrh(self.body.len()).as_bytes());
        if let Some(global) = &self.envelope.global {
            out.extend_from_slice(global.header(self.body.len()).as_bytes());
        }
        out.extend_from_slice(self.body);
    }

    pub fn to_owned(self) -> OwnedPacket {
        OwnedPacket {
            envelope: self.envelope,
            body: self.body.to_vec(),
        }
    }
}

/// A packet that owns its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwnedPacket {
    pub envelope: Envelope,
    pub body: Vec<u8>,
}

impl OwnedPacket {
    /// Reuses the packet for [`crate::Link::reserve`], and returns its body.
    pub fn reserve(&mut self, envelope: &Envelope, length: usize) -> &mut [u8] {
        self.envelope = *envelope;
        self.body.resize(length, 0);
        &mut self.body
    }

    pub fn as_packet(&self) -> Packet<'_> {
        Packet {
            envelope: self.envelope,
            body: &self.body,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn route_headers_survive_the_wire() {
        let global = GlobalRoute {
            sgid: Gid([1; 16]),
            dgid: Gid([2; 16]),
            traffic_class: 3,
            flow_label: 4,
            hop_limit: 5,
        };
        let envelope = Envelope {
            dlid: Lid(0x0102),
            slid: Lid(0x0304),
            service_level: ServiceLevel::new(7),
            management: true,
            global: Some(global),
        };
        let packet = Packet::new(envelope, &[9; 16]).unwrap();
        let mut bytes = Vec::new();
        packet.emit(&mut bytes);
        assert_eq!(
            bytes[..16],
            [
                0xf0, 0x73, 1, 2, 0, 17, 3, 4, 0x60, 0x30, 0, 4, 0, 20, 0x1b, 5
            ]
        );
        assert_eq!(Packet::parse(&bytes), Ok(packet));
        assert_eq!(
            Packet::parse(&bytes[..bytes.len() - 1]),
            Err(Malformed::Truncated)
        );
    }
}
