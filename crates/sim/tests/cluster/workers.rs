//! A node with several workers is one node to its clients, and none of them waits for the disk.

use ringleader_sim::Crash;

use crate::*;

fn with_workers(workers: std::ops::RangeInclusive<u64>) -> Tuning {
    Tuning { workers, ..Tuning::default() }
}

fn all_cold() -> Tuning {
    Tuning { cold_percent: 100, ..with_workers(1..=4) }
}

#[test]
fn the_groups_that_a_node_leads_are_on_different_workers() {
    check_with(with_workers(4..=4), 0..3, Shape { groups: 12, ..TRIO }, async |sim| {
        sim.eventually(async || {
            let status = sim.status(ROUTER).await?;
            let mut workers = status
                .nodes
                .iter()
                .filter(|node| node.name != name_of(ROUTER))
                .flat_map(|node| &node.workers);
            let is_even = workers.clone().count() == 12
                && workers.all(|worker| (worker.leaders, worker.replicas) == (1, 3));
            is_even.then_some(()).ok_or(format!("{:?}", status.nodes))
        })
        .await;
    });
}

#[test]
fn the_number_of_workers_may_change_at_every_restart() {
    check_with(with_workers(1..=4), 0..5, THREE_GROUPS, async |sim| {
        for round in 1..=4 {
            let counters = (1..=3).map(|group| format!("INCR {}", key_in(group, 3)));
            for counter in counters {
                assert_eq!(sim.call(ROUTER, &counter).await, Value::Integer(round));
            }
            sim.machines().into_iter().for_each(|machine| sim.world().crash(machine, Crash::PowerLoss));
            sim.machines().into_iter().for_each(|machine| sim.world().start(machine));
            sim.until_settled().await;
        }
    });
}

#[test]
fn clients_of_different_workers_see_and_reach_each_other() {
    check_with(with_workers(4..=4), 0..5, THREE_GROUPS, async |sim| {
        let mut subscribers: Vec<_> = (0..8).map(|_| sim.connect(0)).collect();
        for subscriber in &mut subscribers {
            subscriber.call("SUBSCRIBE news").await;
        }
        assert_eq!(words(&sim.call(0, "PUBSUB NUMSUB news").await), "news 8");
        assert_eq!(words(&sim.call(0, "CLIENT LIST TYPE pubsub").await).matches("cmd=subscribe").count(), 8);
        assert!(words(&sim.call(0, "INFO clients").await).contains("connected_clients:9"));
        for (machine, text) in [(0, "near"), (1, "far")] {
            assert_eq!(sim.call(machine, &format!("PUBLISH news {text}")).await, Value::Integer(8));
            for subscriber in &mut subscribers {
                assert_eq!(next_within(sim, 1_000, subscriber).await, format!("message news {text}"));
            }
        }
        let mut killer = sim.connect(0);
        let multi = ["MULTI", "CLIENT LIST TYPE pubsub", "INCR counter", "CLIENT KILL TYPE pubsub", "EXEC"];
        let replies = last_reply(&mut killer, &multi).await;
        assert!(replies.matches("cmd=subscribe").count() == 8 && replies.ends_with(" 1 8"), "{replies}");
        for subscriber in &mut subscribers {
            assert_eq!(next_within(sim, 1_000, subscriber).await, "closed");
        }
    });
}

/// Runs `work` with all rows on disk, and checks that they were fetched and never waited for.
async fn check_nobody_waits(sim: &Sim, what: &str, work: impl Future<Output = ()>) {
    assert_eq!(count_waits(sim, what, work).await, 0, "a worker waited for the disk in: {what}");
}

async fn count_waits(sim: &Sim, what: &str, work: impl Future<Output = ()>) -> u64 {
    let totals = || {
        let each = sim.machines().into_iter().map(|machine| sim.world().cold_reads(machine));
        each.fold((0, 0), |sum, (waits, misses)| (sum.0 + waits, sum.1 + misses))
    };
    sim.machines().into_iter().for_each(|machine| sim.world().evict(machine));
    let before = totals();
    work.await;
    assert!(totals().1 > before.1, "nothing was cold in: {what}");
    totals().0 - before.0
}

#[test]
fn no_worker_waits_for_the_rows_of_a_command() {
    check_with(all_cold(), 0..3, THREE_GROUPS, async |sim| {
        fill(sim, ROUTER, 40, 1).await;
        let members: String = (0..1_000).map(|number| format!(" {number} member{number}")).collect();
        sim.call(ROUTER, &format!("ZADD ranks{members}")).await;
        let keys: String = (0..40).map(|number| format!(" key{number}")).collect();
        let reads = [
            ("GET key1".to_owned(), "x"),
            (format!("EXISTS{keys}"), "40"),
            ("ZSCORE ranks member700".into(), "700"),
            ("ZCOUNT ranks 100 899".into(), "800"),
        ];
        for mode in ["READWRITE", "READONLY"] {
            for (request, reply) in &reads {
                let mut client = sim.connect(0);
                let read = async { assert_eq!(last_reply(&mut client, &[mode, request]).await, *reply) };
                check_nobody_waits(sim, request, read).await;
            }
        }
        for (request, reply) in
            [("APPEND key2 y", "2"), ("ZINCRBY ranks 1 member5", "6"), ("DEL key3 key4 key5 key6", "4")]
        {
            let write = async { assert_eq!(words(&sim.call(ROUTER, request).await), reply) };
            check_nobody_waits(sim, request, write).await;
        }
    });
}

#[test]
fn no_worker_waits_for_the_rows_that_expire_or_move() {
    check_with(all_cold(), 0..3, TRIO, async |sim| {
        fill(sim, ROUTER, 100, 1).await;
        sim.call(ROUTER, "PEXPIRE key0 2000").await;
        let expiry = async {
            sim.sleep_ms(4_000).await;
            assert_eq!(sim.call(ROUTER, "DBSIZE").await, Value::Integer(99));
        };
        check_nobody_waits(sim, "expiry", expiry).await;
        let moving = carry_out(sim, Change::AddGroup { nodes: None, points: None });
        assert!(
            count_waits(sim, "a move", moving).await <= 3,
            "each voter may wait for the row of the topology"
        );
        assert_eq!(sim.call(ROUTER, "DBSIZE").await, Value::Integer(99));
    });
}

#[test]
fn a_command_with_very_many_keys_is_atomic() {
    const KEYS: usize = 60_000;
    for shape in [TRIO, THREE_GROUPS] {
        check_with(with_workers(2..=2), 0..1, shape, async |sim| {
            let with_each = |name: &str, rest: &str| {
                (0..KEYS).fold(name.to_owned(), |line, key| line + &format!(" k{key}{rest}"))
            };
            let (mut client, mut other) = (sim.connect(ROUTER), sim.connect(ROUTER));
            let ends = format!("EXISTS k0 k{}", KEYS - 1);
            for (request, reply) in [
                (with_each("MSETNX", " v"), 1),
                (with_each("EXISTS", " k0"), 2 * KEYS),
                (with_each("DEL", ""), KEYS),
            ] {
                client.send(&[request]);
                let answer = loop {
                    assert_ne!(other.call(&ends).await, Value::Integer(1));
                    if let Some(answer) = sim.within(1, client.receive()).await {
                        break answer;
                    }
                };
                assert_eq!(answer, Some(Value::Integer(reply as i64)));
            }
            assert_eq!(sim.call(ROUTER, "DBSIZE").await, Value::Integer(0));
        });
    }
}
