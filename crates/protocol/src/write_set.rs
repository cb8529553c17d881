//! Writes that are held back, and all that goes with them.

use std::collections::{BTreeMap, BTreeSet};

use commands::rows::point_of_row;
use commands::{Counts, Event, rows};
use ring::{Arcs, GroupId, Point, Ring};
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

    /// The points that must stay locked until these changes are applied.
    pub fn points(&self) -> Arcs {
        if !self.flushed.is_empty() {
            return Arcs::whole_ring().clone();
        }
        let keys = self.layer.rows.keys().chain(self.layer.deleted.keys());
        let registered =
            self.watches.iter().map(|watch| watch.0).chain(self.waits.iter().map(|wait| wait.0.key));
        keys.map(|key| point_of_row(key))
            .chain(registered.map(rows::KeyId::point))
            .map(|point| point..=point)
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
