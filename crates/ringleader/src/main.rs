//! The `ringleader` binary.
//!
//! - [`serve`] starts a node from its [`config`] and its [`data_dir`].
//! - [`driver`] is the event loop that does the I/O of a `worker::Node`.
//! - [`http`] is the node's API, and [`admin`] the commands that call it.
//! - [`dev`] runs a cluster of `serve` processes.
//! - [`limits`] fits a node into its machine or container.
//! - [`recover`] works on the directory of a stopped node.

mod admin;
mod config;
mod data_dir;
mod dev;
mod driver;
mod help;
mod http;
mod limits;
mod logging;
mod process;
mod recover;
mod serve;
mod signals;
mod threads;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::logging::LogFormat;

/// A distributed key-value store for Redis clients that never loses an acknowledged write
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine
    Dev(dev::DevFlags),
    /// Run one node
    Serve(Box<config::ServeFlags>),
    /// Let a stopped node go on without a majority that is lost for good. This can lose data
    Recover(recover::RecoverFlags),
    #[command(flatten)]
    Admin(admin::Command),
    /// Print a script that completes this program's commands in a shell
    Completions { shell: clap_complete::Shell },
}

fn main() {
    if let Err(error) = run() {
        logging::write_fatal(&error);
        process::exit(1);
    }
    process::exit(0)
}

fn run() -> Result<()> {
    signals::defer()?;
    process::exit_on_panic();
    process::create_private_files();
    limits::conserve_address_space()?;
    let matches = config::with_file(help::with_examples(Cli::command()))?;
    let command = Cli::from_arg_matches(&matches)?.command;
    logging::start(if let Command::Serve(flags) = &command { flags.log_format } else { LogFormat::Text })?;
    if matches!(command, Command::Serve(_) | Command::Dev(_)) {
        signals::watch(matches!(command, Command::Dev(_)))?;
        logging::start_queue()?;
    } else {
        signals::restore_defaults()?;
    }
    match command {
        Command::Dev(flags) => dev::run(flags),
        Command::Serve(flags) => serve::run(config::Settings::resolve(*flags)?),
        Command::Recover(flags) => recover::run(flags),
        Command::Admin(command) => admin::run(command),
        Command::Completions { shell } => help::print_completions(shell, Cli::command()),
    }
}
