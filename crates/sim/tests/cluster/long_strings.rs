//! Bounded commands that read more than their keys' own rows.

use std::cell::Cell;
use std::rc::Rc;

use crate::*;

fn zeros_then_x(zeros: usize) -> Value {
    Value::Bulk([&vec![0; zeros][..], b"x"].concat().into())
}

#[test]
fn a_read_that_turns_out_long_keeps_its_place_in_a_pipeline() {
    check(TRIO, async |sim| {
        let mut client = sim.connect(ROUTER);
        client.call("SETRANGE k 1100000 x").await;
        client.send(&["GETSET k short", "APPEND k er", "GET k"]);
        assert!(client.receive().await == Some(zeros_then_x(1_100_000)));
        assert_eq!(client.receive().await, Some(Value::Integer(7)));
        assert_eq!(client.receive().await, Some(bulk("shorter")));
    });
}

#[test]
fn a_transaction_starts_over_if_a_move_freezes_a_key_that_it_has_read_in_part() {
    check(Shape { groups: 2, ..TRIO }, async |sim| {
        let (keys, is_done) = ([key_in(1, 2), key_in(2, 2)], Rc::new(Cell::new(false)));
        let mut client = sim.connect(ROUTER);
        for key in &keys {
            client.call(&format!("SETRANGE {key} 8000 x")).await;
        }
        let reads = sim.spawn({
            let (request, is_done) = (format!("MGET {}", keys.join(" ")), is_done.clone());
            async move {
                while !is_done.get() {
                    assert!(client.call(&request).await == Value::Array(vec![zeros_then_x(8000); 2]));
                }
            }
        });
        carry_out(sim, Change::RemoveGroup { group: 2 }).await;
        is_done.set(true);
        reads.await.unwrap();
    });
}

#[test]
fn large_strings_of_several_groups_are_fetched_together_and_only_for_their_bytes() {
    check_with(Tuning::default(), 0..2, THREE_GROUPS, async |sim| {
        const VALUE_BYTES: usize = 20_000;
        fill(sim, ROUTER, 60, VALUE_BYTES).await;
        for group in 1..=3 {
            set_leader(sim, group, group as MachineId - 1).await;
        }
        let keys = (0..60).map(|number| format!(" key{number}")).collect::<String>();
        let mut client = sim.connect(ROUTER);
        let sent_bytes = || (0..3).map(|from| sim.world().bytes_sent(from, (from + 1) % 3)).sum::<u64>();
        let before = sent_bytes();
        assert_eq!(client.call(&format!("EXISTS{keys}")).await, Value::Integer(60));
        assert!(sent_bytes() - before < VALUE_BYTES as u64);
        let before = sim.world().messages_sent();
        let expected = Value::Array(vec![Value::Bulk("x".repeat(VALUE_BYTES).into()); 60]);
        assert!(client.call(&format!("MGET{keys}")).await == expected);
        let messages = sim.world().messages_sent() - before;
        assert!(messages < 60, "{messages} messages");
    });
}
