//! The groups that this node leads.

use std::collections::BTreeMap;

use control::ClusterView;
use protocol::{Batch, LeaderClaim, NodeId, Outbox, TxnMessage};
use pubsub::SharedSubscriptions;
use replication::{Fault, Host, Replica, Replicas};
use ring::GroupId;

use crate::{GroupLeader, LeaderContext, WalkDone, WalkJob, refuse};

/// One [`GroupLeader`] for each replica that leads. It is made anew in every term.
pub struct Leaderships {
    by_group: BTreeMap<GroupId, GroupLeader>,
    buffer_bytes: usize,
    /// Work that the leaders want run off the event loop.
    pub walks: Vec<WalkJob>,
    /// When a client's command was last evaluated here.
    busy_ms: u64,
}

impl Leaderships {
    pub(super) fn new(buffer_bytes: usize) -> Self {
        Self { by_group: BTreeMap::new(), buffer_bytes, walks: Vec::new(), busy_ms: 0 }
    }

    pub fn leads(&self, group: GroupId) -> bool {
        self.by_group.contains_key(&group)
    }

    pub fn iter(&self) -> impl Iterator<Item = &GroupLeader> {
        self.by_group.values()
    }

    /// Does nothing unless the group is led here.
    pub fn with(&mut self, group: GroupId, action: impl FnOnce(&mut GroupLeader)) {
        self.by_group.entry(group).and_modify(action);
    }

    /// A batch names its leader's term, and is refused in any other.
    pub fn receive_batch(&mut self, from: NodeId, batch: Batch, outbox: &mut Outbox) {
        match self.by_group.get_mut(&batch.ticket.group) {
            Some(leader) if leader.term == batch.ticket.term => leader.enqueue(from, batch),
            _ => refuse(from, batch.ticket, outbox),
        }
    }

    /// A message for a term that is over is dropped. Its sender sees the change of leader.
    pub fn receive_txn_message(&mut self, from: NodeId, message: TxnMessage) {
        if let Some(leader) = self.by_group.get_mut(&message.to).filter(|leader| leader.term == message.term)
        {
            leader.receive_txn_message(from, message);
        }
    }

    pub fn link_down(&mut self, peer: NodeId) {
        self.by_group.values_mut().for_each(|leader| leader.link_lost(peer));
    }

    /// When a leader has something to do even without input.
    pub fn next_due_ms(&self, replicas: &Replicas, cluster: &ClusterView) -> Option<u64> {
        let led = self.by_group.iter().filter(|_| !cluster.timekeeper.is_checking());
        led.filter_map(|(&group, leader)| leader.next_due_ms(replicas.get(group)?)).min()
    }

    pub(super) fn serve(
        &mut self,
        replicas: &mut Replicas,
        cluster: &ClusterView,
        subscriptions: &SharedSubscriptions,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        let is_due = |leader: &GroupLeader, replica: &Replica| {
            leader.next_due_ms(replica).is_some_and(|due_ms| due_ms <= cluster.now_ms())
        };
        self.for_each(replicas, cluster, subscriptions, outbox, is_due, GroupLeader::serve)
    }

    pub(super) fn tick(
        &mut self,
        replicas: &mut Replicas,
        cluster: &ClusterView,
        subscriptions: &SharedSubscriptions,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        let always = |_: &GroupLeader, _: &Replica| true;
        self.for_each(replicas, cluster, subscriptions, outbox, always, |leader, replica, host, context| {
            leader.tick(replica, host, context)?;
            leader.serve(replica, host, context)
        })
    }

    /// Begins or ends a leadership, as the replica's role says. Returns whether it did.
    pub(super) fn follow_role(&mut self, group: GroupId, replicas: &Replicas, outbox: &mut Outbox) -> bool {
        let term = replicas.get(group).and_then(Replica::leading_term);
        if term == self.by_group.get(&group).map(|leader| leader.term) {
            return false;
        }
        if let Some(ended) = self.by_group.remove(&group) {
            tracing::info!(group, term = %ended.term, "no longer leading");
            ended.abdicate(outbox);
        }
        if let Some(term) = term {
            tracing::info!(group, %term, "leading");
            self.by_group.insert(group, GroupLeader::new(group, term));
        }
        true
    }

    /// Sends the group's answers that have become safe.
    pub(super) fn release(&mut self, group: GroupId, replicas: &Replicas, outbox: &mut Outbox) {
        if let (Some(leader), Some(replica)) = (self.by_group.get_mut(&group), replicas.get(group)) {
            leader.release(replica, outbox);
        }
    }

    /// A walk that was started in an earlier term is dropped.
    pub fn finish_walk(&mut self, walk: WalkDone, replicas: &mut Replicas) -> Result<(), Fault> {
        let (group, term) = (walk.ticket.group, walk.ticket.term);
        match (self.by_group.get_mut(&group), replicas.get_mut(group)) {
            (Some(leader), Some((replica, _)))
                if leader.term == term && replica.leading_term() == Some(term) =>
            {
                leader.finish_walk(walk, replica)
            }
            _ => Ok(()),
        }
    }

    /// For this node's heartbeat, by rising group.
    pub fn claims(&self, replicas: &Replicas) -> Vec<LeaderClaim> {
        let claims = self.by_group.iter().filter_map(|(&group, leader)| {
            let members = replicas.get(group)?.members();
            let settled_goal = members.settled.then_some(members.goal_version);
            Some(LeaderClaim {
                group,
                term: leader.term,
                settled_goal,
                moved_percent: leader.moved_percent(),
            })
        });
        claims.collect()
    }

    /// No leader runs outside a cluster, or while the time is being checked.
    fn for_each(
        &mut self,
        replicas: &mut Replicas,
        cluster: &ClusterView,
        subscriptions: &SharedSubscriptions,
        outbox: &mut Outbox,
        is_wanted: impl Fn(&GroupLeader, &Replica) -> bool,
        mut action: impl FnMut(&mut GroupLeader, &mut Replica, &mut Host, &mut LeaderContext) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let ClusterView { timeouts, peers, timekeeper, .. } = cluster;
        let Some(topology) = cluster.topology().filter(|_| !timekeeper.is_checking()) else { return Ok(()) };
        let wall_us = timekeeper.wall_us();
        let mut context = LeaderContext {
            timeouts: *timeouts,
            buffer_bytes: self.buffer_bytes,
            topology,
            peers,
            subscriptions,
            walks: &mut self.walks,
            outbox,
            now_ms: cluster.now_ms(),
            wall_ms: wall_us / 1000,
            wall_us,
            timekeeper,
            busy_ms: &mut self.busy_ms,
        };
        for (&group, leader) in &mut self.by_group {
            let in_term = replicas.get(group).filter(|replica| replica.leading_term() == Some(leader.term));
            // `get_mut` marks a replica as active, so it is called only for those that have work.
            if in_term.is_some_and(|replica| is_wanted(leader, replica))
                && let Some((replica, host)) = replicas.get_mut(group)
            {
                action(leader, replica, host, &mut context).or_else(|fault| replicas.contain(fault))?;
            }
        }
        Ok(())
    }
}
