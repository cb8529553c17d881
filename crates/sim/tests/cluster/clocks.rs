//! Wrong clocks, which must neither expire keys nor stamp them.

use ringleader_sim::Crash;

use crate::*;

const DAY_MS: i64 = 86_400_000;
const ERRORS_MS: [i64; 2] = [DAY_MS, -DAY_MS];
const KEYS: i64 = 30;

async fn store_sessions(sim: &Sim) {
    let mut client = sim.connect(ROUTER);
    for number in 0..KEYS {
        assert_eq!(client.call(&format!("SET key{number} value EX 3600")).await, ok());
    }
}

/// Reads and stamps expiry times in every way, and expects those of a right clock.
async fn check_sessions(sim: &Sim, machine: MachineId) {
    let mut client = sim.connect(machine);
    for number in 0..KEYS {
        let ttl = client.call(&format!("TTL key{number}")).await.as_integer().unwrap();
        assert!((3500..=3600).contains(&ttl), "key{number} has a TTL of {ttl}");
    }
    assert_eq!(client.call("DBSIZE").await, Value::Integer(KEYS));
    let unix_seconds = (sim.world().true_wall_us() / 1_000_000).cast_signed();
    let stamps: [&[&str]; 2] = [
        &["SET key0 value EX 3600", "EXPIRETIME key0"],
        &["EXPIRE key1 3600", "EXPIRE key2 3600", "EXPIRE key3 3600", "EXPIRETIME key1"],
    ];
    for commands in stamps {
        let due: i64 = last_reply(&mut client, commands).await.parse().unwrap();
        assert!((due - unix_seconds - 3600).abs() <= 5, "{commands:?} gave {due} at {unix_seconds}");
    }
    let time = words(&client.call("TIME").await);
    assert!((time.split(' ').next().unwrap().parse::<i64>().unwrap() - unix_seconds).abs() <= 5, "{time}");
}

/// Waits until `status` names exactly the machines with wrong clocks.
async fn until_named(sim: &Sim, wrong: &[(MachineId, i64)]) {
    sim.eventually(async || {
        let status = sim.status(ROUTER).await?;
        let named: Vec<_> = status.nodes.iter().filter(|node| node.wrong_clock).collect();
        let is_named = |&(machine, error_ms): &(MachineId, i64)| {
            let is_close = |offset_ms: i64| (offset_ms - error_ms).abs() < 10;
            named
                .iter()
                .any(|node| node.name == name_of(machine) && node.clock_offset_ms.is_some_and(is_close))
                && status.warnings.iter().any(|text| text.contains(&format!("clock of node n{machine} ")))
        };
        let is_exact = named.len() == wrong.len() && status.warnings.len() == wrong.len();
        (is_exact && wrong.iter().all(is_named))
            .then_some(())
            .ok_or(format!("{named:?} {:?}", status.warnings))
    })
    .await;
}

fn restart(sim: &Sim, machine: MachineId, error_ms: i64) {
    let mut world = sim.world();
    world.crash(machine, Crash::Kill);
    world.set_clock_error(machine, error_ms);
    world.start(machine);
}

#[test]
fn a_voter_that_restarts_with_a_wrong_clock_leads_by_the_time_of_the_others() {
    for (error_ms, replicas) in ERRORS_MS.into_iter().flat_map(|error_ms| [(error_ms, 3), (error_ms, 1)]) {
        check(Shape { replicas, ..THREE_GROUPS }, async move |sim| {
            store_sessions(sim).await;
            let victim = sim.leader(1).await;
            restart(sim, victim, error_ms);
            sim.until_settled().await;
            set_leader(sim, 1, victim).await;
            until_named(sim, &[(victim, error_ms)]).await;
            sim.sleep_ms(3_000).await;
            check_sessions(sim, victim).await;
            sim.world().set_clock_error(victim, 0);
            until_named(sim, &[]).await;
            check_sessions(sim, victim).await;
        });
    }
}

#[test]
fn a_clock_that_jumps_under_a_leader_is_never_used() {
    for error_ms in ERRORS_MS {
        check(THREE_GROUPS, async move |sim| {
            store_sessions(sim).await;
            let leader = sim.leader(1).await;
            sim.world().set_clock_error(leader, error_ms);
            check_sessions(sim, leader).await;
            until_named(sim, &[(leader, error_ms)]).await;
            check_sessions(sim, ROUTER).await;
        });
    }
}

#[test]
fn keys_expire_on_time_under_a_wrong_clock() {
    for error_ms in ERRORS_MS {
        check(TRIO, async move |sim| {
            let leader = sim.leader(1).await;
            sim.world().set_clock_error(leader, error_ms);
            assert_eq!(sim.call(ROUTER, "SET key value PX 3000").await, ok());
            sim.sleep_ms(2_900).await;
            assert_eq!(sim.call(ROUTER, "DBSIZE").await, Value::Integer(1));
            sim.sleep_ms(300).await;
            assert_eq!(sim.call(ROUTER, "DBSIZE").await, Value::Integer(0));
        });
    }
}

