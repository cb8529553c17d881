//! Reads from this node's replicas, and how new they must be.

use commands::{Command, Connection, Executed};
use protocol::{Frontier, LocalRead, Obstacle, PREFETCHED_REQUESTS, SMALL_BYTES};
use resp::Writer;
use ring::GroupId;

use super::attempt::Attempt;
use super::requests::Requests;
use super::state::{Next, Step};
use crate::server::NodeServer;

/// How long a local read waits for its replica before it asks the leader.
const LAG_TIMEOUT_MS: u64 = 100;

const STALE: &str = "STALE this node's copy is older than --max-staleness allows";
const UNCONFIRMED: &str = "STALE a key is due to expire, and no leader can say whether it was renewed";
const NOT_REACHED: &str = "STALE this node did not catch up in time";

#[derive(Default)]
pub(super) struct LocalReads {
    /// All that the client has seen or written. No read may be older.
    pub frontier: Frontier,
    /// How many of the unanswered requests have been prefetched.
    prefetched: usize,
}

impl LocalReads {
    pub fn prefetch(&mut self, db: u8, requests: &mut Requests, attempt: &Attempt, server: &mut NodeServer) {
        if self.prefetched == 0 && !must_wait(attempt, server) {
            let mut requests = requests.first(PREFETCHED_REQUESTS);
            self.prefetched = requests.len();
            server.replicas.prefetch(db, &mut requests);
        }
    }

    pub fn answered(&mut self, count: usize) {
        self.prefetched = self.prefetched.saturating_sub(count);
    }

    /// `Err` is the text of the reply.
    pub fn read(
        &mut self,
        command: &Command,
        args: &[&[u8]],
        connection: &Connection,
        attempt: &mut Attempt,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Result<Step, &'static str> {
        if must_wait(attempt, server) {
            return Ok(Step::Retry(Next::Lag));
        }
        let (db, user, start) = (connection.db, &connection.user, out.position());
        let answer =
            server.replicas.read(LocalRead { command, args, db, user, frontier: &mut self.frontier }, out);
        server.work_bytes += answer.work_bytes;
        let reply_bytes = out.position() - start;
        let obstacle = match answer.result {
            Ok(_)
                if reply_bytes > SMALL_BYTES
                    && reply_bytes > attempt.reserved_bytes + server.budget.window_bytes() =>
            {
                out.rewind(start);
                server.work_bytes += reply_bytes;
                attempt.expect_reply(reply_bytes);
                return Ok(Step::Retry(Next::Continue));
            }
            Ok(Executed::Done | Executed::Undone) => return Ok(Step::Answered(1)),
            // Only a leader knows when to wake it.
            Ok(Executed::WouldBlock(_)) => Obstacle::Unsuitable,
            Err(obstacle) => obstacle,
        };
        out.rewind(start);
        match obstacle {
            Obstacle::Stale => Err(STALE),
            Obstacle::Due(group) if is_unreachable(group, server) => Err(UNCONFIRMED),
            Obstacle::Behind if attempt.redirects.delay_ms(server.context.now_ms) < LAG_TIMEOUT_MS => {
                Ok(Step::Retry(Next::Lag))
            }
            Obstacle::Busy if attempt.redirects.delay_ms(server.context.now_ms) < LAG_TIMEOUT_MS => {
                Ok(Step::Retry(Next::Until(server.context.now_ms + 1)))
            }
            Obstacle::Cold(fetch) if attempt.note_cold_try() => {
                // Hints may have been dropped, or have led to further blocks.
                (attempt.awaited_fetch, self.prefetched) = (fetch, 0);
                Ok(Step::Retry(Next::Lag))
            }
            Obstacle::Behind
            | Obstacle::Busy
            | Obstacle::Cold(_)
            | Obstacle::Unsuitable
            | Obstacle::Due(_) => {
                attempt.must_forward = true;
                Ok(Step::Retry(Next::Continue))
            }
        }
    }

    /// Answers `commands` requests once this node's replicas have reached the frontier.
    pub fn await_frontier(
        &self,
        commands: usize,
        attempt: &mut Attempt,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Step {
        let reached = server.replicas.has_reached(&self.frontier);
        if !reached && attempt.redirects.delay_ms(server.context.now_ms) <= server.context.patience_ms {
            return Step::Retry(Next::Lag);
        }
        (0..commands).for_each(|_| if reached { out.ok() } else { out.error(NOT_REACHED) });
        Step::Answered(commands)
    }
}

#[inline]
fn must_wait(attempt: &Attempt, server: &NodeServer) -> bool {
    server.context.is_time_unsure
        || (attempt.cold_tries > 0 && !server.replicas.has_fetched(attempt.awaited_fetch))
}

/// Whether the group has had no leader for longer than a request would wait for one.
fn is_unreachable(group: GroupId, server: &NodeServer) -> bool {
    let context = server.context;
    let stale_ms = server.replicas.staleness_ms(group).unwrap_or(context.now_ms);
    context.peers.leader(group).is_none() && stale_ms > context.patience_ms
}
