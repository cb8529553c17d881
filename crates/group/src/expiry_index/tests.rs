use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use commands::packed;
use storage::Visitor;

use super::*;

#[derive(Clone, Default)]
struct Table {
    rows: BTreeMap<Bytes, Bytes>,
    reads: usize,
}

impl ReadRows for Table {
    fn get(&mut self, key: &[u8]) -> storage::Result<Option<Bytes>> {
        self.reads += 1;
        Ok(self.rows.get(key).cloned())
    }

    fn scan(&mut self, range: Range<&[u8]>, _: Direction, visit: &mut Visitor) -> storage::Result<()> {
        let bounds = (Bound::Included(range.start), Bound::Excluded(range.end));
        self.rows.range::<[u8], _>(bounds).inspect(|_| self.reads += 1).all(|(key, value)| visit(key, value));
        Ok(())
    }
}

impl Rows for Table {
    fn write(&mut self, key: Bytes, value: Option<Bytes>) {
        match value {
            Some(value) => self.rows.insert(key, value),
            None => self.rows.remove(&key),
        };
    }

    fn erase(&mut self, range: Range<Bytes>) {
        self.rows.retain(|key, _| !range.contains(key));
    }
}

/// A group's rows, and what its leader does with them.
#[derive(Default)]
struct Group {
    table: Table,
    counts: DatabaseCounts,
    index: ExpiryIndex,
}

impl Group {
    fn key_counts(&self) -> KeyCounts {
        KeyCounts::of(&self.counts, &Ownership::default())
    }

    /// Returns the row's old expiry.
    fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Option<u64> {
        let old = self.table.rows.get(key).cloned().unwrap_or_default();
        let counts = &mut self.counts[usize::from(rows::place(key).unwrap().0)];
        *counts += -rows::counts(key, &old);
        *counts += rows::counts(key, value.unwrap_or_default());
        self.table.write(Bytes::copy_from_slice(key), value.map(Bytes::copy_from_slice));
        rows::expiry(key, &old)
    }

    fn set(&mut self, number: usize, at_ms: Option<u64>) {
        let mut bytes = Vec::new();
        packed::push_string((number % 3) as u8, number.to_string().as_bytes(), b"v", at_ms, &mut bytes);
        let row = packed::unpack(&bytes).next().unwrap().unwrap();
        let old_expiry_ms = self.write(row.key, Some(row.value));
        self.index.note(row.key, row.value, old_expiry_ms);
    }

    fn delete(&mut self, number: usize) {
        self.write(&rows::key_row((number % 3) as u8, number.to_string().as_bytes()), None);
    }

    fn reclaim(&mut self, now_ms: u64) {
        while self.index.first_due_ms().is_some_and(|due_ms| due_ms <= now_ms) {
            let (age, mut hints) = self.index.take_due(now_ms, 100, &mut self.table).unwrap();
            hints.retain_mut(|hint| {
                let value = self.table.get(&hint.row_key).unwrap().unwrap_or_default();
                let Some(at_ms) = rows::expiry(&hint.row_key, &value) else { return false };
                if at_ms <= now_ms {
                    self.write(&hint.row_key, None);
                }
                hint.at_ms = at_ms;
                at_ms > now_ms
            });
            self.index.refile(age, hints, &mut self.table);
        }
        self.index.save(&mut self.table);
    }

    fn walk(&mut self) {
        self.index.walk(&self.counts, self.key_counts(), &mut self.table).unwrap();
    }

    fn change_leader(&mut self) {
        let key_counts = self.key_counts();
        self.index = ExpiryIndex::load(&mut self.table, key_counts).unwrap();
    }

    fn expiries(&self) -> impl Iterator<Item = u64> {
        self.table.rows.iter().filter_map(|(key, value)| rows::expiry(key, value))
    }

    fn hint_rows(&self) -> impl Iterator<Item = Vec<Hint>> {
        self.table.rows.iter().filter_map(|(key, value)| hints::decode(Place::of_row(key)?, value))
    }
}

#[test]
fn a_batch_adds_one_row_and_a_later_expiry_adds_nothing() {
    let mut group = Group::default();
    for later_ms in [0, 1, 5_000] {
        (0..100).for_each(|number| group.set(number, Some(1_000 * number as u64 + later_ms)));
        group.index.save(&mut group.table);
        assert_eq!(group.hint_rows().map(|hints| hints.len()).collect::<Vec<_>>(), [100]);
    }
}

#[test]
fn a_new_leader_reads_only_what_is_due() {
    let mut group = Group::default();
    (0..20_000).for_each(|number| group.set(number, Some(if number % 2_000 == 0 { 10 } else { 99_000 })));
    group.index.save(&mut group.table);
    group.change_leader();
    group.reclaim(50_000);
    assert!(!group.index.is_walking() && group.table.reads < 20, "{} reads", group.table.reads);
    assert_eq!(group.expiries().count(), 19_990);
}

#[test]
fn no_key_is_late_through_rebuilds_and_changes_of_leader() {
    let (mut rng, mut group) = (fastrand::Rng::with_seed(7), Group::default());
    (0..9_000).for_each(|number| group.set(number, Some(rng.u64(1..40_000))));
    let mut generations = BTreeSet::new();
    for now_ms in (0..20_000).step_by(200) {
        for _ in 0..1_500 {
            let number = rng.usize(..12_000);
            match rng.u8(..10) {
                0 => group.set(number, None),
                1..3 => group.delete(number),
                3 => group.set(number, Some(now_ms + rng.u64(1..1_000))),
                _ => group.set(number, Some(now_ms + rng.u64(1..1_000_000))),
            }
        }
        group.reclaim(now_ms);
        assert!(group.expiries().all(|at_ms| at_ms > now_ms));
        if group.index.is_bloated(group.key_counts()) {
            group.index.rebuild();
        }
        group.walk();
        if rng.bool() {
            group.change_leader();
        }
        generations.insert(group.index.state.current.number);
    }
    assert!(generations.len() > 2 && group.hint_rows().flatten().count() < 60_000);
    group.reclaim(u64::MAX - 1);
    assert_eq!((group.expiries().count(), group.hint_rows().count()), (0, 0));
}

#[test]
fn a_store_without_an_index_is_walked_once_however_often_its_leader_is_killed() {
    let mut group = Group::default();
    (0..15_000).for_each(|number| group.set(number, (number % 5 > 0).then_some(1_000 + number as u64)));
    group.change_leader();
    let mut steps = 0;
    while group.index.is_walking() {
        // A step that was never committed.
        let committed = group.table.clone();
        group.walk();
        group.table = committed;
        group.change_leader();
        group.walk();
        group.change_leader();
        steps += 1;
    }
    assert!(steps > 2);
    assert_eq!(group.hint_rows().flatten().count(), 12_000);
    group.reclaim(16_000);
    assert_eq!(group.counts.iter().map(|counts| counts.keys).sum::<i64>(), 3_000);
}

#[test]
fn golden_bytes() {
    golden::Golden::default().with::<super::State>("expiries row").check("golden/disk-expiries.txt");
}
