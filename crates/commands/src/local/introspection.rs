//! `COMMAND` and `HELP`, which describe the command table.

use resp::Writer;

use crate::acl::category::Category;
use crate::command::KeyPositions;
use crate::failure::{Checked, Refusal, SYNTAX, ensure};
use crate::flags::Flags;
use crate::glob::Glob;
use crate::parse::{Args, Keyword};
use crate::table;
use crate::{Command, Context, Scope};

const FLAG_NAMES: [(Flags, &str); 9] = [
    (Flags::WRITE, "write"),
    (Flags::READ, "readonly"),
    (Flags::GROWS, "denyoom"),
    (Flags::ADMIN, "admin"),
    (Flags::PUBSUB, "pubsub"),
    (Flags::NO_SCRIPT, "noscript"),
    (Flags::BLOCKING, "blocking"),
    (Flags::FAST, "fast"),
    (Flags::NO_AUTH, "no_auth"),
];

pub(crate) fn count(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.integer(existing(context, table::commands()).count() as i64);
    Ok(())
}

pub(crate) fn info(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let commands = named_or_all(context, args)?;
    out.array(commands.len());
    for command in commands {
        match command {
            Some(command) => write_info(command, out),
            None => out.null(),
        }
    }
    Ok(())
}

pub(crate) fn docs(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    write_docs(&named_or_all(context, args)?.into_iter().flatten().collect::<Vec<_>>(), out);
    Ok(())
}

pub(crate) fn list(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let filter = match &args[2..] {
        [] => None,
        [word, by, value] if word.eq_ignore_ascii_case(b"filterby") => Some((Keyword::new(by), value)),
        _ => return Err(SYNTAX),
    };
    super::few(args)?;
    let mut names = Vec::new();
    for command in existing(context, table::with_subcommands()) {
        let passes = match filter.as_ref().map(|(by, value)| (by.bytes(), value)) {
            None => true,
            Some((b"module", _)) => false,
            Some((b"aclcat", wanted)) => {
                Category::named(wanted).is_some_and(|category| category.contains(command))
            }
            Some((b"pattern", pattern)) => {
                Glob::new(&pattern.to_ascii_lowercase()).matches(command.name.as_bytes())?
            }
            Some(_) => return Err(SYNTAX),
        };
        names.extend(passes.then_some(command.name));
    }
    out.array(names.len());
    names.into_iter().for_each(|name| out.bulk(name));
    Ok(())
}

pub(crate) fn getkeys(_: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let (command, request) = command_with_keys(args)?;
    out.array(command.keys(request).count());
    command.keys(request).for_each(|key| out.bulk(key));
    Ok(())
}

pub(crate) fn getkeysandflags(_: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let (command, request) = command_with_keys(args)?;
    out.array(command.keys(request).count());
    for key in command.keys(request) {
        out.array(2);
        out.bulk(key);
        write_set(key_flags(command), out);
    }
    Ok(())
}

pub(crate) fn help(_: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let container = table::find(args[0]).ok_or(SYNTAX)?;
    out.array(1 + 2 * container.subcommands().len());
    out.simple(&format!("{} takes one of these subcommands:", container.name.to_uppercase()));
    for subcommand in container.subcommands() {
        out.simple(&subcommand.last_word().to_uppercase());
        out.simple(&format!("    {}", subcommand.summary));
    }
    Ok(())
}

fn command_with_keys(args: Args) -> Checked<(&'static Command, Args)> {
    let request = &args[2..];
    let command = table::find(request[0]).ok_or(Refusal::new("ERR Invalid command specified"))?;
    ensure(command.scope() == Scope::Keys, Refusal::new("ERR The command has no key arguments"))?;
    let wrong_arity = Refusal::new("ERR Invalid number of arguments specified for command");
    ensure(command.accepts(request.len()), wrong_arity)?;
    Ok((command, request))
}

/// Leaves out those that wait for a later cluster version.
pub(super) fn existing(
    context: &Context,
    commands: impl IntoIterator<Item = &'static Command>,
) -> impl Iterator<Item = &'static Command> {
    commands.into_iter().filter(|command| command.exists_at(context.connection.cluster_version))
}

fn named_or_all(context: &Context, args: Args) -> Checked<Vec<Option<&'static Command>>> {
    let find = |name: &&[u8]| match name.iter().position(|&byte| byte == b'|') {
        Some(bar) => table::find(&name[..bar])?.subcommand(&name[bar + 1..]),
        None => table::find(name),
    };
    Ok(match super::few(args.get(2..).unwrap_or_default())? {
        [] => existing(context, table::commands()).map(Some).collect(),
        names => names.iter().map(|name| existing(context, find(name)).next()).collect(),
    })
}

