//! The source's side of a move, which its leader drives.
//!
//! The leader copies the arcs from its overlay in key order, and adds to the same stream every later change
//! to a row that it has passed. When the target has all of the stream, one entry gives the arcs up and
//! deletes them. Once that is committed, the target is told to own them. Before that entry, a new leader
//! starts over; after it, a new leader only repeats the telling.

mod stream;

use std::ops::RangeInclusive;

use protocol::{
    Access, Attempt, CONTROL_GROUP, Failure, Import, LogIndex, Move, Operation, Outcome, Requester,
    Submission,
};
use replication::{Barrier, Fault, Replica, encode_effect};
use ring::{GroupId, Point};
use storage::{Effect, record_bytes};

use self::stream::Stream;
use super::LeaderContext;
use super::import::{CopyProgress, PROGRESS_ROW};
use super::shard::{Handover, Shard};
use super::view::{ALL_DATABASES, row_ranges};

/// While clients are active, a move rests this many times as long as its last step took.
const REST_FACTOR: u64 = 3;
const LONGEST_REST_MS: u64 = 20;
const CLIENTS_ACTIVE_MS: u64 = 100;
const RETRY_MS: u64 = 100;
/// A target that leaves a backlog waiting this long is too slow or gone.
const BACKLOG_PATIENCE_MS: u64 = 1_000;

#[derive(Clone, Copy)]
enum Stage {
    Begin,
    Copy,
    /// The arcs are given up, if this barrier passes.
    Give(Barrier),
    Commit,
    Report,
    Finished,
    /// The target's rows can no longer be trusted to match.
    Broken,
}

pub(super) struct Export {
    order: Move,
    attempt: Attempt,
    stage: Stage,
    pub stream: Stream,
    /// When the step in flight was sent.
    sent_ms: Option<u64>,
    step_ms: u64,
    resume_ms: u64,
    /// Commands on the arcs wait, so that the stream can drain. They don't wait for a slow target.
    frozen: bool,
    /// Since when the last step has waited for a transaction that has locked some of the arcs.
    locked_out_ms: Option<u64>,
    has_sent_rows: bool,
}

impl Export {
    pub fn is_frozen(&self) -> bool {
        self.frozen || self.stream.is_backlogged()
    }

    pub fn freezes(&self, points: RangeInclusive<Point>) -> bool {
        self.is_frozen() && self.order.arcs.overlaps(points)
    }

    pub fn due_ms(&self, replica: &Replica) -> Option<u64> {
        match self.stage {
            Stage::Finished => None,
            Stage::Broken if !self.has_sent_rows => None,
            Stage::Give(barrier) if !replica.has_passed(&barrier) => None,
            _ => self.sent_ms.is_none().then_some(self.resume_ms),
        }
    }

    pub fn answered(&mut self, attempt: Attempt, result: Result<Outcome, Failure>, now_ms: u64) {
        let Some(sent_ms) = self.sent_ms.take_if(|_| attempt == self.attempt) else { return };
        let done = matches!(result, Ok(Outcome::Done));
        self.step_ms = now_ms - sent_ms;
        self.resume_ms = if done { now_ms } else { now_ms + RETRY_MS };
        self.frozen &= done;
        self.stage = match (self.stage, done) {
            (Stage::Begin | Stage::Copy, true) => Stage::Copy,
            (Stage::Begin | Stage::Copy, false) => Stage::Broken,
            (Stage::Commit, true) => Stage::Report,
            (Stage::Report, true) => Stage::Finished,
            (stage, _) => stage,
        };
    }

    fn send(&mut self, to: GroupId, operation: Operation, context: &mut LeaderContext) {
        self.sent_ms = Some(context.now_ms);
        let requester = Requester::Export(self.order.from, self.attempt);
        context.outbox.submit(Submission::new(requester, to, Access::Write, operation));
    }

    fn send_import(&mut self, import: Import, context: &mut LeaderContext) {
        self.send(self.order.to, Operation::Import(self.attempt, import), context);
    }

    fn send_piece(&mut self, mut effects: Vec<u8>, source_index: LogIndex, context: &mut LeaderContext) {
        let (attempt, source, next_row) = (self.attempt, self.order.from, self.stream.next_row());
        let progress = record_bytes(&CopyProgress { attempt, source, source_index, next_row });
        encode_effect(&Effect::Put { key: PROGRESS_ROW, value: &progress }, &mut effects);
        self.send_import(Import::Effects(effects.into()), context);
    }
}

impl Shard {
    /// Takes the next step of the cluster's current move, if that leaves this group.
    pub fn advance_export(
        &mut self,
        group: GroupId,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        let order = context.topology.current_move().filter(|order| order.from == group);
        let resumable = |export: &Export| {
            // Starting over frees the rows that a full target has taken. After that it would only use up its log.
            let awaits_room =
                || !export.has_sent_rows && context.peers.is_group_full(context.topology, export.order.to);
            !matches!(export.stage, Stage::Broken) || context.now_ms < export.resume_ms || awaits_room()
        };
        self.export
            .take_if(|export| order.is_none_or(|order| order.id != export.order.id) || !resumable(export));
        let Some(mut export) = self.export.take().or_else(|| self.begin_export(order?, replica, context))
        else {
            return Ok(());
        };
        let timeout_ms = context.timeouts.election_ms;
        let waited_ms = export.sent_ms.map_or(0, |sent_ms| context.now_ms - sent_ms);
        export.frozen &= waited_ms <= timeout_ms;
        if export.stream.is_backlogged() && waited_ms > BACKLOG_PATIENCE_MS {
            export.stream.abandon();
        }
        if export.due_ms(replica).is_some_and(|due_ms| due_ms <= context.now_ms) {
            self.step_export(&mut export, replica, context)?;
        }
        self.export = Some(export);
        Ok(())
    }

