use super::*;

fn id(home: GroupId) -> TransactionId {
    TransactionId { home, term: protocol::Term(1), number: 1 }
}

fn ask(locks: &mut LockTable, home: GroupId, started_ms: u64, now_ms: u64) -> &mut LockRequest {
    let request =
        LockRequest { started_ms, holds_no_other: false, is_long: false, fetches: vec![Fetch::Whole] };
    locks.enqueue(Waiter { id: id(home), node: NodeId::MIN, since_ms: now_ms, request });
    &mut locks.waiters.last_mut().unwrap().request
}

/// Held by a transaction of group 1 that started at 50.
fn held() -> LockTable {
    let mut locks = LockTable::default();
    ask(&mut locks, 1, 50, 0);
    locks.grant(0).unwrap();
    locks
}

fn refusals(locks: &mut LockTable, is_in_doubt: bool, now_ms: u64) -> Vec<String> {
    locks
        .turn_away(is_in_doubt, now_ms)
        .iter()
        .map(|(_, id, reply)| format!("{} {reply:?}", id.home))
        .collect()
}

#[test]
fn an_older_transaction_waits_and_a_younger_one_dies() {
    let mut locks = held();
    for (home, started_ms) in [(2, 60), (3, 40), (4, 30)] {
        ask(&mut locks, home, started_ms, 0);
    }
    assert_eq!(refusals(&mut locks, false, 1), ["2 Restart"]);
    assert!(locks.grant(1).is_none());
    locks.release(id(1));
    assert_eq!(locks.grant(2).unwrap().id, id(4));
    assert_eq!(refusals(&mut locks, false, 2), ["3 Restart"]);
}

#[test]
fn a_younger_transaction_that_holds_no_lock_may_wait() {
    let mut locks = held();
    ask(&mut locks, 2, 60, 0).holds_no_other = true;
    assert!(refusals(&mut locks, false, 1).is_empty());
}

#[test]
fn only_long_work_keeps_waiting_behind_long_work() {
    let mut locks = held();
    ask(&mut locks, 2, 10, LONG_HOLD_MS);
    ask(&mut locks, 3, 10, LONG_HOLD_MS).is_long = true;
    assert!(refusals(&mut locks, false, LONG_HOLD_MS + PATIENCE_MS).is_empty());
    assert_eq!(refusals(&mut locks, false, LONG_HOLD_MS + PATIENCE_MS + 1), ["2 Busy"]);
}

#[test]
fn anybody_waits_for_a_prepared_holder_until_its_home_has_no_leader() {
    let mut locks = held();
    locks.mark_prepared(id(1), false);
    ask(&mut locks, 2, 60, 0);
    assert!(refusals(&mut locks, false, 10 * LONG_HOLD_MS).is_empty());
    assert_eq!(refusals(&mut locks, true, 10 * LONG_HOLD_MS), ["2 InDoubt"]);
}

#[test]
fn only_the_points_that_were_read_are_locked() {
    let mut locks = held();
    locks.reader(id(1)).unwrap().lock(10..=Point::MAX);
    assert!(locks.blocks(0..=10) && locks.blocks(Point::MAX..=Point::MAX) && !locks.blocks(0..=9));
    assert!(locks.reader(id(2)).is_none());
    locks.release(id(1));
    assert!(!locks.blocks(0..=Point::MAX));
}
