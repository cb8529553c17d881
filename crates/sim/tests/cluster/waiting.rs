//! Blocking commands. The limits on waiting are far below the interval at which waiters try by themselves.

use std::cell::Cell;

use futures::future::{join, join_all};
use ringleader_sim::Crash;

use crate::*;

async fn waiter(sim: &Sim, machine: MachineId, command: &str) -> Connection {
    let mut client = sim.connect(machine);
    client.send(&[command]);
    assert_eq!(next_within(sim, 50, &mut client).await, "nothing");
    client
}

#[test]
fn waiters_on_several_groups_are_served_in_the_order_that_they_came() {
    check(THREE_GROUPS, async |sim| {
        let (one, other) = (key_in(1, 3), key_in(3, 3));
        let mut waiters = Vec::new();
        for machine in [ROUTER, 0, 2, 1] {
            waiters.push(waiter(sim, machine, &format!("BLPOP {one} {other} 0")).await);
        }
        sim.call(0, &format!("RPUSH {other} 0 1 2")).await;
        for (index, client) in waiters[..3].iter_mut().enumerate() {
            assert_eq!(next_within(sim, 100, client).await, format!("{other} {index}"));
        }
        sim.call(0, &format!("RPUSH {one} last")).await;
        assert_eq!(next_within(sim, 100, &mut waiters[3]).await, format!("{one} last"));
    });
}

#[test]
fn a_timeout_comes_on_time_and_lets_the_pipeline_go_on() {
    check(TRIO, async |sim| {
        let mut client = sim.connect(ROUTER);
        client.send(&["SET k 1", "BLPOP q 0.3", "INCR k"]);
        for (limit_ms, expected) in [(100, "OK"), (280, "nothing"), (100, "nil"), (100, "2")] {
            assert_eq!(next_within(sim, limit_ms, &mut client).await, expected);
        }
    });
}

#[test]
fn a_wait_outlasts_a_failover_and_a_move() {
    check(TRIO, async |sim| {
        let keys = [key_in(1, 2), key_in(2, 2)];
        let mut waiters =
            join_all(keys.iter().map(async |key| waiter(sim, ROUTER, &format!("BZPOPMIN {key} 0")).await))
                .await;
        let leader = sim.leader(1).await;
        sim.world().crash(leader, Crash::Kill);
        sim.world().start(leader);
        sim.until_settled().await;
        carry_out(sim, Change::AddGroup { nodes: None, points: None }).await;
        for (key, client) in keys.iter().zip(&mut waiters) {
            sim.call(1, &format!("ZADD {key} 1 job")).await;
            assert_eq!(next_within(sim, 200, client).await, format!("{key} job 1"));
        }
    });
}

#[test]
fn nothing_is_popped_for_a_client_that_has_gone() {
    check(TRIO, async |sim| {
        drop(waiter(sim, ROUTER, "BLPOP q 0").await);
        let mut next = waiter(sim, 1, "BLPOP q 0").await;
        sim.call(0, "RPUSH q a b").await;
        assert_eq!(next_within(sim, 100, &mut next).await, "q a");

        // Its try waits at the router, because there is no leader.
        (0..3).for_each(|machine| sim.world().crash(machine, Crash::Kill));
        sim.sleep_ms(500).await;
        drop(waiter(sim, ROUTER, "BLPOP q 0").await);
        (0..3).for_each(|machine| sim.world().start(machine));
        sim.until_settled().await;
        assert_eq!(words(&sim.call(ROUTER, "LRANGE q 0 -1").await), "b");
    });
}

#[test]
fn a_far_waiter_is_not_starved_by_a_client_beside_the_leader() {
    check(Shape { observers: 1, ..TRIO }, async |sim| {
        let (leader, is_served) = (sim.leader(1).await, Cell::new(false));
        let mut far = sim.connect(*sim.machines().last().unwrap());
        far.send(&["BLPOP q 0"]);
        sim.sleep_ms(500).await;
        let push_and_steal = async {
            let mut greedy = sim.connect(leader);
            while !is_served.get() {
                greedy.send(&["RPUSH q job"]);
                greedy.receive().await;
                greedy.call("LPOP q").await;
            }
        };
        let wait = async {
            assert_eq!(next_within(sim, 3_000, &mut far).await, "q job");
            is_served.set(true);
        };
        join(push_and_steal, wait).await;
    });
}

