//! Gives messages their buffers, and works out what they must leave in both ends' memory.
//!
//! Memory starts as seeded noise, which serves as payload inside the buffers and as guard bytes
//! between them. Nothing here touches a card.

use std::ops::Range;

use fastrand::Rng;

use crate::message::{Fate, Message};
use crate::session::{Both, Side};
use crate::verbs::{Operation, PAGE, Transport};

/// Offsets into an end's memory.
pub type Span = Range<usize>;

/// The fewest guard bytes on each side of a buffer.
const GUARD: usize = 16;

/// A message with its buffers and operands.
pub struct Planned {
    pub message: Message,
    pub local: Vec<Span>,
    /// The target of a write, read or atomic.
    pub remote: Span,
    pub receive: Vec<Span>,
    pub immediate: u32,
    pub compare_or_add: u64,
    pub swap: u64,
}

/// Hands out buffers at awkward offsets.
struct Allocator<'a> {
    rng: &'a mut Rng,
    used: Both<usize>,
}

impl Allocator<'_> {
    fn take(&mut self, side: Side, length: usize, alignment: usize) -> Span {
        let earliest = self.used[side] + GUARD;
        let start = match self.rng.u8(..16) {
            0 => earliest.next_multiple_of(PAGE),
            1 => (earliest + length).next_multiple_of(PAGE) - length,
            2 | 3 if length > 1 => {
                let before_boundary = self.rng.usize(1..length.min(PAGE));
                (earliest + before_boundary).next_multiple_of(PAGE) - before_boundary
            }
            _ => earliest + self.rng.usize(..64),
        };
        let start = start.next_multiple_of(alignment);
        self.used[side] = start + length;
        start..start + length
    }

    fn take_each(&mut self, side: Side, lengths: &[usize], alignment: usize) -> Vec<Span> {
        let mut spans: Vec<Span> = Vec::new();
        // Backwards, so that a card which runs on from one entry does not land in the next.
        spans.extend(
            lengths
                .iter()
                .rev()
                .map(|&length| self.take(side, length, alignment)),
        );
        spans.reverse();
        spans
    }

    fn place(&mut self, message: Message, earlier: &[Planned], transport: Transport) -> Planned {
        let (operation, length, to) = (message.operation, message.length(), message.from.other());
        let alignment = if operation.is_atomic() {
            size_of::<u64>()
        } else {
            1
        };
        let local = match message.local_of {
            Some(index) => earlier[index].local.clone(),
            None => self.take_each(message.from, &message.local, alignment),
        };
        let remote = match message.remote_of {
            Some(index) => earlier[index].remote.clone(),
            None if operation.is_send() => 0..0,
            None => self.take(to, length, alignment),
        };
        // A receive may be longer than its message, and a write's receive holds no data at all.
        let spare = if self.rng.bool() {
            0
        } else {
            self.rng.usize(..100)
        };
        let fitting = spare
            + if operation.is_send() {
                transport.receive_header() + length
            } else {
                0
            };
        let receive = match &message.receive {
            Some(lengths) => self.take_each(to, lengths, 1),
            None if message.has_receive() && fitting > 0 => vec![self.take(to, fitting, 1)],
            None => vec![],
        };
        Planned {
            message,
            local,
            remote,
            receive,
            immediate: self.rng.u32(..),
            compare_or_add: self.rng.u64(..),
            swap: self.rng.u64(..),
        }
    }
}

/// Places `messages`, and makes each image fresh noise that covers its end's buffers.
pub fn place(
    rng: &mut Rng,
    messages: Vec<Message>,
    transport: Transport,
    images: &mut Both<Vec<u8>>,
) -> Vec<Planned> {
    let mut allocator = Allocator {
        rng,
        used: Both::default(),
    };
    let mut plan = Vec::with_capacity(messages.len());
    for message in messages {
        plan.push(allocator.place(message, &plan, transport));
    }
    for (image, used) in images.0.iter_mut().zip(allocator.used.0) {
        image.resize((used + PAGE).next_multiple_of(size_of::<u64>()), 0);
        rng.fill(image);
    }
    plan
}

