//! Seeded small cases, each against the best that trying everything finds.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::*;

/// The site and the host of each voter.
#[derive(Debug)]
struct Places(Vec<(usize, usize)>);

impl Places {
    fn random(rng: &mut Rng, voters: usize, hosts_span_sites: bool) -> Self {
        let (sites, hosts) = (rng.usize(1..=4), rng.usize(1..=4));
        let place = |_| {
            let (site, host) = (rng.usize(..sites), rng.usize(..hosts));
            (site, if hosts_span_sites { host } else { site * hosts + host })
        };
        Self((0..voters).map(place).collect())
    }

    fn layout(&self) -> Layout<usize> {
        Layout::new(self.0.iter().enumerate().map(|(voter, &(site, host))| (voter, site, host)))
    }

    /// The counts by site and by host, each with the greatest first. Less is better.
    fn crowding(&self, voters: &[usize]) -> [Vec<usize>; 2] {
        [
            counts(voters.iter().map(|&voter| self.0[voter].0)),
            counts(voters.iter().map(|&voter| self.0[voter].1)),
        ]
    }

    /// Every choice for the group that has the best spread, and that keeps the pinned voter if any such does.
    fn best_choices(&self, group: &Group<usize>) -> Vec<Vec<usize>> {
        let all = subsets(&[&group.voters[..], &group.spares].concat(), group.size);
        let merit = |set: &Vec<_>| (self.crowding(set), group.pinned.is_some_and(|pin| !set.contains(&pin)));
        let best = all.iter().map(merit).min().unwrap();
        all.into_iter().filter(|set| merit(set) == best).collect()
    }

    /// The loads of voters and of sites, and the copies to make. Less is better.
    fn burden(&self, groups: &[Group<usize>], placed: &[Vec<usize>]) -> (Vec<usize>, Vec<usize>, usize) {
        let holders = placed.concat();
        let copies = |(group, set): (&Group<usize>, &Vec<usize>)| {
            set.iter().filter(|v| !group.voters.contains(v)).count()
        };
        let [by_site, _] = self.crowding(&holders);
        (counts(holders), by_site, groups.iter().zip(placed).map(copies).sum())
    }
}

fn counts(items: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_insert(0) += 1);
    let mut counts: Vec<_> = counts.into_values().collect();
    counts.sort_unstable_by(|a, b| b.cmp(a));
    counts
}

fn subsets(items: &[usize], size: usize) -> Vec<Vec<usize>> {
    let masks = (0..1_u32 << items.len()).filter(|mask| mask.count_ones() as usize == size);
    masks
        .map(|mask| (0..items.len()).filter(|at| mask >> at & 1 == 1).map(|at| items[at]).collect())
        .collect()
}

fn sorted(voters: &[usize]) -> Vec<usize> {
    let mut voters = voters.to_vec();
    voters.sort_unstable();
    voters
}

fn random_group(rng: &mut Rng, voter_count: usize) -> Group<usize> {
    let size =
        rng.choice([1, 3, 3, 3, 5].into_iter().filter(|&size| size <= voter_count).collect::<Vec<_>>());
    let mut voters: Vec<_> = (0..voter_count).collect();
    rng.shuffle(&mut voters);
    let mut spares = voters.split_off(size.unwrap());
    spares.retain(|_| rng.u8(..8) > 0);
    voters.sort_unstable();
    Group {
        size: voters.len(),
        pinned: rng.choice(&voters).copied().filter(|_| rng.u8(..4) == 0),
        voters,
        spares,
    }
}

/// The groups once they are where `placed` says.
fn moved(groups: &[Group<usize>], placed: &[Vec<usize>]) -> Vec<Group<usize>> {
    let move_one = |(group, voters): (&Group<usize>, &Vec<usize>)| Group {
        voters: voters.clone(),
        spares: group.candidates().map(|candidate| candidate.voter).filter(|v| !voters.contains(v)).collect(),
        pinned: group.pinned.filter(|pinned| voters.contains(pinned)),
        size: group.size,
    };
    groups.iter().zip(placed).map(move_one).collect()
}

