//! What a group does for a transaction that needs its rows.

use std::ops::RangeInclusive;

use bytes::Bytes;
use commands::rows;
use protocol::{
    Found, Frontier, NodeId, NodeMessage, PREFETCHED_REQUESTS, TransactionId, TxnMessage, TxnStep, Want,
    WriteSet,
};
use replication::{Fault, Overlay, Replica};
use ring::{Arcs, Point};
use smallvec::SmallVec;
use storage::{Direction, ReadRows};

use super::line::Applicant;
use super::seat::{Holder, Seat};
use crate::evaluate::overlay_of;
use crate::pins::Pin;
use crate::shard::Shard;
use crate::view::OverlayView;
use crate::{LeaderContext, Leading, full_disk, takes_share};

const PAGE_BYTES: usize = 1 << 20;

/// A holder that has sat this long may have been abandoned, so its home is asked.
const INQUIRE_MS: u64 = 100;

impl Leading {
    pub(crate) fn read_note(
        &mut self,
        from: NodeId,
        note: TxnMessage,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        let Some(note) = self.shard_mut().seat.postpone(from, note) else { return Ok(()) };
        let TxnMessage { from: sender, id, .. } = note;
        match note.step {
            TxnStep::Sit(application) => self.shard_mut().seat.line.push(Applicant {
                id,
                node: from,
                since_ms: context.now_ms,
                application,
            }),
            TxnStep::Read(wants) => self.read(from, id, wants, replica, context)?,
            TxnStep::Prepare { share, only_frees_room } => {
                self.prepare(from, id, *share, only_frees_room, replica, context)?
            }
            TxnStep::Commit(after) => self.resolve(id, Some(&after), replica, context)?,
            TxnStep::Abort => self.resolve(id, None, replica, context)?,
            TxnStep::Inquire => self.tell_verdict(from, sender, id, replica, context)?,
            step => self.coordinator.hear(sender, id, step),
        }
        Ok(())
    }

    /// Gives a free seat to the oldest in line, and turns away those who must not wait for its holder.
    pub(crate) fn tend_seat(
        &mut self,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        if let Some(Applicant { id, node, application, .. }) = self.shard_mut().seat.admit(context.now_ms) {
            self.read(node, id, application.wants, replica, context)?;
        }
        self.take_pin(replica, context);
        let seat = &mut self.shard_mut().seat;
        let is_stuck = seat.awaited_home().is_some_and(|home| context.peers.leader(home).is_none());
        for (node, id, step) in seat.turn_away(is_stuck, context.now_ms) {
            self.reply(node, id, step, context);
        }
        Ok(())
    }

    pub(crate) fn seat_is_due(&self, replica: &Replica) -> bool {
        self.shard.as_ref().is_some_and(|Shard { seat, .. }| match &seat.holder {
            Some(holder) => holder.pinning.as_ref().is_some_and(|(barrier, ..)| replica.has_passed(barrier)),
            None => !seat.line.is_empty(),
        })
    }

    /// Gets rid of a holder whose coordinator is gone, or whose last word was lost.
    pub(crate) fn check_on_holder(&mut self, context: &mut LeaderContext) {
        let (group, seat) = (self.group, &mut self.shard_mut().seat);
        if seat.awaited_home().is_some_and(|home| context.peers.leader(home).is_none()) {
            let postponed = seat.end_succession(false, context.now_ms);
            self.notes.extend(postponed);
        }
        let holder = &mut self.shard_mut().seat.holder;
        let Some((id, since_ms)) = holder.as_ref().map(|holder| (holder.id, holder.since_ms)) else { return };
        let home = context.peers.leader(id.home);
        // Locks that are not logged may go at any time: the prepare then fails.
        let is_orphan =
            |holder: &mut Holder| holder.prepared.is_none() && home.is_none_or(|home| home.term > id.term);
        if holder.take_if(is_orphan).is_none()
            && let Some(home) =
                home.filter(|home| home.term > id.term || context.now_ms - since_ms > INQUIRE_MS)
        {
            let note = TxnMessage { from: group, to: id.home, term: home.term, id, step: TxnStep::Inquire };
            context.outbox.send(home.node, NodeMessage::Transaction(note));
        }
    }

    fn read(
        &mut self,
        from: NodeId,
        id: TransactionId,
        wants: Vec<Want>,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        let shard = self.shard_mut();
        let can_serve = wants.iter().all(|want| shard.can_serve(want));
        let step = match (shard.seat.reader().filter(|(reader, _)| reader.id == id), &wants[..]) {
            (None, _) => TxnStep::Unseated,
            (Some((holder, _)), [Want::Pin(caller)]) => {
                // A snapshot is of applied rows, so all that the overlay holds must be applied first.
                overlay_of(replica).note_cached_read();
                holder.pinning = Some((replica.barrier(None), *caller, from));
                holder.pins = true;
                return Ok(());
            }
            _ if !can_serve => TxnStep::Found(None),
            _ => {
                let mut overlay = overlay_of(replica);
                let mut found = Vec::with_capacity(wants.len());
                for some in wants.chunks(PREFETCHED_REQUESTS) {
                    overlay.prefetch(&some.iter().filter_map(Want::row).collect::<SmallVec<[_; 16]>>());
                    for want in some {
                        found.push(shard.find(want, &mut overlay)?);
                    }
                }
                // The barrier of the prepare covers what was read here.
                replica.forget_reads();
                *context.busy_ms = context.now_ms;
                TxnStep::Found(Some(found))
            }
        };
        self.reply(from, id, step, context);
        Ok(())
    }

