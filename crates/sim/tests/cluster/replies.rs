//! Replies and retries.

use protocol::{Answer, Request};
use ringleader_sim::Crash;

use crate::*;

#[test]
fn a_deposed_leader_answers_no_read_not_even_with_nil() {
    check(TRIO, async |sim| {
        let (leader, _) = roles(sim).await;
        assert_eq!(sim.call(leader, "SET key old").await, ok());
        sim.world().set_paused(leader, true);
        sim.world().partition(&[leader]);
        assert_eq!(sim.call(ROUTER, "MSET key new other new").await, ok());
        let mut readers = ["GET key", "GET other", "SETNX key x", "KEYS *"].map(|command| {
            let mut reader = sim.connect(leader);
            reader.send(&[command]);
            reader
        });
        sim.world().set_paused(leader, false);
        for reader in &mut readers {
            let reply = reader.receive().await;
            assert!(matches!(reply, Some(Value::Error(_))), "{reply:?}");
        }
    });
}

#[test]
fn a_nil_or_an_error_waits_until_what_it_saw_is_committed() {
    check(TRIO, async |sim| {
        let (_, followers) = roles(sim).await;
        assert_eq!(sim.call(ROUTER, "MSET gone 1 number 1 untouched 1").await, ok());
        followers.into_iter().for_each(|follower| sim.world().set_log_stalled(follower, true));
        let mut clients = [(); 3].map(|()| sim.connect(ROUTER));
        clients[0].send(&["DEL gone", "SET number text"]);
        sim.sleep_ms(10).await;
        clients[1].send(&["GET gone"]);
        clients[2].send(&["INCR number"]);
        for client in &mut clients {
            assert_eq!(sim.within(200, client.receive()).await, None);
        }
        assert_eq!(sim.call(ROUTER, "GET untouched").await, bulk("1"));
        followers.into_iter().for_each(|follower| sim.world().set_log_stalled(follower, false));
        assert_eq!(clients[1].receive().await, Some(Value::Null));
        assert_error(clients[2].receive().await.unwrap(), "ERR value");
    });
}

#[test]
fn a_held_reply_is_tried_again_when_its_entry_is_replaced() {
    check(TRIO, async |sim| {
        let (leader, _) = roles(sim).await;
        sim.world().partition(&[leader]);
        let mut client = sim.connect(leader);
        client.send(&["INCR count"]);
        assert_eq!(sim.call(ROUTER, "SET count 10").await, ok());
        sim.world().heal_network();
        assert_eq!(client.receive().await, Some(Value::Integer(11)));
    });
}

#[test]
fn a_write_whose_answer_was_lost_is_answered_from_its_receipt() {
    check(TRIO, async |sim| {
        let (leader, [follower, _]) = roles(sim).await;
        sim.world().congest(leader, ROUTER);
        let mut client = sim.connect(ROUTER);
        client.send(&["INCR count"]);
        sim.sleep_ms(50).await;
        assert_eq!(sim.call(follower, "INCR count").await, Value::Integer(2));
        sim.world().crash(leader, Crash::PowerLoss);
        assert_eq!(client.receive().await, Some(Value::Integer(1)));
        assert_eq!(client.call("GET count").await, bulk("2"));
    });
}

/// A `DEL` that finds nothing leaves no receipt, so only its term can stop a late copy.
#[test]
fn a_batch_is_refused_in_any_other_term() {
    check(TRIO, async |sim| {
        let (leader, [follower, _]) = roles(sim).await;
        sim.world().congest(ROUTER, leader);
        let mut client = sim.connect(ROUTER);
        client.send(&["DEL key"]);
        set_leader(sim, 1, follower).await;
        assert_eq!(client.receive().await, Some(Value::Integer(0)));
        assert_eq!(sim.call(follower, "SET key kept").await, ok());
        set_leader(sim, 1, leader).await;
        sim.world().heal_network();
        assert_eq!(client.call("GET key").await, bulk("kept"));
    });
}

#[test]
fn a_batch_that_was_overtaken_on_an_old_link_does_not_run() {
    check_with(Tuning::default(), 0..20, TRIO, async |sim| {
        let (leader, _) = roles(sim).await;
        sim.world().congest(ROUTER, leader);
        let mut client = sim.connect(ROUTER);
        client.send(&["DEL key"]);
        sim.sleep_ms(1).await;
        sim.world().reset_link(ROUTER, leader, usize::MAX, 1_000);
        sim.world().heal_network();
        assert_eq!(client.receive().await, Some(Value::Integer(0)));
        assert_eq!(sim.call(leader, "SET key kept").await, ok());
        sim.sleep_ms(1_000).await;
        assert_eq!(client.call("GET key").await, bulk("kept"));
    });
}

