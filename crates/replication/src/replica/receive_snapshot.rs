//! Starting over from a snapshot.

use ids::ReplicaId;
use raft::Raft;

use super::Replica;
use crate::host::Outcome;
use crate::intake::{Built, Intake};
use crate::log::{Replayed, ReplicaLog};
use crate::message::{Body, Chunk};
use crate::{Fault, Host, Rebuild};

impl Replica {
    pub(super) fn receive_chunk(&mut self, host: &mut Host, sender: ReplicaId, chunk: Chunk) {
        if chunk.number == 0 && log_covers(&self.raft, (chunk.index, chunk.term)) {
            return self.intake.end(host, sender, chunk.transfer, true);
        }
        self.intake.receive(host, sender, chunk);
    }

    pub(super) fn chunk_written(&mut self, host: &mut Host, outcome: Outcome) -> Option<Built> {
        // Entries that came meanwhile may have been acknowledged, and must not be thrown away.
        self.intake.job_done(host, outcome, |at| log_covers(&self.raft, at))
    }

    /// Gives up the rows, and with them any part in the group, as a crash would.
    pub(crate) fn into_rebuild(mut self, host: &mut Host, cause: String) -> Rebuild {
        self.persist(host);
        self.intake.give_up(host);
        for dependant in self.subscribers().chain(self.transfers.keys().copied()) {
            self.send(host, dependant, Body::Damaged, true);
        }
        let log = self.log().replayed(self.vote(), self.committed_index());
        let mut rebuild = Rebuild::new(host, self.group, self.id, log, self.goal, cause);
        rebuild.intake = self.intake;
        rebuild
    }

    pub(crate) fn intake(&self) -> &Intake {
        &self.intake
    }

    /// This replica anew, with the built rows and an empty log.
    ///
    /// If the disk is too full for that, the rows that were not flushed are gone all the same. Then it goes on as
    /// after a restart, or is rebuilt if its log can't bring them back yet.
    pub(crate) fn install(self, host: &mut Host, built: Built) -> Result<Result<Self, Rebuild>, Fault> {
        let (vote, commit) = (self.vote(), self.committed_index());
        let can_restart =
            !self.persistence.is_waiting() && self.store.flushed_index() >= self.log().base_index();
        let Self { id, group, goal, store, feed, raft, mut intake, .. } = self;
        drop(store);
        let installed = host.stores.install(id.0, built.builder);
        intake.end(host, built.sender, built.transfer, installed.is_ok());
        let mut replica = match installed {
            Ok(store) => {
                let replica =
                    Self::open(host, group, id, store, Replayed { vote, ..Replayed::default() }, None, None)?;
                tracing::info!(group, index = replica.applied_index(), "installed a snapshot");
                replica
            }
            Err(error) if error.is_disk_full() => {
                intake.note_full_disk(host);
                let log = raft.store().replayed(vote, commit);
                if !can_restart {
                    let mut rebuild = Rebuild::new(host, group, id, log, goal, error.to_string());
                    rebuild.intake = intake;
                    return Ok(Err(rebuild));
                }
                let store = host.stores.open(id.0)?;
                let mut replica = Self::open(host, group, id, store, log, None, None)?;
                replica.intake = intake;
                replica
            }
            Err(error) => return Err(error.into()),
        };
        replica.goal = goal;
        replica.feed = feed;
        replica.defer_campaign(host);
        Ok(Ok(replica))
    }
}

fn log_covers(raft: &Raft<ReplicaLog>, (index, term): (u64, u64)) -> bool {
    index <= raft.raft_log.committed || raft.raft_log.match_term(index, term)
}
