//! Local reads, and the commands that say how new they must be.

use bytes::Bytes;
use commands::{Command, Executed, rows};
use replication::Fault;
use resp::Writer;
use ring::GroupId;
use storage::StorageError;

use super::forward::{Errand, RUN_COMMANDS};
use super::{Next, Session};
use crate::execution::ROW_BYTES;
use crate::frontier::Frontier;
use crate::operation::{Operation, SMALL_BYTES};
use crate::prefetch::{self, RowKeys};
use crate::sessions::local_rows::{LocalView, Obstacle, has_reached};
use crate::sessions::requests::Requests;
use crate::sessions::server::NodeServer;
use crate::topology::Topology;

/// How long a local read waits for its replica before it asks the leader.
const LAG_PATIENCE_MS: u64 = 100;

const STALE: &str = "STALE this node's copy is older than --max-staleness allows";
const UNCONFIRMED: &str = "STALE a key is due to expire, and no leader can say whether it was renewed";
const NOT_REACHED: &str = "STALE this node did not catch up in time";

impl Session {
    pub(super) fn read_locally(
        &mut self,
        command: &Command,
        args: &[&[u8]],
        topology: &Topology,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Result<Next, Fault> {
        if server.facts.is_time_unsure {
            return Ok(Next::Lag);
        }
        let NodeServer { facts, replicas, holdings: cache, .. } = server;
        let mut view =
            LocalView::new(facts, topology, replicas, cache, &mut self.frontier, &self.connection.user);
        if self.prefetched == 0 {
            self.prefetched = prefetch_pipeline(&mut self.requests, self.connection.db, &view);
        }
        let start = out.position();
        let executed = commands::execute(command, args, self.connection.db, &mut view, out);
        server.work_bytes += view.rows_seen * ROW_BYTES;
        let (obstacle, reply_bytes) = (view.finish(), out.position() - start);
        let obstacle = match (obstacle, executed) {
            (None, Ok(_))
                if reply_bytes > SMALL_BYTES
                    && reply_bytes > self.first.reserved_bytes + server.budget.window_bytes() =>
            {
                out.rewind(start);
                server.work_bytes += reply_bytes;
                return Ok(self.expect_reply(reply_bytes));
            }
            (None, Ok(Executed::Done | Executed::Undone)) => return Ok(self.answered(1, server)),
            // Only a leader knows when to wake it.
            (None, Ok(Executed::WouldBlock(_))) => Obstacle::Unsuitable,
            (Some(obstacle), Ok(_) | Err(StorageError::Interrupted)) => obstacle,
            (_, Err(failure)) => Obstacle::Fault(failure.into()),
        };
        out.rewind(start);
        match obstacle {
            Obstacle::Fault(fault) => {
                self.first.must_forward = true;
                server.replicas.contain(fault).map(|()| Next::Continue)
            }
            Obstacle::Stale => Ok(self.refuse(STALE, server, out)),
            Obstacle::Due(group) if is_out_of_reach(group, server) => {
                Ok(self.refuse(UNCONFIRMED, server, out))
            }
            Obstacle::Behind if self.delay_ms(server.facts.now_ms) < LAG_PATIENCE_MS => Ok(Next::Lag),
            Obstacle::Behind | Obstacle::Unsuitable | Obstacle::Due(_) => {
                self.first.must_forward = true;
                Ok(Next::Continue)
            }
        }
    }

    /// Lets a client choose a node by its site.
    pub(super) fn list_nodes(
        &mut self,
        topology: &Topology,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        let staying = || topology.nodes.values().filter(|seat| seat.leaving.is_none());
        out.array(staying().count());
        for member in staying().map(|seat| &seat.member) {
            out.array(3);
            [&member.addresses.client, &member.site, member.role.name()]
                .into_iter()
                .for_each(|text| out.bulk(text));
        }
        self.answered(1, server)
    }

    pub(super) fn give_token(
        &mut self,
        topology: &Topology,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        out.bulk(self.frontier.token(topology.cluster));
        self.answered(1, server)
    }

    pub(super) fn follow_token(
        &mut self,
        token: &[u8],
        topology: &Topology,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        match Frontier::from_token(token, topology.cluster)
            .and_then(|frontier| frontier.if_plausible(topology.next_group))
        {
            Ok(frontier) => {
                // Merged even if the wait fails, so that no later read is older than the token.
                self.frontier.merge(&frontier);
                self.await_frontier(1, topology, server, out)
            }
            Err(error) => self.refuse(error, server, out),
        }
    }

    /// One question to the leaders serves all the syncs that have already arrived in a row.
    pub(super) fn sync(&mut self, topology: &Topology, server: &mut NodeServer, out: &mut Writer) -> Next {
        // Keys may have moved to a group that this node did not know when it asked.
        if std::mem::replace(&mut self.first.synced_before, topology.next_group) == topology.next_group
            && self.first.synced > 0
        {
            return self.await_frontier(self.first.synced, topology, server, out);
        }
        let is_sync = |frame: &Bytes| matches!(resp::arguments(frame).as_deref(), Some([name]) if name.eq_ignore_ascii_case(b"rl.sync"));
        let commands = (0..RUN_COMMANDS).take_while(|&at| self.requests.get(at).is_some_and(is_sync)).count();
        self.ask_groups(
            Errand::Sync,
            commands,
            topology.data_groups().map(|(group, _)| group),
            &Operation::CountKeys,
            server,
        )
    }

    fn await_frontier(
        &mut self,
        commands: usize,
        topology: &Topology,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        let reached = has_reached(&self.frontier, topology, server.replicas);
        if !reached && self.delay_ms(server.facts.now_ms) <= server.router.patience_ms() {
            return Next::Lag;
        }
        (0..commands).for_each(|_| if reached { out.ok() } else { out.error(NOT_REACHED) });
        self.answered(commands, server)
    }
}

/// Whether the group's leader has been missed for longer than a request would wait for one.
fn is_out_of_reach(group: GroupId, server: &NodeServer) -> bool {
    let facts = server.facts;
    let stale_ms = facts.freshness.staleness_ms(group, facts.steady_ms).unwrap_or(facts.now_ms);
    facts.peers.leader(group).is_none() && stale_ms > server.router.patience_ms()
}

/// Guesses that a key follows each command's name: a wrong guess only wastes the hint. Returns how many requests
/// it covered.
fn prefetch_pipeline(requests: &mut Requests, db: u8, view: &LocalView) -> usize {
    let (mut keys, mut count) = (RowKeys::default(), 0);
    while let Some(frame) = requests.get(count).filter(|_| count < prefetch::REQUESTS) {
        if let Some([_, key, ..]) = resp::arguments(frame).as_deref() {
            keys.push(&rows::key_row(db, key));
        }
        count += 1;
    }
    keys.prefetch_from(view);
    count
}
