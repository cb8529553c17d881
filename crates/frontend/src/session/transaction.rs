//! `MULTI`, `EXEC` and `WATCH`.

use std::collections::BTreeMap;

use bytes::Bytes;
use commands::acl::Denial;
use commands::{Command, Connection, Context, NodeCommand, Scope, Server, rows};
use protocol::{Access, Step, Topology, op};
use resp::Writer;

use super::forward::Errand;
use super::place::{Reach, access_for};
use super::{Next, Session, track_reads};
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
    /// Rises whenever the watches are dropped, so that a late word about old ones spares the new.
    pub serial: u64,
    /// By database and key: whether its leader has confirmed the watch.
    watched: BTreeMap<(u8, Bytes), bool>,
    watched_bytes: usize,
    queue: Option<Queue>,
}

#[derive(Default)]
struct Queue {
    frames: Vec<Bytes>,
    commands: usize,
    bytes: usize,
    is_spoilt: bool,
    /// Made once at `EXEC`, with the connection as its own commands will leave it.
    planned: Option<(op::Exec, Connection)>,
}

impl Transaction {
    /// Whether `command` is to be queued instead of run.
    pub fn queues(&self, command: &Command) -> bool {
        self.queue.is_some()
            && !matches!(command.name(), "exec" | "discard" | "multi" | "watch" | "quit" | "reset")
    }

    pub fn is_open(&self) -> bool {
        self.queue.is_some()
    }

    pub fn held_bytes(&self) -> usize {
        self.watched_bytes + self.queued_bytes()
    }

    pub fn queued_bytes(&self) -> usize {
        self.queue.as_ref().filter(|queue| !queue.is_spoilt).map_or(0, |queue| queue.bytes)
    }

    pub fn queued_commands(&self) -> Option<usize> {
        self.queue.as_ref().map(|queue| queue.commands)
    }

    /// A request was refused before it could be queued.
    pub fn spoil(&mut self) {
        if let Some(queue) = &mut self.queue {
            *queue = Queue { is_spoilt: true, commands: queue.commands, ..Queue::default() };
        }
    }
}

impl Session {
    pub(super) fn queue(
        &mut self,
        frame: &Bytes,
        command: &Command,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        let queue = self.transaction.queue.as_mut().expect("within MULTI");
        queue.bytes += frame.len() + ITEM_BYTES;
        if command.listens() || matches!(command.scope(), Scope::Node(own) if own != NodeCommand::Unwatch) {
            return self.refuse("ERR Command not allowed inside a transaction", server, out);
        }
        let most_bytes = resp::size_limit(MAX_QUEUED_BYTES);
        if queue.bytes > most_bytes + ITEM_BYTES {
            return self.refuse(
                &format!("ERR a transaction may hold at most {most_bytes} bytes"),
                server,
                out,
            );
        }
        queue.frames.extend((!queue.is_spoilt).then(|| frame.clone()));
        queue.commands += 1;
        out.simple("QUEUED");
        self.answered(1, server)
    }

    pub(super) fn multi(&mut self, server: &mut NodeServer, out: &mut Writer) -> Next {
        if self.transaction.queue.is_some() {
            return self.refuse("ERR Command 'multi' not allowed inside a transaction", server, out);
        }
        self.transaction.queue = Some(Queue::default());
        out.ok();
        self.answered(1, server)
    }

    pub(super) fn discard(&mut self, server: &mut NodeServer, out: &mut Writer) -> Next {
        if self.transaction.queue.is_none() {
            return self.refuse("ERR DISCARD without MULTI", server, out);
        }
        self.unwatch(server, out)
    }

    pub(super) fn unwatch(&mut self, server: &mut NodeServer, out: &mut Writer) -> Next {
        self.end_transaction(server);
        out.ok();
        self.answered(1, server)
    }

    pub(super) fn watch(
        &mut self,
        keys: &[&[u8]],
        topology: &Topology,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        let transaction = &mut self.transaction;
        if transaction.queue.is_some() {
            return self.refuse("ERR Command 'watch' not allowed inside a transaction", server, out);
        }
        if transaction.watched_bytes + keys.iter().map(|key| key.len() + ITEM_BYTES).sum::<usize>()
            > MAX_WATCHED_BYTES
        {
            return self.refuse(
                &format!("ERR a connection may watch at most {MAX_WATCHED_BYTES} bytes of keys"),
                server,
                out,
            );
        }
        // Watching a key again would forget that it has changed.
        let mut is_new =
            |key: &Bytes| !*transaction.watched.entry((self.connection.db, key.clone())).or_default();
        let keys: Vec<_> =
            keys.iter().map(|key| Bytes::copy_from_slice(key)).filter(|key| is_new(key)).collect();
        match Reach::of_points(keys.iter().map(|key| ring::point_of(key)), Access::Read, topology) {
            Some(reach) => self.forward(
                Errand::Watch,
                1,
                reach,
                op::Watch { client: self.client_context(), keys },
                server,
            ),
            None => {
                out.ok();
                self.answered(1, server)
            }
        }
    }

