//! Observers, and reads from a node's own copy.

use ringleader_sim::{Connection, Crash};

use crate::*;

const OBSERVED: Shape = Shape { routers: 0, observers: 3, ..TRIO };
const VOTERS: [MachineId; 3] = [0, 1, 2];
/// Two observers share the far site, and the third has the near one.
const FAR: [MachineId; 2] = [3, 4];
const NEAR: MachineId = 5;
const FAR_ROUND_TRIP_MS: u64 = 200;

async fn read_locally(sim: &Sim, machine: MachineId) -> Connection {
    let mut connection = sim.connect(machine);
    assert_eq!(connection.call("READONLY").await, ok());
    connection
}

/// Writes through a voter, and waits until each of `observers` shows it from its own copy.
async fn until_fed(sim: &Sim, observers: &[MachineId]) {
    let mark = sim.call(sim.leader(1).await, "INCR mark").await.as_integer().unwrap().to_string();
    for &observer in observers {
        let mut connection = read_locally(sim, observer).await;
        sim.eventually(async || {
            let (asked_ms, value) = (sim.now_ms(), connection.call("GET mark").await);
            let is_fed = value.as_bytes() == Some(mark.as_bytes()) && sim.now_ms() - asked_ms < 5;
            is_fed.then_some(()).ok_or(format!("n{observer} has {value:?}"))
        })
        .await;
    }
}

/// Writes values that don't compress, and returns their size.
async fn fill_with_noise(sim: &Sim, machine: MachineId, keys: usize) -> u64 {
    let (mut client, mut rng) = (sim.connect(machine), sim.rng());
    for number in 0..keys {
        let value: String = (0..4_000).map(|_| rng.alphanumeric()).collect();
        assert_eq!(client.call(&format!("SET key{number} {value}")).await, ok());
    }
    keys as u64 * 4_000
}

/// How many copies of some writes each voter sends to each far observer.
async fn copies_sent(sim: &Sim) -> [[u64; 2]; 3] {
    until_fed(sim, &FAR).await;
    sim.sleep_ms(3_000).await;
    let sent = || VOTERS.map(|voter| FAR.map(|observer| sim.world().bytes_sent(voter, observer)));
    let before = sent();
    let bytes = fill_with_noise(sim, sim.leader(1).await, 50).await;
    until_fed(sim, &FAR).await;
    let after = sent();
    VOTERS.map(|voter| [0, 1].map(|far| (after[voter][far] - before[voter][far] + bytes / 2) / bytes))
}

#[test]
fn one_copy_crosses_to_a_site_and_a_follower_sends_it() {
    check(OBSERVED, async |sim| {
        for leader in VOTERS {
            set_leader(sim, 1, leader).await;
            let copies = copies_sent(sim).await;
            assert_eq!(copies.as_flattened().iter().sum::<u64>(), 1, "{copies:?}");
            assert_eq!(copies[leader], [0, 0], "the leader feeds an observer");
        }
    });
}

#[test]
fn others_take_over_from_a_dead_relay_and_a_dead_source_without_a_snapshot() {
    check(OBSERVED, async |sim| {
        let at = copies_sent(sim).await.as_flattened().iter().position(|&copies| copies == 1).unwrap();
        let (source, relay, other) = (at / 2, FAR[at % 2], FAR[1 - at % 2]);
        let snapshots = || FAR.map(|observer| sim.world().snapshots_installed(observer));
        let before = snapshots();
        for victim in [relay, source] {
            sim.world().crash(victim, Crash::PowerLoss);
            sim.sleep_ms(1_000).await;
            until_fed(sim, &[other, NEAR]).await;
        }
        sim.world().start(relay);
        sim.world().start(source);
        sim.check_at_rest().await;
        assert_eq!(snapshots(), before);
    });
}

#[test]
fn a_feed_resumes_although_the_last_entries_of_a_broken_link_come_late() {
    check(OBSERVED, async |sim| {
        for _ in 0..20 {
            fill(sim, 0, 10, 10).await;
            for voter in VOTERS {
                [FAR[0], FAR[1], NEAR].into_iter().for_each(|far| sim.world().reset_link(voter, far, 3, 300));
            }
            sim.sleep_ms(1_000).await;
            until_fed(sim, &[FAR[0], FAR[1], NEAR]).await;
        }
    });
}

