//! A node is ready while it can serve as much as any other.

use protocol::Unready;
use ringleader_sim::Crash;

use crate::*;

const WITH_OBSERVER: Shape = Shape { observers: 1, ..TRIO };

/// The running machines that are not ready.
fn unready(sim: &Sim) -> Vec<(MachineId, Unready)> {
    let cause = |machine| Some((machine, sim.world().readiness(machine)?.unready?));
    sim.machines().into_iter().filter_map(cause).collect()
}

async fn assert_all_stay_ready(sim: &Sim) {
    for _ in 0..1_000 {
        sim.sleep_ms(3).await;
        assert_eq!(unready(sim), []);
    }
}

#[test]
fn all_stay_ready_when_one_group_goes_down_and_when_all_do() {
    check(Shape { voters: 5, groups: 2, replicas: 1, ..TRIO }, async |sim| {
        let (leaders, router) = ([sim.leader(1).await, sim.leader(2).await], 5);
        for (leader, leaderless) in leaders.into_iter().zip([&[1][..], &[1, 2]]) {
            sim.world().crash(leader, Crash::Kill);
            assert_all_stay_ready(sim).await;
            assert_eq!(sim.world().readiness(router).unwrap().leaderless, leaderless);
        }
    });
}

#[test]
fn all_stay_ready_through_a_failover() {
    for crash in [Crash::Kill, Crash::PowerLoss] {
        check(TRIO, async move |sim| {
            let leader = sim.leader(1).await;
            sim.world().crash(leader, crash);
            assert_all_stay_ready(sim).await;
        });
    }
}

#[test]
fn a_node_that_is_cut_off_is_not_ready_whatever_its_role() {
    check(WITH_OBSERVER, async |sim| {
        for machine in sim.machines() {
            sim.world().partition(&[machine]);
            sim.sleep_ms(4_000).await;
            assert_eq!(unready(sim), [(machine, Unready::CutOff)]);
            sim.world().heal_network();
            sim.until_linked().await;
            sim.until_settled().await;
            assert_eq!(unready(sim), []);
        }
    });
}

#[test]
fn a_node_that_misses_a_leader_which_others_hear_is_not_ready() {
    check(Shape { groups: 2, replicas: 1, ..TRIO }, async |sim| {
        let leader = sim.leader(2).await;
        sim.world().cut(leader, ROUTER);
        sim.sleep_ms(3_000).await;
        assert_eq!(unready(sim), [(ROUTER, Unready::OthersServeMore)]);
        sim.world().crash(leader, Crash::Kill);
        sim.sleep_ms(1_000).await;
        assert_eq!(unready(sim), []);
    });
}

#[test]
fn a_node_that_stops_is_not_ready() {
    check(TRIO, async |sim| {
        let (leader, followers) = roles(sim).await;
        // So that it can't hand over at once.
        followers.into_iter().for_each(|follower| sim.world().congest(leader, follower));
        sim.world().stop(leader);
        sim.sleep_ms(20).await;
        assert_eq!(unready(sim), [(leader, Unready::Stopping)]);
    });
}
