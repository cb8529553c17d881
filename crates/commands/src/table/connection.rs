//! The commands on a connection.

use super::*;
use crate::local::{client, connection, introspection, tracking};

pub(super) const FAMILY: Family = Family { title: "Connections", notes: "", commands: COMMANDS };

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("hello", -1, CONNECTION | NO_SCRIPT | NO_AUTH | FAST | SECRET, Connection(connection::hello),
        "[2|3], [AUTH user password], [SETNAME name]", "Chooses the protocol and authenticates."),
    row!("auth", -2, CONNECTION | NO_SCRIPT | NO_AUTH | FAST | SECRET, Connection(connection::auth),
        "[user], password", "Authenticates."),
    row!("reset", 1, CONNECTION | NO_SCRIPT | NO_AUTH | FAST, Connection(connection::reset),
        "", "Makes the connection as new.").known_as(ConnectionCommand::Reset),
    row!("quit", -1, CONNECTION | NO_SCRIPT | NO_AUTH | FAST, Connection(connection::quit),
        "", "Closes the connection.").known_as(ConnectionCommand::Quit),
    row!("ping", -1, CONNECTION | FAST, Anywhere(connection::ping),
        "[message]", "Answers PONG.").known_as(ConnectionCommand::Ping),
    row!("echo", 2, CONNECTION | FAST, Anywhere(connection::echo),
        "message", "Answers with its argument."),
    row!("select", 2, CONNECTION | FAST, Connection(connection::select),
        "index", "Chooses a database."),
    row!("wait", 3, CONNECTION, Connection(connection::wait),
        "replicas, timeout", "Counts the replicas that have every write.")
        .differs("It answers at once, as does `WAITAOF`: an acknowledged write is already on the disks of a \
            majority."),
    row!("waitaof", 4, CONNECTION, Connection(connection::waitaof),
        "local, replicas, timeout", "Counts the disks that have every write."),
    row!("client", -2, [], Container(CLIENT, None),
        "", "Inspects and closes connections."),
];

#[rustfmt::skip]
const CLIENT: &[Command] = &[
    row!("client|id", 2, CONNECTION | NO_SCRIPT, Connection(client::id),
        "", "Gives this connection's id."),
    row!("client|info", 2, CONNECTION | NO_SCRIPT, Connection(client::info),
        "", "Describes this connection."),
    row!("client|getname", 2, CONNECTION | NO_SCRIPT, Connection(client::getname),
        "", "Gives this connection's name."),
    row!("client|setname", 3, CONNECTION | NO_SCRIPT, Connection(client::setname),
        "name", "Names this connection."),
    row!("client|setinfo", 4, CONNECTION | NO_SCRIPT, Connection(client::setinfo),
        "LIB-NAME|LIB-VER, value", "Records LIB-NAME or LIB-VER."),
    row!("client|no-evict", 3, CONNECTION | NO_SCRIPT | ADMIN, Connection(client::no_evict),
        "ON|OFF", "Sets a flag. Nothing is evicted."),
    row!("client|no-touch", 3, CONNECTION | NO_SCRIPT, Connection(client::no_touch),
        "ON|OFF", "Sets a flag. No access time is kept."),
    row!("client|list", -2, CONNECTION | NO_SCRIPT | ADMIN | EVERY_NODE, Connection(client::list),
        "[filter value]...", "Describes the connections of every node.")
        .differs("The filters, also of `KILL`, are ID, ADDR, LADDR, NAME, USER, TYPE, MAXAGE and SKIPME. \
            A line has [fewer fields](monitoring.md#client-list). Within `MULTI` both cover one node."),
    row!("client|kill", -3, CONNECTION | NO_SCRIPT | ADMIN | EVERY_NODE, Connection(client::kill),
        "filter value...", "Closes connections on any node."),
    row!("client|unblock", -3, CONNECTION | NO_SCRIPT | ADMIN | EVERY_NODE, Connection(client::unblock),
        "id, [TIMEOUT|ERROR]", "Ends a connection's wait."),
    row!("client|tracking", -3, CONNECTION | NO_SCRIPT | LISTENS, Connection(tracking::tracking),
        "ON|OFF, [REDIRECT id], [PREFIX prefix]..., [BCAST], [OPTIN], [OPTOUT], [NOLOOP]", "Reports changes to keys, for a cache in the client.")
        .differs("The connection's reads are never local. A failover, a move or a lost link invalidates \
            everything. There is no `tracking-redir-broken` message. Of a script, the declared keys are \
            tracked."),
    row!("client|caching", 3, CONNECTION | NO_SCRIPT, Connection(tracking::caching),
        "YES|NO", "Says whether the next command's keys are tracked.")
        .known_as(ConnectionCommand::Caching),
    row!("client|getredir", 2, CONNECTION | NO_SCRIPT, Connection(tracking::getredir),
        "", "Names the connection that gets the reports."),
    row!("client|trackinginfo", 2, CONNECTION | NO_SCRIPT, Connection(tracking::info),
        "", "Describes the tracking."),
    row!("client|help", 2, CONNECTION, Connection(introspection::help),
        "", "Lists the subcommands."),
];
