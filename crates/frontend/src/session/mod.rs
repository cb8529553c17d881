//! One connection's commands, run in the order sent.
//!
//! A [`Session`] is a state machine over its first unanswered request. [`dispatch::start`] tries that request, and
//! [`responses::conclude`] takes what leaders have answered. Both give a [`Step`], and [`Session::apply`] makes
//! the transition. A SET goes from `Ready` to `Forwarded` and back. A local GET never leaves `Ready`.

mod across;
mod attempt;
mod blocking;
mod broadcast;
mod client;
mod contention;
mod dispatch;
mod forward;
mod local_reads;
mod pins;
mod pushes;
mod requests;
mod responses;
mod routing;
mod settings;
mod split;
mod state;
mod transaction;

use std::collections::HashMap;

use bytes::Bytes;
use commands::acl::Users;
use commands::{Block, Buffers, Connection, Context, Interruption, Server};
use foldhash::fast::FixedState;
use protocol::{ClientId, Completion, NodeId, Requester, RouterRequest};
use resp::Writer;

use self::attempt::Attempt;
use self::blocking::{Poll, Waiter};
pub(crate) use self::broadcast::{merge_broadcast_replies, run_broadcast};
use self::client::Client;
pub(crate) use self::state::Next;
use self::state::{Purpose, State, Step};
use crate::budget::Budget;
use crate::server::{NodeServer, OtherSessions};

/// A session gives way to others after this many bytes of replies that it made itself, or work to match.
const TURN_REPLY_BYTES: usize = 64 << 10;

pub(crate) type SessionMap = HashMap<ClientId, Box<Session>, FixedState>;

