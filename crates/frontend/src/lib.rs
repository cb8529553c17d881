//! The clients of a node: their sessions, the memory that they share, and the delivery of their messages.
//!
//! It never sees a replica. A session hands its commands to the router as [`protocol::Submission`]s, and gets
//! [`protocol::Completion`]s back. Local reads go through [`protocol::LocalReplicas`].
//!
//! [`Transfers`] does the same for the I/O of block volumes.

mod budget;
mod config;
mod delivery;
mod listeners;
mod rate;
mod requests;
mod server;
mod session;
mod slot_map;
mod transfers;

use std::collections::{BTreeSet, HashMap, VecDeque};

use bytes::Bytes;
use commands::{Buffers, Connection, Interruption, Slowlog};
use foldhash::fast::FixedState;
use protocol::{
    ClientAction, ClientId, Completion, LocalReplicas, NodeId, NodeMessage, Outbox, Traffic, users_of,
};

use self::budget::{Budget, READ_BYTES};
pub use self::config::Config;
use self::delivery::Receiver;
use self::listeners::Listeners;
use self::rate::Rate;
pub use self::server::FrontendContext;
use self::server::NodeServer;
use self::session::{Next, Session};
pub use self::transfers::Transfers;

/// Sessions give the loop a turn after this much work, in bytes of replies or their like.
const TURN_BYTES: usize = 16 << 20;
/// What running a session counts as.
const RUN_BYTES: usize = 8 << 10;

type SessionMap = HashMap<ClientId, Box<Session>, FixedState>;

#[derive(Default)]
pub struct Sessions {
    by_id: SessionMap,
    /// Sessions that may have something to do. One may be listed twice.
    ready: VecDeque<ClientId>,
    /// Sessions to run later, and when.
    resting: BTreeSet<(u64, ClientId)>,
    /// Sessions that are gone, and whose leaders have yet to be told.
    closed: Vec<Session>,
    budget: Budget,
    /// Requests of other nodes' clients, each with its node, client and number.
    broadcasts: Vec<(NodeId, ClientId, u64, Bytes)>,
    interrupted: Vec<(ClientId, Interruption)>,
    listeners: Listeners,
    /// Who is next to get the message that is partly delivered.
    next_receiver: Receiver,
    /// Sessions that wait for this node's replicas, or for word from other nodes.
    lagging: BTreeSet<ClientId>,
    /// Over all replicas, when those sessions were last woken for them.
    applied_entries: u64,
    /// Of the users whose rules all sessions have taken on.
    users_revision: u64,
    rng: fastrand::Rng,
    totals: Totals,
    slowlog: Slowlog,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    /// By the steady clock, which also runs while the node is stalled.
    started_ms: Option<u64>,
    connections: u64,
    commands: u64,
    command_rate: Rate,
    received_bytes: u64,
    traffic: Traffic,
}

impl Sessions {
    pub fn new(memory_bytes: usize, rng: fastrand::Rng) -> Self {
        Self { budget: Budget::new(memory_bytes), rng, ..Self::default() }
    }

    pub fn begin_turn(&mut self, now_ms: u64) {
        self.budget.begin_turn(now_ms);
    }

    pub fn open(&mut self, connection: Connection) {
        self.totals.connections += 1;
        self.by_id.insert(connection.id, Box::new(Session::new(connection)));
    }

    pub fn close(&mut self, client: ClientId) {
        self.budget.set_unsent(client, 0);
        if let Some(session) = self.by_id.remove(&client) {
            self.retire(*session);
        }
    }

    /// The most that may be read from the client at once.
    pub fn room_bytes(&self, client: ClientId) -> usize {
        match self.budget.read_bytes() {
            READ_BYTES => READ_BYTES,
            bytes => {
                bytes.max(self.by_id.get(&client).map_or(0, |session| session.requests.permitted_bytes()))
            }
        }
    }

    /// How many bytes of replies leaders may send that no client has asked room for.
    pub fn window_bytes(&self) -> usize {
        self.budget.window_bytes()
    }

    /// Returns whether more input is wanted.
    pub fn receive(&mut self, client: ClientId, bytes: &[u8]) -> bool {
        self.totals.received_bytes += bytes.len() as u64;
        let Some(session) = self.wake(client) else { return false };
        let granted_bytes = session.requests.permitted_bytes().min(bytes.len());
        let (wants_more, held_bytes) = (session.requests.receive(bytes), session.held_bytes());
        self.budget.hold(client, held_bytes);
        self.budget.note_progress(client, bytes.len(), granted_bytes);
        wants_more
    }

