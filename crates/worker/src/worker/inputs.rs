//! What the driver tells a worker.

use commands::Connection;
use protocol::{ClientId, node_tag};
use replication::Fault;
use wal::Position;

use super::Worker;
use crate::Done;
use crate::job::Finished;

/// Clients' connections. Each belongs to the worker that [`protocol::worker_of_client`] names.
impl Worker {
    pub fn client_opened(&mut self, client: ClientId, addr: String, local_addr: String) {
        let mut connection =
            Connection::new(client, addr, local_addr, self.cluster.timekeeper.wall_us() / 1000);
        (connection.local_reads, connection.starts_local) =
            (self.config.local_reads, self.config.local_reads);
        connection.node_tag = node_tag(self.outbox.me);
        self.sessions.open(connection);
    }

    /// For a connection that lasts one request. Local reads would not show it what the one before wrote.
    pub fn client_reads_linearizably(&mut self, client: ClientId) {
        self.sessions.read_linearizably(client);
    }

    /// The most that may be read from the client at once.
    pub fn client_room_bytes(&self, client: ClientId) -> usize {
        self.sessions.room_bytes(client)
    }

    /// After `false`, stop reading from this client until [`ClientAction::Resume`](protocol::ClientAction::Resume).
    pub fn client_received(&mut self, client: ClientId, bytes: &[u8]) -> bool {
        self.sessions.receive(client, bytes)
    }

    /// The client will send no more. What it sent is still answered, and then it is closed.
    pub fn client_input_ended(&mut self, client: ClientId) {
        self.sessions.end_input(client);
    }

    /// The client's input will end, though some of it may be unread. Nothing more is popped for it.
    pub fn client_hung_up(&mut self, client: ClientId) {
        self.sessions.hang_up(client);
    }

    /// How much memory the replies take that wait for the client, and how much it has read since the last call.
    /// While it is behind, none of its commands starts.
    ///
    /// Call before the next turn whenever the first changes, also after the worker has closed the client.
    pub fn client_is_behind(&mut self, client: ClientId, unsent_bytes: usize, written_bytes: usize) {
        self.sessions.set_unsent(client, unsent_bytes, written_bytes);
    }

    /// Also after the worker has closed the client, if the client was behind.
    pub fn client_closed(&mut self, client: ClientId) {
        self.sessions.close(client);
    }
}

/// The log, and work that has run off the loop.
impl Worker {
    /// Its batch lies `offset` bytes into what was appended at `position`.
    pub fn log_synced(&mut self, position: Position, offset: u32) {
        self.groups.replicas.log_synced(position, offset);
    }

    pub fn job_done(&mut self, done: Done) -> Result<(), Fault> {
        let replicas = &mut self.groups.replicas;
        match done.0 {
            Finished::Replication(done) => replicas.job_done(done),
            Finished::Walk(walk) => walk
                .and_then(|walk| self.groups.leaderships.finish_walk(walk, replicas))
                .or_else(|fault| replicas.contain(fault)),
        }
    }
}
