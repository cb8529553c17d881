//! A leader's steps towards other voters, or another leader.

use ids::{NodeId, ReplicaId};
use raft::ProgressState;
use raft::eraftpb::{self, MessageType};
use storage::record_bytes;

use super::Replica;
use crate::Host;
use crate::members::Step;
use crate::message::EntryKind;

/// A follower that lacks no more than this of the committed entries can take over, or vote, without a noticeable pause.
pub(super) const CAUGHT_UP_BYTES: u64 = 4 << 20;

impl Replica {
    pub(super) fn reconfigure(&mut self, host: &Host) {
        if !self.offers_draft() || self.raft.has_pending_conf() {
            return;
        }
        let Some(step) = self.members.next_step(&self.goal, |id| self.is_caught_up(host, id)) else { return };
        // `raft` would go on leading a group that it has left.
        if step == Step::LeaveJoint && !self.members.voters.contains(&self.id) {
            self.hand_over(host, |_| true);
            return;
        }
        let version = if step == Step::LeaveJoint { self.members.goal_version } else { self.goal.version };
        self.propose(EntryKind::Members, record_bytes(&(version, step)));
        self.raft.pending_conf_index = self.raft.raft_log.last_index();
    }

    /// Passes leadership to the most current voter on a node that `eligible` accepts.
    /// Returns whether a handover is under way. No draft is on offer until it ends.
    pub fn hand_over(&mut self, host: &Host, eligible: impl Fn(NodeId) -> bool) -> bool {
        if self.raft.lead_transferee.is_some() {
            return true;
        }
        let others = self.members.voters.iter().copied().filter(|&id| id != self.id && eligible(id.node()));
        let heir = others.filter(|&id| self.is_caught_up(host, id)).max_by_key(|&id| self.matched(id));
        let (Some(heir), Some(leadership)) = (heir, &mut self.leadership) else { return false };
        leadership.handover_deadline_ms = host.now_ms + host.settings.election_timeout_ms;
        self.propose_draft(true);
        let request = eraftpb::Message {
            msg_type: MessageType::MsgTransferLeader,
            from: heir.0,
            ..eraftpb::Message::default()
        };
        self.raft.step(request).is_ok()
    }

    fn is_caught_up(&self, host: &Host, id: ReplicaId) -> bool {
        let streaming =
            self.raft.prs().get(id.0).is_some_and(|progress| progress.state == ProgressState::Replicate);
        let close = self.log().bytes_between(self.matched(id), self.committed_index()) <= CAUGHT_UP_BYTES;
        // In an idle group nothing ends the probing that follows a new link.
        let has_all = self.matched(id) == self.raft.raft_log.last_index();
        id == self.id || ((has_all || (streaming && close)) && host.is_up(self.group, id))
    }
}
