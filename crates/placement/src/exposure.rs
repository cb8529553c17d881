//! Finding a site or a host that holds too much of a group.

use std::cell::LazyCell;

use crate::choose::Candidate;
use crate::layout::{Domain, Layout};

/// A site or host without which a group has no majority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exposure<V> {
    pub domain: Domain,
    /// One of the voters there.
    pub voter: V,
    /// How many of the group's voters are there.
    pub count: usize,
}

impl<V: Copy + Ord> Layout<V> {
    /// `None` if no site or host can stop the group, or if the best choice with `spares` has as many voters
    /// in one.
    pub fn exposure(&self, voters: &[V], spares: &[V]) -> Option<Exposure<V>> {
        let candidates = voters.iter().chain(spares).copied().map(Candidate::new);
        let best = LazyCell::new(|| self.choose(voters.len(), candidates));
        [Domain::Site, Domain::Host].into_iter().find_map(|domain| {
            let fullest = self.fullest(voters, domain)?;
            let takes_majority = 2 * fullest.count >= voters.len();
            (takes_majority && self.fullest(&best, domain)?.count < fullest.count).then_some(fullest)
        })
    }

    fn fullest(&self, voters: &[V], domain: Domain) -> Option<Exposure<V>> {
        let around = |&voter| Exposure { domain, voter, count: self.count_beside(voter, voters, domain) };
        voters.iter().map(around).max_by_key(|exposure| exposure.count)
    }
}