#[test]
fn a_far_observer_needs_one_round_trip_also_for_a_pipeline_across_groups() {
    check(Shape { groups: 3, ..OBSERVED }, async |sim| {
        until_fed(sim, &FAR).await;
        sim.sleep_ms(3_000).await;
        for observer in FAR {
            let mut client = sim.connect(observer);
            for (command, depth) in ["SET key# x", "GET key#", "RL.SYNC"].map(|c| [(c, 1), (c, 100)]).concat()
            {
                let sent_ms = sim.now_ms();
                client
                    .send(&(0..depth).map(|key| command.replace('#', &key.to_string())).collect::<Vec<_>>());
                for _ in 0..depth {
                    assert!(!matches!(client.receive().await.unwrap(), Value::Error(_)));
                }
                let took_ms = sim.now_ms() - sent_ms;
                assert!(took_ms < FAR_ROUND_TRIP_MS + 30, "{depth} x {command} took {took_ms} ms");
            }
        }
    });
}

#[test]
fn a_cut_off_observer_keeps_serving_says_how_stale_it_is_and_catches_up() {
    check(OBSERVED, async |sim| {
        assert_eq!(sim.call(0, "SET key old").await, ok());
        until_fed(sim, &FAR).await;
        sim.world().partition(&FAR);
        let mut writer = sim.connect(0);
        assert_eq!(writer.call("SET key new").await, ok());
        let token = String::from_utf8(writer.call("RL.TOKEN").await.as_bytes().unwrap().into()).unwrap();
        sim.sleep_ms(1_000).await;
        for observer in FAR {
            let mut reader = read_locally(sim, observer).await;
            assert_error(reader.call("SET key lost").await, "CLUSTERDOWN");
            assert_error(sim.call(observer, "GET key").await, "CLUSTERDOWN");
            assert_eq!(reader.call("GET key").await, bulk("old"));
            assert_error(reader.call(&format!("RL.AFTER {token}")).await, "STALE");
            assert_error(reader.call("GET key").await, "CLUSTERDOWN");
            let nodes = sim.status(observer).await.unwrap().nodes;
            assert!(nodes[observer].stale_ms > Some(5_000), "{nodes:?}");
        }
        sim.world().heal_network();
        until_fed(sim, &FAR).await;
        assert_eq!(read_locally(sim, FAR[0]).await.call("GET key").await, bulk("new"));
    });
}

#[test]
fn observers_with_a_minority_of_voters_acknowledge_nothing() {
    check(OBSERVED, async |sim| {
        assert_eq!(sim.call(0, "SET key old").await, ok());
        until_fed(sim, &[FAR[0], FAR[1], NEAR]).await;
        let (leader, followers) = roles(sim).await;
        sim.world().partition(&followers);
        assert_error(sim.call(leader, "SET key lost").await, "UNKNOWN");
        for machine in [leader, FAR[0], FAR[1], NEAR] {
            assert_error(sim.call(machine, "SET key lost").await, "CLUSTERDOWN");
            assert_error(sim.call(machine, "RL.SYNC").await, "CLUSTERDOWN");
            assert_eq!(read_locally(sim, machine).await.call("GET key").await, bulk("old"));
        }
    });
}

#[test]
fn a_slow_link_finishes_its_snapshot_while_writes_go_on() {
    check_with(Tuning { far_bytes_per_ms: 40, ..Tuning::default() }, 0..3, TRIO, async |sim| {
        fill_with_noise(sim, ROUTER, 200).await;
        let (started_ms, observer) = (sim.now_ms(), sim.world().add_observer(2, VOTERS));
        while sim.world().snapshots_installed(observer) == 0 {
            fill_with_noise(sim, ROUTER, 1).await;
            sim.sleep_ms(250).await;
        }
        assert!(sim.now_ms() - started_ms > 15_000, "the link is not slow");
        sim.check_at_rest().await;
        assert_eq!(sim.world().snapshots_installed(observer), 1, "the log was not kept for the observer");
    });
}

#[test]
fn no_log_is_kept_for_a_removed_observer_or_one_that_found_another_source() {
    check(OBSERVED, async |sim| {
        let at = copies_sent(sim).await.as_flattened().iter().position(|&copies| copies == 1).unwrap();
        let (source, relay) = (at / 2, FAR[at % 2]);
        sim.world().cut(source, relay);
        sim.world().cut(relay, source);
        carry_out(sim, Change::RemoveNode { node: name_of(NEAR) }).await;
        sim.until("the link times out", |world| !world.is_linked(source, relay)).await;
        fill(sim, 0, 8, 4_000).await;
        sim.world().heal_network();
        sim.check_at_rest().await;
    });
}

