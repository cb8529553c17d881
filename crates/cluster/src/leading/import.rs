//! The target's side of a move. Imported rows lie outside its arcs, so nobody sees them until the end.

use bytes::Bytes;
use replication::{Draft, Effects, Fault};
use storage::Effect;

use super::shard::Shard;
use super::view::{ALL_DATABASES, row_ranges};
use crate::operation::{Attempt, Import, Outcome};

impl Shard {
    pub fn import(&mut self, attempt: Attempt, import: &Import, draft: &mut Draft) -> Result<Outcome, Fault> {
        draft.note_cached_read();
        let (latest, arriving) = &mut self.ownership.import;
        let has_arrived = attempt.move_id <= self.ownership.arrived;
        match import {
            Import::Commit(..) if has_arrived => {}
            Import::Begin(arcs) if attempt > *latest && !has_arrived => {
                // Only an earlier attempt can have left rows here: a group deletes the arcs that it gives.
                if let Some(abandoned) = arriving.replace(arcs.clone()) {
                    row_ranges(ALL_DATABASES, &abandoned).for_each(|range| draft.delete_range(range));
                }
                *latest = attempt;
                self.save_ownership(draft);
            }
            Import::Effects(effects) if attempt == *latest && !has_arrived => {
                Effects(effects).try_for_each(|effect| effect.map(|effect| redo(effect, effects, draft)))?;
            }
            Import::Commit(counts, after) if attempt == *latest => {
                let arcs = arriving.take().unwrap_or_default();
                self.ownership.arrived = attempt.move_id;
                self.ownership.arcs = self.ownership.arcs.union(&arcs);
                self.counts.iter_mut().zip(counts.iter()).for_each(|(own, &arrived)| *own += arrived);
                self.code.clear();
                self.sweeper.suspect(&arcs, counts);
                self.save_after(after, draft);
                self.save_ownership(draft);
            }
            _ => return Ok(Outcome::Rejected),
        }
        Ok(Outcome::Done)
    }
}

fn redo(effect: Effect, source: &Bytes, draft: &mut Draft) {
    match effect {
        Effect::Put { key, value } => draft.put(source.slice_ref(key), source.slice_ref(value)),
        Effect::Delete { key } => draft.delete(source.slice_ref(key)),
        Effect::DeleteRange(range) => {
            draft.delete_range(source.slice_ref(range.start)..source.slice_ref(range.end))
        }
    }
}
