//! Who gets a snapshot of this replica, and what its end means for them.

use bytes::Bytes;
use ids::{ReplicaId, Term};

use super::Replica;
use crate::entry::EntryId;
use crate::host::{Host, Unread};
use crate::message::TransferId;
use crate::snapshot::{STALL_MS, Transfer, chunk_bytes};

const RETRY_MS: u64 = 1_000;

impl Replica {
    pub(crate) fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.transfers.values()
    }

    /// Ends the transfers that have stalled or lost their purpose, and starts those that are needed.
    pub(super) fn tick_transfers(&mut self, host: &mut Host) {
        self.receiver.forget_if_stalled(host.now_ms);
        let is_void = |(to, transfer): &(&ReplicaId, &Transfer)| {
            let still_led =
                transfer.leading_term == self.leading_term() && self.members.all().any(|id| id == **to);
            host.now_ms - transfer.progress_ms > STALL_MS || (transfer.leading_term.is_some() && !still_led)
        };
        let void: Vec<_> = self.transfers.iter().filter(is_void).map(|(_, transfer)| transfer.id).collect();
        for transfer in void {
            self.end_transfer(host, transfer, false);
        }
        let mut receivers = self.consensus.take_snapshot_requests();
        receivers.retain(|&id| self.term_of_leading(id).is_some());
        receivers.extend(self.subscribers_behind_the_log());
        for id in receivers {
            // A damaged replica chooses its sender itself.
            if host.is_up(self.group, id) {
                self.start_transfer(host, id);
            }
        }
    }

    fn term_of_leading(&self, follower: ReplicaId) -> Option<Term> {
        self.leading_term().filter(|_| self.consensus.progress(follower).is_some())
    }

    pub(super) fn start_transfer(&mut self, host: &mut Host, to: ReplicaId) {
        let leading_term = self.term_of_leading(to);
        let may_start = !self.transfers.contains_key(&to)
            && !self.is_mid_entry()
            && host.now_ms >= self.next_transfer_ms
            && host.alive.contains(&to.node())
            && !host.without_room.contains(&(self.group, to.node()));
        if !may_start || !host.transfer_permits.take(leading_term.is_some()) {
            return;
        }
        let index = self.applied_index();
        let term = self.log().term(index).expect("the log reaches back to the applied entry");
        tracing::info!(group = self.group, to = %to.node(), %index, "sending a snapshot");
        self.consensus.begin_snapshot(to, index);
        let (route, rows) = (self.route_to(to), self.store.snapshot());
        self.transfers.insert(to, Transfer::start(host, route, rows, EntryId { index, term }, leading_term));
    }

    pub(super) fn chunk_read(
        &mut self,
        host: &mut Host,
        id: TransferId,
        rows: Bytes,
        unread: Option<Unread>,
    ) {
        if let Some((_, transfer)) = self.find_transfer(id) {
            transfer.chunk_read(host, rows, unread);
        }
    }

    pub(super) fn chunk_stored(&mut self, host: &mut Host, id: TransferId) {
        let Some((to, transfer)) = self.find_transfer(id) else { return };
        transfer.chunk_stored(host);
        if let Some(follower) = self.follower_mut(to) {
            follower.catch_up.count_taken(chunk_bytes(host) as u64, host.now_ms);
        }
    }

    pub(super) fn end_transfer(&mut self, host: &Host, id: TransferId, complete: bool) {
        let Some((to, &mut Transfer { at, leading_term, .. })) = self.find_transfer(id) else { return };
        self.transfers.remove(&to);
        if complete {
            self.record_fed(to, at.index);
        } else {
            self.next_transfer_ms = host.now_ms + RETRY_MS;
        }
        if leading_term == self.leading_term()
            && let Some(follower) = self.follower_mut(to)
        {
            follower.progress_ms = host.now_ms;
            self.consensus.end_snapshot(to, complete);
        }
    }

    fn find_transfer(&mut self, id: TransferId) -> Option<(ReplicaId, &mut Transfer)> {
        self.transfers
            .iter_mut()
            .map(|(&to, transfer)| (to, transfer))
            .find(|(_, transfer)| transfer.id == id)
    }
}
