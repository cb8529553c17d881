//! The command table: name, arity, flags and ACL categories, key positions and handler, then help.

use std::sync::LazyLock;

use crate::command::Handler::{self, Connection, Container, Keys, Keyspace, Node};
use crate::command::flag::*;
use crate::command::{Command, KeyPositions};
use crate::data::expiry::{EX, EXAT, PX, PXAT, expire, persist, ttl};
use crate::data::{counters, keys, keyspace, lcs, load, scan, set, strings};
use crate::local::{acl, client, cluster, config, connection, info, introspection, slowlog};
use crate::parse::Keyword;

/// Ignores case.
pub(crate) fn find(name: &[u8]) -> Option<&'static Command> {
    static BY_NAME: LazyLock<foldhash::HashMap<&[u8], &Command>> =
        LazyLock::new(|| COMMANDS.iter().map(|command| (command.name.as_bytes(), command)).collect());
    BY_NAME.get(Keyword::new(name).bytes()).copied()
}

/// Every command, each followed by its subcommands.
pub(crate) fn with_subcommands() -> impl Iterator<Item = &'static Command> {
    COMMANDS.iter().flat_map(|command| std::iter::once(command).chain(command.subcommands()))
}

const fn row(
    name: &'static str,
    arity: i8,
    flags: u32,
    handler: Handler,
    arguments: &'static str,
    summary: &'static str,
) -> Command {
    Command { name, arity, flags, handler, arguments, summary }
}

const NO_KEYS: KeyPositions = KeyPositions { first: 0, last: 0, step: 0 };
const ONE_KEY: KeyPositions = KeyPositions { first: 1, last: 1, step: 1 };
const TWO_KEYS: KeyPositions = KeyPositions { first: 1, last: 2, step: 1 };
const ALL_KEYS: KeyPositions = KeyPositions { first: 1, last: -1, step: 1 };
const PAIRS: KeyPositions = KeyPositions { first: 1, last: -1, step: 2 };

const STORE: u32 = WRITE | GROWS | STRING | BOUNDED;
const INSPECT: u32 = READ | KEYSPACE;
const ALTER: u32 = WRITE | KEYSPACE;
const RAW_ROWS: u32 = ANY_KEY | PACKED | ADMIN | NO_SCRIPT;
const OWN: u32 = CONNECTION | NO_SCRIPT;
const HANDSHAKE: u32 = OWN | NO_AUTH | FAST;

