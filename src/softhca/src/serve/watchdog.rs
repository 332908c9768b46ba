//! Announcing the driver's violations, and ending the process for them under `--strict`.

use std::fmt;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::Serialize;
use softhca_card::{Journal, Violation};
use softhca_pci::DmaError;

/// The violations that are logged. The monitor has the rest.
const LOGGED: usize = 100;
/// QEMU takes memory away just before it resets the card or exits, which is no fault of the driver's.
/// So a failed DMA counts only if neither follows within this time.
const DMA_GRACE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Watchdog {
    /// Where to report that the command must end, under `--strict`.
    pub fatal: Option<Sender<Result<()>>>,
    logged: usize,
    failed_dma: Option<(Instant, DmaError)>,
}

fn describe(violation: &Violation) -> String {
    let times = if violation.count > 1 {
        format!(" ({} times)", violation.count)
    } else {
        String::new()
    };
    let events: String = violation
        .events
        .iter()
        .map(|event| format!("\n  after {event}"))
        .collect();
    format!(
        "violation: {}: {}{times}{events}",
        violation.object, violation.rule
    )
}

/// The answer to `violations`.
#[derive(Serialize)]
pub struct Violations(pub Vec<Violation>);

impl fmt::Display for Violations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("none");
        }
        self.0
            .iter()
            .try_for_each(|violation| writeln!(f, "{}", describe(violation)))
    }
}

impl Watchdog {
    pub fn card_was_reset(&mut self) {
        self.failed_dma = None;
    }

    /// Looks over a step, and returns when to look again.
    #[inline]
    pub fn review(
        &mut self,
        journal: &mut Journal,
        failed_dma: Option<DmaError>,
        now: Instant,
    ) -> Option<Instant> {
        self.failed_dma = self
            .failed_dma
            .or(failed_dma.map(|error| (now + DMA_GRACE, error)));
        if let Some((_, error)) = self.failed_dma.take_if(|(due, _)| *due <= now) {
            match error {
                DmaError::NotBusMaster => {
                    journal.violation("the PCI function", "DMA needs bus mastering to be on")
                }
                DmaError::Unmapped(at) => journal.violation(
                    format_args!("bus address {at:#x}"),
                    "DMA must stay within mapped guest memory",
                ),
                DmaError::ReadOnly(at) => journal.violation(
                    format_args!("bus address {at:#x}"),
                    "DMA must not write to memory that is mapped read-only",
                ),
                DmaError::Lost => log::error!("DMA fails: {error}; restart QEMU"),
                DmaError::Misaligned(at) => journal.violation(
                    format_args!("bus address {at:#x}"),
                    "an atomic's memory must be aligned to 8 bytes",
                ),
            }
        }
        for violation in journal.take_new_violations() {
            self.logged += 1;
            if let Some(fatal) = self.fatal.take() {
                // The receiver is gone only when the process is ending anyway.
                let _ = fatal.send(Err(anyhow!(
                    "{}\nstopping, because of --strict",
                    describe(violation)
                )));
            } else if self.logged < LOGGED {
                log::warn!("{}", describe(violation));
            } else if self.logged == LOGGED {
                log::warn!(
                    "further violations are not logged; the monitor's `violations` lists them"
                );
            }
        }
        self.failed_dma.map(|(due, _)| due)
    }
}
