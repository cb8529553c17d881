//! Making a group's rows fit the ring after a recovery, before the group serves anything.
//!
//! The ring names the arcs that the group is to own. It can't change for this group meanwhile, because that takes a
//! move. Keys are counted a slice at a time, and one last entry makes the change. A new leader starts over.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use commands::rows::{self, KeyId};
use commands::{DATABASES, blocks};
use protocol::{DatabaseCounts, Topology};
use replication::{Fault, Overlay, Replica};
use ring::Arcs;
use storage::{Direction, ReadRows, key_after};

use crate::import::clear_arcs;
use crate::overlay::{Uncommitted, overlay_of, store};
use crate::ownership::{Custody, Ownership};
use crate::row_ranges::row_ranges;
use crate::shard::Shard;

/// The loop gets a turn after this many bytes of rows. Each row and each seek counts as a few more.
const SLICE_BYTES: usize = 4 << 20;
const ROW_BYTES: usize = 1 << 10;
const SEEK_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
enum Task {
    /// Keys of which another group has a newer copy.
    Discount,
    /// Keys that an unfinished move has brought.
    Adopt,
    /// Blocks, whose volume the topology may not know.
    CheckVolumes,
}

pub(crate) struct Repair {
    /// The id of the move that the recovery counts as, and the version of the topology that it made.
    move_id: u64,
    version: u64,
    arcs: Arcs,
    /// The part of them of which the group has rows.
    kept: Arcs,
    /// The first row that the unfinished move did not bring. `None` if it brought all.
    uncopied: Option<Bytes>,
    tasks: VecDeque<(Task, Range<Bytes>)>,
    counts: DatabaseCounts,
}

impl Shard {
    /// Call when the shard has just been loaded.
    pub fn plan_repair(&mut self, overlay: &mut Overlay, topology: &Topology) -> Result<(), Fault> {
        let Some(plan) = topology.groups.get(&self.group) else { return Ok(()) };
        let Some(forced) = &plan.forced else { return Ok(()) };
        let (ownership, arcs) = (&self.ownership, topology.ring.arcs_of(self.group));
        if ownership.arrived >= plan.last_arrival {
            let is_at_rest = topology.reshape.is_none() && ownership.last_move() <= topology.last_move;
            self.contradicts_ring = is_at_rest && ownership.arcs != arcs;
            return Ok(());
        }
        let dropped = ownership.arcs.without(&arcs);
        let arriving = ownership.import.1.clone().unwrap_or_default();
        let adopted = arriving.intersection(&arcs).without(&ownership.arcs);
        let key_rows = |task, arcs| {
            let ranges =
                row_ranges(0..DATABASES as u8, arcs).filter(|range| KeyId::of_row(&range.start).is_some());
            ranges.map(move |range| (task, range))
        };
        let block_rows = row_ranges(blocks::DATABASE..blocks::DATABASE + 1, Arcs::whole_ring());
        let tasks = key_rows(Task::Discount, &dropped).chain(key_rows(Task::Adopt, &adopted));
        let tasks = tasks.chain(block_rows.map(|range| (Task::CheckVolumes, range))).collect();
        self.repair = Some(Repair {
            move_id: plan.last_arrival,
            version: forced.generation,
            kept: ownership.arcs.intersection(&arcs).union(&adopted),
            arcs,
            uncopied: Custody::load(overlay)?.progress.map_or(Some(Bytes::new()), |copy| copy.next_row),
            tasks,
            counts: *self.counts.read(overlay),
        });
        Ok(())
    }

    /// Does a slice of the repair. Returns whether the group may serve.
    pub fn advance_repair(&mut self, replica: &mut Replica, topology: &Topology) -> Result<bool, Fault> {
        if let Some(mut repair) = self.repair.take_if(|_| !replica.is_saturated()) {
            let mut overlay = overlay_of(replica);
            repair.do_tasks(&mut overlay, topology)?;
            match repair.tasks.is_empty() {
                true => self.finish_repair(repair, &mut overlay, topology)?,
                false => self.repair = Some(repair),
            }
        }
        Ok(self.repair.is_none())
    }

