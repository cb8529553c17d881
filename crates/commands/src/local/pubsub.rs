//! Subscribing and publishing.

use bytes::Bytes;
use resp::Writer;

use crate::failure::{Checked, Refusal, ensure};
use crate::glob::Glob;
use crate::parse::Args;
use crate::{Connection, Context, Event, Message, Surroundings, TopicKind};

/// Indexes into [`TopicKind::ALL`], because an enum can't be a constant parameter.
pub(crate) const CHANNEL: usize = TopicKind::Channel as usize;
pub(crate) const PATTERN: usize = TopicKind::Pattern as usize;
pub(crate) const SHARD: usize = TopicKind::Shard as usize;

pub(crate) fn subscribe<const KIND: usize>(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    context.check_room_for_topics(&args[1..])?;
    for name in &args[1..] {
        context.listen(TopicKind::ALL[KIND], name, true);
        confirm(args[0], Some(name), TopicKind::ALL[KIND], context.connection, out);
    }
    Ok(())
}

pub(crate) fn unsubscribe<const KIND: usize>(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let kind = TopicKind::ALL[KIND];
    let all = if args.len() == 1 { context.connection.topics(kind).clone() } else { Default::default() };
    if args.len() == 1 && all.is_empty() {
        confirm(args[0], None, kind, context.connection, out);
    }
    for name in all.iter().map(|name| &name[..]).chain(args[1..].iter().copied()) {
        context.listen(kind, name, false);
        confirm(args[0], Some(name), kind, context.connection, out);
    }
    Ok(())
}

fn confirm(command: &[u8], name: Option<&[u8]>, kind: TopicKind, connection: &Connection, out: &mut Writer) {
    let count = |kind| connection.topics(kind).len() as i64;
    out.push(3);
    out.bulk(command.to_ascii_lowercase());
    out.bulk_or_null(name);
    out.integer(match kind {
        TopicKind::Shard => count(kind),
        _ => count(TopicKind::Channel) + count(TopicKind::Pattern),
    });
}

/// As a subscriber gets it in RESP2.
pub(crate) fn ping(args: Args, out: &mut Writer) -> Checked {
    ensure(args.len() <= 2, Refusal::wrong_arity("ping"))?;
    out.array(2);
    out.bulk("pong");
    out.bulk(args.get(1).copied().unwrap_or_default());
    Ok(())
}

pub(crate) fn publish<const KIND: usize>(
    surroundings: &mut dyn Surroundings,
    args: Args,
    out: &mut Writer,
) -> Checked {
    let kind = TopicKind::ALL[KIND];
    out.integer(surroundings.receivers(kind, args[1]) as i64);
    // Even for nobody: one who subscribes before the commit, and then reads, must not miss both.
    let (channel, payload) = (Bytes::copy_from_slice(args[1]), Bytes::copy_from_slice(args[2]));
    surroundings.emit(Event::Message(Message { kind, channel, payload }));
    Ok(())
}

pub(crate) fn channels<const KIND: usize>(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    if args.len() > 3 {
        let name = String::from_utf8_lossy(args[1]);
        return Err(format!(
            "ERR unknown subcommand or wrong number of arguments for '{name}'. Try PUBSUB HELP."
        )
        .into());
    }
    let (mut glob, mut names) = (Glob::new(args.get(2).copied().unwrap_or(b"*")), Vec::new());
    for name in context.server.topics(TopicKind::ALL[KIND]) {
        if glob.matches(&name)? {
            names.push(name);
        }
    }
    out.array(names.len());
    names.into_iter().for_each(|name| out.bulk(name));
    Ok(())
}

pub(crate) fn numsub<const KIND: usize>(
    surroundings: &mut dyn Surroundings,
    args: Args,
    out: &mut Writer,
) -> Checked {
    out.array(2 * args[2..].len());
    for name in &args[2..] {
        out.bulk(name);
        out.integer(surroundings.listeners(TopicKind::ALL[KIND], name) as i64);
    }
    Ok(())
}

pub(crate) fn numpat(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.integer(context.server.topics(TopicKind::Pattern).len() as i64);
    Ok(())
}
