//! Replicas whose stores are damaged.

use protocol::Request;
use ringleader_sim::{Crash, Damage};

use crate::*;

const KEYS: usize = 60;
const VALUE_BYTES: usize = 4_000;

async fn check_keys(client: &mut Connection) {
    for number in 0..KEYS {
        let value = client.call(&format!("GET key{number}")).await;
        assert!(value == Value::Bulk("x".repeat(VALUE_BYTES).into()), "key{number} is {value:?}");
    }
}

async fn until_rebuilt(sim: &Sim, machine: MachineId) {
    sim.until("it is rebuilt", |world| !world.is_damaged(machine)).await;
}

fn restart(sim: &Sim, machine: MachineId) {
    sim.world().crash(machine, Crash::PowerLoss);
    sim.world().start(machine);
}

#[test]
fn damage_that_a_leader_meets_halfway_through_commands_is_only_a_pause() {
    check_with(Tuning::default(), 0..12, THREE_GROUPS, async |sim| {
        fill(sim, ROUTER, KEYS, VALUE_BYTES).await;
        let (mut client, leader) = (sim.connect(ROUTER), sim.leader(1).await);
        let choice = sim.rng().u8(..);
        let node = sim.world().node_id(leader);
        sim.world().damage_store(leader, 1, Damage::SomeRows(choice));
        for round in 1..=3 {
            for number in 0..KEYS {
                let commands = ["MULTI", &format!("INCR a{number}"), &format!("INCR b{number}"), "EXEC"];
                assert_eq!(last_reply(&mut client, &commands).await, format!("{round} {round}"));
            }
        }
        check_keys(&mut client).await;
        until_rebuilt(sim, leader).await;
        let status = sim.until_settled().await;
        assert_eq!((&status.nodes[leader].id, status.nodes[leader].damage_count), (&node.to_string(), 1));
        sim.check_at_rest().await;
    });
}

#[test]
fn a_local_read_that_meets_damage_asks_the_leader() {
    check(Shape { observers: 2, ..TRIO }, async |sim| {
        fill(sim, ROUTER, KEYS, VALUE_BYTES).await;
        let (_, [follower, other]) = roles(sim).await;
        // One of the followers feeds the observers, and one observer the other.
        for (machine, store) in [(follower, 1), (other, 1), (4, 0), (5, 0)] {
            let mut client = sim.connect(machine);
            assert_eq!(last_reply(&mut client, &["READONLY", "RL.SYNC"]).await, "OK");
            sim.world().damage_store(machine, store, Damage::AllRows);
            check_keys(&mut client).await;
            assert_eq!(sim.status(machine).await.unwrap().nodes[machine].damage_count, 1);
            until_rebuilt(sim, machine).await;
            fill(sim, ROUTER, 5, VALUE_BYTES).await;
            sim.check_at_rest().await;
        }
    });
}

#[test]
fn verify_finds_every_kind_of_damage_and_waits_for_the_rebuild() {
    check(TRIO, async |sim| {
        fill(sim, ROUTER, KEYS, VALUE_BYTES).await;
        for damage in [Damage::Manifest, Damage::AllRows, Damage::HiddenRows] {
            for (machine, store) in (0..3).flat_map(|machine| [(machine, 0), (machine, 1)]) {
                sim.world().damage_store(machine, store, damage);
                sim.check_at_rest().await;
                assert!(!sim.world().is_damaged(machine));
            }
        }
        check_keys(&mut sim.connect(ROUTER)).await;
    });
}

#[test]
fn damage_that_a_snapshot_meets_is_not_passed_on() {
    check(TRIO, async |sim| {
        let (leader, behind) = (sim.leader(1).await, snapshots::leave_behind(sim).await);
        sim.world().damage_store(leader, 1, Damage::SomeRows(0));
        sim.world().start(behind);
        sim.within(3_000, until_rebuilt(sim, leader)).await.expect("it is found before the scrub");
        sim.check_at_rest().await;
        set_leader(sim, 1, behind).await;
        check_keys(&mut sim.connect(ROUTER)).await;
    });
}

