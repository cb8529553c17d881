//! Writes that are held back, and all that goes with them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use commands::rows::point_of_row;
use commands::{Counts, Event, rows};
use ring::{GroupId, Point, Ring};
use serde::{Deserialize, Serialize};
use storage::Layer;

use crate::{Caller, Wait};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WriteSet {
    /// Databases that are flushed before anything else.
    pub flushed: BTreeSet<u8>,
    pub layer: Layer,
    pub counts: BTreeMap<(u8, Point), Counts>,
    /// Watches that began after the last change to their key.
    pub watches: BTreeSet<(rows::KeyId, Caller)>,
    /// Each says whether the client joins the key's wait queue or leaves it.
    pub waits: Vec<(Wait, bool)>,
    pub events: Vec<Event>,
}

impl WriteSet {
    /// Whether any row changes.
    pub fn is_durable(&self) -> bool {
        !self.flushed.is_empty() || !self.layer.is_empty()
    }

    pub fn only_deletes(&self) -> bool {
        self.layer.rows.values().all(Option::is_none)
    }

    /// Of the keys that it deletes, and the rows that it stores.
    pub fn row_bytes(&self) -> usize {
        let rows =
            self.layer.rows.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, |it| it.len()));
        rows.chain(self.layer.deleted.iter().map(|(start, end)| start.len() + end.len())).sum()
    }

    /// Each group's part.
    pub fn split(self, ring: &Ring) -> BTreeMap<GroupId, Self> {
        let mut parts: BTreeMap<GroupId, Self> = BTreeMap::new();
        if !self.flushed.is_empty() {
            let part = |group| (group, Self { flushed: self.flushed.clone(), ..Self::default() });
            parts.extend(ring.groups().into_iter().map(part));
        }
        let owner_of_row = |key: &[u8]| ring.owner(point_of_row(key));
        for (start, end) in self.layer.deleted {
            parts.entry(owner_of_row(&start)).or_default().layer.deleted.insert(start, end);
        }
        for (key, value) in self.layer.rows {
            parts.entry(owner_of_row(&key)).or_default().layer.rows.insert(key, value);
        }
        for ((db, point), change) in self.counts {
            parts.entry(ring.owner(point)).or_default().counts.insert((db, point), change);
        }
        for watch in self.watches {
            parts.entry(ring.owner(watch.0.point())).or_default().watches.insert(watch);
        }
        for wait in self.waits {
            parts.entry(ring.owner(wait.0.key.point())).or_default().waits.push(wait);
        }
        for event in self.events {
            let point = event.key().map_or(0, |key| ring::point_of(key));
            parts.entry(ring.owner(point)).or_default().events.push(event);
        }
        parts
    }

    /// The points whose rows change. Some may come twice.
    pub fn points(&self) -> impl Iterator<Item = RangeInclusive<Point>> {
        let all = (!self.flushed.is_empty()).then_some(0..=Point::MAX);
        let rows = self.layer.rows.keys().chain(self.layer.deleted.keys());
        rows.map(|key| point_of_row(key)).map(|point| point..=point).chain(all)
    }

    /// The scripts and functions that it stores.
    pub fn code_keys(&self) -> Vec<rows::KeyId> {
        self.layer
            .rows
            .keys()
            .filter_map(|key| rows::KeyId::of_member_row(key))
            .filter(|key| key.is_code())
            .collect()
    }

    pub fn count_changes(&self, db: u8) -> impl Iterator<Item = Counts> {
        self.counts.range((db, 0)..=(db, Point::MAX)).map(|(_, &change)| change)
    }

    /// Returns how many rows it walked.
    pub fn flush(&mut self, db: u8) -> usize {
        let walked = self.layer.rows.len() + self.layer.deleted.len();
        self.flushed.insert(db);
        let elsewhere = |key: &[u8]| rows::place(key).is_none_or(|(row_db, _)| row_db != db);
        self.layer.rows.retain(|key, _| elsewhere(key));
        self.layer.deleted.retain(|start, _| elsewhere(start));
        self.counts.retain(|&(counted_db, _), _| counted_db != db);
        self.watches.retain(|(key, _)| key.db() != db);
        walked
    }
}