#[rustfmt::skip]
pub(crate) static COMMANDS: &[Command] = &[
    // Strings
    row("get", 2, READ | STRING | FAST, Keys(ONE_KEY, strings::get),
        "key", "Reads a string."),
    row("mget", -2, READ | STRING | FAST, Keys(ALL_KEYS, strings::mget),
        "key...", "Reads several strings."),
    row("strlen", 2, READ | STRING | FAST | METADATA, Keys(ONE_KEY, strings::strlen),
        "key", "Gives a string's length."),
    row("getrange", 4, READ | STRING, Keys(ONE_KEY, strings::getrange),
        "key, start, end", "Reads part of a string."),
    row("substr", 4, READ | STRING, Keys(ONE_KEY, strings::getrange),
        "key, start, end", "Reads part of a string."),
    row("lcs", -3, READ | STRING, Keys(TWO_KEYS, lcs::lcs),
        "key, key, [LEN], [IDX], [MINMATCHLEN length], [WITHMATCHLEN]",
        "Finds a longest common subsequence."),
    row("set", -3, STORE | MAY_FETCH, Keys(ONE_KEY, set::set),
        "key, value, [NX|XX|IFEQ old], [GET], [EX s|PX ms|EXAT unix-s|PXAT unix-ms|KEEPTTL]",
        "Writes a string."),
    row("setnx", 3, STORE | FAST, Keys(ONE_KEY, set::setnx),
        "key, value", "Writes a string if the key is free."),
    row("setex", 4, STORE, Keys(ONE_KEY, set::setex::<EX>),
        "key, seconds, value", "Writes a string that lasts some seconds."),
    row("psetex", 4, STORE, Keys(ONE_KEY, set::setex::<PX>),
        "key, milliseconds, value", "Writes a string that lasts some milliseconds."),
    row("getset", 3, STORE | FAST | FETCHES, Keys(ONE_KEY, set::getset),
        "key, value", "Writes a string and gives the old one."),
    row("mset", -3, STORE, Keys(PAIRS, set::mset),
        "key value...", "Writes several strings."),
    row("msetnx", -3, STORE, Keys(PAIRS, set::msetnx),
        "key value...", "Writes several strings if all keys are free."),
    row("append", 3, STORE | FAST, Keys(ONE_KEY, strings::append),
        "key, value", "Extends a string."),
    row("setrange", 4, STORE, Keys(ONE_KEY, strings::setrange),
        "key, offset, value", "Overwrites part of a string."),
    row("getex", -2, WRITE | STRING | FAST | FETCHES, Keys(ONE_KEY, set::getex),
        "key, [EX s|PX ms|EXAT unix-s|PXAT unix-ms|PERSIST]", "Reads a string and sets its expiry."),
    row("getdel", 2, WRITE | STRING | FAST | FETCHES, Keys(ONE_KEY, strings::getdel),
        "key", "Reads and deletes a string."),
    row("delifeq", 3, WRITE | STRING | FAST | FETCHES, Keys(ONE_KEY, strings::delifeq),
        "key, value", "Deletes a string if it matches."),
    row("incr", 2, STORE | FAST | FETCHES, Keys(ONE_KEY, counters::incr),
        "key", "Adds one."),
    row("decr", 2, STORE | FAST | FETCHES, Keys(ONE_KEY, counters::decr),
        "key", "Subtracts one."),
    row("incrby", 3, STORE | FAST | FETCHES, Keys(ONE_KEY, counters::incrby),
        "key, amount", "Adds an integer."),
    row("decrby", 3, STORE | FAST | FETCHES, Keys(ONE_KEY, counters::decrby),
        "key, amount", "Subtracts an integer."),
    row("incrbyfloat", 3, STORE | FAST | FETCHES, Keys(ONE_KEY, counters::incrbyfloat),
        "key, amount", "Adds a decimal number."),

    // Keys of any type
    row("exists", -2, INSPECT | FAST | METADATA, Keys(ALL_KEYS, keys::exists),
        "key...", "Counts the keys that exist."),
    row("touch", -2, INSPECT | FAST | METADATA, Keys(ALL_KEYS, keys::exists),
        "key...", "Counts the keys that exist."),
    row("type", 2, INSPECT | FAST | METADATA, Keys(ONE_KEY, keys::kind),
        "key", "Gives a key's type."),
    row("del", -2, ALTER, Keys(ALL_KEYS, keys::del),
        "key...", "Deletes keys."),
    row("unlink", -2, ALTER | FAST, Keys(ALL_KEYS, keys::del),
        "key...", "Deletes keys."),
    row("rename", 3, ALTER | FETCHES, Keys(TWO_KEYS, keys::rename),
        "key, newkey", "Renames a key."),
    row("renamenx", 3, ALTER | FAST | FETCHES, Keys(TWO_KEYS, keys::renamenx),
        "key, newkey", "Renames a key if the new name is free."),
    row("copy", -3, ALTER | GROWS | COPIES, Keys(TWO_KEYS, keys::copy),
        "source, target, [DB index], [REPLACE]", "Copies a key."),
    row("move", 3, ALTER | FAST | FETCHES, Keys(ONE_KEY, keys::move_to_database),
        "key, index", "Moves a key to another database."),
    row("expire", -3, ALTER | FAST, Keys(ONE_KEY, expire::<EX>),
        "key, seconds, [NX|XX|GT|LT]", "Expires a key in some seconds."),
    row("pexpire", -3, ALTER | FAST, Keys(ONE_KEY, expire::<PX>),
        "key, milliseconds, [NX|XX|GT|LT]", "Expires a key in some milliseconds."),
    row("expireat", -3, ALTER | FAST, Keys(ONE_KEY, expire::<EXAT>),
        "key, unix-seconds, [NX|XX|GT|LT]", "Expires a key at a Unix second."),
    row("pexpireat", -3, ALTER | FAST, Keys(ONE_KEY, expire::<PXAT>),
        "key, unix-milliseconds, [NX|XX|GT|LT]", "Expires a key at a Unix millisecond."),
    row("persist", 2, ALTER | FAST, Keys(ONE_KEY, persist),
        "key", "Removes a key's expiry."),
    row("ttl", 2, INSPECT | FAST, Keys(ONE_KEY, ttl::<EX>),
        "key", "Gives the seconds that a key has left."),
    row("pttl", 2, INSPECT | FAST, Keys(ONE_KEY, ttl::<PX>),
        "key", "Gives the milliseconds that a key has left."),
    row("expiretime", 2, INSPECT | FAST, Keys(ONE_KEY, ttl::<EXAT>),
        "key", "Gives a key's expiry as a Unix second."),
    row("pexpiretime", 2, INSPECT | FAST, Keys(ONE_KEY, ttl::<PXAT>),
        "key", "Gives a key's expiry as a Unix millisecond."),

    // Whole databases
    row("scan", -2, INSPECT, Keyspace(scan::scan),
        "cursor, [MATCH pattern], [COUNT count], [TYPE type]", "Lists keys, a page at a time."),
    row("keys", 2, INSPECT | DANGEROUS | SLOW_WALK, Keyspace(scan::keys),
        "pattern", "Lists keys."),
    row("randomkey", 1, INSPECT, Keyspace(keyspace::randomkey),
        "", "Names some key."),
    row("dbsize", 1, INSPECT | FAST, Keyspace(keyspace::dbsize),
        "", "Counts the keys."),
    row("flushdb", -1, ALTER | DANGEROUS, Keyspace(keyspace::flushdb),
        "[ASYNC|SYNC]", "Empties a database."),
    row("flushall", -1, ALTER | DANGEROUS, Keyspace(keyspace::flushall),
        "[ASYNC|SYNC]", "Empties every database."),
    row("info", -1, DANGEROUS | SECTIONS, Connection(info::info),
        "[section]...", "Describes the node."),

    // Backups
    row("rl.pin", 1, ANY_KEY | ADMIN | NO_SCRIPT, Node(NO_KEYS),
        "", "Has every group keep a snapshot of this instant, and names the groups."),
    row("rl.readpin", -2, ANY_KEY | ADMIN | NO_SCRIPT, Node(NO_KEYS),
        "group, [cursor]", "Reads a piece of a group's snapshot, or only keeps it from expiring."),
    row("rl.load", -2, WRITE | GROWS | RAW_ROWS, Keys(NO_KEYS, load::load),
        "rows...", "Writes packed rows."),
    row("rl.compare", -2, RAW_ROWS, Keys(NO_KEYS, load::compare),
        "rows...", "Counts the keys that are stored as in some packed rows."),

    // The connection and its node
    row("hello", -1, HANDSHAKE | SECRET, Connection(connection::hello),
        "[2|3], [AUTH user password], [SETNAME name]", "Chooses the protocol and authenticates."),
    row("auth", -2, HANDSHAKE | SECRET, Connection(connection::auth),
        "[user], password", "Authenticates."),
    row("multi", 1, TRANSACTION | NO_SCRIPT | FAST, Node(NO_KEYS),
        "", "Starts to queue commands for EXEC."),
    row("exec", 1, TRANSACTION | NO_SCRIPT, Node(NO_KEYS),
        "", "Runs the queued commands as one, unless a watched key has changed."),
    row("discard", 1, TRANSACTION | NO_SCRIPT | FAST, Node(NO_KEYS),
        "", "Drops the queued commands and the watches."),
    row("watch", -2, TRANSACTION | NO_SCRIPT | FAST, Node(ALL_KEYS),
        "key...", "Makes the next EXEC fail if one of the keys changes."),
    row("unwatch", 1, TRANSACTION | NO_SCRIPT | FAST, Node(NO_KEYS),
        "", "Drops the watches."),
    row("readonly", 1, OWN | FAST, Connection(connection::read_locally::<true>),
        "", "Has this connection's reads answered from the node's own copy."),
    row("readwrite", 1, OWN | FAST, Connection(connection::read_locally::<false>),
        "", "Makes this connection's reads linearizable."),
    row("rl.nodes", 1, OWN, Node(NO_KEYS),
        "", "Lists the client address, site and role of every node."),
    row("rl.sync", 1, OWN, Node(NO_KEYS),
        "", "Waits until this node has applied all that was acknowledged before."),
    row("rl.token", 1, OWN | FAST, Node(NO_KEYS),
        "", "Gives a token for all that this connection has read and written."),
    row("rl.after", 2, OWN, Node(NO_KEYS),
        "token", "Makes later local reads at least as new as a token."),
    row("reset", 1, HANDSHAKE, Connection(connection::reset),
        "", "Makes the connection as new."),
    row("quit", -1, HANDSHAKE, Connection(connection::quit),
        "", "Closes the connection."),
    row("ping", -1, CONNECTION | FAST, Connection(connection::ping),
        "[message]", "Answers PONG."),
    row("echo", 2, CONNECTION | FAST, Connection(connection::echo),
        "message", "Answers with its argument."),
    row("select", 2, CONNECTION | FAST, Connection(connection::select),
        "index", "Chooses a database."),
    row("time", 1, FAST, Connection(connection::time),
        "", "Gives the node's time."),
    row("wait", 3, CONNECTION, Connection(connection::wait),
        "replicas, timeout", "Counts the replicas that have every write."),
    row("waitaof", 4, CONNECTION, Connection(connection::waitaof),
        "local, replicas, timeout", "Counts the disks that have every write."),
    row("acl", -2, 0, Container(ACL, None),
        "", "Manages users."),
    row("slowlog", -2, 0, Container(SLOWLOG, None),
        "", "Shows this node's slow requests."),
    row("client", -2, 0, Container(CLIENT, None),
        "", "Inspects and closes connections."),
    row("cluster", -2, 0, Container(CLUSTER, None),
        "", "Describes the cluster to Redis Cluster clients."),
    row("config", -2, 0, Container(CONFIG, None),
        "", "Reads settings."),
    row("command", -1, CONNECTION, Container(COMMAND, Some(introspection::info)),
        "", "Describes commands."),
];

