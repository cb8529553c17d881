//! One connection's commands, run in the order sent.

mod amendments;
mod blocking;
mod broadcast;
mod consistency;
mod forward;
mod memory;
mod pins;
mod place;
mod pushes;
mod rights;
mod transaction;

use bytes::Bytes;
use commands::acl::UserChange;
use commands::{Classes, Command, Connection, Context, NodeCommand, Scope, Server};
use control::no_cluster;
use protocol::{Completion, Frontier, Lane, SMALL_BYTES, SettingsChanged, Topology, op};
use resp::Writer;

use self::blocking::Blocked;
use self::broadcast::Broadcast;
pub(super) use self::broadcast::reply_to;
use self::forward::InFlight;
use self::pins::Pinned;
use self::place::Place;
use self::pushes::{Pushes, track_reads};
use self::transaction::Transaction;
use super::requests::Requests;
use super::server::NodeServer;

/// A session gives way to others after this many bytes of replies that it made itself, or work to match.
const TURN_REPLY_BYTES: usize = 64 << 10;
/// The room that `KEYS` asks for. Its reply comes whatever its size, so only a few may be under way.
const LISTING_BYTES: usize = 4 << 20;

/// What a session needs next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    /// Input, an outcome, or room for replies.
    Wait,
    /// To go on at once.
    Continue,
    /// Another turn at this time, at the latest.
    Until(u64),
    /// Another turn when this node's replicas have moved on, or another node has answered.
    Lag,
    Close,
}

pub(super) struct Session {
    pub connection: Connection,
    pub requests: Requests,
    pub completions: Vec<Completion>,
    pub pushes: Pushes,
    /// Whether a key that it waits for has changed since its last try began.
    pub is_woken: bool,
    /// Whether it is closed against its will.
    pub is_expelled: bool,
    pub rests_until_ms: Option<u64>,
    /// Requests that waited behind one that found no leader do not each wait as long again.
    is_out_of_patience: bool,
    transaction: Transaction,
    pinned: Pinned,
    frontier: Frontier,
    /// How many of the unanswered requests a local read has looked ahead at.
    prefetched: usize,
    in_flight: Option<InFlight>,
    first: FirstRequest,
}

