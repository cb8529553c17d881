//! Voters spread over sites and hosts, and `rebalance`.

use std::collections::{BTreeMap, BTreeSet};

use protocol::{GroupStatus, Refusal, Role, Status};
use ringleader_sim::Crash;

use crate::*;

type Locations = &'static [(&'static str, &'static str)];

const THREE_SITES: Locations =
    &[("a", "h0"), ("a", "h1"), ("b", "h2"), ("b", "h3"), ("c", "h4"), ("c", "h5")];
const SIX: Shape = Shape { voters: 6, routers: 0, groups: 2, ..TRIO };
/// The first half of `THREE_SITES`, which can only be a, a, b.
const FIRST_THREE: Shape = Shape { voters: 3, groups: 4, ..SIX };
const REPLACE_AFTER_MS: u64 = 30_000;

fn check_at(locations: Locations, shape: Shape, script: impl AsyncFn(&Sim) + Copy + 'static) {
    let tuning =
        Tuning { locations: locations.to_vec(), replace_after_ms: REPLACE_AFTER_MS, ..Tuning::default() };
    check_with(tuning, 0..2, shape, script);
}

/// The control group first.
fn groups(status: &Status) -> impl Iterator<Item = &GroupStatus> {
    status.control.iter().chain(&status.groups)
}

/// Each group's sites, such as "aab".
fn sites(status: &Status) -> Vec<String> {
    let of_group = |group: &GroupStatus| {
        let voters = status.nodes.iter().filter(|node| group.voters.contains(&node.name));
        let mut sites: Vec<_> = voters.map(|node| node.site.as_str()).collect();
        sites.sort_unstable();
        sites.concat()
    };
    groups(status).map(of_group).collect()
}

/// How often each name occurs, in rising order.
fn counts<'a>(names: impl Iterator<Item = &'a String>) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_insert(0) += 1);
    let mut counts: Vec<_> = counts.into_values().collect();
    counts.sort_unstable();
    counts
}

async fn add_voters(sim: &Sim, count: usize) -> Status {
    for _ in 0..count {
        sim.world().add_machine(Role::Voter, [0]);
    }
    sim.sleep_ms(1_000).await;
    sim.until_settled().await
}

async fn rebalance(sim: &Sim) -> Status {
    carry_out(sim, Change::Rebalance).await;
    sim.until_settled().await
}

async fn settled_after_ms(sim: &Sim, duration_ms: u64) -> Status {
    sim.sleep_ms(duration_ms).await;
    sim.until_settled().await
}

#[test]
fn a_new_cluster_survives_the_loss_of_any_site() {
    check_at(THREE_SITES, SIX, async |sim| {
        assert_eq!(sites(&sim.until_settled().await), ["abc"; 3]);
        assert!(sim.rebalance_plan(0).await.unwrap().moves.is_empty());
        for site in [[0, 1], [2, 3], [4, 5]] {
            site.into_iter().for_each(|id| sim.world().crash(id, Crash::PowerLoss));
            for group in [1, 2] {
                assert_eq!(sim.call((site[1] + 1) % 6, &format!("SET {} v", key_in(group, 2))).await, ok());
            }
            sim.until_settled().await;
            site.into_iter().for_each(|id| sim.world().start(id));
            settled_after_ms(sim, 1_000).await;
        }
    });
}

#[test]
fn five_replicas_spread_over_unequal_sites_and_then_over_hosts() {
    let locations = &[("a", "x"), ("a", "x"), ("a", "x"), ("a", "y"), ("b", "z"), ("b", "z"), ("c", "w")];
    check_at(locations, Shape { voters: 7, replicas: 5, ..SIX }, async |sim| {
        carry_out(sim, Change::AddGroup { nodes: None, points: None }).await;
        let status = sim.until_settled().await;
        assert_eq!(sites(&status), ["aabbc"; 4]);
        assert!(groups(&status).all(|group| group.voters.contains(&name_of(3))));
        assert_eq!(counts(status.groups.iter().flat_map(|group| &group.voters)), [1, 1, 1, 3, 3, 3, 3]);
    });
}

#[test]
fn a_node_that_is_removed_or_stays_dead_is_replaced_within_its_site() {
    let locations = &[("a", "h0"), ("b", "h1"), ("c", "h2"), ("a", "h3"), ("b", "h4"), ("c", "h5")];
    check_at(locations, FIRST_THREE, async |sim| {
        add_voters(sim, 3).await;
        carry_out(sim, Change::RemoveNode { node: name_of(2) }).await;
        sim.world().crash(1, Crash::PowerLoss);
        let status = settled_after_ms(sim, REPLACE_AFTER_MS + 1_000).await;
        assert!(groups(&status).all(|group| group.voters == names(&[0, 4, 5])), "{status:?}");
    });
}

