//! The structures that libibverbs 1.x shares with its callers.
//!
//! Those that the library allocates are declared only as far as the last member that we read.

use std::ffi::{c_int, c_void};

use super::types::*;

/// A structure that we only point to.
pub type Opaque = c_void;

/// `ibv_context`. Its table of operations is the only way to the data path.
#[repr(C)]
pub struct Context {
    _device: usize,
    _operations_0: [usize; 11],
    pub poll_cq: unsafe extern "C" fn(*mut Cq, c_int, *mut Completion) -> c_int,
    pub req_notify_cq: unsafe extern "C" fn(*mut Cq, c_int) -> c_int,
    _operations_13: [usize; 7],
    pub post_srq_recv: Post<Opaque, RecvWr>,
    _operations_21: [usize; 4],
    pub post_send: Post<Qp, SendWr>,
    pub post_recv: Post<Qp, RecvWr>,
    _operations_27: [usize; 5],
    _command_fd: c_int,
    pub async_fd: c_int,
}

/// Posts a list of work requests to a queue, and points out the first that it refuses.
pub type Post<Queue, Wr> = unsafe extern "C" fn(*mut Queue, *mut Wr, *mut *mut Wr) -> c_int;

/// `ibv_device_attr`.
#[derive(Default)]
#[repr(C)]
pub struct DeviceAttributes {
    _firmware_guids_and_sizes: [u64; 12],
    _identity: [u32; 3],
    _max_qp: u32,
    _max_qp_wr: u32,
    capabilities: u32,
    pub max_segments: u32,
    pub max_read_segments: u32,
    _cq_mr_and_pd_limits: [u32; 4],
    pub max_responder_depth: u32,
    _other_responder_limits: [u32; 2],
    pub max_initiator_depth: u32,
    _max_ee_initiator_depth: u32,
    pub atomics: u32,
    _rare_limits: [u32; 11],
    pub max_srq: u32,
    _rest: [u32; 4],
}

impl DeviceAttributes {
    pub fn migrates_paths(&self) -> bool {
        const AUTOMATIC_PATH_MIGRATION: u32 = 1 << 4;
        self.capabilities & AUTOMATIC_PATH_MIGRATION != 0
    }
}

/// `ibv_port_attr`.
#[derive(Default)]
#[repr(C)]
pub struct PortAttributes {
    _state: u32,
    _max_mtu: Mtu,
    pub active_mtu: Mtu,
    _gid_count: u32,
    _capabilities: u32,
    pub max_message: u32,
    _violations: [u32; 2],
    _pkey_count: u16,
    pub lid: Lid,
    _manager_lid: Lid,
    _link: [u8; 8],
    link_layer: u8,
    _rest: [u8; 9],
}

impl PortAttributes {
    pub fn is_ethernet(&self) -> bool {
        self.link_layer == 2
    }
}

/// `ibv_async_event`.
#[derive(Default)]
#[repr(C)]
pub struct AsyncEvent {
    pub object: ObjectId,
    pub kind: u32,
}

/// `ibv_mr`.
#[repr(C)]
pub struct Mr {
    _owners_and_range: [usize; 4],
    _handle: u32,
    pub local_key: Key,
    pub remote_key: Key,
}

/// `ibv_comp_channel`.
#[repr(C)]
pub struct Channel {
    _context: usize,
    pub fd: c_int,
}

/// `ibv_cq`.
#[repr(C)]
pub struct Cq {
    _owners: [usize; 3],
    _handle: u32,
    pub capacity: u32,
}

/// `ibv_qp`.
#[repr(C)]
pub struct Qp {
    _owners_and_queues: [usize; 6],
    _handle: u32,
    pub number: Qpn,
}

/// `ibv_wc`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Completion {
    pub id: u64,
    status: u32,
    opcode: u32,
    _vendor_error: u32,
    pub length: u32,
    pub immediate: u32,
    pub qp: Qpn,
    pub source_qp: Qpn,
    pub flags: CompletionFlags,
    _pkey_index: u16,
    pub source_lid: Lid,
    pub service_level: u8,
    pub path_bits: u8,
}

