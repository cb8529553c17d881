//! What a session holds, and asking the node's budget for more.

use bytes::Bytes;
use commands::Buffers;
use protocol::{ClientAction, Completion};

use super::{Next, Session};
use crate::budget::Budget;
use crate::server::NodeServer;

impl Session {
    pub fn held_bytes(&self) -> usize {
        self.requests.held_bytes()
            + self.transaction.held_bytes()
            + self.pushes.held_bytes()
            + self.connection.topic_bytes()
            + self.completions.iter().map(Completion::reply_bytes).sum::<usize>()
    }

    /// Without the replies that have left the session.
    pub fn buffers(&self) -> Buffers {
        let input = self.requests.buffers();
        Buffers {
            queued_commands: self.transaction.queued_commands(),
            queued_bytes: self.transaction.queued_bytes(),
            output_bytes: self.pushes.held_bytes(),
            total_bytes: self.held_bytes() + input.free_input_bytes,
            ..input
        }
    }

    /// Whether the router holds requests of the session's, and will complete them even if it closes.
    pub fn has_requests_out(&self) -> bool {
        self.in_flight.is_some_and(|in_flight| self.completions.len() < in_flight.operations)
            && !self.first.is_withdrawn
    }

    /// The room that a reply which is on its way may take.
    pub fn awaited_bytes(&self) -> usize {
        if self.has_requests_out() { self.first.reserved_bytes } else { 0 }
    }

    /// Brings the budget up to date after a run. Returns whether the client is to be read from again.
    pub fn settle(&mut self, next: Next, budget: &mut Budget) -> bool {
        let client = self.connection.id;
        budget.hold(client, self.held_bytes());
        let is_started = self.in_flight.is_some();
        let reserved_bytes =
            if is_started || !self.requests.is_blocked() { self.first.reserved_bytes } else { 0 };
        let read_bytes = budget.read_bytes();
        let input_bytes = self.requests.wanted_bytes(read_bytes);
        let is_granted = budget.ask(client, reserved_bytes + input_bytes);
        // Closing a waiter during a try that has room for its element would lose that element.
        let is_popping = is_started && reserved_bytes > 0;
        budget.set_served(
            client,
            is_popping || !self.connection.is_waiting && (is_started || next != Next::Wait),
        );
        is_granted && self.requests.permit(input_bytes, read_bytes)
    }

    /// Whether the first request may take so much. If not, the session runs again once it may.
    pub(super) fn reserve(&mut self, bytes: usize, server: &mut NodeServer) -> bool {
        self.first.reserved_bytes = self.first.reserved_bytes.max(bytes);
        server.budget.hold(self.connection.id, self.held_bytes());
        server.budget.ask(self.connection.id, self.first.reserved_bytes)
    }

    /// The first request was undone, because there was no room for its reply.
    pub(super) fn expect_reply(&mut self, bytes: usize) -> Next {
        // It may be a little larger next time.
        self.first.reserved_bytes = bytes.saturating_add(bytes / 8).min(protocol::MAX_MESSAGE_BYTES);
        Next::Continue
    }

    pub(super) fn send(&self, bytes: Bytes, server: &mut NodeServer) {
        server.budget.note_reply(self.connection.id, bytes.len());
        server.outbox.to_clients.push((self.connection.id, ClientAction::Reply(bytes)));
    }
}
