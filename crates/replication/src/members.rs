//! Who belongs to a group, and the steps by which that changes.

use ids::{Goal, ReplicaId, Term};
use serde::{Deserialize, Serialize};

/// A group's membership as of an applied entry. It is stored as a row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    pub voters: Vec<ReplicaId>,
    /// The former voters, during joint consensus.
    pub outgoing: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
    /// The goal that the last change served, so that a leader with an older one can't undo it.
    pub goal_version: u64,
    /// Whether a majority durably knows that the goal is reached, so that former members may be erased.
    pub settled: bool,
    /// Steps from before this term are void: voters were forced since.
    pub forced_term: Term,
}

/// One change of members, as a log entry holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Step {
    AddLearner(ReplicaId),
    RemoveLearner(ReplicaId),
    EnterJoint(Vec<ReplicaId>),
    LeaveJoint,
    /// Changes no member. Whoever stores this entry also stores that the step before it is committed.
    Settle,
}

impl Members {
    pub fn all(&self) -> impl Iterator<Item = ReplicaId> + '_ {
        let leaving = self.outgoing.iter().filter(|id| !self.voters.contains(id));
        self.voters.iter().chain(leaving).chain(&self.learners).copied()
    }

    pub fn votes(&self, id: ReplicaId) -> bool {
        self.voters.contains(&id) || self.outgoing.contains(&id)
    }

    /// Whether the voters that `agrees` are a majority, of the old and of the new set during a change.
    pub fn has_quorum(&self, agrees: impl Fn(ReplicaId) -> bool) -> bool {
        let majority = |set: &[ReplicaId]| set.iter().filter(|&&id| agrees(id)).count() > set.len() / 2;
        majority(&self.voters) && (self.outgoing.is_empty() || majority(&self.outgoing))
    }

    /// The next step towards `goal`, if any can be taken now.
    pub(crate) fn next_step(&self, goal: &Goal, caught_up: impl Fn(ReplicaId) -> bool) -> Option<Step> {
        if !self.outgoing.is_empty() {
            return Some(Step::LeaveJoint);
        }
        if goal.version < self.goal_version || (goal.version == self.goal_version && self.settled) {
            return None;
        }
        if let Some(&unwanted) = self.learners.iter().find(|id| !goal.voters.contains(id)) {
            return Some(Step::RemoveLearner(unwanted));
        }
        if let Some(&missing) = goal.voters.iter().find(|&&id| !self.all().any(|member| member == id)) {
            return Some(Step::AddLearner(missing));
        }
        if self.learners.is_empty() && self.voters.len() == goal.voters.len() {
            return Some(Step::Settle);
        }
        let next = Members { voters: goal.voters.clone(), ..Members::default() };
        let safe = self.learners.iter().all(|&id| caught_up(id)) && next.has_quorum(caught_up);
        safe.then_some(Step::EnterJoint(next.voters))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(raw: &[u64]) -> Vec<ReplicaId> {
        raw.iter().copied().map(ReplicaId).collect()
    }

    #[test]
    fn a_newcomer_votes_only_once_it_has_caught_up() {
        let goal = Goal { version: 2, voters: ids(&[1, 2, 4]) };
        let mut members = Members { voters: ids(&[1, 2, 3]), ..Members::default() };
        assert_eq!(members.next_step(&goal, |_| true), Some(Step::AddLearner(ReplicaId(4))));
        members.learners = ids(&[4]);
        assert_eq!(members.next_step(&goal, |id| id.0 != 4), None);
        assert_eq!(members.next_step(&goal, |_| true), Some(Step::EnterJoint(goal.voters.clone())));
    }

    #[test]
    fn an_older_goal_undoes_nothing() {
        let members = Members { voters: ids(&[1, 2, 4]), goal_version: 2, ..Members::default() };
        assert_eq!(members.next_step(&Goal { version: 1, voters: ids(&[1, 2, 3]) }, |_| true), None);
    }

    #[test]
    fn a_joint_quorum_needs_both_majorities() {
        let members = Members { voters: ids(&[4, 5, 6]), outgoing: ids(&[1, 2, 3]), ..Members::default() };
        assert!(!members.has_quorum(|id| id.0 >= 3));
        assert!(members.has_quorum(|id| (2..=5).contains(&id.0)));
    }
}
