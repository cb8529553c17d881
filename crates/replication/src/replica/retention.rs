//! Which segments of the shared log a replica still needs: to replay after a crash, and for those who are behind it.

use ids::{LogIndex, ReplicaId};

use super::Replica;
use super::leadership::Follower;
use crate::consensus::ProgressState;
use crate::host::Host;
use crate::snapshot::STALL_MS;

impl Replica {
    /// The log's segment from which this replica would replay after a crash.
    pub(crate) fn replay_segment(&self) -> Option<u32> {
        let flushed = self.flushed_index().max(self.log().base_index());
        // An unsynced entry may replace others, which a crash would bring back. They must not lose their start.
        (flushed < self.log().last_index()).then(|| self.log().segment_after(flushed).unwrap_or(0))
    }

    /// The oldest log segment that is worth keeping for a follower.
    pub(crate) fn follower_segment(&self, host: &Host, newest: u32) -> Option<u32> {
        let needed = |(&id, follower): (&ReplicaId, &Follower)| {
            let resumes_after =
                self.consensus.progress(id).map_or(LogIndex::ZERO, |progress| match progress.state {
                    ProgressState::Probe => progress.next.previous(),
                    ProgressState::Replicate | ProgressState::Snapshot => progress.matched,
                });
            let recovering = host.now_ms - follower.progress_ms < STALL_MS && host.alive.contains(&id.node());
            self.segment_kept_for(host, newest, id, resumes_after, recovering)
        };
        self.leadership.as_ref()?.followers.iter().filter_map(needed).min()
    }

    /// The segment from which a replica that has the entries through `index` goes on, if that is within bounds.
    pub(super) fn segment_kept_for(
        &self,
        host: &Host,
        newest: u32,
        id: ReplicaId,
        index: LogIndex,
        recovering: bool,
    ) -> Option<u32> {
        let transfer = self.transfers.get(&id);
        let segment = self.log().segment_after(transfer.map_or(index, |transfer| transfer.at.index))?;
        let limit = match recovering || transfer.is_some() {
            true => host.kept_segments,
            false => host.settings.absent_follower_segments.min(host.kept_segments),
        };
        (newest - segment <= limit).then_some(segment)
    }

    pub(crate) fn log_index_bytes(&self) -> usize {
        self.log().index_bytes()
    }

    /// The last entry whose effects would survive a crash without the log.
    pub fn flushed_index(&self) -> LogIndex {
        LogIndex(self.store.flushed_index())
    }

    /// Does nothing while an earlier request is under way, in the middle of an entry, or if all is flushed.
    pub fn request_flush(&mut self) {
        if (self.flush_requested..self.applied_index()).contains(&self.flushed_index())
            && !self.is_mid_entry()
        {
            self.flush_requested = self.applied_index();
            self.store.request_flush();
        }
    }

    pub(crate) fn cut_log_before(&mut self, segment: u32) {
        self.consensus.log_mut().cut_before(segment);
    }
}
