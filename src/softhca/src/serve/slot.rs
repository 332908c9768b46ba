//! The card as QEMU drives it, on the vfio-user thread.
//!
//! A doorbell's work is normally done at once, by this thread. But waking for each doorbell of a
//! stream costs more than its work, and sends one datagram at a time. So during a stream this thread
//! takes short naps, and works off what has gathered in one step.

use std::time::{Duration, Instant};

use softhca_pci::{Device, Endpoint};

use super::host::SharedHost;

const NAP: Duration = Duration::from_micros(40);
/// After a nap, how long doorbells are taken without working on them.
const GATHERING: Duration = Duration::from_micros(25);
/// If the stream ends meanwhile, the network thread does the work after this long.
const BACKSTOP: Duration = Duration::from_micros(150);

pub struct Slot {
    host: SharedHost,
    gathering_until: Instant,
}

impl Slot {
    pub fn new(host: SharedHost) -> Self {
        // The default slack would more than double each nap. Without this, naps are only longer.
        let _ = nix::sys::prctl::set_timerslack(1000);
        Self {
            host,
            gathering_until: Instant::now(),
        }
    }
}

impl Device for Slot {
    fn with_endpoint<R>(&mut self, change: impl FnOnce(&mut Endpoint) -> R) -> R {
        self.host.step(|host| change(&mut host.endpoint))
    }

    fn read(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        self.host.step(|host| host.read(bar, offset, data));
    }

    fn write(&mut self, bar: u8, offset: u64, data: &[u8]) {
        let mut host = self.host.lock();
        let streaming = host.write(bar, offset, data);
        if streaming && host.now() < self.gathering_until {
            return host.postpone(BACKSTOP);
        }
        let busy = host.end_step();
        drop(host);
        if busy {
            self.host.give_way();
        }
        if streaming {
            std::thread::sleep(NAP);
            self.gathering_until = Instant::now() + GATHERING;
        }
    }

    fn reset(&mut self) {
        self.host.step(|host| host.reset());
    }
}
