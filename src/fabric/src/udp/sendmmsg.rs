//! Several runs in one system call. No library's `sendmmsg` lets each have its own `UDP_SEGMENT`.
#![expect(unsafe_code, reason = "this is the binding of a system call")]

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd};
use std::{array, mem, ptr};

use nix::libc;
use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use super::batch::{MAX_RUNS, Run};

/// The control message that gives the size of a run's datagrams.
#[repr(C)]
struct SegmentSize {
    header: libc::cmsghdr,
    size: u16,
}

impl SegmentSize {
    fn new(size: usize) -> Self {
        // SAFETY: the header holds only integers.
        let mut header: libc::cmsghdr = unsafe { mem::zeroed() };
        header.cmsg_len = (mem::offset_of!(Self, size) + size_of::<u16>()) as _;
        (header.cmsg_level, header.cmsg_type) = (libc::SOL_UDP, libc::UDP_SEGMENT);
        let size = size as u16;
        Self { header, size }
    }
}

/// Sends runs until one fails, and returns how many went.
pub fn send(socket: &impl AsFd, runs: &[Run], buffer: &[u8]) -> usize {
    let parts: [_; MAX_RUNS] = array::from_fn(|index| {
        let run = runs.get(index)?;
        let peer = SockaddrStorage::from(run.flow.destination);
        let size = (run.count > 1).then(|| SegmentSize::new(run.segment));
        Some((peer, IoSlice::new(run.bytes(buffer)), size))
    });
    // SAFETY: they hold only integers and raw pointers.
    let mut messages: [libc::mmsghdr; MAX_RUNS] = unsafe { mem::zeroed() };
    for (message, (peer, bytes, size)) in messages.iter_mut().zip(parts.iter().flatten()) {
        let header = &mut message.msg_hdr;
        (header.msg_name, header.msg_namelen) = (peer.as_ptr().cast_mut().cast(), peer.len());
        (header.msg_iov, header.msg_iovlen) = (ptr::from_ref(bytes).cast_mut().cast(), 1);
        if let Some(size) = size {
            header.msg_control = ptr::from_ref(size).cast_mut().cast();
            header.msg_controllen = size_of_val(size) as _;
        }
    }
    let (socket, count) = (socket.as_fd().as_raw_fd(), runs.len().min(MAX_RUNS));
    // SAFETY: the first `count` messages point into `parts` and `buffer`, which outlive the call and
    // are only read. An `IoSlice` is laid out as an `iovec`.
    let sent = unsafe { libc::sendmmsg(socket, messages.as_mut_ptr(), count as _, 0) };
    sent.try_into().unwrap_or(0)
}
