//! `CLIENT`. It sees the connections of this node, and the replies of all nodes are merged.

use bytes::Bytes;
use foldhash::HashSet;
use resp::{Value, Writer};

use super::connection::version_of;
use crate::acl::Users;
use crate::failure::{Checked, Refusal, SYNTAX, ensure, excerpt};
use crate::parse::{self, Args, Keyword, Options};
use crate::{Buffers, Connection, Context, TopicKind};

/// Bounds a connection's memory, and its line in `CLIENT LIST`.
const MAX_LABEL_BYTES: usize = 4096;

/// What one connection does to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Close,
    /// Ends its wait as a timeout would.
    TimeOut,
    /// Ends its wait with an error.
    Fail,
}

/// Makes one reply of those that the nodes gave, in RESP2, to a command for every node.
pub fn merge_replies(replies: &[Bytes], out: &mut Writer) {
    let values = replies.iter().filter_map(|reply| Some(resp::parse_reply(reply).ok()??.0));
    let merged = values.reduce(|merged, value| match (merged, value) {
        (Value::Integer(sum), Value::Integer(count)) => Value::Integer(sum + count),
        (Value::Bulk(text), Value::Bulk(more)) => Value::Bulk([text, more].concat().into()),
        (Value::Error(_), other) | (other, _) => other,
    });
    match merged {
        Some(Value::Integer(sum)) => out.integer(sum),
        Some(Value::Bulk(text)) => out.verbatim(&String::from_utf8_lossy(&text)),
        Some(Value::Error(text)) => out.error(&text),
        _ => out.ok(),
    }
}

pub(crate) fn id(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.integer(context.connection.public_id() as i64);
    Ok(())
}

pub(crate) fn getname(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.bulk_or_null(Some(&context.connection.name).filter(|name| !name.is_empty()));
    Ok(())
}

pub(crate) fn setname(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    context.connection.name = parse_name(args[2])?;
    out.ok();
    Ok(())
}

pub(crate) fn setinfo(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let field = match Keyword::new(args[2]).bytes() {
        b"lib-name" => &mut context.connection.library_name,
        b"lib-ver" => &mut context.connection.library_version,
        _ => return Err(format!("ERR Unrecognized option '{}'", excerpt(args[2])).into()),
    };
    *field = parse_label(args[3], &excerpt(args[2]))?;
    out.ok();
    Ok(())
}

pub(super) fn parse_name(name: &[u8]) -> Checked<String> {
    parse_label(name, "Client names")
}

/// A label must not be able to forge a field or a line of `CLIENT LIST`.
fn parse_label(label: &[u8], subject: &str) -> Checked<String> {
    if label.len() > MAX_LABEL_BYTES {
        return Err(format!("ERR {subject} cannot be longer than {MAX_LABEL_BYTES} bytes.").into());
    }
    if !label.iter().all(u8::is_ascii_graphic) {
        return Err(format!("ERR {subject} cannot contain spaces, newlines or special characters.").into());
    }
    Ok(String::from_utf8_lossy(label).into_owned())
}

/// No connection is ever evicted, so this only shows in the connection's flags.
pub(crate) fn no_evict(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    context.connection.no_evict = parse_switch(args[2], b"on", b"off")?;
    out.ok();
    Ok(())
}

/// No access time is ever kept, so this only shows in the connection's flags.
pub(crate) fn no_touch(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    context.connection.no_touch = parse_switch(args[2], b"on", b"off")?;
    out.ok();
    Ok(())
}

pub(super) fn parse_switch(word: &[u8], on: &[u8], off: &[u8]) -> Checked<bool> {
    ensure(word.eq_ignore_ascii_case(on) || word.eq_ignore_ascii_case(off), SYNTAX)?;
    Ok(word.eq_ignore_ascii_case(on))
}

pub(crate) fn info(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.verbatim(&describe(context.connection, context));
    Ok(())
}

