//! Streaming the rows to a follower whose entries are gone from the log.

use bytes::Bytes;
use raft::Storage;
use storage::{Direction, Effect, Snapshot};

use super::Replica;
use super::leader::Follower;
use crate::host::Outcome;
use crate::message::{Body, Chunk};
use crate::{ALL_ROWS, Host, ReplicaId, encode_effect, key_after};

const CHUNKS_IN_FLIGHT: u64 = 8;

/// A transfer starts over after this long without an acknowledgement.
const STALL_MS: u64 = 60_000;

pub(super) struct Outgoing {
    id: u64,
    pub index: u64,
    term: u64,
    /// What remains to be read and from which key. `None` while a job has it, and at the end.
    rest: Option<(Snapshot, Vec<u8>)>,
    sent: u64,
    stored: u64,
}

impl Replica {
    pub(crate) fn transfer_count(&self) -> usize {
        let followers = self.leadership.iter().flat_map(|leadership| leadership.followers.values());
        followers.filter(|follower| follower.transfer.is_some()).count()
    }

    pub(super) fn tend_transfers(&mut self, host: &mut Host) {
        for id in self.log().wanting_snapshot.take() {
            self.start_transfer(host, id);
        }
        let followers = self.leadership.iter().flat_map(|leadership| leadership.followers.values());
        let stalled = followers.filter(|follower| host.now_ms - follower.progress_ms > STALL_MS);
        for transfer in
            stalled.filter_map(|follower| Some(follower.transfer.as_ref()?.id)).collect::<Vec<_>>()
        {
            self.end_transfer(transfer, false);
        }
    }

    fn start_transfer(&mut self, host: &mut Host, to: ReplicaId) {
        let index = self.applied_index();
        let term = self.log().term(index).expect("the log reaches back to the applied entry");
        let follower = self.leadership.as_mut().and_then(|leadership| leadership.followers.get_mut(&to));
        let (Some(follower), Some(progress)) = (follower, self.raft.mut_prs().get_mut(to.0)) else { return };
        if follower.transfer.is_some() || host.transfer_permits == 0 || !host.alive.contains(&to.node()) {
            return;
        }
        tracing::info!(group = self.group, to = %to.node(), index, "sending a snapshot");
        host.transfer_permits -= 1;
        progress.become_snapshot(index);
        let (id, rest) = (host.rng.u64(..), Some((self.store.snapshot(), ALL_ROWS.start.to_vec())));
        follower.transfer = Some(Outgoing { id, index, term, rest, sent: 0, stored: 0 });
        follower.progress_ms = host.now_ms;
        self.read_next_chunk(host, id);
    }

    fn read_next_chunk(&mut self, host: &mut Host, transfer: u64) {
        let Some((_, Follower { transfer: Some(outgoing), .. })) = self.receiver_of(transfer) else { return };
        let window_open = outgoing.sent - outgoing.stored < CHUNKS_IN_FLIGHT;
        let Some((mut snapshot, from)) = outgoing.rest.take_if(|_| window_open) else { return };
        let chunk_bytes = host.settings.chunk_bytes;
        host.spawn(self.group, move || {
            let (mut rows, mut resume) = (Vec::new(), None);
            snapshot.scan(&from[..]..ALL_ROWS.end, Direction::Forward, &mut |key, value| {
                encode_effect(&Effect::Put { key, value }, &mut rows);
                resume = (rows.len() >= chunk_bytes).then(|| key_after(key));
                resume.is_none()
            })?;
            Ok(Outcome::ChunkRead { transfer, rows: rows.into(), rest: resume.map(|from| (snapshot, from)) })
        });
    }

    pub(super) fn chunk_read(
        &mut self,
        host: &mut Host,
        transfer: u64,
        rows: Bytes,
        rest: Option<(Snapshot, Vec<u8>)>,
    ) {
        let Some((to, Follower { transfer: Some(outgoing), .. })) = self.receiver_of(transfer) else {
            return;
        };
        let (index, term) = (outgoing.index, outgoing.term);
        let chunk = Chunk { transfer, index, term, number: outgoing.sent, last: rest.is_none(), rows };
        outgoing.sent += 1;
        outgoing.rest = rest;
        self.send(host, to, Body::Chunk(chunk), true);
        self.read_next_chunk(host, transfer);
    }

    pub(super) fn chunk_stored(&mut self, host: &mut Host, transfer: u64) {
        if let Some((_, Follower { transfer: Some(outgoing), progress_ms, .. })) = self.receiver_of(transfer)
        {
            outgoing.stored = outgoing.sent.min(outgoing.stored + 1);
            *progress_ms = host.now_ms;
            self.read_next_chunk(host, transfer);
        }
    }

    pub(super) fn end_transfer(&mut self, transfer: u64, complete: bool) {
        let Some((to, follower)) = self.receiver_of(transfer) else { return };
        follower.transfer = None;
        if let Some(progress) = self.raft.mut_prs().get_mut(to.0) {
            if !complete {
                progress.snapshot_failure();
            }
            if progress.state == raft::ProgressState::Snapshot {
                progress.become_probe();
            }
        }
    }

    fn receiver_of(&mut self, transfer: u64) -> Option<(ReplicaId, &mut Follower)> {
        let mut followers =
            self.leadership.as_mut()?.followers.iter_mut().map(|(&id, follower)| (id, follower));
        followers
            .find(|(_, follower)| follower.transfer.as_ref().is_some_and(|outgoing| outgoing.id == transfer))
    }
}
