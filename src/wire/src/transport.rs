//! A packet's transport headers as one value, from the BTH to the payload.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Aeth, AtomicEth, Bth, Deth, Operation, Reth, Service};

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the packet is shorter than its headers say")]
    Truncated,
    #[error("the packet is not a whole number of words, or is longer than any MTU allows")]
    Length,
    #[error("a header has an unknown version or next header")]
    Version,
}

/// The bytes that fill a payload up to a whole word.
pub fn padding(payload: usize) -> usize {
    payload.wrapping_neg() % 4
}

/// The BTH and the extended headers that its opcode calls for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers {
    pub bth: Bth,
    pub deth: Option<Deth>,
    pub reth: Option<Reth>,
    pub atomic: Option<AtomicEth>,
    pub aeth: Option<Aeth>,
    /// The value that an atomic found.
    pub original: Option<U64>,
    pub immediate: Option<U32>,
    /// The key that a send invalidates.
    pub invalidate: Option<U32>,
}

#[inline]
pub(crate) fn take<T: FromBytes>(bytes: &mut &[u8]) -> Result<T, Malformed> {
    let (header, rest) = T::read_from_prefix(bytes).map_err(|_| Malformed::Truncated)?;
    *bytes = rest;
    Ok(header)
}

#[inline]
fn take_if<T: FromBytes>(present: bool, bytes: &mut &[u8]) -> Result<Option<T>, Malformed> {
    present.then(|| take(bytes)).transpose()
}

#[inline]
fn bytes_of<T: IntoBytes + Immutable>(header: &Option<T>) -> &[u8] {
    header.as_ref().map_or(&[], IntoBytes::as_bytes)
}

impl Headers {
    pub fn new(bth: Bth) -> Self {
        Self {
            bth,
            ..Self::default()
        }
    }

    /// Splits a packet's body into headers and payload, without the padding.
    /// An unknown opcode has no extended headers.
    #[inline]
    pub fn parse(body: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let (headers, rest) = Self::parse_prefix(body)?;
        let length = rest
            .len()
            .checked_sub(headers.bth.flags.pad().into())
            .ok_or(Malformed::Truncated)?;
        Ok((headers, &rest[..length]))
    }

    /// Reads the headers alone, and returns all that follows them.
    #[inline]
    pub fn parse_prefix(mut body: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let rest = &mut body;
        let mut headers = Self::new(take(rest)?);
        if headers.bth.flags.version() != 0 {
            return Err(Malformed::Version);
        }
        let opcode = headers.bth.opcode();
        if let Some(operation) = opcode.operation() {
            headers.deth = take_if(opcode.service() == Some(Service::Ud), rest)?;
            headers.reth = take_if(operation.has_reth(), rest)?;
            headers.atomic = take_if(operation.is_atomic(), rest)?;
            headers.aeth = take_if(operation.has_aeth(), rest)?;
            headers.original = take_if(operation == Operation::AtomicAcknowledge, rest)?;
            headers.immediate = take_if(operation.has_immediate(), rest)?;
            headers.invalidate = take_if(operation.has_invalidate(), rest)?;
        }
        Ok((headers, body))
    }

    #[inline]
    fn extensions(&self) -> [&[u8]; 7] {
        [
            bytes_of(&self.deth),
            bytes_of(&self.reth),
            bytes_of(&self.atomic),
            bytes_of(&self.aeth),
            bytes_of(&self.original),
            bytes_of(&self.immediate),
            bytes_of(&self.invalidate),
        ]
    }

    /// The bytes that the headers take, the BTH included.
    #[inline]
    pub fn size(&self) -> usize {
        size_of::<Bth>()
            + self
                .extensions()
                .iter()
                .map(|part| part.len())
                .sum::<usize>()
    }

    /// The length of a body with these headers and `payload` bytes, padded.
    #[inline]
    pub fn body_size(&self, payload: usize) -> usize {
        self.size() + payload + padding(payload)
    }

    /// Writes headers and padding into a body of [`Self::body_size`], and returns the payload's place.
    #[inline]
    pub fn emit<'a>(&self, body: &'a mut [u8], payload: usize) -> &'a mut [u8] {
        let mut bth = self.bth;
        bth.flags.set_pad(padding(payload) as u8);
        let (first, mut rest) = body.split_at_mut(size_of::<Bth>());
        first.copy_from_slice(bth.as_bytes());
        for part in self
            .extensions()
            .into_iter()
            .filter(|part| !part.is_empty())
        {
            let place;
            (place, rest) = rest.split_at_mut(part.len());
            place.copy_from_slice(part);
        }
        let (payload, pad) = rest.split_at_mut(payload);
        pad.fill(0);
        payload
    }

    /// A whole body with these headers.
    pub fn with_payload(&self, payload: &[u8]) -> Vec<u8> {
        let mut body = vec![0; self.body_size(payload.len())];
        self.emit(&mut body, payload.len()).copy_from_slice(payload);
        body
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Opcode, Pkey, Psn, Qpn};

    #[test]
    fn a_write_with_immediate_has_the_specified_bytes() {
        let opcode = Opcode::new(Service::Rc, Operation::RdmaWriteOnlyWithImmediate);
        let mut headers = Headers::new(Bth::new(
            opcode,
            Pkey::DEFAULT,
            Qpn::new(0x12_3456),
            Psn::new(0xab_cdef),
        ));
        headers.bth.sequence.set_ack_request(true);
        headers.reth = Some(Reth {
            address: 0x0102.into(),
            rkey: 3.into(),
            length: 1.into(),
        });
        headers.immediate = Some(4.into());
        let body = headers.with_payload(&[9]);
        let bth = [
            0x0b, 0x30, 0xff, 0xff, 0, 0x12, 0x34, 0x56, 0x80, 0xab, 0xcd, 0xef,
        ];
        let rest = [
            0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 3, 0, 0, 0, 1, 0, 0, 0, 4, 9, 0, 0, 0,
        ];
        assert_eq!(body, [&bth[..], &rest].concat());

        headers.bth.flags.set_pad(3);
        assert_eq!(Headers::parse(&body), Ok((headers, &[9][..])));
        for cut in 0..body.len() - 1 {
            assert_eq!(Headers::parse(&body[..cut]), Err(Malformed::Truncated));
        }
    }
}
