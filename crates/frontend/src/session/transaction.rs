//! A client's `MULTI` queue and its watched keys.
//!
//! In this file an `Err` is the text of the reply.

use std::collections::BTreeMap;

use bytes::Bytes;
use commands::acl::Denial;
use commands::{Command, Connection, ConnectionCommand, Context, NodeCommand, Scope, rows};
use protocol::{ClientContext, Step, op};
use resp::Writer;

use super::pushes::track_reads;
use super::requests::arguments;
use crate::server::NodeServer;

const MAX_QUEUED_BYTES: usize = resp::MAX_REQUEST_BYTES;
const MAX_WATCHED_BYTES: usize = 16 << 20;
/// What a queued command or a watched key costs besides its own bytes.
const ITEM_BYTES: usize = 64;

const ABORTED: &str = "EXECABORT Transaction discarded because of previous errors.";
const RULES_CHANGED: &str = "NOPERM ACLs rules changed between the moment the transaction was accumulated and the \
    EXEC call. This command is no longer allowed for the following reason:";

#[derive(Default)]
pub(super) struct Transaction {
    /// Rises whenever the watches are dropped, so that a late message about old watches leaves new ones alone.
    serial: u64,
    /// By database and key: whether its leader has confirmed the watch.
    watched: BTreeMap<(u8, Bytes), bool>,
    watched_bytes: usize,
    /// `None` outside `MULTI`.
    queue: Option<Queue>,
}

#[derive(Default)]
struct Queue {
    frames: Vec<Bytes>,
    commands: usize,
    bytes: usize,
    /// A command was refused, so `EXEC` will fail and no frames are kept.
    has_failed: bool,
    /// Made at the first try of `EXEC`, with the connection as the queued commands will leave it.
    planned: Option<(op::Exec, Connection)>,
}

impl Transaction {
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn is_open(&self) -> bool {
        self.queue.is_some()
    }

    /// Whether `command` is to be queued instead of run.
    pub fn queues(&self, command: &Command) -> bool {
        use NodeCommand::{Discard, Exec, Multi, Watch};
        self.is_open()
            && !matches!(command.scope(), Scope::Node(Multi | Exec | Discard | Watch))
            && !matches!(
                command.connection_command(),
                Some(ConnectionCommand::Quit | ConnectionCommand::Reset)
            )
    }

    pub fn held_bytes(&self) -> usize {
        self.watched_bytes + self.queued_bytes()
    }

    pub fn queued_bytes(&self) -> usize {
        self.queue.as_ref().filter(|queue| !queue.has_failed).map_or(0, |queue| queue.bytes)
    }

    pub fn queued_commands(&self) -> Option<usize> {
        self.queue.as_ref().map(|queue| queue.commands)
    }