    fn begin_export(
        &mut self,
        order: &Move,
        replica: &mut Replica,
        context: &LeaderContext,
    ) -> Option<Export> {
        self.attempts += 1;
        let (attempt, stage, stream) = match &self.ownership.handover {
            // This node's topology is stale.
            Some(handover) if handover.attempt.move_id > order.id => return None,
            Some(handover) if handover.attempt.move_id == order.id => {
                replica.overlay()?.note_cached_read();
                (handover.attempt, Stage::Give(replica.barrier(None)), Stream::ended())
            }
            _ => {
                tracing::info!(
                    from = order.from,
                    to = order.to,
                    points = order.arcs.point_count(),
                    "moving keys"
                );
                let share = order.arcs.point_count() as f64 / self.ownership.arcs.point_count().max(1) as f64;
                let expected_keys = (self.key_count() as f64 * share) as u64;
                let stream = Stream::new(order.arcs.clone(), expected_keys, context.buffer_bytes);
                (
                    Attempt { move_id: order.id, term: replica.term(), number: self.attempts },
                    Stage::Begin,
                    stream,
                )
            }
        };
        Some(Export {
            order: order.clone(),
            attempt,
            stage,
            stream,
            sent_ms: None,
            step_ms: 0,
            resume_ms: 0,
            frozen: false,
            locked_out_ms: None,
            has_sent_rows: false,
        })
    }

    fn step_export(
        &mut self,
        export: &mut Export,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        match export.stage {
            Stage::Begin => export.send_import(Import::Begin(export.order.arcs.clone()), context),
            Stage::Copy => self.copy(export, replica, context)?,
            Stage::Give(_) | Stage::Commit => {
                export.stage = Stage::Commit;
                let handover = self.ownership.handover.as_ref().expect("the arcs were given up");
                // Whoever reads the arcs in the target must not read the rest of a transaction from an older source.
                let mut after = self.after.clone();
                after.advance(export.order.from, replica.applied_index());
                export.send_import(Import::Commit(Box::new(handover.counts), after), context);
            }
            Stage::Report => export.send(CONTROL_GROUP, Operation::Moved(export.order.id), context),
            Stage::Finished | Stage::Broken => {}
        }
        Ok(())
    }

    fn copy(
        &mut self,
        export: &mut Export,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        let clients_active = context.now_ms - *context.busy_ms < CLIENTS_ACTIVE_MS;
        let rest_ms = (std::mem::take(&mut export.step_ms) * REST_FACTOR).min(LONGEST_REST_MS);
        if clients_active && rest_ms > 0 && !export.is_frozen() {
            export.resume_ms = context.now_ms + rest_ms;
            return Ok(());
        }
        let was_copied = export.stream.is_copied();
        let mut overlay = replica.overlay().expect("a move advances only while its replica can evaluate");
        let is_target_full = context.peers.is_group_full(context.topology, export.order.to);
        let Some(effects) = export
            .stream
            .next_piece(&mut overlay)?
            .filter(|piece| !is_target_full || (piece.is_empty() && was_copied))
        else {
            export.stream.abandon();
            export.stage = Stage::Broken;
            export.frozen = false;
            return Ok(());
        };
        if !effects.is_empty() || !was_copied {
            export.frozen = export.stream.is_copied();
            export.has_sent_rows = true;
            export.send_piece(effects, replica.applied_index(), context);
            replica.forget_reads();
            return Ok(());
        }
        let Move { to, arcs, .. } = export.order.clone();
        if arcs.ranges().any(|points| self.seat.blocks(points)) {
            // The freeze keeps further transactions out, but not for as long as a stuck one might take.
            let waited_ms = context.now_ms - *export.locked_out_ms.get_or_insert(context.now_ms);
            export.frozen = waited_ms <= context.timeouts.election_ms;
            export.resume_ms = context.now_ms + if export.frozen { 1 } else { RETRY_MS };
            export.locked_out_ms.take_if(|_| !export.frozen);
            return Ok(());
        }
        self.watches.end_where(|key, _| arcs.contains(key.point()));
        let counts = std::mem::replace(&mut export.stream, Stream::ended()).counts;
        row_ranges(ALL_DATABASES, &arcs).for_each(|range| overlay.delete_range(range));
        self.counts.iter_mut().zip(counts).for_each(|(own, gone)| *own += -gone);
        self.ownership.arcs = self.ownership.arcs.without(&arcs);
        self.ownership.handover = Some(Handover { attempt: export.attempt, to, arcs, counts });
        self.save_ownership(&mut overlay);
        export.stage = Stage::Give(replica.barrier(None));
        export.frozen = false;
        Ok(())
    }
}
