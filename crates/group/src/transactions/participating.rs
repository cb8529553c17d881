//! Reading, locking and logging for a group's participant.

use std::ops::Range;

use bytes::Bytes;
use commands::rows::KeyId;
use protocol::{
    Fetch, Fetched, NodeMessage, PREFETCHED_REQUESTS, TransactionId, TxnBody, TxnMessage, TxnReply, WriteSet,
};
use replication::{Fault, Overlay, Replica};
use smallvec::SmallVec;
use storage::{Direction, ReadRows};
use txn::{Conditions, Participant, ParticipantAction, ReplyTo};

use super::TransactionTurn;
use crate::context::LeaderContext;
use crate::export::Export;
use crate::full_disk::{full_disk, takes_write_set};
use crate::outgoing::full_barrier;
use crate::overlay::{overlay_of, store};
use crate::ownership::Ownership;
use crate::pins::Pin;
use crate::shard::{Shard, serves};

const PAGE_BYTES: usize = 1 << 20;

impl TransactionTurn<'_, '_> {
    /// Gives the participant an input, and carries out what comes of it.
    pub(super) fn participate(
        &mut self,
        input: impl FnOnce(&mut Participant, &dyn Conditions),
    ) -> Result<(), Fault> {
        let Shard { participant, ownership, export, .. } = &mut *self.shard;
        input(
            participant,
            &GroupConditions {
                ownership,
                export: export.as_ref(),
                replica: self.replica,
                context: self.context,
            },
        );
        let group = self.shard.group;
        for action in self.shard.participant.take_actions() {
            match action {
                ParticipantAction::Send(to, message) => self.send(to, message),
                // No barrier is needed yet: that of the vote covers what was read.
                ParticipantAction::Read(to, fetches) => {
                    let fetched = read(self.shard, to.id, &fetches, &mut overlay_of(self.replica))?;
                    *self.context.busy_ms = self.context.now_ms;
                    self.send(to.node, to.message(group, TxnReply::Read(fetched)));
                }
                ParticipantAction::Pin(to, caller) => {
                    self.state.pending_pin = Some((full_barrier(self.replica), to, caller))
                }
                ParticipantAction::Store(changes) => store(changes, &mut overlay_of(self.replica)),
                ParticipantAction::Apply(writes, after) => {
                    self.apply(writes)?;
                    after.inspect(|after| self.shard.save_after(after, &mut overlay_of(self.replica)));
                }
                ParticipantAction::Vote { to, is_logged } => {
                    let barrier = full_barrier(self.replica);
                    let barrier = if is_logged { barrier.paced() } else { barrier };
                    let vote = to.message(group, TxnReply::Prepared(self.shard.frontier(barrier.index())));
                    self.outgoing.send(barrier, to.node, NodeMessage::Transaction(vote));
                }
                ParticipantAction::Requeue(ReplyTo { node, id }, request) => {
                    let (term, body) = (self.state.term, TxnBody::ToParticipant(request));
                    self.state.enqueue(node, TxnMessage { from: id.home, to: group, term, id, body });
                }
            }
        }
        Ok(())
    }

    pub(super) fn take_pin(&mut self) {
        let due = self.state.pending_pin.take_if(|(barrier, ..)| self.replica.has_passed(barrier));
        if let Some((_, to, caller)) = due.filter(|(_, to, _)| self.shard.locks().is_held_by(to.id)) {
            let pin = Pin {
                rows: self.replica.snapshot(),
                arcs: self.shard.ownership.arcs.clone(),
                taken_by: to.id,
                wall_ms: self.context.wall_ms,
                used_ms: self.context.now_ms,
            };
            self.shard.pins.0.insert(caller, pin);
            self.send(to.node, to.message(self.shard.group, TxnReply::Read(vec![Fetched::Flag(true)])));
        }
    }
}

struct GroupConditions<'a> {
    ownership: &'a Ownership,
    export: Option<&'a Export>,
    replica: &'a Replica,
    context: &'a LeaderContext<'a>,
}

impl Conditions for GroupConditions<'_> {
    fn can_serve(&self, fetch: &Fetch) -> bool {
        match fetch.points() {
            Some(points) => serves(self.ownership, self.export, points),
            None => !self.export.is_some_and(Export::is_frozen),
        }
    }

    fn full_disk(&self, writes: &WriteSet, only_frees_room: bool) -> Option<String> {
        let &Self { replica, context, .. } = self;
        let is_spared = || {
            (only_frees_room || writes.only_deletes())
                && takes_write_set(writes.row_bytes(), replica, context)
        };
        full_disk(replica, context).filter(|_| !is_spared())
    }
}

fn read(
    shard: &Shard,
    id: TransactionId,
    fetches: &[Fetch],
    overlay: &mut Overlay,
) -> storage::Result<Vec<Fetched>> {
    let prepared = shard.participant.prepared_rows_for(id);
    let mut fetched = Vec::with_capacity(fetches.len());
    for some in fetches.chunks(PREFETCHED_REQUESTS) {
        overlay.prefetch(&some.iter().filter_map(Fetch::row).collect::<SmallVec<[_; 16]>>());
        for fetch in some {
            fetched.push(match fetch {
                Fetch::Row(key) => {
                    let claims = KeyId::of_row(key).into_iter().flat_map(|key| shard.wait_queues.claims(key));
                    let value = prepared.and_then(|prepared| prepared.get(key)).map(Option::<&Bytes>::cloned);
                    Fetched::Row(value.map_or_else(|| overlay.get(key), Ok)?, claims.collect())
                }
                Fetch::Page { rows, backward, most_rows, .. } => {
                    read_page(rows, *backward, *most_rows, overlay)?
                }
                Fetch::Whole => {
                    Fetched::Whole(shard.ownership.arcs.clone(), Box::new(*shard.counts.read(overlay)))
                }
                Fetch::Watched(key, caller) => {
                    Fetched::Flag(shard.watches.read(overlay).is_intact(*key, *caller))
                }
                Fetch::Pin(_) => Fetched::Flag(false),
            });
        }
    }
    Ok(fetched)
}

fn read_page(
    range: &Range<Bytes>,
    backward: bool,
    most_rows: usize,
    overlay: &mut Overlay,
) -> storage::Result<Fetched> {
    let (mut rows, mut bytes, mut is_last) = (Vec::new(), 0, true);
    let direction = if backward { Direction::Backward } else { Direction::Forward };
    overlay.scan(&range.start[..]..&range.end[..], direction, &mut |key, value| {
        rows.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
        bytes += key.len() + value.len();
        is_last = rows.len() < most_rows && bytes < PAGE_BYTES;
        is_last
    })?;
    Ok(Fetched::Page { rows, is_last })
}
