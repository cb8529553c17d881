//! Pub/sub and keyspace notifications, across nodes.

use ringleader_sim::Crash;

use crate::*;

async fn subscriber(sim: &Sim, machine: MachineId, command: &str) -> Connection {
    let mut client = sim.connect(machine);
    assert!(words(&client.call(command).await).contains("subscribe"));
    client
}

#[test]
fn a_confirmed_subscriber_gets_what_any_node_publishes() {
    check(Shape { observers: 1, ..THREE_GROUPS }, async |sim| {
        for from in sim.machines() {
            for to in sim.machines() {
                let channel = format!("news{from}{to}");
                let mut plain = subscriber(sim, to, &format!("SUBSCRIBE {channel}")).await;
                let mut pattern = subscriber(sim, to, &format!("PSUBSCRIBE *s{from}{to}")).await;
                let mut sharded = subscriber(sim, to, &format!("SSUBSCRIBE {channel}")).await;
                assert_eq!(sim.call(from, &format!("PUBLISH {channel} a")).await, Value::Integer(2));
                assert_eq!(sim.call(from, &format!("SPUBLISH {channel} b")).await, Value::Integer(1));
                assert_eq!(next_within(sim, 500, &mut plain).await, format!("message {channel} a"));
                assert_eq!(
                    next_within(sim, 500, &mut pattern).await,
                    format!("pmessage *s{from}{to} {channel} a")
                );
                assert_eq!(next_within(sim, 500, &mut sharded).await, format!("smessage {channel} b"));
            }
        }
        let is_forgotten = async || match words(&sim.call(0, "PUBSUB CHANNELS").await) {
            channels if channels.is_empty() => Ok(()),
            channels => Err(channels),
        };
        sim.eventually(is_forgotten).await;
    });
}

#[test]
fn a_publish_within_multi_is_sent_only_on_commit_and_in_order() {
    check(THREE_GROUPS, async |sim| {
        let (mut listener, mut client) = (subscriber(sim, 1, "SUBSCRIBE c").await, sim.connect(ROUTER));
        client.call("WATCH k").await;
        sim.call(0, "SET k changed").await;
        assert_eq!(last_reply(&mut client, &["MULTI", "SET k v", "PUBLISH c never", "EXEC"]).await, "nil");
        let spread = format!("MSET {} v {} v", key_in(1, 3), key_in(3, 3));
        last_reply(
            &mut client,
            &["MULTI", &spread, "PUBLISH c 1", "EXEC", "PUBLISH c 2", "SET k v", "PUBLISH c 3"],
        )
        .await;
        for expected in ["message c 1", "message c 2", "message c 3", "nothing"] {
            assert_eq!(next_within(sim, 500, &mut listener).await, expected);
        }
    });
}

#[test]
fn a_committed_publish_is_sent_once_through_a_failover() {
    check_with(Tuning::default(), 0..30, TRIO, async |sim| {
        let (leader, [follower, _]) = roles(sim).await;
        let (mut listener, mut client) =
            (subscriber(sim, follower, "SUBSCRIBE c").await, sim.connect(ROUTER));
        client.send(&["INCR n", "PUBLISH c done"]);
        let delay_us = sim.rng().u64(..4_000);
        sim.sleep_us(delay_us).await;
        sim.world().crash(leader, Crash::Kill);
        assert_eq!(client.receive().await, Some(Value::Integer(1)));
        assert_eq!(next_within(sim, 500, &mut listener).await, "message c done");
        assert_eq!(next_within(sim, 500, &mut listener).await, "nothing");
    });
}

#[test]
fn a_restarted_node_learns_the_subscriptions() {
    check(TRIO, async |sim| {
        let mut listener = subscriber(sim, ROUTER, "SUBSCRIBE c").await;
        sim.world().crash(0, Crash::Kill);
        sim.world().start(0);
        sim.until_settled().await;
        assert_eq!(sim.call(0, "PUBLISH c again").await, Value::Integer(1));
        assert_eq!(next_within(sim, 500, &mut listener).await, "message c again");
    });
}

#[test]
fn notifications_come_from_every_group_and_for_keys_that_nobody_reads() {
    check(THREE_GROUPS, async |sim| {
        assert_eq!(sim.call(1, "CONFIG SET notify-keyspace-events E$x").await, ok());
        assert_eq!(words(&sim.call(2, "CONFIG GET notify-*").await), "notify-keyspace-events $xE");
        let mut listener = subscriber(sim, ROUTER, "PSUBSCRIBE __key*").await;
        let (one, other) = (key_in(1, 3), key_in(3, 3));
        sim.call(0, &format!("MSET {one} v {other} v")).await;
        sim.call(0, &format!("PEXPIRE {other} 200")).await;
        let mut heard = Vec::new();
        for _ in 0..4 {
            heard.push(
                next_within(sim, 1_000, &mut listener).await.replace("pmessage __key* __keyevent@0__:", ""),
            );
        }
        heard[..2].sort_by_key(|event| event.ends_with(&other));
        assert_eq!(
            heard,
            [format!("set {one}"), format!("set {other}"), format!("expired {other}"), "nothing".into()]
        );
    });
}

#[test]
fn client_list_and_kill_cover_every_node() {
    check(TRIO, async |sim| {
        let mut worker = sim.connect(1);
        worker.call("CLIENT SETNAME worker").await;
        let id = words(&worker.call("CLIENT ID").await);
        let list = words(&sim.call(ROUTER, "CLIENT LIST").await);
        assert!(list.matches("name=").count() == 4 && list.contains(&format!("id={id} ")), "{list}");
        assert_eq!(sim.call(2, &format!("CLIENT KILL ID {id}")).await, Value::Integer(1));
        assert_eq!(worker.receive().await, None);
        sim.world().set_paused(0, true);
        assert!(words(&sim.call(2, "CLIENT LIST").await).contains("cmd=client|list"));
    });
}

#[test]
fn no_message_follows_the_last_unsubscribe() {
    check(Shape { observers: 1, ..TRIO }, async |sim| {
        let mut client = subscriber(sim, 0, "SUBSCRIBE a").await;
        client.call("SUBSCRIBE b").await;
        // Its reply waits for the far observer.
        client.send(&["UNSUBSCRIBE a"]);
        sim.call(0, "PUBLISH b late").await;
        client.send(&["UNSUBSCRIBE b", "ECHO end"]);
        for expected in ["unsubscribe a 1", "message b late", "unsubscribe b 0", "end"] {
            assert_eq!(next_within(sim, 1_000, &mut client).await, expected);
        }
    });
}

#[test]
fn what_waits_for_a_stalled_node_follows_the_memory_for_buffers() {
    let mut tuning = Tuning::default();
    tuning.settings.buffer_bytes = 4 << 20;
    check_with(tuning, 0..1, TRIO, async |sim| {
        let mut listener = subscriber(sim, ROUTER, "SUBSCRIBE news").await;
        sim.world().set_paused(ROUTER, true);
        sim.sleep_ms(500).await;
        let before = sim.world().bytes_sent(0, ROUTER);
        for _ in 0..200 {
            sim.call(0, &format!("PUBLISH news {}", "x".repeat(100_000))).await;
        }
        let queued_bytes = sim.world().bytes_sent(0, ROUTER) - before;
        assert!((4 << 20..5 << 20).contains(&queued_bytes), "{queued_bytes} bytes");
        sim.world().set_paused(ROUTER, false);
        sim.sleep_ms(500).await;
        sim.call(0, "PUBLISH news last").await;
        while words(&listener.receive().await.unwrap()) != "message news last" {}
    });
}
