//! Volumes as rows. `docs/internals/volumes.md` has the format.
//!
//! They lie in a database that no client can select or flush. A volume's stripes take turns among 256 columns,
//! each at one point of the ring. So a volume spreads over all groups, and yet any run of its blocks is at most
//! 256 ranges of rows. A column also holds the token of each host's writer, which thus moves with its blocks.

use std::ops::Range;

use bytes::Bytes;
use ring::Point;
use serde::{Deserialize, Serialize};
use storage::Direction;
use volume::{BLOCK_BYTES, IoError, IoResult, MAX_TRANSFER_BYTES, VolumeId, VolumeKey, Writer};

use crate::rows::MEMBER_CLASS;
use crate::{DATABASES, View};

pub const DATABASE: u8 = DATABASES as u8;

const STRIPE_BLOCKS: u64 = (MAX_TRANSFER_BYTES / BLOCK_BYTES) as u64;
const COLUMNS: u64 = 256;

/// Class, database, point and volume. Then comes one of the next three.
const COLUMN_BYTES: usize = 12;
const BLOCK: u8 = 0;
const WRITER: u8 = 1;
const END: u8 = 2;

static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

/// The part of a request that falls to one column.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub volume: VolumeKey,
    pub point: Point,
    pub action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Within one stripe, as is a write.
    Read(Range<u64>),
    Write(Writer, u64, Bytes),
    /// Those of the blocks that are in this column.
    Erase(Writer, Range<u64>),
    Claim(Writer),
    /// Deletes every row.
    Purge,
}

/// Reversing the bits sends neighbouring stripes far apart on the ring.
fn point_of(volume: VolumeId, stripe: u64) -> Point {
    Point::from_be_bytes([(stripe as u8).reverse_bits(), 0]) ^ volume as Point
}

/// The point and the blocks of each stripe that `blocks` touch.
fn stripes(volume: VolumeId, blocks: Range<u64>) -> impl Iterator<Item = (Point, Range<u64>)> {
    (blocks.start / STRIPE_BLOCKS..blocks.end.div_ceil(STRIPE_BLOCKS)).map(move |stripe| {
        let start = stripe * STRIPE_BLOCKS;
        (point_of(volume, stripe), start.max(blocks.start)..(start + STRIPE_BLOCKS).min(blocks.end))
    })
}

/// In the order of their blocks.
pub fn reads(volume: VolumeKey, blocks: Range<u64>) -> impl Iterator<Item = Task> {
    stripes(volume.id, blocks).map(move |(point, part)| Task { volume, point, action: Action::Read(part) })
}

pub fn writes(
    volume: VolumeKey,
    writer: Writer,
    first_block: u64,
    mut data: Bytes,
) -> impl Iterator<Item = Task> {
    stripes(volume.id, first_block..first_block + (data.len() / BLOCK_BYTES) as u64).map(
        move |(point, part)| {
            let data = data.split_to((part.end - part.start) as usize * BLOCK_BYTES);
            Task { volume, point, action: Action::Write(writer, part.start, data) }
        },
    )
}

pub fn erasures(volume: VolumeKey, writer: Writer, blocks: Range<u64>) -> impl Iterator<Item = Task> {
    let comes_round = blocks.end.div_ceil(STRIPE_BLOCKS) - blocks.start / STRIPE_BLOCKS > COLUMNS;
    stripes(volume.id, blocks.clone()).take(COLUMNS as usize).map(move |(point, part)| {
        let end = if comes_round { blocks.end } else { part.end };
        Task { volume, point, action: Action::Erase(writer, part.start..end) }
    })
}

pub fn in_every_column(volume: VolumeKey, action: Action) -> impl Iterator<Item = Task> {
    (0..COLUMNS).map(move |stripe| Task {
        volume,
        point: point_of(volume.id, stripe),
        action: action.clone(),
    })
}

/// The volume of a row that holds a block, if it is one that [`Task::run`] could have written.
pub fn volume_of_block(row_key: &[u8], value: &[u8]) -> Option<VolumeId> {
    let (&[MEMBER_CLASS, DATABASE, high, low, ref id @ ..], &[BLOCK, ref block @ ..]) =
        row_key.split_first_chunk::<COLUMN_BYTES>()?
    else {
        return None;
    };
    let (volume, block) = (VolumeId::from_be_bytes(*id), u64::from_be_bytes(block.try_into().ok()?));
    let is_in_place = Point::from_be_bytes([high, low]) == point_of(volume, block / STRIPE_BLOCKS);
    (is_in_place && value.len() == BLOCK_BYTES).then_some(volume)
}

/// The volume of a row in [`DATABASE`], and all rows of that row's column.
pub fn column_of(row_key: &[u8]) -> Option<(VolumeId, Range<Bytes>)> {
    let column @ [_, _, _, _, id @ ..] = row_key.first_chunk::<COLUMN_BYTES>()?;
    let bound = |kind| Bytes::from([&column[..], &[kind]].concat());
    Some((VolumeId::from_be_bytes(*id), bound(BLOCK)..bound(END)))
}

impl Task {
    pub fn is_read(&self) -> bool {
        matches!(self.action, Action::Read(_))
    }

    /// Of its data, or of the data that it asks for.
    pub fn payload_bytes(&self) -> usize {
        match &self.action {
            Action::Read(blocks) => blocks.clone().take(STRIPE_BLOCKS as usize).count() * BLOCK_BYTES,
            Action::Write(.., data) => data.len(),
            _ => 0,
        }
    }

