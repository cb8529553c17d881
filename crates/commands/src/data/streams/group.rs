//! A consumer group: a tree of pending deliveries by id, and a tree of consumers by name.
//!
//! Each consumer has a tree of the ids that are pending for it. Only this module changes either side.

use std::ops::RangeInclusive;

use bytes::Bytes;
use storage::Direction;

use super::id::{self, Edge, Id};
use super::stream::decode_count;
use crate::MAX_CONSUMER_NAME_BYTES;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, ensure};
use crate::tree::{Cursor, DAMAGED, Item, Pages, Reader, Tree, put_number};

/// Every pending delivery repeats its consumer's name.
const NAME_TOO_LONG: Refusal = Refusal::new("ERR a consumer's name is limited to 4096 bytes");

#[derive(Default)]
pub(super) struct Group {
    pub last_id: Id,
    /// How many entries were added up to `last_id`, if that is known.
    pub entries_read: Option<i64>,
    pending: Tree,
    consumers: Tree,
}

#[derive(Default)]
pub(super) struct Consumer {
    /// When it last tried to read or claim.
    pub seen_ms: i64,
    /// When it last got an entry that is to be acknowledged.
    pub active_ms: Option<i64>,
    pending: Tree,
}

/// An entry that a consumer got and has not acknowledged.
pub(super) struct Delivery {
    pub id: Id,
    pub consumer: Bytes,
    pub at_ms: i64,
    pub count: i64,
}

impl Group {
    pub fn new(last_id: Id, entries_read: Option<i64>) -> Self {
        Self { last_id, entries_read, ..Self::default() }
    }

    pub fn decode(bytes: Bytes) -> Checked<Self> {
        let reader = &mut Reader(bytes);
        let (last_id, entries_read) = (Id::decode(reader)?, decode_optional(reader)?);
        Ok(Self { last_id, entries_read, pending: Tree::decode(reader)?, consumers: Tree::decode(reader)? })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        self.last_id.encode(&mut out);
        encode_optional(self.entries_read, &mut out);
        self.pending.encode(&mut out);
        self.consumers.encode(&mut out);
        out
    }

