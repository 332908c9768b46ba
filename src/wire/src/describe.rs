//! A packet's headers on one line, with the fields of the hfi1 driver's `input_ibhdr` trace.

use std::fmt;

use crate::mad::Summary;
use crate::transport::take;
use crate::{Bth, Envelope, Headers, Lrh, Malformed, Packet, Qpn, Syndrome};

/// Displays the headers of a packet, as far as they can be read, and a whole MAD behind them.
#[derive(Clone, Copy, Debug)]
pub struct Described<'a> {
    lrh: Option<Lrh>,
    envelope: Result<Envelope, Malformed>,
    body: &'a [u8],
}

impl<'a> Described<'a> {
    /// Describes bytes that start with an LRH. The payload need not be there.
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        let parsed = Envelope::parse(bytes);
        Self {
            lrh: take(&mut &*bytes).ok(),
            envelope: parsed.map(|(envelope, ..)| envelope),
            body: parsed.map_or(&[], |(.., body)| body),
        }
    }
}

impl<'a> Packet<'a> {
    pub fn describe(&self) -> Described<'a> {
        Described {
            lrh: Some(self.envelope.lrh(self.body.len())),
            envelope: Ok(self.envelope),
            body: self.body,
        }
    }
}

fn write_lrh(f: &mut fmt::Formatter<'_>, lrh: &Lrh) -> fmt::Result {
    let next = lrh.control.next_header();
    let next_name = match next {
        Lrh::NEXT_BTH => "LRH_BTH",
        Lrh::NEXT_GRH => "LRH_GRH",
        _ => "RAW",
    };
    write!(
        f,
        "len:{} sc:{} dlid:{:#06x} slid:{:#06x} lnh:{next},{next_name} lver:{} sl:{} ",
        lrh.length.words(),
        lrh.control.virtual_lane(),
        lrh.dlid.get(),
        lrh.slid.get(),
        lrh.control.version(),
        lrh.control.service_level(),
    )
}

fn write_bth(f: &mut fmt::Formatter<'_>, bth: &Bth) -> fmt::Result {
    let congestion = bth.destination.tag();
    write!(
        f,
        "op:{:#04x},{} se:{} m:{} pad:{} tver:{} pkey:{} f:{} b:{} qpn:{} a:{} psn:{:#010x}",
        bth.opcode,
        bth.opcode(),
        u8::from(bth.flags.solicited()),
        u8::from(bth.flags.migrated()),
        bth.flags.pad(),
        bth.flags.version(),
        bth.pkey(),
        congestion >> 7,
        congestion >> 6 & 1,
        bth.qpn(),
        u8::from(bth.sequence.ack_request()),
        bth.psn().get(),
    )
}

fn write_extensions(f: &mut fmt::Formatter<'_>, headers: &Headers) -> fmt::Result {
    write!(f, " hlen:{}", headers.size() - size_of::<Bth>())?;
    if let Some(deth) = headers.deth {
        write!(f, " deth qkey:{} sqpn:{}", deth.qkey(), deth.source.qpn())?;
    }
    if let Some(reth) = headers.reth {
        let (address, rkey, length) = (reth.address.get(), reth.rkey(), reth.length.get());
        write!(
            f,
            " reth vaddr:{address:#018x} rkey:{rkey} dlen:{length:#010x}"
        )?;
    }
    if let Some(atomic) = headers.atomic {
        let (address, rkey) = (atomic.address.get(), atomic.rkey());
        let (swap, compare) = (atomic.swap_or_add.get(), atomic.compare.get());
        write!(
            f,
            " vaddr:{address:#x} rkey:{rkey} sdata:{swap:x} cdata:{compare:x}"
        )?;
    }
    if let Some(aeth) = headers.aeth {
        let kind = match aeth.syndrome() {
            Syndrome::Ack { .. } => "ACK",
            Syndrome::ReceiverNotReady { .. } => "RNRNAK",
            Syndrome::Nak(_) => "NAK",
            Syndrome::Reserved => "RESERVED",
        };
        let (syndrome, msn) = (aeth.0.tag(), aeth.msn());
        write!(f, " aeth syn:{syndrome:#04x} {kind} msn:{msn:#010x}")?;
    }
    if let Some(original) = headers.original {
        write!(f, " origdata:{:x}", original.get())?;
    }
    if let Some(immediate) = headers.immediate {
        write!(f, " imm:{}", immediate.get())?;
    }
    if let Some(key) = headers.invalidate {
        write!(f, " ieth rkey:{:#010x}", key.get())?;
    }
    Ok(())
}

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(lrh) = &self.lrh {
            write_lrh(f, lrh)?;
        }
        if let Some(global) = self.envelope.ok().and_then(|envelope| envelope.global) {
            write!(f, "sgid:{} dgid:{} ", global.sgid, global.dgid)?;
        }
        match self.envelope.and_then(|_| Headers::parse_prefix(self.body)) {
            Ok((headers, payload)) => {
                write_bth(f, &headers.bth)?;
                write_extensions(f, &headers)?;
                match payload.first_chunk() {
                    Some(mad) if headers.deth.is_some() && headers.bth.qpn() <= Qpn::GSI => {
                        write!(f, " {}", Summary(mad))
                    }
                    _ => Ok(()),
                }
            }
            Err(malformed) => write!(f, "({malformed})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACK: [u8; 24] = [
        0, 2, 0, 1, 0, 7, 0, 2, 0x11, 0, 0xff, 0xff, 0, 0, 0, 2, 0, 0, 0, 5, 0x1f, 0, 0, 1,
    ];

    #[test]
    fn an_acknowledgement_reads_like_the_kernels_trace() {
        let wanted = "len:7 sc:0 dlid:0x0001 slid:0x0002 lnh:2,LRH_BTH lver:0 sl:0 \
                      op:0x11,RC_ACKNOWLEDGE se:0 m:0 pad:0 tver:0 pkey:0xffff f:0 b:0 qpn:0x000002 \
                      a:0 psn:0x00000005 hlen:4 aeth syn:0x1f ACK msn:0x00000001";
        assert_eq!(Described::from_bytes(&ACK).to_string(), wanted);
        assert_eq!(Packet::parse(&ACK).unwrap().describe().to_string(), wanted);
    }

    #[test]
    fn a_management_datagram_is_summarised() {
        use crate::mad::{Datagram, Method, Smp, SmpAttribute};
        let smp = Smp::new(Method::Get, SmpAttribute::NodeInfo, 1).to_bytes();
        let packet = Datagram::new(crate::Lid(1), crate::Lid(2), smp).to_packet();
        let line = packet.as_packet().describe().to_string();
        assert!(
            line.ends_with("sqpn:0x000000 SMP Get(NodeInfo) tid:0x1 mod:0x0"),
            "{line}"
        );
    }

    #[test]
    fn cut_headers_say_so() {
        for cut in 0..ACK.len() {
            let line = Described::from_bytes(&ACK[..cut]).to_string();
            assert!(line.ends_with("shorter than its headers say)"), "{line}");
        }
    }
}
