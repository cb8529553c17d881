//! What transactions must know of the cluster.

use control::Leader;
use ring::GroupId;

pub trait Directory {
    /// `None` while the group has no live leader.
    fn leader(&self, group: GroupId) -> Option<Leader>;
    /// Whether the group is gone for good.
    fn has_erased(&self, group: GroupId) -> bool;
    fn is_any_disk_full(&self) -> bool;
}