pub(crate) fn list(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let filter = Filter::default().with(Options(&args[2..]), context.server.users())?;
    out.verbatim(
        &filter.select(context).into_iter().map(|found| describe(found, context)).collect::<String>(),
    );
    Ok(())
}

pub(crate) fn kill(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    if let [_, _, addr] = args {
        let killed = kill_selected(context, &Filter { addr: Some(addr), ..Filter::default() });
        ensure(killed > 0, Refusal::new("ERR No such client"))?;
        out.ok();
    } else {
        let filter = Filter { skip_caller: true, ..Filter::default() };
        let filter = filter.with(Options(&args[2..]), context.server.users())?;
        out.integer(kill_selected(context, &filter) as i64);
    }
    Ok(())
}

pub(crate) fn unblock(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let interruption = match &args[3..] {
        [] => Interruption::TimeOut,
        [how] if how.eq_ignore_ascii_case(b"timeout") => Interruption::TimeOut,
        [how] if how.eq_ignore_ascii_case(b"error") => Interruption::Fail,
        _ => return Err(Refusal::new("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
    };
    let public_id = parse::integer(args[2])?.cast_unsigned();
    let mut others = context.server.other_connections().into_iter();
    let waiter =
        others.find(|other| other.public_id() == public_id && other.is_waiting).map(|other| other.id);
    waiter.inspect(|&id| context.server.interrupt(id, interruption));
    out.integer(waiter.is_some().into());
    Ok(())
}

fn kill_selected(context: &mut Context, filter: &Filter) -> usize {
    let ids: Vec<u64> = filter.select(context).into_iter().map(|found| found.id).collect();
    for &id in &ids {
        if id == context.connection.id {
            context.connection.closing = true;
        } else {
            context.server.interrupt(id, Interruption::Close);
        }
    }
    ids.len()
}

#[derive(Default)]
struct Filter<'a> {
    ids: Option<HashSet<u64>>,
    addr: Option<&'a [u8]>,
    local_addr: Option<&'a [u8]>,
    name: Option<&'a [u8]>,
    user: Option<&'a [u8]>,
    min_age_seconds: u64,
    /// Asks for a type of connection that does not exist here.
    other_type: bool,
    is_subscribed: Option<bool>,
    skip_caller: bool,
}

impl<'a> Filter<'a> {
    fn with(mut self, mut options: Options<'a>, users: &Users) -> Checked<Self> {
        while let Some(keyword) = options.keyword() {
            let value = options.value()?;
            match keyword.bytes() {
                b"id" => self.add_ids(value, &mut options)?,
                b"addr" => self.addr = Some(value),
                b"laddr" => self.local_addr = Some(value),
                b"name" => self.name = Some(value),
                b"skipme" => self.skip_caller = parse_switch(value, b"yes", b"no")?,
                b"maxage" => self.min_age_seconds = positive(value, "maxage")?,
                b"user" if users.get(value).is_some() => self.user = Some(value),
                b"user" => return Err(format!("ERR No such user '{}'", excerpt(value)).into()),
                b"type" => match Keyword::new(value).bytes() {
                    word @ (b"normal" | b"pubsub") => {
                        (self.other_type, self.is_subscribed) = (false, Some(word == b"pubsub"))
                    }
                    b"master" | b"primary" | b"slave" | b"replica" => self.other_type = true,
                    _ => return Err(format!("ERR Unknown client type '{}'", excerpt(value)).into()),
                },
                _ => return Err(SYNTAX),
            }
        }
        Ok(self)
    }

    /// The ids run on until a word that is no number.
    fn add_ids(&mut self, first: &[u8], options: &mut Options) -> Checked {
        resp::parse_integer(first).ok_or(SYNTAX)?;
        let ids = self.ids.get_or_insert_default();
        ids.insert(positive(first, "client-id")?);
        while options.0.first().is_some_and(|word| resp::parse_integer(word).is_some()) {
            ids.insert(positive(options.value()?, "client-id")?);
        }
        Ok(())
    }

    fn select<'c>(&self, context: &'c Context) -> Vec<&'c Connection> {
        let now_ms = context.now_ms();
        let mut connections = context.server.other_connections();
        connections.extend(
            (!self.skip_caller && context.connection.id != Connection::REMOTE)
                .then_some(&*context.connection),
        );
        connections.retain(|connection| self.accepts(connection, now_ms));
        connections.sort_unstable_by_key(|connection| connection.id);
        connections
    }

    fn accepts(&self, connection: &Connection, now_ms: u64) -> bool {
        let is =
            |wanted: Option<&[u8]>, actual: &str| wanted.is_none_or(|wanted| wanted == actual.as_bytes());
        !self.other_type
            && self.is_subscribed.is_none_or(|wanted| wanted == connection.is_subscribed())
            && self.ids.as_ref().is_none_or(|ids| ids.contains(&connection.public_id()))
            && is(self.addr, &connection.addr)
            && is(self.local_addr, &connection.local_addr)
            && is(self.name, &connection.name)
            && is(self.user, connection.user.name())
            && seconds_since(connection.created_ms, now_ms) >= self.min_age_seconds
    }
}

