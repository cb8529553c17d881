//! Local reads, and the commands that say how new they must be.

use bytes::Bytes;
use commands::{Command, Context, Scope};
use replication::Fault;
use resp::Writer;
use storage::StorageError;

use super::forward::{Errand, InFlight, RUN_COMMANDS};
use super::{Next, Session};
use crate::operation::Operation;
use crate::router::Access;
use crate::sessions::frontier::Frontier;
use crate::sessions::local_rows::{LocalView, Obstacle, has_reached};
use crate::sessions::server::NodeServer;
use crate::topology::Topology;

/// How long a local read waits for its replica before it asks the leader.
const LAG_PATIENCE_MS: u64 = 100;

const STALE: &str = "STALE this node's copy is older than --max-staleness allows";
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
        let NodeServer { facts, replicas, holdings: cache, .. } = server;
        let frontier = &mut self.frontier;
        let mut view = LocalView { facts, topology, replicas, cache, frontier, rows_seen: 0, obstacle: None };
        let (start, mut partial) = (out.position(), Vec::new());
        let is_partial = command.scope() == Scope::Keyspace;
        let executed = match is_partial {
            true => commands::execute(
                command,
                args,
                self.connection.db,
                &mut view,
                &mut Writer::new(&mut partial, out.protocol()),
            ),
            false => commands::execute(command, args, self.connection.db, &mut view, out),
        };
        let obstacle = match (view.obstacle, executed) {
            (None, Ok(())) => {
                if is_partial {
                    let mut context = Context { connection: &mut self.connection, server };
                    commands::merge(command, args, &[Bytes::from(partial)], &mut context, out);
                }
                return Ok(self.answered(1, server));
            }
            (Some(obstacle), Ok(()) | Err(StorageError::Interrupted)) => obstacle,
            (_, Err(failure)) => return Err(failure.into()),
        };
        out.rewind(start);
        match obstacle {
            Obstacle::Fault(fault) => Err(fault),
            Obstacle::Stale => Ok(self.refuse(STALE, server, out)),
            Obstacle::Behind if self.delay_ms(server.facts.now_ms) < LAG_PATIENCE_MS => Ok(Next::Lag),
            Obstacle::Behind | Obstacle::Unsuitable => {
                self.first.must_forward = true;
                Ok(Next::Continue)
            }
        }
    }

    pub(super) fn run_node_command(
        &mut self,
        command: &Command,
        args: &[&[u8]],
        topology: &Topology,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        match command.name() {
            "rl.token" => {
                out.bulk(self.frontier.token(topology.cluster));
                self.answered(1, server)
            }
            "rl.after" => match Frontier::from_token(args[1], topology.cluster) {
                Ok(frontier) => {
                    // Merged even if the wait fails, so that no later read is older than the token.
                    self.frontier.merge(&frontier);
                    self.await_frontier(1, topology, server, out)
                }
                Err(error) => self.refuse(error, server, out),
            },
            "rl.sync" if self.first.synced > 0 => {
                self.await_frontier(self.first.synced, topology, server, out)
            }
            "rl.sync" => self.start_sync(topology, server),
            name => unreachable!("{name} has no handler"),
        }
    }

    /// One question to the leaders serves all the syncs that have already arrived in a row.
    fn start_sync(&mut self, topology: &Topology, server: &mut NodeServer) -> Next {
        let is_sync = |frame: &Bytes| matches!(resp::arguments(frame).as_deref(), Some([name]) if name.eq_ignore_ascii_case(b"rl.sync"));
        let commands = (0..RUN_COMMANDS).take_while(|&at| self.requests.get(at).is_some_and(is_sync)).count();
        let operations = self.submit_to_all(Access::Read, &Operation::CountKeys, topology, server);
        self.in_flight = Some(InFlight { kind: Errand::Sync, commands, operations });
        Next::Wait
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