    fn finish_repair(
        &mut self,
        repair: Repair,
        overlay: &mut Overlay,
        topology: &Topology,
    ) -> Result<(), Fault> {
        let group = self.group;
        let Repair { move_id, arcs, kept, counts, .. } = repair;
        let (dropped, emptied) = (self.ownership.arcs.without(&arcs), arcs.without(&kept));
        tracing::info!(group, "recovered with {} points", arcs.point_count());
        if !dropped.is_empty() {
            tracing::warn!(group, "another group has a newer copy of {} points", dropped.point_count());
        }
        if !emptied.is_empty() {
            tracing::warn!(
                group,
                "no copy of {} points survives, so they start empty",
                emptied.point_count()
            );
        }
        clear_arcs(&Arcs::whole_ring().without(&kept), overlay)?;
        // A home that was not recovered is gone, even if a new group has its id by now.
        let is_recovered = |home| topology.groups.get(&home).is_some_and(|plan| plan.forced.is_some());
        store(self.participant.confine(&topology.ring, is_recovered), overlay);
        self.ownership = Ownership { arcs, arrived: move_id, ..Ownership::default() };
        self.counts = Uncommitted::new(counts);
        self.save_ownership(overlay);
        Ok(())
    }
}

impl Repair {
    fn do_tasks(&mut self, overlay: &mut Overlay, topology: &Topology) -> Result<(), Fault> {
        let mut spent_bytes = 0;
        while let Some((task, range)) = self.tasks.pop_front_if(|_| spent_bytes < SLICE_BYTES) {
            let (mut doomed, mut resume) = (Vec::new(), None);
            spent_bytes += SEEK_BYTES;
            overlay.scan(&range.start[..]..&range.end[..], Direction::Forward, &mut |key, value| {
                spent_bytes += ROW_BYTES + value.len();
                match task {
                    Task::Discount => self.count(key, -rows::counts(key, value)),
                    Task::Adopt => {
                        match rows::members(key, value).filter(|members| self.lacks_some_of(members)) {
                            Some(members) => {
                                doomed.extend([Bytes::copy_from_slice(key)..key_after(key).into(), members])
                            }
                            None => self.count(key, rows::counts(key, value)),
                        }
                    }
                    Task::CheckVolumes => {
                        if let Some((volume, column)) = blocks::column_of(key) {
                            resume = Some(column.end.clone());
                            doomed.extend((!topology.volumes.had(volume, self.version)).then_some(column));
                        }
                    }
                }
                if spent_bytes >= SLICE_BYTES {
                    resume.get_or_insert_with(|| key_after(key).into());
                }
                resume.is_none()
            })?;
            doomed.into_iter().for_each(|rows| overlay.delete_range(rows));
            if let Some(start) = resume {
                self.tasks.push_front((task, start..range.end));
            }
        }
        Ok(())
    }

    /// A move copies rows in order, so a key's members come long after the key.
    fn lacks_some_of(&self, members: &Range<Bytes>) -> bool {
        self.uncopied.as_ref().is_some_and(|uncopied| *uncopied < members.end)
    }

    fn count(&mut self, key: &[u8], change: commands::Counts) {
        if let Some((db, _)) = rows::place(key) {
            self.counts[usize::from(db)] += change;
        }
    }
}

impl Shard {
    pub fn repair_warning(&self) -> Option<String> {
        let group = self.group;
        if self.repair.is_some() {
            return Some(format!("Group {group} is counting its keys after the recovery."));
        }
        self.contradicts_ring.then(|| {
            format!(
                "Group {group} owns other keys than the ring says, as an older release's recovery left it. Stop all \
                 nodes, run `ringleader recover --force` on each, and start them."
            )
        })
    }
}