/// The part of `spans`, taken as one run of bytes, that `part` selects.
pub fn select(spans: &[Span], part: Range<usize>) -> impl Iterator<Item = Span> {
    let mut passed = 0;
    spans.iter().filter_map(move |span| {
        let [start, end] =
            [part.start, part.end].map(|at| at.saturating_sub(passed).min(span.len()));
        passed += span.len();
        (start < end).then(|| span.start + start..span.start + end)
    })
}

/// Copies the bytes of `from` to `to`, after the first `skip` bytes of it.
fn copy(source: &[u8], from: &[Span], target: &mut [u8], to: &[Span], mut skip: usize) {
    for span in from {
        let mut bytes = &source[span.clone()];
        for piece in select(to, skip..skip + span.len()) {
            let (now, later) = bytes.split_at(piece.len());
            target[piece].copy_from_slice(now);
            bytes = later;
        }
        skip += span.len();
    }
}

impl Planned {
    /// Does to the images what the cards must do to memory.
    pub fn apply(&mut self, transport: Transport, images: &mut Both<Vec<u8>>) {
        if self.message.fate != Fate::Delivered {
            return;
        }
        let [mut near, mut far] = images.0.each_mut();
        if self.message.from == Side::Responder {
            (near, far) = (far, near);
        }
        let (operation, remote) = (self.message.operation, std::slice::from_ref(&self.remote));
        if operation.is_send() {
            copy(
                near,
                &self.local,
                far,
                &self.receive,
                transport.receive_header(),
            );
        } else if operation.fetches() {
            copy(far, remote, near, &self.local, 0);
        } else {
            copy(near, &self.local, far, remote, 0);
        }
        if operation.is_atomic() {
            let word = far[self.remote.clone()]
                .first_chunk_mut()
                .expect("eight bytes");
            *word = self.atomic_result(u64::from_ne_bytes(*word)).to_ne_bytes();
        }
    }

    fn atomic_result(&mut self, old: u64) -> u64 {
        if self.message.operation == Operation::FetchAdd {
            return old.wrapping_add(self.compare_or_add);
        }
        // Half of the comparisons match, and the others miss by a single bit.
        let chance = self.compare_or_add;
        self.compare_or_add = old ^ 1_u64.checked_shl(chance as u32 % 128).unwrap_or(0);
        if self.compare_or_add == old {
            self.swap
        } else {
            old
        }
    }

    /// This message's buffers in `side`'s memory.
    pub fn spans(&self, side: Side) -> Vec<&Span> {
        if side == self.message.from {
            self.local.iter().collect()
        } else {
            self.receive.iter().chain([&self.remote]).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::split;

    fn bytes(image: &[u8], spans: &[Span]) -> Vec<u8> {
        spans
            .iter()
            .flat_map(|span| &image[span.clone()])
            .copied()
            .collect()
    }

    #[test]
    fn a_datagram_lands_after_its_header_and_changes_nothing_else() {
        for seed in 0..200 {
            let mut rng = Rng::with_seed(seed);
            let length = rng.usize(..3000);
            let message = Message {
                local: split(&mut rng, length, 4, true),
                receive: Some(split(&mut rng, length + 50, 5, true)),
                ..Message::new(Operation::Send, length)
            };
            let mut images = Both::default();
            let mut planned = place(&mut rng, vec![message], Transport::Ud, &mut images).remove(0);
            let mut wanted = images.clone();
            let payload = bytes(&images[Side::Requester], &planned.local);
            for (at, byte) in planned
                .receive
                .iter()
                .cloned()
                .flatten()
                .skip(40)
                .zip(payload)
            {
                wanted[Side::Responder][at] = byte;
            }
            planned.apply(Transport::Ud, &mut images);
            assert!(images.0 == wanted.0, "seed {seed}");
        }
    }

    #[test]
    fn buffers_keep_their_guards_and_some_cross_pages() {
        let messages = (1..200)
            .map(|length| Message::new(Operation::Write, length))
            .collect();
        let plan = place(
            &mut Rng::with_seed(0),
            messages,
            Transport::Rc,
            &mut Both::default(),
        );
        assert!(
            plan.windows(2)
                .all(|pair| pair[0].remote.end + GUARD <= pair[1].remote.start)
        );
        let crosses = |span: &Span| span.start / PAGE != (span.end - 1) / PAGE;
        assert!(
            plan.iter()
                .filter(|planned| crosses(&planned.remote))
                .count()
                > 10
        );
    }
}
