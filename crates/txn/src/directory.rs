//! What transactions must know of the cluster.

use control::{Leader, Peers};
use ring::GroupId;

pub trait Directory {
    /// `None` while the group has no live leader.
    fn leader(&self, group: GroupId) -> Option<Leader>;
    fn is_any_disk_full(&self) -> bool;
}

impl Directory for Peers {
    fn leader(&self, group: GroupId) -> Option<Leader> {
        Peers::leader(self, group)
    }

    fn is_any_disk_full(&self) -> bool {
        self.iter().any(|peer| self.is_disk_full(peer.member.id))
    }
}
