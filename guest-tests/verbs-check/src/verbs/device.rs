//! An open device and its protection domains.

use std::ffi::CStr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context as _, Result};

use super::abi::{self, DeviceAttributes, PortAttributes};
use super::library::{Library, created, destroyed, done, readable};
use super::types::{Event, Gid, ObjectId};

pub struct Device {
    pub name: String,
    pub(super) raw: *mut abi::Context,
    pub(super) library: Library,
}

impl Device {
    /// The port that we use.
    pub const PORT: u8 = 1;

    /// Opens the device of that name, or the first.
    pub fn open(wanted: Option<&str>) -> Result<Rc<Self>> {
        let library = Library::load()?;
        let mut count = 0;
        // SAFETY: the list holds `count` devices, each with a C string for a name, until it is
        // freed; an opened device outlives the list.
        let opened = unsafe {
            let list = created(
                (library.ibv_get_device_list)(&mut count),
                "a list of devices",
            )?;
            let opened = std::slice::from_raw_parts(list, count as usize)
                .iter()
                .map(|&device| {
                    (
                        device,
                        CStr::from_ptr((library.ibv_get_device_name)(device)),
                    )
                })
                .map(|(device, name)| (device, name.to_string_lossy().into_owned()))
                .find(|(_, name)| wanted.is_none_or(|wanted| wanted == name))
                .map(|(device, name)| ((library.ibv_open_device)(device), name));
            (library.ibv_free_device_list)(list);
            opened
        };
        let (raw, name) = opened.context("no such RDMA device; see ibv_devices")?;
        Ok(Rc::new(Self {
            name,
            raw: created(raw, "a device context")?,
            library,
        }))
    }

    pub(super) fn context(&self) -> &abi::Context {
        // SAFETY: the context is open, and the members that we declare never change.
        unsafe { &*self.raw }
    }

    pub fn attributes(&self) -> Result<DeviceAttributes> {
        let mut attributes = DeviceAttributes::default();
        // SAFETY: an open context and a local of the full size.
        let code = unsafe { (self.library.ibv_query_device)(self.raw, &mut attributes) };
        done(code, "query the device").map(|()| attributes)
    }

    pub fn port(&self) -> Result<PortAttributes> {
        let mut attributes = PortAttributes::default();
        // SAFETY: an open context and a local of the full size.
        let code = unsafe { (self.library.ibv_query_port)(self.raw, Self::PORT, &mut attributes) };
        done(code, "query the port").map(|()| attributes)
    }

    pub fn gid(&self, index: u8) -> Result<Gid> {
        let mut gid = Gid::default();
        // SAFETY: an open context and a local of the full size.
        let code =
            unsafe { (self.library.ibv_query_gid)(self.raw, Self::PORT, index.into(), &mut gid) };
        done(code, "query a GID").map(|()| gid)
    }

    /// Takes the next asynchronous event, if one is waiting.
    pub fn take_event(&self) -> Result<Option<(Event, ObjectId)>> {
        if !readable(self.context().async_fd, Duration::ZERO) {
            return Ok(None);
        }
        let mut event = abi::AsyncEvent::default();
        // SAFETY: an open context and a local; the event is acknowledged once, before anything
        // can destroy its object.
        unsafe {
            done(
                (self.library.ibv_get_async_event)(self.raw, &mut event),
                "read an event",
            )?;
            (self.library.ibv_ack_async_event)(&mut event);
        }
        Ok(Some((event.kind.into(), event.object)))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: everything made from the context held a reference to us, and so is gone.
        destroyed(
            unsafe { (self.library.ibv_close_device)(self.raw) },
            "the context",
        );
    }
}

/// A protection domain.
pub struct Domain {
    pub(super) raw: *mut abi::Opaque,
    pub(super) device: Rc<Device>,
}

impl Domain {
    pub fn new(device: &Rc<Device>) -> Result<Rc<Self>> {
        // SAFETY: the context is open.
        let raw = created(
            unsafe { (device.library.ibv_alloc_pd)(device.raw) },
            "a domain",
        )?;
        Ok(Rc::new(Self {
            raw,
            device: device.clone(),
        }))
    }

    pub(super) fn library(&self) -> &Library {
        &self.device.library
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: everything in the domain held a reference to us, and so is gone.
        destroyed(
            unsafe { (self.library().ibv_dealloc_pd)(self.raw) },
            "a domain",
        );
    }
}
