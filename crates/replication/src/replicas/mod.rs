//! All the replicas of a worker.

mod damage;
mod room;
mod scrub;
mod trimming;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use ids::{Forced, Goal, NodeId, ReplicaId, Term};
use ring::GroupId;
use storage::{StoreId, Stores};
use wal::{Position, ReadLog};

use self::scrub::Scrub;
use self::trimming::Trimming;
use crate::fault::Fault;
use crate::flow::Flow;
use crate::host::{Done, Host, Outcome, Settings, TransferPermits};
use crate::log::{Recovery, Replayed, SharedLog};
use crate::message::Message;
use crate::pool::Pool;
use crate::rebuild::Rebuild;
use crate::replica::{Founding, Installed, Replica, RowsAtLogEnd};

const TRANSFERS_AT_ONCE: usize = 2;
/// What a node may have unacknowledged at one follower, shared by the groups that it leads.
const WINDOW_BYTES: u64 = 8 << 20;
const LEAST_WINDOW_BYTES: u64 = 512 << 10;

pub struct Replicas {
    pub host: Host,
    by_group: BTreeMap<GroupId, Replica>,
    /// The damaged replicas, which are not among the others.
    rebuilds: BTreeMap<GroupId, Rebuild>,
    damage_count: u64,
    scrub: Scrub,
    /// Groups that may have something to do. The others cost nothing per turn.
    active: BTreeSet<GroupId>,
    /// Logs found on disk whose replica is not open yet.
    replayed: BTreeMap<ReplicaId, Arc<Replayed>>,
    node_state: Option<Bytes>,
    node_state_batch: Option<u64>,
    trimming: Trimming,
    /// Stores that belong to no replica, and that the disk was too full to erase.
    strays: Vec<StoreId>,
}

impl Replicas {
    pub fn new(
        settings: Settings,
        recovery: Recovery,
        reader: Box<dyn ReadLog>,
        stores: Box<dyn Stores>,
        seed: u64,
    ) -> Result<Self, Fault> {
        if let Some(fault) = recovery.fault {
            return Err(fault);
        }
        let mut host = Host {
            now_ms: 0,
            wall_us: Rc::default(),
            is_log_stuck: false,
            rng: fastrand::Rng::with_seed(seed),
            outbox: Vec::new(),
            jobs: Vec::new(),
            checksums: Vec::new(),
            alive: BTreeSet::new(),
            damaged: BTreeSet::new(),
            without_room: BTreeSet::new(),
            free_bytes: u64::MAX,
            backlog_allowance_bytes: 0,
            sharing_workers: 1,
            applied_entries: 0,
            stores,
            log: SharedLog::new(reader, recovery.positions, settings.buffer_bytes / 4),
            transfer_permits: TransferPermits::default(),
            window_bytes: WINDOW_BYTES,
            flow: Flow::new(settings.buffer_bytes),
            unapplied: Pool::new(settings.buffer_bytes / 2),
            kept_segments: settings.recovering_follower_segments,
            settings,
        };
        Ok(Self {
            trimming: Trimming::new(&mut host),
            host,
            by_group: BTreeMap::new(),
            rebuilds: BTreeMap::new(),
            damage_count: 0,
            scrub: Scrub::new(),
            active: BTreeSet::new(),
            replayed: recovery.replicas,
            node_state: recovery.node_state,
            node_state_batch: None,
            strays: Vec::new(),
        })
    }

    /// What the node last asked to have remembered.
    pub fn node_state(&self) -> Option<&Bytes> {
        self.node_state.as_ref()
    }

    /// Replaces that state. It reaches the disk no later than anything that is logged after it.
    pub fn set_node_state(&mut self, node_state: Bytes) {
        self.node_state_batch = Some(self.host.log.write_node_state(node_state.clone()));
        self.node_state = Some(node_state);
    }

    pub fn is_node_state_synced(&self) -> bool {
        self.node_state_batch.is_none_or(|batch| self.host.log.is_synced(batch))
    }

    /// Opens or creates a replica. One that is new and no founder waits for a snapshot.
    pub fn open(
        &mut self,
        group: GroupId,
        id: ReplicaId,
        founding: Option<Founding>,
        forced: Option<&Forced>,
    ) -> Result<(), Fault> {
        let replayed = Arc::unwrap_or_clone(self.replayed.remove(&id).unwrap_or_default());
        self.start(group, id, replayed, founding, forced)
    }

