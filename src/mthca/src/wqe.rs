//! Work queue entries: their layouts, and their translation into the transport's requests.

use num_enum::{IntoPrimitive, TryFromPrimitive};
use softhca_firmware::mthca::limits::{LOG_MAX_STRIDE, PORT};
use softhca_firmware::mthca::{AddressVector, Batch, Domain, Ring, SendQueue, Shape};
use softhca_roce::{
    Access, Destination, Location, Memory, Segment, Segments, SendRequest, Status, Verb, WorkId,
};
use softhca_subnet::PortAgent;
use softhca_wire::{
    Envelope, Headers, MemoryKey, Qkey, Service, Tagged24, big_endian_bits, icrc, layout,
};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros};

use crate::port;

/// Sizes and segments come in these units.
const UNIT: usize = 16;
const MAX_STRIDE: usize = 1 << LOG_MAX_STRIDE;
/// The key that ends a scatter list.
const END_OF_LIST: MemoryKey = MemoryKey(0x100);
/// The longest headers of a raw WQE: LRH, GRH, BTH, DETH and an immediate.
const MAX_RAW_HEADERS: usize = 72;

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoPrimitive, TryFromPrimitive)]
#[repr(u8)]
pub enum SendOpcode {
    Nop = 0x00,
    Write = 0x08,
    WriteWithImmediate = 0x09,
    Send = 0x0a,
    SendWithImmediate = 0x0b,
    Read = 0x10,
    CompareSwap = 0x11,
    FetchAdd = 0x12,
}

impl From<&Verb> for SendOpcode {
    fn from(verb: &Verb) -> Self {
        match (verb, verb.immediate()) {
            (Verb::Send { .. } | Verb::Datagram { .. }, None) => Self::Send,
            (Verb::Send { .. } | Verb::Datagram { .. }, Some(_)) => Self::SendWithImmediate,
            (Verb::Write { .. }, None) => Self::Write,
            (Verb::Write { .. }, Some(_)) => Self::WriteWithImmediate,
            (Verb::Read { .. }, _) => Self::Read,
            (Verb::CompareSwap { .. }, _) => Self::CompareSwap,
            (Verb::FetchAdd { .. }, _) => Self::FetchAdd,
            (Verb::Nothing | Verb::Invalid(_), _) => Self::Nop,
        }
    }
}

big_endian_bits! { u64 as U64;
    /// Describes the next WQE.
    struct Link {
        #[bits(26)]
        address_in_64_bytes: u32,
        __: bool,
        #[bits(5)]
        opcode: u8,
        #[bits(25)]
        __: u32,
        fenced: bool,
        #[bits(6)]
        size: u8,
    }
}

big_endian_bits! { u32 as U32;
    struct Flags {
        #[bits(14)]
        __: u16,
        /// In a raw WQE: the packet goes on VL15.
        management: bool,
        /// In a raw WQE: the source LID is whole, not just path bits.
        keep_source: bool,
        #[bits(12)]
        __: u16,
        signalled: bool,
        __: bool,
        solicited: bool,
        __: bool,
    }

    struct ByteCount {
        /// The bytes follow this word, in place of a key and an address.
        inline: bool,
        #[bits(31)]
        bytes: u32,
    }
}

layout! {
    struct Head {
        link: Link,
        flags: Flags,
        immediate: U32,
    }

    struct RemoteSegment {
        address: U64,
        key: U32,
        _0x0c: U32,
    }

    struct AtomicSegment {
        swap_or_add: U64,
        compare: U64,
    }

    struct DatagramSegment {
        vector: AddressVector,
        qpn: Tagged24,
        qkey: U32,
        _0x28: U64,
    }

    struct DataSegment {
        count: ByteCount,
        key: U32,
        address: U64,
    }
}

impl DataSegment {
    fn segment(&self) -> Segment {
        Segment {
            start: Location {
                key: MemoryKey(self.key.get()),
                address: self.address.get(),
            },
            length: self.count.bytes(),
        }
    }
}

