//! Confining damage to the replica that it struck, and bringing that replica back.

use ids::{Forced, Goal, ReplicaId};
use ring::GroupId;

use super::Replicas;
use crate::fault::Fault;
use crate::host::Host;
use crate::log::Replayed;
use crate::rebuild::Rebuild;
use crate::replica::{Founding, Replica};
use crate::snapshot::Built;

impl Replicas {
    /// If `fault` is damage to a store, turns its replica into a [`Rebuild`]. Any other fault comes back.
    ///
    /// The work that failed must be dropped. A leader's term ends here, and its overlay with it.
    pub fn contain(&mut self, fault: Fault) -> Result<(), Fault> {
        let store = fault.damaged_store().ok_or_else(|| fault.clone())?;
        // A job may outlive its replica, or report what is known already.
        let struck = self.by_group.extract_if(.., |_, replica| replica.id().0 == store).next();
        if let Some((group, replica)) = struck {
            let rebuild = replica.into_rebuild(&mut self.host, fault.to_string());
            self.begin_rebuild(group, rebuild);
        }
        Ok(())
    }

    pub fn rebuilds(&self) -> impl Iterator<Item = (GroupId, &Rebuild)> {
        self.rebuilds.iter().map(|(&group, rebuild)| (group, rebuild))
    }

    pub fn rebuild_mut(&mut self, group: GroupId) -> Option<(&mut Rebuild, &mut Host)> {
        Some((self.rebuilds.get_mut(&group)?, &mut self.host))
    }

    /// How often a replica was found damaged since the start.
    pub fn damage_count(&self) -> u64 {
        self.damage_count
    }

    /// Opens a replica, or else begins its rebuild.
    pub(super) fn start(
        &mut self,
        group: GroupId,
        id: ReplicaId,
        log: Replayed,
        founding: Option<Founding>,
        forced: Option<&Forced>,
    ) -> Result<(), Fault> {
        let store = self.host.stores.open(id.0).map_err(Fault::from);
        match store
            .and_then(|store| Replica::open(&mut self.host, group, id, store, log.clone(), founding, forced))
        {
            Ok(replica) => {
                assert!(self.by_group.insert(group, replica).is_none(), "two replicas of group {group}");
                self.active.insert(group);
            }
            Err(fault) if fault.damaged_store().is_some() || matches!(fault, Fault::LostRows { .. }) => {
                let rebuild =
                    Rebuild::new(&mut self.host, group, id, log, Goal::default(), fault.to_string());
                self.begin_rebuild(group, rebuild);
            }
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    fn begin_rebuild(&mut self, group: GroupId, rebuild: Rebuild) {
        tracing::error!(group, "{}; this replica serves nothing until it is rebuilt", rebuild.cause());
        self.damage_count += u64::from(!self.scrub.forget(group));
        self.rebuilds.insert(group, rebuild);
    }

    pub(super) fn finish_rebuild(&mut self, group: GroupId, built: Built) -> Result<(), Fault> {
        let Built { sender, transfer, builder } = built;
        let (rebuild, host) = self.rebuild_mut(group).expect("it just took the job's result");
        let installed = host.stores.install(rebuild.id().0, builder);
        rebuild.receiver.end(host, sender, transfer, installed.is_ok());
        let store = match installed {
            Err(error) if error.is_disk_full() => {
                rebuild.receiver.pause_for_room(host);
                return Ok(());
            }
            outcome => outcome?,
        };
        let (rebuild, host) = (self.rebuilds.remove(&group).expect("just seen"), &mut self.host);
        let mut replica = Replica::open(host, group, rebuild.id(), store, rebuild.log, None, None)?;
        tracing::info!(group, index = %replica.applied_index(), "rebuilt the damaged replica");
        replica.set_goal(&rebuild.goal);
        replica.defer_campaign(host);
        self.by_group.insert(group, replica);
        self.active.insert(group);
        Ok(())
    }
}