    /// Reads rows as the log of a closed replica would leave them, and leaves it closed. `None` if it has no rows yet.
    pub fn read_to_log_end<const ROWS: usize>(
        &mut self,
        group: GroupId,
        id: ReplicaId,
        founding: Option<Founding>,
        keys: [&[u8]; ROWS],
    ) -> Result<Option<RowsAtLogEnd<ROWS>>, Fault> {
        let (store, log) = (
            self.host.stores.open(id.0)?,
            self.replayed.get(&id).map(|log| Replayed::clone(log)).unwrap_or_default(),
        );
        Replica::open(&mut self.host, group, id, store, log, founding, None)?.read_to_log_end(keys)
    }

    /// Erases a replica for good.
    pub fn destroy(&mut self, group: GroupId) -> Result<(), Fault> {
        self.scrub.forget(group);
        let id = self.by_group.remove(&group).map(|replica| replica.id());
        let id = id.or(self.rebuilds.remove(&group).map(|rebuild| rebuild.id()));
        id.map_or(Ok(()), |id| self.destroy_store(id.0))
    }

    /// Every replica that this node holds, damaged or not.
    pub fn ids(&self) -> impl Iterator<Item = (GroupId, ReplicaId)> {
        let intact = self.iter().map(|(group, replica)| (group, replica.id()));
        intact.chain(self.rebuilds().map(|(group, rebuild)| (group, rebuild.id())))
    }

    pub fn set_goal(&mut self, group: GroupId, goal: &Goal) {
        self.rebuilds.entry(group).and_modify(|rebuild| rebuild.goal.clone_from(goal));
        if let Some((replica, _)) = self.get_mut(group) {
            replica.set_goal(goal);
        }
    }

    /// Call once all of this worker's replicas are open after a start.
    pub fn forget_unopened(&mut self) {
        self.replayed.clear();
    }

    /// `None` also for a damaged replica.
    pub fn get(&self, group: GroupId) -> Option<&Replica> {
        self.by_group.get(&group)
    }

    pub fn get_mut(&mut self, group: GroupId) -> Option<(&mut Replica, &mut Host)> {
        let replica = self.by_group.get_mut(&group)?;
        self.active.insert(group);
        Some((replica, &mut self.host))
    }

    /// A replica's applied rows, which may be stale.
    pub fn applied_rows(&mut self, group: GroupId) -> Option<&mut dyn storage::ReadRows> {
        Some(self.by_group.get_mut(&group)?.applied_rows())
    }

    pub fn iter(&self) -> impl Iterator<Item = (GroupId, &Replica)> {
        self.by_group.iter().map(|(&group, replica)| (group, replica))
    }

    pub fn receive(&mut self, message: Message) -> Result<(), Fault> {
        let Some(message) = self.host.flow.receive(message, self.host.now_ms) else { return Ok(()) };
        if let Some((rebuild, host)) = self.rebuild_mut(message.group) {
            rebuild.receive(host, message);
            return Ok(());
        }
        self.get_mut(message.group).map_or(Ok(()), |(replica, host)| replica.receive(host, message))
    }

    /// A heartbeat of `node` says that it leads `group` in `term`. Without this, followers soon elect another.
    pub fn receive_heartbeat(&mut self, node: NodeId, group: GroupId, term: Term) {
        if let Some(replica) = self.by_group.get_mut(&group) {
            replica.receive_heartbeat(&self.host, node, term);
        }
    }

    pub fn link_changed(&mut self, node: NodeId, up: bool) {
        self.host.flow.link_changed(node);
        self.for_each(|replica, host| replica.link_changed(host, node, up));
        self.rebuilds.values_mut().for_each(|rebuild| rebuild.link_changed(node));
    }

    pub fn job_done(&mut self, done: Done) -> Result<(), Fault> {
        let outcome = match done.outcome {
            Ok(Outcome::Inspected(outcome)) => {
                self.inspected(done.group, outcome);
                return Ok(());
            }
            Ok(outcome) => outcome,
            Err(error) => return self.contain(error.into()),
        };
        if let Some((rebuild, host)) = self.rebuild_mut(done.group) {
            let built = rebuild.job_done(host, outcome);
            return built.map_or(Ok(()), |built| self.finish_rebuild(done.group, built));
        }
        let built = self.get_mut(done.group).and_then(|(replica, host)| replica.job_done(host, outcome));
        if let Some(built) = built {
            self.scrub.forget(done.group);
            let replaced = self.by_group.remove(&done.group).expect("it just took the job's result");
            match replaced.install(&mut self.host, built)? {
                Installed::Running(replica) => drop(self.by_group.insert(done.group, *replica)),
                Installed::WithoutRows(rebuild) => drop(self.rebuilds.insert(done.group, *rebuild)),
            }
        }
        Ok(())
    }

