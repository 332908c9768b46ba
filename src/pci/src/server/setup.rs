//! What the `vfio_user` library serves: discovery, memory mappings, interrupt routes and reset.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use super::Device;
use super::registers::region_size;
use crate::endpoint::IntxLine;
use crate::{Endpoint, Identity};

/// The half of a [`super::Server`] that attaches the device to each client.
pub struct Setup(vfio_user::Server);

impl Setup {
    pub(super) fn new(listener: OwnedFd, identity: &Identity) -> Self {
        // No region is mappable: a single one would make QEMU wait for a reply to every write.
        let region = |index| {
            let size = region_size(identity, index);
            let region_info = vfio_region_info {
                argsz: size_of::<vfio_region_info>() as u32,
                flags: if size == 0 {
                    0
                } else {
                    VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
                },
                index,
                size,
                ..Default::default()
            };
            ServerRegion {
                region_info,
                sparse_areas: Vec::new(),
                mmap_fd: None,
            }
        };
        let interrupt = |index| {
            let (count, flags) = match index {
                VFIO_PCI_INTX_IRQ_INDEX => (1, VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED),
                VFIO_PCI_MSIX_IRQ_INDEX => (identity.msix.vectors.into(), 0),
                // Never raised, but QEMU warns about a device without it.
                VFIO_PCI_ERR_IRQ_INDEX => (1, 0),
                _ => (0, 0),
            };
            IrqInfo {
                index,
                flags: flags | VFIO_IRQ_INFO_EVENTFD,
                count,
            }
        };
        let interrupts = (0..VFIO_PCI_NUM_IRQS).map(interrupt).collect();
        let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
        Self(vfio_user::Server::from_owned_fd(
            listener, true, interrupts, regions,
        ))
    }

    /// Works for as long as its server exists.
    pub fn run(self, device: impl Device) -> io::Result<()> {
        self.0
            .run(&mut Backend { device })
            .map_err(io::Error::other)
    }
}

struct Backend<D> {
    device: D,
}

// A failure is logged, not returned: the library would reply with an error number that QEMU takes
// for success. Register accesses never come here.
impl<D: Device> ServerBackend for Backend<D> {
    fn region_read(&mut self, _: u32, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn region_write(&mut self, _: u32, _: u64, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let writable = flags.contains(DmaMapFlags::WRITE);
        match file {
            Some(file) => {
                let range = address..address.saturating_add(size);
                if let Err(error) = self
                    .device
                    .with_endpoint(|bus| bus.memory.map(range, file, offset, writable))
                {
                    log::error!(
                        "cannot map {size:#x} bytes of guest memory at {address:#x}: {error}"
                    );
                }
            }
            None if address == 0 && writable => {
                self.device.with_endpoint(Endpoint::report_unshared)
            }
            // ROMs and other devices' memory come without a file, and no driver aims DMA at them.
            None => {}
        }
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        // QEMU sends the kernel's flag, which is not the library's.
        let everything =
            flags.bits() & VFIO_DMA_UNMAP_FLAG_ALL != 0 || flags.contains(DmaUnmapFlags::UNMAP_ALL);
        let range = if everything {
            0..u64::MAX
        } else {
            address..address.saturating_add(size)
        };
        self.device
            .with_endpoint(|endpoint| endpoint.memory.unmap(range));
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.device.with_endpoint(Endpoint::reset);
        self.device.reset();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        events: Vec<File>,
    ) -> io::Result<()> {
        // A write that blocked would hold the card for good.
        let mut events = events
            .into_iter()
            .filter(|event| rustix::io::ioctl_fionbio(event, true).is_ok());
        let with_events = flags & VFIO_IRQ_SET_DATA_EVENTFD != 0;
        self.device.with_endpoint(|endpoint| {
            match (index, flags & VFIO_IRQ_SET_ACTION_TYPE_MASK) {
                (VFIO_PCI_INTX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_TRIGGER) => {
                    endpoint.intx = IntxLine::default();
                    endpoint.intx.trigger = events.next();
                }
                (VFIO_PCI_INTX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_MASK) => {
                    endpoint.intx.masked = true;
                    endpoint.intx.resampled = false;
                }
                (VFIO_PCI_INTX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_UNMASK) if with_events => {
                    endpoint.intx.resampled = events.next().is_some();
                }
                (VFIO_PCI_INTX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_UNMASK) => {
                    endpoint.intx.masked = false
                }
                (VFIO_PCI_MSIX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_TRIGGER) if count == 0 => {
                    endpoint.vectors.fill_with(|| None)
                }
                (VFIO_PCI_MSIX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_TRIGGER) if with_events => {
                    for vector in endpoint
                        .vectors
                        .iter_mut()
                        .skip(start as usize)
                        .take(count as usize)
                    {
                        *vector = events.next();
                    }
                }
                _ => {}
            }
        });
        Ok(())
    }
}
