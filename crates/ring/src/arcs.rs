//! Sets of points.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::Point;

/// A set of points, as sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arcs(Vec<(Point, Point)>);

impl Arcs {
    pub fn whole_ring() -> &'static Self {
        static WHOLE: LazyLock<Arcs> = LazyLock::new(|| Arcs(vec![(0, Point::MAX)]));
        &WHOLE
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn point_count(&self) -> usize {
        self.ranges().map(|range| range.len()).sum()
    }

    pub fn contains(&self, point: Point) -> bool {
        self.first_from(point) == Some(point)
    }

    pub fn overlaps(&self, points: RangeInclusive<Point>) -> bool {
        self.first_from(*points.start()).is_some_and(|first| first <= *points.end())
    }

    pub fn contains_all(&self, points: RangeInclusive<Point>) -> bool {
        let at = self.0.partition_point(|(_, last)| last < points.end());
        self.0.get(at).is_some_and(|(first, _)| first <= points.start())
    }

    /// The lowest point of the set that is not below `point`.
    pub fn first_from(&self, point: Point) -> Option<Point> {
        let at = self.0.partition_point(|&(_, last)| last < point);
        self.0.get(at).map(|&(first, _)| first.max(point))
    }

    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = RangeInclusive<Point>> + '_ {
        self.0.iter().map(|&(first, last)| first..=last)
    }

    pub fn union(&self, other: &Self) -> Self {
        self.ranges().chain(other.ranges()).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        self.complement().union(other).complement()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.without(&other.complement())
    }

    fn complement(&self) -> Self {
        let mut gaps = Vec::new();
        let mut next = Some(0);
        for &(first, last) in &self.0 {
            gaps.extend(next.filter(|&start| start < first).map(|start| (start, first - 1)));
            next = last.checked_add(1);
        }
        gaps.extend(next.map(|start| (start, Point::MAX)));
        Self(gaps)
    }
}

impl FromIterator<RangeInclusive<Point>> for Arcs {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<Point>>>(ranges: I) -> Self {
        let mut sorted: Vec<_> =
            ranges.into_iter().filter(|range| !range.is_empty()).map(RangeInclusive::into_inner).collect();
        sorted.sort_unstable();
        let mut merged: Vec<(Point, Point)> = Vec::with_capacity(sorted.len());
        for (first, last) in sorted {
            match merged.last_mut() {
                Some((_, end)) if first <= end.saturating_add(1) => *end = last.max(*end),
                _ => merged.push((first, last)),
            }
        }
        Self(merged)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn point() -> impl Strategy<Value = Point> {
        prop_oneof![0..20u16, Point::MAX - 20..=Point::MAX]
    }

    fn arcs() -> impl Strategy<Value = Arcs> {
        prop::collection::vec((point(), point()), 0..4)
            .prop_map(|ends| ends.into_iter().map(|(first, last)| first..=last).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn set_operations_agree_with_membership(a in arcs(), b in arcs(), point in point()) {
            let (in_a, in_b) = (a.contains(point), b.contains(point));
            prop_assert_eq!(a.union(&b).contains(point), in_a || in_b);
            prop_assert_eq!(a.without(&b).contains(point), in_a && !in_b);
            prop_assert_eq!(a.intersection(&b).contains(point), in_a && in_b);
            prop_assert_eq!(a.without(&b).union(&a.intersection(&b)), a);
        }
    }
}
