//! Running the groups that this node leads.

use std::sync::Arc;

use group::{LeaderContext, Leading, WalkDone};
use protocol::CONTROL_GROUP;
use replication::{Fault, Host, Replica};
use ring::GroupId;

use super::Node;

impl Node {
    pub(super) fn serve_groups(&mut self) -> Result<(), Fault> {
        let now_ms = self.clock.now_ms;
        let is_due = |leading: &Leading, replica: &Replica| {
            leading.next_due_ms(replica).is_some_and(|due_ms| due_ms <= now_ms)
        };
        self.for_each_led(is_due, Leading::serve)
    }

    pub(super) fn tick_groups(&mut self) -> Result<(), Fault> {
        self.for_each_led(
            |_, _| true,
            |leading, replica, host, context| {
                leading.tick(replica, host, context)?;
                leading.serve(replica, host, context)
            },
        )
    }

    /// Advances replication, follows changes of leadership, and sends the answers that became safe.
    pub(super) fn advance_groups(&mut self, ticked: bool) -> Result<(), Fault> {
        let mut advanced = Vec::new();
        self.replicas.advance(&mut advanced)?;
        let mut changed = false;
        for &group in &advanced {
            changed |= self.follow_leadership(group);
            if let (Some(leading), Some(replica)) = (self.leading.get_mut(&group), self.replicas.get(group)) {
                leading.release(replica, &mut self.outbox);
            }
        }
        if advanced.contains(&CONTROL_GROUP) {
            self.read_control_group().or_else(|fault| self.replicas.contain(fault))?;
        }
        if !advanced.is_empty() {
            self.sessions
                .replicas_advanced(|| self.replicas.iter().map(|(_, replica)| replica.applied_index()).sum());
        }
        if changed || ticked {
            self.refresh_heartbeat();
        }
        Ok(())
    }

    /// Returns whether this node began or ceased to lead the group.
    pub(super) fn follow_leadership(&mut self, group: GroupId) -> bool {
        let term = self.replicas.get(group).and_then(Replica::leading_term);
        if term == self.leading.get(&group).map(|leading| leading.term) {
            return false;
        }
        if let Some(ended) = self.leading.remove(&group) {
            tracing::info!(group, term = ended.term, "no longer leading");
            ended.abdicate(&mut self.outbox);
        }
        if let Some(term) = term {
            tracing::info!(group, term, "leading");
            self.leading.insert(group, Leading::new(group, term));
        }
        true
    }

    pub(super) fn finish_walk(&mut self, walk: WalkDone) -> Result<(), Fault> {
        let (group, term) = (walk.ticket.group, walk.ticket.term);
        match (self.leading.get_mut(&group), self.replicas.get_mut(group)) {
            (Some(leading), Some((replica, _)))
                if leading.term == term && replica.leading_term() == Some(term) =>
            {
                leading.finish_walk(walk, replica)
            }
            _ => Ok(()),
        }
    }

    fn read_control_group(&mut self) -> Result<(), Fault> {
        let applied = self.replicas.get(CONTROL_GROUP).map_or(0, Replica::applied_index);
        if std::mem::replace(&mut self.membership.control_index, applied) != applied
            && let Some(rows) = self.replicas.applied_rows(CONTROL_GROUP)
            && let Some(topology) = group::stored_topology(rows)?
        {
            self.adopt(Arc::new(topology));
        }
        Ok(())
    }

    fn for_each_led(
        &mut self,
        wanted: impl Fn(&Leading, &Replica) -> bool,
        mut action: impl FnMut(&mut Leading, &mut Replica, &mut Host, &mut LeaderContext) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Self { config, timeouts, peers, subscriptions, walks, outbox, busy_ms, timekeeper, .. } = self;
        let Some(topology) = self.membership.topology().filter(|_| !timekeeper.is_checking()) else {
            return Ok(());
        };
        let (now_ms, wall_us) = (self.clock.now_ms, timekeeper.wall_us());
        let wall_ms = wall_us / 1000;
        let mut context = LeaderContext {
            timeouts: *timeouts,
            buffer_bytes: config.replication.buffer_bytes,
            topology,
            peers,
            subscriptions,
            walks,
            outbox,
            now_ms,
            wall_ms,
            wall_us,
            timekeeper,
            busy_ms,
        };
        for (&group, leading) in &mut self.leading {
            let in_term =
                self.replicas.get(group).filter(|replica| replica.leading_term() == Some(leading.term));
            if in_term.is_some_and(|replica| wanted(leading, replica))
                && let Some((replica, host)) = self.replicas.get_mut(group)
            {
                action(leading, replica, host, &mut context).or_else(|fault| self.replicas.contain(fault))?;
            }
        }
        Ok(())
    }
}
