//! The sending side of one snapshot.

use bytes::Bytes;
use ids::Term;
use storage::{Effect, Snapshot};

use crate::chunks::ChunkCursor;
use crate::effects::encode_effect;
use crate::entry::EntryId;
use crate::flow::Route;
use crate::host::{Host, Outcome, Unread};
use crate::message::{Body, Chunk, TransferId};

const CHUNKS_IN_FLIGHT: u64 = 8;

/// Four snapshots at once fill the buffers.
const CHUNKS_PER_BUFFER: usize = 4 * CHUNKS_IN_FLIGHT as usize;

pub(crate) struct Transfer {
    pub id: TransferId,
    route: Route,
    /// The last entry that the rows include.
    pub at: EntryId,
    /// The term in which a leader began it for a follower. `None` for any other.
    pub leading_term: Option<Term>,
    /// `None` while a job has it, and at the end.
    unread: Option<Unread>,
    sent_chunks: u64,
    stored_chunks: u64,
    pub progress_ms: u64,
}

impl Transfer {
    pub fn start(
        host: &mut Host,
        route: Route,
        rows: Snapshot,
        at: EntryId,
        leading_term: Option<Term>,
    ) -> Self {
        let mut transfer = Self {
            id: TransferId(host.rng.u64(..)),
            route,
            at,
            leading_term,
            unread: Some(Unread { rows, cursor: ChunkCursor::starting_at(&[]) }),
            sent_chunks: 0,
            stored_chunks: 0,
            progress_ms: host.now_ms,
        };
        transfer.read_next_chunk(host);
        transfer
    }

    pub fn chunk_read(&mut self, host: &mut Host, rows: Bytes, unread: Option<Unread>) {
        let chunk =
            Chunk { transfer: self.id, at: self.at, number: self.sent_chunks, last: unread.is_none(), rows };
        self.sent_chunks += 1;
        self.unread = unread;
        host.outbox.push(self.route.envelope(Body::Chunk(chunk), true));
        self.read_next_chunk(host);
    }

    pub fn chunk_stored(&mut self, host: &mut Host) {
        self.stored_chunks = self.sent_chunks.min(self.stored_chunks + 1);
        self.progress_ms = host.now_ms;
        self.read_next_chunk(host);
    }

    fn read_next_chunk(&mut self, host: &mut Host) {
        let is_window_open = self.sent_chunks - self.stored_chunks < CHUNKS_IN_FLIGHT;
        let Some(mut unread) = self.unread.take_if(|_| is_window_open) else { return };
        let (transfer, chunk_bytes) = (self.id, chunk_bytes(host));
        host.spawn(self.route.group, move || {
            let mut rows = Vec::new();
            unread.cursor.read_chunk(unread.rows.as_mut(), chunk_bytes, |key, value| {
                encode_effect(&Effect::Put { key, value }, &mut rows);
            })?;
            let unread = unread.cursor.next_key().is_some().then_some(unread);
            Ok(Outcome::ChunkRead { transfer, rows: rows.into(), unread })
        });
    }
}

pub(crate) fn chunk_bytes(host: &Host) -> usize {
    host.settings.chunk_bytes.min(host.settings.buffer_bytes / CHUNKS_PER_BUFFER)
}
