//! Keys that change groups, and groups that change nodes.

use ringleader_sim::{Crash, Load, Weather};

use crate::*;

const PAIR: Shape = Shape { groups: 2, ..TRIO };
const ADD_GROUP: Change = Change::AddGroup { nodes: None, points: None };

/// Makes each change under load and kills each node in turn meanwhile. No client may see an error.
fn check_under_kills(shape: Shape, changes: fn() -> Vec<Change>) {
    check_with(Tuning::default(), 0..2, shape, async move |sim| {
        let load = Load::start(sim, Weather::Gentle, 20_000).await;
        for change in changes() {
            let accepted = sim.change(0, change).await.unwrap();
            assert!(!sim.status(0).await.unwrap().has_finished(&accepted));
            let mut victims = sim.machines();
            victims.rotate_left(sim.any_machine());
            for victim in victims {
                sim.sleep_between_ms(0..=20).await;
                sim.world().crash(victim, Crash::Kill);
                sim.world().start(victim);
                sim.until_linked().await;
            }
            assert!(sim.until_settled().await.has_finished(&accepted));
        }
        load.finish().await;
        sim.check_at_rest().await;
    });
}

#[test]
fn a_group_is_added_despite_kills() {
    check_under_kills(TRIO, || vec![ADD_GROUP]);
}

#[test]
fn a_group_is_removed_despite_kills() {
    check_under_kills(PAIR, || vec![Change::RemoveGroup { group: 1 }]);
}

#[test]
fn point_1_is_added_and_removed_despite_kills() {
    check_under_kills(PAIR, || {
        let group = 3 - Ring::even(2).owner(1);
        vec![Change::AddPoint { point: 1, group }, Change::RemovePoint { point: 1 }]
    });
}

#[test]
fn all_three_voters_are_replaced_despite_kills() {
    check_under_kills(Shape { voters: 6, ..TRIO }, || {
        vec![Change::SetVoters { group: 1, nodes: names(&[3, 4, 5]) }]
    });
}

#[test]
fn a_node_is_removed_despite_kills() {
    check_under_kills(Shape { voters: 4, ..PAIR }, || vec![Change::RemoveNode { node: name_of(1) }]);
}

#[test]
fn an_arc_that_leaves_and_returns_revives_nothing_and_keeps_expiry_times() {
    check(TRIO, async |sim| {
        fill(sim, ROUTER, 40, 1).await;
        let mut client = sim.connect(ROUTER);
        for number in 0..20 {
            assert_eq!(client.call(&format!("EXPIREAT key{number} 1900000000")).await, Value::Integer(1));
        }
        carry_out(sim, ADD_GROUP).await;
        for number in 20..40 {
            assert_eq!(client.call(&format!("DEL key{number}")).await, Value::Integer(1));
        }
        carry_out(sim, Change::RemoveGroup { group: 2 }).await;
        for number in 0..40 {
            let expected = if number < 20 { 1_900_000_000 } else { -2 };
            assert_eq!(client.call(&format!("EXPIRETIME key{number}")).await, Value::Integer(expected));
        }
        assert_eq!(client.call("DBSIZE").await, Value::Integer(20));
    });
}

/// Starts to move all of group 1's keys, and stalls that after some pieces. Returns the source's leader.
async fn stall_a_move(sim: &Sim) -> MachineId {
    fill(sim, 0, 200, 10_000).await;
    carry_out(sim, Change::AddGroup { nodes: Some(names(&[3])), points: Some(0) }).await;
    let leader = sim.leader(1).await;
    sim.change(0, Change::RemoveGroup { group: 1 }).await.unwrap();
    sim.until("pieces have arrived", |world| world.log_segments(3) >= 3).await;
    sim.world().congest(leader, 3);
    assert!(!sim.status(0).await.unwrap().work.is_empty());
    leader
}

#[test]
fn a_flush_during_a_move_reaches_the_rows_already_copied() {
    check(Shape { voters: 4, ..TRIO }, async |sim| {
        let leader = stall_a_move(sim).await;
        assert_eq!(sim.call((leader + 1) % 3, "FLUSHDB").await, ok());
        sim.world().heal_network();
        sim.until_settled().await;
        assert_eq!(sim.call(0, "KEYS *").await, Value::Array(Vec::new()));
        assert_eq!(sim.call(0, "DBSIZE").await, Value::Integer(0));
    });
}

