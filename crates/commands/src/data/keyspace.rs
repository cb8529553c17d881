//! Commands on whole databases.

use std::ops::Range;

use resp::Writer;
use ring::Point;

use crate::database::Database;

use crate::DATABASES;
use crate::failure::{Outcome, SYNTAX, ensure};
use crate::parse::{Args, Keyword};
use crate::rows::{self, END_POSITION, Position};
use crate::walk::MAX_PAGE_ROWS;

pub(crate) fn dbsize(db: &mut Database, _: Args, out: &mut Writer) -> Outcome {
    out.integer(db.view.counts(db.index).keys);
    Ok(())
}

pub(crate) fn flushdb(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    flush(db, db.index..db.index + 1, args, out)
}

pub(crate) fn flushall(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    flush(db, 0..DATABASES as u8, args, out)
}

fn flush(db: &mut Database, indexes: Range<u8>, args: Args, out: &mut Writer) -> Outcome {
    let is_mode = |word: &&[u8]| matches!(Keyword::new(word).bytes(), b"sync" | b"async");
    ensure(args.len() <= 2 && args[1..].iter().all(is_mode), SYNTAX)?;
    for index in indexes {
        if db.view.counts(index).keys > 0 {
            db.view.flush(index);
        }
    }
    out.ok();
    Ok(())
}

pub(crate) fn randomkey(db: &mut Database, _: Args, out: &mut Writer) -> Outcome {
    out.bulk_or_null(random_name(db)?);
    Ok(())
}

fn random_name(db: &mut Database) -> storage::Result<Option<Vec<u8>>> {
    if db.view.counts(db.index).keys == 0 {
        return Ok(None);
    }
    let nth = db.view.random() as usize % db.view.arcs().point_count().max(1);
    let point = db.view.arcs().ranges().flatten().nth(nth).unwrap_or_default();
    let Some(name) = name_after_random_position(db, point)? else { return Ok(None) };
    // Keys with one hash tag share a point. Without a second draw, only the first would ever be chosen.
    name_after_random_position(db, ring::point_of(&name))
}

/// The first live key after a random position in `point`, going round the ring.
fn name_after_random_position(db: &mut Database, point: Point) -> storage::Result<Option<Vec<u8>>> {
    let start: Position = rows::first_position(point) | db.view.random() >> 32;
    let mut rows_seen = 0;
    for Range { start: mut from, end } in [start..END_POSITION, 0..start] {
        loop {
            let mut name = None;
            let page = db.walk(from..end, 1, |_, record| name = Some(record.name.to_vec()))?;
            rows_seen += page.rows_seen;
            match page.next {
                _ if name.is_some() => return Ok(name),
                // Giving up must not claim that the database is empty, so name a key that may have expired.
                Some(next) if rows_seen >= MAX_PAGE_ROWS / 10 => return db.name_at(next),
                Some(next) => from = next,
                None => break,
            }
        }
    }
    Ok(None)
}