    pub fn read_linearizably(&mut self, client: ClientId) {
        if let Some(session) = self.wake(client) {
            session.connection.local_reads = false;
        }
    }

    /// Closes every connection at its next turn.
    pub fn close_all(&mut self) {
        self.by_id.values_mut().for_each(|session| session.connection.closing = true);
        self.ready.extend(self.by_id.keys().copied().collect::<BTreeSet<_>>());
    }

    pub fn end_input(&mut self, client: ClientId) {
        if let Some(session) = self.wake(client) {
            session.requests.end();
        }
    }

    pub fn hang_up(&mut self, client: ClientId) {
        if let Some(session) = self.wake(client) {
            session.requests.hang_up();
        }
    }

    pub fn set_unsent(&mut self, client: ClientId, unsent_bytes: usize, written_bytes: usize) {
        self.budget.set_unsent(client, unsent_bytes);
        self.budget.note_progress(client, written_bytes, 0);
        let is_blocked = unsent_bytes > self.budget.unsent_limit_bytes();
        if let Some(session) = self.wake(client) {
            session.requests.set_blocked(is_blocked);
        }
    }

    pub fn complete(&mut self, client: ClientId, completion: Completion) {
        let Some(session) = self.wake(client) else { return self.release(client) };
        session.completions.push(completion);
        let held_bytes = session.held_bytes();
        self.budget.hold(client, held_bytes);
    }

    /// Has a blocking command try again.
    pub fn rouse(&mut self, client: ClientId) {
        if let Some(session) = self.wake(client) {
            session.is_woken = true;
        }
    }

    pub fn rouse_all(&mut self) {
        // One whose first try is under way may be joining the line of a leader that is gone.
        self.by_id.values_mut().for_each(|session| session.is_woken = true);
        let waiting = self.by_id.iter().filter(|(_, session)| session.connection.is_waiting);
        self.ready.extend(waiting.map(|(&client, _)| client).collect::<BTreeSet<_>>());
    }

    pub fn broadcast(&mut self, node: NodeId, client: ClientId, number: u64, request: Bytes) {
        self.broadcasts.push((node, client, number, request));
    }

    pub fn take_broadcast_reply(&mut self, node: NodeId, client: ClientId, number: u64, reply: Bytes) {
        if let Some(session) = self.wake(client) {
            session.take_broadcast_reply(node, number, reply);
        }
    }

    /// Takes the sum of the applied indexes. A replica that only waits for its log is no news: waking for it would
    /// keep the loop spinning.
    pub fn replicas_advanced(&mut self, applied_entries: impl FnOnce() -> u64) {
        if self.lagging.is_empty() {
            return;
        }
        let applied = applied_entries();
        if std::mem::replace(&mut self.applied_entries, applied) != applied {
            self.wake_lagging();
        }
    }

    pub fn wake_lagging(&mut self) {
        self.ready.extend(std::mem::take(&mut self.lagging));
    }

    /// Has every session run, idle or not.
    pub fn wake_all(&mut self) {
        self.ready.extend(self.by_id.keys());
    }

    pub fn sample_rate(&mut self, steady_ms: u64) {
        self.totals.started_ms.get_or_insert(steady_ms);
        self.totals.command_rate.observe(self.totals.commands, steady_ms);
    }

    pub fn traffic(&self) -> Traffic {
        Traffic {
            connections: self.by_id.len() as u64,
            buffered_bytes: self.budget.total_bytes() as u64,
            delayed_clients: self.budget.waiting_clients() as u64,
            ..self.totals.traffic
        }
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        if self.ready.is_empty() && self.closed.is_empty() {
            self.resting.first().map(|&(due_ms, _)| due_ms).into_iter().chain(self.budget.next_due_ms()).min()
        } else {
            Some(0)
        }
    }

