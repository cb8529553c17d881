//! Founding a cluster, and nodes that come and go.

use protocol::{Refusal, Role};
use ringleader_sim::Crash;

use crate::*;

#[test]
fn no_group_starts_until_every_node_has_stored_the_founding() {
    for slow in 0..=ROUTER {
        simulate(slow as u64, Tuning::default(), async move |sim| {
            sim.start_machines(TRIO).await;
            sim.world().set_log_stalled(slow, true);
            assert!(matches!(sim.init(0, TRIO).await, Err(Refusal::NotYet(_))));
            assert!(sim.machines().into_iter().all(|id| sim.world().store_count(id) == 0));
        });
    }
}

#[test]
fn a_second_try_finishes_an_interrupted_init() {
    for delay_us in (0..8_000).step_by(250) {
        simulate(delay_us, Tuning::default(), async move |sim| {
            sim.start_machines(TRIO).await;
            let interruption = async {
                sim.sleep_us(delay_us).await;
                sim.world().crash(0, Crash::Kill);
                sim.world().start(0);
            };
            drop(futures::future::join(sim.init(0, TRIO), interruption).await);
            sim.until_linked().await;
            let second = sim.init(1, TRIO).await;
            assert!(matches!(second, Ok(_) | Err(Refusal::Invalid(_))), "{second:?}");
            assert_eq!(sim.until_settled().await.nodes.len(), 4);
        });
    }
}

#[test]
fn racing_inits_found_one_cluster() {
    for seed in 0..20 {
        simulate(seed, Tuning::default(), async |sim| {
            sim.start_machines(TRIO).await;
            let inits = (0..3).map(|machine| sim.init(machine, Shape { groups: machine + 1, ..TRIO }));
            assert!(futures::future::join_all(inits).await.iter().any(Result::is_ok));
            sim.check_at_rest().await;
        });
    }
}

#[test]
fn an_empty_node_helps_to_elect_nobody_and_is_rebuilt_once_there_is_a_quorum() {
    check(TRIO, async |sim| {
        let (leader, [behind, wiped]) = roles(sim).await;
        sim.world().crash(behind, Crash::Kill);
        assert_eq!(sim.call(ROUTER, "SET key value").await, ok());
        sim.world().crash(leader, Crash::Kill);
        sim.world().wipe(wiped);
        sim.world().start(wiped);
        sim.world().start(behind);
        assert_error(sim.call(ROUTER, "GET key").await, "CLUSTERDOWN");

        let started_ms = sim.now_ms();
        sim.world().start(leader);
        sim.until("it has both replicas", |world| world.snapshots_installed(wiped) == 2).await;
        sim.until_settled().await;
        assert!(sim.now_ms() - started_ms < 5_000);
        sim.world().crash(leader, Crash::Kill);
        assert_eq!(sim.call(wiped, "GET key").await, bulk("value"));
    });
}

#[test]
fn a_name_passes_on_only_while_its_holder_is_down() {
    check(TRIO, async |sim| {
        let namesake = sim.world().add_namesake(1);
        sim.sleep_ms(5_000).await;
        assert!(!sim.world().has_joined(namesake));
        sim.world().crash(1, Crash::Kill);
        let status = sim.until_settled().await;
        assert_eq!(status.nodes[1].id, sim.world().node_id(namesake).to_string());
        assert_eq!(sim.world().store_count(namesake), 2);
    });
}

#[test]
fn a_node_that_stays_dead_is_replaced_and_erases_its_replicas_on_return() {
    let tuning = Tuning { replace_after_ms: 10_000, ..Tuning::default() };
    check_with(tuning, 0..5, Shape { voters: 4, ..TRIO }, async |sim| {
        sim.world().crash(0, Crash::PowerLoss);
        sim.sleep_ms(9_000).await;
        assert_eq!(sim.until_settled().await.groups[0].voters, names(&[0, 1, 2]));
        sim.sleep_ms(2_000).await;
        assert_eq!(sim.until_settled().await.groups[0].voters, names(&[1, 2, 3]));
        sim.world().start(0);
        sim.check_at_rest().await;
        assert_eq!(sim.world().store_count(0), 0);
    });
}

#[test]
fn the_control_group_grows_as_voters_join() {
    check(Shape { voters: 1, routers: 0, observers: 0, groups: 1, replicas: 1 }, async |sim| {
        for role in [Role::Voter, Role::Router, Role::Voter] {
            sim.world().add_machine(role, [0]);
        }
        sim.sleep_ms(1_000).await;
        assert_eq!(sim.until_settled().await.control.unwrap().voters, names(&[0, 1, 3]));
    });
}

#[test]
fn data_flows_while_the_control_group_has_no_leader() {
    check(Shape { voters: 5, ..TRIO }, async |sim| {
        carry_out(sim, Change::SetVoters { group: 1, nodes: names(&[2, 3, 4]) }).await;
        sim.world().crash(0, Crash::Kill);
        sim.world().crash(1, Crash::Kill);
        let change = sim.change(2, Change::SetLeader { group: 1, node: name_of(2) }).await;
        assert!(matches!(change, Err(Refusal::Unavailable(_))), "{change:?}");
        assert_eq!(sim.call(2, "SET key value").await, ok());
    });
}

#[test]
fn the_spare_that_a_leaving_node_waits_for_is_not_removed() {
    check(Shape { voters: 4, ..TRIO }, async |sim| {
        let (leaving, spare) = (2, 3);
        let remove = async |machine| sim.change(0, Change::RemoveNode { node: name_of(machine) }).await;
        remove(leaving).await.unwrap();
        let refusal = remove(spare).await.unwrap_err().to_string();
        assert!(refusal.contains("no other node can take"), "{refusal}");
        assert_eq!(sim.until_settled().await.groups[0].voters.len(), 3);
    });
}

#[test]
fn verify_does_not_wait_for_an_observer_that_is_removed_meanwhile() {
    check(Shape { routers: 0, observers: 1, ..TRIO }, async |sim| {
        let observer = 3;
        (0..observer).for_each(|voter| sim.world().congest(voter, observer));
        let verification = sim.spawn({
            let sim = sim.clone();
            async move { sim.request(0, protocol::Request::Verify).await }
        });
        sim.sleep_ms(100).await;
        carry_out(sim, Change::RemoveNode { node: name_of(observer) }).await;
        let answer = sim.within(1_000, verification).await.expect("it ends").unwrap();
        assert!(matches!(&answer, Ok(protocol::Answer::Verified(found)) if found.equal), "{answer:?}");
    });
}
