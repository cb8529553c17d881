//! The rules of transactions across groups.

use futures::future::{join, join_all};
use ringleader_sim::Crash;

use crate::*;

/// Gives each group a leader of its own, and returns a key of each.
async fn spread(sim: &Sim) -> [String; 3] {
    for group in 1..=3 {
        set_leader(sim, group, group as MachineId - 1).await;
    }
    [1, 2, 3].map(|group| key_in(group, 3))
}

#[test]
fn the_death_of_any_leader_blocks_nothing_for_two_seconds_and_tears_nothing() {
    check_with(Tuning::default(), 0..60, THREE_GROUPS, async |sim| {
        let ([a, b, c], mut rng) = (spread(sim).await, sim.rng());
        let (mut client, victim) = (sim.connect(ROUTER), rng.usize(..3));
        client.send(&[
            "MULTI".into(),
            format!("INCR {a}"),
            format!("INCR {b}"),
            format!("INCR {c}"),
            "EXEC".into(),
        ]);
        sim.sleep_us(rng.u64(..8_000)).await;
        if rng.bool() {
            sim.world().crash(victim, Crash::Kill)
        } else {
            sim.world().set_paused(victim, true)
        }
        // Nobody is left to ask for the transaction again.
        drop(client);
        let balances = sim.within(2_000, sim.call((victim + 1) % 3, &format!("MGET {a} {b} {c}"))).await;
        let balances = words(&balances.expect("the keys stay locked"));
        assert!(balances == "1 1 1" || balances == "nil nil nil", "{balances}");
    });
}

#[test]
fn contention_in_opposite_orders_neither_deadlocks_nor_fails() {
    check(THREE_GROUPS, async |sim| {
        let keys = spread(sim).await;
        let count = async |worker: usize| {
            let (one, other) = (&keys[worker % 3], &keys[(worker + 1 + worker / 3 % 2) % 3]);
            let mut client = sim.connect(worker % 4);
            // The second key is not declared, so the locks are taken in every order.
            let script =
                format!("EVAL redis.call('INCR',KEYS[1]);return(redis.call('INCR',ARGV[1])) 1 {one} {other}");
            for _ in 0..10 {
                let reply = sim.within(2_000, client.call(&script)).await;
                assert!(matches!(reply, Some(Value::Integer(_))), "{reply:?}");
            }
        };
        join_all((0..12).map(count)).await;
        assert_eq!(words(&sim.call(0, &format!("MGET {}", keys.join(" "))).await), "80 80 80");
    });
}

#[test]
fn locks_cover_keys_that_do_not_exist() {
    check_with(Tuning::default(), 0..20, THREE_GROUPS, async |sim| {
        let [a, b, c] = spread(sim).await;
        let (one, other) = (format!("MSETNX {a} 1 {c} 1"), format!("MSETNX {b} 2 {c} 2"));
        let (one, other) = join(sim.call(0, &one), sim.call(1, &other)).await;
        assert_eq!(one.as_integer().unwrap() + other.as_integer().unwrap(), 1);
    });
}

#[test]
fn watch_sees_a_key_that_came_and_went_or_expired_in_another_group() {
    check(THREE_GROUPS, async |sim| {
        let [a, b, _] = spread(sim).await;
        let (mut client, watch) = (sim.connect(ROUTER), format!("WATCH {b}"));
        let transaction = ["MULTI".into(), format!("INCR {a}"), "EXEC".into()];
        client.call(&watch).await;
        last_reply(&mut sim.connect(0), &[format!("SET {b} v"), format!("DEL {b}")]).await;
        assert_eq!(last_reply(&mut client, &transaction).await, "nil");
        last_reply(&mut client, &[&format!("SET {b} v PX 100"), &watch]).await;
        sim.sleep_ms(110).await;
        assert_eq!(last_reply(&mut client, &transaction).await, "nil");
        client.call(&watch).await;
        assert_eq!(last_reply(&mut client, &transaction).await, "1");
    });
}

#[test]
fn a_transaction_on_keys_that_move_is_whole() {
    check(Shape { groups: 2, ..TRIO }, async |sim| {
        let keys: Vec<_> = (0..12).map(|number| format!("key{number}")).collect();
        let increments = keys.iter().map(|key| format!("INCR {key}"));
        let transaction: Vec<_> =
            ["MULTI".into()].into_iter().chain(increments).chain(["EXEC".into()]).collect();
        let count = async {
            let mut client = sim.connect(ROUTER);
            for round in 1..=100 {
                assert_eq!(
                    last_reply(&mut client, &transaction).await,
                    vec![round.to_string(); 12].join(" ")
                );
            }
        };
        join(count, carry_out(sim, Change::AddGroup { nodes: None, points: None })).await;
    });
}

#[test]
fn long_work_in_one_group_does_not_hold_up_the_others_through_a_transaction_that_waits_for_it() {
    let tuning = Tuning { latency_us: 1_000..=2_000, ..Tuning::default() };
    check_with(tuning, 0..2, Shape { groups: 4, ..TRIO }, async |sim| {
        let ([a, b, c, d], mut long) = ([1, 2, 3, 4].map(|group| key_in(group, 4)), sim.connect(ROUTER));
        set_leader(sim, 3, 0).await;
        set_leader(sim, 4, 1).await;
        // Work takes no simulated time, but each of these keys names the next, and so takes a round trip.
        sim.call(ROUTER, &format!("EVAL for\ti=1,2000\tdo\tredis.call('SET','{{{d}}}'..i,i+1)end 1 {d}"))
            .await;
        long.send(&[format!("EVAL local\ti=1\twhile(i)do\ti=redis.call('GET','{{{d}}}'..i)end 1 {c}")]);
        sim.sleep_ms(500).await;
        let mut bridge = sim.connect(ROUTER);
        bridge.send(&[format!("MSET {a} 1 {c} 1")]);
        sim.sleep_ms(20).await;
        let unrelated = sim.within(500, sim.call(ROUTER, &format!("MGET {a} {b}"))).await;
        assert_eq!(unrelated.as_ref().map(words).as_deref(), Some("nil nil"));
        assert_eq!(next_within(sim, 3_100, &mut bridge).await, "nothing");
        assert_eq!(long.receive().await, Some(Value::Null));
        assert_eq!(next_within(sim, 100, &mut bridge).await, "OK");
    });
}

