//! Faults that a user has asked for, and when each one strikes.

use std::cell::{Cell, RefCell};

use clap::{Args, Subcommand};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;
use serde::Serialize;
use softhca_monitor::{Refusal, number};
use softhca_wire::Qpn;

const MAX_FAULTS: usize = 64;
const LONGEST_DELAY: u64 = 60_000;

/// Something to go wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Subcommand)]
#[serde(tag = "fault", rename_all = "kebab-case")]
pub enum Fault {
    /// Lose a packet that the card sends
    Loss,
    /// Hold back a packet that the card sends
    Delay {
        #[arg(value_parser = clap::value_parser!(u64).range(1..=LONGEST_DELAY))]
        milliseconds: u64,
    },
    /// Send a packet twice
    Duplicate,
    /// Send a packet after the one that follows it
    Reorder,
    /// Flip a bit of a packet, so that the receiver finds its CRC wrong
    Corrupt,
    /// Pull the cable
    LinkDown,
    /// Plug the cable back in
    LinkUp,
    /// Fail a firmware command without running it (mthca)
    CommandFail {
        /// Only this command, such as SW2HW_CQ
        command: Option<String>,
        /// The status code
        #[arg(long, default_value = "1", value_parser = number::<u8>)]
        status: u8,
    },
    /// Never complete a firmware command (mthca)
    CommandHang {
        /// Only this command, such as SW2HW_CQ
        command: Option<String>,
    },
    /// Turn a good completion into an error, which stops its queue pair (mthca)
    CompletionError {
        /// The error, such as retries-exceeded
        #[arg(default_value = "local-operation")]
        status: String,
    },
    /// Lose an MSI-X interrupt
    LostInterrupt,
    /// Send an MSI-X interrupt that has no cause
    SpuriousInterrupt {
        #[arg(default_value_t = 0)]
        vector: u16,
    },
    /// Raise an asynchronous event, about --qp if it needs one (mthca)
    Event {
        /// The event, such as qp-fatal
        name: String,
    },
    /// Report a catastrophic error, after which the driver resets the card (mthca)
    Catastrophe,
    /// Raise a hardware error (qib)
    HardwareError {
        /// The error's bit, by name
        name: String,
    },
}

/// What a fault counts, to know when to strike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// A packet is sent, other than subnet management.
    Packet,
    Command,
    Completion,
    Interrupt,
}

impl Occasion {
    fn bit(self) -> u8 {
        1 << self as u8
    }
}

impl Fault {
    fn occasion(&self) -> Occasion {
        match self {
            Self::CommandFail { .. } | Self::CommandHang { .. } => Occasion::Command,
            Self::CompletionError { .. } => Occasion::Completion,
            Self::LostInterrupt => Occasion::Interrupt,
            _ => Occasion::Packet,
        }
    }

    /// Whether it happens by itself, rather than to something. Unless timed by packets, it happens at once.
    pub fn is_spontaneous(&self) -> bool {
        use Fault::*;
        matches!(
            self,
            LinkDown
                | LinkUp
                | SpuriousInterrupt { .. }
                | Event { .. }
                | Catastrophe
                | HardwareError { .. }
        )
    }
}

fn probability(text: &str) -> Result<f64, String> {
    let (digits, scale) = text
        .strip_suffix('%')
        .map_or((text, 1.0), |digits| (digits, 100.0));
    let value = digits
        .parse::<f64>()
        .ok()
        .map(|value| value / scale)
        .filter(|value| (0.0..=1.0).contains(value));
    value.ok_or("give a chance from 0 to 1, or from 0% to 100%".into())
}

/// When a fault strikes. With neither `nth` nor `rate`, it strikes once, at the first occasion.
#[derive(Args, Clone, Copy, Debug, Default)]
pub struct Trigger {
    /// Strike once, at the Nth occasion from now
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub nth: Option<u64>,
    /// Strike each occasion with this chance, such as 0.01 or 1%, until cleared
    #[arg(long, global = true, value_name = "CHANCE", conflicts_with = "nth", value_parser = probability)]
    pub rate: Option<f64>,
    /// Seed the chances of --rate
    #[arg(long, global = true, default_value_t = 1)]
    pub seed: u64,
    /// Only this queue pair's occasions
    #[arg(long, global = true, value_name = "QPN")]
    pub qp: Option<Qpn>,
}

/// A fault that is waiting to strike, as `fault list` shows it.
#[derive(Clone, Debug, Serialize)]
pub struct Armed {
    pub id: u64,
    #[serde(flatten)]
    pub fault: Fault,
    pub nth: Option<u64>,
    pub rate: Option<f64>,
    pub qp: Option<String>,
    pub occasions: u64,
    pub strikes: u64,
}

/// A fault that strikes now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strike {
    pub fault: Fault,
    /// The queue pair that it was aimed at.
    pub qp: Option<Qpn>,
}

struct Entry {
    shown: Armed,
    trigger: Trigger,
    rng: Pcg32,
}

#[derive(Default)]
pub struct Faults {
    entries: RefCell<Vec<Entry>>,
    /// A bit for each occasion that some fault counts.
    occasions: Cell<u8>,
    last_id: u64,
    /// Spontaneous faults that are due, for the end of the step.
    due: RefCell<Vec<Strike>>,
    strikes: Cell<u64>,
}