#[test]
fn a_pipeline_of_many_batches_runs_once_and_in_order_across_a_failover() {
    check(TRIO, async |sim| {
        let (leader, _) = roles(sim).await;
        fill(sim, ROUTER, 1, 100_000).await;
        let mut client = sim.connect(ROUTER);
        let command = |number| if number % 100 == 0 { "GET key0" } else { "INCR count" };
        client.send(&(0..6_000).map(command).collect::<Vec<_>>());
        let mut count = 0;
        for number in 0..6_000 {
            if number == 1_000 {
                sim.sleep_between_ms(0..=2).await;
                sim.world().crash(leader, Crash::Kill);
            }
            let reply = client.receive().await.unwrap();
            count += i64::from(number % 100 != 0);
            assert!(number % 100 == 0 || reply == Value::Integer(count), "{reply:?} for {count}");
        }
    });
}

#[test]
fn more_writers_than_receipt_slots_each_run_once_across_a_failover() {
    check(TRIO, async |sim| {
        let (leader, _) = roles(sim).await;
        sim.world().congest(leader, ROUTER);
        let mut clients: Vec<_> = (0..400).map(|_| sim.connect(ROUTER)).collect();
        for client in &mut clients {
            client.send(&["INCR count"]);
            sim.sleep_ms(1).await;
        }
        sim.world().crash(leader, Crash::PowerLoss);
        for (count, client) in (1..).zip(&mut clients) {
            assert_eq!(client.receive().await, Some(Value::Integer(count)));
        }
    });
}

#[test]
fn receipts_do_not_pile_up() {
    check(TRIO, async |sim| {
        let mut rows = Vec::new();
        for _ in 0..2 {
            fill(sim, ROUTER, 100, 1).await;
            let Ok(Answer::Verified(verification)) = sim.request(0, Request::Verify).await else { panic!() };
            rows.push(verification.groups[1].replicas[0].rows.unwrap());
        }
        assert_eq!(rows[0], rows[1]);
    });
}

#[test]
fn a_removed_group_still_answers_from_its_receipts() {
    check(Shape { groups: 2, ..TRIO }, async |sim| {
        let (leader, key) = (sim.leader(1).await, key_in(1, 2));
        sim.world().congest(leader, ROUTER);
        let mut client = sim.connect(ROUTER);
        client.send(&[format!("INCR {key}")]);
        sim.sleep_ms(50).await;
        carry_out(sim, Change::RemoveGroup { group: 1 }).await;
        sim.world().reset_link(leader, ROUTER, 0, 0);
        sim.world().heal_network();
        assert_eq!(client.receive().await, Some(Value::Integer(1)));
        assert_eq!(client.call(&format!("GET {key}")).await, bulk("1"));
    });
}

#[test]
fn a_write_in_flight_ends_in_unknown_and_a_later_one_in_clusterdown() {
    check(TRIO, async |sim| {
        let (_, followers) = roles(sim).await;
        followers.into_iter().for_each(|follower| sim.world().crash(follower, Crash::PowerLoss));
        let (mut client, started_ms) = (sim.connect(ROUTER), sim.now_ms());
        assert_error(client.call("INCR doubtful").await, "UNKNOWN");
        assert_eq!(client.receive().await, None);
        let mut client = sim.connect(ROUTER);
        assert_error(client.call("INCR refused").await, "CLUSTERDOWN");
        assert!(sim.now_ms() - started_ms < 8_000);
        followers.into_iter().for_each(|follower| sim.world().start(follower));
        assert_eq!(client.call("GET refused").await, Value::Null);
        assert!([Value::Null, bulk("1")].contains(&client.call("GET doubtful").await));
    });
}