fn names_of(command: &Command, names: &[(Flags, &'static str)]) -> Vec<&'static str> {
    names.iter().filter(|(flag, _)| command.has(*flag)).map(|(_, name)| *name).collect()
}

fn write_categories(command: &Command, out: &mut Writer) {
    let categories: Vec<_> = Category::all().filter(|category| category.contains(command)).collect();
    out.set(categories.len());
    categories.into_iter().for_each(|category| out.simple(&format!("@{}", category.name())));
}

/// The most that a command may do to any of its keys.
fn key_flags(command: &Command) -> &'static [&'static str] {
    if command.is_write() { &["RW", "access", "update"] } else { &["RO", "access"] }
}

fn write_set(names: &[&str], out: &mut Writer) {
    out.set(names.len());
    names.iter().for_each(|name| out.simple(name));
}

fn write_info(command: &Command, out: &mut Writer) {
    let KeyPositions { first, last, step, .. } = command.key_positions();
    out.array(10);
    out.bulk(command.name);
    out.integer(command.arity.into());
    let mut flags = names_of(command, &FLAG_NAMES);
    flags.extend(command.key_positions().movable.map(|_| "movablekeys"));
    write_set(&flags, out);
    [first as i64, last as i64, step as i64].into_iter().for_each(|number| out.integer(number));
    write_categories(command, out);
    // No routing tips: any node gives the whole answer, so a client must not ask them all and add up.
    out.set(0);
    out.set(usize::from(first > 0));
    if first > 0 {
        write_key_specification(command, out);
    }
    out.array(command.subcommands().len());
    command.subcommands().iter().for_each(|subcommand| write_info(subcommand, out));
}

fn write_key_specification(command: &Command, out: &mut Writer) {
    let KeyPositions { first, last, step, .. } = command.key_positions();
    let last_from_first = if last < 0 { last as i64 } else { last as i64 - first as i64 };
    out.map(3);
    out.bulk("flags");
    write_set(key_flags(command), out);
    write_search("begin_search", "index", &[("index", first as i64)], out);
    write_search(
        "find_keys",
        "range",
        &[("lastkey", last_from_first), ("keystep", step as i64), ("limit", 0)],
        out,
    );
}

fn write_search(stage: &str, kind: &str, parameters: &[(&str, i64)], out: &mut Writer) {
    out.bulk(stage);
    out.map(2);
    ["type", kind, "spec"].into_iter().for_each(|text| out.bulk(text));
    out.map(parameters.len());
    for (name, value) in parameters {
        out.bulk(name);
        out.integer(*value);
    }
}

fn write_docs(commands: &[&Command], out: &mut Writer) {
    out.map(commands.len());
    for command in commands {
        let subcommands: Vec<_> = command.subcommands().iter().collect();
        out.bulk(command.name);
        out.map(3 + usize::from(!subcommands.is_empty()));
        ["summary", command.summary, "group", group(command)].into_iter().for_each(|text| out.bulk(text));
        out.bulk("arguments");
        out.array(command.arguments.split_terminator(", ").count());
        command.arguments.split_terminator(", ").for_each(|argument| write_argument(argument, out));
        if !subcommands.is_empty() {
            out.bulk("subcommands");
            write_docs(&subcommands, out);
        }
    }
}

fn write_argument(syntax: &str, out: &mut Writer) {
    let flags =
        [syntax.starts_with('[').then_some("optional"), syntax.ends_with("...").then_some("multiple")];
    let name = syntax.trim_matches(['[', ']', '.']);
    out.map(4);
    ["name", name, "type", "string", "display_text", name, "flags"]
        .into_iter()
        .for_each(|text| out.bulk(text));
    write_set(&flags.into_iter().flatten().collect::<Vec<_>>(), out);
}

fn group(command: &Command) -> &'static str {
    let groups = [
        (Flags::STRING, "string"),
        (Flags::KEYSPACE, "generic"),
        (Flags::CONNECTION, "connection"),
        (Flags::SET, "set"),
        (Flags::SORTED_SET, "sorted-set"),
        (Flags::LIST, "list"),
        (Flags::HASH, "hash"),
        (Flags::BITMAP, "bitmap"),
        (Flags::HYPERLOGLOG, "hyperloglog"),
        (Flags::GEO, "geo"),
        (Flags::STREAM, "stream"),
        (Flags::PUBSUB, "pubsub"),
        (Flags::SCRIPTING, "scripting"),
        (Flags::TRANSACTION, "transactions"),
    ];
    names_of(command, &groups).first().unwrap_or(&"server")
}