impl Faults {
    pub fn add(&mut self, fault: Fault, trigger: Trigger) -> Result<Armed, Refusal> {
        if self.entries.get_mut().len() == MAX_FAULTS {
            return Err(Refusal(format!(
                "{MAX_FAULTS} faults are armed already; remove some with `fault clear`"
            )));
        }
        self.last_id += 1;
        let (nth, rate, qp) = (
            trigger.nth,
            trigger.rate,
            trigger.qp.map(|qpn| qpn.to_string()),
        );
        let mut shown = Armed {
            id: self.last_id,
            fault,
            nth,
            rate,
            qp,
            occasions: 0,
            strikes: 0,
        };
        if shown.fault.is_spontaneous() && nth.is_none() && rate.is_none() {
            shown.strikes = 1;
            self.strikes.update(|strikes| strikes + 1);
            self.due.get_mut().push(Strike {
                fault: shown.fault.clone(),
                qp: trigger.qp,
            });
        } else {
            self.entries.get_mut().push(Entry {
                shown: shown.clone(),
                trigger,
                rng: Pcg32::seed_from_u64(trigger.seed),
            });
            self.refresh();
        }
        Ok(shown)
    }

    /// Removes one fault, or all, and returns them.
    pub fn clear(&mut self, id: Option<u64>) -> Vec<Armed> {
        let chosen = self
            .entries
            .get_mut()
            .extract_if(.., |entry| id.is_none_or(|id| id == entry.shown.id));
        let removed = chosen.map(|entry| entry.shown).collect();
        self.refresh();
        removed
    }

    pub fn list(&self) -> Vec<Armed> {
        self.entries
            .borrow()
            .iter()
            .map(|entry| entry.shown.clone())
            .collect()
    }

    /// How often any fault has struck.
    pub fn strikes(&self) -> u64 {
        self.strikes.get()
    }

    fn refresh(&self) {
        self.occasions.set(
            self.entries
                .borrow()
                .iter()
                .fold(0, |bits, entry| bits | entry.shown.fault.occasion().bit()),
        );
    }

    #[inline]
    pub fn awaits(&self, occasion: Occasion) -> bool {
        self.occasions.get() & occasion.bit() != 0
    }

    /// Counts an occasion that concerns `qps`, for each fault that `applies`, and returns one that strikes it.
    #[inline]
    pub fn strike(
        &self,
        occasion: Occasion,
        qps: [Option<Qpn>; 2],
        applies: impl Fn(&Fault) -> bool,
    ) -> Option<Fault> {
        if self.awaits(occasion) {
            self.count(occasion, qps, &applies)
        } else {
            None
        }
    }

    #[cold]
    fn count(
        &self,
        occasion: Occasion,
        qps: [Option<Qpn>; 2],
        applies: &dyn Fn(&Fault) -> bool,
    ) -> Option<Fault> {
        let mut struck = None;
        self.entries.borrow_mut().retain_mut(
            |Entry {
                 shown,
                 trigger,
                 rng,
             }| {
                let concerned = trigger.qp.is_none() || qps.contains(&trigger.qp);
                if shown.fault.occasion() != occasion || !concerned || !applies(&shown.fault) {
                    return true;
                }
                shown.occasions += 1;
                let wanted = trigger
                    .rate
                    .map_or(shown.occasions >= trigger.nth.unwrap_or(1), |rate| {
                        rng.random_bool(rate)
                    });
                // Two faults cannot both happen to one thing, so the later waits for the next.
                let strikes = wanted && (struck.is_none() || shown.fault.is_spontaneous());
                if strikes {
                    shown.strikes += 1;
                    self.strikes.update(|strikes| strikes + 1);
                    match shown.fault.clone() {
                        fault if fault.is_spontaneous() => self.due.borrow_mut().push(Strike {
                            fault,
                            qp: trigger.qp,
                        }),
                        fault => struck = Some(fault),
                    }
                }
                !strikes || trigger.rate.is_some()
            },
        );
        self.refresh();
        struck
    }

    /// The spontaneous faults that are due.
    #[inline]
    pub fn take_due(&mut self) -> Vec<Strike> {
        std::mem::take(self.due.get_mut())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strikes(trigger: Trigger, qp: Option<Qpn>) -> Vec<usize> {
        let mut faults = Faults::default();
        faults.add(Fault::Loss, trigger).unwrap();
        (1..=10_000)
            .filter(|_| {
                faults
                    .strike(Occasion::Packet, [qp, None], |_| true)
                    .is_some()
            })
            .collect()
    }

    #[test]
    fn a_fault_strikes_once_at_its_occasion() {
        assert_eq!(strikes(Trigger::default(), None), [1]);
        let aimed = Trigger {
            nth: Some(7),
            qp: Some(Qpn::new(5)),
            ..Trigger::default()
        };
        assert_eq!(strikes(aimed, Some(Qpn::new(5))), [7]);
        assert_eq!(strikes(aimed, Some(Qpn::new(6))), [0; 0]);
    }

    #[test]
    fn a_rate_repeats_with_its_seed() {
        let rate = |seed| {
            strikes(
                Trigger {
                    rate: probability("1%").ok(),
                    seed,
                    ..Trigger::default()
                },
                None,
            )
        };
        assert!((70..130).contains(&rate(1).len()));
        assert_eq!(rate(1), rate(1));
        assert_ne!(rate(1), rate(2));
    }
}
