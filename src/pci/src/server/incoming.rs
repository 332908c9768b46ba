//! A client's messages, read many to a system call.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::message::{LONGEST_MESSAGE, Malformed, Message};

/// The most bytes that one read takes: some 400 doorbells.
const BATCH: usize = 16 << 10;
/// The most descriptors that QEMU sends with a message.
pub const MAX_DESCRIPTORS: usize = 16;

pub struct Incoming {
    buffer: Box<[u8]>,
    /// The part of the buffer that holds messages yet to be taken.
    start: usize,
    end: usize,
    /// A read stops at the first send that carries descriptors, so they are for the message that
    /// holds the byte before `descriptors_end`.
    descriptors: Vec<OwnedFd>,
    descriptors_end: usize,
}

impl Incoming {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; LONGEST_MESSAGE + BATCH].into(),
            start: 0,
            end: 0,
            descriptors: Vec::new(),
            descriptors_end: 0,
        }
    }

    /// Waits for more bytes, once every whole message has been taken. Returns false at their end.
    pub fn fill(&mut self, socket: impl AsFd) -> io::Result<bool> {
        let taken = std::mem::take(&mut self.start);
        if taken > 0 {
            self.buffer.copy_within(taken..self.end, 0);
        }
        self.end -= taken;
        self.descriptors_end = self.descriptors_end.saturating_sub(taken);

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        // Reading past the end of a message that awaits its descriptors could bring the next one's.
        let most = if self.descriptors.is_empty() {
            BATCH
        } else {
            1
        };
        let room = &mut [IoSliceMut::new(&mut self.buffer[self.end..][..most])];
        let flags = RecvFlags::CMSG_CLOEXEC;
        let length = retry_on_intr(|| recvmsg(&socket, room, &mut ancillary, flags))?.bytes;
        self.end += length;
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                (self.descriptors, self.descriptors_end) = (descriptors.collect(), self.end);
            }
        }
        Ok(length > 0)
    }

    /// The next whole message, and its descriptors.
    #[inline]
    pub fn take(&mut self) -> Result<Option<(Message<'_>, Vec<OwnedFd>)>, Malformed> {
        let Some(message) = Message::parse(&self.buffer[self.start..self.end])? else {
            return Ok(None);
        };
        self.start += message.header.size as usize;
        let descriptors = match self.start >= self.descriptors_end {
            true => std::mem::take(&mut self.descriptors),
            false => Vec::new(),
        };
        Ok(Some((message, descriptors)))
    }
}