#[test]
fn no_log_is_kept_without_bound_for_dead_observers() {
    check(OBSERVED, async |sim| {
        until_fed(sim, &[FAR[0], FAR[1], NEAR]).await;
        FAR.into_iter().for_each(|observer| sim.world().crash(observer, Crash::PowerLoss));
        sim.world().set_paused(NEAR, true);
        sim.sleep_ms(1_000).await;
        fill(sim, 0, 200, 4_000).await;
        let is_trimmed = |world: &ringleader_sim::World| VOTERS.iter().all(|&id| world.log_segments(id) < 10);
        sim.within(1_000, sim.until("logs are trimmed", is_trimmed)).await.expect("logs are kept");
        FAR.into_iter().for_each(|observer| sim.world().start(observer));
        sim.world().set_paused(NEAR, false);
        sim.check_at_rest().await;
    });
}

#[test]
fn a_local_read_shows_no_half_of_a_transaction_whose_keys_have_moved_apart() {
    let shape = Shape { voters: 3, routers: 0, observers: 1, groups: 2, replicas: 1 };
    check(shape, async |sim| {
        let (observer, source) = (3, Ring::even(2).owner(1));
        let keys = (0..).map(|number| format!("moving{number}"));
        let moving = keys.into_iter().find(|key| ring::point_of(key.as_bytes()) == 1).unwrap();
        let (staying, holder) = (key_in(source, 2), sim.leader(source).await);
        assert_eq!(sim.call(holder, &format!("MSET {moving} old {staying} old")).await, ok());
        let mut reader = read_locally(sim, observer).await;
        assert_eq!(reader.call("RL.SYNC").await, ok());

        sim.world().congest(holder, observer);
        assert_eq!(sim.call(holder, &format!("MSET {moving} new {staying} new")).await, ok());
        carry_out(sim, Change::AddPoint { point: 1, group: 3 - source }).await;
        sim.sleep_ms(1_000).await;
        reader.send(&[format!("MGET {moving} {staying}")]);
        sim.sleep_ms(50).await;
        sim.world().heal_network();
        assert_eq!(next_within(sim, 5_000, &mut reader).await, "new new");
    });
}

#[test]
fn a_local_read_never_hides_a_key_that_was_renewed_in_time() {
    let reads = ["GET key", "EXISTS key", "MGET key other", "SCAN 0", "KEYS *", "RANDOMKEY", "TYPE key"];
    for (read, renewal) in reads.into_iter().zip(["PERSIST key", "PEXPIRE key 9000"].into_iter().cycle()) {
        check_with(Tuning::default(), 0..2, OBSERVED, async move |sim| {
            let (leader, mut reader) = (sim.leader(1).await, read_locally(sim, FAR[0]).await);
            assert_eq!(sim.call(leader, "SET key value PX 1500").await, ok());
            let (set_ms, present) = (sim.now_ms(), sim.call(leader, read).await);
            // KEYS takes two round trips, so vary where they fall.
            sim.sleep_between_ms(500..=900).await;
            let renewer = sim.clone();
            let renewed = sim.spawn(async move {
                renewer.sleep_ms(set_ms + 1_450 - renewer.now_ms()).await;
                renewer.call(leader, renewal).await
            });
            while sim.now_ms() < set_ms + 2_500 {
                assert_eq!(reader.call(read).await, present, "{read} at {} ms", sim.now_ms() - set_ms);
                sim.sleep_ms(5).await;
            }
            assert_eq!(renewed.await, Ok(Value::Integer(1)));
        });
    }
}

#[test]
fn a_local_read_shows_no_key_past_its_time() {
    check(OBSERVED, async |sim| {
        let (leader, mut reader) = (sim.leader(1).await, read_locally(sim, FAR[0]).await);
        sim.world().set_clock_error(FAR[0], -3_600_000);
        for command in ["SET soon value PX 3000", "SET later value PX 9000", "SET lasting value"] {
            assert_eq!(sim.call(leader, command).await, ok());
        }
        sim.sleep_ms(3_020).await;
        assert_eq!(reader.call("GET soon").await, Value::Null);
        until_fed(sim, &FAR).await;

        sim.world().partition(&FAR);
        assert_eq!(sim.call(leader, "PERSIST later").await, Value::Integer(1));
        sim.sleep_ms(6_000).await;
        let asked_ms = sim.now_ms();
        assert_error(reader.call("GET later").await, "STALE");
        assert_eq!(reader.call("GET soon").await, Value::Null);
        assert_eq!(reader.call("GET lasting").await, bulk("value"));
        assert!(sim.now_ms() - asked_ms < 5, "a read waited for a leader");

        sim.world().heal_network();
        until_fed(sim, &FAR).await;
        assert_eq!(reader.call("GET later").await, bulk("value"));
    });
}
