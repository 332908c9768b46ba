//! The monitor's `sdma` commands.

use std::sync::Arc;

use clap::{Subcommand, value_parser};
use softhca_card::Io;
use softhca_monitor::{Answer, Outcome, Refusal};

use super::dump::{Dump, Progress, packets};
use super::error::SdmaError;
use super::snapshot::{Entry, Snapshot};
use super::{HISTORY, Sdma};
use crate::chip::Chip;

#[derive(Subcommand)]
pub enum SdmaCommand {
    /// Hold the engine, so that its queue fills
    Pause,
    /// Hold the engine, and let it consume a few descriptors
    Step {
        #[arg(value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=HISTORY as i64))]
        count: u16,
    },
    /// Let the engine run again
    Resume,
    /// Show the descriptors consumed most recently, oldest first
    History {
        #[arg(value_name = "N", default_value_t = 16, value_parser = value_parser!(u16).range(1..=HISTORY as i64))]
        count: u16,
    },
    /// Raise an error, which halts the engine until the driver has cleaned up
    Fail {
        #[arg(ignore_case = true)]
        error: SdmaError,
    },
    /// Show the engine as it was at its last error, injected or real
    Error,
}

fn dump(snapshot: Arc<Snapshot>) -> Answer {
    Answer::deferred(move || Answer::with_text(Dump::from(&*snapshot)))
}

impl Sdma {
    pub fn run_command(
        &mut self,
        chip: &mut Chip,
        io: &mut Io<'_>,
        command: Option<SdmaCommand>,
    ) -> Outcome {
        let shown = match command {
            None => return Ok(dump(self.snapshot(chip, io.memory).into())),
            Some(SdmaCommand::Error) => {
                let none = || Refusal("the engine has had no error; `sdma fail` raises one".into());
                return self.probe.last_failure.clone().map(dump).ok_or_else(none);
            }
            Some(SdmaCommand::Pause) => {
                self.probe.paused = true;
                0
            }
            Some(SdmaCommand::Resume) => {
                self.probe.paused = false;
                0
            }
            Some(SdmaCommand::Step { count }) => {
                self.probe.paused = true;
                self.run(chip, io, count.into())
            }
            Some(SdmaCommand::History { count }) => count.into(),
            Some(SdmaCommand::Fail { error }) => {
                if self.stop(chip).is_some() {
                    return Err(Refusal(
                        "the engine is stopped already, so the driver would not notice; `sdma` says why".into(),
                    ));
                }
                self.fail(chip, io, error.because("injected by the monitor"));
                0
            }
        };
        Ok(self.progress(chip, io, shown))
    }

    /// The last `count` descriptors consumed, and the engine's state.
    fn progress(&self, chip: &Chip, io: &Io<'_>, count: usize) -> Answer {
        let mut earlier: Vec<Entry> = self.probe.history.iter().copied().collect();
        let snapshot = self.snapshot(chip, io.memory);
        Answer::deferred(move || {
            let entries = earlier.split_off(earlier.len().saturating_sub(count));
            Answer::with_text(Progress {
                consumed: packets(&entries, unfinished(&earlier), |index| {
                    snapshot.ring.after(index)
                }),
                status: (&snapshot).into(),
            })
        })
    }
}

/// The first index and leading bytes of the packet that `entries` end within.
fn unfinished(entries: &[Entry]) -> Option<(u16, Vec<u8>)> {
    let open = entries.rsplit(|entry| entry.descriptor.last()).next()?;
    let first = open.iter().rposition(|entry| entry.descriptor.first())?;
    let bytes = open[first..].iter().flat_map(Entry::lead).copied();
    Some((open[first].index, bytes.collect()))
}
