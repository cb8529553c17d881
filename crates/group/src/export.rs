//! The source's side of a move, which its leader drives.
//!
//! The leader copies the arcs from its overlay in key order, and adds to the same stream every later change
//! to a row that it has passed. When the target has all of the stream, one entry gives the arcs up and
//! deletes them. Once that is committed, the target is told to own them. Before that entry, a new leader
//! starts over; after it, a new leader only repeats the telling.

use std::ops::RangeInclusive;

use protocol::{
    Access, Attempt, CONTROL_GROUP, Completion, Import, LogIndex, Move, Requester, Rpc, Submission, op,
};
use replication::{Barrier, Fault, Replica, encode_effect};
use ring::{GroupId, Point};
use storage::{Effect, Retry, record_bytes};

use crate::context::LeaderContext;
use crate::export_stream::Stream;
use crate::outgoing::full_barrier;
use crate::overlay::{overlay_of, try_reading};
use crate::ownership::{CopyProgress, Handover, PROGRESS_ROW};
use crate::row_ranges::{ALL_DATABASES, row_ranges};
use crate::shard::Shard;

/// While clients are active, a move rests this many times as long as its last step took.
const REST_FACTOR: u64 = 3;
const LONGEST_REST_MS: u64 = 20;
const CLIENTS_ACTIVE_MS: u64 = 100;
const RETRY_MS: u64 = 100;
/// A target that leaves a backlog waiting this long is too slow or gone.
const BACKLOG_PATIENCE_MS: u64 = 1_000;

#[derive(Clone, Copy)]
enum Phase {
    Begin,
    Copy,
    /// The arcs are given up, if this barrier passes.
    HandOver(Barrier),
    Commit,
    Report,
    Finished,
    /// The target's rows can no longer be trusted to match.
    Broken,
}

/// Whether commands on the arcs wait, so that the stream can drain. They don't wait long for a slow target.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Freeze {
    Off,
    Draining,
    /// The handover waits for a transaction that has locked some of the arcs.
    AwaitingLocks {
        since_ms: u64,
    },
}

pub(crate) struct Export {
    planned: Move,
    attempt: Attempt,
    phase: Phase,
    pub stream: Stream,
    /// When the step in flight was sent.
    sent_ms: Option<u64>,
    step_ms: u64,
    resume_ms: u64,
    freeze: Freeze,
    has_sent_rows: bool,
    retry: Retry,
}

impl Export {
    pub fn is_frozen(&self) -> bool {
        self.freeze != Freeze::Off || self.stream.is_backlogged()
    }

    pub fn freezes(&self, points: RangeInclusive<Point>) -> bool {
        self.is_frozen() && self.planned.arcs.overlaps(points)
    }

    pub fn due_ms(&self, replica: &Replica) -> Option<u64> {
        match self.phase {
            Phase::Finished => None,
            Phase::Broken if !self.has_sent_rows => None,
            Phase::HandOver(barrier) if !replica.has_passed(&barrier) => None,
            _ if !self.retry.is_due(replica.fetches()) => None,
            _ => self.sent_ms.is_none().then_some(self.resume_ms),
        }
    }

    pub fn answered(&mut self, attempt: Attempt, completion: Completion, now_ms: u64) {
        let Some(sent_ms) = self.sent_ms.take_if(|_| attempt == self.attempt) else { return };
        let done = match self.phase {
            Phase::Report => completion.response_to::<op::EndMove>().is_ok(),
            _ => completion.response_to::<op::ImportKeys>().is_ok(),
        };
        self.step_ms = now_ms - sent_ms;
        self.resume_ms = if done { now_ms } else { now_ms + RETRY_MS };
        if !done {
            self.freeze = Freeze::Off;
        }
        self.phase = match (self.phase, done) {
            (Phase::Begin | Phase::Copy, true) => Phase::Copy,
            (Phase::Begin | Phase::Copy, false) => Phase::Broken,
            (Phase::Commit, true) => Phase::Report,
            (Phase::Report, true) => Phase::Finished,
            (phase, _) => phase,
        };
    }

    fn send(&mut self, to: GroupId, request: impl Rpc, context: &mut LeaderContext) {
        self.sent_ms = Some(context.now_ms);
        let requester = Requester::Export(self.planned.from, self.attempt);
        context.outbox.submit(Submission::new(requester, to, Access::Write, request));
    }

    fn send_import(&mut self, import: Import, context: &mut LeaderContext) {
        self.send(self.planned.to, op::ImportKeys { attempt: self.attempt, step: import }, context);
    }

    fn send_piece(&mut self, mut effects: Vec<u8>, source_index: LogIndex, context: &mut LeaderContext) {
        let (attempt, source, next_row) = (self.attempt, self.planned.from, self.stream.next_row());
        let progress = record_bytes(&CopyProgress { attempt, source, source_index, next_row });
        encode_effect(&Effect::Put { key: PROGRESS_ROW, value: &progress }, &mut effects);
        self.send_import(Import::Effects(effects.into()), context);
    }
}

