//! Streaming the rows to a follower or an observer whose entries are gone from the log, or whose rows are damaged.

use bytes::Bytes;
use ids::ReplicaId;
use raft::Storage;
use storage::{Direction, Effect, Snapshot, key_after};

use super::Replica;
use crate::host::Outcome;
use crate::intake::STALL_MS;
use crate::message::{Body, Chunk};
use crate::{ALL_ROWS, Host, encode_effect};

const CHUNKS_IN_FLIGHT: u64 = 8;

/// Four snapshots at once fill the buffers.
const CHUNKS_PER_BUFFER: usize = 4 * CHUNKS_IN_FLIGHT as usize;

const RETRY_MS: u64 = 1_000;

pub(super) struct Outgoing {
    id: u64,
    pub index: u64,
    term: u64,
    /// What remains to be read and from which key. `None` while a job has it, and at the end.
    rest: Option<(Snapshot, Vec<u8>)>,
    sent: u64,
    stored: u64,
    progress_ms: u64,
    /// The term in which a leader began it for a follower. `None` for any other.
    leading_term: Option<u64>,
}

impl Replica {
    pub(crate) fn transfer_count(&self, to_observers: bool) -> usize {
        self.transfers.values().filter(|outgoing| outgoing.leading_term.is_none() == to_observers).count()
    }

    pub(super) fn tend_transfers(&mut self, host: &mut Host) {
        self.intake.forget_if_stalled(host.now_ms);
        let is_void = |(to, outgoing): &(&ReplicaId, &Outgoing)| {
            let still_led =
                outgoing.leading_term == self.leading_term() && self.members.all().any(|id| id == **to);
            host.now_ms - outgoing.progress_ms > STALL_MS || (outgoing.leading_term.is_some() && !still_led)
        };
        for transfer in
            self.transfers.iter().filter(is_void).map(|(_, outgoing)| outgoing.id).collect::<Vec<_>>()
        {
            self.end_transfer(host, transfer, false);
        }
        for id in self.log().wanting_snapshot.take() {
            // A damaged replica chooses its sender itself.
            if (self.term_of_leading(id).is_some() || self.awaits_snapshot(id)) && host.is_up(self.group, id)
            {
                self.start_transfer(host, id);
            }
        }
    }

    fn term_of_leading(&self, follower: ReplicaId) -> Option<u64> {
        self.leading_term().filter(|_| self.raft.prs().get(follower.0).is_some())
    }

    pub(super) fn start_transfer(&mut self, host: &mut Host, to: ReplicaId) {
        let leading_term = self.term_of_leading(to);
        let audience = usize::from(leading_term.is_none());
        if self.transfers.contains_key(&to)
            || host.now_ms < self.next_transfer_ms
            || host.transfer_permits[audience] == 0
            || !host.alive.contains(&to.node())
            || host.without_room.contains(&(self.group, to.node()))
        {
            return;
        }
        let index = self.applied_index();
        let term = self.log().term(index).expect("the log reaches back to the applied entry");
        tracing::info!(group = self.group, to = %to.node(), index, "sending a snapshot");
        host.transfer_permits[audience] -= 1;
        if let Some(progress) = self.raft.mut_prs().get_mut(to.0) {
            progress.become_snapshot(index);
        }
        let (id, rest) = (host.rng.u64(..), Some((self.store.snapshot(), ALL_ROWS.start.to_vec())));
        let progress_ms = host.now_ms;
        self.transfers
            .insert(to, Outgoing { id, index, term, rest, sent: 0, stored: 0, progress_ms, leading_term });
        self.read_next_chunk(host, id);
    }

    fn read_next_chunk(&mut self, host: &mut Host, transfer: u64) {
        let Some((_, outgoing)) = self.outgoing(transfer) else { return };
        let window_open = outgoing.sent - outgoing.stored < CHUNKS_IN_FLIGHT;
        let Some((mut snapshot, from)) = outgoing.rest.take_if(|_| window_open) else { return };
        let chunk_bytes = chunk_bytes(host);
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
        let Some((to, outgoing)) = self.outgoing(transfer) else { return };
        let (index, term) = (outgoing.index, outgoing.term);
        let chunk = Chunk { transfer, index, term, number: outgoing.sent, last: rest.is_none(), rows };
        outgoing.sent += 1;
        outgoing.rest = rest;
        self.send(host, to, Body::Chunk(chunk), true);
        self.read_next_chunk(host, transfer);
    }

    pub(super) fn chunk_stored(&mut self, host: &mut Host, transfer: u64) {
        if let Some((to, outgoing)) = self.outgoing(transfer) {
            outgoing.stored = outgoing.sent.min(outgoing.stored + 1);
            outgoing.progress_ms = host.now_ms;
            if let Some(catch_up) = self.catch_up_of(to) {
                catch_up.note_taken(chunk_bytes(host) as u64, host.now_ms);
            }
            self.read_next_chunk(host, transfer);
        }
    }

    pub(super) fn end_transfer(&mut self, host: &Host, transfer: u64, complete: bool) {
        let Some((to, &mut Outgoing { index, leading_term, .. })) = self.outgoing(transfer) else { return };
        self.transfers.remove(&to);
        if complete {
            self.note_fed(to, index);
        } else {
            self.next_transfer_ms = host.now_ms + RETRY_MS;
        }
        let in_term = leading_term == self.leading_term();
        let follower = self
            .leadership
            .as_mut()
            .filter(|_| in_term)
            .and_then(|leadership| leadership.followers.get_mut(&to));
        let (Some(follower), Some(progress)) = (follower, self.raft.mut_prs().get_mut(to.0)) else { return };
        follower.progress_ms = host.now_ms;
        if !complete {
            progress.snapshot_failure();
        }
        if progress.state == raft::ProgressState::Snapshot {
            progress.become_probe();
        }
    }

    fn outgoing(&mut self, transfer: u64) -> Option<(ReplicaId, &mut Outgoing)> {
        self.transfers
            .iter_mut()
            .map(|(&to, outgoing)| (to, outgoing))
            .find(|(_, outgoing)| outgoing.id == transfer)
    }
}

fn chunk_bytes(host: &Host) -> usize {
    host.settings.chunk_bytes.min(host.settings.buffer_bytes / CHUNKS_PER_BUFFER)
}