    /// Frees its pages.
    pub fn discard(mut self, db: &mut Database, pages: &mut Pages) -> Outcome {
        for rank in 0..self.consumers.len() {
            let item = self.consumers.at(db, pages, rank)?;
            Consumer::decode(pages.read(db, item.value)?)?.pending.remove_ranks(db, pages, 0..usize::MAX)?;
        }
        self.consumers.remove_ranks(db, pages, 0..usize::MAX)?;
        self.pending.remove_ranks(db, pages, 0..usize::MAX)
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    pub fn consumer(&self, db: &mut Database, pages: &Pages, name: &[u8]) -> Outcome<Option<Consumer>> {
        let Some(item) = self.consumers.get(db, pages, name)? else { return Ok(None) };
        Ok(Some(Consumer::decode(pages.read(db, item.value)?)?))
    }

    /// In the order of their names.
    pub fn each_consumer(
        &self,
        db: &mut Database,
        pages: &Pages,
        mut visit: impl FnMut(&mut Database, &[u8], Consumer) -> Outcome,
    ) -> Outcome {
        let mut cursor = self.consumers.walk(0..usize::MAX, Direction::Forward);
        while let Some(item) = cursor.next(db, pages)? {
            let (name, value) = (pages.read(db, item.key)?, pages.read(db, item.value)?);
            visit(db, &name, Consumer::decode(value)?)?;
        }
        Ok(())
    }

    /// Creates the consumer if need be, and returns whether it did.
    pub fn change_consumer(
        &mut self,
        db: &mut Database,
        pages: &mut Pages,
        name: &[u8],
        change: impl FnOnce(&mut Database, &mut Pages, &mut Consumer) -> Outcome,
    ) -> Outcome<bool> {
        ensure(name.len() <= MAX_CONSUMER_NAME_BYTES, NAME_TOO_LONG)?;
        let place = self.consumers.find(db, pages, name)?;
        let is_new = !place.is_taken();
        let mut consumer = match place.item() {
            Some(item) => Consumer::decode(pages.read(db, item.value)?)?,
            None => Consumer::default(),
        };
        change(db, pages, &mut consumer)?;
        self.consumers.put(db, pages, place, name, &consumer.encode(), 0)?;
        Ok(is_new)
    }

    /// Notes that the consumer was seen now. Returns whether it is new.
    pub fn see_consumer(
        &mut self,
        db: &mut Database,
        pages: &mut Pages,
        name: &[u8],
        is_active: bool,
    ) -> Outcome<bool> {
        self.change_consumer(db, pages, name, |db, _, consumer| {
            consumer.seen_ms = db.now_ms() as i64;
            consumer.active_ms = is_active.then_some(consumer.seen_ms).or(consumer.active_ms);
            Ok(())
        })
    }

    /// Drops its pending deliveries too, and returns their number. `None` if there is no such consumer.
    pub fn remove_consumer(
        &mut self,
        db: &mut Database,
        pages: &mut Pages,
        name: &[u8],
    ) -> Outcome<Option<usize>> {
        let Some(mut consumer) = self.consumer(db, pages, name)? else { return Ok(None) };
        let (count, mut cursor) =
            (consumer.pending.len(), consumer.pending.walk(0..usize::MAX, Direction::Forward));
        while let Some(item) = cursor.next(db, pages)? {
            self.pending.remove(db, pages, &Id::of(&item)?.key())?;
        }
        consumer.pending.remove_ranks(db, pages, 0..count)?;
        self.consumers.remove(db, pages, name)?;
        Ok(Some(count))
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn pending_edge(&self, db: &mut Database, pages: &Pages, edge: Edge) -> Outcome<Option<Id>> {
        id::edge(db, pages, &self.pending, edge)
    }

    pub fn delivery(&self, db: &mut Database, pages: &Pages, id: Id) -> Outcome<Option<Delivery>> {
        self.pending.get(db, pages, &id.key())?.map(|item| Delivery::read(db, pages, item)).transpose()
    }

    /// The deliveries at `ids`, of one consumer or of all. The group must not change while they are read.
    pub fn deliveries(
        &self,
        db: &mut Database,
        pages: &Pages,
        consumer: Option<&Consumer>,
        ids: RangeInclusive<Id>,
    ) -> Outcome<Deliveries<'_>> {
        let tree = consumer.map_or(&self.pending, |consumer| &consumer.pending);
        let cursor = tree.walk(id::ranks(db, pages, tree, ids)?, Direction::Forward);
        Ok(Deliveries { cursor, details: consumer.map(|_| self) })
    }

    /// Adds or replaces a delivery. Its consumer must be [seen](Self::see_consumer) by the same command.
    pub fn assign(&mut self, db: &mut Database, pages: &mut Pages, delivery: &Delivery) -> Outcome {
        let key = delivery.id.key();
        let place = self.pending.find(db, pages, &key)?;
        let old_owner =
            place.item().map(|item| Delivery::read(db, pages, item)).transpose()?.map(|old| old.consumer);
        let mut value = Vec::with_capacity(delivery.consumer.len() + 10);
        put_number(&mut value, delivery.at_ms as u64);
        value.extend_from_slice(&delivery.consumer);
        self.pending.put(db, pages, place, &key, &value, delivery.count as u64)?;
        if old_owner.as_ref() == Some(&delivery.consumer) {
            return Ok(());
        }
        old_owner.map_or(Ok(()), |old_owner| self.disown(db, pages, &old_owner, delivery.id))?;
        self.change_consumer(db, pages, &delivery.consumer, |db, pages, consumer| {
            consumer.pending.insert(db, pages, &key, &[]).map(drop)
        })
        .map(drop)
    }

    /// Returns whether the entry was pending.
    pub fn release(&mut self, db: &mut Database, pages: &mut Pages, id: Id) -> Outcome<bool> {
        let place = self.pending.find(db, pages, &id.key())?;
        let Some(item) = place.item() else { return Ok(false) };
        let owner = Delivery::read(db, pages, item)?.consumer;
        self.pending.remove_from(db, pages, place, 1)?;
        self.disown(db, pages, &owner, id)?;
        Ok(true)
    }

    fn disown(&mut self, db: &mut Database, pages: &mut Pages, owner: &[u8], id: Id) -> Outcome {
        self.change_consumer(db, pages, owner, |db, pages, consumer| {
            consumer.pending.remove(db, pages, &id.key()).map(drop)
        })
        .map(drop)
    }
}

pub(super) struct Deliveries<'a> {
    cursor: Cursor,
    /// Where to look them up, if the cursor has only ids.
    details: Option<&'a Group>,
}

impl Deliveries<'_> {
    pub fn next(&mut self, db: &mut Database, pages: &Pages) -> Outcome<Option<Delivery>> {
        let Some(item) = self.cursor.next(db, pages)? else { return Ok(None) };
        Ok(Some(match self.details {
            Some(group) => group.delivery(db, pages, Id::of(&item)?)?.ok_or(DAMAGED)?,
            None => Delivery::read(db, pages, item)?,
        }))
    }
}

impl Consumer {
    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    fn decode(bytes: Bytes) -> Checked<Self> {
        let reader = &mut Reader(bytes);
        Ok(Self {
            seen_ms: decode_count(reader)?,
            active_ms: decode_optional(reader)?,
            pending: Tree::decode(reader)?,
        })
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        put_number(&mut out, self.seen_ms as u64);
        encode_optional(self.active_ms, &mut out);
        self.pending.encode(&mut out);
        out
    }
}

impl Delivery {
    /// 0 if it was made by a leader with a faster clock.
    pub fn idle_ms(&self, db: &Database) -> i64 {
        elapsed_ms(db, self.at_ms)
    }

    fn read(db: &mut Database, pages: &Pages, item: Item) -> Outcome<Self> {
        let (id, count) = (Id::of(&item)?, item.number as i64);
        let mut value = Reader(pages.read(db, item.value)?);
        Ok(Self { id, at_ms: decode_count(&mut value)?, consumer: value.0, count })
    }
}

pub(super) fn elapsed_ms(db: &Database, since_ms: i64) -> i64 {
    (db.now_ms() as i64 - since_ms).max(0)
}

pub(super) fn encode_optional(count: Option<i64>, out: &mut Vec<u8>) {
    put_number(out, count.map_or(0, |count| count.max(0) as u64 + 1));
}

pub(super) fn decode_optional(reader: &mut Reader) -> Checked<Option<i64>> {
    Ok(reader.number()?.checked_sub(1).map(|count| count.try_into().unwrap_or(i64::MAX)))
}