#[test]
fn damage_that_background_work_meets_is_rebuilt() {
    check(TRIO, async |sim| {
        let leader = sim.leader(1).await;
        sim.world().damage_store(leader, 1, Damage::HiddenRows);
        fill(sim, ROUTER, KEYS, VALUE_BYTES).await;
        sim.within(3_000, until_rebuilt(sim, leader)).await.expect("it is found before the scrub");
        check_keys(&mut sim.connect(ROUTER)).await;
        sim.check_at_rest().await;
    });
}

#[test]
fn the_scrub_finds_cold_damage_but_leaves_a_replica_that_the_group_needs() {
    check(TRIO, async |sim| {
        fill(sim, ROUTER, KEYS, VALUE_BYTES).await;
        let (_, [damaged, absent]) = roles(sim).await;
        sim.world().crash(absent, Crash::Kill);
        sim.world().damage_store(damaged, 1, Damage::Manifest);
        sim.sleep_ms(15_000).await;
        let node = sim.status(ROUTER).await.unwrap().nodes.remove(damaged);
        assert!(node.damage_count == 1 && !node.is_rebuilding() && sim.world().is_damaged(damaged));
        sim.world().start(absent);
        until_rebuilt(sim, damaged).await;
        sim.check_at_rest().await;
    });
}

#[test]
fn a_crash_of_either_side_at_any_point_of_a_rebuild_loses_nothing() {
    let tuning = Tuning { job_us: 5_000..=10_000, ..Tuning::default() };
    check_with(tuning, 0..40, TRIO, async |sim| {
        fill(sim, ROUTER, KEYS, VALUE_BYTES).await;
        let (leader, [damaged, _]) = roles(sim).await;
        let (mut rng, mut client) = (sim.rng(), sim.connect(ROUTER));
        sim.world().damage_store(damaged, 1, Damage::random(&mut rng));
        restart(sim, damaged);
        for round in 1..=4 {
            drop(sim.within(rng.u64(..300), sim.request(ROUTER, Request::Verify)).await);
            restart(sim, if rng.bool() { damaged } else { leader });
            assert_eq!(client.call("INCR rounds").await, Value::Integer(round));
        }
        sim.check_at_rest().await;
        assert!(!sim.world().is_damaged(damaged));
        set_leader(sim, 1, damaged).await;
        check_keys(&mut client).await;
    });
}

#[test]
fn two_damaged_replicas_keep_the_write_that_only_their_logs_have() {
    check(TRIO, async |sim| {
        fill(sim, ROUTER, KEYS, VALUE_BYTES).await;
        let (leader, [follower, behind]) = roles(sim).await;
        sim.sleep_ms(8_000).await;
        sim.world().crash(behind, Crash::Kill);
        assert_eq!(sim.call(ROUTER, "SET last write").await, ok());
        for machine in [leader, follower] {
            sim.world().damage_store(machine, 1, Damage::Manifest);
            restart(sim, machine);
        }
        sim.sleep_ms(10_000).await;
        assert_error(sim.call(ROUTER, "GET last").await, "CLUSTERDOWN");
        sim.world().start(behind);
        sim.check_at_rest().await;
        assert_eq!(sim.call(ROUTER, "GET last").await, bulk("write"));
        check_keys(&mut sim.connect(ROUTER)).await;
    });
}

#[test]
fn a_follower_that_meets_damage_under_a_patch_is_rebuilt() {
    const PATCHED_BYTES: usize = 1_000;
    check(TRIO, async |sim| {
        fill(sim, ROUTER, KEYS, PATCHED_BYTES).await;
        let (_, [follower, _]) = roles(sim).await;
        let choice = sim.rng().u8(..);
        sim.world().damage_store(follower, 1, Damage::SomeRows(choice));
        fill(sim, ROUTER, KEYS, PATCHED_BYTES + 1).await;
        until_rebuilt(sim, follower).await;
        assert_eq!(sim.until_settled().await.nodes[follower].damage_count, 1);
        sim.check_at_rest().await;
    });
}

