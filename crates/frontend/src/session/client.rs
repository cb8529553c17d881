//! What a session holds for its client in any state.

use bytes::Bytes;
use commands::acl::Users;
use commands::{Buffers, Command, Connection, ConnectionCommand, Context, Message, Server};
use protocol::{ClientContext, Completion};
use resp::Writer;

use super::attempt::Attempt;
use super::contention::Contention;
use super::local_reads::LocalReads;
use super::pins::Pins;
use super::pushes::Pushes;
use super::requests::{Requests, arguments};
use super::state::Step;
use super::transaction::Transaction;
use crate::server::NodeServer;

#[derive(Default)]
pub(crate) struct Client {
    pub connection: Connection,
    pub requests: Requests,
    pub pushes: Pushes,
    /// At the first unanswered request.
    pub(super) attempt: Attempt,
    /// Those that have come for what is forwarded. The allocation serves one request after another.
    pub(super) completions: Vec<Completion>,
    pub(super) transaction: Transaction,
    pub(super) local_reads: LocalReads,
    pub(super) pins: Pins,
    /// Of its reads, and of its writes.
    pub(super) contention: [Contention; 2],
    /// A request timed out for lack of a leader, so those that were queued behind it fail without waiting.
    pub(super) fails_fast: bool,
}

impl Client {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, ..Self::default() }
    }

    /// What a leader is told of the client.
    pub(super) fn context(&self) -> ClientContext {
        let connection = &self.connection;
        ClientContext {
            db: connection.db,
            protocol: connection.protocol,
            client: connection.id,
            serial: self.transaction.serial(),
            user: connection.user.id(),
            reserved_bytes: self.attempt.reserved_bytes,
        }
    }

    /// Runs a command that needs no leader.
    pub(super) fn execute(
        &mut self,
        command: &Command,
        args: &[&[u8]],
        server: &mut NodeServer,
        out: &mut Writer,
    ) {
        commands::execute_on_connection(
            command,
            args,
            &mut Context { connection: &mut self.connection, server },
            out,
        );
    }

    /// Answers the first request with an error. Within `MULTI`, this also makes the `EXEC` fail.
    pub(super) fn refuse(&mut self, error: &str, out: &mut Writer) -> Step {
        self.transaction.mark_failed();
        out.error(error);
        Step::Answered(1)
    }

    /// Counts and drops the first `count` requests, whose replies are written.
    pub(super) fn finish(&mut self, count: usize, server: &mut NodeServer) {
        server.stats.commands += count as u64;
        let latency_us = self.attempt.started_us.map(|started_us| server.now_us().saturating_sub(started_us));
        if let Some(latency_us) = latency_us {
            server.stats.traffic.record(self.attempt.counted(count) as u64, latency_us);
        }
        if latency_us.unwrap_or(0) >= server.context.config.slowlog_threshold_us {
            self.log_as_slow(latency_us.unwrap_or(0), server);
        }
        self.requests.answered(count);
        self.local_reads.answered(count);
        if let Some(tracking) = &mut self.connection.tracking {
            // `CLIENT CACHING` holds for the next command, or for a whole transaction.
            let last = self.connection.last_command.and_then(Command::connection_command);
            tracking.has_exception &= last == Some(ConnectionCommand::Caching) || self.transaction.is_open();
        }
        self.attempt = Attempt::default();
    }

    /// Requests that ran together are logged as their first, so that one slow pipeline can't flush the log.
    #[cold]
    fn log_as_slow(&self, latency_us: u64, server: &mut NodeServer) {
        let frame = self.requests.first_frame();
        server.slowlog().record(&arguments(&frame), &self.connection, server.context.wall_us, latency_us);
    }

    /// Drops the queue and the watches.
    pub(super) fn end_transaction(&mut self, server: &mut NodeServer) {
        self.transaction.end(self.context(), server);
    }

    /// If the transaction committed, so did what its commands do to the connection, such as `SELECT`.
    pub(super) fn end_exec(&mut self, is_committed: bool, server: &mut NodeServer) {
        if let Some(connection) = self.transaction.take_planned_connection().filter(|_| is_committed) {
            self.connection = connection;
            // The rules may have changed since it was planned.
            self.follow_users(server.users(), server.password());
        }
        self.end_transaction(server);
    }

    /// Adopts the user's latest rules, and returns whether they may have changed.
    pub(super) fn follow_users(&mut self, users: &Users, password: Option<&str>) -> bool {
        let has_changed = self.connection.follow_users(users, password);
        if std::mem::take(&mut self.connection.has_lost_keys) && self.connection.tracking.is_some() {
            // It will get no more invalidations of those keys, so it must not keep them.
            self.pushes.invalidate(None);
        }
        has_changed
    }

    pub fn push_message(&mut self, pattern: Option<&Bytes>, message: &Message) {
        self.pushes.push_message(&self.connection, self.requests.is_backlogged(), pattern, message);
    }

    /// `None` stands for all keys.
    pub fn push_invalidation(&mut self, keys: Option<&[Bytes]>) {
        self.pushes.push_invalidation(&self.connection, self.requests.is_backlogged(), keys);
    }

    pub fn held_bytes(&self) -> usize {
        self.requests.held_bytes()
            + self.transaction.held_bytes()
            + self.pushes.held_bytes()
            + self.connection.topic_bytes()
            + self.completions.iter().map(Completion::reply_bytes).sum::<usize>()
    }

    /// Without the replies that have left the session.
    pub(super) fn buffers(&self) -> Buffers {
        let input = self.requests.buffers();
        Buffers {
            queued_commands: self.transaction.queued_commands(),
            queued_bytes: self.transaction.queued_bytes(),
            output_bytes: self.pushes.held_bytes(),
            total_bytes: self.held_bytes() + input.free_input_bytes,
            ..input
        }
    }

    /// Whether the first request may take so much memory. If not, the session runs again once it may.
    pub(super) fn reserve(&mut self, bytes: usize, server: &mut NodeServer) -> bool {
        self.attempt.reserved_bytes = self.attempt.reserved_bytes.max(bytes);
        server.budget.hold(self.connection.id, self.held_bytes());
        server.budget.ask(self.connection.id, self.attempt.reserved_bytes)
    }
}