#[test]
fn the_only_spare_is_taken_and_status_warns_once_the_site_is_back() {
    check_at(
        &[("a", "h0"), ("a", "h1"), ("b", "h2"), ("c", "h3")],
        Shape { voters: 4, ..SIX },
        async |sim| {
            sim.world().crash(3, Crash::PowerLoss);
            let status = settled_after_ms(sim, REPLACE_AFTER_MS + 1_000).await;
            assert_eq!((sites(&status), status.warnings.len()), (vec!["aab".into(); 3], 0));
            sim.world().start(3);
            assert_eq!(settled_after_ms(sim, 1_000).await.warnings.len(), 3);
            assert_eq!(sites(&rebalance(sim).await), ["abc"; 3]);
        },
    );
}

#[test]
fn a_wiped_node_gets_its_places_back_unless_it_returns_to_a_crowded_site() {
    check_at(THREE_SITES, Shape { groups: 1, ..SIX }, async |sim| {
        for (site, voters) in [("c", [0, 2, 4]), ("a", [0, 2, 5])] {
            sim.world().wipe(4);
            sim.world().tuning.locations[4].0 = site;
            sim.world().start(4);
            let status = settled_after_ms(sim, 2_000).await;
            assert!(groups(&status).all(|group| group.voters == names(&voters)), "{status:?}");
        }
    });
}

#[test]
fn after_a_recovery_the_places_of_lost_nodes_stay_in_their_sites() {
    check_at(THREE_SITES, Shape { groups: 1, ..SIX }, async |sim| {
        sim.recover_from(&[2, 4]).await;
        assert_eq!(sites(&settled_after_ms(sim, 1_000).await), ["abc"; 2]);
    });
}

#[test]
fn the_control_group_grows_into_other_sites() {
    check_at(THREE_SITES, Shape { voters: 1, groups: 1, replicas: 1, ..SIX }, async |sim| {
        // It changes nothing while its log stalls, so it finds the newcomers all at once.
        sim.world().set_log_stalled(0, true);
        for _ in 0..5 {
            sim.world().add_machine(Role::Voter, [0]);
        }
        sim.sleep_ms(500).await;
        sim.world().set_log_stalled(0, false);
        assert_eq!(sites(&settled_after_ms(sim, 1_000).await), ["abc", "a"]);
    });
}

#[test]
fn status_warns_only_of_what_could_be_better() {
    check_at(THREE_SITES, Shape { groups: 1, ..FIRST_THREE }, async |sim| {
        assert_eq!(add_voters(sim, 1).await.warnings, [""; 0]);
        let warnings = add_voters(sim, 1).await.warnings;
        let rest = "which has 2 of its 3 voters there. Run `ringleader rebalance` to spread them.";
        let expected = |group| format!("The loss of site a would stop {group}, {rest}");
        assert_eq!(warnings, ["the control group", "group 1"].map(expected));
        assert_eq!(rebalance(sim).await.warnings, [""; 0]);
        carry_out(sim, Change::SetVoters { group: 1, nodes: names(&[0, 1, 4]) }).await;
        let status = sim.until_settled().await;
        assert_eq!(status.warnings, [expected("group 1")]);
        assert_eq!(Vec::from_iter(groups(&status).map(|group| group.poorly_spread)), [false, true]);
    });
}

#[test]
fn a_node_that_restarts_on_another_voters_host_is_warned_of() {
    let locations = &[("a", "h0"), ("a", "h1"), ("a", "h2"), ("a", "h3")];
    check_at(locations, Shape { voters: 4, groups: 1, ..SIX }, async |sim| {
        sim.world().crash(2, Crash::Kill);
        sim.world().tuning.locations[2].1 = "h1";
        sim.world().start(2);
        let warnings = settled_after_ms(sim, 1_000).await.warnings;
        assert!(warnings.len() == 2 && warnings.iter().all(|text| text.contains("host h1")), "{warnings:?}");
        assert_eq!(rebalance(sim).await.warnings, [""; 0]);
    });
}

