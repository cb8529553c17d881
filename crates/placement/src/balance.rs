//! Evening out the load of all groups.
//!
//! Each group first gets its best spread. Then replicas pass from voter to voter by swaps that keep it. They
//! pass along chains, because the fullest voter may hold nothing that the emptiest can take.

use std::collections::{BTreeMap, BTreeSet};

use crate::choose::Candidate;
use crate::cycles::{Edge, negative_cycle};
use crate::layout::{Domain, Layout, Loads};

#[derive(Clone, Debug)]
pub struct Group<V> {
    pub size: usize,
    /// Those that hold it now. A new group has none.
    pub voters: Vec<V>,
    /// The others that could. Without any, the group stays and only counts as load.
    pub spares: Vec<V>,
    /// A voter that leaves only for a better spread.
    pub pinned: Option<V>,
}

impl<V: Copy + Ord> Group<V> {
    pub fn candidates(&self) -> impl Iterator<Item = Candidate<V>> {
        self.voters.iter().chain(&self.spares).map(|&voter| Candidate {
            reluctance: (self.pinned != Some(voter)).into(),
            is_new: !self.voters.contains(&voter),
            ..Candidate::new(voter)
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Swap<V> {
    group: usize,
    leaver: V,
    joiner: V,
}

/// Its levels are the load of voters, the load of sites, and the number of copies to make.
type BalanceEdge<V> = Edge<3, Swap<V>>;

const VOTER_LEVEL: usize = 0;
const SITE_LEVEL: usize = 1;

impl<V: Copy + Ord> Layout<V> {
    /// The voters that each group should have: with the best spread, then with the most even load on voters,
    /// then on sites, then with the fewest copies to make.
    ///
    /// Where a host is in several sites, the spread is still the best, but the rest may fall short of it.
    pub fn balance(&self, groups: &[Group<V>]) -> Vec<Vec<V>> {
        let mut placed: Vec<_> = groups.iter().map(|group| group.voters.clone()).collect();
        loop {
            let before = placed.clone();
            self.choose_in_turn(groups, &mut placed);
            self.swap_along_chains(groups, &mut placed);
            if placed == before {
                return placed;
            }
        }
    }

    fn choose_in_turn(&self, groups: &[Group<V>], placed: &mut [Vec<V>]) {
        let mut loads = self.loads(placed.iter().flatten().copied());
        for (group, chosen) in groups.iter().zip(placed) {
            chosen.iter().for_each(|&voter| loads.add(voter, -1));
            let loaded = |candidate: Candidate<V>| Candidate { load: loads.of(candidate.voter), ..candidate };
            *chosen = self.choose(group.size, group.candidates().map(loaded));
            chosen.iter().for_each(|&voter| loads.add(voter, 1));
        }
    }

    fn swap_along_chains(&self, groups: &[Group<V>], placed: &mut [Vec<V>]) {
        let mut swaps: Vec<Vec<_>> = groups.iter().map(|_| Vec::new()).collect();
        let mut outdated: BTreeSet<_> = (0..groups.len()).collect();
        loop {
            for at in std::mem::take(&mut outdated) {
                swaps[at] = self.swaps(at, &groups[at], &placed[at]);
            }
            let Some(changed) = self.improvement(placed, &mut swaps, &mut outdated) else { return };
            for (at, voters) in changed {
                placed[at] = voters;
                outdated.insert(at);
            }
        }
    }

    /// The swaps that keep the spread of `chosen`.
    fn swaps(&self, at: usize, group: &Group<V>, chosen: &[V]) -> Vec<BalanceEdge<V>> {
        let mut edges = Vec::new();
        for &leaver in chosen.iter().filter(|&&voter| group.pinned != Some(voter)) {
            let others: Vec<_> = chosen.iter().copied().filter(|&other| other != leaver).collect();
            let pairs =
                |voter| [Domain::Site, Domain::Host].map(|domain| self.count_beside(voter, &others, domain));
            let (leaver_pairs, was_new) = (pairs(leaver), !group.voters.contains(&leaver));
            for Candidate { voter: joiner, is_new, .. } in group.candidates() {
                if !chosen.contains(&joiner) && pairs(joiner) == leaver_pairs {
                    edges.push(Edge {
                        from: self.location(leaver).voter,
                        to: self.location(joiner).voter,
                        cost: [0, 0, i32::from(is_new) - i32::from(was_new)],
                        change: Some(Swap { group: at, leaver, joiner }),
                    });
                }
            }
        }
        edges
    }

    /// New voters for some groups, which are better taken together.
    ///
    /// Two swaps in one group may each keep its spread, and spoil it together. One of them is then taken out
    /// of `swaps` for this search, and its group is noted as `outdated`.
    fn improvement(
        &self,
        placed: &[Vec<V>],
        swaps: &mut [Vec<BalanceEdge<V>>],
        outdated: &mut BTreeSet<usize>,
    ) -> Option<BTreeMap<usize, Vec<V>>> {
        let sink = self.voters().len() + self.site_count;
        let load_edges = self.load_edges(&self.loads(placed.iter().flatten().copied()), sink);
        loop {
            let cycle = negative_cycle(sink + 1, swaps.iter().flatten().chain(&load_edges))?;
            let mut changed = BTreeMap::new();
            for swap in &cycle {
                let voters = changed.entry(swap.group).or_insert_with(|| placed[swap.group].clone());
                voters.retain(|&voter| voter != swap.leaver);
                voters.push(swap.joiner);
            }
            let spoils =
                |swap: &&Swap<V>| self.spread(&changed[&swap.group]) != self.spread(&placed[swap.group]);
            let Some(&spoiler) = cycle.iter().find(spoils) else { return Some(changed) };
            swaps[spoiler.group].retain(|edge| edge.change != Some(spoiler));
            outdated.insert(spoiler.group);
        }
    }

    /// Each replica flows from its voter through that voter's site to the sink.
    fn load_edges(&self, loads: &Loads<V>, sink: usize) -> Vec<BalanceEdge<V>> {
        let edges = self.voters().flat_map(|voter| {
            let (location, load) = (self.location(voter), loads.of(voter));
            let site = self.voters().len() + location.site;
            Edge::for_pairs(location.voter, site, VOTER_LEVEL, load.voter)
                .chain(Edge::for_pairs(site, sink, SITE_LEVEL, load.site))
        });
        edges.collect()
    }
}
