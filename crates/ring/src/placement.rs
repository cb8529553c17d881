//! Choosing virtual nodes so that shares stay even and few keys move.
//!
//! Every virtual node placed here ends on a slot edge, so cluster-aware clients find its leader.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::{Arcs, GroupId, POINTS, POINTS_PER_SLOT, Point, Ring, SLOTS};

/// Beyond this many groups, whole slots are too coarse for even shares.
pub const MAX_GROUPS: usize = 256;

const FOUNDING_NODES_PER_GROUP: usize = 8;

impl Ring {
    /// Equal shares for groups `1..=count`.
    pub fn even(count: usize) -> Self {
        assert!((1..=MAX_GROUPS).contains(&count), "{count} groups");
        let nodes = count * FOUNDING_NODES_PER_GROUP;
        let mut ring = Ring::of(count as GroupId);
        for node in 0..nodes {
            // Whole rounds first, so that rounding does not favour the same group each time.
            let (round, member) = (node / count, node % count);
            let round_slots = SLOTS / FOUNDING_NODES_PER_GROUP;
            let end_slot = round * round_slots + (member + 1) * round_slots / count;
            let group = (member + round) % count + 1;
            ring.insert((end_slot * POINTS_PER_SLOT - 1) as Point, group as GroupId);
        }
        ring
    }

    /// The ring with an even share for a new group, taken from the groups that have the most.
    ///
    /// The share comes in `virtual_nodes` pieces, or in one piece per giving group by default. With
    /// fewer pieces than givers, the groups that give nothing keep more than their share.
    pub fn with_group(&self, group: GroupId, virtual_nodes: Option<usize>) -> Self {
        let mut slots = self.slot_counts();
        let share = SLOTS / (slots.len() + 1);
        let pieces = virtual_nodes.unwrap_or(slots.len()).clamp(1, share);
        let mut next = self.clone();
        let mut missing = share;
        for pieces_left in (1..=pieces).rev() {
            let Some((&giver, held)) = slots.iter_mut().max_by_key(|(id, held)| (**held, Reverse(**id)))
            else {
                break;
            };
            let wanted = missing.div_ceil(pieces_left).min(*held * 3 / 4);
            let taken = take_slots(&next.arcs_of(giver), wanted);
            next.assign(&taken, group);
            *held -= wanted;
            missing -= wanted;
        }
        next
    }

    /// The ring with a group's arcs handed to those that have the least. `None` for the only group.
    pub fn without_group(&self, group: GroupId) -> Option<Self> {
        let mut takers: Vec<_> = self.slot_counts().into_iter().filter(|&(id, _)| id != group).collect();
        takers.sort_by_key(|&(id, held)| (Reverse(held), id));
        let &(neediest, _) = takers.last()?;
        let mut next = self.clone();
        let mut unsettled = SLOTS;
        for (at, &(taker, held)) in takers.iter().enumerate() {
            let share = (unsettled / (takers.len() - at)).max(held);
            next.assign(&take_slots(&next.arcs_of(group), share - held), taker);
            unsettled -= share;
        }
        next.assign(&next.arcs_of(group), neediest);
        Some(next)
    }

    fn slot_counts(&self) -> BTreeMap<GroupId, usize> {
        let slots = |group| (group, self.arcs_of(group).point_count() / POINTS_PER_SLOT);
        self.groups().into_iter().map(slots).collect()
    }
}

/// About `slots` slots from the starts of the longest ranges of `arcs`.
fn take_slots(arcs: &Arcs, slots: usize) -> Arcs {
    let mut ranges: Vec<RangeInclusive<Point>> = arcs.ranges().collect();
    ranges.sort_by_key(|range| Reverse(range.len()));
    let mut missing = slots * POINTS_PER_SLOT;
    let mut taken = Vec::new();
    for range in ranges {
        if missing == 0 {
            break;
        }
        let end = (usize::from(*range.start()) + missing).next_multiple_of(POINTS_PER_SLOT).min(POINTS);
        let piece = *range.start()..=((end - 1) as Point).min(*range.end());
        missing = missing.saturating_sub(piece.len());
        taken.push(piece);
    }
    taken.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_even(ring: &Ring, groups: usize) {
        let shares = ring.slot_counts();
        assert_eq!(shares.len(), groups);
        let (least, most) = (shares.values().min().unwrap(), shares.values().max().unwrap());
        assert!(most * 10 <= least * 11, "{groups} groups: from {least} to {most} slots");
        assert!(ring.virtual_nodes().iter().all(|(point, _)| point % 4 == 3));
    }

    fn moved_points(from: &Ring, to: &Ring) -> usize {
        from.changes_to(to).iter().map(|(_, _, arcs)| arcs.point_count()).sum()
    }

    #[test]
    fn founding_shares_are_even() {
        for groups in [1, 2, 3, 7, 64, 100, MAX_GROUPS] {
            assert_even(&Ring::even(groups), groups);
        }
    }

    #[test]
    fn a_new_group_takes_only_its_share() {
        let mut ring = Ring::even(1);
        for groups in 2..=24 {
            let next = ring.with_group(groups as GroupId, None);
            assert_even(&next, groups);
            assert!(moved_points(&ring, &next).abs_diff(POINTS / groups) * 10 <= POINTS / groups);
            ring = next;
        }
    }

    #[test]
    fn a_leaving_group_moves_only_its_own_points() {
        let mut ring = Ring::even(9);
        for leaving in 1..9 {
            let next = ring.without_group(leaving).unwrap();
            assert_even(&next, 9 - leaving as usize);
            assert_eq!(moved_points(&ring, &next), ring.arcs_of(leaving).point_count());
            ring = next;
        }
        assert_eq!(ring.without_group(9), None);
    }
}