#[test]
fn rows_older_than_what_was_acknowledged_are_not_taken_even_when_the_log_is_all_cut() {
    check(Shape { groups: 2, ..TRIO }, async |sim| {
        let (leader, [damaged, behind]) = roles(sim).await;
        let (key, other_key) = (key_in(1, 2), key_in(2, 2));
        sim.world().crash(behind, Crash::Kill);
        assert_eq!(sim.call(ROUTER, &format!("SET {key} value")).await, ok());
        for _ in 0..50 {
            assert_eq!(sim.call(ROUTER, &format!("SET {other_key} {}", "x".repeat(VALUE_BYTES))).await, ok());
        }
        sim.until("the log is trimmed", |world| world.log_segments(damaged) <= 3).await;
        sim.world().crash(leader, Crash::Kill);
        sim.world().damage_store(damaged, 1, Damage::Manifest);
        restart(sim, damaged);
        sim.world().start(behind);
        sim.sleep_ms(10_000).await;
        assert_error(sim.call(ROUTER, &format!("GET {key}")).await, "CLUSTERDOWN");
        assert!(sim.world().is_damaged(damaged));
        sim.world().start(leader);
        sim.check_at_rest().await;
        assert_eq!(sim.call(ROUTER, &format!("GET {key}")).await, bulk("value"));
    });
}

#[test]
fn every_node_may_have_a_damaged_replica_of_another_group() {
    check(THREE_GROUPS, async |sim| {
        fill(sim, ROUTER, KEYS, VALUE_BYTES).await;
        for group in 1..=3 {
            let leader = sim.leader(group).await;
            sim.world().damage_store(leader, group as usize, Damage::AllRows);
        }
        check_keys(&mut sim.connect(ROUTER)).await;
        sim.check_at_rest().await;
    });
}

#[test]
fn a_group_is_not_handed_to_a_replica_that_waits_for_its_rebuild() {
    check_with(Tuning { job_us: 50_000..=100_000, ..Tuning::default() }, 0..5, TRIO, async |sim| {
        fill(sim, ROUTER, KEYS, VALUE_BYTES).await;
        set_leader(sim, 1, 1).await;
        // It has acknowledged every entry, and so looks ready to take over.
        sim.sleep_ms(1_000).await;
        sim.world().damage_store(0, 1, Damage::AllRows);
        let mut local = sim.connect(0);
        assert_eq!(last_reply(&mut local, &["READONLY", "EXISTS key0"]).await, "1");
        sim.sleep_ms(100).await;
        sim.change(ROUTER, Change::SetLeader { group: 1, node: name_of(0) }).await.unwrap();
        let mut client = sim.connect(ROUTER);
        while sim.world().is_damaged(0) {
            assert_eq!(sim.within(100, client.call("EXISTS key0")).await, Some(Value::Integer(1)));
        }
        assert_eq!(sim.leader(1).await, 0);
    });
}

#[test]
fn a_damaged_replica_of_a_group_that_is_gone_is_not_taken_for_the_only_copy() {
    check(Shape { groups: 2, ..TRIO }, async |sim| {
        carry_out(sim, Change::RemoveGroup { group: 2 }).await;
        let (damaged, stores) = (2, sim.world().store_count(0));
        sim.world().damage_store(damaged, 2, Damage::Manifest);
        sim.world().partition(&[damaged]);
        restart(sim, damaged);
        sim.until("the others erase the group", |world| world.store_count(0) < stores).await;
        // It hears that the group is gone, but may erase its replica only once that is on disk.
        sim.world().set_log_stalled(damaged, true);
        sim.world().heal_network();
        sim.sleep_ms(2_000).await;
        assert!(sim.world().is_damaged(damaged));
        sim.world().set_log_stalled(damaged, false);
        sim.until("it erases its replica", |world| world.store_count(damaged) < stores).await;
        sim.check_at_rest().await;
    });
}
