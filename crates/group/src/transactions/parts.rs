//! Evaluating a group's parts of pipelines and `MULTI`s, with their writes held back.

use execution::{Runner, Staged};
use protocol::{Halt, Outcome, Parts, Replies, TransactionId, Unit, UnitPart, WriteSet};
use txn::Evaluated;

use super::TransactionTurn;
use crate::evaluate::{most_part_bytes, prefetch_first};
use crate::full_disk::full_disk;
use crate::overlay::fresh_overlay;
use crate::view::{Guard, OverlayView};

const NEEDS_TRANSACTION: Halt = Halt::NeedsTransaction { is_long: false };

/// The replies of parts that ran one after another, and their writes. Or else the one that halted.
type Chain = Result<(Vec<(Unit, Outcome)>, WriteSet), (Unit, Halt)>;

impl TransactionTurn<'_, '_> {
    pub(super) fn evaluate(&mut self, id: TransactionId, parts: &Parts) -> storage::Result<Evaluated> {
        *self.context.busy_ms = self.context.now_ms;
        self.shard.set_clock(self.context.wall_us);
        let is_disk_full = full_disk(self.replica, self.context).is_some();
        let (mut evaluated, mut room_bytes) = (Evaluated::default(), parts.room_bytes.min(u32::MAX as usize));
        let (chain_length, mut prefetched, mut bytes) =
            (if parts.are_chained { usize::MAX } else { 1 }, 0, 0);
        for (index, chain) in parts.parts.chunks(chain_length).enumerate() {
            if index == prefetched {
                let requests = parts.parts[index..].iter().map(|part| part.part.requests());
                prefetched += prefetch_first(requests, &fresh_overlay(self.replica));
            }
            let ran = match () {
                // Only a coordinator that evaluates can tell what a full disk still takes.
                () if is_disk_full => Err((chain[0].unit, NEEDS_TRANSACTION)),
                () if bytes > most_part_bytes() => Err((chain[0].unit, Halt::Conflict)),
                () => self.run_chain(id, chain, parts, &mut room_bytes)?,
            };
            match ran {
                Ok((outcomes, writes)) => {
                    bytes += writes.row_bytes()
                        + outcomes.iter().map(|(_, outcome)| outcome.reply_bytes()).sum::<usize>();
                    evaluated.outcomes.extend(outcomes);
                    evaluated.writes.push((chain[0].unit, writes));
                }
                Err((unit, halt)) => evaluated.outcomes.push((unit, Replies::from(halt).into())),
            }
        }
        Ok(evaluated)
    }

    fn run_chain(
        &mut self,
        id: TransactionId,
        chain: &[UnitPart],
        parts: &Parts,
        room_bytes: &mut usize,
    ) -> storage::Result<Chain> {
        let (mut overlay, doubt_ms) = (fresh_overlay(self.replica), self.context.timekeeper.doubt_ms());
        let version = self.context.topology.cluster_version;
        let mut view = OverlayView::guarded(&mut overlay, self.shard, parts.now_us / 1000, doubt_ms, version);
        view.guard = Guard::Lockable { holder: parts.are_chained.then_some(id), keys: Vec::new() };
        let (mut staged, mut outcomes, mut reply_bytes) =
            (Staged::unlimited(&mut view), Vec::with_capacity(chain.len()), 0);
        for &UnitPart { unit, origin, ref part, may_publish } in chain {
            let mut runner = Runner::new(origin, &self.context.topology.users, None, *room_bytes);
            let replies = match runner.run_part(part, &mut staged)? {
                Ok(replies) => replies,
                Err(halt) => return Ok(Err((unit, halt))),
            };
            reply_bytes += replies.bytes.len();
            if staged.written_bytes() + reply_bytes > most_part_bytes()
                || !(may_publish || replies.messages.is_empty())
            {
                return Ok(Err((unit, NEEDS_TRANSACTION)));
            }
            *room_bytes = runner.room_bytes;
            outcomes.push((unit, replies.into()));
        }
        let writes = staged.into_write_set();
        if let Guard::Lockable { keys, .. } = view.guard {
            self.shard.participant.lock(id, keys);
        }
        Ok(Ok((outcomes, writes)))
    }
}
