//! Choosing one group's voters.
//!
//! Each chosen voter is a unit of flow from a source, through its site and its host, to a sink. Taking the
//! best voter one at a time would not do, because nodes on one host may name different sites.

use crate::cycles::{Edge, negative_cycle};
use crate::layout::{Domain, Layout, Load};

/// A voter that could be chosen. Less is better in every field, and an earlier field outweighs the later
/// ones.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<V> {
    pub voter: V,
    /// Counts before the spread: none is chosen while one of a lower rank is left.
    pub rank: i32,
    /// Counts after the spread.
    pub reluctance: i32,
    pub load: Load,
    /// Whether it would need a copy of the data.
    pub is_new: bool,
}

impl<V> Candidate<V> {
    pub fn new(voter: V) -> Self {
        Self { voter, rank: 0, reluctance: 0, load: Load::default(), is_new: false }
    }
}

const SITE_LEVEL: usize = 1;
const HOST_LEVEL: usize = 2;

impl<V: Copy + Ord> Layout<V> {
    /// The best `size` of the candidates, or all if there are no more, with the most wanted first.
    pub fn choose(&self, size: usize, candidates: impl IntoIterator<Item = Candidate<V>>) -> Vec<V> {
        let priced = candidates.into_iter().map(|candidate| (self.cost(&candidate), candidate.voter));
        let mut priced: Vec<_> = priced.collect();
        priced.sort_unstable();
        let mut is_chosen: Vec<_> = (0..priced.len()).map(|at| at < size).collect();
        let source = self.site_count + self.host_count;
        let sink = source + 1;
        loop {
            let chosen = priced.iter().zip(&is_chosen).filter(|(_, is_chosen)| **is_chosen);
            let chosen: Vec<_> = chosen.map(|(&(_, voter), _)| voter).collect();
            let mut edges = Vec::new();
            for (at, &(cost, voter)) in priced.iter().enumerate() {
                let location = self.location(voter);
                let (site, host) = (location.site, self.site_count + location.host);
                let count = |domain| self.count_beside(voter, &chosen, domain) as i32;
                edges.extend(Edge::for_pairs(source, site, SITE_LEVEL, count(Domain::Site)));
                edges.push(match is_chosen[at] {
                    true => Edge { from: host, to: site, cost: cost.map(|level| -level), change: Some(at) },
                    false => Edge { from: site, to: host, cost, change: Some(at) },
                });
                edges.extend(Edge::for_pairs(host, sink, HOST_LEVEL, count(Domain::Host)));
            }
            let Some(toggled) = negative_cycle(sink + 1, edges.iter()) else { return chosen };
            toggled.into_iter().for_each(|at| is_chosen[at] = !is_chosen[at]);
        }
    }

    /// The levels of the site and of the host are left to the edges that count pairs.
    fn cost(&self, candidate: &Candidate<V>) -> [i32; 8] {
        let &Candidate { voter, rank, reluctance, load, is_new } = candidate;
        [rank, 0, 0, reluctance, load.voter, load.site, is_new.into(), self.location(voter).voter as i32]
    }
}
