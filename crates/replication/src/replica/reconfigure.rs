//! A leader's steps towards other voters, or another leader.

use ids::{NodeId, ReplicaId};
use storage::record_bytes;

use super::Replica;
use crate::consensus::ProgressState;
use crate::entry::EntryKind;
use crate::host::Host;
use crate::members::Step;

/// A follower that lacks no more than this of the committed entries can take over, or vote, without a noticeable pause.
pub(super) const CAUGHT_UP_BYTES: u64 = 4 << 20;

impl Replica {
    pub(super) fn reconfigure(&mut self, host: &Host) {
        if !self.can_evaluate() || self.consensus.is_changing_members() {
            return;
        }
        let Some(step) = self.members.next_step(&self.goal, |id| self.is_caught_up(host, id)) else { return };
        // `raft` would go on leading a group that it has left.
        if step == Step::LeaveJoint && !self.members.voters.contains(&self.id) {
            self.transfer_leadership(host, |_| true);
            return;
        }
        let version = if step == Step::LeaveJoint { self.members.goal_version } else { self.goal.version };
        self.propose(EntryKind::Members, record_bytes(&(version, step)));
    }

    /// Passes leadership to the most current voter on a node that `eligible` accepts.
    /// Returns whether a transfer is under way. Nothing is evaluated until it ends.
    pub fn transfer_leadership(&mut self, host: &Host, eligible: impl Fn(NodeId) -> bool) -> bool {
        if self.consensus.successor().is_some() {
            return true;
        }
        let others = self.members.voters.iter().copied().filter(|&id| id != self.id && eligible(id.node()));
        let successor =
            others.filter(|&id| self.is_caught_up(host, id)).max_by_key(|&id| self.consensus.matched(id));
        let (Some(successor), Some(leadership)) = (successor, &mut self.leadership) else { return false };
        leadership.transfer_deadline_ms = host.now_ms + host.settings.election_timeout_ms;
        self.propose_effects();
        self.consensus.begin_transfer(successor);
        true
    }

    fn is_caught_up(&self, host: &Host, id: ReplicaId) -> bool {
        let (progress, matched) = (self.consensus.progress(id), self.consensus.matched(id));
        let streaming = progress.is_some_and(|progress| progress.state == ProgressState::Replicate);
        let close = self.log().bytes_between(matched, self.committed_index()) <= CAUGHT_UP_BYTES;
        // In an idle group nothing ends the probing that follows a new link.
        let has_all = matched == self.consensus.last_index();
        id == self.id || ((has_all || (streaming && close)) && host.is_up(self.group, id))
    }
}
