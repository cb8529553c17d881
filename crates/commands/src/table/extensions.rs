//! The commands that Redis lacks.

use super::*;
use crate::data::{load, object};
use crate::local::connection;

pub(super) const FAMILY: Family = Family {
    title: "Beyond Redis",
    notes: "These serve [local reads](observers.md) and [backups](backup.md#commands).",
    commands: COMMANDS,
};

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("readonly", 1, CONNECTION | NO_SCRIPT | FAST, Connection(connection::read_locally::<true>),
        "", "Has this connection's reads answered from the node's own copy."),
    row!("readwrite", 1, CONNECTION | NO_SCRIPT | FAST, Connection(connection::read_locally::<false>),
        "", "Makes this connection's reads linearizable."),
    row!("rl.nodes", 1, CONNECTION | NO_SCRIPT, Node(NodeCommand::Nodes, NO_KEYS),
        "", "Lists the client address, site and role of every node."),
    row!("rl.sync", 1, CONNECTION | NO_SCRIPT, Node(NodeCommand::Sync, NO_KEYS),
        "", "Waits until this node has applied all that was acknowledged before."),
    row!("rl.token", 1, CONNECTION | NO_SCRIPT | FAST, Node(NodeCommand::Token, NO_KEYS),
        "", "Gives a token for all that this connection has read and written."),
    row!("rl.after", 2, CONNECTION | NO_SCRIPT, Node(NodeCommand::After, NO_KEYS),
        "token", "Makes later local reads at least as new as a token."),
    row!("rl.pin", 1, ANY_KEY | ADMIN | NO_SCRIPT, Node(NodeCommand::Pin, NO_KEYS),
        "", "Has every group keep a snapshot of this instant, and names the groups."),
    row!("rl.readpin", -2, ANY_KEY | ADMIN | NO_SCRIPT, Node(NodeCommand::ReadPin, NO_KEYS),
        "group, [cursor]", "Reads a piece of a group's snapshot, or only keeps it from expiring."),
    row!("rl.load", -2, WRITE | GROWS | ANY_KEY | PACKED | ADMIN | NO_SCRIPT, Keys(NO_KEYS, load::load),
        "rows...", "Writes packed rows."),
    row!("rl.compare", -2, ANY_KEY | PACKED | ADMIN | NO_SCRIPT, Keys(NO_KEYS, load::compare),
        "rows...", "Counts the keys that are stored as in some packed rows."),
];

/// What the protocol version for tests adds.
#[rustfmt::skip]
pub(super) const FOR_TESTS: &[Command] = &[
    row!("rl.rowversion", 2, READ | METADATA | FAST, Keys(ONE_KEY, object::row_version),
        "key", "Gives the protocol version that added the format of a key's row.")
        .since(ProtocolVersion::TEST),
];