pub(crate) struct Session {
    pub client: Client,
    state: State,
    /// Whether a key that it waits for has changed since its last try began. This is outside the state, because
    /// the wake-up can overtake the response that says to wait.
    pub is_woken: bool,
    /// Its entry among the timers of all sessions.
    pub timer_ms: Option<u64>,
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        Self { client: Client::new(connection), state: State::Ready, is_woken: false, timer_ms: None }
    }

    /// Answers what has completed, and starts the next requests.
    pub fn run(&mut self, server: &mut NodeServer) -> Next {
        let mut replies = Vec::new();
        if self.client.requests.is_ending() || self.client.connection.closing {
            self.withdraw(server);
        }
        let mut next = self.take_completions(server, &mut replies);
        let Client { connection, requests, pushes, .. } = &mut self.client;
        if pushes.has_overflowed() {
            tracing::warn!(client = connection.addr, "dropping a client that does not read its messages");
            next = Next::Close;
        } else {
            pushes.flush(
                connection,
                requests.is_backlogged(),
                self.state.is_forwarded(),
                server,
                &mut replies,
            );
        }
        let most_bytes = replies.len() + TURN_REPLY_BYTES.min(server.budget.unsent_limit_bytes());
        while next == Next::Continue && replies.len() + server.work_bytes < most_bytes {
            next = self.advance(server, &mut Writer::new(&mut replies, self.client.connection.protocol));
        }
        // An `AUTH` has voided the client's cache, and nothing else may wake the session to say so.
        if next == Next::Wait && !self.state.is_forwarded() && self.client.pushes.is_all_stale() {
            next = Next::Continue;
        }
        let next = self.client.pushes.withhold(&mut replies, next);
        if !replies.is_empty() {
            server.work_bytes += replies.len();
            server.send(self.client.connection.id, replies.into());
        }
        next
    }

    /// Returns `Next::Continue` if the session may go on to its next request.
    fn take_completions(&mut self, server: &mut NodeServer, replies: &mut Vec<u8>) -> Next {
        let State::Forwarded { in_flight, is_withdrawn, .. } = self.state else { return Next::Continue };
        if self.client.completions.len() < in_flight.operations {
            return Next::Wait;
        }
        self.state.end_flight();
        let out = &mut Writer::new(replies, self.client.connection.protocol);
        let step = responses::conclude(&mut self.client, in_flight, server, out);
        assert!(self.client.completions.is_empty(), "a completion was left for the next request");
        match step {
            Step::Retry(_) if is_withdrawn => Next::Close,
            step => self.apply(step, server, out),
        }
    }

    /// Takes one step with the first request.
    fn advance(&mut self, server: &mut NodeServer, out: &mut Writer) -> Next {
        // Before the checks below, so that a client that deletes its own user still gets the reply.
        if let State::Propagating(changed) = self.state {
            let step = settings::await_propagation(changed, &mut self.client.attempt, server.context, out);
            return self.apply(step, server, out);
        }
        self.follow_users(server.users(), server.password());
        self.client.connection.cluster_version =
            server.context.topology.map(|known| known.cluster_version).unwrap_or_default();
        if self.client.connection.closing {
            return Next::Close;
        }
        if self.client.requests.is_backlogged() || server.context.stopping {
            return Next::Wait;
        }
        let is_woken = std::mem::take(&mut self.is_woken);
        let poll = match &mut self.state {
            State::Blocked(_) if self.client.requests.is_ending() => return Next::Close,
            State::Blocked(waiter) => waiter.poll(is_woken, server.context.now_ms, out),
            // A request that waits is dispatched again, because its user may have lost the right to it.
            State::Ready | State::Broadcasting(_) | State::Syncing { .. } => Poll::Try,
            State::Forwarded { .. } | State::Propagating(_) => unreachable!("the first request is under way"),
        };
        let step = match poll {
            Poll::Try => dispatch::start(&mut self.client, &self.state, server, out),
            Poll::Sleep { until_ms } => Step::Retry(Next::Until(until_ms)),
            Poll::Answered => {
                // The command counts as traffic, but its wait is no latency.
                self.client.attempt.started_us = Some(server.context.wall_us);
                Step::Answered(1)
            }
        };
        self.apply(step, server, out)
    }

    fn apply(&mut self, step: Step, server: &mut NodeServer, out: &mut Writer) -> Next {
        match step {
            Step::Answered(count) => self.finish(count, server),
            Step::Served { count, halt } => {
                if let Some(waiter) = self.state.waiter() {
                    waiter.note_served();
                }
                self.finish(count, server);
                if let Some(halt) = halt {
                    let step = responses::follow_halt(&mut self.client, halt, Purpose::Commands, server, out);
                    return self.apply(step, server, out);
                }
            }
            Step::Lost(count) => {
                self.finish(count, server);
                return Next::Close;
            }
            Step::Forwarded(in_flight) => {
                self.state.forward(in_flight);
                return Next::Wait;
            }
            Step::Blocked(block) => self.block(block, server),
            Step::Enter(state) => {
                assert!(matches!(self.state, State::Ready), "a request waits for one thing at a time");
                self.state = state;
            }
            Step::Retry(next) => return next,
        }
        Next::Continue
    }

    fn finish(&mut self, count: usize, server: &mut NodeServer) {
        self.client.finish(count, server);
        self.stop_waiting(server);
        self.state = State::Ready;
    }

    fn block(&mut self, block: Block, server: &mut NodeServer) {
        let (client, now_ms) = (&mut self.client, server.context.now_ms);
        let mut waiter = match std::mem::take(&mut self.state) {
            State::Blocked(waiter) => waiter,
            _ => {
                let frame = client.requests.first_frame();
                Waiter::new(&frame, client.context(), server.outbox.me, block.timeout_ms, now_ms)
            }
        };
        waiter.sleep(now_ms);
        self.state = State::Blocked(waiter);
        client.attempt = Attempt::default();
        server.stats.blocked_clients +=
            u64::from(!std::mem::replace(&mut client.connection.is_waiting, true));
        if let Some(retry) = block.retry {
            client.requests.replace_first(retry);
        }
    }

    fn stop_waiting(&mut self, server: &mut NodeServer) {
        if let Some(waiter) = self.state.waiter() {
            server.stats.blocked_clients -= u64::from(std::mem::take(&mut self.client.connection.is_waiting));
            waiter.leave_queues(server);
        }
    }

    /// A blocking command that waits for a new leader must not pop for a client that is gone.
    fn withdraw(&mut self, server: &mut NodeServer) {
        if let State::Forwarded { is_withdrawn: is_withdrawn @ false, .. } = &mut self.state
            && blocking::may_block(&self.client.requests.first_frame())
        {
            *is_withdrawn = true;
            let requester = Requester::Client(self.client.connection.id);
            server.outbox.to_router.push(RouterRequest::Withdraw([requester].into()));
        }
    }

    /// Call when the client is gone.
    pub fn leave(&mut self, server: &mut NodeServer) {
        self.withdraw(server);
        self.stop_waiting(server);
        Context { connection: &mut self.client.connection, server }.stop_listening();
        self.client.pins.release(self.client.context(), server);
        self.client.end_transaction(server);
    }

    pub fn complete(&mut self, completion: Completion) {
        assert!(self.awaits_completion(), "a completion for nothing that was submitted");
        self.client.completions.push(completion);
    }

    /// For `CLIENT UNBLOCK`.
    pub fn unblock(&mut self, interruption: Interruption) {
        if let Some(waiter) = self.state.waiter() {
            waiter.interrupt(interruption);
        }
    }

    pub fn take_broadcast_reply(&mut self, node: NodeId, number: u64, reply: Bytes) {
        match &mut self.state {
            State::Broadcasting(broadcast) => broadcast.take_reply(node, number, reply),
            _ => self.client.transaction.take_broadcast_reply(node, number, reply),
        }
    }

    /// Adopts the user's latest rules. Call this before anything more is delivered to the client.
    pub fn follow_users(&mut self, users: &Users, password: Option<&str>) {
        if self.client.follow_users(users, password) && self.waits_without_right() {
            // The next try is refused. One that is under way could still pop, unless its client is gone.
            self.is_woken = true;
            self.client.connection.closing |= self.state.is_forwarded();
        }
    }

    fn waits_without_right(&self) -> bool {
        (self.state.is_forwarded() || self.state.is_blocked()) && {
            let frame = self.client.requests.first_frame();
            blocking::may_block(&frame)
                && routing::resolve(&requests::arguments(&frame), &self.client.connection).is_err()
        }
    }

    fn awaits_completion(&self) -> bool {
        matches!(self.state, State::Forwarded { in_flight, .. } if self.client.completions.len() < in_flight.operations)
    }

    /// Whether the router holds requests of the session's, and will complete them even if it closes.
    pub fn has_requests_out(&self) -> bool {
        self.awaits_completion() && !matches!(self.state, State::Forwarded { is_withdrawn: true, .. })
    }

    /// The room that a reply which is on its way may take.
    pub fn awaited_bytes(&self) -> usize {
        if self.has_requests_out() { self.client.attempt.reserved_bytes } else { 0 }
    }

    /// Call after a run. Returns whether the client is to be read from again.
    pub fn update_budget(&mut self, next: Next, budget: &mut Budget) -> bool {
        let (client, is_forwarded) = (&mut self.client, self.state.is_forwarded());
        let id = client.connection.id;
        budget.hold(id, client.held_bytes());
        let reserved_bytes =
            if is_forwarded || !client.requests.is_backlogged() { client.attempt.reserved_bytes } else { 0 };
        let read_bytes = budget.read_bytes();
        let input_bytes = client.requests.wanted_bytes(read_bytes);
        let is_granted = budget.ask(id, reserved_bytes + input_bytes);
        // Closing a waiter during a try that has room for its element would lose that element.
        let is_popping = is_forwarded && reserved_bytes > 0;
        let is_busy = !client.connection.is_waiting && (is_forwarded || next != Next::Wait);
        budget.set_served(id, is_popping || is_busy);
        is_granted && client.requests.permit(input_bytes, read_bytes)
    }
}

impl OtherSessions for SessionMap {
    fn connections(&self) -> Vec<&Connection> {
        self.values().map(|session| &session.client.connection).collect()
    }

    fn buffers(&self, id: ClientId) -> Option<Buffers> {
        self.get(&id).map(|session| session.client.buffers())
    }
}
