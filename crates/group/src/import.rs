//! The target's side of a move. Imported rows lie outside its arcs, so nobody sees them until the end.

use bytes::Bytes;
use protocol::{Import, Outcome, Rpc, op};
use replication::{Effects, Fault, Overlay};
use ring::Arcs;
use storage::{Direction, Effect, ReadRows, StorageError};

use crate::row_ranges::{ALL_DATABASES, row_ranges};
use crate::shard::Shard;

impl Shard {
    pub fn import(&mut self, request: &op::ImportKeys, overlay: &mut Overlay) -> Result<Outcome, Fault> {
        // The outcome may only repeat what a pending entry has done, so it must wait for all of them.
        overlay.note_cached_read();
        let attempt = request.attempt;
        let (latest, arriving) = &mut self.ownership.import;
        let has_arrived = attempt.move_id <= self.ownership.arrived;
        match &request.step {
            Import::Commit(..) if has_arrived => {}
            // Merging two owners' rows would revive what one of them has deleted.
            Import::Begin(arcs) if !self.ownership.arcs.intersection(arcs).is_empty() => {
                return Ok(Outcome::REJECTED);
            }
            Import::Begin(arcs) if attempt > *latest && !has_arrived => {
                let abandoned = arriving.replace(arcs.clone()).unwrap_or_default();
                clear_arcs(&abandoned.union(arcs), overlay)?;
                *latest = attempt;
                self.save_ownership(overlay);
            }
            Import::Effects(effects) if attempt == *latest && !has_arrived => {
                for effect in Effects(effects) {
                    let effect = effect?;
                    if let Effect::Put { key, value } = effect {
                        self.expiries.note(key, value, None);
                    }
                    redo(effect, effects, overlay);
                }
                self.expiries.save(overlay);
            }
            Import::Commit(counts, after) if attempt == *latest => {
                let arcs = arriving.take().unwrap_or_default();
                self.ownership.arrived = attempt.move_id;
                self.ownership.arcs = self.ownership.arcs.union(&arcs);
                self.add_counts(**counts);
                self.code.update(|code| code.clear());
                self.recent_writes.forget();
                self.save_after(after, overlay);
                self.save_ownership(overlay);
            }
            _ => return Ok(Outcome::REJECTED),
        }
        Ok(request.respond(()))
    }
}

/// Leaves empty ranges alone, because each deleted range costs later reads a little.
pub(crate) fn clear_arcs(arcs: &Arcs, overlay: &mut Overlay) -> storage::Result<()> {
    for range in row_ranges(ALL_DATABASES, arcs) {
        let mut has_rows = false;
        overlay.may_wait = false;
        let scanned = overlay.scan(&range.start[..]..&range.end[..], Direction::Forward, &mut |_, _| {
            has_rows = true;
            false
        });
        overlay.may_wait = true;
        // Where only the disk could tell, deleting costs less.
        if matches!(scanned, Err(StorageError::WouldBlock)) || scanned.map(|()| has_rows)? {
            overlay.delete_range(range);
        }
    }
    Ok(())
}

fn redo(effect: Effect, source: &Bytes, overlay: &mut Overlay) {
    match effect {
        Effect::Put { key, value } => overlay.put(source.slice_ref(key), source.slice_ref(value)),
        Effect::Delete { key } => overlay.delete(source.slice_ref(key)),
        Effect::DeleteRange(range) => {
            overlay.delete_range(source.slice_ref(range.start)..source.slice_ref(range.end))
        }
    }
}
