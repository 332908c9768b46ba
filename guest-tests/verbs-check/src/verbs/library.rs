//! Loads libibverbs, and turns its ways of failing into errors.

use std::ffi::{c_char, c_int};
use std::io;
use std::time::Duration;

use anyhow::{Context as _, Result};

use super::abi::*;
use super::types::{Access, Gid, QpMask};

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions that we call, valid while this lives.
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _loaded: libloading::Library,
        }

        impl Library {
            pub fn load() -> Result<Self> {
                // SAFETY: the library's initialisers ask nothing of us, and each function is
                // declared as version 1 of its interface defines it.
                unsafe {
                    let loaded = libloading::Library::new("libibverbs.so.1")
                        .context("cannot load libibverbs; install rdma-core")?;
                    Ok(Self { $($name: *loaded.get(stringify!($name))?,)* _loaded: loaded })
                }
            }
        }
    };
}

functions! {
    ibv_get_device_list(*mut c_int) -> *mut *mut Opaque;
    ibv_free_device_list(*mut *mut Opaque);
    ibv_get_device_name(*mut Opaque) -> *const c_char;
    ibv_open_device(*mut Opaque) -> *mut Context;
    ibv_close_device(*mut Context) -> c_int;
    ibv_query_device(*mut Context, *mut DeviceAttributes) -> c_int;
    ibv_query_port(*mut Context, u8, *mut PortAttributes) -> c_int;
    ibv_query_gid(*mut Context, u8, c_int, *mut Gid) -> c_int;
    ibv_get_async_event(*mut Context, *mut AsyncEvent) -> c_int;
    ibv_ack_async_event(*mut AsyncEvent);
    ibv_alloc_pd(*mut Context) -> *mut Opaque;
    ibv_dealloc_pd(*mut Opaque) -> c_int;
    ibv_reg_mr(*mut Opaque, *mut Opaque, usize, Access) -> *mut Mr;
    ibv_dereg_mr(*mut Mr) -> c_int;
    ibv_create_comp_channel(*mut Context) -> *mut Channel;
    ibv_destroy_comp_channel(*mut Channel) -> c_int;
    ibv_create_cq(*mut Context, c_int, usize, *mut Channel, c_int) -> *mut Cq;
    ibv_resize_cq(*mut Cq, c_int) -> c_int;
    ibv_destroy_cq(*mut Cq) -> c_int;
    ibv_get_cq_event(*mut Channel, *mut *mut Cq, *mut usize) -> c_int;
    ibv_ack_cq_events(*mut Cq, u32);
    ibv_create_srq(*mut Opaque, *mut SrqInit) -> *mut Opaque;
    ibv_modify_srq(*mut Opaque, *mut SrqAttributes, c_int) -> c_int;
    ibv_query_srq(*mut Opaque, *mut SrqAttributes) -> c_int;
    ibv_destroy_srq(*mut Opaque) -> c_int;
    ibv_create_qp(*mut Opaque, *mut QpInit) -> *mut Qp;
    ibv_modify_qp(*mut Qp, *mut QpAttributes, QpMask) -> c_int;
    ibv_query_qp(*mut Qp, *mut QpAttributes, QpMask, *mut QpInit) -> c_int;
    ibv_destroy_qp(*mut Qp) -> c_int;
    ibv_create_ah(*mut Opaque, *mut AddressVector) -> *mut Opaque;
    ibv_destroy_ah(*mut Opaque) -> c_int;
}

/// Judges the result of a call that returns a new object or null.
pub fn created<T>(pointer: *mut T, what: &str) -> Result<*mut T> {
    if pointer.is_null() {
        return Err(io::Error::last_os_error()).with_context(|| format!("cannot create {what}"));
    }
    Ok(pointer)
}

/// Judges the result of a call that returns zero, an error number, or -1.
pub fn done(code: c_int, action: &str) -> Result<()> {
    let error = match code {
        0 => return Ok(()),
        1.. => io::Error::from_raw_os_error(code),
        _ => io::Error::other(format!("the provider returned {code}")),
    };
    Err(error).with_context(|| format!("cannot {action}"))
}

/// Judges the result of destroying an object. A card that refuses is as wrong as one that loses
/// data, and a destructor has no other way to fail the run.
pub fn destroyed(code: c_int, what: &str) {
    assert!(code == 0, "destroying {what} failed with {code}");
}

/// Whether `fd` has something to read within `patience`.
pub fn readable(fd: c_int, patience: Duration) -> bool {
    let mut wanted = libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: the one entry that we announce is a local.
    unsafe { libc::poll(&mut wanted, 1, patience.as_millis() as c_int) > 0 }
}
