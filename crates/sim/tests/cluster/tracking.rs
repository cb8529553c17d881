//! `CLIENT TRACKING`: a cached value is never left stale.

use futures::future::join;
use ringleader_sim::Crash;

use crate::*;

async fn tracker(sim: &Sim, machine: MachineId, options: &str) -> Connection {
    let mut client = sim.connect(machine);
    assert_eq!(
        last_reply(&mut client, &["HELLO 3", format!("CLIENT TRACKING on {options}").trim()]).await,
        "OK"
    );
    client
}

#[test]
fn a_read_is_invalidated_once_by_a_write_through_any_node() {
    check(THREE_GROUPS, async |sim| {
        let (mut client, key) = (tracker(sim, ROUTER, "").await, key_in(2, 3));
        client.call(&format!("GET {key}")).await;
        sim.call(0, &format!("MSET {} v {key} 1", key_in(1, 3))).await;
        sim.call(1, &format!("SET {key} 2")).await;
        assert_eq!(next_within(sim, 500, &mut client).await, format!("invalidate {key}"));
        assert_eq!(next_within(sim, 500, &mut client).await, "nothing");
        sim.call(1, "FLUSHALL").await;
        assert_eq!(next_within(sim, 500, &mut client).await, "invalidate nil");
    });
}

#[test]
fn broadcast_optin_and_noloop_choose_the_keys() {
    check(TRIO, async |sim| {
        let mut broadcast = tracker(sim, 1, "BCAST PREFIX user: NOLOOP").await;
        let mut choosy = tracker(sim, 2, "OPTIN").await;
        last_reply(&mut choosy, &["CLIENT CACHING yes", "GET a", "GET b"]).await;
        broadcast.call("SET user:own v").await;
        sim.call(0, "MSET a v b v user:1 v").await;
        assert_eq!(next_within(sim, 500, &mut broadcast).await, "invalidate user:1");
        assert_eq!(next_within(sim, 500, &mut choosy).await, "invalidate a");
    });
}

#[test]
fn invalidations_are_redirected_to_another_node() {
    check(TRIO, async |sim| {
        let mut listener = sim.connect(1);
        let id = words(&listener.call("CLIENT ID").await);
        listener.call("SUBSCRIBE __redis__:invalidate").await;
        let mut client = sim.connect(2);
        last_reply(&mut client, &[&format!("CLIENT TRACKING on REDIRECT {id}")[..], "GET k"]).await;
        sim.call(0, "SET k v").await;
        assert_eq!(next_within(sim, 500, &mut listener).await, "message __redis__:invalidate k");
    });
}

#[test]
fn a_cache_ends_up_current_despite_races_and_a_failover() {
    check_with(Tuning::default(), 0..20, THREE_GROUPS, async |sim| {
        let (key, other, victim) = (key_in(2, 3), key_in(1, 3), sim.leader(2).await);
        let mut client = tracker(sim, ROUTER, "").await;
        let write = async {
            let (mut writer, fatal) = (sim.connect((victim + 1) % 3), sim.rng().usize(..40));
            for round in 0..20 {
                writer.send(&[format!("INCR {key}")]);
                sim.sleep_between_ms(0..=3).await;
                if round == fatal.min(19) {
                    sim.world().crash(victim, Crash::Kill);
                }
                writer.receive().await;
            }
        };
        let cache = async {
            loop {
                client.send(&[format!("MGET {key} {other}")]);
                let mut value = next_within(sim, 2_000, &mut client).await;
                while value.starts_with("invalidate") {
                    value = next_within(sim, 2_000, &mut client).await;
                }
                if next_within(sim, 2_000, &mut client).await == "nothing" {
                    return value;
                }
            }
        };
        assert_eq!(join(write, cache).await.1, "20 nil");
    });
}

#[test]
fn caching_can_be_asked_for_within_multi() {
    check(TRIO, async |sim| {
        let mut client = tracker(sim, ROUTER, "OPTIN").await;
        last_reply(&mut client, &["MULTI", "CLIENT CACHING yes", "GET k", "EXEC"]).await;
        sim.call(0, "SET k v").await;
        assert_eq!(next_within(sim, 500, &mut client).await, "invalidate k");
    });
}
