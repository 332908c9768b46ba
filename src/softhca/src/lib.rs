//! The command line: parses arguments and hands over to one command.

mod demo;
mod lab;
mod monitor;
mod sandbox;
mod serve;
mod subnet;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use log::Level;

/// An InfiniBand card in a process, for QEMU guests with stock drivers.
#[derive(Parser)]
#[command(name = "softhca", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure RDMA between two guests with mthca cards, then show a qib card's SDMA queue
    Demo(demo::Args),
    /// Run one card for a QEMU that you start, and print the arguments that attach it
    Serve(serve::Args),
    /// Boot guests with cards, and run a script or a shell on each
    Lab(Box<lab::Args>),
    /// Run a command on a live card, or open a prompt
    Monitor(monitor::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    env_logger::Builder::from_env(
        env_logger::Env::default().default_filter_or("warn,softhca=info"),
    )
    .format(|out, record| match record.level() {
        Level::Info => writeln!(out, "{}", record.args()),
        Level::Warn => writeln!(out, "warning: {}", record.args()),
        Level::Error => writeln!(out, "error: {}", record.args()),
        _ => writeln!(out, "{}: {}", record.target(), record.args()),
    })
    .init();
    let result = match cli.command {
        Command::Demo(args) => demo::run(args),
        Command::Serve(args) => serve::run(args).map(|()| ExitCode::SUCCESS),
        Command::Lab(args) => lab::run(*args),
        Command::Monitor(args) => monitor::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
