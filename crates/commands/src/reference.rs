//! `docs/manual/commands.md`, made from the command table.

use crate::Command;
use crate::table::{FAMILIES, Family};

const PREFACE: &str = "\
# Commands

<!-- Made from crates/commands/src/table by `UPDATE_EXPECT=1 cargo test -p ringleader-commands reference`. -->

Ringleader speaks RESP2, RESP3 and inline commands, with the replies and error texts of Valkey. It reports
itself as Redis 7.2 and has 16 databases. A command or option that is not listed here is an error. Sizes are
bounded by the [limits](limits.md).
";

pub fn reference_page() -> String {
    FAMILIES.iter().map(section).fold(PREFACE.to_owned(), |page, section| page + &section)
}

fn section(family: &Family) -> String {
    let commands = || family.commands.iter().flat_map(Command::with_subcommands);
    let mut text = format!("\n## {}\n\n", family.title);
    if !family.notes.is_empty() {
        text += &format!("{}\n\n", family.notes);
    }
    text += "| Command | What it does |\n| --- | --- |\n";
    for command in commands().filter(|command| command.subcommands().is_empty()) {
        let syntax = format!("{} {}", title(command), command.arguments.replace(", ", " "));
        text += &format!("| `{}` | {} |\n", syntax.trim_end().replace('|', "\\|"), command.summary);
    }
    let differing = commands().filter(|command| !command.difference.is_empty());
    let differences: String =
        differing.map(|command| format!("- `{}`: {}\n", title(command), command.difference)).collect();
    if !differences.is_empty() {
        text += &format!("\nDifferences from Redis:\n\n{differences}");
    }
    text
}

fn title(command: &Command) -> String {
    command.name.replace('|', " ").to_uppercase()
}