    fn take_pin(&mut self, replica: &mut Replica, context: &mut LeaderContext) {
        let Shard { seat, pins, ownership, .. } = self.shard_mut();
        let Some(holder) = &mut seat.holder else { return };
        if let Some((_, caller, from)) = holder.pinning.take_if(|(barrier, ..)| replica.has_passed(barrier)) {
            let (id, arcs) = (holder.id, ownership.arcs.clone());
            let pin = Pin {
                rows: replica.snapshot(),
                arcs,
                taken_by: id,
                wall_ms: context.wall_ms,
                used_ms: context.now_ms,
            };
            pins.0.insert(caller, pin);
            self.reply(from, id, TxnStep::Found(Some(vec![Found::Flag(true)])), context);
        }
    }

    fn prepare(
        &mut self,
        from: NodeId,
        id: TransactionId,
        share: WriteSet,
        only_frees_room: bool,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        let (group, is_durable) = (self.group, share.is_durable());
        let is_spared =
            || (only_frees_room || share.only_deletes()) && takes_share(share.row_bytes(), replica, context);
        let full = full_disk(replica, context).filter(|_| is_durable && !is_spared());
        let (shard, mut overlay) = (self.shard_mut(), overlay_of(replica));
        match (shard.seat.held_by(id), full) {
            (Some(holder), None) if is_durable => Seat::prepare(holder, share, &mut overlay),
            (Some(_), None) => {
                shard.seat.vacate(id, &mut overlay);
                shard.apply(share, &mut overlay, context.wall_ms)?;
            }
            (_, full) => {
                self.reply(from, id, full.map_or(TxnStep::Unseated, TxnStep::DiskFull), context);
                return Ok(());
            }
        }
        overlay.note_cached_read();
        let barrier = replica.barrier(None);
        let barrier = if is_durable { barrier.paced() } else { barrier };
        let step = TxnStep::Prepared(shard.frontier(group, barrier.index()));
        self.hold(
            barrier,
            from,
            NodeMessage::Transaction(TxnMessage { from: group, to: id.home, term: id.term, id, step }),
        );
        Ok(())
    }

    /// `after` is `None` for an abort.
    fn resolve(
        &mut self,
        id: TransactionId,
        after: Option<&Frontier>,
        replica: &mut Replica,
        context: &LeaderContext,
    ) -> Result<(), Fault> {
        let (shard, mut overlay) = (self.shard_mut(), overlay_of(replica));
        let share = shard.seat.vacate(id, &mut overlay);
        let (was_prepared, is_successor) = (
            share.is_some(),
            shard.seat.successor.as_ref().is_some_and(|successor| successor.holder.id == id),
        );
        if let (Some(share), Some(after)) = (share, after) {
            shard.apply(share, &mut overlay, context.wall_ms)?;
            shard.save_after(after, &mut overlay);
        }
        if was_prepared || is_successor {
            let postponed = shard.seat.end_succession(was_prepared && after.is_some(), context.now_ms);
            self.notes.extend(postponed);
        }
        replica.forget_reads();
        Ok(())
    }

    fn reply(&mut self, to: NodeId, id: TransactionId, step: TxnStep, context: &mut LeaderContext) {
        self.send_note(to, TxnMessage { from: self.group, to: id.home, term: id.term, id, step }, context);
    }

    /// A note to this very group skips the outbox, so that its own rows cost a transaction no turn.
    pub(super) fn send_note(&mut self, to: NodeId, note: TxnMessage, context: &mut LeaderContext) {
        if (note.to, note.term) == (self.group, self.term) {
            self.notes.push_back((to, note));
        } else {
            context.outbox.send(to, NodeMessage::Transaction(note));
        }
    }
}

impl Shard {
    pub(super) fn apply(
        &mut self,
        share: WriteSet,
        overlay: &mut Overlay,
        wall_ms: u64,
    ) -> storage::Result<()> {
        let mut view = OverlayView::new(overlay, self, wall_ms);
        execution::apply_write_set(share, &mut view);
        view.finish()
    }

    fn can_serve(&self, want: &Want) -> bool {
        points_of(want).map_or(!self.is_frozen(), |points| self.serves(points))
    }

    fn find(&mut self, want: &Want, overlay: &mut Overlay) -> storage::Result<Found> {
        let (holder, prepared) = self.seat.reader().expect("only the seated read");
        holder.lock(points_of(want).unwrap_or(0..=Point::MAX));
        Ok(match want {
            Want::Row(key) => {
                let claims = rows::KeyId::of_row(key).into_iter().flat_map(|key| self.lines.claims(key));
                let value = prepared.and_then(|prepared| prepared.get(key)).map(Option::<&Bytes>::cloned);
                Found::Row(value.map_or_else(|| overlay.get(key), Ok)?, claims.collect())
            }
            Want::Page { rows: range, backward, most_rows, .. } => {
                let (mut rows, mut bytes, mut is_last) = (Vec::new(), 0, true);
                let direction = if *backward { Direction::Backward } else { Direction::Forward };
                overlay.scan(&range.start[..]..&range.end[..], direction, &mut |key, value| {
                    rows.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
                    bytes += key.len() + value.len();
                    is_last = rows.len() < *most_rows && bytes < PAGE_BYTES;
                    is_last
                })?;
                Found::Page { rows, is_last }
            }
            Want::Whole => Found::Whole(Arcs::clone(&self.ownership.arcs), Box::new(self.counts)),
            Want::Watched(key, caller) => Found::Flag(self.watches.is_intact(*key, *caller)),
            Want::Pin(_) => Found::Flag(false),
        })
    }
}

/// `None` for the whole group.
fn points_of(want: &Want) -> Option<RangeInclusive<Point>> {
    let point = match want {
        Want::Row(key) => rows::place(key)?.1,
        Want::Watched(key, _) => key.point(),
        Want::Page { points, .. } => return Some(points.clone()),
        Want::Whole | Want::Pin(_) => return None,
    };
    Some(point..=point)
}
