//! The ring itself: virtual nodes and the arcs that they give to each group.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Arcs, Point};

pub type GroupId = u32;

/// Virtual nodes by rising point. There is always at least one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<(Point, GroupId)>")]
pub struct Ring(Vec<(Point, GroupId)>);

impl TryFrom<Vec<(Point, GroupId)>> for Ring {
    type Error = &'static str;

    fn try_from(nodes: Vec<(Point, GroupId)>) -> Result<Self, Self::Error> {
        let valid = !nodes.is_empty() && nodes.is_sorted_by(|a, b| a.0 < b.0);
        valid.then_some(Self(nodes)).ok_or("a ring needs virtual nodes at rising points")
    }
}

impl Ring {
    /// A ring that belongs to one group.
    pub fn of(group: GroupId) -> Self {
        Self(vec![(Point::MAX, group)])
    }

    pub fn owner(&self, point: Point) -> GroupId {
        let at = self.0.partition_point(|&(node, _)| node < point);
        self.0.get(at).unwrap_or(&self.0[0]).1
    }

    pub fn virtual_nodes(&self) -> &[(Point, GroupId)] {
        &self.0
    }

    pub fn has_virtual_node(&self, point: Point) -> bool {
        self.search(point).is_ok()
    }

    pub fn groups(&self) -> BTreeSet<GroupId> {
        self.0.iter().map(|&(_, group)| group).collect()
    }

    /// Every point once, in rising order, with its owner. The arc that wraps comes as two ranges.
    pub fn ranges(&self) -> impl Iterator<Item = (RangeInclusive<Point>, GroupId)> + '_ {
        let starts = [0].into_iter().chain(self.0.iter().filter_map(|&(point, _)| point.checked_add(1)));
        let ends = self.0.iter().copied().chain([(Point::MAX, self.0[0].1)]);
        starts.zip(ends).map(|(first, (last, group))| (first..=last, group))
    }

    pub fn arcs_of(&self, group: GroupId) -> Arcs {
        self.ranges().filter(|(_, owner)| *owner == group).map(|(range, _)| range).collect()
    }

    /// Puts a virtual node at `point`, in place of any that is there.
    pub fn insert(&mut self, point: Point, group: GroupId) {
        match self.search(point) {
            Ok(at) => self.0[at].1 = group,
            Err(at) => self.0.insert(at, (point, group)),
        }
    }

    /// Removes the virtual node at `point`. False if there is none, or if it is the last one.
    pub fn remove(&mut self, point: Point) -> bool {
        let removable = self.search(point).ok().filter(|_| self.0.len() > 1);
        removable.map(|at| self.0.remove(at)).is_some()
    }

    /// Gives `arcs` to `group` and leaves the owner of every other point as it is.
    pub fn assign(&mut self, arcs: &Arcs, group: GroupId) {
        for range in arcs.ranges() {
            let before = range.start().wrapping_sub(1);
            self.insert(before, self.owner(before));
            self.insert(*range.end(), group);
            self.0.iter_mut().filter(|(point, _)| range.contains(point)).for_each(|node| node.1 = group);
        }
    }

    /// The points that `next` gives to another group, as `(from, to, arcs)`.
    pub fn changes_to(&self, next: &Ring) -> Vec<(GroupId, GroupId, Arcs)> {
        let mut changes = Vec::new();
        for from in self.groups() {
            let lost = self.arcs_of(from).without(&next.arcs_of(from));
            if lost.is_empty() {
                continue;
            }
            let shares = next.groups().into_iter().map(|to| (from, to, lost.intersection(&next.arcs_of(to))));
            changes.extend(shares.filter(|(_, _, arcs)| !arcs.is_empty()));
        }
        changes
    }

    fn search(&self, point: Point) -> Result<usize, usize> {
        self.0.binary_search_by_key(&point, |&(node, _)| node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_belongs_to_the_next_virtual_node_and_wraps() {
        let ring = Ring::try_from(vec![(10, 1), (20, 2)]).unwrap();
        assert_eq!([0, 10, 11, 20, 21, Point::MAX].map(|point| ring.owner(point)), [1, 1, 2, 2, 1, 1]);
        assert_eq!(ring.arcs_of(1), [0..=10, 21..=Point::MAX].into_iter().collect());
    }

    #[test]
    fn assigning_arcs_changes_no_other_point() {
        let before = Ring::try_from(vec![(10, 1), (20, 2)]).unwrap();
        let arcs: Arcs = [0..=3, 8..=15, 60_000..=Point::MAX].into_iter().collect();
        let mut after = before.clone();
        after.assign(&arcs, 3);
        for point in 0..=Point::MAX {
            assert_eq!(after.owner(point), if arcs.contains(point) { 3 } else { before.owner(point) });
        }
    }

    #[test]
    fn the_last_virtual_node_stays() {
        assert!(!Ring::of(1).remove(Point::MAX));
    }
}
