//! The card as QEMU drives it, on the vfio-user thread.
//!
//! A doorbell's work is normally done at once, by this thread. But waking for each doorbell of a
//! stream costs more than its work, and sends one datagram at a time. So this thread takes the
//! doorbells that are already waiting before it works on them, and naps when it has caught up with a
//! stream.

use std::time::{Duration, Instant};

use softhca_card::Pace;
use softhca_pci::{Device, Endpoint};

use super::host::SharedHost;

const NAP: Duration = Duration::from_micros(40);
/// The longest that doorbells are taken without working on them.
const GATHERING: Duration = Duration::from_micros(50);
/// If a doorbell that was on its way does not come, the network thread does the work after this long.
const BACKSTOP: Duration = Duration::from_millis(1);

pub struct Slot {
    host: SharedHost,
    gathering_until: Option<Instant>,
}

impl Slot {
    pub fn new(host: SharedHost) -> Self {
        // The default slack would more than double each nap. Without this, naps are only longer.
        let _ = nix::sys::prctl::set_timerslack(1000);
        Self {
            host,
            gathering_until: None,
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
        let (pace, now) = (host.write(bar, offset, data), host.now());
        if pace == Pace::Overtaken && now < *self.gathering_until.get_or_insert(now + GATHERING) {
            return host.postpone(BACKSTOP);
        }
        self.gathering_until = None;
        let busy = host.end_step();
        drop(host);
        if busy {
            self.host.give_way();
        }
        if pace == Pace::Stream {
            std::thread::sleep(NAP);
        }
    }

    fn reset(&mut self) {
        self.host.step(|host| host.reset());
    }
}
