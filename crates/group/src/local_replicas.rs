//! A worker's access to all replicas of its node, for local reads. It holds a replica's rows still while it reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use protocol::{ClusterId, LogIndex, NodeId, Obstacle, Topology};
use replication::Fault;
use ring::GroupId;
use storage::{Hold, Impatient, StoreReader, Stores};

use crate::freshness::Freshness;
use crate::ownership::Holdings;

pub(crate) struct LocalReplica {
    pub rows: Box<dyn StoreReader>,
    /// Its applied index, while it is held.
    held_at: Option<LogIndex>,
    /// As of when it was taken hold of. Kept up only where there is a bound on it.
    pub staleness_ms: Option<u64>,
    /// With the applied index as of which they were read.
    holdings: Option<(LogIndex, Holdings)>,
}

impl LocalReplica {
    pub fn applied_index(&self) -> LogIndex {
        self.held_at.expect("a replica is read only while it is held")
    }

    pub fn holdings(&mut self, cluster: ClusterId) -> Result<&Holdings, Fault> {
        let applied = self.applied_index();
        if self.holdings.as_ref().is_none_or(|(read_at, _)| *read_at != applied) {
            self.holdings = Some((applied, Holdings::load(&mut Impatient(self.rows.as_mut()), cluster)?));
        }
        Ok(&self.holdings.as_ref().expect("just loaded").1)
    }
}

/// What a worker remembers between local reads.
pub struct LocalReads {
    /// Reads from a replica that is staler than this are refused.
    pub(crate) max_staleness_ms: Option<u64>,
    pub freshness: Arc<Freshness>,
    replicas: BTreeMap<GroupId, LocalReplica>,
    held: Vec<GroupId>,
    /// What reads have found wrong, each with its group. That group's worker must hear of it before anything is sent.
    pub faults: Vec<(GroupId, Fault)>,
    pub(crate) rng: fastrand::Rng,
}

impl LocalReads {
    pub(crate) fn new(max_staleness_ms: Option<u64>, freshness: Arc<Freshness>, rng: fastrand::Rng) -> Self {
        let (replicas, held, faults) = Default::default();
        Self { max_staleness_ms, freshness, replicas, held, faults, rng }
    }

    pub(crate) fn follow(&mut self, topology: &Topology, me: NodeId, stores: &mut dyn Stores) {
        let planned =
            topology.data_groups().filter_map(|(group, _)| Some((group, topology.replica_for(group, me)?)));
        let replica = |rows| LocalReplica { rows, held_at: None, staleness_ms: None, holdings: None };
        self.replicas = planned.map(|(group, id)| (group, replica(stores.reader(id.0)))).collect();
    }

    /// It stays held until [`Self::release`].
    #[inline]
    pub(crate) fn hold(&mut self, group: GroupId, steady_ms: u64) -> Result<&mut LocalReplica, Obstacle> {
        let replica = self.replicas.get_mut(&group).ok_or(Obstacle::Unsuitable)?;
        if replica.held_at.is_none() {
            match replica.rows.hold() {
                Hold::At(index) => replica.held_at = Some(LogIndex(index)),
                Hold::Busy => return Err(Obstacle::Busy),
                Hold::Closed => return Err(Obstacle::Unsuitable),
            }
            self.held.push(group);
            replica.staleness_ms =
                self.max_staleness_ms.and_then(|_| self.freshness.staleness_ms(group, steady_ms));
        }
        Ok(replica)
    }

    pub(crate) fn held(&self, group: GroupId) -> Option<&LocalReplica> {
        self.replicas.get(&group).filter(|replica| replica.held_at.is_some())
    }

    #[inline]
    pub(crate) fn release(&mut self) {
        while let Some(group) = self.held.pop() {
            let replica = self.replicas.get_mut(&group).expect("it is held");
            replica.rows.release();
            replica.held_at = None;
        }
    }
}
