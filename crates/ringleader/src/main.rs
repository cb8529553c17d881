//! The `ringleader` binary: parses the arguments, and hands them to [`server`] or [`cli`].

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use process::logging::{self, LogFormat};
use process::signals;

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
    Dev(server::DevFlags),
    /// Run one node
    Serve(Box<server::ServeFlags>),
    /// Let a stopped node go on without a majority that is lost for good. This can lose data
    Recover(server::RecoverFlags),
    #[command(flatten)]
    Admin(cli::Command),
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
    server::conserve_address_space()?;
    let matches = server::parse_arguments(cli::with_examples(Cli::command()))?;
    let command = Cli::from_arg_matches(&matches)?.command;
    logging::start(if let Command::Serve(flags) = &command { flags.log_format } else { LogFormat::Text })?;
    if matches!(command, Command::Serve(_) | Command::Dev(_)) {
        signals::watch(matches!(command, Command::Dev(_)))?;
        logging::start_queue()?;
    } else {
        signals::restore_defaults()?;
    }
    match command {
        Command::Dev(flags) => server::dev(flags, cli::bring_up),
        Command::Serve(flags) => server::serve(*flags),
        Command::Recover(flags) => server::recover(flags),
        Command::Admin(command) => cli::run(command),
        Command::Completions { shell } => cli::print_completions(shell, Cli::command()),
    }
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        let root = cli::with_examples(Cli::command());
        for command in root.get_subcommands().chain([&root]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  ringleader ")).collect();
            assert!(!examples.is_empty(), "{} has no examples", command.get_name());
            for example in examples {
                let words = example.split_whitespace().take_while(|&word| word != ">");
                if let Err(error) = Cli::command().try_get_matches_from(words) {
                    assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{example}: {error}");
                }
            }
        }
    }
}
