//! A command's input mailbox in words, for the trace.

use std::fmt::Display;

use softhca_pci::GuestMemory;
use softhca_wire::Gid;
use softhca_wire::mad::Summary;
use zerocopy::{FromBytes, IntoBytes};

use super::{Command, Opcode, cq, eq, icm, lifecycle, multicast, qp, regions, srq};

/// The chunks of a mapping command that are spelled out.
const SHOWN_CHUNKS: usize = 4;

impl Command {
    fn show<T: FromBytes + IntoBytes + Display>(&self, memory: &GuestMemory) -> Option<String> {
        self.mailbox::<T>(memory)
            .ok()
            .map(|mailbox| mailbox.to_string())
    }

    /// Nothing, if the command has no mailbox that says more than its modifier, or it cannot be read.
    pub fn describe_mailbox(&self, memory: &GuestMemory) -> Option<String> {
        use Opcode::*;
        match self.opcode()? {
            InitHca => self.show::<lifecycle::InitHca>(memory),
            Sw2HwMpt => self.show::<regions::RegionContext>(memory),
            Sw2HwEq => self.show::<eq::EqContext>(memory),
            Sw2HwCq | ResizeCq => self.show::<cq::CqContext>(memory),
            Sw2HwSrq => self.show::<srq::SrqContext>(memory),
            WriteMgm => self.show::<multicast::Group>(memory),
            MgidHash => self.mailbox(memory).ok().map(|gid| Gid(gid).to_string()),
            MadIfc => self
                .mailbox(memory)
                .ok()
                .map(|mad| Summary(&mad).to_string()),
            ResetToInit | InitToInit | InitToRtr | RtrToRts | RtsToRts | SqErrToRts | RtsToSqd
            | SqdToSqd | SqdToRts => self.show::<qp::QpMailbox>(memory),
            MapFa | MapIcm | MapIcmAux => {
                let chunks = icm::chunks(memory, self).ok()?;
                let shown: Vec<_> = chunks
                    .iter()
                    .take(SHOWN_CHUNKS)
                    .map(ToString::to_string)
                    .collect();
                Some(format!(
                    "{}{}",
                    shown.join(" "),
                    if chunks.len() > SHOWN_CHUNKS {
                        " ..."
                    } else {
                        ""
                    }
                ))
            }
            _ => None,
        }
    }
}