fn positive(text: &[u8], subject: &str) -> Checked<u64> {
    match parse::integer(text)? {
        ..=0 => Err(format!("ERR {subject} should be greater than 0").into()),
        number => Ok(number.unsigned_abs()),
    }
}

fn seconds_since(then_ms: u64, now_ms: u64) -> u64 {
    now_ms.saturating_sub(then_ms) / 1000
}

/// Clients fail to parse a line without `oll`. It is 0 because all output counts as one buffer, not as a list.
fn describe(connection: &Connection, context: &Context) -> String {
    let (buffers, now_ms) = (context.server.buffers(connection.id), context.now_ms());
    let Buffers {
        input_bytes, free_input_bytes, request_bytes, queued_bytes, output_bytes, total_bytes, ..
    } = buffers;
    let multi = buffers.queued_commands.map_or(-1, |count| count as i64);
    let last_command = connection.last_command.map_or("NULL", |command| command.name);
    let Connection { addr, local_addr, name, db, library_name, library_version, .. } = connection;
    let age = seconds_since(connection.created_ms, now_ms);
    let idle = seconds_since(connection.last_active_ms, now_ms);
    let flags = [
        (connection.is_subscribed(), 'P'),
        (buffers.queued_commands.is_some(), 'x'),
        (connection.is_waiting, 'b'),
        (connection.tracking.is_some(), 't'),
        (!connection.topics(TopicKind::Prefix).is_empty(), 'B'),
        (connection.local_reads, 'r'),
        (connection.no_evict, 'e'),
        (connection.no_touch, 'T'),
    ];
    let flags: String = flags.into_iter().filter_map(|(is_set, letter)| is_set.then_some(letter)).collect();
    let flags = if flags.is_empty() { "N" } else { &flags };
    let [sub, psub, ssub] =
        [TopicKind::Channel, TopicKind::Pattern, TopicKind::Shard].map(|kind| connection.topics(kind).len());
    let (id, redir) = (connection.public_id(), super::tracking::redirection(connection));
    let (user, resp) = (connection.user.name(), version_of(connection.protocol));
    format!(
        "id={id} addr={addr} laddr={local_addr} name={name} age={age} idle={idle} flags={flags} db={db} \
         sub={sub} psub={psub} ssub={ssub} multi={multi} qbuf={input_bytes} qbuf-free={free_input_bytes} \
         argv-mem={request_bytes} multi-mem={queued_bytes} obl={output_bytes} oll=0 omem={output_bytes} \
         tot-mem={total_bytes} cmd={last_command} user={user} redir={redir} resp={resp} \
         lib-name={library_name} lib-ver={library_version}\n"
    )
}
