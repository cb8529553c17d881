//! Local reads, and the commands that say how new they must be.

use bytes::Bytes;
use commands::{Command, Executed};
use protocol::{Frontier, LocalRead, Obstacle, PREFETCHED_REQUESTS, SMALL_BYTES, Topology, op};
use resp::Writer;
use ring::GroupId;

use super::forward::{Errand, RUN_COMMANDS};
use super::{Next, Session};
use crate::server::NodeServer;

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
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        if server.context.is_time_unsure {
            return Next::Lag;
        }
        let (db, user) = (self.connection.db, &self.connection.user);
        if self.prefetched == 0 {
            let mut requests = self.requests.first(PREFETCHED_REQUESTS);
            self.prefetched = requests.len();
            server.replicas.prefetch(db, &mut requests);
        }
        let start = out.position();
        let answer =
            server.replicas.read(LocalRead { command, args, db, user, frontier: &mut self.frontier }, out);
        server.work_bytes += answer.work_bytes;
        let reply_bytes = out.position() - start;
        let obstacle = match answer.result {
            Ok(_)
                if reply_bytes > SMALL_BYTES
                    && reply_bytes > self.first.reserved_bytes + server.budget.window_bytes() =>
            {
                out.rewind(start);
                server.work_bytes += reply_bytes;
                return self.expect_reply(reply_bytes);
            }
            Ok(Executed::Done | Executed::Undone) => return self.answered(1, server),
            // Only a leader knows when to wake it.
            Ok(Executed::WouldBlock(_)) => Obstacle::Unsuitable,
            Err(obstacle) => obstacle,
        };
        out.rewind(start);
        match obstacle {
            Obstacle::Stale => self.refuse(STALE, server, out),
            Obstacle::Due(group) if is_out_of_reach(group, server) => self.refuse(UNCONFIRMED, server, out),
            Obstacle::Behind if self.delay_ms(server.context.now_ms) < LAG_PATIENCE_MS => Next::Lag,
            Obstacle::Behind | Obstacle::Unsuitable | Obstacle::Due(_) => {
                self.first.must_forward = true;
                Next::Continue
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
        let staying = || topology.nodes.values().filter(|record| record.leaving.is_none());
        out.array(staying().count());
        for member in staying().map(|record| &record.member) {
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
                self.await_frontier(1, server, out)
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
            return self.await_frontier(self.first.synced, server, out);
        }
        let is_sync = |frame: &Bytes| matches!(resp::arguments(frame).as_deref(), Some([name]) if name.eq_ignore_ascii_case(b"rl.sync"));
        let commands = (0..RUN_COMMANDS).take_while(|&at| self.requests.get(at).is_some_and(is_sync)).count();
        self.ask_groups(
            Errand::Sync,
            commands,
            topology.data_groups().map(|(group, _)| group),
            &op::CountKeys,
            server,
        )
    }

    fn await_frontier(&mut self, commands: usize, server: &mut NodeServer, out: &mut Writer) -> Next {
        let reached = server.replicas.has_reached(&self.frontier);
        if !reached && self.delay_ms(server.context.now_ms) <= server.context.patience_ms {
            return Next::Lag;
        }
        (0..commands).for_each(|_| if reached { out.ok() } else { out.error(NOT_REACHED) });
        self.answered(commands, server)
    }
}

/// Whether the group's leader has been missed for longer than a request would wait for one.
fn is_out_of_reach(group: GroupId, server: &NodeServer) -> bool {
    let context = server.context;
    let stale_ms = server.replicas.staleness_ms(group).unwrap_or(context.now_ms);
    context.peers.leader(group).is_none() && stale_ms > server.context.patience_ms
}
