//! A survivor's first moments after `recover`, until it has the topology that the cluster goes on with.

use std::sync::Arc;

use disaster_recovery::Inventory;
use protocol::{NodeId, Standing};
use storage::record_bytes;

use super::Node;
use crate::Output;
use crate::peer_message::Payload;

/// A survivor that was down when others joined does not know to wait for them. They have this long to dial it.
const GRACE_MS: u64 = 3_000;
/// The same for one that knows of no other survivor, and so waits for nobody by name.
const LONE_GRACE_MS: u64 = 15_000;

impl Node {
    pub(super) fn tend_rescue(&mut self) {
        let Some(gathering) = &mut self.membership.gathering else { return };
        gathering.spread(&mut self.peers, |to, inventory| {
            self.outputs.push(Output::urgent(to, Payload::Inventory(Box::new(inventory.clone()))));
        });
        if self.clock.now_ms < if gathering.is_alone() { LONE_GRACE_MS } else { GRACE_MS } {
            return self.router.renew_patience(self.clock.now_ms);
        }
        match gathering.decision.clone() {
            Some(decision) if self.replicas.is_note_synced() => self.adopt(decision),
            Some(_) => {}
            None => {
                gathering.log_new_obstacle();
                gathering.decision = gathering.decide(&self.peers).map(Arc::new);
                if let Some(decision) = gathering.decision.clone() {
                    self.replicas.set_note(record_bytes(&Standing::Member(decision)));
                }
            }
        }
    }

    pub(super) fn receive_inventory(&mut self, from: NodeId, inventory: Inventory) {
        if let Some(gathering) = &mut self.membership.gathering {
            gathering.receive(from, inventory);
        }
    }

    /// What keeps this node, or a group that it leads, from serving as it should after a recovery.
    pub(super) fn rescue_warning(&self) -> Option<String> {
        match &self.membership.gathering {
            Some(gathering) => {
                gathering.obstacle().or_else(|| Some("The survivors are comparing their replicas.".into()))
            }
            None => self.leading.values().find_map(|leading| leading.repair_warning()),
        }
    }
}
