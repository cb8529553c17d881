//! Building a streamed snapshot aside.

use std::collections::VecDeque;

use ids::{LogIndex, ReplicaId};
use ring::GroupId;
use storage::{Builder, Effect, Row};

use super::STALL_MS;
use crate::effects::Effects;
use crate::entry::EntryId;
use crate::flow::Route;
use crate::host::{Host, Outcome, Written};
use crate::message::{Body, Chunk, TransferId};

/// A snapshot that did not fit is tried again once the disk has more room than it had then. The room may also have
/// been taken only meanwhile, so it is tried after these pauses too.
const PAUSES_WITHOUT_ROOM_MS: [u64; 4] = [10_000, 40_000, 160_000, 640_000];
/// What counts as more room: this much, and a sixteenth.
const MORE_ROOM_BYTES: u64 = 1 << 20;

/// Where one replica takes snapshots in, one at a time.
pub(crate) struct SnapshotReceiver {
    group: GroupId,
    id: ReplicaId,
    incoming: Option<Incoming>,
    /// The index of the latest snapshot, and the room on the disk when it began.
    latest: (LogIndex, u64),
    /// How many snapshots did not fit, and until when the next one waits.
    failures_without_room: usize,
    paused_until_ms: u64,
}

struct Incoming {
    sender: ReplicaId,
    transfer: TransferId,
    /// The last entry that the rows include.
    at: EntryId,
    received: u64,
    received_ms: u64,
    waiting: VecDeque<Chunk>,
    /// `None` while a job has it.
    builder: Option<Box<dyn Builder>>,
}

/// A whole snapshot, ready to be installed.
pub(crate) struct Built {
    pub sender: ReplicaId,
    pub transfer: TransferId,
    pub builder: Box<dyn Builder>,
}

impl SnapshotReceiver {
    pub fn new(group: GroupId, id: ReplicaId) -> Self {
        Self {
            group,
            id,
            incoming: None,
            latest: (LogIndex::ZERO, 0),
            failures_without_room: 0,
            paused_until_ms: 0,
        }
    }

    /// The index of a snapshot that did not fit, for as long as another try would only fill the disk again.
    pub fn index_without_room(&self, host: &Host) -> Option<LogIndex> {
        let (index, free_bytes) = self.latest;
        let has_more_room = host.free_bytes > free_bytes.saturating_add(free_bytes / 16 + MORE_ROOM_BYTES);
        (host.now_ms < self.paused_until_ms && !has_more_room).then_some(index)
    }

    pub fn pause_for_room(&mut self, host: &Host) {
        tracing::warn!(
            group = self.group,
            "the disk has no room for a snapshot, which waits until there is more"
        );
        let pause_ms =
            PAUSES_WITHOUT_ROOM_MS[self.failures_without_room.min(PAUSES_WITHOUT_ROOM_MS.len() - 1)];
        (self.failures_without_room, self.paused_until_ms) =
            (self.failures_without_room + 1, host.now_ms + pause_ms);
    }

    pub fn sender(&self) -> Option<ReplicaId> {
        self.incoming.as_ref().map(|incoming| incoming.sender)
    }

    /// Drops the snapshot without a word, if its sender has dropped it too.
    pub fn forget_if(&mut self, has_dropped: impl Fn(ReplicaId) -> bool) {
        self.incoming.take_if(|incoming| has_dropped(incoming.sender));
    }

    pub fn forget_if_stalled(&mut self, now_ms: u64) {
        self.incoming.take_if(|incoming| now_ms - incoming.received_ms > STALL_MS);
    }

    /// Drops the snapshot, and tells its sender.
    pub fn give_up(&mut self, host: &mut Host) {
        if let Some(Incoming { sender, transfer, .. }) = self.incoming.take() {
            self.end(host, sender, transfer, false);
        }
    }

    pub fn end(&self, host: &mut Host, sender: ReplicaId, transfer: TransferId, complete: bool) {
        self.send(host, sender, Body::TransferEnded { transfer, complete });
    }

    /// A first chunk replaces any snapshot that is under way.
    pub fn receive(&mut self, host: &mut Host, sender: ReplicaId, chunk: Chunk) {
        let transfer = chunk.transfer;
        if chunk.number == 0 && self.index_without_room(host).is_none() {
            (self.latest, self.paused_until_ms) = ((chunk.at.index, host.free_bytes), 0);
            self.incoming = Some(Incoming {
                sender,
                transfer,
                at: chunk.at,
                received: 0,
                received_ms: host.now_ms,
                waiting: VecDeque::new(),
                builder: Some(host.stores.builder(self.id.0)),
            });
        }
        match &mut self.incoming {
            Some(incoming) if (incoming.transfer, incoming.received) == (transfer, chunk.number) => {
                incoming.received += 1;
                incoming.received_ms = host.now_ms;
                incoming.waiting.push_back(chunk);
                self.write_next_chunk(host);
            }
            _ => self.end(host, sender, transfer, false),
        }
    }

    /// Goes on after a job has written a chunk, unless a snapshot as of that entry has become needless.
    pub fn chunk_written(
        &mut self,
        host: &mut Host,
        transfer: TransferId,
        written: Written,
        is_needless: impl Fn(EntryId) -> bool,
    ) -> Option<Built> {
        let mut incoming = self.incoming.take_if(|incoming| incoming.transfer == transfer)?;
        let sender = incoming.sender;
        match written {
            _ if is_needless(incoming.at) => self.end(host, sender, transfer, true),
            Written::Partly(builder) => {
                incoming.builder = Some(builder);
                self.incoming = Some(incoming);
                self.send(host, sender, Body::ChunkStored { transfer });
                self.write_next_chunk(host);
            }
            Written::Wholly(builder) => return Some(Built { sender, transfer, builder }),
            Written::DiskFull => {
                self.pause_for_room(host);
                self.end(host, sender, transfer, false);
            }
            Written::Failed => self.end(host, sender, transfer, false),
        }
        None
    }

    fn write_next_chunk(&mut self, host: &mut Host) {
        let Some(incoming) = self.incoming.as_mut().filter(|incoming| incoming.builder.is_some()) else {
            return;
        };
        let Some(chunk) = incoming.waiting.pop_front() else { return };
        let builder = incoming.builder.take().expect("checked above");
        host.spawn(self.group, move || {
            let written = match write_chunk(builder, &chunk) {
                Err(error) if error.is_disk_full() => Written::DiskFull,
                Err(error) if error.damaged_store().is_some() => {
                    tracing::error!("{error}; the snapshot that it was written for starts over");
                    Written::Failed
                }
                outcome => outcome?,
            };
            Ok(Outcome::ChunkWritten { transfer: chunk.transfer, written })
        });
    }

    fn send(&self, host: &mut Host, to: ReplicaId, body: Body) {
        host.outbox.push(Route { group: self.group, from: self.id, to }.envelope(body, true));
    }
}

fn write_chunk(mut builder: Box<dyn Builder>, chunk: &Chunk) -> storage::Result<Written> {
    let row = |effect| match effect {
        Ok(Effect::Put { key, value }) => {
            Some(Row { key: chunk.rows.slice_ref(key), value: chunk.rows.slice_ref(value) })
        }
        _ => None,
    };
    let Some(rows) = Effects(&chunk.rows).map(row).collect() else { return Ok(Written::Failed) };
    builder.add(rows)?;
    if !chunk.last {
        return Ok(Written::Partly(builder));
    }
    builder.finish(chunk.at.index.0)?;
    Ok(Written::Wholly(builder))
}
