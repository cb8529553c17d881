use super::*;

const MIB: usize = 1 << 20;

fn alone(limit_bytes: usize) -> Budget {
    Budget::new(Arc::new(Pool::new(limit_bytes, 1)), 0)
}

fn admitted(budget: &mut Budget) -> Vec<ClientId> {
    std::iter::from_fn(|| budget.admit()).collect()
}

fn evicted_at(budget: &mut Budget, now_ms: u64) -> Vec<ClientId> {
    budget.begin_turn(now_ms);
    budget.evict().into_iter().map(|(client, _)| client).collect()
}

#[test]
fn a_crowd_leaves_room_for_a_smaller_client() {
    let mut budget = alone(16 * MIB);
    assert_eq!((1..=100).filter(|&client| budget.ask(client, 4 * MIB)).count(), 3);
    assert_eq!(admitted(&mut budget), [4]);
    assert!(budget.ask(101, MIB));
    assert_eq!(budget.total_bytes().div_ceil(MIB), 17);
}

#[test]
fn a_crowd_that_grows_by_steps_leaves_room_too() {
    let mut budget = alone(16 * MIB);
    for client in (1..=10_000).cycle().take(100_000) {
        let held_bytes = budget.account(client).held_bytes;
        if budget.ask(client, SMALL_BYTES + 1) {
            budget.hold(client, held_bytes + SMALL_BYTES + 1);
            budget.ask(client, 0);
        }
    }
    assert_eq!(budget.waiting_clients(), 10_000);
    assert!(budget.ask(0, MIB));
}

#[test]
fn requests_beyond_the_budget_take_turns() {
    let mut budget = alone(16 * MIB);
    assert!(!budget.ask(2, 200 * MIB) && !budget.ask(1, 100 * MIB));
    assert_eq!(admitted(&mut budget), [2]);
    assert!(budget.ask(2, 300 * MIB));
    assert!(budget.ask(2, 0) && !budget.ask(2, 100 * MIB));
    assert_eq!(admitted(&mut budget), [1]);
}

#[test]
fn a_stalled_overdrawer_is_closed_only_for_one_who_waits() {
    let mut budget = alone(16 * MIB);
    budget.ask(1, 100 * MIB);
    assert_eq!(admitted(&mut budget), [1]);
    assert!(evicted_at(&mut budget, 10 * STALL_MS).is_empty());
    budget.ask(2, 100 * MIB);
    assert_eq!(evicted_at(&mut budget, 11 * STALL_MS), [1]);
    assert_eq!(admitted(&mut budget), [2]);
}

#[test]
fn an_overdrawer_whose_reply_has_left_is_not_closed() {
    let mut budget = alone(16 * MIB);
    budget.ask(1, 100 * MIB);
    budget.ask(2, 100 * MIB);
    assert_eq!(admitted(&mut budget), [1]);
    budget.note_reply(1, 100 * MIB);
    budget.ask(1, 0);
    assert!(evicted_at(&mut budget, 10 * STALL_MS).is_empty());
    assert_eq!(admitted(&mut budget), [2]);
}

#[test]
fn an_overdrawer_that_makes_progress_has_a_minute() {
    let mut budget = alone(16 * MIB);
    budget.ask(1, 100 * MIB);
    budget.ask(2, 100 * MIB);
    assert_eq!(admitted(&mut budget), [1]);
    for now_ms in (0..=OVERDRAFT_MS).step_by(1000) {
        assert!(evicted_at(&mut budget, now_ms).is_empty());
        budget.note_progress(1, PROGRESS_BYTES, 0);
    }
    assert_eq!(evicted_at(&mut budget, OVERDRAFT_MS + 1000), [1]);
}

#[test]
fn the_biggest_stalled_holders_go_and_those_that_wait_for_the_cluster_stay() {
    let mut budget = alone(16 * MIB);
    [(1, 3), (2, 6), (3, 4)].into_iter().for_each(|(client, size)| budget.set_unsent(client, size * MIB));
    budget.hold(4, 7 * MIB);
    budget.set_served(4, true);
    assert!(evicted_at(&mut budget, STALL_MS).is_empty());
    assert_eq!(evicted_at(&mut budget, 2 * STALL_MS), [2]);
    assert_eq!(budget.total_bytes().div_ceil(MIB), 14);
}

