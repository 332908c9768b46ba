//! How a queue pair slows down: a window that loss shrinks, and a rate that congestion notices cut.

use std::time::{Duration, Instant};

/// The packets that a reliable requester may have unacknowledged.
///
/// Everything sent after a lost packet is sent again, so a lossy path is best served by a small window.
#[derive(Debug)]
pub struct Window {
    packets: u32,
    /// Packets acknowledged since the window last grew.
    growth: u32,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            packets: Self::MAX,
            growth: 0,
        }
    }
}

impl Window {
    const MIN: u32 = 16;
    const MAX: u32 = 1024;
    /// Clean packets for each packet of growth.
    const GROWTH_COST: u32 = 16;

    pub fn packets(&self) -> u64 {
        self.packets.into()
    }

    pub fn is_whole(&self) -> bool {
        self.packets == Self::MAX
    }

    pub fn acknowledged(&mut self, packets: u64) {
        self.growth += packets.min(Self::MAX.into()) as u32;
        self.packets = Self::MAX.min(self.packets + self.growth / Self::GROWTH_COST);
        self.growth %= Self::GROWTH_COST;
    }

    pub fn lost(&mut self) {
        self.packets = Self::MIN.max(self.packets / 2);
    }
}

/// Spaces a queue pair's packets after congestion notices. Each notice halves the rate, and each
/// quiet interval doubles it, until the limit is gone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pacer {
    limit: Option<Limit>,
    last_notice_sent: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
struct Limit {
    halvings: u32,
    changed: Instant,
    next_send: Instant,
}

impl Pacer {
    /// The time that a packet takes before any halving: 2 KiB at 32 Gbit/s.
    const PACKET_TIME: Duration = Duration::from_nanos(512);
    const MAX_HALVINGS: u32 = 10;
    const RECOVERY_INTERVAL: Duration = Duration::from_millis(5);
    /// The least time between two notices to one peer.
    const NOTICE_INTERVAL: Duration = Duration::from_micros(50);

    /// Whether a packet that met congestion is to be answered with a notice.
    pub fn should_notify(&mut self, now: Instant) -> bool {
        let due = self
            .last_notice_sent
            .is_none_or(|last| now >= last + Self::NOTICE_INTERVAL);
        if due {
            self.last_notice_sent = Some(now);
        }
        due
    }

    pub fn notified(&mut self, now: Instant) {
        self.recover(now);
        let limit = self.limit.get_or_insert(Limit {
            halvings: 0,
            changed: now,
            next_send: now,
        });
        limit.halvings = Self::MAX_HALVINGS.min(limit.halvings + 1);
        limit.changed = now;
    }

    fn recover(&mut self, now: Instant) {
        while let Some(limit) = self
            .limit
            .as_mut()
            .filter(|limit| now >= limit.changed + Self::RECOVERY_INTERVAL)
        {
            limit.changed += Self::RECOVERY_INTERVAL;
            limit.halvings -= 1;
            if limit.halvings == 0 {
                self.limit = None;
            }
        }
    }

    pub fn is_slowed(&self) -> bool {
        self.limit.is_some()
    }

    /// What the rate is divided by at `now`, if anything.
    pub fn divisor(&self, now: Instant) -> Option<u32> {
        let mut ahead = *self;
        ahead.recover(now);
        ahead.limit.map(|limit| 1 << limit.halvings)
    }

    /// When the next packet may go, if not yet.
    pub fn held_until(&mut self, now: Instant) -> Option<Instant> {
        self.recover(now);
        self.limit
            .as_ref()
            .map(|limit| limit.next_send)
            .filter(|next| *next > now)
    }

    pub fn sent(&mut self, now: Instant, packets: u32) {
        if let Some(limit) = &mut self.limit {
            limit.next_send = now + Self::PACKET_TIME * (packets << limit.halvings);
        }
    }
}