#[rustfmt::skip]
const ACL: &[Command] = &[
    row("acl|cat", -2, NO_SCRIPT, Connection(acl::cat),
        "[category]", "Lists the categories, or the commands of one."),
    row("acl|deluser", -3, ADMIN | NO_SCRIPT, Node(NO_KEYS),
        "user...", "Deletes users from every node, and closes their connections."),
    row("acl|dryrun", -4, ADMIN | NO_SCRIPT | SECRET, Connection(acl::dryrun),
        "user, command, [argument]...", "Says whether a user may make a request."),
    row("acl|genpass", -2, NO_SCRIPT, Connection(acl::genpass),
        "[bits]", "Makes a random password."),
    row("acl|getuser", 3, ADMIN | NO_SCRIPT, Connection(acl::getuser),
        "user", "Gives a user's rules."),
    row("acl|list", 2, ADMIN | NO_SCRIPT, Connection(acl::list),
        "", "Gives every user's rules."),
    row("acl|setuser", -3, ADMIN | NO_SCRIPT | SECRET, Node(NO_KEYS),
        "user, [rule]...", "Creates or changes a user on every node."),
    row("acl|users", 2, ADMIN | NO_SCRIPT, Connection(acl::users),
        "", "Names the users."),
    row("acl|whoami", 2, NO_SCRIPT, Connection(acl::whoami),
        "", "Names this connection's user."),
    row("acl|help", 2, 0, Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const SLOWLOG: &[Command] = &[
    row("slowlog|get", -2, ADMIN, Connection(slowlog::get),
        "[count]", "Gives the latest slow requests: 10, or all for -1."),
    row("slowlog|len", 2, ADMIN, Connection(slowlog::len),
        "", "Counts the slow requests that are kept."),
    row("slowlog|reset", 2, ADMIN, Connection(slowlog::reset),
        "", "Forgets the slow requests."),
    row("slowlog|help", 2, 0, Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const CLIENT: &[Command] = &[
    row("client|id", 2, OWN, Connection(client::id),
        "", "Gives this connection's id."),
    row("client|info", 2, OWN, Connection(client::info),
        "", "Describes this connection."),
    row("client|getname", 2, OWN, Connection(client::getname),
        "", "Gives this connection's name."),
    row("client|setname", 3, OWN, Connection(client::setname),
        "name", "Names this connection."),
    row("client|setinfo", 4, OWN, Connection(client::setinfo),
        "LIB-NAME|LIB-VER, value", "Records LIB-NAME or LIB-VER."),
    row("client|no-evict", 3, OWN | ADMIN, Connection(client::no_evict),
        "ON|OFF", "Sets a flag. Nothing is evicted."),
    row("client|no-touch", 3, OWN, Connection(client::no_touch),
        "ON|OFF", "Sets a flag. No access time is kept."),
    row("client|list", -2, OWN | ADMIN, Connection(client::list),
        "[filter value]...", "Describes this node's connections."),
    row("client|kill", -3, OWN | ADMIN, Connection(client::kill),
        "filter value...", "Closes connections of this node."),
    row("client|help", 2, CONNECTION, Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const CLUSTER: &[Command] = &[
    row("cluster|info", 2, 0, Connection(cluster::info),
        "", "Says whether every slot has a leader."),
    row("cluster|keyslot", 3, 0, Connection(cluster::keyslot),
        "key", "Gives a key's slot."),
    row("cluster|myid", 2, 0, Connection(cluster::myid),
        "", "Gives this node's id."),
    row("cluster|nodes", 2, 0, Connection(cluster::nodes),
        "", "Lists the nodes and their slots, as text."),
    row("cluster|shards", 2, 0, Connection(cluster::shards),
        "", "Lists the nodes and their slots."),
    row("cluster|slots", 2, 0, Connection(cluster::slots),
        "", "Lists the slots and their leaders."),
    row("cluster|help", 2, 0, Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const CONFIG: &[Command] = &[
    row("config|get", -3, ADMIN | NO_SCRIPT, Connection(config::get),
        "pattern...", "Reads the settings that match patterns."),
    row("config|help", 2, 0, Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const COMMAND: &[Command] = &[
    row("command|count", 2, CONNECTION, Connection(introspection::count),
        "", "Counts the commands."),
    row("command|docs", -2, CONNECTION, Connection(introspection::docs),
        "[command]...", "Summarises commands."),
    row("command|getkeys", -3, CONNECTION, Connection(introspection::getkeys),
        "command, [argument]...", "Finds a request's keys."),
    row("command|getkeysandflags", -3, CONNECTION, Connection(introspection::getkeysandflags),
        "command, [argument]...", "Finds a request's keys and what it may do to them."),
    row("command|info", -2, CONNECTION, Connection(introspection::info),
        "[command]...", "Gives arity, flags and key positions."),
    row("command|list", -2, CONNECTION, Connection(introspection::list),
        "[FILTERBY ACLCAT category|PATTERN pattern]", "Names the commands."),
    row("command|help", 2, CONNECTION, Connection(introspection::help),
        "", "Lists the subcommands."),
];
