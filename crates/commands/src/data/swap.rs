//! `SWAPDB`. A row's key names its database, so every row of both is written anew.

use bytes::Bytes;
use resp::Writer;
use storage::Direction;

use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, ensure};
use crate::parse::{self, Args};
use crate::rows::{self, KeyId};

/// The rows are held in memory before the first is written. This keeps them within the limit on effects.
const MAX_SWAPPED_BYTES: usize = 256 << 20;
const ROW_OVERHEAD_BYTES: usize = 128;
const ROWS_PER_PAUSE: usize = 64;

pub(crate) fn swapdb(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    check_is_number(args[1], "first")?;
    check_is_number(args[2], "second")?;
    let (first, second) = (parse::database_index(args[1])?, parse::database_index(args[2])?);
    out.ok();
    let mut moves = vec![(first, second), (second, first)];
    moves.retain(|&(from, to)| from != to && db.view.counts(from).keys > 0);
    let moved = read_renumbered(db, &moves)?;
    moves.into_iter().for_each(|(from, _)| db.view.flush(from));
    for (done, (row_key, value)) in moved.into_iter().enumerate() {
        if let Some(id) = KeyId::of_row(&row_key) {
            db.view.add_counts(id.db(), id.point(), rows::counts(&row_key, &value));
        }
        db.view.put(row_key, value);
        if done % ROWS_PER_PAUSE == 0 {
            db.view.pause()?;
        }
    }
    Ok(())
}

fn check_is_number(index: &[u8], ordinal: &str) -> Checked {
    let number = resp::parse_integer(index).and_then(|number| i32::try_from(number).ok());
    number.map(drop).ok_or_else(|| format!("ERR invalid {ordinal} DB index").into())
}

/// All rows of each move's source, with the keys that they have in its target.
fn read_renumbered(db: &mut Database, moves: &[(u8, u8)]) -> Outcome<Vec<(Bytes, Bytes)>> {
    let (mut moved, mut bytes, arcs) = (Vec::new(), 0, db.view.arcs().clone());
    for &(from, to) in moves {
        for range in arcs.ranges().flat_map(|points| rows::ranges(from, points)) {
            db.view.scan(&range.start[..]..&range.end[..], Direction::Forward, &mut |row_key, value| {
                moved.push((rows::in_database(to, row_key), Bytes::copy_from_slice(value)));
                bytes += row_key.len() + value.len() + ROW_OVERHEAD_BYTES;
                bytes <= resp::size_limit(MAX_SWAPPED_BYTES)
            })?;
            ensure(
                bytes <= resp::size_limit(MAX_SWAPPED_BYTES),
                Refusal::new("ERR the databases are too large to swap; nothing was written"),
            )?;
        }
    }
    Ok(moved)
}
