//! What unions, intersections and differences are made of.
//!
//! All sets and sorted sets keep their members in one order, by a key of hash and member. So they can be read side
//! by side, and a result can be written from front to back.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use storage::Direction::Forward;

use super::members::{HASH_BYTES, prefixed};
use super::{Collection, Element, SMALL_LEN, scores};
use crate::database::Database;
use crate::failure::{Outcome, check_size};
use crate::ranking::Ranking;
use crate::rows::Kind;
use crate::tree::{Appender, Cursor, Place};

const MAX_HEAD_BYTES: usize = 512 << 20;

/// Reads several sets side by side.
pub(crate) struct Merge<'a> {
    sources: Vec<Source<'a>>,
    /// The next key of each source that has one.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    head_bytes: usize,
    /// The key that was reached.
    pub key: Vec<u8>,
    /// The index of each set that has it, rising, and its score there.
    pub holders: Vec<(usize, f64)>,
    /// Orders the members of small sets as if one set were added after another.
    arrival: u64,
}

struct Source<'a> {
    set: &'a Collection,
    cursor: Cursor,
    earlier_arrivals: u64,
    /// Of its head.
    score: f64,
    arrival: u64,
}

impl Source<'_> {
    /// Returns whether there was another key.
    fn advance(&mut self, db: &mut Database, key: &mut Vec<u8>, head_bytes: &mut usize) -> Outcome<bool> {
        *head_bytes -= key.capacity();
        let Some(item) = self.cursor.lend_next(db, &self.set.pages)? else { return Ok(false) };
        self.score = Element::of_main(self.set.kind, item)?.score;
        self.arrival =
            if self.set.len() <= SMALL_LEN { self.earlier_arrivals.saturating_add(item.number) } else { 0 };
        self.set.pages.view(db, &item.key, 0)?.clone_into(key);
        *head_bytes += key.capacity();
        let refusal = |mib| format!("ERR holding one member of each set would take over {mib} MiB");
        Ok(check_size(*head_bytes, MAX_HEAD_BYTES, refusal).map(|()| true)?)
    }
}

impl<'a> Merge<'a> {
    pub fn new(db: &mut Database, sets: impl Iterator<Item = &'a Collection>) -> Outcome<Self> {
        let (mut sources, mut heads, mut head_bytes, mut earlier_arrivals) =
            (Vec::new(), BinaryHeap::new(), 0, 0);
        for set in sets {
            let (cursor, mut key) = (set.main.walk(0..set.len(), Forward), Vec::new());
            let mut source = Source { set, cursor, earlier_arrivals, score: 0.0, arrival: 0 };
            if source.advance(db, &mut key, &mut head_bytes)? {
                heads.push(Reverse((key, sources.len())));
            }
            sources.push(source);
            earlier_arrivals = earlier_arrivals.saturating_add(set.arrivals);
        }
        Ok(Self { sources, heads, head_bytes, key: Vec::new(), holders: Vec::new(), arrival: 0 })
    }

    /// Returns whether there was another key.
    pub fn advance(&mut self, db: &mut Database) -> Outcome<bool> {
        self.holders.clear();
        while let Some(mut head) =
            self.heads.peek_mut().filter(|head| self.holders.is_empty() || head.0.0 == self.key)
        {
            let (key, index) = &mut head.0;
            let source = &mut self.sources[*index];
            if self.holders.is_empty() {
                self.arrival = source.arrival;
            }
            self.holders.push((*index, source.score));
            std::mem::swap(key, &mut self.key);
            if !source.advance(db, key, &mut self.head_bytes)? {
                PeekMut::pop(head);
            }
        }
        Ok(!self.holders.is_empty())
    }
}

/// Looks the keys of a [`Merge`] up in another set.
pub(crate) struct Lookups<'a> {
    set: &'a Collection,
    last: Option<Place>,
}

impl<'a> Lookups<'a> {
    pub fn new(set: &'a Collection) -> Self {
        Self { set, last: None }
    }

    pub fn score(&mut self, db: &mut Database, key: &[u8]) -> Outcome<Option<f64>> {
        let item = self.set.main.find_next(db, &self.set.pages, &mut self.last, key)?;
        Ok(item.map(|item| Element::of_main(self.set.kind, item)).transpose()?.map(|element| element.score))
    }
}

/// Makes a new set or sorted set of keys of a [`Merge`].
pub(crate) struct Filling {
    set: Collection,
    main: Appender,
    by_score: Ranking<(u64, Box<[u8]>), ()>,
}

impl Filling {
    pub fn new(kind: Kind) -> Self {
        Self {
            set: Collection::new(kind),
            main: Appender::default(),
            by_score: Ranking::new(Forward, usize::MAX),
        }
    }

    pub fn add(&mut self, db: &mut Database, Merge { key, arrival, .. }: &Merge, score: f64) -> Outcome {
        if self.set.kind == Kind::SET {
            self.set.arrivals = self.set.arrivals.max(*arrival);
            return self.main.push(db, &mut self.set.pages, key, *arrival);
        }
        self.by_score.add(db, (scores::sortable(score), key[HASH_BYTES..].into()), (), key.len())?;
        self.main.push(db, &mut self.set.pages, key, scores::to_number(score))
    }

    pub fn finish(self, db: &mut Database) -> Outcome<Collection> {
        let (Self { mut set, main, by_score: ranking }, mut by_score) = (self, Appender::default());
        set.main = main.finish(db, &mut set.pages)?;
        for (score, member) in ranking.finish(db, |key, ()| key)? {
            by_score.push(db, &mut set.pages, &prefixed(&score.to_be_bytes(), &member), 0)?;
        }
        set.by_score = by_score.finish(db, &mut set.pages)?;
        Ok(set)
    }
}
