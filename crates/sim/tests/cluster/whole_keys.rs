//! Commands that carry whole keys or databases, or reach keys that they don't name.

use crate::*;

const THREE_GROUPS: Shape = Shape { groups: 3, ..TRIO };

#[test]
fn swapdb_wakes_a_waiter_and_ends_a_watch() {
    check(THREE_GROUPS, async |sim| {
        let [mut waiter, mut watcher, mut swapper] = [ROUTER, 1, 2].map(|machine| sim.connect(machine));
        let (list, watched) = (key_in(2, 3), key_in(3, 3));
        swapper.call("SELECT 1").await;
        swapper.call(&format!("RPUSH {list} job")).await;
        swapper.call(&format!("SET {watched} new")).await;
        waiter.send(&[format!("BLPOP {list} 0")]);
        for request in [&*format!("WATCH {watched}"), "MULTI", "DBSIZE"] {
            watcher.call(request).await;
        }
        assert_eq!(swapper.call("SWAPDB 0 1").await, ok());
        let swapped_ms = sim.now_ms();
        assert_eq!(waiter.receive().await, Some(Value::Array(vec![Value::Bulk(list.into()), bulk("job")])));
        // A waiter that nobody wakes tries again much later.
        assert!(sim.now_ms() - swapped_ms < 200);
        assert_eq!(watcher.call("EXEC").await, Value::Null);
    });
}

#[test]
fn swaps_during_a_move_lose_no_key() {
    check(THREE_GROUPS, async |sim| {
        fill(sim, ROUTER, 60, 2_000).await;
        let mut client = sim.connect(ROUTER);
        let swaps = sim.spawn(async move {
            for _ in 0..41 {
                assert_eq!(client.call("SWAPDB 0 1").await, ok());
            }
        });
        carry_out(sim, Change::RemoveGroup { group: 2 }).await;
        swaps.await.unwrap();
        let mut client = sim.connect(ROUTER);
        assert_eq!(client.call("KEYS *").await, Value::Array(Vec::new()));
        client.call("SELECT 1").await;
        assert_eq!(client.call("DBSIZE").await, Value::Integer(60));
        for number in 0..60 {
            assert_eq!(client.call(&format!("STRLEN key{number}")).await, Value::Integer(2_000));
        }
    });
}

#[test]
fn sort_weighs_by_keys_of_every_group() {
    check(THREE_GROUPS, async |sim| {
        let mut client = sim.connect(ROUTER);
        for number in 0..20 {
            client.call(&format!("SADD ids {number}")).await;
            client.call(&format!("SET weight{number} -{number}")).await;
        }
        let falling = (0..20).rev().map(|number| Value::Bulk(number.to_string().into()));
        assert_eq!(client.call("SORT_RO ids BY weight*").await, Value::Array(falling.collect()));
    });
}
