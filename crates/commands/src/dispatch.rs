//! From a request to its handler.

use resp::Writer;

use crate::command::Handler;
use crate::database::Database;
use crate::failure::{Checked, EXCERPT_BYTES, Failure, Refusal, excerpt};
use crate::local::pubsub;
use crate::parse::Args;
use crate::{Command, Context, Executed, MAX_HELD_KEYS, MAX_KEY_BYTES, RequestError, View, table};

/// Finds a request's command, and checks its arity, and the number and lengths of its keys.
///
/// The other functions here take only arguments that this one accepted.
pub fn resolve(args: &[&[u8]]) -> Result<&'static Command, RequestError> {
    let mut command = args.first().and_then(|name| table::find(name)).ok_or_else(|| unknown_command(args))?;
    if let (Handler::Container(..), Some(word)) = (&command.handler, args.get(1)) {
        command = command.subcommand(word).ok_or_else(|| {
            let (word, name) = (excerpt(word), command.name.to_uppercase());
            RequestError::Unknown(format!("unknown subcommand '{word}'. Try {name} HELP.").into())
        })?;
    }
    if !command.accepts(args.len()) {
        return Err(RequestError::WrongArity(command.name));
    }
    if args.len() > MAX_HELD_KEYS
        && command.rivalry(args).is_some()
        && command.keys(args).count() > MAX_HELD_KEYS
    {
        return Err(RequestError::TooManyKeys);
    }
    if command.keys(args).any(|key| key.len() > MAX_KEY_BYTES) {
        return Err(RequestError::KeyTooLong);
    }
    Ok(command)
}

fn unknown_command(args: Args) -> RequestError {
    let (name, rest) = args.split_first().map_or((&b""[..], args), |(name, rest)| (name, rest));
    let mut quoted = String::new();
    for argument in rest {
        let Some(room @ 1..) = EXCERPT_BYTES.checked_sub(quoted.len()) else { break };
        quoted += &format!("'{}' ", excerpt(&argument[..argument.len().min(room)]));
    }
    let name = excerpt(name);
    RequestError::Unknown(format!("unknown command '{name}', with args beginning with: {quoted}").into())
}

/// Whether this is a line of an HTTP request, which a web page can aim at a loopback port to smuggle
/// commands in. Close the connection.
pub fn is_http(args: &[&[u8]]) -> bool {
    args.first().is_some_and(|name| name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:"))
}

/// Runs a command of `Keys`, `Keyspace` or `Anywhere` scope, and writes one reply.
///
/// `Err` means that the view interrupted it, or that storage failed. Nothing is written to `out` then.
pub fn execute(
    command: &Command,
    args: &[&[u8]],
    db: u8,
    view: &mut dyn View,
    out: &mut Writer,
) -> storage::Result<Executed> {
    execute_in(&mut Database { view, index: db, is_in_script: false }, command, args, out)
}

pub(crate) fn execute_in(
    db: &mut Database,
    command: &Command,
    args: Args,
    out: &mut Writer,
) -> storage::Result<Executed> {
    let start = out.position();
    let outcome = match command.handler {
        Handler::Keys(_, run) | Handler::Keyspace(run) => run(db, args, out),
        Handler::Anywhere(run) => run(db.view, args, out).map_err(Failure::from),
        _ => Err(wrong_scope(command).into()),
    };
    match outcome {
        Ok(()) => {}
        Err(Failure::WouldBlock(block)) => return Ok(Executed::WouldBlock(block)),
        Err(Failure::Undone) => return Ok(Executed::Undone),
        Err(Failure::Refused(refusal)) => {
            out.rewind(start);
            out.error(&refusal.0);
        }
        Err(Failure::Storage(error)) => {
            out.rewind(start);
            return Err(error);
        }
    }
    Ok(Executed::Done)
}

/// Runs a request of `Connection` or `Anywhere` scope, and writes one reply.
///
/// `HELLO` and `RESET` change the protocol of both the connection and `out`.
pub fn execute_on_connection(command: &Command, args: &[&[u8]], context: &mut Context, out: &mut Writer) {
    reply(out, |out| match command.handler {
        Handler::Connection(run) | Handler::Container(_, Some(run)) => run(context, args, out),
        Handler::Anywhere(_) if context.connection.only_listens() => pubsub::ping(args, out),
        Handler::Anywhere(run) => run(context.server, args, out),
        _ => Err(wrong_scope(command)),
    });
}

fn reply(out: &mut Writer, run: impl FnOnce(&mut Writer) -> Checked) {
    let start = out.position();
    if let Err(refusal) = run(out) {
        out.rewind(start);
        out.error(&refusal.0);
    }
}

fn wrong_scope(command: &Command) -> Refusal {
    format!("ERR '{}' cannot run here", command.name).into()
}
