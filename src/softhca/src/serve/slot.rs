//! The card as QEMU drives it.
//!
//! The thread that hears a doorbell does its work, together with that of the doorbells that came
//! with it. Waking for each doorbell of a stream costs more than its work, and sends one datagram at
//! a time, so the thread naps when it has caught up with a stream.

use std::time::Duration;

use softhca_card::Pace;
use softhca_pci::{Device, Endpoint};

use super::host::SharedHost;

const SHORTEST_NAP: Duration = Duration::from_micros(25);

pub struct Slot {
    host: SharedHost,
    has_unflushed_writes: bool,
    /// How long a stream in the present batch can wait, unless a read has followed its doorbell.
    patience: Option<Duration>,
    /// It doubles as a stream goes on, so a short burst is hardly delayed.
    nap: Duration,
}

impl Slot {
    pub fn new(host: SharedHost) -> Self {
        // The default slack would more than double each nap. Without this, naps are only longer.
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1000));
        Self {
            host,
            has_unflushed_writes: false,
            patience: None,
            nap: SHORTEST_NAP,
        }
    }
}

impl Device for Slot {
    fn with_endpoint<R>(&mut self, change: impl FnOnce(&mut Endpoint) -> R) -> R {
        self.host.step(|host| change(&mut host.endpoint))
    }

    fn read(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        self.patience = None;
        self.host.step(|host| host.read(bar, offset, data));
    }

    fn write(&mut self, bar: u8, offset: u64, data: &[u8]) {
        if let Pace::Stream(patience) = self.host.lock().write(bar, offset, data) {
            self.patience = Some(patience);
        }
        self.has_unflushed_writes = true;
    }

    fn flush(&mut self) {
        if std::mem::take(&mut self.has_unflushed_writes) && self.host.end_step() {
            self.host.give_way();
        }
    }

    fn caught_up(&mut self) {
        if let Some(patience) = self.patience.take() {
            std::thread::sleep(self.nap);
            self.nap = patience.min(2 * self.nap);
        } else {
            self.nap = SHORTEST_NAP.max(self.nap / 2);
        }
    }

    fn reset(&mut self) {
        self.host.step(|host| host.reset());
    }
}
