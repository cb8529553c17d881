//! Nothing that a connection holds outlives its user's right to it, on any node.

use futures::future::join;

use crate::*;

/// A RESP3 connection of a user who may do anything, after it has sent `requests`.
async fn holding(sim: &Sim, machine: MachineId, requests: &[&str]) -> Connection {
    change_user(sim, "reset on >pw ~* &* +@all").await;
    let mut client = sim.connect(machine);
    client.call("HELLO 3 AUTH app pw").await;
    for request in requests {
        let reply = client.call(request).await;
        assert!(!matches!(reply, Value::Error(_)), "{request}: {reply:?}");
    }
    client
}

async fn change_user(sim: &Sim, rules: &str) {
    assert_eq!(sim.call(0, &format!("ACL SETUSER app {rules}")).await, ok());
}

async fn make_noise(sim: &Sim) {
    let noise = ["SET secret 1", "PUBLISH news hi", "SPUBLISH news hi"];
    last_reply(&mut sim.connect(1), &noise).await;
}

#[test]
fn a_listener_is_closed_when_it_loses_any_right_that_it_needs() {
    check_with(Tuning::default(), 0..2, TRIO, async |sim| {
        sim.call(0, "CONFIG SET notify-keyspace-events KA").await;
        for (request, losses) in [
            ("CLIENT TRACKING on BCAST", &["resetkeys ~mine:*", "-client|tracking"][..]),
            ("CLIENT TRACKING on", &["-client"]),
            ("SUBSCRIBE news", &["resetchannels &other", "-subscribe"]),
            ("SSUBSCRIBE news", &["resetchannels", "-@pubsub"]),
            ("PSUBSCRIBE __keyspace*", &["resetchannels &news", "-psubscribe"]),
        ] {
            for (loss, machine) in losses.iter().chain(&["reset"]).zip([ROUTER, 0, 2]) {
                let mut client = holding(sim, machine, &[request]).await;
                change_user(sim, "-flushall >second <pw off").await;
                assert_eq!(client.call("ACL WHOAMI").await, bulk("app"), "{request}");
                change_user(sim, loss).await;
                make_noise(sim).await;
                assert_eq!(next_within(sim, 500, &mut client).await, "closed", "{request}, then {loss}");
            }
        }
    });
}

#[test]
fn a_listener_is_closed_when_it_logs_in_as_a_weaker_user() {
    check(TRIO, async |sim| {
        sim.call(0, "ACL SETUSER weak on >pw ~mine:* +@all").await;
        for request in ["CLIENT TRACKING on BCAST", "SUBSCRIBE news"] {
            let mut client = holding(sim, ROUTER, &[request, "AUTH app pw", "AUTH weak pw"]).await;
            make_noise(sim).await;
            assert_eq!(next_within(sim, 500, &mut client).await, "closed", "{request}");
        }
    });
}

#[test]
fn a_tracker_drops_its_cache_and_hears_no_more_of_keys_that_it_lost() {
    check(TRIO, async |sim| {
        sim.call(0, "ACL SETUSER weak on >pw ~mine +@all").await;
        for by_login in [false, true] {
            let mut client = holding(sim, ROUTER, &["CLIENT TRACKING on", "MGET secret mine"]).await;
            match by_login {
                true => assert_eq!(client.call("AUTH weak pw").await, ok()),
                false => change_user(sim, "resetkeys ~mine").await,
            }
            assert_eq!(next_within(sim, 500, &mut client).await, "invalidate nil");
            make_noise(sim).await;
            sim.call(0, "SET mine 1").await;
            assert_eq!(next_within(sim, 500, &mut client).await, "invalidate mine");
        }
    });
}

#[test]
fn a_redirect_names_no_key_that_either_end_has_lost() {
    check(TRIO, async |sim| {
        let redirect_to = async |listener: &mut Connection| {
            format!("CLIENT TRACKING on BCAST REDIRECT {}", words(&listener.call("CLIENT ID").await))
        };
        let mut listener = holding(sim, 2, &[]).await;
        let mut tracker = sim.connect(ROUTER);
        tracker.call(&redirect_to(&mut listener).await).await;
        change_user(sim, "resetkeys ~mine").await;
        make_noise(sim).await;
        assert_eq!(next_within(sim, 500, &mut listener).await, "invalidate nil");
        drop(tracker);

        let mut listener = sim.connect(2);
        listener.call("HELLO 3").await;
        let mut tracker = holding(sim, ROUTER, &[&redirect_to(&mut listener).await]).await;
        change_user(sim, "resetkeys").await;
        make_noise(sim).await;
        assert_eq!(next_within(sim, 500, &mut tracker).await, "closed");
        assert_eq!(next_within(sim, 500, &mut listener).await, "nothing");
    });
}

#[test]
fn a_waiter_that_loses_its_key_is_refused_at_once_and_pops_nothing() {
    check(TRIO, async |sim| {
        let mut client = holding(sim, ROUTER, &[]).await;
        client.send(&["BLPOP queue 0"]);
        sim.sleep_ms(100).await;
        change_user(sim, "resetkeys").await;
        assert!(next_within(sim, 100, &mut client).await.contains("NOPERM"));
        assert_eq!(last_reply(&mut sim.connect(0), &["RPUSH queue job", "LLEN queue"]).await, "1");
    });
}

#[test]
fn a_try_that_waits_for_a_leader_is_withdrawn() {
    check(Shape { replicas: 1, ..TRIO }, async |sim| {
        let leader = sim.leader(1).await;
        let mut client = holding(sim, ROUTER, &["RPUSH queue job"]).await;
        sim.world().crash(leader, ringleader_sim::Crash::Kill);
        sim.sleep_ms(50).await;
        client.send(&["BLPOP queue 0"]);
        let revoke = sim.call((leader + 1) % 3, "ACL SETUSER app resetkeys");
        assert_eq!(join(revoke, next_within(sim, 2_500, &mut client)).await, (ok(), "closed".into()));
        sim.world().start(leader);
        sim.until_settled().await;
        assert_eq!(words(&sim.call(ROUTER, "LLEN queue").await), "1");
    });
}

#[test]
fn a_watch_tells_nothing_of_a_key_that_was_lost() {
    check(TRIO, async |sim| {
        let mut client = holding(sim, ROUTER, &["WATCH secret", "MULTI", "SET mine 1"]).await;
        change_user(sim, "resetkeys ~mine").await;
        assert_error(client.call("EXEC").await, "EXECABORT");
        assert_eq!(client.call("GET mine").await, Value::Null);
    });
}

#[test]
fn a_snapshot_cannot_be_read_after_its_user_has_lost_keys_or_the_command() {
    check(TRIO, async |sim| {
        for loss in ["resetkeys ~mine", "-@all"] {
            let mut client = holding(sim, ROUTER, &["RL.PIN"]).await;
            change_user(sim, loss).await;
            client.send(&["RL.READPIN 1"]);
            assert!(next_within(sim, 500, &mut client).await.contains("NOPERM"), "{loss}");
        }
    });
}
