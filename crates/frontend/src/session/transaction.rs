//! A client's `MULTI` queue and its watched keys.
//!
//! In this file an `Err` is the text of the reply.

use std::collections::BTreeMap;

use bytes::Bytes;
use commands::acl::Denial;
use commands::{Command, Connection, ConnectionCommand, Context, NodeCommand, Scope, rows};
use protocol::{ClientContext, NodeId, Step, op};
use resp::Writer;

use super::broadcast::{Broadcast, run_broadcast};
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
    /// The positions of the frames that concern all clients, such as `CLIENT KILL`, until other workers are asked.
    for_all_workers: Vec<usize>,
    /// By those positions. They are answered in order.
    broadcasts: Vec<(usize, Broadcast)>,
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
        queue
            .for_all_workers
            .extend((!queue.has_failed && command.is_for_every_node()).then_some(queue.frames.len()));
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

    /// Has the other workers run the commands about all clients. Returns whether `EXEC` can go on.
    pub fn ask_other_workers(&mut self, connection: &Connection, server: &mut NodeServer) -> bool {
        let is_needed = server.worker.count > 1
            && self.queue.as_ref().is_some_and(|queue| !queue.for_all_workers.is_empty());
        let may_run = is_needed && self.knows_watched_keys(connection);
        let queue = self.queue.as_mut().expect("within MULTI");
        for at in std::mem::take(&mut queue.for_all_workers) {
            let (frame, args) = (&queue.frames[at], arguments(&queue.frames[at]));
            if may_run
                && connection.user.check(commands::resolve(&args).expect("it was queued"), &args).is_ok()
            {
                queue.broadcasts.push((at, Broadcast::start_within_node(connection.id, frame, server)));
            }
        }
        queue.broadcasts.last().is_none_or(|(_, last)| last.has_all_replies())
    }

    pub fn take_broadcast_reply(&mut self, node: NodeId, number: u64, reply: Bytes) {
        let Some(Queue { broadcasts, .. }) = &mut self.queue else { return };
        let first = broadcasts.partition_point(|(_, broadcast)| broadcast.has_all_replies());
        if let Some((_, broadcast)) = broadcasts.get_mut(first) {
            broadcast.take_reply(node, number, reply);
        }
    }

    /// If not, whether the transaction runs would tell whether such a key has changed.
    fn knows_watched_keys(&self, connection: &Connection) -> bool {
        self.watched.keys().all(|(_, key)| connection.user.knows_key(key))
    }

    /// The request for one try of `EXEC`.
    pub fn exec(
        &mut self,
        connection: &Connection,
        client: ClientContext,
        server: &mut NodeServer,
    ) -> Result<op::Exec, String> {
        let knows_watched_keys = self.knows_watched_keys(connection);
        let queue = self.queue.as_mut().expect("within MULTI");
        if queue.has_failed {
            return Err(ABORTED.into());
        }
        if !knows_watched_keys {
            return Err(aborted("NOPERM No permissions to access a watched key"));
        }
        let frames = std::mem::take(&mut queue.frames);
        let mut broadcasts = std::mem::take(&mut queue.broadcasts).into_iter().peekable();
        let (exec, afterwards) = queue.planned.get_or_insert_with(|| {
            let mut afterwards = connection.clone();
            let step = |(at, frame)| {
                let broadcast =
                    broadcasts.next_if(|(position, _)| *position == at).map(|(_, broadcast)| broadcast);
                plan(&frame, broadcast, &mut afterwards, server)
            };
            let steps = frames.into_iter().enumerate().map(step).collect();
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
fn plan(
    frame: &Bytes,
    broadcast: Option<Broadcast>,
    connection: &mut Connection,
    server: &mut NodeServer,
) -> Step {
    let args = arguments(frame);
    let command = commands::resolve(&args).expect("it was queued");
    let mut reply = Vec::new();
    let out = &mut Writer::new(&mut reply, connection.protocol);
    match command.scope() {
        _ if let Err(denial) = connection.user.check(command, &args) => out.error(&no_longer_allowed(denial)),
        Scope::Keys | Scope::Keyspace | Scope::Anywhere => {
            return Step::Command(connection.db, frame.clone());
        }
        Scope::Connection if let Some(broadcast) = broadcast => {
            broadcast.reply(run_broadcast(frame, connection, server), out)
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
