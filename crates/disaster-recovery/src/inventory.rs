//! What a survivor has on its disk.

use std::sync::Arc;

use group::{Custody, founding_of};
use protocol::{CONTROL_GROUP, GroupPlan, NodeId, ReplicaId, Topology};
use replication::{Fault, LogEnd, Replicas};
use ring::GroupId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inventory {
    /// The newest topology that the survivor has heard of, under the new cluster id.
    pub(super) newest: Arc<Topology>,
    pub(super) replicas: Vec<SurvivingReplica>,
    /// The groups whose stores it can't read, and why.
    pub(super) damaged: Vec<(GroupId, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SurvivingReplica {
    pub group: GroupId,
    pub id: ReplicaId,
    /// As its node knew it. A newer topology may have erased the group.
    pub plan: GroupPlan,
    pub log: LogEnd,
    /// As of the end of its log.
    pub custody: Custody,
}

impl Inventory {
    /// The control group is left out: it holds nothing but the topology.
    pub fn take(held: Arc<Topology>, me: NodeId, replicas: &mut Replicas) -> Result<Self, Fault> {
        assert!(
            replicas.ids().next().is_none(),
            "a survivor opens no replica before the recovery is decided"
        );
        let mut inventory = Self { newest: held.clone(), replicas: Vec::new(), damaged: Vec::new() };
        for (&group, plan) in held.groups.iter().filter(|(group, _)| **group != CONTROL_GROUP) {
            let Some(id) = held.replica_for(group, me) else { continue };
            match replicas.read_to_log_end(group, id, founding_of(plan, id), Custody::ROWS) {
                Ok(Some((log, rows))) => {
                    let custody = Custody::decode(rows)?;
                    inventory.replicas.push(SurvivingReplica { group, id, plan: plan.clone(), log, custody });
                }
                Ok(None) | Err(Fault::LostRows { .. }) => {}
                Err(Fault::Storage(error)) if error.damaged_store().is_some() => {
                    tracing::error!(group, "{error}; the recovery can't use this replica");
                    inventory.damaged.push((group, error.to_string()));
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(inventory)
    }
}