/// What has happened to the first unanswered request.
#[derive(Default)]
struct FirstRequest {
    /// When it was first tried. Only such requests count as traffic.
    started_us: Option<u64>,
    /// The places in its run of those that concern only the connection, and so are no traffic.
    uncounted: Vec<usize>,
    /// The group that its keys were said to have gone to.
    redirect: Option<ring::GroupId>,
    /// Since when it has been held up, by a move or by a lagging replica.
    delayed_ms: Option<u64>,
    /// The lane that it has turned out to need.
    lane: Lane,
    /// The room that it has turned out to need, for its reply or for what it leaves behind.
    reserved_bytes: usize,
    blocked: Option<Blocked>,
    /// It may block, and its client has hung up, so it is not tried again.
    is_withdrawn: bool,
    /// Others used up its batch, or went first, so it leads the next one.
    was_passed_over: bool,
    broadcast: Option<Broadcast>,
    /// It is a read that could not be answered locally.
    must_forward: bool,
    /// It and the next ones, this many in all, are `RL.SYNC`s for which the leaders have answered.
    synced: usize,
    /// The id that the next new group would have got when they were asked.
    synced_before: ring::GroupId,
    /// It changed users or settings, and waits for the nodes to learn of that.
    amended: Option<SettingsChanged>,
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            requests: Requests::default(),
            completions: Vec::new(),
            pushes: Pushes::default(),
            is_woken: false,
            is_expelled: false,
            rests_until_ms: None,
            is_out_of_patience: false,
            transaction: Transaction::default(),
            pinned: Pinned::default(),
            frontier: Frontier::default(),
            prefetched: 0,
            in_flight: None,
            first: FirstRequest::default(),
        }
    }

    pub fn run(&mut self, server: &mut NodeServer) -> Next {
        let mut replies = Vec::new();
        if self.requests.is_ending() || self.connection.closing {
            self.withdraw_try(server);
        }
        let mut next = self.take_completions(server, &mut replies);
        next = self.send_pushes(server, &mut replies).unwrap_or(next);
        let most_bytes = replies.len() + TURN_REPLY_BYTES.min(server.budget.unsent_limit_bytes());
        while next == Next::Continue && replies.len() + server.work_bytes < most_bytes {
            next = self.start_next(server, &mut Writer::new(&mut replies, self.connection.protocol));
        }
        // An `AUTH` has voided the client's cache, and nothing else may wake the session to say so.
        if next == Next::Wait && self.in_flight.is_none() && self.pushes.is_all_stale {
            next = Next::Continue;
        }
        let next = self.withhold(&mut replies, next);
        if !replies.is_empty() {
            server.work_bytes += replies.len();
            self.send(replies.into(), server);
        }
        next
    }

    /// Call when the client is gone.
    pub fn leave(&mut self, server: &mut NodeServer) {
        self.withdraw_try(server);
        self.stop_waiting(server);
        Context { connection: &mut self.connection, server }.stop_listening();
        self.unpin(server);
        self.end_transaction(server);
    }

    fn start_next(&mut self, server: &mut NodeServer, out: &mut Writer) -> Next {
        // First, so that a client that deletes its own user still gets the reply.
        if let Some(changed) = self.first.amended {
            return self.await_amendment(changed, server, out);
        }
        self.follow_users(server.users(), server.password());
        if self.connection.closing || self.first.is_withdrawn {
            return Next::Close;
        }
        if self.requests.is_blocked() || server.context.stopping {
            return Next::Wait;
        }
        if let Some(next) = self.keep_waiting(server, out) {
            return next;
        }
        self.requests.framer.set_authenticated(self.connection.authenticated);
        if let Some(frame) = self.requests.get(0).cloned() {
            return self.start(&frame, server, out);
        }
        self.is_out_of_patience = false;
        let Some(error) = self.requests.conclusion() else { return Next::Wait };
        error.inspect(|error| out.error(error));
        Next::Close
    }

    fn start(&mut self, frame: &Bytes, server: &mut NodeServer, out: &mut Writer) -> Next {
        let args = resp::arguments(frame).expect("the framer checked it");
        if commands::is_http(&args) {
            return Next::Close;
        }
        if self.first.blocked.is_none() {
            self.connection.last_active_ms = server.now_us() / 1000;
        }
        let command = match place::resolve(&args, &self.connection) {
            Ok(command) => command,
            Err(error) if !error.starts_with("NOAUTH") && args[0].eq_ignore_ascii_case(b"exec") => {
                return self.abort_exec(error.trim_start_matches("ERR "), server, out);
            }
            Err(error) => return self.refuse(&error, server, out),
        };
        if self.is_held_up(command, server) {
            return Next::Lag;
        }
        let is_queued = self.transaction.queues(command);
        // What stays after the reply could grow without bound in steps that are each small.
        let stays = is_queued || command.listens() || command.scope() == Scope::Node(NodeCommand::Watch);
        let needs_room = self.first.reserved_bytes > 0 || (stays && self.held_bytes() > SMALL_BYTES);
        if needs_room && !self.reserve(SMALL_BYTES, server) {
            return Next::Wait;
        }
        self.connection.last_command = command.name();
        if !command.concerns_only_connection() {
            self.first.started_us.get_or_insert(server.now_us());
        }
        if is_queued {
            return self.queue(frame, command, server, out);
        }
        // A replica that lags could give a tracking client a value whose invalidation it has had already.
        let is_local = self.connection.local_reads
            && self.connection.tracking.is_none()
            && !command.is_write()
            && !self.first.must_forward;
        let place = Place::of(command, &args, server.context);
        if !matches!(place, Place::Connection | Place::Anywhere) {
            self.first.started_us.get_or_insert(server.now_us());
        }
        match (place, server.context.topology) {
            (Place::Connection | Place::Anywhere, _) => self.run_here(command, &args, server, out),
            (Place::EveryNode, _) => self.broadcast(frame, server, out),
            (_, None) | (Place::Nowhere, _) => {
                self.refuse(&format!("CLUSTERDOWN {}", no_cluster(server.context.peers)), server, out)
            }
            (Place::Node(command), Some(topology)) => {
                self.run_node_command(command, &args, topology, server, out)
            }
            (Place::Data(_) | Place::Keys, _) if is_local => self.read_locally(command, &args, server, out),
            (Place::Data(reach), _)
                if self.is_out_of_patience && server.context.peers.leader(reach.home).is_none() =>
            {
                self.refuse(forward::CLUSTER_DOWN, server, out)
            }
            (Place::Data(reach), _) => {
                track_reads(&self.connection, command, &args, server);
                self.forward_run(frame, reach, server)
            }
            (Place::Keys, _) if !self.reserve(LISTING_BYTES, server) => Next::Wait,
            (Place::Keys, Some(topology)) => self.start_keys(topology, server),
            (Place::Info, Some(topology)) => self.start_info(topology, server),
        }
    }

    fn run_here(
        &mut self,
        command: &Command,
        args: &[&[u8]],
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        if command.name() == "reset" {
            self.end_transaction(server);
        }
        let revision = server.context.subscriptions.borrow().revision;
        server.own_buffers = self.buffers();
        commands::execute_on_connection(
            command,
            args,
            &mut Context { connection: &mut self.connection, server },
            out,
        );
        self.await_topics(revision, server);
        self.pushes.has_published |= command.publishes();
        self.answered(1, server)
    }

    fn run_node_command(
        &mut self,
        command: NodeCommand,
        args: &[&[u8]],
        topology: &Topology,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        match command {
            NodeCommand::Multi => self.multi(server, out),
            NodeCommand::Exec => self.exec(topology, server, out),
            NodeCommand::Discard => self.discard(server, out),
            NodeCommand::Watch => self.watch(&args[1..], topology, server, out),
            NodeCommand::Unwatch => self.unwatch(server, out),
            NodeCommand::SetUser => {
                self.amend(UserChange::set(args, server.users()).map(op::ChangeSettings::Users), server, out)
            }
            NodeCommand::DeleteUsers => {
                self.amend(UserChange::delete(args).map(op::ChangeSettings::Users), server, out)
            }
            NodeCommand::Configure => {
                self.amend(Classes::from_request(args).map(op::ChangeSettings::Notifications), server, out)
            }
            NodeCommand::Nodes => self.list_nodes(topology, server, out),
            NodeCommand::Token => self.give_token(topology, server, out),
            NodeCommand::After => self.follow_token(args[1], topology, server, out),
            NodeCommand::Pin => self.pin(topology, server),
            NodeCommand::ReadPin => self.read_pin(args, server, out),
            NodeCommand::Sync => self.sync(topology, server, out),
        }
    }

    /// Within `MULTI`, this also makes the `EXEC` fail.
    fn refuse(&mut self, error: &str, server: &mut NodeServer, out: &mut Writer) -> Next {
        self.transaction.spoil();
        out.error(error);
        self.answered(1, server)
    }

    fn answered(&mut self, count: usize, server: &mut NodeServer) -> Next {
        server.totals.commands += count as u64;
        let latency_us = self.first.started_us.map(|started_us| server.now_us().saturating_sub(started_us));
        if let Some(latency_us) = latency_us {
            let uncounted = self.first.uncounted.partition_point(|&place| place < count);
            server.totals.traffic.record((count - uncounted) as u64, latency_us);
        }
        if latency_us.unwrap_or(0) >= server.context.config.slowlog_threshold_us {
            self.log_as_slow(latency_us.unwrap_or(0), server);
        }
        self.requests.answered(count);
        self.prefetched = self.prefetched.saturating_sub(count);
        self.stop_waiting(server);
        if let Some(tracking) = &mut self.connection.tracking {
            tracking.has_exception &=
                self.connection.last_command == "client|caching" || self.transaction.is_open();
        }
        self.first = FirstRequest::default();
        Next::Continue
    }

    /// Requests that ran together are logged as their first, so that one slow pipeline can't flush the log.
    #[cold]
    fn log_as_slow(&mut self, latency_us: u64, server: &mut NodeServer) {
        if let Some(args) = self.requests.get(0).and_then(|frame| resp::arguments(frame)) {
            server.slowlog.record(&args, &self.connection, server.context.wall_us, latency_us);
        }
    }

    /// For how long the first request has been held up.
    fn delay_ms(&mut self, now_ms: u64) -> u64 {
        now_ms - *self.first.delayed_ms.get_or_insert(now_ms)
    }
}
