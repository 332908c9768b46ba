//! As much of librdmacm as it takes to make connections that have no queue pairs.
#![expect(unsafe_code, reason = "this is the binding of a C library")]

use std::ffi::{c_int, c_void};
use std::net::SocketAddrV4;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{io, ptr, slice};

use anyhow::{Context, Result};
use libloading::{Library, Symbol};
use num_enum::FromPrimitive;
use socket2::SockAddr;

type Handle = *mut c_void;

const TIMEOUT_MS: c_int = 30_000;

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the library's initialisers ask nothing of us.
    unsafe { Library::new("librdmacm.so.1") }.expect("librdmacm is installed")
});

/// Calls a function that returns zero or -1. Each argument is written with its C type.
macro_rules! call {
    ($name:ident($($value:expr => $type:ty),*)) => {{
        // SAFETY: the types are those of the library's header, handles are live while their
        // owners are, and other pointers are to values that outlive the call.
        let code = unsafe {
            let function: Symbol<unsafe extern "C" fn($($type),*) -> c_int> =
                LIBRARY.get(stringify!($name)).expect("librdmacm has the function");
            function($($value),*)
        };
        (code == 0).then_some(()).ok_or_else(io::Error::last_os_error).context(stringify!($name))
    }};
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortSpace {
    Tcp = 0x106,
    Udp = 0x111,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive)]
#[repr(i32)]
pub enum Kind {
    AddressResolved = 0,
    RouteResolved = 2,
    Request = 4,
    Response = 5,
    Unreachable = 7,
    Rejected = 8,
    Established = 9,
    Disconnected = 10,
    #[num_enum(catch_all)]
    Other(i32),
}

/// `struct rdma_conn_param`. The parameters of a datagram event begin the same way.
#[repr(C)]
struct Parameters {
    private_data: *const u8,
    private_data_length: u8,
    depths_and_retries: [u8; 6],
    qp_number: u32,
}

#[repr(C)]
struct RawEvent {
    id: Handle,
    listener: Handle,
    kind: i32,
    status: c_int,
    parameters: Parameters,
}

#[derive(Debug)]
pub struct Event {
    pub kind: Kind,
    pub status: i32,
    /// Without the zeros that pad it.
    pub private_data: Vec<u8>,
    /// The new identifier that a request brings.
    pub request: Option<Id>,
}

/// A queue of events, which lasts as long as the process.
pub struct Channel(Handle);

#[derive(Debug)]
pub struct Id(Handle);

impl Channel {
    pub fn new() -> Result<Self> {
        // SAFETY: the function takes nothing, and returns a handle or null.
        let handle = unsafe {
            LIBRARY.get::<unsafe extern "C" fn() -> Handle>("rdma_create_event_channel")?()
        };
        (!handle.is_null())
            .then_some(Self(handle))
            .context("cannot open the connection manager")
    }

    pub fn id(&self, space: PortSpace) -> Result<Id> {
        let mut id = ptr::null_mut();
        call!(rdma_create_id(self.0 => Handle, &mut id => *mut Handle, ptr::null_mut() => Handle, space as c_int => c_int))?;
        Ok(Id(id))
    }

    pub fn next(&self) -> Result<Event> {
        let mut pointer = ptr::null_mut();
        call!(rdma_get_cm_event(self.0 => Handle, &mut pointer => *mut *mut RawEvent))?;
        // SAFETY: the event and its private data are valid until it is acknowledged.
        let (raw, data) = unsafe {
            let raw: &RawEvent = &*pointer;
            let data = match raw.parameters.private_data_length {
                0 => &[],
                length => slice::from_raw_parts(raw.parameters.private_data, length.into()),
            };
            (raw, data)
        };
        let kind = Kind::from(raw.kind);
        let event = Event {
            kind,
            status: raw.status,
            private_data: data.iter().copied().take_while(|&byte| byte != 0).collect(),
            request: (kind == Kind::Request).then(|| Id(raw.id)),
        };
        call!(rdma_ack_cm_event(pointer => *mut RawEvent))?;
        Ok(event)
    }
}

impl Parameters {
    /// The queue pair is imaginary, but two connections may not name the same one.
    fn new(private_data: &[u8]) -> Self {
        static NEXT_QP: LazyLock<AtomicU32> =
            LazyLock::new(|| fastrand::u32(0x1000..0xf0_0000).into());
        Self {
            private_data: private_data.as_ptr(),
            private_data_length: private_data.len() as u8,
            depths_and_retries: [0; 6],
            qp_number: NEXT_QP.fetch_add(1, Relaxed),
        }
    }
}

impl Id {
    pub fn listen(&self, address: SocketAddrV4) -> Result<()> {
        let address = SockAddr::from(address);
        call!(rdma_bind_addr(self.0 => Handle, address.as_ptr().cast() => *const c_void))?;
        call!(rdma_listen(self.0 => Handle, 16 => c_int))
    }

    pub fn resolve_address(&self, address: SocketAddrV4) -> Result<()> {
        let address = SockAddr::from(address);
        call!(rdma_resolve_addr(self.0 => Handle, ptr::null() => *const c_void, address.as_ptr().cast() => *const c_void, TIMEOUT_MS => c_int))
    }

    pub fn resolve_route(&self) -> Result<()> {
        call!(rdma_resolve_route(self.0 => Handle, TIMEOUT_MS => c_int))
    }

    pub fn connect(&self, private_data: &[u8]) -> Result<()> {
        call!(rdma_connect(self.0 => Handle, &Parameters::new(private_data) => *const Parameters))
    }

    pub fn accept(&self, private_data: &[u8]) -> Result<()> {
        call!(rdma_accept(self.0 => Handle, &Parameters::new(private_data) => *const Parameters))
    }

    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        call!(rdma_reject(self.0 => Handle, private_data.as_ptr() => *const u8, private_data.len() as u8 => u8))
    }

    pub fn establish(&self) -> Result<()> {
        call!(rdma_establish(self.0 => Handle))
    }

    pub fn disconnect(&self) -> Result<()> {
        call!(rdma_disconnect(self.0 => Handle))
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        call!(rdma_destroy_id(self.0 => Handle)).expect("an identifier can be destroyed");
    }
}