/// A copy of a WQE, which the guest can change no more, and how far it has been read.
struct Reader<'a> {
    rest: &'a [u8],
    /// Where `rest` is in the queue's buffer.
    at: Location,
}

impl Reader<'_> {
    fn skip(&mut self, bytes: usize) -> Result<(), Status> {
        self.rest = self.rest.get(bytes..).ok_or(Status::LocalOperation)?;
        self.at = self.at.offset(bytes as u32);
        Ok(())
    }

    fn take<T: FromBytes>(&mut self) -> Result<T, Status> {
        let (value, _) = T::read_from_prefix(self.rest).map_err(|_| Status::LocalOperation)?;
        self.skip(size_of::<T>()).map(|()| value)
    }

    fn remote(&mut self) -> Result<Location, Status> {
        self.take().map(|remote: RemoteSegment| Location {
            key: MemoryKey(remote.key.get()),
            address: remote.address.get(),
        })
    }

    /// The rest as a gather list. Inline data stays in the WQE until it completes, so it is a segment like any other.
    fn gather_list(&mut self) -> Result<Segments, Status> {
        let mut segments = Segments::new();
        while let Ok((data, _)) = DataSegment::read_from_prefix(self.rest) {
            let mut segment = data.segment();
            let mut size = UNIT;
            if data.count.inline() {
                segment.start = self.at.offset(size_of::<ByteCount>() as u32);
                size = (size_of::<ByteCount>() + segment.length as usize).next_multiple_of(UNIT);
            }
            self.skip(size)?;
            segments.push(segment);
        }
        Ok(segments)
    }
}

/// What it takes to read a queue pair's send WQEs.
pub struct SendDecoder<'a> {
    pub queue: &'a SendQueue,
    pub service: Service,
    pub memory: &'a Domain<'a>,
    pub agent: &'a PortAgent,
}