#[test]
fn a_rebalance_does_what_it_says_one_group_at_a_time_and_only_once() {
    check_at(THREE_SITES, Shape { groups: 6, ..FIRST_THREE }, async |sim| {
        fill(sim, 0, 100, 1_000).await;
        let before = add_voters(sim, 3).await;
        let plan = sim.rebalance_plan(0).await.unwrap();
        let copies = plan.moves.iter().filter(|planned| planned.group > 0).flat_map(|planned| &planned.to);
        assert_eq!(counts(copies), [3, 3, 3]);
        let accepted = sim.change(0, Change::Rebalance).await.unwrap();
        assert_eq!(sim.change(1, Change::Rebalance).await, Ok(accepted));
        let by_hand = sim.change(0, Change::SetVoters { group: 1, nodes: names(&[0, 1, 2]) }).await;
        assert!(matches!(by_hand, Err(Refusal::NotYet(_))), "{by_hand:?}");
        let mut status = sim.status(0).await.unwrap();
        while !status.has_finished(&accepted) {
            assert!(status.work.iter().filter(|work| work.description.contains("settling")).count() <= 1);
            sim.sleep_ms(10).await;
            status = sim.status(0).await.unwrap();
        }

        assert_eq!(sites(&status), ["abc"; 7]);
        assert_eq!(counts(status.groups.iter().flat_map(|group| &group.voters)), [3; 6]);
        assert_eq!(counts(status.groups.iter().flat_map(|group| &group.leader)), [1; 6]);
        for (old, new) in groups(&before).zip(groups(&status)) {
            let planned = plan.moves.iter().find(|planned| planned.group == old.id).unwrap();
            let staying = old.voters.iter().filter(|name| !planned.from.contains(name));
            assert_eq!(BTreeSet::from_iter(staying.chain(&planned.to)), BTreeSet::from_iter(&new.voters));
        }
        assert_eq!(rebalance(sim).await.version, status.version);
        assert_eq!(words(&sim.call(5, "DBSIZE").await), "100");
        sim.check_at_rest().await;
    });
}

#[test]
fn a_rebalance_leaves_a_chosen_leader_in_place() {
    check_at(THREE_SITES, FIRST_THREE, async |sim| {
        for group in 1..=4 {
            set_leader(sim, group, 1).await;
        }
        add_voters(sim, 3).await;
        let status = rebalance(sim).await;
        assert_eq!(sites(&status), ["abc"; 5]);
        assert!(status.groups.iter().all(|group| group.leader == Some(name_of(1))), "{status:?}");
    });
}

#[test]
fn leaders_even_out_over_sites_too() {
    check_at(THREE_SITES, Shape { groups: 3, ..SIX }, async |sim| {
        sim.world().crash(4, Crash::Kill);
        sim.world().crash(5, Crash::Kill);
        sim.until_settled().await;
        sim.world().start(4);
        sim.world().start(5);
        let status = settled_after_ms(sim, 3_000).await;
        let leads = |name: &String| status.groups.iter().any(|group| group.leader.as_ref() == Some(name));
        assert_eq!(
            counts(status.nodes.iter().filter(|node| leads(&node.name)).map(|node| &node.site)),
            [1; 3]
        );
    });
}

#[test]
fn a_rebalance_outlives_a_restart_of_any_node() {
    for victim in 0..6 {
        let tuning = Tuning { locations: THREE_SITES.to_vec(), ..Tuning::default() };
        simulate(victim as u64, tuning, async move |sim| {
            sim.found(FIRST_THREE).await;
            add_voters(&sim, 3).await;
            sim.sleep_ms(2_000).await;
            sim.change(0, Change::Rebalance).await.unwrap();
            sim.sleep_between_ms(0..=600).await;
            sim.world().crash(victim, Crash::PowerLoss);
            sim.sleep_ms(3_000).await;
            sim.world().start(victim);
            let status = settled_after_ms(&sim, 1_000).await;
            assert_eq!(sites(&status), ["abc"; 5]);
            assert_eq!(counts(status.groups.iter().flat_map(|group| &group.voters)), [2; 6]);
        });
    }
}

#[test]
fn a_rebalance_goes_on_without_a_newcomer_that_dies_or_fills_up() {
    for dies in [true, false] {
        check_at(THREE_SITES, FIRST_THREE, async move |sim| {
            add_voters(sim, 3).await;
            // So it catches up with nothing.
            (0..4).for_each(|peer| sim.world().congest(peer, 4));
            let accepted = sim.change(0, Change::Rebalance).await.unwrap();
            let is_joining = |status: Status| groups(&status).any(|group| group.voters.contains(&name_of(4)));
            while !is_joining(sim.status(0).await.unwrap()) {
                sim.sleep_ms(10).await;
            }
            match dies {
                true => sim.world().crash(4, Crash::PowerLoss),
                false => sim.world().set_disk_full(4, true),
            }
            sim.sleep_ms(REPLACE_AFTER_MS - 10_000).await;
            let status = sim.status(0).await.unwrap();
            assert!(status.has_finished(&accepted), "{status:?}");
            assert_eq!(sites(&status), ["abc"; 5]);
            assert!(!is_joining(status));
            assert_eq!(sim.rebalance_plan(0).await.unwrap().left_out, names(&[4]));
        });
    }
}

#[test]
fn of_two_voters_in_one_site_a_rebalance_keeps_the_one_that_is_up() {
    check_at(THREE_SITES, FIRST_THREE, async |sim| {
        add_voters(sim, 2).await;
        sim.world().crash(1, Crash::Kill);
        sim.until_settled().await;
        let status = rebalance(sim).await;
        assert_eq!(sites(&status), ["abc"; 5]);
        assert!(groups(&status).all(|group| group.voters.contains(&name_of(0))), "{status:?}");
    });
}