    /// Answers what has completed, and starts each ready session's next commands.
    pub fn run(&mut self, context: &FrontendContext, replicas: &mut dyn LocalReplicas, outbox: &mut Outbox) {
        while let Some(&(_, client)) = self.resting.first().filter(|(due_ms, _)| *due_ms <= context.now_ms) {
            self.resting.pop_first();
            self.ready.push_back(client);
        }
        if let Some(topology) = context.topology {
            context.subscriptions.borrow_mut().notified = topology.notified;
        }
        let (users, password) = (users_of(context.topology), context.config.password.as_deref());
        if std::mem::replace(&mut self.users_revision, users.revision()) != users.revision() {
            self.by_id.values_mut().for_each(|session| session.follow_users(users, password));
        }
        for (node, client, number, request) in std::mem::take(&mut self.broadcasts) {
            let visitor = &mut Connection::new(Connection::VISITOR, String::new(), String::new(), 0);
            let reply = session::reply_to(&request, visitor, &mut self.server(context, replicas, outbox));
            outbox.send(node, NodeMessage::BroadcastReply(client, number, reply));
            self.interrupt(outbox);
        }
        self.deliver(context, outbox);
        let mut work_bytes = 0;
        for _ in 0..self.ready.len() {
            let Some(client) = self.ready.pop_front_if(|_| work_bytes < TURN_BYTES) else { break };
            let Some(mut session) = self.by_id.remove(&client) else { continue };
            let mut server = self.server(context, replicas, outbox);
            let next = session.run(&mut server);
            work_bytes += RUN_BYTES + server.work_bytes;
            self.schedule(session, next, outbox);
            self.interrupt(outbox);
        }
        self.evict(outbox);
        while let Some(mut session) = self.closed.pop() {
            session.leave(&mut self.server(context, replicas, outbox));
            if !session.has_requests_out() {
                self.release(session.connection.id);
            }
        }
        self.ready.extend(std::iter::from_fn(|| self.budget.admit()));
    }

    fn evict(&mut self, outbox: &mut Outbox) {
        let victims = self.budget.evict();
        let Some(&(biggest, bytes)) = victims.iter().max_by_key(|(_, bytes)| bytes) else { return };
        tracing::warn!(
            clients = victims.len(),
            biggest = self.by_id.get(&biggest).map(|session| session.connection.addr.as_str()),
            bytes,
            "closing clients that hold memory which others need: they stopped reading or sending"
        );
        self.totals.traffic.evicted_clients += victims.len() as u64;
        for (client, _) in victims {
            outbox.to_clients.push((client, ClientAction::Abort));
            self.close(client);
        }
    }

    /// Its requests that are with the router count until they complete, with the room for their replies. Its
    /// replies count until they are written.
    fn retire(&mut self, session: Session) {
        self.budget.ask(session.connection.id, session.awaited_bytes());
        self.budget.set_served(session.connection.id, session.has_requests_out());
        self.closed.push(session);
    }

    fn release(&mut self, client: ClientId) {
        self.budget.set_served(client, false);
        self.budget.ask(client, 0);
        self.budget.hold(client, 0);
    }

    fn interrupt(&mut self, outbox: &mut Outbox) {
        while let Some((client, interruption)) = self.interrupted.pop() {
            if interruption != Interruption::Close {
                self.wake(client).into_iter().for_each(|session| session.end_wait(interruption));
            } else if let Some(mut victim) = self.by_id.remove(&client) {
                victim.is_expelled = true;
                self.schedule(victim, Next::Close, outbox);
            }
        }
    }

    fn server<'a>(
        &'a mut self,
        context: &'a FrontendContext,
        replicas: &'a mut dyn LocalReplicas,
        outbox: &'a mut Outbox,
    ) -> NodeServer<'a> {
        let Self { by_id: others, totals, slowlog, rng, listeners, interrupted, budget, .. } = self;
        NodeServer {
            context,
            others,
            totals,
            slowlog,
            replicas,
            rng,
            outbox,
            listeners,
            interrupted,
            budget,
            database_counts: None,
            own_buffers: Buffers::default(),
            work_bytes: 0,
        }
    }

    fn schedule(&mut self, mut session: Box<Session>, next: Next, outbox: &mut Outbox) {
        let client = session.connection.id;
        if let Some(due_ms) = session.rests_until_ms.take() {
            self.resting.remove(&(due_ms, client));
        }
        match next {
            Next::Close => {
                if session.requests.is_blocked() && session.is_expelled {
                    self.budget.set_unsent(client, 0);
                    outbox.to_clients.push((client, ClientAction::Abort));
                } else {
                    outbox.to_clients.push((client, ClientAction::Close));
                }
                return self.retire(*session);
            }
            Next::Until(due_ms) => {
                session.rests_until_ms = Some(due_ms);
                self.resting.insert((due_ms, client));
            }
            Next::Continue => self.ready.push_back(client),
            Next::Lag => drop(self.lagging.insert(client)),
            Next::Wait => {}
        }
        if session.settle(next, &mut self.budget) {
            outbox.to_clients.push((client, ClientAction::Resume));
        }
        self.by_id.insert(client, session);
    }

    fn wake(&mut self, client: ClientId) -> Option<&mut Session> {
        let session = self.by_id.get_mut(&client)?;
        if self.ready.back() != Some(&client) {
            self.ready.push_back(client);
        }
        Some(session)
    }
}