#[test]
fn a_new_entry_wakes_every_reader_and_one_consumer_of_each_group() {
    check(THREE_GROUPS, async |sim| {
        let (stream, idle) = (key_in(2, 3), key_in(1, 3));
        for group in ["g", "h"] {
            sim.call(0, &format!("XGROUP CREATE {stream} {group} $ MKSTREAM")).await;
        }
        let read = format!("XREAD BLOCK 0 STREAMS {idle} {stream} $ $");
        let consume = |group: &str| format!("XREADGROUP GROUP {group} BLOCK 0 STREAMS {stream} >");
        let mut served = Vec::new();
        for command in [read.clone(), read, consume("g first"), consume("h first")] {
            served.push(waiter(sim, ROUTER, &command).await);
        }
        let mut second = waiter(sim, 1, &consume("g second")).await;
        sim.call(0, &format!("XADD {stream} 5-0 f v")).await;
        for client in &mut served {
            assert_eq!(next_within(sim, 100, client).await, format!("{stream} 5-0 f v"));
        }
        assert_eq!(next_within(sim, 100, &mut second).await, "nothing");
    });
}

#[test]
fn a_wait_can_be_ended_from_another_node() {
    check(TRIO, async |sim| {
        let mut client = sim.connect(1);
        let id = words(&client.call("CLIENT ID").await);
        client.send(&["BLPOP q 0"]);
        sim.sleep_ms(50).await;
        assert_eq!(sim.call(2, &format!("CLIENT UNBLOCK {id} ERROR")).await, Value::Integer(1));
        assert_error(client.receive().await.unwrap(), "UNBLOCKED");
    });
}

#[test]
fn a_try_is_not_sent_to_the_next_leader_for_a_client_that_has_gone() {
    check(TRIO, async |sim| {
        sim.call(0, "RPUSH q job").await;
        let leader = sim.leader(1).await;
        sim.world().set_paused(leader, true);
        drop(waiter(sim, ROUTER, "BLPOP q 0").await);
        sim.sleep_ms(1).await;
        sim.world().crash(leader, Crash::Kill);
        assert_eq!(words(&sim.call(ROUTER, "RPUSHX q other").await), "2");
    });
}

#[test]
fn a_mover_does_not_take_the_wake_ups_of_its_destination() {
    check(TRIO, async |sim| {
        let _mover = waiter(sim, 0, "BLMOVE source q LEFT RIGHT 0").await;
        let mut consumer = waiter(sim, 1, "BLPOP q 0").await;
        sim.call(0, "RPUSH q job").await;
        assert_eq!(next_within(sim, 100, &mut consumer).await, "q job");
    });
}

#[test]
fn a_waiter_is_not_starved_by_a_pipeline_that_pushes_and_pops() {
    check(THREE_GROUPS, async |sim| {
        let (queue, mut greedy) = (key_in(2, 3), sim.connect(0));
        for elsewhere in [queue.clone(), key_in(1, 3)] {
            let mut client = waiter(sim, ROUTER, &format!("BLPOP {queue} 0")).await;
            let pipeline =
                [format!("EXISTS {elsewhere}"), format!("RPUSH {queue} job"), format!("LPOP {queue}")];
            for _ in 0..3 {
                last_reply(&mut greedy, &pipeline).await;
            }
            assert_eq!(next_within(sim, 100, &mut client).await, format!("{queue} job"));
        }
    });
}

#[test]
fn a_flush_ends_a_consumers_wait_at_once() {
    check(TRIO, async |sim| {
        sim.call(0, "XGROUP CREATE s g $ MKSTREAM").await;
        let mut consumer = waiter(sim, 1, "XREADGROUP GROUP g c BLOCK 0 STREAMS s >").await;
        sim.call(0, "FLUSHALL").await;
        assert!(next_within(sim, 100, &mut consumer).await.contains("NOGROUP"));
    });
}
