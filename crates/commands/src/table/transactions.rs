//! `MULTI` and its kin.

use super::*;

pub(super) const FAMILY: Family = Family {
    title: "Transactions",
    notes: "A transaction may touch any keys. [Across groups](../internals/transactions.md) says how.",
    commands: COMMANDS,
};

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("multi", 1, TRANSACTION | NO_SCRIPT | FAST, Node(NodeCommand::Multi, NO_KEYS),
        "", "Starts to queue commands for EXEC.")
        .differs("It refuses the commands that subscribe, track, or change users or settings."),
    row!("exec", 1, TRANSACTION | NO_SCRIPT, Node(NodeCommand::Exec, NO_KEYS),
        "", "Runs the queued commands as one, unless a watched key has changed."),
    row!("discard", 1, TRANSACTION | NO_SCRIPT | FAST, Node(NodeCommand::Discard, NO_KEYS),
        "", "Drops the queued commands and the watches."),
    row!("watch", -2, TRANSACTION | NO_SCRIPT | FAST, Node(NodeCommand::Watch, ALL_KEYS),
        "key...", "Makes the next EXEC fail if one of the keys changes.")
        .differs("A failover or a move of the key makes the next `EXEC` fail, as a change would. So does a \
            flush, even if the key did not exist."),
    row!("unwatch", 1, TRANSACTION | NO_SCRIPT | FAST, Node(NodeCommand::Unwatch, NO_KEYS),
        "", "Drops the watches."),
];
