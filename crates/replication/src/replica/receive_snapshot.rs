//! Starting over from a snapshot.

use ids::ReplicaId;

use super::Replica;
use crate::fault::Fault;
use crate::host::{Host, Written};
use crate::log::Replayed;
use crate::message::{Body, Chunk, TransferId};
use crate::rebuild::Rebuild;
use crate::snapshot::{Built, SnapshotReceiver};

/// What a replica has become by trying to install a snapshot.
pub(crate) enum Installed {
    Running(Box<Replica>),
    WithoutRows(Box<Rebuild>),
}

impl Replica {
    pub(super) fn receive_chunk(&mut self, host: &mut Host, sender: ReplicaId, chunk: Chunk) {
        if chunk.number == 0 && self.consensus.has_committed_entry(chunk.at) {
            return self.receiver.end(host, sender, chunk.transfer, true);
        }
        self.receiver.receive(host, sender, chunk);
    }

    pub(super) fn chunk_written(
        &mut self,
        host: &mut Host,
        transfer: TransferId,
        written: Written,
    ) -> Option<Built> {
        // Entries that came meanwhile may have been acknowledged, and must not be thrown away.
        self.receiver.chunk_written(host, transfer, written, |at| self.consensus.has_committed_entry(at))
    }

    /// Gives up the rows, and with them any part in the group, as a crash would.
    pub(crate) fn into_rebuild(mut self, host: &mut Host, cause: String) -> Rebuild {
        self.persist(host);
        self.receiver.give_up(host);
        for dependant in self.subscribers().chain(self.transfers.keys().copied()) {
            self.send(host, dependant, Body::Damaged, true);
        }
        let log = self.log().replayed(self.consensus.vote(), self.committed_index());
        let mut rebuild = Rebuild::new(host, self.group, self.id, log, self.goal, cause);
        rebuild.receiver = self.receiver;
        rebuild
    }

    pub(crate) fn receiver(&self) -> &SnapshotReceiver {
        &self.receiver
    }

    /// This replica anew, with the built rows and an empty log.
    ///
    /// If the disk is too full for that, the rows that were not flushed are gone all the same. Then it goes on as
    /// after a restart, or is rebuilt if its log can't bring them back yet.
    pub(crate) fn install(self, host: &mut Host, built: Built) -> Result<Installed, Fault> {
        let (vote, commit) = (self.consensus.vote(), self.committed_index());
        let can_restart = !self.persistence.is_waiting() && self.flushed_index() >= self.log().base_index();
        let Self { id, group, goal, store, feed, consensus, mut receiver, .. } = self;
        drop(store);
        let installed = host.stores.install(id.0, built.builder);
        receiver.end(host, built.sender, built.transfer, installed.is_ok());
        let mut replica = match installed {
            Ok(store) => {
                let replica =
                    Self::open(host, group, id, store, Replayed { vote, ..Replayed::default() }, None, None)?;
                tracing::info!(group, index = %replica.applied_index(), "installed a snapshot");
                replica
            }
            Err(error) if error.is_disk_full() => {
                receiver.pause_for_room(host);
                let log = consensus.log().replayed(vote, commit);
                if !can_restart {
                    let mut rebuild = Rebuild::new(host, group, id, log, goal, error.to_string());
                    rebuild.receiver = receiver;
                    return Ok(Installed::WithoutRows(Box::new(rebuild)));
                }
                let store = host.stores.open(id.0)?;
                let mut replica = Self::open(host, group, id, store, log, None, None)?;
                replica.receiver = receiver;
                replica
            }
            Err(error) => return Err(error.into()),
        };
        replica.goal = goal;
        replica.feed = feed;
        replica.defer_campaign(host);
        Ok(Installed::Running(Box::new(replica)))
    }
}