    pub(super) fn exec(&mut self, topology: &Topology, server: &mut NodeServer, out: &mut Writer) -> Next {
        server.own_buffers = self.buffers();
        let Some(mut queue) = self.transaction.queue.take() else {
            return self.refuse("ERR EXEC without MULTI", server, out);
        };
        if queue.is_spoilt {
            self.end_transaction(server);
            return self.refuse(ABORTED, server, out);
        }
        // Whether the transaction runs would tell whether that key has changed.
        if !self.transaction.watched.keys().all(|(_, key)| self.connection.user.knows_key(key)) {
            return self.abort_exec("NOPERM No permissions to access a watched key", server, out);
        }
        let frames = std::mem::take(&mut queue.frames);
        let (exec, afterwards) = queue.planned.get_or_insert_with(|| self.plan(frames, server));
        // A `CLIENT CACHING` may be among the commands.
        for connection in [&self.connection, afterwards].into_iter().filter(|state| state.tracking.is_some())
        {
            for (_, args) in exec.requests() {
                track_reads(connection, commands::resolve(&args).expect("it was queued"), &args, server);
            }
        }
        let exec = exec.clone();
        self.transaction.queue = Some(queue);
        if let Some(reach) = reach_of(&exec, topology) {
            return self.forward(
                Errand::Exec,
                1,
                reach,
                op::Exec { client: self.client_context(), ..exec },
                server,
            );
        }
        out.array(exec.steps.len());
        exec.steps.iter().for_each(|step| {
            if let Step::Reply(reply) = step {
                out.raw(reply)
            }
        });

        self.settle_transaction(Errand::Exec, true, server);
        self.answered(1, server)
    }

    /// An `EXEC` that is refused ends its transaction all the same.
    pub(super) fn abort_exec(&mut self, error: &str, server: &mut NodeServer, out: &mut Writer) -> Next {
        self.end_transaction(server);
        self.refuse(&format!("EXECABORT Transaction discarded because of: {error}"), server, out)
    }

    /// A connection's own commands need no leader, so their replies are made now and travel with the rest.
    fn plan(&self, frames: Vec<Bytes>, server: &mut NodeServer) -> (op::Exec, Connection) {
        let mut connection = self.connection.clone();
        let mut step = |frame: Bytes| {
            let args = resp::arguments(&frame).expect("the framer checked it");
            let command = commands::resolve(&args).expect("it was queued");
            let mut reply = Vec::new();
            let out = &mut Writer::new(&mut reply, connection.protocol);
            match command.scope() {
                _ if let Err(denial) = connection.user.check(command, &args) => {
                    out.error(&no_longer_allowed(denial))
                }
                Scope::Keys | Scope::Keyspace | Scope::Anywhere => {
                    return Step::Command(connection.db, frame.clone());
                }
                Scope::Connection => {
                    commands::execute_on_connection(
                        command,
                        &args,
                        &mut Context { connection: &mut connection, server },
                        out,
                    );
                }
                Scope::Node(_) => out.ok(),
            }
            Step::Reply(reply.into())
        };
        let steps = frames.into_iter().map(&mut step).collect();
        (
            op::Exec {
                client: self.client_context(),
                watched: self.transaction.watched.keys().cloned().collect(),
                steps,
            },
            connection,
        )
    }

    /// Follows the end of a `WATCH` or an `EXEC` that was forwarded.
    pub(super) fn settle_transaction(&mut self, kind: Errand, has_run: bool, server: &mut NodeServer) {
        let transaction = &mut self.transaction;
        match kind {
            Errand::Watch => {
                transaction.watched.retain(|_, is_confirmed| *is_confirmed || has_run);
                for ((_, key), is_confirmed) in
                    transaction.watched.iter_mut().filter(|(_, is_confirmed)| !**is_confirmed)
                {
                    *is_confirmed = true;
                    transaction.watched_bytes += key.len() + ITEM_BYTES;
                }
            }
            Errand::Exec => {
                let planned = transaction.queue.take().and_then(|queue| queue.planned);
                if let Some((_, connection)) = planned.filter(|_| has_run) {
                    self.connection = connection;
                    // The rules may have changed since it was planned.
                    self.follow_users(server.users(), server.password());
                }
                self.end_transaction(server);
            }
            _ => {}
        }
    }

    /// Drops the queue and the watches.
    pub(super) fn end_transaction(&mut self, server: &mut NodeServer) {
        let client_context = self.client_context();
        let serial = client_context.serial + u64::from(!self.transaction.watched.is_empty());
        let ended =
            std::mem::replace(&mut self.transaction, Transaction { serial, ..Transaction::default() });
        server.unwatch(client_context, ended.watched.keys().map(|(db, key)| rows::key_id(*db, key)));
    }
}

fn no_longer_allowed(denial: Denial) -> String {
    let reason = match denial {
        Denial::Command(_) => "no permission to execute the command or subcommand",
        Denial::Key(_) => "no permission to touch the specified keys",
        Denial::Channel(_) => "no permission to access one of the channels used as arguments",
    };
    format!("{RULES_CHANGED} {reason}")
}

/// `None` if the transaction needs no leader.
fn reach_of(exec: &op::Exec, topology: &Topology) -> Option<Reach> {
    let mut reach =
        Reach::of_points(exec.watched.iter().map(|(_, key)| ring::point_of(key)), Access::Read, topology);
    let mut access = reach.map(|reach| reach.access);
    for (_, args) in exec.requests() {
        let command = commands::resolve(&args).expect("it was queued");
        reach = reach.into_iter().chain(Reach::of(command, &args, topology)).reduce(Reach::with);
        access = access.max(Some(access_for(command)));
    }
    access.map(|access| Reach { access, ..reach.unwrap_or_else(|| Reach::anywhere(access, topology)) })
}
