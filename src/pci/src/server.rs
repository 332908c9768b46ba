//! The vfio-user adapter: turns a client's messages into calls on a device.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use crate::config::ConfigSpace;
use crate::endpoint::IntxLine;
use crate::strict::{Malformed, drop_client};
use crate::{Endpoint, Identity};

/// The longest access, as the library announces it to the client.
const LONGEST_TRANSFER: usize = 1 << 20;
/// The library's panics go straight to standard error, so this pause limits their rate.
const PAUSE_AFTER_PANIC: Duration = Duration::from_millis(250);

/// A card in its slot, as the adapter drives it.
pub trait Device {
    /// Runs `change` while the card is at rest, then delivers any interrupt that became deliverable.
    fn with_endpoint<R>(&mut self, change: impl FnOnce(&mut Endpoint) -> R) -> R;
    /// A read of 1 to 8 bytes that lies within a BAR. `data` arrives zeroed.
    fn read(&mut self, bar: u8, offset: u64, data: &mut [u8]);
    /// A write of 1 to 8 bytes that lies within a BAR.
    fn write(&mut self, bar: u8, offset: u64, data: &[u8]);
    /// Returns the card to its power-on state.
    fn reset(&mut self);
}

/// Serves one function to one client at a time.
pub struct Server {
    inner: vfio_user::Server,
    identity: Identity,
}

fn region_size(identity: &Identity, index: u32) -> u64 {
    match index {
        VFIO_PCI_CONFIG_REGION_INDEX => ConfigSpace::SIZE,
        _ => identity
            .bars
            .iter()
            .find(|bar| u32::from(bar.index) == index)
            .map_or(0, |bar| bar.size),
    }
}

impl Server {
    pub fn new(listener: UnixListener, identity: Identity) -> Self {
        // No region is mappable: a single one would make QEMU wait for a reply to every write.
        let region = |index| {
            let size = region_size(&identity, index);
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
        Self {
            inner: vfio_user::Server::from_owned_fd(listener.into(), true, interrupts, regions),
            identity,
        }
    }

    /// Waits for a client, serves it until it leaves, and resets the device.
    /// Fails only if no client can be accepted.
    pub fn serve_client(&self, device: &mut impl Device) -> io::Result<()> {
        let mut session = Session {
            device,
            identity: &self.identity,
            sharing_checked: false,
        };
        // The library panics on some malformed messages, before the device sees them.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.inner.run(&mut session)));
        device.with_endpoint(Endpoint::detach);
        device.reset();
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(vfio_user::Error::SocketAccept(error))) => return Err(error),
            Ok(Err(error)) => log::debug!("the client left: {error}"),
            Err(panic) => match panic.downcast_ref() {
                Some(Malformed(reason)) => log::warn!("dropped a vfio-user client: {reason}"),
                None => {
                    log::warn!("dropped a client that does not speak vfio-user");
                    std::thread::sleep(PAUSE_AFTER_PANIC);
                }
            },
        }
        Ok(())
    }
}

struct Session<'a, D> {
    device: &'a mut D,
    identity: &'a Identity,
    sharing_checked: bool,
}

impl<D: Device> Session<'_, D> {
    fn within(&self, region: u32, offset: u64, length: usize) -> bool {
        // The library has allocated the buffer, but for a read nothing has touched it yet.
        if length > LONGEST_TRANSFER {
            drop_client(format!("an access of {length} bytes"));
        }
        offset
            .checked_add(length as u64)
            .is_some_and(|end| end <= region_size(self.identity, region))
    }

    fn report_unshared(&mut self) {
        if !std::mem::replace(&mut self.sharing_checked, true) {
            log::error!(
                "the guest's RAM is not shared, so the card cannot reach it: start QEMU with \
                 -machine memory-backend=ram -object memory-backend-memfd,id=ram,size=SIZE,share=on"
            );
        }
    }
}

/// The widest access that a card sees. QEMU sends nothing wider to a BAR.
const WIDEST_ACCESS: usize = 8;

// A failure is logged, not returned: the library would send it as a reply, even to a posted write,
// and with an error number that QEMU takes for success.
impl<D: Device> ServerBackend for Session<'_, D> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        if !self.within(region, offset, data.len()) {
            data.fill(u8::MAX);
        } else if region == VFIO_PCI_CONFIG_REGION_INDEX {
            self.device
                .with_endpoint(|endpoint| endpoint.read_config(offset as usize, data));
        } else {
            for (part, offset) in data
                .chunks_mut(WIDEST_ACCESS)
                .zip((offset..).step_by(WIDEST_ACCESS))
            {
                self.device.read(region as u8, offset, part);
            }
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        if !self.within(region, offset, data.len()) {
            log::debug!("ignored a write outside region {region}, at {offset:#x}");
        } else if region == VFIO_PCI_CONFIG_REGION_INDEX {
            self.device
                .with_endpoint(|endpoint| endpoint.write_config(offset as usize, data));
        } else {
            // With share=off QEMU still sends the file, but the guest's writes never reach it.
            if !self.sharing_checked
                && self
                    .device
                    .with_endpoint(|endpoint| endpoint.memory.looks_unused())
            {
                self.report_unshared();
            }
            self.sharing_checked = true;
            for (part, offset) in data
                .chunks(WIDEST_ACCESS)
                .zip((offset..).step_by(WIDEST_ACCESS))
            {
                self.device.write(region as u8, offset, part);
            }
        }
        Ok(())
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
            None if address == 0 && writable => self.report_unshared(),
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
