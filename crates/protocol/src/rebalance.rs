//! What a rebalance will do.

use ring::GroupId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RebalancePlan {
    /// In the order in which they are made.
    pub moves: Vec<ReplicaMove>,
    /// Whether leaders would change even without a move.
    pub leaders_uneven: bool,
    /// The voters that are down, full or stopping, and so get no replica.
    pub left_out: Vec<String>,
    /// Whether a rebalance has begun. `moves` then has those that have not.
    pub under_way: bool,
}

impl RebalancePlan {
    pub fn has_work(&self) -> bool {
        !self.moves.is_empty() || self.leaders_uneven || self.under_way
    }
}

/// A change of one group's voters.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReplicaMove {
    /// Group 0 is the control group.
    #[schema(value_type = u32)]
    pub group: GroupId,
    /// The nodes that give their replica up.
    pub from: Vec<String>,
    /// The nodes that get one.
    pub to: Vec<String>,
}
