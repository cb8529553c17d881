//! `ringleader recover` on a stopped machine, and what the machines' replicas held when they stopped.

use disaster_recovery::{RecoveryPlan, plan_recovery};
use protocol::{Refusal, StoredMembership};
use ring::Arcs;

use super::{MachineId, World, name_of};
use crate::disk::Rows;

impl World {
    /// What `recover` would say there.
    pub fn plan_recovery(&mut self, id: MachineId, lost: &[MachineId]) -> Result<RecoveryPlan, Refusal> {
        assert!(!self.is_running(id), "n{id} still runs");
        let names: Vec<_> = lost.iter().copied().map(name_of).collect();
        plan_recovery(
            &self.machines[id].log.recover(&mut self.rng),
            self.node_id(id),
            self.machines[id].build,
            &names,
        )
    }

    /// Runs `recover --yes --force`.
    pub fn recover(&mut self, id: MachineId, lost: &[MachineId]) {
        let plan = self.plan_recovery(id, lost).unwrap_or_else(|refusal| panic!("n{id}: {refusal}"));
        self.note(format_args!("n{id} is recovered from the loss of {lost:?}"));
        self.machines[id].log.append(plan.log_batch.concat().into(), self.tuning.segment_bytes);
    }

    /// The applied rows of each replica of a stopped machine.
    pub(crate) fn last_rows(&self, id: MachineId) -> Vec<Rows> {
        self.machines[id].shelf.last_rows().into_values().collect()
    }

    /// The same after `recover`, without replicas that its log says are replaced. A crash can come just before they are erased.
    pub(crate) fn surviving_rows(&self, id: MachineId) -> Vec<Rows> {
        let (machine, node) = (&self.machines[id], self.node_id(id));
        let stored =
            StoredMembership::decode(machine.log.recover(&mut self.rng.clone()).node_state(), machine.build);
        let Ok(StoredMembership::Recovering { held, .. }) = stored else { panic!("n{id} was not recovered") };
        let mut stores = machine.shelf.last_rows();
        held.groups.keys().filter_map(|&group| stores.remove(&held.replica_for(group, node)?.0)).collect()
    }

    /// The id and the arcs of each move that a replica has seen arrive, on any disk that was not wiped since.
    pub(crate) fn imports(&self) -> Vec<(u64, Arcs)> {
        self.machines.iter().flat_map(|machine| machine.shelf.imports()).collect()
    }
}
