//! A card with its bus and its cable, driven in steps by whichever thread has work for it.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use softhca_card::{Card, Category, Fault, Faults, Io, Journal, Occasion, Pace};
use softhca_fabric::uplink::UplinkEvent;
use softhca_fabric::{Datagram, Loopback, Port};
use softhca_monitor::Refusal;
use softhca_pci::{Endpoint, Identity};
use softhca_wire::{Packet, Qpn};
use vmm_sys_util::timerfd::TimerFd;

use super::capture::Direction;
use super::fair::Fair;
use super::tap::Tap;
use super::trace::Tracer;
use super::watchdog::Watchdog;

/// The most events from the switch that one step takes.
const UPLINK_BUDGET: usize = 256;
/// How often one step hands the card the packets that it sent itself: a request, then its answer.
const LOOPBACK_ROUNDS: usize = 2;

pub struct Host {
    card: Box<dyn Card>,
    pub endpoint: Endpoint,
    pub tap: Tap,
    pub journal: Journal,
    pub faults: Faults,
    pub tracer: Tracer,
    pub watchdog: Watchdog,
    looped: Loopback,
    timer: TimerFd,
    /// When the timer fires. It is moved only to an earlier time, which saves a system call a step.
    alarm: Option<Instant>,
    now: Instant,
    traced_intx: bool,
}

