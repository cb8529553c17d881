//! Elections: quick when they are needed, and absent when they are not.

use ringleader_sim::{Crash, World};

use crate::*;

/// A client of a follower waits less than `limit_ms` after `fault` hits the leader, and sees no error.
fn check_failover(limit_ms: u64, fault: fn(&mut World, MachineId)) {
    for voters in [3, 5] {
        check_with(
            Tuning::default(),
            0..50,
            Shape { voters, routers: 0, observers: 0, groups: 1, replicas: voters },
            async move |sim| {
                let leader = sim.leader(1).await;
                let mut client = sim.connect((leader + 1) % voters);
                sim.sleep_between_ms(0..=2_000).await;
                assert_eq!(client.call("INCR count").await, Value::Integer(1));
                let started_ms = sim.now_ms();
                fault(&mut sim.world(), leader);
                for count in 2..10 {
                    assert_eq!(client.call("INCR count").await, Value::Integer(count));
                }
                let waited_ms = sim.now_ms() - started_ms;
                assert!(waited_ms < limit_ms, "{voters} voters took {waited_ms} ms");
            },
        );
    }
}

async fn term(sim: &Sim) -> u64 {
    sim.until_settled().await.groups[0].term
}

#[test]
fn failover_after_a_closed_link_takes_under_100_ms() {
    check_failover(100, |world, leader| world.crash(leader, Crash::Kill));
}

#[test]
fn failover_after_a_pause_takes_under_600_ms() {
    check_failover(600, |world, leader| world.set_paused(leader, true));
}

#[test]
fn a_stop_hands_over_in_under_100_ms() {
    check_failover(100, World::stop);
}

#[test]
fn a_split_vote_is_tried_again_without_a_timeout() {
    // Uneven links let two of the four survivors pass the pre-vote together.
    let tuning = Tuning { latency_us: 100..=3_000, ..Tuning::default() };
    check_with(
        tuning,
        0..300,
        Shape { voters: 5, routers: 0, observers: 0, groups: 1, replicas: 5 },
        async |sim| {
            let (leader, started_ms) = (sim.leader(1).await, sim.now_ms());
            sim.world().crash(leader, Crash::Kill);
            assert_eq!(sim.call((leader + 1) % 5, "SET key value").await, ok());
            assert!(sim.now_ms() - started_ms < 100, "it took {} ms", sim.now_ms() - started_ms);
        },
    );
}

#[test]
fn a_follower_that_loses_its_leader_forces_no_election() {
    check(TRIO, async |sim| {
        let ((leader, [follower, _]), before) = (roles(sim).await, term(sim).await);
        sim.world().reset_link(leader, follower, 0, 0);
        sim.sleep_ms(500).await;
        sim.world().partition(&[follower]);
        sim.sleep_ms(3_000).await;
        sim.world().heal_network();
        sim.sleep_ms(1_000).await;
        assert_eq!(term(sim).await, before);
    });
}

#[test]
fn heartbeats_do_not_queue_behind_data() {
    check(TRIO, async |sim| {
        let ((leader, followers), before) = (roles(sim).await, term(sim).await);
        followers.into_iter().for_each(|follower| sim.world().congest(leader, follower));
        let mut client = sim.connect(leader);
        client.send(&["SET key value"]);
        sim.sleep_ms(4_000).await;
        sim.world().heal_network();
        assert_eq!(client.receive().await, Some(ok()));
        assert_eq!(term(sim).await, before);
    });
}

#[test]
fn an_idle_cluster_sends_nothing_on_its_data_links() {
    check(Shape { groups: 4, ..TRIO }, async |sim| {
        fill(sim, ROUTER, 100, 500).await;
        sim.sleep_ms(5_000).await;
        let before = sim.world().messages_sent();
        sim.sleep_ms(30_000).await;
        assert_eq!(sim.world().messages_sent(), before);
    });
}

#[test]
fn an_idle_group_hands_over_to_a_follower_on_a_new_link() {
    check(TRIO, async |sim| {
        let (leader, [follower, _]) = roles(sim).await;
        sim.world().reset_link(leader, follower, 0, 0);
        sim.sleep_ms(500).await;
        set_leader(sim, 1, follower).await;
        assert_eq!(sim.leader(1).await, follower);
    });
}

#[test]
fn leaders_spread_over_the_nodes_again() {
    check(Shape { groups: 3, ..TRIO }, async |sim| {
        sim.world().crash(0, Crash::Kill);
        sim.until_settled().await;
        sim.world().start(0);
        sim.sleep_ms(5_000).await;
        let mut leaders = [sim.leader(1).await, sim.leader(2).await, sim.leader(3).await];
        leaders.sort_unstable();
        assert_eq!(leaders, [0, 1, 2]);
    });
}
