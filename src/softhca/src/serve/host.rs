//! A card with its bus and its cable, driven in steps by whichever thread has work for it.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use softhca_card::{Card, Io};
use softhca_fabric::uplink::UplinkEvent;
use softhca_fabric::{Datagram, Loopback, Port};
use softhca_pci::{Device, Endpoint};
use vmm_sys_util::timerfd::TimerFd;

/// The most events from the switch that one step takes.
const UPLINK_BUDGET: usize = 256;
/// How often one step hands the card the packets that it sent itself: a request, then its answer.
const LOOPBACK_ROUNDS: usize = 2;

pub struct Host {
    card: Box<dyn Card>,
    endpoint: Endpoint,
    port: Port,
    looped: Loopback,
    timer: TimerFd,
    /// When the timer fires. It is moved only to an earlier time, which saves a system call a step.
    alarm: Option<Instant>,
    now: Instant,
}

impl Host {
    /// Calls the card within the current step.
    pub fn call<R>(&mut self, work: impl FnOnce(&mut dyn Card, &mut Io<'_>) -> R) -> R {
        let Endpoint {
            memory, interrupts, ..
        } = &mut self.endpoint;
        work(
            self.card.as_mut(),
            &mut Io {
                now: self.now,
                memory,
                interrupts,
                link: &mut self.port,
            },
        )
    }

    pub fn port(&self) -> &Port {
        &self.port
    }

    /// Hands the card what the switch has sent. Returns whether more may be waiting.
    pub fn hear_switch(&mut self) -> bool {
        for _ in 0..UPLINK_BUDGET {
            match self.port.next_event() {
                Some(UplinkEvent::Packet(packet)) => {
                    self.call(|card, io| card.receive(io, packet.as_packet()))
                }
                Some(UplinkEvent::Link(up)) => self.call(|card, io| card.link_changed(io, up)),
                Some(UplinkEvent::Directory) => {}
                None => return false,
            }
        }
        true
    }

    pub fn hear_peers<'a>(&mut self, datagrams: impl Iterator<Item = Datagram<'a>>) {
        let mut checked_directory = false;
        for datagram in datagrams {
            // A new port's first packet can overtake the switch's word of it.
            if !checked_directory && !self.port.knows_sender(&datagram) {
                checked_directory = true;
                self.hear_switch();
            }
            if let Some(packet) = self.port.admit(datagram) {
                self.call(|card, io| card.receive(io, packet));
            }
        }
    }

    /// Notes that the timer has fired, and makes it unreadable again.
    pub fn clear_alarm(&mut self) {
        self.alarm = None;
        self.timer.clear().expect("disarming a timer cannot fail");
    }

    /// Lets the card work, then sends its packets and interrupts. Returns when the next step is due.
    fn finish_step(&mut self) -> Option<Instant> {
        let mut card_due = self.call(|card, io| card.poll(io));
        for _ in 0..LOOPBACK_ROUNDS {
            self.port.swap_loopback(&mut self.looped);
            if self.looped.is_empty() {
                break;
            }
            let mut looped = std::mem::take(&mut self.looped);
            card_due = self.call(|card, io| {
                looped.drain().for_each(|packet| card.receive(io, packet));
                card.poll(io)
            });
            self.looped = looped;
        }
        let interrupt_due = self.endpoint.deliver_interrupts(self.now);
        let port_due = self.port.flush(self.now, !self.card.is_backlogged());
        [card_due, interrupt_due, port_due]
            .into_iter()
            .flatten()
            .min()
    }

    fn wake_at(&mut self, due: Instant) {
        if self.alarm.is_none_or(|alarm| due < alarm) {
            // A delay of zero would disarm the timer.
            let delay = due
                .saturating_duration_since(self.now)
                .max(Duration::from_nanos(1));
            self.timer
                .reset(delay, None)
                .expect("arming a timer cannot fail");
            self.alarm = Some(due);
        }
    }
}

/// A handle on the one host, for each thread.
#[derive(Clone)]
pub struct SharedHost(Arc<Mutex<Host>>);

impl SharedHost {
    pub fn new(card: Box<dyn Card>, port: Port) -> Result<Self> {
        let (endpoint, timer) = (Endpoint::new(card.identity()), TimerFd::new()?);
        let host = Host {
            card,
            endpoint,
            port,
            looped: Loopback::default(),
            timer,
            alarm: None,
            now: Instant::now(),
        };
        Ok(Self(Arc::new(Mutex::new(host))))
    }

    fn lock(&self) -> MutexGuard<'_, Host> {
        let mut host = self
            .0
            .lock()
            .expect("another thread failed while it held the card");
        host.now = Instant::now();
        host
    }

    /// The timer's descriptor and the switch link's. Both stay open as long as the host exists.
    pub fn descriptors(&self) -> (RawFd, RawFd) {
        let host = self.lock();
        (host.timer.as_raw_fd(), host.port().uplink_fd().as_raw_fd())
    }

    /// Runs one step. Work that it leaves goes to the network thread.
    pub fn step<R>(&self, work: impl FnOnce(&mut Host) -> R) -> R {
        let mut host = self.lock();
        let result = work(&mut host);
        if let Some(due) = host.finish_step() {
            host.wake_at(due);
        }
        result
    }

    /// Runs one step on the network thread, and returns whether the next is due at once.
    pub fn network_step(&self, work: impl FnOnce(&mut Host)) -> bool {
        let mut host = self.lock();
        work(&mut host);
        match host.finish_step() {
            Some(due) if due <= host.now => return true,
            Some(due) => host.wake_at(due),
            None => {}
        }
        false
    }
}

impl Device for SharedHost {
    fn with_endpoint<R>(&mut self, change: impl FnOnce(&mut Endpoint) -> R) -> R {
        self.step(|host| change(&mut host.endpoint))
    }

    fn read(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        self.step(|host| host.call(|card, io| card.read(io, bar, offset, data)));
    }

    fn write(&mut self, bar: u8, offset: u64, data: &[u8]) {
        self.step(|host| host.call(|card, io| card.write(io, bar, offset, data)));
    }

    fn reset(&mut self) {
        self.step(|host| host.call(|card, io| card.reset(io)));
    }
}
