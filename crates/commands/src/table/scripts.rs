//! The commands for scripts and functions.

use super::*;
use crate::command::counted_keys;
use crate::local::introspection;
use crate::scripting::Mode::{ReadOnly, ReadWrite};
use crate::scripting::{self, functions, scripts};

pub(super) const FAMILY: Family = Family {
    title: "Scripts",
    notes: "A script may touch any keys, declared or not. [Scripts](scripts.md) has the limits and the differences.",
    commands: COMMANDS,
};

const DECLARED: KeyPositions = NO_KEYS.and(counted_keys::<2>);

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("eval", -3, SCRIPTING | NO_SCRIPT | MAY_WRITE | FETCHES_ALL,
        Keys(DECLARED, with!(scripts::eval, ReadWrite)),
        "script, numkeys, [key]..., [arg]...", "Runs a Lua script, and loads it."),
    row!("eval_ro", -3, SCRIPTING | NO_SCRIPT | COPIES | GATHERS,
        Keys(DECLARED, with!(scripts::eval, ReadOnly)),
        "script, numkeys, [key]..., [arg]...", "Runs a Lua script that only reads."),
    row!("evalsha", -3, SCRIPTING | NO_SCRIPT | MAY_WRITE | FETCHES_ALL,
        Keys(DECLARED, with!(scripts::evalsha, ReadWrite)),
        "sha1, numkeys, [key]..., [arg]...", "Runs a loaded script."),
    row!("evalsha_ro", -3, SCRIPTING | NO_SCRIPT | COPIES | GATHERS,
        Keys(DECLARED, with!(scripts::evalsha, ReadOnly)),
        "sha1, numkeys, [key]..., [arg]...", "Runs a loaded script that only reads."),
    row!("fcall", -3, SCRIPTING | NO_SCRIPT | MAY_WRITE | FETCHES_ALL,
        Keys(DECLARED, with!(functions::fcall, ReadWrite)),
        "function, numkeys, [key]..., [arg]...", "Calls a function.")
        .differs("The library's top level runs before each call, so its locals keep nothing between calls."),
    row!("fcall_ro", -3, SCRIPTING | NO_SCRIPT | COPIES | GATHERS,
        Keys(DECLARED, with!(functions::fcall, ReadOnly)),
        "function, numkeys, [key]..., [arg]...", "Calls a function that has the flag no-writes."),
    row!("script", -2, [], Container(SCRIPT, None),
        "", "Manages the loaded scripts."),
    row!("function", -2, [], Container(FUNCTION, None),
        "", "Manages the libraries of functions."),
];

#[rustfmt::skip]
const SCRIPT: &[Command] = &[
    row!("script|load", 3, SCRIPTING | NO_SCRIPT | MAY_WRITE, Keys(NO_KEYS, scripts::load),
        "script", "Stores a script for all nodes, and gives its SHA-1.")
        .differs("The script outlives restarts."),
    row!("script|exists", -3, SCRIPTING | NO_SCRIPT, Keys(NO_KEYS, scripts::exists),
        "sha1...", "Says which scripts are loaded."),
    row!("script|flush", -2, SCRIPTING | NO_SCRIPT | FREES | MAY_WRITE, Keyspace(scripts::flush),
        "[ASYNC|SYNC]", "Drops all scripts."),
    row!("script|kill", 2, SCRIPTING | NO_SCRIPT | EVERY_NODE, Connection(scripting::kill_script),
        "", "Ends the long scripts on all nodes.")
        .differs("It also ends a script that has written, and undoes the writes."),
    row!("script|debug", 3, SCRIPTING | NO_SCRIPT, Connection(scripts::debug),
        "NO", "Leaves the debugger off.")
        .differs("There is no debugger, so `YES` and `SYNC` are errors."),
    row!("script|help", 2, SCRIPTING, Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const FUNCTION: &[Command] = &[
    row!("function|load", -3, SCRIPTING | NO_SCRIPT | WRITE | GROWS, Keyspace(functions::load),
        "[REPLACE], code", "Stores a library for all nodes."),
    row!("function|delete", 3, SCRIPTING | NO_SCRIPT | FREES | WRITE, Keyspace(functions::delete),
        "library", "Drops a library."),
    row!("function|flush", -2, SCRIPTING | NO_SCRIPT | FREES | WRITE, Keyspace(functions::flush),
        "[ASYNC|SYNC]", "Drops all libraries."),
    row!("function|dump", 2, SCRIPTING | NO_SCRIPT, Keys(NO_KEYS, functions::dump),
        "", "Gives all libraries as a payload in the format of Redis."),
    row!("function|restore", -3, SCRIPTING | NO_SCRIPT | WRITE | GROWS, Keyspace(functions::restore),
        "payload, [FLUSH|APPEND|REPLACE]", "Stores the libraries of a payload."),
    row!("function|list", -2, SCRIPTING | NO_SCRIPT, Keys(NO_KEYS, functions::list),
        "[LIBRARYNAME pattern], [WITHCODE]", "Describes the libraries."),
    row!("function|stats", 2, SCRIPTING | NO_SCRIPT, Keys(NO_KEYS, functions::stats),
        "", "Counts the libraries and functions.")
        .differs("`running_script` is always null."),
    row!("function|kill", 2, SCRIPTING | NO_SCRIPT | EVERY_NODE, Connection(scripting::kill_function),
        "", "Ends the long functions on all nodes.")
        .differs("It also ends a function that has written, and undoes the writes."),
    row!("function|help", 2, SCRIPTING, Connection(introspection::help),
        "", "Lists the subcommands."),
];
