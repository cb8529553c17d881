//! A replica whose rows are damaged, until it has new ones.
//!
//! To its group it is down: it neither votes nor acknowledges. It keeps its vote and its whole log, and asks
//! any intact replica for a snapshot that this log continues. With that it starts as after a crash. It has
//! forgotten nothing, so it keeps its id, and it needs neither a leader nor a majority.
//!
//! Nothing on disk changes before the snapshot is installed, unless that needs the room. After a crash the damage,
//! or the lack of rows, is simply found again.

use ids::{Goal, LogIndex, NodeId, ReplicaId};
use ring::GroupId;

use crate::flow::Route;
use crate::host::{Host, Outcome};
use crate::log::Replayed;
use crate::message::{Body, Message};
use crate::snapshot::{Built, SnapshotReceiver};

pub struct Rebuild {
    group: GroupId,
    id: ReplicaId,
    pub(crate) log: Replayed,
    pub(crate) goal: Goal,
    cause: String,
    /// The log is whole on disk once this batch is synced.
    last_batch: u64,
    source: Option<ReplicaId>,
    ask_ms: u64,
    pub(crate) receiver: SnapshotReceiver,
    has_old_rows: bool,
}

impl Rebuild {
    pub(crate) fn new(
        host: &mut Host,
        group: GroupId,
        id: ReplicaId,
        mut log: Replayed,
        goal: Goal,
        cause: String,
    ) -> Self {
        if log.slots.is_empty() {
            // The new rows must stand in for every entry that this replica has acknowledged.
            log.base_index = log.base_index.max(log.end_index).max(log.commit);
        }
        let receiver = SnapshotReceiver::new(group, id);
        let mut rebuild = Self {
            group,
            id,
            log,
            goal,
            cause,
            last_batch: 0,
            source: None,
            ask_ms: 0,
            receiver,
            has_old_rows: true,
        };
        rebuild.last_batch = rebuild.checkpoint(host);
        rebuild
    }

    pub fn id(&self) -> ReplicaId {
        self.id
    }

    /// Names the damaged file.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// Only a replica that has applied this entry can give the snapshot.
    pub fn least_index(&self) -> LogIndex {
        self.log.base_index.max(LogIndex(1))
    }

    /// The replica whose snapshot is under way.
    pub fn sender(&self) -> Option<ReplicaId> {
        self.receiver.sender()
    }

    /// Call on every tick. A source that is sending ignores the request, and one that has given up starts again.
    pub fn ask(&mut self, host: &mut Host, source: ReplicaId) {
        if self.source.replace(source) != Some(source) {
            self.receiver.give_up(host);
            self.ask_ms = 0;
        }
        self.receiver.forget_if_stalled(host.now_ms);
        let has_room = self.receiver.index_without_room(host).is_none();
        if has_room && self.ask_ms <= host.now_ms && host.log.is_synced(self.last_batch) {
            self.ask_ms = host.now_ms + host.settings.election_timeout_ms;
            let body = Body::Rebuild { least_index: self.least_index() };
            host.outbox.push(Route { group: self.group, from: self.id, to: source }.envelope(body, true));
        }
    }

    pub(crate) fn receive(&mut self, host: &mut Host, Message { from, to, body, .. }: Message) {
        match body {
            Body::Chunk(chunk) if to == self.id => {
                let is_asked = self.source == Some(from) && host.log.is_synced(self.last_batch);
                match is_asked && chunk.at.index >= self.least_index() {
                    true => self.receiver.receive(host, from, chunk),
                    false => self.receiver.end(host, from, chunk.transfer, false),
                }
            }
            Body::Damaged => self.receiver.forget_if(|sender| sender == from),
            _ => {}
        }
    }

    pub(crate) fn link_changed(&mut self, node: NodeId) {
        self.receiver.forget_if(|sender| sender.node() == node);
    }

    pub(crate) fn job_done(&mut self, host: &mut Host, outcome: Outcome) -> Option<Built> {
        let Outcome::ChunkWritten { transfer, written } = outcome else { return None };
        self.receiver.chunk_written(host, transfer, written, |_| false)
    }

    /// Frees the old rows, and the log too if it ends by `held_index`, through which other replicas have the rows.
    pub(crate) fn make_room(&mut self, host: &mut Host, held_index: LogIndex) -> storage::Result<()> {
        let last_index = self.log.last_index();
        if last_index <= held_index {
            (self.log.base_index, self.log.slots) = (last_index, Default::default());
        }
        if self.has_old_rows {
            host.stores.destroy(self.id.0)?;
            self.has_old_rows = false;
            tracing::warn!(group = self.group, "deleted this replica's old rows, to make room for new ones");
        }
        Ok(())
    }

    /// The segment of the first entry. The others may be down or damaged too, so every entry is kept.
    pub(crate) fn first_segment(&self, host: &Host) -> Option<u32> {
        Some(host.log.synced.borrow().position(self.log.slots.front()?.batch())?.segment)
    }

    pub(crate) fn checkpoint(&self, host: &mut Host) -> u64 {
        host.log.write_checkpoint(self.id, self.log.vote, self.log.commit, self.log.last_index())
    }
}