#[test]
fn the_agreed_time_outlasts_the_majority() {
    for (error_ms, restarts) in
        ERRORS_MS.into_iter().flat_map(|error_ms| [(error_ms, true), (error_ms, false)])
    {
        check(TRIO, async move |sim| {
            store_sessions(sim).await;
            set_leader(sim, 1, 0).await;
            sim.world().crash(2, Crash::Kill);
            if restarts {
                restart(sim, 0, error_ms)
            } else {
                sim.world().set_clock_error(0, error_ms)
            }
            until_named(sim, &[(0, error_ms)]).await;
            sim.sleep_ms(3_000).await;
            assert_eq!(sim.leader(1).await, 0);
            check_sessions(sim, 0).await;
        });
    }
}

#[test]
fn two_clocks_that_are_wrong_in_turn_are_no_majority() {
    check(TRIO, async |sim| {
        store_sessions(sim).await;
        for machine in [0, 1, 2].repeat(8) {
            sim.world().set_clock_error(machine, DAY_MS);
            sim.sleep_between_ms(100..=700).await;
            sim.world().set_clock_error(machine, 0);
            sim.sleep_ms(5).await;
        }
        check_sessions(sim, ROUTER).await;
    });
}

#[test]
fn no_key_goes_early_while_two_voters_cannot_tell_whose_clock_is_wrong() {
    for (error_ms, leader) in ERRORS_MS.into_iter().flat_map(|error_ms| [(error_ms, 0), (error_ms, 1)]) {
        check(TRIO, async move |sim| {
            store_sessions(sim).await;
            set_leader(sim, 1, leader).await;
            sim.machines().into_iter().for_each(|machine| sim.world().crash(machine, Crash::Kill));
            restart(sim, 0, error_ms);
            restart(sim, 1, 0);
            sim.sleep_ms(5_000).await;
            let warnings = sim.until_settled().await.warnings;
            assert!(warnings.iter().any(|text| text.contains("no majority")), "{warnings:?}");
            for stamp in ["SET new value PX 500", "EXPIRE key1 60", "GETEX key2 EX 60"] {
                assert_error(sim.call(1, stamp).await, "CLUSTERDOWN the voters' clocks");
            }
            assert_eq!(sim.call(1, "SET key0 value KEEPTTL").await, ok());
            [2, ROUTER].into_iter().for_each(|machine| sim.world().start(machine));
            until_named(sim, &[(0, error_ms)]).await;
            check_sessions(sim, ROUTER).await;
        });
    }
}

#[test]
fn a_voter_that_starts_cut_off_reclaims_nothing_by_its_own_clock() {
    check(Shape { replicas: 1, ..THREE_GROUPS }, async |sim| {
        store_sessions(sim).await;
        let victim = sim.leader(1).await;
        sim.world().partition(&[victim]);
        restart(sim, victim, DAY_MS);
        sim.sleep_ms(10_000).await;
        sim.world().heal_network();
        until_named(sim, &[(victim, DAY_MS)]).await;
        check_sessions(sim, ROUTER).await;
    });
}

#[test]
fn the_time_follows_when_most_clocks_are_set() {
    for shape in [TRIO, Shape { voters: 1, routers: 3, replicas: 1, ..TRIO }] {
        check(shape, async move |sim| {
            store_sessions(sim).await;
            sim.machines().into_iter().for_each(|machine| sim.world().step_clock(machine, 3_000_000));
            sim.sleep_ms(1_500).await;
            let ttl = sim.call(ROUTER, "TTL key0").await.as_integer().unwrap();
            assert!((590..=600).contains(&ttl), "{ttl}");
            until_named(sim, &[]).await;
        });
    }
}

#[test]
fn a_clock_that_drifts_is_dropped_before_it_is_far_off() {
    for step_ms in [20, -20] {
        check(TRIO, async move |sim| {
            store_sessions(sim).await;
            let leader = sim.leader(1).await;
            for steps in 1..=500 {
                sim.world().set_clock_error(leader, steps * step_ms);
                sim.sleep_ms(20).await;
            }
            check_sessions(sim, leader).await;
            until_named(sim, &[(leader, 500 * step_ms)]).await;
        });
    }
}

#[test]
fn the_survivor_of_a_recovery_is_no_majority_of_clocks() {
    check_with(Tuning::default(), 0..2, TRIO, async |sim| {
        store_sessions(sim).await;
        sim.request(0, protocol::Request::Verify).await.unwrap();
        sim.recover_survivors(&[0, 1]);
        restart(sim, 2, DAY_MS);
        sim.sleep_ms(30_000).await;
        sim.world().start(ROUTER);
        sim.replace_lost(&[0, 1]).await;
        until_named(sim, &[(2, DAY_MS)]).await;
        check_sessions(sim, ROUTER).await;
    });
}

#[test]
fn the_first_local_read_after_a_start_goes_by_the_voters_time() {
    check(Shape { observers: 1, ..TRIO }, async |sim| {
        const OBSERVER: MachineId = 4;
        store_sessions(sim).await;
        assert_eq!(sim.call(OBSERVER, "RL.SYNC").await, ok());
        sim.sleep_ms(1_000).await;
        restart(sim, OBSERVER, -DAY_MS);
        let ttl = last_reply(&mut sim.connect(OBSERVER), &["READONLY", "TTL key0"]).await;
        assert!((3500..=3600).contains(&ttl.parse::<i64>().unwrap()), "{ttl}");
    });
}