#[test]
fn the_choice_is_the_best_by_rank_then_sites_then_hosts_then_the_rest() {
    for seed in 0..2_000 {
        let rng = &mut Rng::with_seed(seed);
        let count = rng.usize(1..=9);
        let (places, size) = (Places::random(rng, count, seed % 2 == 0), rng.usize(1..=count));
        let draw = |voter| Candidate {
            voter,
            rank: rng.i32(0..8) / 6,
            reluctance: rng.i32(0..4) / 3,
            load: Load { voter: rng.i32(0..3), site: rng.i32(0..3) },
            is_new: rng.bool(),
        };
        let candidates: Vec<_> = (0..count).map(draw).collect();
        let merit = |set: &Vec<usize>| {
            let sum =
                |field: fn(&Candidate<usize>) -> i32| set.iter().map(|&v| field(&candidates[v])).sum::<i32>();
            let rest = [
                sum(|c| c.reluctance),
                sum(|c| c.load.voter),
                sum(|c| c.load.site),
                sum(|c| c.is_new.into()),
            ];
            (set.len(), sum(|c| c.rank), places.crowding(set), rest)
        };
        let best = subsets(&Vec::from_iter(0..count), size).iter().map(merit).min().unwrap();
        assert_eq!(merit(&places.layout().choose(size, candidates.clone())), best, "seed {seed}");
    }
}

#[test]
fn a_balance_is_the_most_even_and_makes_the_fewest_copies() {
    for seed in 0..1_500 {
        let rng = &mut Rng::with_seed(seed);
        let count = rng.usize(3..=7);
        let places = Places::random(rng, count, false);
        let groups: Vec<_> = (0..rng.usize(1..=3)).map(|_| random_group(rng, count)).collect();
        let placed = places.layout().balance(&groups);
        let mut all = vec![Vec::new()];
        for group in &groups {
            let choices = places.best_choices(group);
            let extend = |earlier: &Vec<_>| {
                Vec::from_iter(choices.iter().map(|set| [&earlier[..], std::slice::from_ref(set)].concat()))
            };
            all = all.iter().flat_map(extend).collect();
        }
        let best = all.iter().map(|placed| places.burden(&groups, placed)).min().unwrap();
        assert_eq!(places.burden(&groups, &placed), best, "seed {seed}");
    }
}

#[test]
fn a_balance_leaves_the_best_spreads_and_nothing_more_to_do() {
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let count = rng.usize(3..=9);
        let places = Places::random(rng, count, seed % 2 == 0);
        let groups: Vec<_> = (0..rng.usize(1..=12)).map(|_| random_group(rng, count)).collect();
        let layout = places.layout();
        let placed = layout.balance(&groups);
        let after = moved(&groups, &placed);
        for ((group, after), again) in groups.iter().zip(&after).zip(layout.balance(&after)) {
            let is_placed = |set: &Vec<_>| sorted(set) == sorted(&after.voters);
            assert!(places.best_choices(group).iter().any(is_placed), "seed {seed}");
            assert_eq!(layout.exposure(&after.voters, &after.spares), None, "seed {seed}");
            assert!(is_placed(&again), "seed {seed}");
        }
    }
}

#[test]
fn an_exposure_is_a_majority_in_one_place_that_the_best_choice_thins_out() {
    let mut found = BTreeMap::new();
    for seed in 0..2_000 {
        let rng = &mut Rng::with_seed(seed);
        let count = rng.usize(1..=8);
        let (places, group) = (Places::random(rng, count, seed % 2 == 0), random_group(rng, count));
        let (now, best) = (places.crowding(&group.voters), places.crowding(&places.best_choices(&group)[0]));
        let expected = (0..2).find(|&level| now[level][0] > group.size / 2 && best[level][0] < now[level][0]);
        let exposure = places.layout().exposure(&group.voters, &group.spares);
        assert_eq!(
            exposure.map(|exposure| (exposure.domain, exposure.count)),
            expected.map(|level| ([Domain::Site, Domain::Host][level], now[level][0])),
            "seed {seed}"
        );
        *found.entry(expected).or_insert(0) += 1;
    }
    assert!(found.len() == 3 && found.values().all(|&cases| cases > 20), "{found:?}");
}

#[test]
fn the_most_groups_spread_from_three_voters_over_many() {
    let places = Places((0..48).map(|voter| (voter % 3, voter)).collect());
    let group = Group { size: 3, voters: vec![0, 1, 2], spares: (3..48).collect(), pinned: None };
    let groups = vec![group; 256];
    let burden = places.burden(&groups, &places.layout().balance(&groups));
    assert_eq!(burden, (vec![16; 48], vec![256; 3], 45 * 16));
}
