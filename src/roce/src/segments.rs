//! Moving bytes between a packet and a gather or scatter list.

use std::ops::Range;

use crate::{Access, Fault, Location, Memory, Segment};

pub fn total_length(segments: &[Segment]) -> u64 {
    segments
        .iter()
        .map(|segment| u64::from(segment.length))
        .sum()
}

/// Checks every segment that is not empty.
pub fn check(memory: &dyn Memory, segments: &[Segment], access: Access) -> Result<(), Fault> {
    let mut filled = segments.iter().filter(|segment| segment.length > 0);
    filled.try_for_each(|segment| memory.check(segment.start, segment.length, access))
}

/// Visits the pieces that hold `length` bytes from `offset` of the list, with each one's share of those bytes.
#[inline]
fn for_each_piece(
    segments: &[Segment],
    mut offset: u32,
    length: usize,
    mut visit: impl FnMut(Location, Range<usize>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut done = 0;
    for segment in segments {
        if done == length {
            break;
        }
        if offset >= segment.length {
            offset -= segment.length;
            continue;
        }
        let size = (length - done).min((segment.length - offset) as usize);
        visit(segment.start.offset(offset), done..done + size)?;
        (done, offset) = (done + size, 0);
    }
    if done == length { Ok(()) } else { Err(Fault) }
}

#[inline]
pub fn gather(
    memory: &dyn Memory,
    segments: &[Segment],
    offset: u32,
    data: &mut [u8],
) -> Result<(), Fault> {
    for_each_piece(segments, offset, data.len(), |start, part| {
        memory.read(start, Access::empty(), &mut data[part])
    })
}

#[inline]
pub fn scatter(
    memory: &dyn Memory,
    segments: &[Segment],
    offset: u32,
    data: &[u8],
) -> Result<(), Fault> {
    for_each_piece(segments, offset, data.len(), |start, part| {
        memory.write(start, Access::LOCAL_WRITE, &data[part])
    })
}