impl Host {
    /// Calls the card within the current step.
    #[inline]
    pub fn call<R>(&mut self, work: impl FnOnce(&mut dyn Card, &mut Io<'_>) -> R) -> R {
        let Self {
            endpoint: Endpoint {
                memory, interrupts, ..
            },
            journal,
            faults,
            now,
            ..
        } = self;
        let link = &mut self.tap.link(journal, faults, *now);
        work(
            self.card.as_mut(),
            &mut Io {
                now: *now,
                memory,
                interrupts,
                link,
                journal,
                faults,
            },
        )
    }

    /// Calls the card on the user's behalf, so that a DMA that fails is not held against the driver.
    pub fn inspect<R>(&mut self, work: impl FnOnce(&mut dyn Card, &mut Io<'_>) -> R) -> R {
        let result = self.call(work);
        self.endpoint.memory.take_failure();
        result
    }

    pub fn port(&self) -> &Port {
        &self.tap.port
    }

    #[inline]
    fn deliver(&mut self, packet: Packet<'_>) {
        self.tap.observe(&self.journal, Direction::In, packet);
        self.call(|card, io| card.receive(io, packet));
    }

    /// Hands the card what the switch has sent. Returns whether more may be waiting.
    pub fn hear_switch(&mut self) -> bool {
        for _ in 0..UPLINK_BUDGET {
            match self.tap.port.next_event() {
                Some(UplinkEvent::Packet(packet)) => self.deliver(packet.as_packet()),
                Some(UplinkEvent::Link(up)) => self.link_changed(up),
                Some(UplinkEvent::Directory) => {}
                None => return false,
            }
        }
        true
    }

    fn link_changed(&mut self, up: bool) {
        self.journal.trace(Category::States, None, || {
            format!("link {}", if up { "up" } else { "down" })
        });
        self.call(|card, io| card.link_changed(io, up));
    }

    /// Refuses a fault that cannot happen to this card.
    pub fn check_fault(&self, fault: &Fault, qp: Option<Qpn>) -> Result<(), Refusal> {
        use Fault::*;
        let vectors = self.endpoint.vectors();
        match fault {
            SpuriousInterrupt { .. } if vectors == 0 => Err(Refusal(
                "the card has no vectors: start it without --no-msix".into(),
            )),
            SpuriousInterrupt { vector } if *vector >= vectors => Err(Refusal(format!(
                "the card's vectors are 0 to {}",
                vectors - 1
            ))),
            Loss
            | Delay { .. }
            | Duplicate
            | Reorder
            | Corrupt
            | LinkDown
            | LinkUp
            | LostInterrupt
            | SpuriousInterrupt { .. } => Ok(()),
            _ => self.card.check_fault(fault, qp),
        }
    }

    /// Brings on the spontaneous faults that are due, and returns whether there were any.
    fn suffer_faults(&mut self) -> bool {
        let due = self.faults.take_due();
        for strike in &due {
            self.journal.trace(Category::States, strike.qp, || {
                format!("fault: {:?}", strike.fault)
            });
            match strike.fault {
                Fault::LinkDown | Fault::LinkUp => {
                    self.tap.set_plugged(strike.fault == Fault::LinkUp);
                    self.hear_switch();
                }
                Fault::SpuriousInterrupt { vector } => self.endpoint.interrupts.raise(vector),
                _ => self.call(|card, io| card.suffer(io, strike)),
            }
        }
        !due.is_empty()
    }

    fn deliver_interrupts(&mut self) -> Option<Instant> {
        let interrupts = &mut self.endpoint.interrupts;
        let raised = interrupts.raised();
        if raised != 0 {
            let lost = self
                .faults
                .strike(Occasion::Interrupt, [None; 2], |_| true)
                .is_some();
            if lost {
                interrupts.take_raised();
            }
            self.journal.trace(Category::Interrupts, None, || {
                let vectors: Vec<_> = (0..u64::BITS)
                    .filter(|vector| raised >> vector & 1 != 0)
                    .collect();
                format!(
                    "MSI-X vectors {vectors:?}{}",
                    if lost { ", lost to a fault" } else { "" }
                )
            });
        }
        if std::mem::replace(&mut self.traced_intx, interrupts.intx) != interrupts.intx {
            self.journal.trace(Category::Interrupts, None, || {
                format!(
                    "INTx {}",
                    if interrupts.intx {
                        "asserted"
                    } else {
                        "cleared"
                    }
                )
            });
        }
        self.endpoint.deliver_interrupts(self.now)
    }

    pub fn read(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        self.call(|card, io| card.read(io, bar, offset, data));
        self.trace_access("read", bar, offset, data);
    }

    pub fn write(&mut self, bar: u8, offset: u64, data: &[u8]) -> Pace {
        self.trace_access("write", bar, offset, data);
        self.call(|card, io| card.write(io, bar, offset, data));
        self.card.pace()
    }

    pub fn reset(&mut self) {
        self.journal
            .trace(Category::States, None, || "PCI reset".into());
        self.watchdog.card_was_reset();
        self.call(|card, io| card.reset(io));
    }

    fn trace_access(&self, verb: &str, bar: u8, offset: u64, data: &[u8]) {
        self.journal.trace(Category::Registers, None, || {
            let name = self.card.register_name(bar, offset).unwrap_or_default();
            let bytes: Vec<_> = data.iter().map(|byte| format!("{byte:02x}")).collect();
            format!(
                "{verb:5} BAR{bar}+{offset:#08x} {name:24} {}",
                bytes.join(" ")
            )
        });
    }

    pub fn hear_peers<'a>(&mut self, datagrams: impl Iterator<Item = Datagram<'a>>) {
        let mut checked_directory = false;
        for datagram in datagrams {
            // A new port's first packet can overtake the switch's word of it.
            if !checked_directory && !self.tap.port.knows_sender(&datagram) {
                checked_directory = true;
                self.hear_switch();
            }
            if let Some(packet) = self.tap.port.admit(datagram) {
                self.deliver(packet);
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
            self.tap.port.swap_loopback(&mut self.looped);
            if self.looped.is_empty() {
                break;
            }
            let mut looped = std::mem::take(&mut self.looped);
            looped.drain().for_each(|packet| self.deliver(packet));
            self.looped = looped;
            card_due = self.call(|card, io| card.poll(io));
        }
        let fault_due = self.suffer_faults().then_some(self.now);
        let interrupt_due = self.deliver_interrupts();
        let held_due = self.tap.release(self.now);
        let port_due = self.tap.port.flush(self.now, !self.card.is_backlogged());
        let review_due = self.watchdog.review(
            &mut self.journal,
            self.endpoint.memory.take_failure(),
            self.now,
        );
        self.tracer.publish(&mut self.journal, self.now);
        [
            card_due,
            fault_due,
            interrupt_due,
            held_due,
            port_due,
            review_due,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Ends the step. Work that it leaves goes to the network thread. Returns whether any is due at once.
    fn end_step(&mut self) -> bool {
        let due = self.finish_step().inspect(|due| self.wake_at(*due));
        due.is_some_and(|due| due <= self.now)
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
pub struct SharedHost(Arc<Fair<Host>>);

impl SharedHost {
    pub fn new(card: Box<dyn Card>, identity: Identity, port: Port) -> Result<Self> {
        let (endpoint, timer) = (Endpoint::new(identity), TimerFd::new()?);
        let host = Host {
            card,
            endpoint,
            tap: Tap::new(port),
            journal: Journal::default(),
            faults: Faults::default(),
            tracer: Tracer::new(Instant::now()),
            watchdog: Watchdog::default(),
            traced_intx: false,
            looped: Loopback::default(),
            timer,
            alarm: None,
            now: Instant::now(),
        };
        Ok(Self(Arc::new(Fair::new(host))))
    }

    /// Begins a step, which the caller must end.
    pub fn lock(&self) -> MutexGuard<'_, Host> {
        let mut host = self
            .0
            .lock()
            .expect("another thread failed while it held the card");
        host.now = Instant::now();
        host
    }

    /// Ends the step that the latest writes began, and returns whether work is left that is due at once.
    pub fn end_step(&self) -> bool {
        self.lock().end_step()
    }

    /// Lets a waiting thread have the card. It follows each step that leaves work, since a guest can
    /// make such steps long and endless.
    pub fn give_way(&self) {
        self.0.give_way();
    }

    /// Whether no thread has failed in the middle of a step.
    pub fn is_sound(&self) -> bool {
        !self.0.is_poisoned()
    }

    /// The timer's descriptor and the switch link's. Both stay open as long as the host exists.
    pub fn descriptors(&self) -> (RawFd, RawFd) {
        let host = self.lock();
        (host.timer.as_raw_fd(), host.port().uplink_fd().as_raw_fd())
    }

    pub fn step<R>(&self, work: impl FnOnce(&mut Host) -> R) -> R {
        let mut host = self.lock();
        let result = work(&mut host);
        host.end_step();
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
