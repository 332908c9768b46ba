//! Queue pairs, and the requests that they send.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::rc::Rc;

use anyhow::Result;

use super::abi::{self, AddressVector, QpAttributes, QpCapacity, Segment};
use super::device::Domain;
use super::library::{created, destroyed, done};
use super::memory::Memory;
use super::queues::{CompletionQueue, ReceiveRequest, SharedQueue, post_list, post_receives};
use super::types::*;

/// The way to a port, for datagrams.
pub struct AddressHandle {
    raw: *mut abi::Opaque,
    domain: Rc<Domain>,
}

impl AddressHandle {
    pub fn new(domain: &Rc<Domain>, mut path: AddressVector) -> Result<Self> {
        // SAFETY: a live domain and a local.
        let raw = unsafe { (domain.library().ibv_create_ah)(domain.raw, &mut path) };
        Ok(Self {
            raw: created(raw, "an address handle")?,
            domain: domain.clone(),
        })
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and posting has copied what it needs.
        destroyed(
            unsafe { (self.domain.library().ibv_destroy_ah)(self.raw) },
            "an address handle",
        );
    }
}

/// Where a request goes, beyond what its queue pair says.
pub enum Target<'a> {
    Peer,
    Memory(Segment),
    Atomic {
        word: Segment,
        compare_or_add: u64,
        swap: u64,
    },
    Datagram {
        handle: &'a AddressHandle,
        qp: Qpn,
        qkey: QKey,
    },
}

pub struct SendRequest<'a> {
    pub id: u64,
    pub operation: Operation,
    pub flags: SendFlags,
    pub immediate: u32,
    pub segments: &'a [Segment],
    pub target: Target<'a>,
}

impl SendRequest<'_> {
    fn to_abi(&self) -> abi::SendWr {
        let mut target = abi::WrTarget { none: [0; 4] };
        match self.target {
            Target::Peer => {}
            Target::Memory(Segment { address, key, .. }) => {
                target.memory = abi::WrMemory { address, key }
            }
            Target::Atomic {
                word: Segment { address, key, .. },
                compare_or_add,
                swap,
            } => {
                target.atomic = abi::WrAtomic {
                    address,
                    compare_or_add,
                    swap,
                    key,
                };
            }
            Target::Datagram { handle, qp, qkey } => {
                target.datagram = abi::WrDatagram {
                    handle: handle.raw,
                    qp,
                    qkey,
                }
            }
        }
        abi::SendWr {
            id: self.id,
            next: null_mut(),
            segments: self.segments.as_ptr(),
            segment_count: self.segments.len() as c_int,
            operation: self.operation,
            flags: self.flags,
            immediate: self.immediate,
            target,
            other_transports: [0; 7],
        }
    }
}

pub struct QueuePair {
    pub number: Qpn,
    /// What was granted, which may differ from what was asked for.
    pub capacity: QpCapacity,
    pub send_cq: Rc<CompletionQueue>,
    pub receive_cq: Rc<CompletionQueue>,
    transport: Transport,
    raw: *mut abi::Qp,
    domain: Rc<Domain>,
    srq: Option<Rc<SharedQueue>>,
}

impl QueuePair {
    pub fn new(
        domain: &Rc<Domain>,
        transport: Transport,
        capacity: QpCapacity,
        [send_cq, receive_cq]: [Rc<CompletionQueue>; 2],
        srq: Option<Rc<SharedQueue>>,
    ) -> Result<Self> {
        let mut init = abi::QpInit {
            send_cq: send_cq.raw,
            receive_cq: receive_cq.raw,
            srq: srq.as_ref().map_or(null_mut(), |srq| srq.raw),
            capacity,
            transport: transport as u32,
            ..Default::default()
        };
        // SAFETY: we keep the domain and the queues alive as long as the queue pair.
        let raw = created(
            unsafe { (domain.library().ibv_create_qp)(domain.raw, &mut init) },
            "a QP",
        )?;
        Ok(Self {
            // SAFETY: it has just been created.
            number: unsafe { (*raw).number },
            capacity: init.capacity,
            send_cq,
            receive_cq,
            transport,
            raw,
            domain: domain.clone(),
            srq,
        })
    }

    pub fn id(&self) -> ObjectId {
        ObjectId(self.raw.addr())
    }

    /// Moves to `state`, setting the attributes that `mask` names.
    pub fn modify(&self, state: QpState, attributes: &QpAttributes, mask: QpMask) -> Result<()> {
        let mut attributes = QpAttributes {
            state: state as u32,
            ..*attributes
        };
        // SAFETY: a live queue pair and a local.
        let code = unsafe {
            (self.domain.library().ibv_modify_qp)(self.raw, &mut attributes, mask | QpMask::STATE)
        };
        done(code, &format!("move the QP to {state:?}"))
    }

    /// Makes a transition that takes no attributes.
    pub fn move_to(&self, state: QpState) -> Result<()> {
        self.modify(state, &QpAttributes::default(), QpMask::empty())
    }

    /// Asks the card for the state and every attribute.
    pub fn query(&self) -> Result<(QpState, QpAttributes)> {
        let (mut attributes, mut init) = Default::default();
        // SAFETY: a live queue pair and locals of the full size.
        let code = unsafe {
            (self.domain.library().ibv_query_qp)(
                self.raw,
                &mut attributes,
                QpMask::all(),
                &mut init,
            )
        };
        done(code, "query the QP")?;
        Ok((attributes.state.try_into()?, attributes))
    }

    pub fn post_receives(&self, requests: &[ReceiveRequest]) -> Result<()> {
        assert!(self.srq.is_none(), "this QP has no receive queue");
        // SAFETY: the queue pair is alive, and this is its device's function.
        unsafe { post_receives(self.domain.device.context().post_recv, self.raw, requests) }
    }

    /// Posts `requests` as one chain. Inline data must lie in `memory`.
    pub fn post_sends(&self, requests: &[SendRequest], memory: &Memory) -> Result<()> {
        for request in requests {
            let is_datagram = matches!(request.target, Target::Datagram { .. });
            assert_eq!(is_datagram, self.transport == Transport::Ud);
            if request.flags.contains(SendFlags::INLINE) {
                assert!(
                    request
                        .segments
                        .iter()
                        .all(|segment| memory.contains(segment))
                );
            }
        }
        let list = requests.iter().map(SendRequest::to_abi).collect();
        let post = self.domain.device.context().post_send;
        // SAFETY: the provider follows only the gather lists, the address handles of datagrams
        // and the addresses of inline data, all borrowed or checked above. The card reaches only
        // regions.
        unsafe { post_list(post, self.raw, list, |request| &mut request.next) }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the queue pair is ours, and its events are all acknowledged.
        destroyed(
            unsafe { (self.domain.library().ibv_destroy_qp)(self.raw) },
            "a QP",
        );
    }
}