impl Completion {
    pub fn status(&self) -> Status {
        self.status.into()
    }

    pub fn completed(&self) -> Completed {
        self.opcode.into()
    }
}

/// `ibv_sge`: one entry of a gather or scatter list.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Segment {
    pub address: u64,
    pub length: u32,
    pub key: Key,
}

/// `ibv_global_route`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct GlobalRoute {
    pub destination: Gid,
    pub flow_label: u32,
    pub source_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

/// `ibv_ah_attr`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct AddressVector {
    pub route: GlobalRoute,
    pub lid: Lid,
    pub service_level: u8,
    pub path_bits: u8,
    pub rate: u8,
    pub is_global: u8,
    pub port: u8,
}

/// `ibv_srq_attr`.
#[derive(Default)]
#[repr(C)]
pub struct SrqAttributes {
    pub depth: u32,
    pub segments: u32,
    pub limit: u32,
}

/// `ibv_srq_init_attr`.
#[repr(C)]
pub struct SrqInit {
    pub user_context: usize,
    pub attributes: SrqAttributes,
}

/// `ibv_qp_cap`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QpCapacity {
    pub sends: u32,
    pub receives: u32,
    pub send_segments: u32,
    pub receive_segments: u32,
    pub inline_bytes: u32,
}

/// `ibv_qp_init_attr`.
#[derive(Default)]
#[repr(C)]
pub struct QpInit {
    pub user_context: usize,
    pub send_cq: *mut Cq,
    pub receive_cq: *mut Cq,
    pub srq: *mut Opaque,
    pub capacity: QpCapacity,
    pub transport: u32,
    pub signal_all: c_int,
}

/// `ibv_qp_attr`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QpAttributes {
    pub state: u32,
    pub current_state: u32,
    pub path_mtu: Mtu,
    pub migration_state: u32,
    pub qkey: QKey,
    pub receive_psn: Psn,
    pub send_psn: Psn,
    pub peer: Qpn,
    pub access: Access,
    pub capacity: QpCapacity,
    pub path: AddressVector,
    pub alternate_path: AddressVector,
    pub pkey_index: u16,
    pub alternate_pkey_index: u16,
    pub notify_drained: u8,
    pub draining: u8,
    pub initiator_depth: u8,
    pub responder_depth: u8,
    pub rnr_timer: u8,
    pub port: u8,
    pub timeout: u8,
    pub retries: u8,
    pub rnr_retries: u8,
    pub alternate_port: u8,
    pub alternate_timeout: u8,
    pub rate_limit: u32,
}

/// `ibv_recv_wr`.
#[repr(C)]
pub struct RecvWr {
    pub id: u64,
    pub next: *mut RecvWr,
    pub segments: *const Segment,
    pub segment_count: c_int,
}

/// `ibv_send_wr`.
#[repr(C)]
pub struct SendWr {
    pub id: u64,
    pub next: *mut SendWr,
    pub segments: *const Segment,
    pub segment_count: c_int,
    pub operation: Operation,
    pub flags: SendFlags,
    pub immediate: u32,
    pub target: WrTarget,
    pub other_transports: [u64; 7],
}

#[repr(C)]
pub union WrTarget {
    pub none: [u64; 4],
    pub memory: WrMemory,
    pub atomic: WrAtomic,
    pub datagram: WrDatagram,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct WrMemory {
    pub address: u64,
    pub key: Key,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct WrAtomic {
    pub address: u64,
    pub compare_or_add: u64,
    pub swap: u64,
    pub key: Key,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct WrDatagram {
    pub handle: *mut Opaque,
    pub qp: Qpn,
    pub qkey: QKey,
}

// The sizes that a C compiler gives these on a 64-bit machine.
const _: () = {
    assert!(size_of::<DeviceAttributes>() == 232);
    assert!(size_of::<PortAttributes>() == 56);
    assert!(size_of::<Completion>() == 48);
    assert!(size_of::<AddressVector>() == 32);
    assert!(size_of::<QpInit>() == 64);
    assert!(size_of::<QpAttributes>() == 144);
    assert!(size_of::<SendWr>() == 128);
};