    pub fn begin(&mut self) -> Result<(), &'static str> {
        if self.is_open() {
            return Err("ERR Command 'multi' not allowed inside a transaction");
        }
        self.queue = Some(Queue::default());
        Ok(())
    }

    pub fn queue(&mut self, frame: &Bytes, command: &Command, out: &mut Writer) -> Result<(), String> {
        let queue = self.queue.as_mut().expect("within MULTI");
        queue.bytes += frame.len() + ITEM_BYTES;
        if command.listens() || matches!(command.scope(), Scope::Node(own) if own != NodeCommand::Unwatch) {
            return Err("ERR Command not allowed inside a transaction".into());
        }
        let most_bytes = resp::size_limit(MAX_QUEUED_BYTES);
        if queue.bytes > most_bytes + ITEM_BYTES {
            return Err(format!("ERR a transaction may hold at most {most_bytes} bytes"));
        }
        queue.frames.extend((!queue.has_failed).then(|| frame.clone()));
        queue.commands += 1;
        out.simple("QUEUED");
        Ok(())
    }

    /// A request was refused before it could be queued.
    pub fn mark_failed(&mut self) {
        if let Some(queue) = &mut self.queue {
            *queue = Queue { has_failed: true, commands: queue.commands, ..Queue::default() };
        }
    }

    /// Returns the keys that leaders must be asked to watch.
    pub fn watch(&mut self, db: u8, keys: &[&[u8]]) -> Result<Vec<Bytes>, String> {
        if self.is_open() {
            return Err("ERR Command 'watch' not allowed inside a transaction".into());
        }
        if self.watched_bytes + keys.iter().map(|key| key.len() + ITEM_BYTES).sum::<usize>()
            > MAX_WATCHED_BYTES
        {
            return Err(format!("ERR a connection may watch at most {MAX_WATCHED_BYTES} bytes of keys"));
        }
        // Watching a key again would forget that it has changed.
        let is_new = |key: &Bytes| !*self.watched.entry((db, key.clone())).or_default();
        Ok(keys.iter().map(|key| Bytes::copy_from_slice(key)).filter(is_new).collect())
    }

    /// Keeps the keys of the last `WATCH` only if their leaders have confirmed it.
    pub fn end_watch(&mut self, is_confirmed: bool) {
        self.watched.retain(|_, was_confirmed| *was_confirmed || is_confirmed);
        for ((_, key), was_confirmed) in &mut self.watched {
            if !std::mem::replace(was_confirmed, true) {
                self.watched_bytes += key.len() + ITEM_BYTES;
            }
        }
    }

    /// The request for one try of `EXEC`.
    pub fn exec(
        &mut self,
        connection: &Connection,
        client: ClientContext,
        server: &mut NodeServer,
    ) -> Result<op::Exec, String> {
        let queue = self.queue.as_mut().expect("within MULTI");
        if queue.has_failed {
            return Err(ABORTED.into());
        }
        // Whether the transaction runs would tell whether that key has changed.
        if !self.watched.keys().all(|(_, key)| connection.user.knows_key(key)) {
            return Err(aborted("NOPERM No permissions to access a watched key"));
        }
        let frames = std::mem::take(&mut queue.frames);
        let (exec, afterwards) = queue.planned.get_or_insert_with(|| {
            let mut afterwards = connection.clone();
            let steps = frames.into_iter().map(|frame| plan(&frame, &mut afterwards, server)).collect();
            (op::Exec { client, watched: self.watched.keys().cloned().collect(), steps }, afterwards)
        });
        // A `CLIENT CACHING` may be among the commands.
        for connection in [connection, afterwards].into_iter().filter(|state| state.tracking.is_some()) {
            for (_, args) in exec.requests() {
                track_reads(
                    connection,
                    commands::resolve(&args).expect("it was queued"),
                    &args,
                    server.listeners,
                );
            }
        }
        Ok(op::Exec { client, ..exec.clone() })
    }

    pub fn take_planned_connection(&mut self) -> Option<Connection> {
        self.queue.take()?.planned.map(|(_, connection)| connection)
    }

    /// Drops the queue and the watches.
    pub fn end(&mut self, client: ClientContext, server: &mut NodeServer) {
        let serial = self.serial + u64::from(!self.watched.is_empty());
        let ended = std::mem::replace(self, Self { serial, ..Self::default() });
        server.unwatch(client, ended.watched.keys().map(|(db, key)| rows::key_id(*db, key)));
    }
}

/// The reply to an `EXEC` that is refused.
pub(super) fn aborted(reason: &str) -> String {
    format!("EXECABORT Transaction discarded because of: {reason}")
}

/// For a transaction that watches no key, and has only commands of the connection.
pub(super) fn reply_without_leader(exec: &op::Exec, out: &mut Writer) {
    out.array(exec.steps.len());
    for step in &exec.steps {
        let Step::Reply(reply) = step else { unreachable!("a command needs a leader") };
        out.raw(reply);
    }
}

/// A connection's own commands need no leader, so their replies are made now and travel with the rest.
fn plan(frame: &Bytes, connection: &mut Connection, server: &mut NodeServer) -> Step {
    let args = arguments(frame);
    let command = commands::resolve(&args).expect("it was queued");
    let mut reply = Vec::new();
    let out = &mut Writer::new(&mut reply, connection.protocol);
    match command.scope() {
        _ if let Err(denial) = connection.user.check(command, &args) => out.error(&no_longer_allowed(denial)),
        Scope::Keys | Scope::Keyspace | Scope::Anywhere => {
            return Step::Command(connection.db, frame.clone());
        }
        Scope::Connection => {
            commands::execute_on_connection(command, &args, &mut Context { connection, server }, out)
        }
        Scope::Node(_) => out.ok(),
    }
    Step::Reply(reply.into())
}

fn no_longer_allowed(denial: Denial) -> String {
    let reason = match denial {
        Denial::Command(_) => "no permission to execute the command or subcommand",
        Denial::Key(_) => "no permission to touch the specified keys",
        Denial::Channel(_) => "no permission to access one of the channels used as arguments",
    };
    format!("{RULES_CHANGED} {reason}")
}