#[test]
fn an_acknowledged_flush_never_reaches_an_empty_group_late() {
    check(TRIO, async |sim| {
        let (_, [follower, _]) = roles(sim).await;
        carry_out(sim, Change::AddGroup { nodes: Some(names(&[follower])), points: Some(0) }).await;
        sim.until_settled().await;
        sim.world().cut(ROUTER, follower);
        sim.world().cut(follower, ROUTER);
        assert_eq!(sim.call(ROUTER, "FLUSHDB").await, ok());
        assert_eq!(sim.call(follower, "SET key kept").await, ok());
        carry_out(sim, Change::RemoveGroup { group: 1 }).await;
        assert!(sim.world().is_linked(ROUTER, follower), "what waited on the link is lost");
        sim.world().heal_network();
        sim.sleep_ms(100).await;
        assert_eq!(sim.call(ROUTER, "GET key").await, bulk("kept"));
    });
}

#[test]
fn a_pipeline_across_groups_keeps_its_order() {
    for is_coordinator_cut_off in [false, true] {
        check(Shape { groups: 2, ..TRIO }, async move |sim| {
            let (slow, quick) = (sim.leader(1).await, sim.leader(2).await);
            let (first, second) = (key_in(1, 2), key_in(2, 2));
            sim.world().congest(ROUTER, slow);
            if is_coordinator_cut_off {
                sim.world().congest(quick, slow);
            }
            let mut client = sim.connect(ROUTER);
            client.send(&[format!("SET {first} 1"), format!("INCR {second}")]);
            sim.sleep_ms(50).await;
            if sim.within(50, sim.call(quick, &format!("GET {second}"))).await == Some(bulk("1")) {
                assert_eq!(sim.call(slow, &format!("GET {first}")).await, bulk("1"));
            }
            sim.world().heal_network();
            assert_eq!(
                [client.receive().await, client.receive().await],
                [Some(ok()), Some(Value::Integer(1))]
            );
        });
    }
}

#[test]
fn a_leader_with_a_slower_clock_revives_no_key() {
    for read in ["GET key", "KEYS *", "SCAN 0"] {
        check(TRIO, async move |sim| {
            let (leader, _) = roles(sim).await;
            let absent = sim.call(ROUTER, read).await;
            assert_eq!(sim.call(ROUTER, "SET key value PX 200").await, ok());
            assert_ne!(sim.call(ROUTER, read).await, absent);
            // Little enough to pass for right.
            sim.world().step_clock(leader, 220);
            assert_eq!(sim.call(ROUTER, read).await, absent);
            sim.world().crash(leader, Crash::Kill);
            assert_eq!(sim.call(ROUTER, "GET key").await, Value::Null);
        });
    }
}

#[test]
fn full_disks_refuse_writes_by_name_and_serve_reads() {
    check(TRIO, async |sim| {
        assert_eq!(sim.call(ROUTER, "SET key old").await, ok());
        sim.world().set_disk_full(0, true);
        sim.sleep_ms(100).await;
        assert_eq!(sim.call(ROUTER, "SET key kept").await, ok());
        sim.world().set_disk_full(1, true);
        sim.sleep_ms(100).await;
        assert_error(sim.call(ROUTER, "SET key refused").await, "ERR the disk of node n");
        assert_eq!(sim.call(ROUTER, "GET key").await, bulk("kept"));
        sim.world().set_disk_full(1, false);
        sim.sleep_ms(100).await;
        assert_eq!(sim.call(ROUTER, "SET key new").await, ok());
    });
}

#[test]
fn a_long_pipeline_without_a_quorum_waits_only_once() {
    check(TRIO, async |sim| {
        roles(sim).await;
        sim.world().partition(&[ROUTER]);
        sim.sleep_ms(1_000).await;
        let (mut client, started_ms) = (sim.connect(ROUTER), sim.now_ms());
        client.send(&["GET key"; 7_000]);
        for _ in 0..7_000 {
            assert_error(client.receive().await.unwrap(), "CLUSTERDOWN");
        }
        assert!(sim.now_ms() - started_ms < 4_000);
    });
}

#[test]
fn a_pipeline_that_fills_every_batch_does_not_starve_the_other_clients() {
    check(TRIO, async |sim| {
        sim.call(0, &format!("SET big {}", "x".repeat(1 << 20))).await;
        // It is the first in every batch that it shares, and is never out of requests.
        let mut heavy = sim.connect(ROUTER);
        heavy.send(&["STRLEN big"; 3_000]);
        let mut light = sim.connect(ROUTER);
        assert_eq!(sim.within(10, light.call("EXISTS big")).await, Some(Value::Integer(1)));
    });
}
