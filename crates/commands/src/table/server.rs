//! The commands on the node and the cluster.

use super::*;
use crate::local::{acl, cluster, config, connection, info, introspection, server, slowlog};

pub(super) const FAMILY: Family = Family {
    title: "The server",
    notes: "`HELLO` and `INFO` say standalone, so plain clients stay plain and may `SELECT`. `CLUSTER` answers \
        all the same, for [Redis Cluster clients](operations.md#cluster-aware-clients).",
    commands: COMMANDS,
};

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("info", -1, DANGEROUS | SECTIONS, Connection(info::info),
        "[section]...", "Describes the node.")
        .differs("It has [other fields](monitoring.md#info), and no `avg_ttl`. The keyspace section \
            covers the whole cluster, and is left out when a group cannot be reached."),
    row!("time", 1, FAST, Anywhere(connection::time),
        "", "Gives the node's time.")
        .differs("In a pipeline, `MULTI` or script it may read the clock of a leader on another node."),
    row!("role", 1, ADMIN | NO_SCRIPT | FAST, Connection(server::role),
        "", "Says that the node takes writes.")
        .differs("Every node is a master without replicas, at offset 0."),
    row!("save", 1, ADMIN | NO_SCRIPT, Connection(server::already_so),
        "", "Confirms that every acknowledged write is on disk.")
        .differs("It makes no file; [backups](backup.md) do. `LASTSAVE` gives the present time."),
    row!("lastsave", 1, ADMIN | FAST, Connection(server::lastsave),
        "", "Gives the time up to which writes are on disk."),
    row!("asking", 1, CONNECTION | FAST, Connection(server::already_so),
        "", "Does nothing, because any node answers for any key."),
    row!("module", -2, [], Container(MODULE, None),
        "", "Shows that there are no modules."),
    row!("acl", -2, [], Container(ACL, None),
        "", "Manages users.")
        .differs("Users belong to the cluster and outlive restarts. See \
            [Security](security.md#differences-from-redis)."),
    row!("slowlog", -2, [], Container(SLOWLOG, None),
        "", "Shows this node's slow requests.")
        .differs("Its times include [the wait for a quorum](monitoring.md#slowlog)."),
    row!("cluster", -2, [], Container(CLUSTER, None),
        "", "Describes the cluster to Redis Cluster clients."),
    row!("config", -2, [], Container(CONFIG, None),
        "", "Reads and changes settings."),
    row!("command", -1, CONNECTION, Container(COMMAND, Some(introspection::info)),
        "", "Describes commands.")
        .differs("`DOCS` gives arguments as a flat list of strings. Key flags are `RO` or `RW` for the whole \
            command. There are no routing tips."),
];

#[rustfmt::skip]
const ACL: &[Command] = &[
    row!("acl|cat", -2, NO_SCRIPT, Connection(acl::cat),
        "[category]", "Lists the categories, or the commands of one."),
    row!("acl|deluser", -3, ADMIN | NO_SCRIPT, Node(NodeCommand::DeleteUsers, NO_KEYS),
        "user...", "Deletes users from every node, and closes their connections."),
    row!("acl|dryrun", -4, ADMIN | NO_SCRIPT | SECRET, Connection(acl::dryrun),
        "user, command, [argument]...", "Says whether a user may make a request."),
    row!("acl|genpass", -2, NO_SCRIPT, Connection(acl::genpass),
        "[bits]", "Makes a random password."),
    row!("acl|getuser", 3, ADMIN | NO_SCRIPT, Connection(acl::getuser),
        "user", "Gives a user's rules."),
    row!("acl|list", 2, ADMIN | NO_SCRIPT, Connection(acl::list),
        "", "Gives every user's rules."),
    row!("acl|setuser", -3, ADMIN | NO_SCRIPT | SECRET, Node(NodeCommand::SetUser, NO_KEYS),
        "user, [rule]...", "Creates or changes a user on every node."),
    row!("acl|users", 2, ADMIN | NO_SCRIPT, Connection(acl::users),
        "", "Names the users."),
    row!("acl|whoami", 2, NO_SCRIPT, Connection(acl::whoami),
        "", "Names this connection's user."),
    row!("acl|help", 2, [], Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const MODULE: &[Command] = &[
    row!("module|list", 2, ADMIN | NO_SCRIPT, Connection(server::modules),
        "", "Gives an empty list."),
    row!("module|help", 2, [], Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const SLOWLOG: &[Command] = &[
    row!("slowlog|get", -2, ADMIN, Connection(slowlog::get),
        "[count]", "Gives the latest slow requests: 10, or all for -1."),
    row!("slowlog|len", 2, ADMIN, Connection(slowlog::len),
        "", "Counts the slow requests that are kept."),
    row!("slowlog|reset", 2, ADMIN, Connection(slowlog::reset),
        "", "Forgets the slow requests."),
    row!("slowlog|help", 2, [], Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const CLUSTER: &[Command] = &[
    row!("cluster|info", 2, [], Connection(cluster::info),
        "", "Says whether every slot has a leader.")
        .differs("It has no epochs and no counts of messages."),
    row!("cluster|keyslot", 3, [], Connection(cluster::keyslot),
        "key", "Gives a key's slot."),
    row!("cluster|myid", 2, [], Connection(cluster::myid),
        "", "Gives this node's id."),
    row!("cluster|nodes", 2, [], Connection(cluster::nodes),
        "", "Lists the nodes and their slots, as text."),
    row!("cluster|shards", 2, [], Connection(cluster::shards),
        "", "Lists the nodes and their slots.")
        .differs("It has no `replication-offset`."),
    row!("cluster|slots", 2, [], Connection(cluster::slots),
        "", "Lists the slots, each with its leader and then the other voters."),
    row!("cluster|help", 2, [], Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const CONFIG: &[Command] = &[
    row!("config|get", -3, ADMIN | NO_SCRIPT, Connection(config::get),
        "pattern...", "Reads the settings that match patterns."),
    row!("config|set", -4, ADMIN | NO_SCRIPT, Node(NodeCommand::Configure, NO_KEYS),
        "notify-keyspace-events classes...", "Turns keyspace notifications on or off.")
        .differs("It takes no other setting, and not the class `m`. The setting belongs to the cluster and \
            outlives restarts."),
    row!("config|help", 2, [], Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const COMMAND: &[Command] = &[
    row!("command|count", 2, CONNECTION, Connection(introspection::count),
        "", "Counts the commands."),
    row!("command|docs", -2, CONNECTION, Connection(introspection::docs),
        "[command]...", "Summarises commands."),
    row!("command|getkeys", -3, CONNECTION, Connection(introspection::getkeys),
        "command, [argument]...", "Finds a request's keys."),
    row!("command|getkeysandflags", -3, CONNECTION, Connection(introspection::getkeysandflags),
        "command, [argument]...", "Finds a request's keys and what it may do to them."),
    row!("command|info", -2, CONNECTION, Connection(introspection::info),
        "[command]...", "Gives arity, flags and key positions."),
    row!("command|list", -2, CONNECTION, Connection(introspection::list),
        "[FILTERBY ACLCAT category|PATTERN pattern]", "Names the commands."),
    row!("command|help", 2, CONNECTION, Connection(introspection::help),
        "", "Lists the subcommands."),
];
