//! The command line: parses arguments and hands over to one command.

use std::process::ExitCode;

use clap::Parser;

/// An InfiniBand card in a process, for QEMU guests with stock drivers.
#[derive(Parser)]
#[command(name = "softhca", version, arg_required_else_help = true)]
struct Cli {}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    Cli::parse();
    env_logger::Builder::from_env(
        env_logger::Env::default().default_filter_or("warn,softhca=info"),
    )
    .init();
    ExitCode::SUCCESS
}
