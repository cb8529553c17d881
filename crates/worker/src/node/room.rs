//! Making room for a snapshot that does not fit beside the rows which it replaces.

use replication::Fault;
use ring::GroupId;

use super::Node;

impl Node {
    /// Says how much room the disk has. It may be a second old.
    pub fn set_free_bytes(&mut self, free_bytes: u64) {
        self.replicas.host.free_bytes = free_bytes;
    }

    pub(super) fn make_room_for_snapshots(&mut self) -> Result<(), Fault> {
        for (group, index) in self.replicas.without_room().collect::<Vec<_>>() {
            if let Some(held_index) = self.held_elsewhere(group).filter(|&held| held >= index) {
                self.replicas.make_room(group, held_index)?;
            }
        }
        Ok(())
    }

    /// The index that a majority of a led group's voters have applied, if this node is left out.
    pub(super) fn held_elsewhere(&self, group: GroupId) -> Option<u64> {
        let plan = self.peers.leader(group).and(self.membership.topology()?.groups.get(&group))?;
        let others = plan.voter_nodes().filter(|&node| node != self.outbox.me);
        let mut applied: Vec<_> =
            others.filter_map(|node| self.peers.heartbeat_of(node)?.applied_index(group)).collect();
        applied.sort_unstable();
        applied.into_iter().nth_back(plan.voter_nodes().count() / 2).filter(|&index| index > 0)
    }
}
