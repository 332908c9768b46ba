//! Completion queues and shared receive queues.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::abi::{self, Completion, Segment};
use super::device::{Device, Domain};
use super::library::{created, destroyed, done, readable};
use super::types::ObjectId;

struct Channel {
    raw: *mut abi::Channel,
    device: Rc<Device>,
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its one queue is gone.
        destroyed(
            unsafe { (self.device.library.ibv_destroy_comp_channel)(self.raw) },
            "a channel",
        );
    }
}

/// A completion queue, with a channel of its own for its events.
pub struct CompletionQueue {
    pub(super) raw: *mut abi::Cq,
    channel: Channel,
}

impl CompletionQueue {
    pub fn new(device: &Rc<Device>, capacity: usize) -> Result<Rc<Self>> {
        let library = &device.library;
        // SAFETY: the context is open.
        let raw = created(
            unsafe { (library.ibv_create_comp_channel)(device.raw) },
            "a channel",
        )?;
        let channel = Channel {
            raw,
            device: device.clone(),
        };
        // SAFETY: the context is open, and the channel outlives the queue.
        let raw = unsafe { (library.ibv_create_cq)(device.raw, capacity as c_int, 0, raw, 0) };
        Ok(Rc::new(Self {
            raw: created(raw, "a CQ")?,
            channel,
        }))
    }

    fn device(&self) -> &Device {
        &self.channel.device
    }

    pub fn id(&self) -> ObjectId {
        ObjectId(self.raw.addr())
    }

    /// How many completions really fit, which may be more than were asked for.
    pub fn capacity(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { (*self.raw).capacity as usize }
    }

    pub fn resize(&self, capacity: usize) -> Result<()> {
        // SAFETY: the queue is alive.
        let code = unsafe { (self.device().library.ibv_resize_cq)(self.raw, capacity as c_int) };
        done(code, "resize the CQ")
    }

    pub fn poll(&self) -> Result<Option<Completion>> {
        let mut completion = Completion::default();
        // SAFETY: a live queue, and room for the one entry that we ask for.
        let count = unsafe { (self.device().context().poll_cq)(self.raw, 1, &mut completion) };
        ensure!(
            count >= 0,
            "the provider cannot make sense of a CQ entry ({count})"
        );
        Ok((count > 0).then_some(completion))
    }

    /// Asks for one event, at the next completion or at the next solicited one.
    pub fn arm(&self, solicited_only: bool) -> Result<()> {
        // SAFETY: the queue is alive.
        let code =
            unsafe { (self.device().context().req_notify_cq)(self.raw, solicited_only.into()) };
        done(code, "arm the CQ")
    }

    /// Takes one completion event, if it comes within `patience`.
    pub fn take_event(&self, patience: Duration) -> Result<bool> {
        let library = &self.device().library;
        let (mut queue, mut user_context) = (null_mut(), 0);
        // SAFETY: the channel is alive and serves only this queue; the outputs are locals.
        unsafe {
            if !readable((*self.channel.raw).fd, patience) {
                return Ok(false);
            }
            let code = (library.ibv_get_cq_event)(self.channel.raw, &mut queue, &mut user_context);
            done(code, "read a completion event")?;
            (library.ibv_ack_cq_events)(queue, 1);
        }
        Ok(true)
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held references to us, and its events are all acknowledged.
        destroyed(
            unsafe { (self.device().library.ibv_destroy_cq)(self.raw) },
            "a CQ",
        );
    }
}

/// A buffer for one incoming message.
#[derive(Clone, Copy)]
pub struct ReceiveRequest<'a> {
    pub id: u64,
    pub segments: &'a [Segment],
}

/// Links `list` through the member that `next` picks, and posts it in one call.
///
/// # Safety
/// `queue` must be alive and suit `post`, and the pointers within the requests must be valid.
pub(super) unsafe fn post_list<Queue, Wr>(
    post: abi::Post<Queue, Wr>,
    queue: *mut Queue,
    mut list: Vec<Wr>,
    next: fn(&mut Wr) -> &mut *mut Wr,
) -> Result<()> {
    if list.is_empty() {
        return Ok(());
    }
    let first = list.as_mut_ptr();
    // SAFETY: every index is within the list, which outlives the call; the caller answers for
    // the rest.
    unsafe {
        for index in 1..list.len() {
            *next(&mut *first.add(index - 1)) = first.add(index);
        }
        done(post(queue, first, &mut null_mut()), "post")
    }
}

/// # Safety
/// `queue` must be alive and suit `post`.
pub(super) unsafe fn post_receives<Queue>(
    post: abi::Post<Queue, abi::RecvWr>,
    queue: *mut Queue,
    requests: &[ReceiveRequest],
) -> Result<()> {
    let list = requests.iter().map(|request| abi::RecvWr {
        id: request.id,
        next: null_mut(),
        segments: request.segments.as_ptr(),
        segment_count: request.segments.len() as c_int,
    });
    // SAFETY: the scatter lists are borrowed throughout, and the card writes only to regions.
    unsafe { post_list(post, queue, list.collect(), |request| &mut request.next) }
}

/// A shared receive queue.
pub struct SharedQueue {
    pub(super) raw: *mut abi::Opaque,
    domain: Rc<Domain>,
}

impl SharedQueue {
    pub fn new(domain: &Rc<Domain>, depth: u32, segments: u32) -> Result<Rc<Self>> {
        let attributes = abi::SrqAttributes {
            depth,
            segments,
            limit: 0,
        };
        let mut init = abi::SrqInit {
            user_context: 0,
            attributes,
        };
        // SAFETY: a live domain and a local.
        let raw = unsafe { (domain.library().ibv_create_srq)(domain.raw, &mut init) };
        Ok(Rc::new(Self {
            raw: created(raw, "an SRQ")?,
            domain: domain.clone(),
        }))
    }

    pub fn id(&self) -> ObjectId {
        ObjectId(self.raw.addr())
    }

    pub fn post(&self, requests: &[ReceiveRequest]) -> Result<()> {
        // SAFETY: the queue is alive, and this is its device's function.
        unsafe {
            post_receives(
                self.domain.device.context().post_srq_recv,
                self.raw,
                requests,
            )
        }
    }

    /// Asks for one event, when fewer than `limit` receives remain.
    pub fn set_limit(&self, limit: u32) -> Result<()> {
        const ONLY_THE_LIMIT: c_int = 2;
        let mut attributes = abi::SrqAttributes {
            limit,
            ..Default::default()
        };
        // SAFETY: a live queue and a local.
        let code = unsafe {
            (self.domain.library().ibv_modify_srq)(self.raw, &mut attributes, ONLY_THE_LIMIT)
        };
        done(code, "set the SRQ's limit")
    }

    pub fn limit(&self) -> Result<u32> {
        let mut attributes = abi::SrqAttributes::default();
        // SAFETY: a live queue and a local.
        let code = unsafe { (self.domain.library().ibv_query_srq)(self.raw, &mut attributes) };
        done(code, "query the SRQ").map(|()| attributes.limit)
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held references to us, and so are gone.
        destroyed(
            unsafe { (self.domain.library().ibv_destroy_srq)(self.raw) },
            "an SRQ",
        );
    }
}