#[test]
fn a_move_that_starts_over_revives_nothing_from_its_first_try() {
    check(Shape { voters: 4, ..TRIO }, async |sim| {
        let leader = stall_a_move(sim).await;
        let mut client = sim.connect((leader + 1) % 3);
        for number in 1..200 {
            assert_eq!(client.call(&format!("DEL key{number}")).await, Value::Integer(1));
        }
        sim.world().crash(leader, Crash::PowerLoss);
        sim.until_settled().await;
        assert_eq!(client.call("KEYS *").await, Value::Array(vec![bulk("key0")]));
    });
}

#[test]
fn the_target_serves_no_key_before_the_source_has_committed_its_loss() {
    for delay_us in (0..12_000).step_by(500) {
        check_with(Tuning::default(), 0..1, Shape { voters: 4, ..TRIO }, async move |sim| {
            assert_eq!(sim.call(0, "SET key 1").await, ok());
            carry_out(sim, Change::AddGroup { nodes: Some(names(&[3])), points: Some(0) }).await;
            let (leader, followers) = roles(sim).await;
            sim.change(0, Change::RemoveGroup { group: 1 }).await.unwrap();
            sim.sleep_us(delay_us).await;
            followers.into_iter().for_each(|follower| sim.world().congest(leader, follower));
            sim.sleep_ms(100).await;
            // The next leader of the source may never have heard that the keys were given away.
            followers.into_iter().for_each(|follower| sim.world().reset_link(leader, follower, 0, 0));
            sim.world().crash(leader, Crash::Kill);
            let mut client = sim.connect(followers[0]);
            assert_eq!(client.call("INCR key").await, Value::Integer(2));
            sim.until_settled().await;
            assert_eq!(client.call("GET key").await, bulk("2"));
        });
    }
}

#[test]
fn a_scan_begun_before_a_move_and_finished_elsewhere_misses_no_key() {
    check(PAIR, async |sim| {
        fill(sim, ROUTER, 100, 1).await;
        let (mut cursor, mut found) = ("0".to_owned(), std::collections::BTreeSet::new());
        let mut changes = [ADD_GROUP, Change::RemoveGroup { group: 1 }, ADD_GROUP].into_iter();
        while found.is_empty() || cursor != "0" {
            let page = sim.call(sim.any_machine(), &format!("SCAN {cursor} COUNT 10")).await;
            let [next, keys] = page.as_elements().unwrap() else { panic!("{page:?}") };
            cursor = String::from_utf8_lossy(next.as_bytes().unwrap()).into_owned();
            found.extend(keys.as_elements().unwrap().iter().map(|key| key.as_bytes().unwrap().to_vec()));
            if let Some(change) = changes.next() {
                carry_out(sim, change).await;
            }
        }
        assert_eq!((found.len(), changes.len()), (100, 0));
    });
}

#[test]
fn a_node_that_missed_the_end_of_a_group_serves_its_keys_without_an_error() {
    check(PAIR, async |sim| {
        let key = key_in(1, 2);
        sim.world().crash(ROUTER, Crash::Kill);
        carry_out(sim, Change::RemoveGroup { group: 1 }).await;
        sim.until("the group is erased", |world| (0..3).all(|id| world.store_count(id) == 2)).await;
        sim.world().start(ROUTER);
        assert_eq!(sim.call(ROUTER, &format!("INCR {key}")).await, Value::Integer(1));
    });
}

/// Each move is over in about the time of one try, so try after try finds some keys between two groups.
#[test]
fn a_request_for_all_keys_outlasts_a_long_series_of_moves() {
    let tuning = Tuning { latency_us: 15_000..=30_000, sync_us: 500..=1_000, ..Tuning::default() };
    check_with(tuning, 0..2, Shape { voters: 5, groups: 16, ..TRIO }, async |sim| {
        let mut client = sim.connect(0);
        assert_eq!(last_reply(&mut client, &["MSET a 1 b 2 c 3"]).await, "OK");
        let operator = sim.clone();
        let changes = async move {
            for group in 15..=16 {
                carry_out(&operator, Change::RemoveGroup { group }).await;
            }
        };
        let mut changes = sim.spawn(changes);
        while changes.try_recv().unwrap().is_none() {
            assert_eq!(client.call("DBSIZE").await, Value::Integer(3));
            assert_eq!(client.call("KEYS a").await, Value::Array(vec![bulk("a")]));
        }
    });
}
