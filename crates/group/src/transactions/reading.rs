//! Reading the rows that a transaction has locked. It stops where they are on disk, and after a turn's worth.

use std::ops::Range;

use bytes::Bytes;
use commands::rows::KeyId;
use protocol::{Fetch, Fetched, PREFETCHED_REQUESTS, Unavailable};
use replication::{Fault, Overlay, Replica};
use smallvec::SmallVec;
use storage::{Direction, ReadRows, Retry, StorageError};
use txn::ReplyTo;

use crate::overlay::try_reading;
use crate::shard::Shard;

const PAGE_BYTES: usize = 1 << 20;
const FETCHES_PER_TURN: usize = 4_096;

pub(super) struct LockedRead {
    pub to: ReplyTo,
    fetches: Vec<Result<Fetch, Unavailable>>,
    pub fetched: Vec<Fetched>,
    retry: Retry,
}

impl LockedRead {
    pub fn new(to: ReplyTo, fetches: Vec<Result<Fetch, Unavailable>>) -> Self {
        Self { to, fetched: Vec::with_capacity(fetches.len()), fetches, retry: Retry::default() }
    }

    pub fn is_due(&self, replica: &Replica) -> bool {
        self.retry.is_due(replica.fetches())
    }

    /// Returns whether all is read.
    pub fn advance(&mut self, shard: &Shard, replica: &mut Replica) -> Result<bool, Fault> {
        let start = self.fetched.len();
        try_reading(replica, &mut self.retry, |overlay| {
            for some in
                self.fetches[start..].chunks(PREFETCHED_REQUESTS).take(FETCHES_PER_TURN / PREFETCHED_REQUESTS)
            {
                overlay
                    .prefetch(&some.iter().flatten().filter_map(Fetch::row).collect::<SmallVec<[_; 16]>>());
                for fetch in some {
                    self.fetched.push(read(fetch, shard, overlay)?);
                    overlay.may_wait = false;
                }
            }
            Ok(())
        })?;
        if self.fetched.len() > start {
            self.retry.note_progress();
        }
        Ok(self.fetched.len() == self.fetches.len())
    }
}

fn read(
    fetch: &Result<Fetch, Unavailable>,
    shard: &Shard,
    overlay: &mut Overlay,
) -> storage::Result<Fetched> {
    Ok(match fetch {
        Ok(Fetch::Row(key)) => {
            let claims = KeyId::of_row(key).into_iter().flat_map(|key| shard.wait_queues.claims(key));
            Fetched::Row(overlay.get(key)?, claims.collect())
        }
        Ok(Fetch::Page { rows, backward, most_rows, .. }) => read_page(rows, *backward, *most_rows, overlay)?,
        Ok(Fetch::Whole) => {
            Fetched::Whole(shard.ownership.arcs.clone(), Box::new(*shard.counts.read(overlay)))
        }
        Ok(Fetch::Watched(key, caller)) => {
            Fetched::Flag(shard.watches.read(overlay).is_intact(*key, *caller))
        }
        Ok(Fetch::Pin(_) | Fetch::CodeCopies) => Fetched::Flag(false),
        Err(cause) => Fetched::Unavailable(*cause),
    })
}

fn read_page(
    range: &Range<Bytes>,
    backward: bool,
    most_rows: usize,
    overlay: &mut Overlay,
) -> storage::Result<Fetched> {
    let (mut rows, mut bytes, mut is_last) = (Vec::new(), 0, true);
    let direction = if backward { Direction::Backward } else { Direction::Forward };
    let scanned = overlay.scan(&range.start[..]..&range.end[..], direction, &mut |key, value| {
        rows.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
        bytes += key.len() + value.len();
        is_last = rows.len() < most_rows && bytes < PAGE_BYTES;
        is_last
    });
    match scanned {
        Err(StorageError::WouldBlock) if !rows.is_empty() => Ok(Fetched::Page { rows, is_last: false }),
        scanned => scanned.map(|()| Fetched::Page { rows, is_last }),
    }
}