    /// The next batch for the log, unless one is being written. Answer with [`Self::log_synced`].
    pub fn take_log_batch(&mut self) -> Option<Vec<Bytes>> {
        self.host.log.take_batch()
    }

    /// The batch lies `offset` bytes into what was written at `position`.
    pub fn log_synced(&mut self, position: Position, offset: u32) {
        self.host.log.batch_synced(position, offset);
    }

    /// The oldest segment of the log that this worker needs, and the newest that it knows of.
    pub fn log_segments(&self) -> Option<(u32, u32)> {
        self.host.log.segments()
    }

    /// Another worker has written to this segment.
    pub fn note_log_segment(&mut self, segment: u32) {
        self.host.log.note_segment(segment);
    }

    /// Call several times per election timeout. Returns a segment before which this worker needs no log.
    pub fn tick(&mut self) -> Result<Option<u32>, Fault> {
        let transfers = self.host.share_of(TRANSFERS_AT_ONCE).max(1);
        let mut permits = TransferPermits { to_followers: transfers, to_others: transfers };
        for transfer in self.by_group.values().flat_map(Replica::transfers) {
            permits.take(transfer.leading_term.is_some());
        }
        self.host.transfer_permits = permits;
        let led = self.by_group.values().filter(|replica| replica.leading_term().is_some()).count();
        self.host.window_bytes =
            (WINDOW_BYTES / (led.max(1) * self.host.sharing_workers) as u64).max(LEAST_WINDOW_BYTES);
        let buffer_bytes = self.host.share_of(self.host.settings.buffer_bytes);
        self.host.flow.tick(buffer_bytes, self.host.now_ms);
        self.host.unapplied.set_limit(buffer_bytes / 2);
        self.host.log.synced.borrow_mut().forget_unread();
        self.for_each(Replica::tick);
        self.tick_scrub()?;
        std::mem::take(&mut self.strays).into_iter().try_for_each(|store| self.destroy_store(store))?;
        Ok(self.trim_log())
    }

    /// Lets the groups that got input do all that they can, and adds their ids to `advanced`.
    pub fn advance(&mut self, advanced: &mut Vec<GroupId>) -> Result<(), Fault> {
        while let Err(error) = self.host.stores.poll() {
            self.contain(error.into())?;
        }
        self.host.flow.begin_turn();
        while let Some((group, node)) = self.host.flow.next_waiting() {
            self.get_mut(group).map_or(Ok(()), |(replica, host)| replica.resume_sending(host, node))?;
        }
        for group in std::mem::take(&mut self.active) {
            let Some(replica) = self.by_group.get_mut(&group) else { continue };
            if replica.campaign_due_ms().is_some_and(|due_ms| due_ms <= self.host.now_ms) {
                replica.campaign(&mut self.host);
            }
            match replica.advance(&mut self.host) {
                Ok(has_more) if has_more || replica.campaign_due_ms().is_some() => {
                    self.active.insert(group);
                }
                Ok(_) => {}
                // Applying a patch reads the row.
                Err(fault) => self.contain(fault)?,
            }
            advanced.push(group);
        }
        self.host.flow.end_turn(&self.host.log, self.host.now_ms, &mut self.host.outbox);
        self.host.log.synced.borrow_mut().failure.take().map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// When [`Self::advance`] has something to do even without input.
    pub fn next_due_ms(&self) -> Option<u64> {
        let due = |replica: &Replica| match replica.can_apply(&self.host) {
            true => Some(self.host.now_ms),
            false => replica.campaign_due_ms().or(replica.pacing_due_ms()),
        };
        let resumed = self.host.flow.can_resume().then_some(self.host.now_ms);
        self.active.iter().filter_map(|group| self.by_group.get(group)).filter_map(due).chain(resumed).min()
    }

    fn for_each(&mut self, mut action: impl FnMut(&mut Replica, &mut Host)) {
        self.active.extend(self.by_group.keys());
        self.by_group.values_mut().for_each(|replica| action(replica, &mut self.host));
    }
}