#[test]
fn long_work_does_not_wait_for_longer_work_on_other_keys() {
    let tuning = Tuning { latency_us: 1_000..=2_000, ..Tuning::default() };
    check_with(tuning, 0..2, THREE_GROUPS, async |sim| {
        let ([a, b, _], mut longer) = (spread(sim).await, sim.connect(ROUTER));
        // Each of these keys names the next, and so takes a round trip.
        sim.call(ROUTER, &format!("EVAL for\ti=1,2000\tdo\tredis.call('SET','{{{b}}}'..i,i+1)end 1 {b}"))
            .await;
        let follow = |first: u32| {
            format!("EVAL local\ti={first}\twhile(i)do\ti=redis.call('GET','{{{b}}}'..i)end 1 {{{a}}}{first}")
        };
        longer.send(&[follow(1)]);
        sim.sleep_ms(500).await;
        assert_eq!(sim.within(2_000, sim.call(ROUTER, &follow(1_800))).await, Some(Value::Null));
        assert_eq!(next_within(sim, 1, &mut longer).await, "nothing");
        assert_eq!(longer.receive().await, Some(Value::Null));
    });
}

#[test]
fn a_transaction_without_contention_needs_no_group_that_it_does_not_name() {
    check_with(Tuning::default(), 0..20, Shape { voters: 4, groups: 4, replicas: 1, ..TRIO }, async |sim| {
        // Its clients' node leads group 1 alone, and would be the nearest coordinator.
        let (node, [b, c, d]) = (sim.leader(1).await, [2, 3, 4].map(|group| key_in(group, 4)));
        let (mut client, survivor) = (sim.connect(node), sim.leader(2).await);
        client.send(&[format!("MSET {b} 1 {c} 1 {d} 1")]);
        sim.sleep_us(sim.rng().u64(..3_000)).await;
        sim.world().crash(node, Crash::Kill);
        let values = words(&sim.call(survivor, &format!("MGET {b} {c} {d}")).await);
        assert!(values == "1 1 1" || values == "nil nil nil", "{values}");
    });
}

#[test]
fn transactions_on_the_same_keys_run_once_each_through_a_crash() {
    let tuning = Tuning { sync_us: 1_000..=3_000, ..Tuning::default() };
    check_with(tuning, 0..30, THREE_GROUPS, async |sim| {
        let ([a, b, c], mut rng) = (spread(sim).await, sim.rng());
        let count = async |_| {
            let (mut client, mut counts) = (sim.connect(ROUTER), Vec::new());
            for _ in 0..8 {
                sim.sleep_between_ms(0..=5).await;
                let all = [&a, &b, &c].map(|key| format!("INCR {key}"));
                let transaction = [&["MULTI".into()], &all[..], &["EXEC".into()]].concat();
                counts.push(last_reply(&mut client, &transaction).await);
            }
            counts
        };
        let fail = async {
            sim.sleep_us(rng.u64(5_000..40_000)).await;
            sim.world().crash(rng.usize(..3), Crash::Kill);
        };
        let mut counts = join(join_all((0..4).map(count)), fail).await.0.concat();
        let mut expected: Vec<_> = (1..=32).map(|count| format!("{count} {count} {count}")).collect();
        counts.sort();
        expected.sort();
        assert_eq!(counts, expected);
    });
}

/// `KEYS` lists the same snapshots that a backup reads.
#[test]
fn a_snapshot_has_one_instant_across_groups() {
    let tuning = Tuning { latency_us: 100..=3_000, ..Tuning::default() };
    check_with(tuning, 0..10, THREE_GROUPS, async |sim| {
        let keys = spread(sim).await;
        assert_eq!(sim.call(ROUTER, &format!("SET {} 1", keys[0])).await, ok());
        let rename = async {
            for round in 0..30 {
                let command = format!("RENAME {} {}", keys[round % 3], keys[(round + 1) % 3]);
                assert_eq!(sim.call(round % 3, &command).await, ok());
            }
        };
        let list = async {
            for _ in 0..20 {
                let found = words(&sim.call(ROUTER, "KEYS *").await);
                assert!(keys.contains(&found), "{found}");
            }
        };
        join(rename, list).await;
    });
}

#[test]
fn round_trips_follow_the_bytes_and_not_the_rows_or_the_arcs() {
    let tuning = Tuning { latency_us: 500..=500, ..Tuning::default() };
    check_with(tuning, 0..1, Shape { groups: 16, ..TRIO }, async |sim| {
        let [small, large, result] = [2, 3, 4].map(|group| key_in(group, 16));
        for (key, members) in [(&small, 2_000), (&large, 20_000)] {
            let fill = format!("EVAL for\ti=1,{members}\tdo\tredis.call('ZADD',KEYS[1],i,i*7)end 1 {key}");
            assert_eq!(sim.call(ROUTER, &fill).await, Value::Null);
        }
        for command in [format!("ZINTERSTORE {result} 2 {small} {large}"), "SCAN 0 COUNT 100".into()] {
            let reply = sim.within(100, sim.call(ROUTER, &command)).await;
            assert!(matches!(reply, Some(Value::Integer(2_000) | Value::Array(_))), "{command}: {reply:?}");
        }
    });
}
