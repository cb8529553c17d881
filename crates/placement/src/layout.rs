//! Where voters stand, and the measures of spread and load.

use std::collections::BTreeMap;

/// The site and the host of each voter. Its methods panic on a voter that it was not given.
pub struct Layout<V> {
    locations: BTreeMap<V, Location>,
    pub(crate) site_count: usize,
    pub(crate) host_count: usize,
}

/// Each number counts from 0.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    pub voter: usize,
    pub site: usize,
    pub host: usize,
}

/// What can fail as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Site,
    Host,
}

/// How many pairs of a group's voters share a site, and a host. Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spread {
    site_pairs: usize,
    host_pairs: usize,
}

/// How many replicas a voter holds, and its whole site.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub voter: i32,
    pub site: i32,
}

/// The load of every voter.
pub struct Loads<'a, V> {
    layout: &'a Layout<V>,
    by_voter: Vec<i32>,
    by_site: Vec<i32>,
}

impl<V: Copy + Ord> Layout<V> {
    /// Takes each voter with the names of its site and its host. Earlier voters win ties.
    pub fn new<Name: Ord>(voters: impl IntoIterator<Item = (V, Name, Name)>) -> Self {
        let (mut locations, mut sites, mut hosts) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let number = |names: &mut BTreeMap<Name, usize>, name| {
            let next = names.len();
            *names.entry(name).or_insert(next)
        };
        for (voter, site, host) in voters {
            let (site, host) = (number(&mut sites, site), number(&mut hosts, host));
            locations.insert(voter, Location { voter: locations.len(), site, host });
        }
        Self { locations, site_count: sites.len(), host_count: hosts.len() }
    }

    pub fn spread(&self, voters: &[V]) -> Spread {
        let pairs = |domain| {
            let with_earlier = |(at, &voter)| self.count_beside(voter, &voters[..at], domain);
            voters.iter().enumerate().map(with_earlier).sum()
        };
        Spread { site_pairs: pairs(Domain::Site), host_pairs: pairs(Domain::Host) }
    }

    /// `holders` names a voter once for each of its replicas.
    pub fn loads(&self, holders: impl IntoIterator<Item = V>) -> Loads<'_, V> {
        let (by_voter, by_site) = (vec![0; self.locations.len()], vec![0; self.site_count]);
        let mut loads = Loads { layout: self, by_voter, by_site };
        holders.into_iter().for_each(|voter| loads.add(voter, 1));
        loads
    }

    /// How many of `others` are in the site, or on the host, of `voter`.
    pub(crate) fn count_beside(&self, voter: V, others: &[V], domain: Domain) -> usize {
        let domain_of = |voter| match domain {
            Domain::Site => self.location(voter).site,
            Domain::Host => self.location(voter).host,
        };
        let own = domain_of(voter);
        others.iter().filter(|&&other| domain_of(other) == own).count()
    }

    pub(crate) fn location(&self, voter: V) -> Location {
        self.locations[&voter]
    }

    pub(crate) fn voters(&self) -> impl ExactSizeIterator<Item = V> {
        self.locations.keys().copied()
    }
}

impl<V: Copy + Ord> Loads<'_, V> {
    pub fn of(&self, voter: V) -> Load {
        let location = self.layout.location(voter);
        Load { voter: self.by_voter[location.voter], site: self.by_site[location.site] }
    }

    pub(crate) fn add(&mut self, voter: V, replicas: i32) {
        let location = self.layout.location(voter);
        self.by_voter[location.voter] += replicas;
        self.by_site[location.site] += replicas;
    }
}