    pub fn run(&self, view: &mut dyn View) -> storage::Result<IoResult> {
        if let Action::Write(writer, ..) | Action::Erase(writer, _) = &self.action
            && view.get(&self.writer_row(writer))?.is_none_or(|token| *token != writer.token.to_be_bytes())
        {
            return Ok(Err(IoError::Fenced));
        }
        match &self.action {
            Action::Read(blocks) => return self.read(blocks.clone(), view).map(Ok),
            Action::Write(_, first_block, data) => self.write(*first_block, data, view),
            // A range costs every later read a little, until it is compacted away.
            Action::Erase(_, blocks) if blocks.end - blocks.start <= STRIPE_BLOCKS => {
                blocks.clone().for_each(|block| view.delete(shared(&self.block_row(block))));
            }
            Action::Erase(_, blocks) => {
                clear(self.block_row(blocks.start)..self.block_row(blocks.end), view)?
            }
            Action::Claim(writer) => {
                view.put(shared(&self.writer_row(writer)), shared(&writer.token.to_be_bytes()));
            }
            Action::Purge => clear::<{ COLUMN_BYTES + 1 }>(self.row(BLOCK, &[])..self.row(END, &[]), view)?,
        }
        Ok(Ok(Vec::new()))
    }

    fn read(&self, blocks: Range<u64>, view: &mut dyn View) -> storage::Result<Vec<Bytes>> {
        let rows: Vec<_> = blocks.take(STRIPE_BLOCKS as usize).map(|block| self.block_row(block)).collect();
        if rows.len() > 1 {
            view.prefetch(&rows.iter().map(|row| &row[..]).collect::<Vec<_>>());
        }
        rows.iter().map(|row| Ok(view.get(row)?.unwrap_or(Bytes::from_static(&ZEROS)))).collect()
    }

    fn write(&self, first_block: u64, data: &Bytes, view: &mut dyn View) {
        for (block, value) in (first_block..).zip(data.chunks_exact(BLOCK_BYTES)) {
            let row = shared(&self.block_row(block));
            if *value == ZEROS { view.delete(row) } else { view.put(row, data.slice_ref(value)) }
        }
    }

    fn block_row(&self, block: u64) -> [u8; COLUMN_BYTES + 9] {
        self.row(BLOCK, &block.to_be_bytes())
    }

    fn writer_row(&self, writer: &Writer) -> [u8; COLUMN_BYTES + 17] {
        self.row(WRITER, &writer.host)
    }

    fn row<const BYTES: usize>(&self, kind: u8, rest: &[u8]) -> [u8; BYTES] {
        let (mut row, [high, low]) = ([0; BYTES], self.point.to_be_bytes());
        row[..4].copy_from_slice(&[MEMBER_CLASS, DATABASE, high, low]);
        row[4..COLUMN_BYTES].copy_from_slice(&self.volume.id.to_be_bytes());
        row[COLUMN_BYTES] = kind;
        row[COLUMN_BYTES + 1..].copy_from_slice(rest);
        row
    }
}

/// Writes nothing where there is nothing, as when `mkfs` discards a new volume.
fn clear<const BYTES: usize>(rows: Range<[u8; BYTES]>, view: &mut dyn View) -> storage::Result<()> {
    let mut is_empty = true;
    view.scan(&rows.start[..]..&rows.end[..], Direction::Forward, &mut |_, _| {
        is_empty = false;
        false
    })?;
    if !is_empty {
        view.delete_range(shared(&rows.start)..shared(&rows.end));
    }
    Ok(())
}

fn shared(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const VOLUME: VolumeKey = VolumeKey { id: 0x1234_5678_9abc_def0, created: 1 };
    const WRITES: Writer = Writer { host: [0; 16], token: 0 };

    #[test]
    fn columns_cover_the_ring_evenly() {
        let arcs: BTreeSet<_> = in_every_column(VOLUME, Action::Purge).map(|task| task.point >> 8).collect();
        assert_eq!(arcs.len(), 256);
    }

    #[test]
    fn an_erasure_reaches_exactly_its_blocks() {
        let round = COLUMNS * STRIPE_BLOCKS;
        for blocks in [5..5, 5..6, 31..33, 7..round, 7..round + 3, 40..3 * round + 9] {
            let tasks: Vec<_> = erasures(VOLUME, WRITES, blocks.clone()).collect();
            for block in 0..4 * round {
                let column = point_of(VOLUME.id, block / STRIPE_BLOCKS);
                let reaches =
                    |task: &Task| matches!(&task.action, Action::Erase(_, part) if part.contains(&block));
                let is_reached = tasks.iter().any(|task| task.point == column && reaches(task));
                assert_eq!(is_reached, blocks.contains(&block), "{block} of {blocks:?}");
            }
        }
    }

    #[test]
    fn only_a_whole_block_in_its_column_is_sound() {
        let task = reads(VOLUME, 70..71).next().unwrap();
        assert_eq!(volume_of_block(&task.block_row(70), &ZEROS), Some(VOLUME.id));
        assert_eq!(volume_of_block(&task.block_row(70), &ZEROS[1..]), None);
        assert_eq!(volume_of_block(&task.block_row(7), &ZEROS), None);
        assert_eq!(volume_of_block(&task.writer_row(&WRITES), &ZEROS), None);
    }
}
