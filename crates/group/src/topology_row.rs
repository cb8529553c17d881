//! The topology, which is one row of the control group.
//!
//! Until its first change the row is absent, and the founding version that every node holds stands for it.

use control::{ControlContext, Controller, Decision};
use protocol::{Outcome, Topology};
use replication::{Fault, Inconsistency, Overlay};
use storage::ReadRows;

use crate::context::LeaderContext;

const TOPOLOGY_ROW: &[u8] = b"\0topology";

pub fn stored_topology(rows: &mut dyn ReadRows) -> Result<Option<Topology>, Fault> {
    let malformed = |cause| Inconsistency::Record { name: "the topology's row", cause }.into();
    rows.get(TOPOLOGY_ROW)?.map(|record| Topology::from_record(&record).map_err(malformed)).transpose()
}

/// Has the control plane answer a request, and writes the topology that comes of it.
pub(crate) fn change_topology(
    overlay: &mut Overlay,
    context: &LeaderContext,
    decide: impl FnOnce(Topology) -> Decision,
) -> Result<Outcome, Fault> {
    let Decision { outcome, next } = decide(latest(overlay, context)?);
    next.inspect(|next| overlay.put(TOPOLOGY_ROW.into(), next.to_record()));
    Ok(outcome)
}

/// Writes the changes that nobody has asked for, one at a time.
#[derive(Default)]
pub(crate) struct Reconciler {
    controller: Controller,
    proposed_version: u64,
}

impl Reconciler {
    pub fn tick(&mut self, overlay: &mut Overlay, context: &LeaderContext) -> Result<(), Fault> {
        let &LeaderContext { timeouts, topology, peers, now_ms, .. } = context;
        if self.proposed_version <= topology.version
            && let Some(next) = self.controller.plan(&ControlContext { timeouts, topology, peers, now_ms })
            && latest(overlay, context)?.version == topology.version
        {
            self.proposed_version = next.version;
            overlay.put(TOPOLOGY_ROW.into(), next.to_record());
        }
        Ok(())
    }
}

/// With the changes that are not committed yet.
fn latest(overlay: &mut Overlay, context: &LeaderContext) -> Result<Topology, Fault> {
    Ok(stored_topology(overlay)?.unwrap_or_else(|| context.topology.clone()))
}