impl Shard {
    /// Takes the next step of the cluster's current move, if that leaves this group.
    pub fn advance_export(
        &mut self,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        let planned = context.topology.current_move().filter(|planned| planned.from == self.group);
        let resumable = |export: &Export| {
            // Starting over frees the rows that a full target has taken. After that it would only use up its log.
            let awaits_room =
                || !export.has_sent_rows && context.peers.is_group_full(context.topology, export.planned.to);
            !matches!(export.phase, Phase::Broken) || context.now_ms < export.resume_ms || awaits_room()
        };
        self.export.take_if(|export| {
            planned.is_none_or(|planned| planned.id != export.planned.id) || !resumable(export)
        });
        let Some(mut export) = self.export.take().or_else(|| self.begin_export(planned?, replica, context))
        else {
            return Ok(());
        };
        let timeout_ms = context.timeouts.election_ms;
        let waited_ms = export.sent_ms.map_or(0, |sent_ms| context.now_ms - sent_ms);
        if waited_ms > timeout_ms {
            export.freeze = Freeze::Off;
        }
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
        planned: &Move,
        replica: &mut Replica,
        context: &LeaderContext,
    ) -> Option<Export> {
        self.attempts += 1;
        let (attempt, phase, stream) = match &self.ownership.handover {
            // This node's topology is stale.
            Some(handover) if handover.attempt.move_id > planned.id => return None,
            Some(handover) if handover.attempt.move_id == planned.id => {
                (handover.attempt, Phase::HandOver(full_barrier(replica)), Stream::ended())
            }
            _ => {
                tracing::info!(
                    from = planned.from,
                    to = planned.to,
                    points = planned.arcs.point_count(),
                    "moving keys"
                );
                let share =
                    planned.arcs.point_count() as f64 / self.ownership.arcs.point_count().max(1) as f64;
                let counts = self.counts.read(&mut overlay_of(replica));
                let keys: u64 = counts.iter().map(|counts| counts.keys.unsigned_abs()).sum();
                let expected_keys = (keys as f64 * share) as u64;
                let stream = Stream::new(planned.arcs.clone(), expected_keys, context.buffer_bytes);
                (
                    Attempt { move_id: planned.id, term: replica.term(), number: self.attempts },
                    Phase::Begin,
                    stream,
                )
            }
        };
        Some(Export {
            planned: planned.clone(),
            attempt,
            phase,
            stream,
            sent_ms: None,
            step_ms: 0,
            resume_ms: 0,
            freeze: Freeze::Off,
            has_sent_rows: false,
            retry: Retry::default(),
        })
    }

    fn step_export(
        &mut self,
        export: &mut Export,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        match export.phase {
            Phase::Begin => export.send_import(Import::Begin(export.planned.arcs.clone()), context),
            Phase::Copy => self.copy(export, replica, context)?,
            Phase::HandOver(_) | Phase::Commit => {
                export.phase = Phase::Commit;
                let handover = self.ownership.handover.as_ref().expect("the arcs were given up");
                // Whoever reads the arcs in the target must not read the rest of a transaction from an older source.
                let mut after = self.after.clone();
                after.advance(export.planned.from, replica.applied_index());
                export.send_import(Import::Commit(Box::new(handover.counts), after), context);
            }
            Phase::Report => export.send(CONTROL_GROUP, op::EndMove { move_id: export.planned.id }, context),
            Phase::Finished | Phase::Broken => {}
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
        let next_row = export.stream.next_row();
        let Some(piece) =
            try_reading(replica, &mut export.retry, |overlay| Ok(export.stream.next_piece(overlay)?))?
        else {
            if export.stream.next_row() != next_row {
                export.retry.note_progress();
            }
            return Ok(());
        };
        let mut overlay = overlay_of(replica);
        let is_target_full = context.peers.is_group_full(context.topology, export.planned.to);
        let Some(effects) = piece.filter(|piece| !is_target_full || (piece.is_empty() && was_copied)) else {
            export.stream.abandon();
            export.phase = Phase::Broken;
            export.freeze = Freeze::Off;
            return Ok(());
        };
        if !effects.is_empty() || !was_copied {
            if export.freeze == Freeze::Off && export.stream.is_copied() {
                export.freeze = Freeze::Draining;
            }
            export.has_sent_rows = true;
            export.send_piece(effects, replica.applied_index(), context);
            return Ok(());
        }
        let Move { to, arcs, .. } = export.planned.clone();
        if arcs.ranges().any(|points| self.locks().held(points.into()).is_some()) {
            // The freeze keeps further transactions out, but not for as long as a stuck one might take.
            let since_ms = if let Freeze::AwaitingLocks { since_ms } = export.freeze {
                since_ms
            } else {
                context.now_ms
            };
            (export.freeze, export.resume_ms) =
                match context.now_ms - since_ms <= context.timeouts.election_ms {
                    true => (Freeze::AwaitingLocks { since_ms }, context.now_ms + 1),
                    false => (Freeze::Off, context.now_ms + RETRY_MS),
                };
            return Ok(());
        }
        self.watches.update(|watches| watches.end_where(|key, _| arcs.contains(key.point())));
        let counts = std::mem::replace(&mut export.stream, Stream::ended()).counts;
        row_ranges(ALL_DATABASES, &arcs).for_each(|range| overlay.delete_range(range));
        self.add_counts(counts.map(|gone| -gone));
        self.ownership.arcs = self.ownership.arcs.without(&arcs);
        self.ownership.handover = Some(Handover { attempt: export.attempt, to, arcs, counts });
        self.save_ownership(&mut overlay);
        export.phase = Phase::HandOver(full_barrier(replica));
        export.freeze = Freeze::Off;
        Ok(())
    }
}
