//! Building a streamed snapshot aside.

use std::collections::VecDeque;

use ids::ReplicaId;
use ring::GroupId;
use storage::{Builder, Effect, Row, StorageError};

use crate::host::Outcome;
use crate::message::{Body, Chunk};
use crate::{Effects, Host, Message};

/// A transfer starts over after this long without progress.
pub(crate) const STALL_MS: u64 = 60_000;

/// A snapshot that did not fit is tried again once the disk has more room than it had then. The room may also have
/// been taken only meanwhile, so it is tried after these pauses too.
const PAUSES_WITHOUT_ROOM_MS: [u64; 4] = [10_000, 40_000, 160_000, 640_000];
/// What counts as more room: this much, and a sixteenth.
const MORE_ROOM_BYTES: u64 = 1 << 20;

/// Where one replica takes snapshots in, one at a time.
pub(crate) struct Intake {
    group: GroupId,
    id: ReplicaId,
    incoming: Option<Incoming>,
    /// The index of the latest snapshot, and the room on the disk when it began.
    latest: (u64, u64),
    /// How many snapshots did not fit, and until when the next one waits.
    misfits: usize,
    paused_until_ms: u64,
}

struct Incoming {
    sender: ReplicaId,
    transfer: u64,
    /// The index and term of the snapshot.
    at: (u64, u64),
    received: u64,
    received_ms: u64,
    waiting: VecDeque<Chunk>,
    /// `None` while a job has it.
    builder: Option<Box<dyn Builder>>,
}

pub(crate) struct Built {
    pub sender: ReplicaId,
    pub transfer: u64,
    pub builder: Box<dyn Builder>,
}

impl Intake {
    pub fn new(group: GroupId, id: ReplicaId) -> Self {
        Self { group, id, incoming: None, latest: (0, 0), misfits: 0, paused_until_ms: 0 }
    }

    /// The index of a snapshot that did not fit, for as long as another try would only fill the disk again.
    pub fn index_without_room(&self, host: &Host) -> Option<u64> {
        let (index, free_bytes) = self.latest;
        let has_more_room = host.free_bytes > free_bytes.saturating_add(free_bytes / 16 + MORE_ROOM_BYTES);
        (host.now_ms < self.paused_until_ms && !has_more_room).then_some(index)
    }

    pub fn note_full_disk(&mut self, host: &Host) {
        tracing::warn!(
            group = self.group,
            "the disk has no room for a snapshot, which waits until there is more"
        );
        let pause_ms = PAUSES_WITHOUT_ROOM_MS[self.misfits.min(PAUSES_WITHOUT_ROOM_MS.len() - 1)];
        (self.misfits, self.paused_until_ms) = (self.misfits + 1, host.now_ms + pause_ms);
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

    pub fn end(&self, host: &mut Host, sender: ReplicaId, transfer: u64, complete: bool) {
        self.send(host, sender, Body::TransferEnded { transfer, complete });
    }

    /// A first chunk replaces any snapshot that is under way.
    pub fn receive(&mut self, host: &mut Host, sender: ReplicaId, chunk: Chunk) {
        let transfer = chunk.transfer;
        if chunk.number == 0 && self.index_without_room(host).is_none() {
            (self.latest, self.paused_until_ms) = ((chunk.index, host.free_bytes), 0);
            self.incoming = Some(Incoming {
                sender,
                transfer,
                at: (chunk.index, chunk.term),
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

    /// Goes on after a job has written a chunk, unless the snapshot's index and term have become needless.
    pub fn job_done(
        &mut self,
        host: &mut Host,
        outcome: Outcome,
        is_needless: impl Fn((u64, u64)) -> bool,
    ) -> Option<Built> {
        let Outcome::ChunkWritten { transfer, builder, is_disk_full, last } = outcome else { return None };
        let mut incoming = self.incoming.take_if(|incoming| incoming.transfer == transfer)?;
        let (sender, complete) = (incoming.sender, is_needless(incoming.at));
        if is_disk_full && !complete {
            self.note_full_disk(host);
        }
        match builder.filter(|_| !complete) {
            None => self.end(host, sender, transfer, complete),
            Some(builder) if last => return Some(Built { sender, transfer, builder }),
            builder => {
                incoming.builder = builder;
                self.incoming = Some(incoming);
                self.send(host, sender, Body::ChunkStored { transfer });
                self.write_next_chunk(host);
            }
        }
        None
    }

    fn write_next_chunk(&mut self, host: &mut Host) {
        let Some(incoming) = self.incoming.as_mut().filter(|incoming| incoming.builder.is_some()) else {
            return;
        };
        let Some(chunk) = incoming.waiting.pop_front() else { return };
        let mut builder = incoming.builder.take().expect("checked above");
        host.spawn(self.group, move || {
            let written = write_chunk(builder.as_mut(), &chunk);
            let is_disk_full = written.as_ref().is_err_and(StorageError::is_disk_full);
            let builder = match written {
                Ok(intact) => intact.then_some(builder),
                Err(_) if is_disk_full => None,
                Err(error) if error.damaged_store().is_some() => {
                    tracing::error!("{error}; the snapshot that it was written for starts over");
                    None
                }
                Err(error) => return Err(error),
            };
            Ok(Outcome::ChunkWritten { transfer: chunk.transfer, builder, is_disk_full, last: chunk.last })
        });
    }

    fn send(&self, host: &mut Host, to: ReplicaId, body: Body) {
        host.send(Message { group: self.group, from: self.id, to, body }, true);
    }
}

/// Returns whether the chunk was well formed.
fn write_chunk(builder: &mut dyn Builder, chunk: &Chunk) -> storage::Result<bool> {
    let row = |effect| match effect {
        Ok(Effect::Put { key, value }) => {
            Some(Row { key: chunk.rows.slice_ref(key), value: chunk.rows.slice_ref(value) })
        }
        _ => None,
    };
    let Some(rows) = Effects(&chunk.rows).map(row).collect() else { return Ok(false) };
    builder.add(rows)?;
    if chunk.last {
        builder.finish(chunk.index)?;
    }
    Ok(true)
}
