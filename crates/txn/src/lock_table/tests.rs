use commands::rows::key_id;
use protocol::LockMode::{Exclusive, Shared, Update};
use protocol::Term;

use super::*;

fn id(age: u64) -> TransactionId {
    TransactionId { home: 1, term: Term(1), number: age }
}

fn key(name: &str) -> Target {
    Target::Key(key_id(0, name.as_bytes()))
}

fn admit(locks: &mut LockTable, age: u64, is_long: bool) {
    locks.admit(
        id(age),
        &LockRequest { age: Age(age, 1), mode: Shared, may_wait: true, is_long, is_first: true },
        0,
    );
}

fn ask(locks: &mut LockTable, age: u64, mode: LockMode, targets: &[Target]) -> Acquisition {
    admit(locks, age, false);
    locks.acquire(
        id(age),
        &targets.iter().map(|&target| (target, mode)).collect::<Vec<_>>(),
        |_| false,
        LONG_HOLD_MS,
    )
}

#[test]
fn only_readers_share_a_key_and_they_do_so_with_one_updater() {
    for (first, second) in
        [Shared, Update, Exclusive].into_iter().flat_map(|a| [Shared, Update, Exclusive].map(|b| (a, b)))
    {
        let mut locks = LockTable::default();
        assert!(!ask(&mut locks, 1, first, &[key("a")]).must_wait);
        let is_shared = matches!((first, second), (Shared, Shared | Update) | (Update, Shared));
        assert_eq!(ask(&mut locks, 2, second, &[key("a")]).must_wait, !is_shared, "{first:?} {second:?}");
        assert!(!ask(&mut locks, 3, Exclusive, &[key("{a}b")]).must_wait);
    }
}

#[test]
fn an_older_transaction_wounds_a_younger_holder_once() {
    let mut locks = LockTable::default();
    ask(&mut locks, 5, Exclusive, &[key("a"), key("b")]);
    assert_eq!(ask(&mut locks, 6, Exclusive, &[key("a")]).wounded, []);
    assert_eq!(ask(&mut locks, 4, Exclusive, &[key("a"), key("b")]).wounded, [id(5)]);
    assert_eq!(ask(&mut locks, 3, Exclusive, &[key("a")]).wounded, []);
}

#[test]
fn a_waiter_keeps_younger_ones_from_all_that_it_wants() {
    let mut locks = LockTable::default();
    ask(&mut locks, 1, Shared, &[key("a")]);
    assert!(ask(&mut locks, 3, Exclusive, &[key("a"), key("b")]).must_wait);
    assert_eq!(locks.held(key("b")), None);
    assert!(!locks.is_open(key_id(0, b"b"), None));
    assert!(ask(&mut locks, 4, Shared, &[key("a")]).must_wait);
    assert!(!ask(&mut locks, 2, Shared, &[key("a")]).must_wait);
    [1, 2].into_iter().for_each(|age| locks.release(id(age)));
    assert!(!ask(&mut locks, 3, Exclusive, &[key("a"), key("b")]).must_wait);
    [3, 4].into_iter().for_each(|age| locks.release(id(age)));
    assert!(locks.is_empty() && locks.keys.is_empty());
}

#[test]
fn only_long_work_waits_for_long_work() {
    let mut locks = LockTable::default();
    [1, 3].into_iter().for_each(|age| admit(&mut locks, age, true));
    ask(&mut locks, 1, Update, &[key("a")]);
    let short = ask(&mut locks, 2, Exclusive, &[key("a"), key("b")]);
    assert_eq!((short.must_wait, short.unavailable), (false, vec![(key("a"), Unavailable::Busy)]));
    assert_eq!(locks.held_by(id(2)), [key("b")]);
    assert!(ask(&mut locks, 3, Update, &[key("a")]).must_wait);
}

#[test]
fn a_lock_on_the_whole_group_meets_every_other() {
    for target in [key("a"), Target::Points(7, 9), Target::CodeCopies] {
        for (first, second) in [(target, Target::Whole), (Target::Whole, target)] {
            let mut locks = LockTable::default();
            ask(&mut locks, 1, Shared, &[first]);
            assert_eq!(locks.held(second), Some(Shared));
            assert!(ask(&mut locks, 2, Exclusive, &[second]).must_wait);
        }
    }
}

/// Gives the transaction enough single locks that `names` go into its set.
fn ask_for_many(locks: &mut LockTable, age: u64, mode: LockMode, names: &str) -> Acquisition {
    let own = (0..SINGLE_LOCKS).map(|number| key(&format!("{age} {number}")));
    ask(locks, age, mode, &own.chain(names.split(' ').map(key)).collect::<Vec<_>>())
}

#[test]
fn keys_in_a_set_are_locked_like_others() {
    let mut locks = LockTable::default();
    ask_for_many(&mut locks, 1, Exclusive, "a b");
    assert_eq!(locks.held_by(id(1)).len(), SINGLE_LOCKS + 1);
    assert_eq!(locks.each_held_by(id(1)).filter(|held| [key("a"), key("b")].contains(held)).count(), 2);
    assert_eq!([key("a"), key("c")].map(|key| locks.held(key)), [Some(Exclusive), None]);
    assert!(locks.is_open(key_id(0, b"a"), Some(id(1))) && !locks.is_open(key_id(0, b"a"), Some(id(2))));
    assert!(!ask_for_many(&mut locks, 2, Exclusive, "c").must_wait);
    assert!(ask(&mut locks, 2, Exclusive, &[key("b")]).must_wait);
    assert!(ask(&mut locks, 3, Shared, &[Target::Whole]).must_wait);
    locks.release(id(1));
    assert!(!ask(&mut locks, 2, Exclusive, &[key("b")]).must_wait);
    [2, 3].into_iter().for_each(|age| locks.release(id(age)));
    assert!(locks.is_empty() && locks.keys.is_empty() && locks.others.is_empty());
}

#[test]
fn the_upgrade_of_a_set_waits_only_for_readers_of_its_keys_and_keeps_later_ones_out() {
    let mut locks = LockTable::default();
    ask_for_many(&mut locks, 1, Update, "a b");
    ask(&mut locks, 2, Shared, &[key("a")]);
    ask_for_many(&mut locks, 3, Shared, "b c");
    ask_for_many(&mut locks, 4, Shared, "c d");
    let upgrade = |locks: &mut LockTable| ask(locks, 1, Exclusive, &[Target::KeySet]);
    assert_eq!(upgrade(&mut locks).wounded, [id(2), id(3)]);
    assert!(ask(&mut locks, 5, Shared, &[key("b")]).must_wait);
    locks.release(id(2));
    assert!(upgrade(&mut locks).must_wait);
    locks.release(id(3));
    assert!(!upgrade(&mut locks).must_wait);
    assert_eq!([key("a"), key("c")].map(|key| locks.held(key)), [Some(Exclusive), Some(Shared)]);
}
