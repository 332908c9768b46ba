//! The command line: parses arguments and hands over to one command.

mod cache;
mod demo;
mod doctor;
mod lab;
mod logging;
mod monitor;
mod reference;
mod sandbox;
mod serve;
mod subnet;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// An InfiniBand card in a process, for QEMU guests with stock drivers.
#[derive(Parser)]
#[command(name = "softhca", version, arg_required_else_help = true)]
#[command(after_help = "Examples:
  softhca demo                                     see it work
  softhca lab --nodes mthca,qib                    a shell on each of two guests
  softhca serve --model mthca --socket hca.sock    a card for your own QEMU")]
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
    /// Say what this host lacks for cards and labs
    Doctor(doctor::Args),
    /// Show or clear what labs have fetched and built
    Cache(cache::Args),
    /// Print a shell's completion script
    Completions(reference::Completions),
    /// Write the manual pages into a folder
    Manual(reference::Manual),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::init();
    let result = match cli.command {
        Command::Demo(args) => demo::run(args),
        Command::Serve(args) => serve::run(args).map(|()| ExitCode::SUCCESS),
        Command::Lab(args) => lab::run(*args),
        Command::Monitor(args) => monitor::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Cache(args) => cache::run(args).map(|()| ExitCode::SUCCESS),
        Command::Completions(args) => args.print(Cli::command()).map(|()| ExitCode::SUCCESS),
        Command::Manual(args) => args.write(Cli::command()).map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
