//! A view whose rows are a `BTreeMap` and which counts what is done to it, for tests and fuzzing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ids::ProtocolVersion;
use resp::Writer;
use ring::{Arcs, Point};
use storage::{Direction, Interrupt, MAX_ROW_KEY_BYTES, ReadRows, Visitor};

use crate::acl::{User, Users};
use crate::{
    Command, Counts, Event, Executed, Interest, ReadSurroundings, ReadView, Surroundings, TopicKind, View,
    rows,
};

#[derive(Clone)]
pub struct MemoryView {
    pub rows: BTreeMap<Bytes, Bytes>,
    pub arcs: Arcs,
    pub now_ms: u64,
    pub lookups: usize,
    /// Of values.
    pub read_bytes: usize,
    pub pauses: usize,
    /// Further pauses interrupt the command.
    pub max_pauses: usize,
    pub written_bytes: usize,
    pub range_deletes: usize,
    pub interest: Interest,
    pub cluster_version: ProtocolVersion,
    pub events: Vec<Event>,
    pub user: Arc<User>,
    counts: BTreeMap<(u8, Point), Counts>,
    rng: fastrand::Rng,
}

impl ReadRows for MemoryView {
    fn get(&mut self, key: &[u8]) -> storage::Result<Option<Bytes>> {
        self.lookups += 1;
        Ok(self.rows.get(key).cloned().inspect(|value| self.read_bytes += value.len()))
    }

    fn scan(
        &mut self,
        range: Range<&[u8]>,
        direction: Direction,
        visit: &mut Visitor,
    ) -> storage::Result<()> {
        storage::scan_map(&self.rows, range, direction, &mut |key, value| {
            self.read_bytes += value.len();
            visit(key, value)
        });
        Ok(())
    }
}

impl ReadSurroundings for MemoryView {
    fn clock_us(&mut self) -> u64 {
        self.now_ms * 1000
    }

    fn listeners(&self, _: TopicKind, _: &[u8]) -> usize {
        0
    }

    fn receivers(&self, _: TopicKind, _: &[u8]) -> usize {
        0
    }
}

impl Surroundings for MemoryView {
    fn emit(&mut self, event: Event) {
        self.events.push(event);
    }
}

impl ReadView for MemoryView {
    fn cluster_version(&self) -> ProtocolVersion {
        self.cluster_version
    }

    fn interest(&self) -> Interest {
        self.interest
    }

    fn arcs(&self) -> &Arcs {
        &self.arcs
    }

    fn counts(&mut self, db: u8) -> Counts {
        let held =
            self.counts.range((db, 0)..=(db, Point::MAX)).filter(|((_, at), _)| self.arcs.contains(*at));
        held.fold(Counts::default(), |sum, (_, counts)| add(sum, *counts))
    }

    fn pause(&mut self) -> storage::Result<()> {
        self.pauses += 1;
        if self.pauses > self.max_pauses { Err(Interrupt::TooLong.into()) } else { Ok(()) }
    }

    fn user(&self) -> Option<Arc<User>> {
        Some(self.user.clone())
    }

    fn now_ms(&self) -> u64 {
        self.now_ms
    }

    fn random(&mut self) -> u64 {
        self.rng.u64(..)
    }
}

impl View for MemoryView {
    fn put(&mut self, key: Bytes, value: Bytes) {
        assert!(key.len() <= MAX_ROW_KEY_BYTES);
        self.written_bytes += key.len() + value.len();
        self.rows.insert(key, value);
    }

    fn delete(&mut self, key: Bytes) {
        self.written_bytes += key.len();
        self.rows.remove(&key);
    }

    fn delete_range(&mut self, range: Range<Bytes>) {
        self.range_deletes += 1;
        self.rows.retain(|key, _| !range.contains(key));
    }

    fn add_counts(&mut self, db: u8, point: Point, change: Counts) {
        add_at(&mut self.counts, (db, point), change);
    }

    fn flush(&mut self, db: u8) {
        let arcs = self.arcs.clone();
        arcs.ranges().flat_map(|points| rows::ranges(db, points)).for_each(|range| self.delete_range(range));
        self.counts.retain(|&(index, point), _| index != db || !arcs.contains(point));
    }
}

impl MemoryView {
    pub fn new(now_ms: u64) -> Self {
        Self {
            rows: BTreeMap::new(),
            arcs: Arcs::whole_ring().clone(),
            now_ms,
            lookups: 0,
            read_bytes: 0,
            pauses: 0,
            max_pauses: usize::MAX,
            written_bytes: 0,
            range_deletes: 0,
            interest: Interest::default(),
            cluster_version: ProtocolVersion::BASE,
            events: Vec::new(),
            user: Users::initial().default_user().clone(),
            counts: BTreeMap::new(),
            rng: fastrand::Rng::with_seed(1),
        }
    }

    /// Like [`crate::execute`], and drops the writes of a command that is undone.
    pub fn execute(
        &mut self,
        command: &Command,
        args: &[&[u8]],
        db: u8,
        out: &mut Writer,
    ) -> storage::Result<Executed> {
        let before = command.may_be_undone().then(|| self.clone());
        let executed = crate::execute(command, args, db, self, out)?;
        if executed == Executed::Undone {
            *self = before.expect("the command may be undone");
        }
        Ok(executed)
    }

    pub fn assert_counts_are_exact(&self) {
        let mut recounted = BTreeMap::new();
        for (key, value) in &self.rows {
            add_at(&mut recounted, rows::place(key).unwrap(), rows::counts(key, value));
        }
        assert_eq!(self.counts, recounted);
    }
}

fn add(a: Counts, b: Counts) -> Counts {
    Counts { keys: a.keys + b.keys, expiring: a.expiring + b.expiring }
}

fn add_at(counts: &mut BTreeMap<(u8, Point), Counts>, place: (u8, Point), change: Counts) {
    let sum = add(counts.remove(&place).unwrap_or_default(), change);
    counts.extend((sum != Counts::default()).then_some((place, sum)));
}
