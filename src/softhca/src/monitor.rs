//! `softhca monitor`: the client of a card's monitor socket.

use std::env::home_dir;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use softhca_monitor::{Client, ClientError, Format, join, prompt};

/// In the home folder.
const HISTORY_FILE: &str = ".softhca_history";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  softhca monitor hca.mon                 open a prompt
  softhca monitor hca.mon help            list this card's commands
  softhca monitor hca.mon sdma            dump a qib card's SDMA queue
  softhca monitor hca.mon --json counters")]
pub struct Args {
    /// The socket that `softhca serve --monitor` created
    path: PathBuf,
    /// Answer in one line of JSON
    #[arg(long)]
    json: bool,
    /// The command to run; without one, commands are read from a prompt or standard input
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let format = if args.json {
        Format::Json
    } else {
        Format::Text
    };
    let client = Client {
        path: args.path,
        format,
    };
    let outcome = if args.command.is_empty() {
        let history = home_dir().map(|home| home.join(HISTORY_FILE));
        prompt(&client, history.as_deref())
    } else {
        client
            .run_for_user(&join(&args.command)?, None)
            .map(|()| true)
    };
    match outcome {
        Ok(true) => return Ok(ExitCode::SUCCESS),
        Ok(false) => {}
        Err(refusal @ ClientError::Refused(_)) => eprintln!("{refusal}"),
        Err(error) => return Err(error.into()),
    }
    Ok(ExitCode::FAILURE)
}
