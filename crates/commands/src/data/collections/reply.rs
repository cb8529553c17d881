//! Writes elements into a reply, within the limit on its size.

use std::ops::Range;

use resp::{Protocol, Writer};
use storage::Direction;

use crate::collection::{Collection, Element, Elements};
use crate::database::Database;
use crate::failure::{Checked, Outcome, check_reply_size};
use crate::rows::Kind;

/// The last four give each member with its value or score.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Members,
    Set,
    Values,
    Map,
    Flat,
    Nested,
    /// Nested in RESP3, and flat in RESP2.
    Pairs,
}

pub(crate) struct Reply<'a, 'b> {
    out: &'a mut Writer<'b>,
    shape: Shape,
    start: usize,
}

impl<'a, 'b> Reply<'a, 'b> {
    pub fn start(out: &'a mut Writer<'b>, shape: Shape, elements: usize) -> Self {
        let shape = match (shape, out.protocol()) {
            (Shape::Pairs, Protocol::Resp2) => Shape::Flat,
            (Shape::Pairs, Protocol::Resp3) => Shape::Nested,
            _ => shape,
        };
        match shape {
            Shape::Set => out.set(elements),
            Shape::Map => out.map(elements),
            Shape::Flat => out.array(2 * elements),
            _ => out.array(elements),
        }
        Self { start: out.position(), out, shape }
    }

    #[inline(always)]
    pub fn element(
        &mut self,
        db: &mut Database,
        collection: &Collection,
        element: &Element<impl AsRef<[u8]>>,
    ) -> Outcome {
        if self.shape == Shape::Nested {
            self.out.array(2);
        }
        if self.shape != Shape::Values {
            self.bulk(&collection.member(db, element)?)?;
        }
        match (self.shape, collection.kind()) {
            (Shape::Members | Shape::Set, _) => {}
            (_, Kind::HASH) => self.bulk(&collection.value(db, element)?)?,
            _ => self.out.double(element.score),
        }
        Ok(())
    }

    pub fn null(&mut self) {
        self.out.null();
    }

    #[inline(always)]
    fn bulk(&mut self, bytes: &[u8]) -> Checked {
        check_reply_size(self.out.position() - self.start + bytes.len())?;
        self.out.bulk(bytes);
        Ok(())
    }

    fn elements(mut self, db: &mut Database, collection: &Collection, mut elements: Elements) -> Outcome {
        while let Some(element) = elements.next(db, collection)? {
            self.element(db, collection, &element)?;
        }
        Ok(())
    }
}

pub(crate) fn all(db: &mut Database, collection: &Collection, shape: Shape, out: &mut Writer) -> Outcome {
    let elements = collection.all(db)?;
    Reply::start(out, shape, collection.len()).elements(db, collection, elements)
}

pub(crate) fn range(
    db: &mut Database,
    collection: &Collection,
    ranks: Range<usize>,
    direction: Direction,
    shape: Shape,
    out: &mut Writer,
) -> Outcome {
    Reply::start(out, shape, ranks.len()).elements(db, collection, collection.walk(ranks, direction))
}

/// The value or score of each member that the request names after its key, or null.
pub(crate) fn lookups(kind: Kind, db: &mut Database, args: &[&[u8]], out: &mut Writer) -> Outcome {
    let collection = Collection::read(db, args[1], kind)?;
    let mut reply = Reply::start(out, Shape::Values, args.len() - 2);
    for member in &args[2..] {
        match collection.get(db, member)? {
            Some(element) => reply.element(db, &collection, &element)?,
            None => reply.null(),
        }
    }
    Ok(())
}