impl SendDecoder<'_> {
    /// Takes the next request of a batch that is not empty.
    pub fn next(&self, batch: &mut Batch) -> SendRequest {
        let (at, shape) = (self.queue.ring.entry(batch.counter.into()), batch.shape);
        let size = usize::from(shape.size) * UNIT;
        let mut copy = [0; MAX_STRIDE];
        let copy = &mut copy[..size.clamp(UNIT, self.queue.ring.stride as usize)];
        let intact = self.memory.read(at, Access::empty(), copy).is_ok() && copy.len() == size;
        let mut reader = Reader { rest: copy, at };
        let head = reader.take().unwrap_or(Head::new_zeroed());
        let mut request = SendRequest {
            id: WorkId(at.address as u32),
            verb: Verb::Invalid(Status::LocalOperation),
            segments: Segments::new(),
            signalled: head.flags.signalled() || self.queue.signal_all,
            solicited: head.flags.solicited(),
            fenced: shape.fenced,
        };
        if intact && let Ok(opcode) = SendOpcode::try_from(shape.opcode) {
            request.verb = self
                .verb(opcode, &head, &mut reader, &mut request)
                .unwrap_or_else(Verb::Invalid);
        }
        let shape = Shape {
            opcode: head.link.opcode(),
            size: head.link.size(),
            fenced: head.link.fenced(),
        };
        *batch = Batch {
            counter: batch.counter.wrapping_add(1),
            shape,
            count: batch.count - 1,
        };
        request
    }

    fn verb(
        &self,
        opcode: SendOpcode,
        head: &Head,
        reader: &mut Reader<'_>,
        request: &mut SendRequest,
    ) -> Result<Verb, Status> {
        use SendOpcode::*;
        let immediate =
            matches!(opcode, SendWithImmediate | WriteWithImmediate).then(|| head.immediate.get());
        let verb = match (opcode, self.service) {
            (Nop, _) => return Ok(Verb::Nothing),
            (Send | SendWithImmediate, _) if self.queue.raw => {
                return self.raw(head.flags, reader, request);
            }
            (Send | SendWithImmediate, Service::Ud) => Verb::Datagram {
                immediate,
                to: self.destination(reader.take()?)?,
            },
            (Send | SendWithImmediate, _) => Verb::Send { immediate },
            (Write | WriteWithImmediate, Service::Rc | Service::Uc) => Verb::Write {
                immediate,
                to: reader.remote()?,
            },
            (Read, Service::Rc) => Verb::Read {
                from: reader.remote()?,
            },
            (CompareSwap | FetchAdd, Service::Rc) => {
                let (at, operands): (_, AtomicSegment) = (reader.remote()?, reader.take()?);
                match opcode {
                    FetchAdd => Verb::FetchAdd {
                        at,
                        add: operands.swap_or_add.get(),
                    },
                    _ => Verb::CompareSwap {
                        at,
                        compare: operands.compare.get(),
                        swap: operands.swap_or_add.get(),
                    },
                }
            }
            _ => return Err(Status::LocalOperation),
        };
        request.segments = reader.gather_list()?;
        Ok(verb)
    }

    fn destination(&self, segment: DatagramSegment) -> Result<Destination, Status> {
        if segment.vector.port.tag() != PORT || segment.vector.port.number() != self.queue.ring.pd.0
        {
            return Err(Status::LocalOperation);
        }
        let envelope = port::envelope(self.agent, &segment.vector.address());
        Ok(Destination {
            envelope,
            qpn: segment.qpn.qpn(),
            qkey: Qkey(segment.qkey.get()),
            pkey: None,
        })
    }

    /// A WQE of QP0 or QP1 gathers a whole packet: its headers first, and a place for the ICRC last.
    fn raw(
        &self,
        flags: Flags,
        reader: &mut Reader<'_>,
        request: &mut SendRequest,
    ) -> Result<Verb, Status> {
        let list = reader.gather_list()?;
        let [first, payload @ .., Segment { length: crc, .. }] = &list[..] else {
            return Err(Status::LocalOperation);
        };
        let mut bytes = [0; MAX_RAW_HEADERS];
        let bytes = bytes
            .get_mut(..first.length as usize)
            .filter(|_| *crc as usize == icrc::SIZE)
            .ok_or(Status::LocalOperation)?;
        self.memory
            .read(first.start, Access::empty(), bytes)
            .map_err(|_| Status::LocalProtection)?;
        let (mut envelope, _, rest) = Envelope::parse(bytes).map_err(|_| Status::LocalOperation)?;
        let Ok((
            Headers {
                bth,
                deth: Some(deth),
                immediate,
                ..
            },
            [],
        )) = Headers::parse_prefix(rest)
        else {
            return Err(Status::LocalOperation);
        };
        envelope.management = flags.management();
        if !flags.keep_source() {
            envelope.slid = port::source_lid(self.agent, envelope.slid.0 as u8);
        }
        request.segments = payload.into();
        request.solicited = bth.flags.solicited();
        let to = Destination {
            envelope,
            qpn: bth.qpn(),
            qkey: deth.qkey(),
            pkey: Some(bth.pkey()),
        };
        Ok(Verb::Datagram {
            immediate: immediate.map(Into::into),
            to,
        })
    }
}

/// A receive WQE's scatter list, and the index of the WQE that it links to.
///
/// The size in its predecessor is ignored, since the userspace provider understates it.
pub fn decode_receive(memory: &Domain<'_>, ring: &Ring, at: Location) -> (Segments, u32) {
    let mut copy = [0; MAX_STRIDE];
    let copy = &mut copy[..ring.stride as usize];
    let parts = memory
        .read(at, Access::empty(), copy)
        .ok()
        .and_then(|()| Head::read_from_prefix(copy).ok());
    let Some((head, list)) = parts else {
        // Whatever lands in a WQE that cannot be read fails with a protection error.
        return (
            Segments::from_slice(&[Segment {
                start: Location {
                    key: END_OF_LIST,
                    address: 0,
                },
                length: u32::MAX,
            }]),
            0,
        );
    };
    let list = <[DataSegment]>::ref_from_bytes(list)
        .unwrap_or_default()
        .iter()
        .map(DataSegment::segment);
    (
        list.take_while(|segment| segment.start.key != END_OF_LIST)
            .collect(),
        head.link.address_in_64_bytes() * 64 / ring.stride,
    )
}
