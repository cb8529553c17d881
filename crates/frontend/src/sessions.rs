//! All sessions of a worker: what happens to them, and which of them runs when.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use commands::{Buffers, Connection, Interruption};
use protocol::{ClientAction, ClientId, Completion, LocalReplicas, NodeId, Outbox, WorkerId, users_of};

use crate::budget::{Budget, READ_BYTES};
use crate::context::FrontendContext;
use crate::delivery::{Delivery, Undelivered};
use crate::listeners::Listeners;
use crate::server::NodeServer;
use crate::session::{Next, Session, SessionMap, merge_broadcast_replies, run_broadcast};
use crate::shared::SharedFrontend;
use crate::stats::Stats;

/// Sessions give the loop a turn after this much work, in bytes of replies or their like.
const TURN_BYTES: usize = 16 << 20;
/// What running a session counts as.
const RUN_BYTES: usize = 8 << 10;

/// A client's request for every node, on its way through the workers of one.
pub struct BroadcastRun {
    pub origin: NodeId,
    pub client: ClientId,
    pub number: u64,
    pub request: Bytes,
    /// What the workers that have run it reply together.
    pub reply: Option<Bytes>,
}

pub struct Sessions {
    worker: WorkerId,
    shared: Arc<SharedFrontend>,
    by_id: SessionMap,
    /// Sessions that may have something to do. One may be listed twice.
    ready: VecDeque<ClientId>,
    /// Sessions to run later, and when.
    timers: BTreeSet<(u64, ClientId)>,
    /// Sessions that are gone, and whose leaders have yet to be told.
    closed: Vec<Session>,
    budget: Budget,
    /// Those to run, and those that have run and must go on.
    broadcasts: Vec<BroadcastRun>,
    pub run_broadcasts: Vec<BroadcastRun>,
    interrupted: Vec<(ClientId, Interruption)>,
    listeners: Listeners,
    undelivered: Undelivered,
    /// Sessions that wait for this node's replicas, or for other nodes.
    lagging: BTreeSet<ClientId>,
    /// How far the replicas had come when those sessions were last woken.
    replicas_progress: u64,
    /// The revision of the users that all sessions have adopted.
    users_revision: u64,
    rng: fastrand::Rng,
    stats: Stats,
}

impl Sessions {
    pub fn new(worker: WorkerId, shared: Arc<SharedFrontend>, rng: fastrand::Rng) -> Self {
        let (by_id, ready, timers, closed, broadcasts, run_broadcasts, interrupted) = Default::default();
        let (listeners, undelivered, lagging, replicas_progress, users_revision, stats) = Default::default();
        Self {
            budget: Budget::new(shared.memory.clone(), worker.index),
            worker,
            shared,
            by_id,
            ready,
            timers,
            closed,
            broadcasts,
            run_broadcasts,
            interrupted,
            listeners,
            undelivered,
            lagging,
            replicas_progress,
            users_revision,
            rng,
            stats,
        }
    }

    pub fn begin_turn(&mut self, now_ms: u64) {
        self.budget.begin_turn(now_ms);
    }

