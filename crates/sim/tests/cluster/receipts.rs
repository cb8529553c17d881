//! Receipts go once nobody can ask for them, and no sooner.

use protocol::{Answer, Request};
use ringleader_sim::Crash;

use crate::*;

const LARGE_BYTES: usize = 200_000;

async fn rows_of_group(sim: &Sim) -> u64 {
    let Ok(Answer::Verified(verification)) = sim.request(0, Request::Verify).await else {
        panic!("no answer")
    };
    verification.groups.iter().find(|group| group.id == 1).unwrap().replicas[0].rows.unwrap()
}

/// What a snapshot of the rows takes.
async fn stored_bytes(sim: &Sim) -> u64 {
    let (leader, [follower, _]) = roles(sim).await;
    sim.world().damage_store(follower, 1, ringleader_sim::Damage::Manifest);
    sim.world().crash(follower, Crash::Kill);
    let before = sim.world().bytes_sent(leader, follower);
    sim.world().start(follower);
    sim.until("it is rebuilt", |world| !world.is_damaged(follower)).await;
    sim.world().bytes_sent(leader, follower) - before
}

#[test]
fn a_large_receipt_goes_on_a_quiet_cluster_also_after_a_failover() {
    for fails_over in [false, true] {
        check(TRIO, async move |sim| {
            let (leader, [next, _]) = roles(sim).await;
            fill(sim, ROUTER, 1, LARGE_BYTES).await;
            sim.call(ROUTER, "GETDEL key0").await;
            if fails_over {
                set_leader(sim, 1, next).await;
            }
            assert!(stored_bytes(sim).await > LARGE_BYTES as u64, "n{leader} left no receipt");
            sim.sleep_ms(7_000).await;
            assert!(stored_bytes(sim).await < 20_000);
        });
    }
}

#[test]
fn a_large_receipt_stays_while_its_origin_may_ask() {
    check(TRIO, async |sim| {
        let (leader, _) = roles(sim).await;
        fill(sim, ROUTER, 1, LARGE_BYTES).await;
        let mut client = sim.connect(ROUTER);
        sim.world().cut(leader, ROUTER);
        client.send(&["GETDEL key0"]);
        sim.sleep_ms(20).await;
        sim.world().set_paused(ROUTER, true);
        sim.sleep_ms(30_000).await;
        assert_eq!(sim.call(leader, "EXISTS key0").await, Value::Integer(0));
        sim.world().heal_network();
        sim.world().set_paused(ROUTER, false);
        assert!(client.receive().await == Some(Value::Bulk("x".repeat(LARGE_BYTES).into())));
        sim.sleep_ms(2_000).await;
        assert!(stored_bytes(sim).await < 20_000);
    });
}

#[test]
fn a_removed_node_loses_its_receipts_and_its_batches_do_not_run_again() {
    check(TRIO, async |sim| {
        let (leader, _) = roles(sim).await;
        sim.world().cut(leader, ROUTER);
        let mut clients: Vec<_> = (0..5).map(|_| sim.connect(ROUTER)).collect();
        for client in &mut clients {
            client.send(&["INCR counter"]);
            sim.sleep_ms(5).await;
        }
        sim.world().set_paused(ROUTER, true);
        assert_eq!(sim.call(leader, "GET counter").await, bulk("5"));
        let rows = rows_of_group(sim).await;
        carry_out(sim, Change::RemoveNode { node: name_of(ROUTER) }).await;
        sim.sleep_ms(10_000).await;
        assert_eq!(rows_of_group(sim).await, rows - 4, "five receipts give way to one row");

        sim.world().heal_network();
        sim.world().set_paused(ROUTER, false);
        for client in &mut clients {
            assert_error(client.receive().await.unwrap(), "UNKNOWN");
        }
        assert_eq!(sim.call(ROUTER, "INCR counter").await, Value::Integer(6));
    });
}
