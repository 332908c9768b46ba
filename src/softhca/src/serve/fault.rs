//! `fault`: arming, listing and clearing faults, from the monitor or the command line.

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use softhca_card::{Fault, Trigger};
use softhca_monitor::{Answer, Outcome, Refusal};

use super::host::Host;

#[derive(Clone, Subcommand)]
enum Action {
    /// List the faults that wait to strike
    List,
    /// Remove one fault, or all
    Clear { id: Option<u64> },
    #[command(flatten)]
    Add(Fault),
}

#[derive(Clone, Parser)]
#[command(
    name = "--fault",
    no_binary_name = true,
    after_help = "Examples:
  fault loss --rate 1%
  fault command-fail SW2HW_CQ --nth 2
  fault event qp-fatal --qp 0x40c"
)]
pub struct Request {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    trigger: Trigger,
}

impl Request {
    /// Reads the value of `serve --fault`.
    pub fn from_words(words: &str) -> Result<Self> {
        let words = words.to_ascii_lowercase();
        Self::try_parse_from(words.split_whitespace())
            .map_err(Refusal::from)
            .context("cannot read --fault")
    }

    pub fn run(self, host: &mut Host) -> Outcome {
        match self.action {
            Action::List => Ok(Answer::new(host.faults.list())),
            Action::Clear { id } => match (id, host.faults.clear(id)) {
                (Some(id), removed) if removed.is_empty() => {
                    Err(Refusal(format!("no fault {id} is armed; see `fault list`")))
                }
                (_, removed) => Ok(Answer::new(removed)),
            },
            Action::Add(fault) => {
                host.check_fault(&fault, self.trigger.qp)?;
                host.faults.add(fault, self.trigger).map(Answer::new)
            }
        }
    }
}