    pub fn open(&mut self, connection: Connection) {
        self.stats.connections += 1;
        self.stats.traffic.connections += 1;
        self.shared.clients.lock().insert(connection.id);
        let earlier = self.by_id.insert(connection.id, Box::new(Session::new(connection)));
        assert!(earlier.is_none(), "the driver used a client's id twice");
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
            bytes => bytes
                .max(self.by_id.get(&client).map_or(0, |session| session.client.requests.permitted_bytes())),
        }
    }

    /// How many bytes of replies leaders may send that no client has asked room for.
    pub fn window_bytes(&self) -> usize {
        self.budget.window_bytes()
    }

    /// Returns whether more input is wanted.
    pub fn receive(&mut self, client: ClientId, bytes: &[u8]) -> bool {
        self.stats.received_bytes += bytes.len() as u64;
        let Some(session) = self.wake(client) else { return false };
        let granted_bytes = session.client.requests.permitted_bytes().min(bytes.len());
        let (wants_more, held_bytes) = (session.client.requests.receive(bytes), session.client.held_bytes());
        self.budget.hold(client, held_bytes);
        self.budget.note_progress(client, bytes.len(), granted_bytes);
        wants_more
    }

    pub fn read_linearizably(&mut self, client: ClientId) {
        if let Some(session) = self.wake(client) {
            session.client.connection.local_reads = false;
        }
    }

    /// Closes every connection at its next turn.
    pub fn close_all(&mut self) {
        self.by_id.values_mut().for_each(|session| session.client.connection.closing = true);
        self.ready.extend(self.by_id.keys().copied().collect::<BTreeSet<_>>());
    }

    pub fn end_input(&mut self, client: ClientId) {
        if let Some(session) = self.wake(client) {
            session.client.requests.end();
        }
    }

    pub fn hang_up(&mut self, client: ClientId) {
        if let Some(session) = self.wake(client) {
            session.client.requests.hang_up();
        }
    }

    pub fn set_unsent(&mut self, client: ClientId, unsent_bytes: usize, written_bytes: usize) {
        self.budget.set_unsent(client, unsent_bytes);
        self.budget.note_progress(client, written_bytes, 0);
        let is_backlogged = unsent_bytes > self.budget.unsent_limit_bytes();
        if let Some(session) = self.wake(client) {
            session.client.requests.set_backlogged(is_backlogged);
        }
    }

    pub fn complete(&mut self, client: ClientId, completion: Completion) {
        let Some(session) = self.wake(client) else { return self.release(client) };
        session.complete(completion);
        let held_bytes = session.client.held_bytes();
        self.budget.hold(client, held_bytes);
    }

    /// Has a blocking command try again.
    pub fn wake_waiter(&mut self, client: ClientId) {
        if let Some(session) = self.wake(client) {
            session.is_woken = true;
        }
    }

    pub fn wake_waiters(&mut self) {
        // A first try that is under way may join the wait queue of a leader that is gone.
        self.by_id.values_mut().for_each(|session| session.is_woken = true);
        let waiting = self.by_id.iter().filter(|(_, session)| session.client.connection.is_waiting);
        self.ready.extend(waiting.map(|(&client, _)| client).collect::<BTreeSet<_>>());
    }

    pub fn broadcast(&mut self, run: BroadcastRun) {
        self.broadcasts.push(run);
    }

    pub fn take_broadcast_reply(&mut self, node: NodeId, client: ClientId, number: u64, reply: Bytes) {
        if let Some(session) = self.wake(client) {
            session.take_broadcast_reply(node, number, reply);
        }
    }

    /// Whether some session waits for replicas, or for other nodes.
    pub fn has_lagging(&self) -> bool {
        !self.lagging.is_empty()
    }

    /// Takes a number that rises with all that replicas apply or fetch. Sessions wake only if it has changed, or
    /// the loop would spin while a replica waits for its log.
    pub fn follow_replicas(&mut self, progress: u64) {
        if std::mem::replace(&mut self.replicas_progress, progress) != progress {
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
        self.stats.started_ms.get_or_insert(steady_ms);
        self.stats.command_rate.observe(self.stats.commands, steady_ms);
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        if self.ready.is_empty() && self.closed.is_empty() && !self.undelivered.can_deliver() {
            self.timers.first().map(|&(due_ms, _)| due_ms).into_iter().chain(self.budget.next_due_ms()).min()
        } else {
            Some(0)
        }
    }

    /// Answers what has completed, and starts each ready session's next commands.
    pub fn run(&mut self, context: &FrontendContext, replicas: &mut dyn LocalReplicas, outbox: &mut Outbox) {
        while let Some(&(_, client)) = self.timers.first().filter(|(due_ms, _)| *due_ms <= context.now_ms) {
            self.timers.pop_first();
            self.ready.push_back(client);
        }
        if context.subscriptions.take_release() {
            self.wake_lagging();
        }
        let (users, password) = (users_of(context.topology), context.config.password.as_deref());
        if std::mem::replace(&mut self.users_revision, users.revision()) != users.revision() {
            self.by_id.values_mut().for_each(|session| session.follow_users(users, password));
        }
        for mut run in std::mem::take(&mut self.broadcasts) {
            let remote = &mut Connection::new(Connection::REMOTE, String::new(), String::new(), 0);
            let reply = run_broadcast(&run.request, remote, &mut self.server(context, replicas, outbox));
            run.reply = Some(merge_broadcast_replies(run.reply, reply));
            self.run_broadcasts.push(run);
            self.interrupt(outbox);
        }
        self.deliver(context);
        let mut work_bytes = 0;
        for _ in 0..self.ready.len() {
            let Some(client) = self.ready.pop_front_if(|_| work_bytes < TURN_BYTES) else { break };
            let Some(mut session) = self.by_id.remove(&client) else { continue };
            let mut server = self.server(context, replicas, outbox);
            let next = session.run(&mut server);
            work_bytes += RUN_BYTES + server.work_bytes;
            replicas.release();
            self.schedule(session, next, outbox);
            self.interrupt(outbox);
        }
        self.evict(outbox);
        while let Some(mut session) = self.closed.pop() {
            session.leave(&mut self.server(context, replicas, outbox));
            if !session.has_requests_out() {
                self.release(session.client.connection.id);
            }
        }
        self.ready.extend(std::iter::from_fn(|| self.budget.admit()));
        self.stats.traffic.buffered_bytes = self.budget.total_bytes() as u64;
        self.stats.traffic.delayed_clients = self.budget.waiting_clients() as u64;
        self.shared.publish(self.worker.index, &self.stats);
    }

    fn deliver(&mut self, context: &FrontendContext) {
        let Self { by_id: sessions, ready, listeners, budget, undelivered, worker, .. } = self;
        Delivery { sessions, ready, listeners, budget, workers: worker.count }
            .run(undelivered, context.subscriptions);
    }

    fn evict(&mut self, outbox: &mut Outbox) {
        let victims = self.budget.evict();
        let Some(&(biggest, bytes)) = victims.iter().max_by_key(|(_, bytes)| bytes) else { return };
        tracing::warn!(
            clients = victims.len(),
            biggest = self.by_id.get(&biggest).map(|session| session.client.connection.addr.as_str()),
            bytes,
            "closing clients that hold memory which others need: they stopped reading or sending"
        );
        self.stats.traffic.evicted_clients += victims.len() as u64;
        for (client, _) in victims {
            outbox.to_clients.push((client, ClientAction::Abort));
            self.close(client);
        }
    }

    /// A closed session stays in the budget until its forwarded requests complete and its replies are written.
    fn retire(&mut self, session: Session) {
        self.stats.traffic.connections -= 1;
        self.shared.clients.lock().remove(&session.client.connection.id);
        self.budget.ask(session.client.connection.id, session.awaited_bytes());
        self.budget.set_served(session.client.connection.id, session.has_requests_out());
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
                self.wake(client).into_iter().for_each(|session| session.unblock(interruption));
            } else if let Some(victim) = self.by_id.remove(&client) {
                self.disconnect(*victim, true, outbox);
            }
        }
    }

    fn server<'a>(
        &'a mut self,
        context: &'a FrontendContext,
        replicas: &'a mut dyn LocalReplicas,
        outbox: &'a mut Outbox,
    ) -> NodeServer<'a> {
        let Self { by_id: others, stats, shared, worker, rng, listeners, interrupted, budget, .. } = self;
        NodeServer {
            context,
            others,
            stats,
            shared,
            worker: *worker,
            replicas,
            rng,
            outbox,
            listeners,
            interrupted,
            budget,
            database_counts: None,
            own_buffers: Buffers::default(),
            work_bytes: 0,
            topics_revision: None,
        }
    }

    fn schedule(&mut self, mut session: Box<Session>, next: Next, outbox: &mut Outbox) {
        let client = session.client.connection.id;
        self.cancel_timer(&mut session);
        match next {
            Next::Close => {
                let is_forced = session.client.pushes.has_overflowed();
                return self.disconnect(*session, is_forced, outbox);
            }
            Next::Until(due_ms) => {
                session.timer_ms = Some(due_ms);
                self.timers.insert((due_ms, client));
            }
            Next::Continue => self.ready.push_back(client),
            Next::Lag => drop(self.lagging.insert(client)),
            Next::Wait => {}
        }
        if session.update_budget(next, &mut self.budget) {
            outbox.to_clients.push((client, ClientAction::Resume));
        }
        self.by_id.insert(client, session);
    }

    /// A client that is closed against its will, and does not read, loses the replies that wait for it.
    fn disconnect(&mut self, mut session: Session, is_forced: bool, outbox: &mut Outbox) {
        let client = session.client.connection.id;
        self.cancel_timer(&mut session);
        if is_forced && session.client.requests.is_backlogged() {
            self.budget.set_unsent(client, 0);
            outbox.to_clients.push((client, ClientAction::Abort));
        } else {
            outbox.to_clients.push((client, ClientAction::Close));
        }
        self.retire(session);
    }

    fn cancel_timer(&mut self, session: &mut Session) {
        if let Some(due_ms) = session.timer_ms.take() {
            self.timers.remove(&(due_ms, session.client.connection.id));
        }
    }

    fn wake(&mut self, client: ClientId) -> Option<&mut Session> {
        let session = self.by_id.get_mut(&client)?;
        if self.ready.back() != Some(&client) {
            self.ready.push_back(client);
        }
        Some(session)
    }
}

#[cfg(test)]
mod tests;
