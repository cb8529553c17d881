//! Building a streamed snapshot aside, and starting over from it.

use std::collections::VecDeque;

use storage::{Builder, Effect, Row};

use super::Replica;
use crate::host::Outcome;
use crate::log::Replayed;
use crate::message::{Body, Chunk};
use crate::{Effects, Fault, Host, ReplicaId};

pub(super) struct Incoming {
    pub sender: ReplicaId,
    /// When the last chunk came.
    pub heard_ms: u64,
    transfer: u64,
    /// The index and term of the snapshot.
    at: (u64, u64),
    received: u64,
    waiting: VecDeque<Chunk>,
    /// `None` while a job has it.
    builder: Option<Box<dyn Builder>>,
}

pub(crate) struct Built {
    sender: ReplicaId,
    transfer: u64,
    builder: Box<dyn Builder>,
}

impl Replica {
    pub(super) fn receive_chunk(&mut self, host: &mut Host, sender: ReplicaId, chunk: Chunk) {
        let (transfer, at) = (chunk.transfer, (chunk.index, chunk.term));
        if chunk.number == 0 {
            if self.log_covers(at) {
                return self.send(host, sender, Body::TransferEnded { transfer, complete: true }, true);
            }
            let builder = Some(host.stores.builder(self.id.0));
            self.incoming = Some(Incoming {
                sender,
                heard_ms: host.now_ms,
                transfer,
                at,
                received: 0,
                waiting: VecDeque::new(),
                builder,
            });
        }
        match &mut self.incoming {
            Some(incoming) if (incoming.transfer, incoming.received) == (transfer, chunk.number) => {
                incoming.received += 1;
                incoming.heard_ms = host.now_ms;
                incoming.waiting.push_back(chunk);
                self.write_next_chunk(host);
            }
            _ => self.send(host, sender, Body::TransferEnded { transfer, complete: false }, true),
        }
    }

    fn write_next_chunk(&mut self, host: &mut Host) {
        let Some(incoming) = self.incoming.as_mut().filter(|incoming| incoming.builder.is_some()) else {
            return;
        };
        let Some(chunk) = incoming.waiting.pop_front() else { return };
        let mut builder = incoming.builder.take().expect("checked above");
        host.spawn(self.group, move || {
            let builder = match write_chunk(builder.as_mut(), &chunk) {
                Ok(intact) => intact.then_some(builder),
                Err(error) if error.is_disk_full() => None,
                Err(error) => return Err(error),
            };
            Ok(Outcome::ChunkWritten { transfer: chunk.transfer, builder, last: chunk.last })
        });
    }

    pub(super) fn chunk_written(
        &mut self,
        host: &mut Host,
        transfer: u64,
        builder: Option<Box<dyn Builder>>,
        last: bool,
    ) -> Option<Built> {
        let mut incoming = self.incoming.take_if(|incoming| incoming.transfer == transfer)?;
        let sender = incoming.sender;
        // Entries that came meanwhile may have been acknowledged, and must not be thrown away.
        let complete = self.log_covers(incoming.at);
        match builder.filter(|_| !complete) {
            None => self.send(host, sender, Body::TransferEnded { transfer, complete }, true),
            Some(builder) if last => return Some(Built { sender, transfer, builder }),
            builder => {
                incoming.builder = builder;
                self.incoming = Some(incoming);
                self.send(host, sender, Body::ChunkStored { transfer }, true);
                self.write_next_chunk(host);
            }
        }
        None
    }

    /// This replica anew, with the built rows and an empty log, or as after a restart if the disk is full.
    pub(crate) fn install(self, host: &mut Host, built: Built) -> Result<Self, Fault> {
        let (vote, commit) = (self.vote(), self.committed_index());
        let can_restart =
            !self.persistence.is_waiting() && self.store.flushed_index() >= self.log().base_index();
        let Self { id, group, goal, store, feed, raft, .. } = self;
        drop(store);
        let (store, replayed, complete) = match host.stores.install(id.0, built.builder) {
            Ok(store) => (store, Replayed { vote, ..Replayed::default() }, true),
            Err(error) if error.is_disk_full() && can_restart => {
                (host.stores.open(id.0)?, raft.store().replayed(vote, commit), false)
            }
            Err(error) => return Err(error.into()),
        };
        let mut replica = Self::open(host, group, id, store, replayed, None, None)?;
        if complete {
            tracing::info!(group, index = replica.applied_index(), "installed a snapshot");
        }
        replica.goal = goal;
        replica.feed = feed;
        replica.defer_campaign(host);
        replica.send(host, built.sender, Body::TransferEnded { transfer: built.transfer, complete }, true);
        Ok(replica)
    }

    fn log_covers(&self, (index, term): (u64, u64)) -> bool {
        index <= self.raft.raft_log.committed || self.raft.raft_log.match_term(index, term)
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
