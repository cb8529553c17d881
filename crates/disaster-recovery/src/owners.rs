//! Which group has the newest copy of each point.
//!
//! Moves run one at a time, with rising ids. If two groups both own a point, the one whose last move is older has
//! been rolled back to before it gave the point away.

use std::collections::BTreeMap;

use ring::{Arcs, GroupId, Ring};

use super::inventory::SurvivingReplica;

/// How good a group's copy of some arcs is. Greater is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_complete: bool,
    /// The copy is no older than this move.
    move_id: u64,
}

/// Changes `ring` to name those groups. A point of which no copy is left stays where it is.
pub(super) fn assign_newest_copies(ring: &mut Ring, groups: &BTreeMap<GroupId, &SurvivingReplica>) {
    let mut copies = Vec::new();
    for (&group, replica) in groups {
        let ownership = &replica.custody.ownership;
        copies.push((Rank { is_complete: true, move_id: ownership.last_move() }, group, &ownership.arcs));
        if let (attempt, Some(arriving)) = &ownership.import {
            let is_complete = stands_in_for_source(replica, groups);
            copies.push((Rank { is_complete, move_id: attempt.move_id }, group, arriving));
        }
    }
    copies.sort_by(|a, b| b.0.cmp(&a.0));
    let mut taken = Arcs::default();
    for (_, group, arcs) in copies {
        ring.assign(&arcs.without(&taken).without(&ring.arcs_of(group)), group);
        taken = taken.union(arcs);
    }
}

/// Whether the target of an unfinished move has a whole copy, and the source has nothing as new.
fn stands_in_for_source(target: &SurvivingReplica, groups: &BTreeMap<GroupId, &SurvivingReplica>) -> bool {
    let progress = target.custody.progress.as_ref().filter(|progress| progress.next_row.is_none());
    progress.is_some_and(|progress| {
        groups.get(&progress.source).is_none_or(|source| {
            source.custody.ownership.last_move() >= progress.attempt.move_id
                || source.log.last() < (progress.attempt.term, progress.source_index)
        })
    })
}
