//! The handshake, and small commands that need no rows.

use resp::{Protocol, Writer};

use super::{REDIS_VERSION, client};
use crate::acl::DEFAULT_USER;
use crate::failure::{Checked, Refusal, SYNTAX, ensure, excerpt};
use crate::parse::{self, Args, Keyword};
use crate::{Context, Surroundings};

pub(crate) fn ping(_: &mut dyn Surroundings, args: Args, out: &mut Writer) -> Checked {
    match args {
        [_] => out.simple("PONG"),
        [_, message] => out.bulk(message),
        _ => return Err(Refusal::wrong_arity("ping")),
    }
    Ok(())
}

pub(crate) fn echo(_: &mut dyn Surroundings, args: Args, out: &mut Writer) -> Checked {
    out.bulk(args[1]);
    Ok(())
}

pub(crate) fn time(surroundings: &mut dyn Surroundings, _: Args, out: &mut Writer) -> Checked {
    let now_us = surroundings.clock_us();
    out.array(2);
    out.bulk((now_us / 1_000_000).to_string());
    out.bulk((now_us % 1_000_000).to_string());
    Ok(())
}

pub(crate) fn select(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    context.connection.db = parse::database_index(args[1])?;
    out.ok();
    Ok(())
}

pub(crate) fn quit(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    context.connection.closing = true;
    out.ok();
    Ok(())
}

pub(crate) fn read_locally<const LOCAL: bool>(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    context.connection.local_reads = LOCAL;
    out.ok();
    Ok(())
}

pub(crate) fn reset(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    context.stop_listening();
    let connection = &mut *context.connection;
    connection.db = 0;
    connection.local_reads = connection.starts_local;
    connection.protocol = Protocol::Resp2;
    connection.name.clear();
    connection.user = context.server.users().default_user().clone();
    connection.authenticated = false;
    connection.follow_users(context.server.users(), context.server.password());
    (connection.no_evict, connection.no_touch) = (false, false);
    out.set_protocol(Protocol::Resp2);
    out.simple("RESET");
    Ok(())
}

pub(crate) fn auth(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    const NO_PASSWORD: Refusal = Refusal::new(
        "ERR AUTH <password> called without any password configured for the default user. \
         Are you sure your configuration is correct?",
    );
    match args {
        [_, _] if context.server.password().is_none() => return Err(NO_PASSWORD),
        [_, password] => authenticate(context, DEFAULT_USER.as_bytes(), password)?,
        [_, user, password] => authenticate(context, user, password)?,
        _ => return Err(SYNTAX),
    }
    out.ok();
    Ok(())
}

fn authenticate(context: &mut Context, user: &[u8], password: &[u8]) -> Checked {
    let user = context.server.users().authenticate(user, password, context.server.password());
    let wrong = Refusal::new("WRONGPASS invalid username-password pair or user is disabled.");
    let user = user.ok_or(wrong)?.clone();
    context.connection.authenticated = true;
    context.connection.set_user(user);
    Ok(())
}

pub(crate) fn hello(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    const NOT_AUTHENTICATED: Refusal = Refusal::new(
        "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
         HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
         select the RESP protocol version at the same time",
    );
    let protocol = args.get(1).map_or(Ok(context.connection.protocol), |version| parse_protocol(version))?;
    let (mut credentials, mut name) = (None, None);
    let mut options = args.get(2..).unwrap_or_default();
    while let [option, values @ ..] = options {
        match (Keyword::new(option).bytes(), values) {
            (b"auth", [user, password, rest @ ..]) => (credentials, options) = (Some((user, password)), rest),
            (b"setname", [value, rest @ ..]) => (name, options) = (Some(client::parse_name(value)?), rest),
            _ => return Err(format!("ERR Syntax error in HELLO option '{}'", excerpt(option)).into()),
        }
    }
    if let Some((user, password)) = credentials {
        authenticate(context, user, password)?;
    }
    ensure(context.connection.authenticated, NOT_AUTHENTICATED)?;
    if let Some(name) = name {
        context.connection.name = name;
    }
    context.connection.protocol = protocol;
    out.set_protocol(protocol);
    write_greeting(context.connection.public_id(), out);
    Ok(())
}

fn parse_protocol(version: &[u8]) -> Checked<Protocol> {
    match resp::parse_integer(version) {
        Some(2) => Ok(Protocol::Resp2),
        Some(3) => Ok(Protocol::Resp3),
        Some(_) => Err(Refusal::new("NOPROTO unsupported protocol version")),
        None => Err(Refusal::new("ERR Protocol version is not an integer or out of range")),
    }
}

pub(super) fn version_of(protocol: Protocol) -> i64 {
    if protocol == Protocol::Resp3 { 3 } else { 2 }
}

fn write_greeting(id: u64, out: &mut Writer) {
    out.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].into_iter().for_each(|text| out.bulk(text));
    out.integer(version_of(out.protocol()));
    out.bulk("id");
    out.integer(id as i64);
    ["mode", "standalone", "role", "master", "modules"].into_iter().for_each(|text| out.bulk(text));
    out.array(0);
}

/// Never waits: a write is on a majority before it is acknowledged.
pub(crate) fn wait(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    parse::integer(args[1])?;
    parse::timeout_ms(args[2])?;
    out.integer(context.server.synced_replicas() as i64);
    Ok(())
}

pub(crate) fn waitaof(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let is_flag = matches!(parse::integer(args[1])?, 0 | 1);
    ensure(is_flag, Refusal::new("ERR value is out of range, value must between 0 and 1"))?;
    let is_count = matches!(resp::parse_integer(args[2]), Some(0..));
    ensure(is_count, Refusal::new("ERR value is out of range, must be positive"))?;
    parse::timeout_ms(args[3])?;
    out.array(2);
    out.integer(1);
    out.integer(context.server.synced_replicas() as i64);
    Ok(())
}