#[test]
fn replies_that_nobody_asked_room_for_have_a_ceiling() {
    let mut budget = alone(16 * MIB);
    (1..=10).for_each(|client| budget.set_unsent(client, 10 * MIB));
    budget.set_unsent(11, 500 * MIB);
    assert_eq!(evicted_at(&mut budget, 0).len(), 7);
    assert_eq!(budget.total_bytes().div_ceil(MIB), 530);
}

#[test]
fn a_client_that_holds_little_has_no_account() {
    let mut budget = alone(16 * MIB);
    budget.hold(1, MIB);
    budget.note_reply(1, MIB);
    budget.hold(1, SMALL_BYTES);
    budget.begin_turn(1);
    assert!(budget.accounts.is_empty() && budget.total_bytes() == 0 && budget.next_due_ms().is_none());
}

#[test]
fn idle_clients_that_take_nothing_of_the_budget_are_not_closed() {
    let mut budget = alone(16 * MIB);
    (1..=10_000).for_each(|client| budget.hold(client, 2 * SMALL_BYTES));
    assert!(!budget.ask(0, 100 * MIB));
    assert!(evicted_at(&mut budget, 10 * STALL_MS).is_empty());
}

#[test]
fn a_subscriber_that_was_idle_has_not_stalled() {
    let mut budget = alone(16 * MIB);
    budget.hold(1, 2 * SMALL_BYTES);
    budget.begin_turn(10 * STALL_MS);
    budget.note_first_push(1);
    budget.hold(1, 15 * MIB);
    assert!(evicted_at(&mut budget, 10 * STALL_MS + 1).is_empty());
    assert_eq!(evicted_at(&mut budget, 12 * STALL_MS), [1]);
}

#[test]
fn a_slow_reader_holds_up_the_messages_of_others_only_for_a_while() {
    let mut budget = alone(16 * MIB);
    budget.set_unsent(1, 17 * MIB);
    let closed_ms = (0..10 * STALL_MS).step_by(1_000).find(|&now_ms| {
        budget.begin_turn(now_ms);
        budget.note_progress(1, PROGRESS_BYTES, 0);
        budget.note_delivery(true);
        evicted_at(&mut budget, now_ms) == [1]
    });
    assert_eq!(closed_ms, Some(DELIVERY_MS + 1_000));
}

#[test]
fn an_advance_is_offered_only_while_nobody_needs_much() {
    let mut budget = alone(16 * MIB);
    budget.hold(1, MIB);
    let advance_bytes = budget.advance_bytes(1);
    assert!(advance_bytes > 3 * MIB && budget.ask(1, advance_bytes));
    assert_eq!(budget.advance_bytes(2), 0);
    budget.ask(1, 0);
    budget.ask(3, 100 * MIB);
    assert_eq!(budget.advance_bytes(2), 0);
    assert_eq!(admitted(&mut budget), [3]);
    assert_eq!(budget.advance_bytes(2), 0);
}

#[test]
fn workers_share_the_memory_and_take_the_overdraft_in_the_order_of_arrival() {
    let pool = Arc::new(Pool::new(16 * MIB, 2));
    let [mut one, mut other] = [0, 1].map(|worker| Budget::new(pool.clone(), worker));
    assert!(one.ask(2, 8 * MIB));
    assert!(!other.ask(1, 8 * MIB) && other.ask(3, MIB));
    assert!(!one.ask(4, 100 * MIB) && !other.ask(5, 100 * MIB));
    assert_eq!((admitted(&mut one), admitted(&mut other)), (vec![], vec![1]));
    other.ask(1, 0);
    assert_eq!((admitted(&mut other), admitted(&mut one)), (vec![], vec![4]));
    one.ask(2, 0);
    assert!(
        evicted_at(&mut other, STALL_MS + 1).is_empty(),
        "the overdraft does not shrink this worker's part"
    );
    assert_eq!(evicted_at(&mut one, STALL_MS + 1), [4], "it holds up the other worker's client");
    assert_eq!((admitted(&mut one), admitted(&mut other)), (vec![], vec![5]));
}
