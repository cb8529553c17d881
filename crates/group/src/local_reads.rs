//! Reading from this node's own replicas.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use commands::acl::User;
use commands::rows::point_of_row;
use commands::{Counts, Interest, ReadSurroundings, ReadView, TopicKind, rows};
use execution::{PAUSE_ROWS, ROW_BYTES, RowKeys, Staged, rows_in, stretches};
use protocol::{
    Frontier, LocalAnswer, LocalRead, LocalReplicas, LogIndex, Obstacle, ProtocolVersion, Topology, WriteSet,
};
use pubsub::SharedSubscriptions;
use replication::{Fault, Replica, Replicas};
use resp::Writer;
use ring::{Arcs, GroupId, Point, Ring};
use smallvec::SmallVec;
use storage::{Direction, Interrupt, ReadRows, StorageError, Visitor};

use crate::freshness::Freshness;
use crate::ownership::Holdings;

/// A read of more rows than this goes to the leaders, which can run it without stalling a loop.
const ROW_BUDGET: usize = 20_000;

/// What a node remembers between local reads.
pub struct LocalReads {
    /// Reads from a replica that is staler than this are refused.
    max_staleness_ms: Option<u64>,
    pub freshness: Freshness,
    /// What each replica holds, and the applied index as of which that was read.
    holdings: BTreeMap<GroupId, (LogIndex, Holdings)>,
    /// What a read has found that must stop the node.
    fault: Option<Fault>,
}

impl LocalReads {
    pub fn new(max_staleness_ms: Option<u64>) -> Self {
        Self { max_staleness_ms, freshness: Freshness::default(), holdings: BTreeMap::new(), fault: None }
    }

    /// For a replica that is erased.
    pub fn forget(&mut self, group: GroupId) {
        self.freshness.forget(group);
        self.holdings.remove(&group);
    }

    /// Call after the frontend has run, and before anything is sent.
    pub fn check(&mut self) -> Result<(), Fault> {
        self.fault.take().map_or(Ok(()), Err)
    }
}

/// Serves a frontend's local reads for one turn.
pub struct LocalReader<'a> {
    pub reads: &'a mut LocalReads,
    pub replicas: &'a mut Replicas,
    pub topology: Option<&'a Topology>,
    pub subscriptions: &'a SharedSubscriptions,
    pub steady_ms: u64,
    pub wall_us: u64,
}

impl LocalReplicas for LocalReader<'_> {
    fn read(&mut self, read: LocalRead, out: &mut Writer) -> LocalAnswer {
        let Some(topology) = self.topology else {
            return LocalAnswer { result: Err(Obstacle::Unsuitable), work_bytes: 0 };
        };
        let LocalRead { command, args, db, user, frontier } = read;
        let (read, rows_seen, obstacle) = Default::default();
        let mut view = LocalView { reader: self, topology, frontier, user, read, rows_seen, obstacle };
        let mut staged = Staged::new(&mut view);
        let executed = commands::execute(command, args, db, &mut staged, out);
        let writes = staged.into_write_set();
        let work_bytes = view.rows_seen * ROW_BYTES;
        let result = match (view.finish(&writes), executed) {
            (None, Ok(executed)) => Ok(executed),
            (Some(obstacle), Ok(_) | Err(StorageError::Interrupted(_))) => Err(obstacle),
            (_, Err(failure)) => Err(self.contain(failure.into())),
        };
        LocalAnswer { result, work_bytes }
    }

    /// Guesses that a key follows each command's name: a wrong guess only wastes the hint.
    fn prefetch(&self, db: u8, requests: &mut dyn Iterator<Item = &Bytes>) {
        let mut keys = RowKeys::default();
        for request in requests {
            if let Some([_, key, ..]) = resp::arguments(request).as_deref() {
                keys.push(&rows::key_row(db, key));
            }
        }
        keys.prefetch_with(|keys| self.prefetch_rows(keys));
    }

    fn has_reached(&self, frontier: &Frontier) -> bool {
        let reached = |&(group, index): &(GroupId, LogIndex)| {
            self.replicas.get(group).is_none_or(|replica| replica.applied_index() >= index)
        };
        self.topology.is_some_and(|topology| topology.last_move >= frontier.move_id)
            && frontier.indexes().iter().all(reached)
    }

    fn staleness_ms(&self, group: GroupId) -> Option<u64> {
        self.reads.freshness.staleness_ms(group, self.steady_ms)
    }

    fn worst_staleness_ms(&self) -> Option<u64> {
        self.reads.freshness.worst_ms(self.topology?, self.replicas, self.steady_ms)
    }

    fn voter_count(&self, group: GroupId) -> Option<usize> {
        self.replicas.get(group).map(|replica| replica.members().voters.len())
    }
}

impl LocalReader<'_> {
    fn prefetch_rows(&self, keys: &[&[u8]]) {
        let Some(topology) = self.topology else { return };
        let owner = |key: &[u8]| topology.ring.owner(point_of_row(key));
        for keys in keys.chunk_by(|a, b| owner(a) == owner(b)) {
            self.replicas.get(owner(keys[0])).inspect(|replica| replica.prefetch(keys));
        }
    }

    /// A damaged replica is rebuilt, and the read goes to the leader meanwhile.
    fn contain(&mut self, fault: Fault) -> Obstacle {
        if let Err(fault) = self.replicas.contain(fault) {
            self.reads.fault.get_or_insert(fault);
        }
        Obstacle::Unsuitable
    }
}

/// A read may write: it deletes a key that is due, or stores the script of an `EVAL_RO`. Only a leader can do that,
/// or publish a message.
fn needs_leader(writes: &WriteSet, ring: &Ring) -> Option<Obstacle> {
    match writes.layer.rows.iter().find(|(_, value)| value.is_none()) {
        Some((deleted, _)) => Some(Obstacle::Due(ring.owner(point_of_row(deleted)))),
        None => (writes.is_durable() || !writes.events.is_empty()).then_some(Obstacle::Unsuitable),
    }
}

/// The whole keyspace, as far as it is here.
struct LocalView<'a, 'b> {
    reader: &'a mut LocalReader<'b>,
    topology: &'a Topology,
    frontier: &'a mut Frontier,
    user: &'a Arc<User>,
    /// The groups that were read, and their applied indexes.
    read: SmallVec<[(GroupId, LogIndex); 4]>,
    rows_seen: usize,
    obstacle: Option<Obstacle>,
}

impl LocalView<'_, '_> {
    /// A group that was read later may have shown a transaction that one read earlier has not reached.
    fn finish(self, writes: &WriteSet) -> Option<Obstacle> {
        let is_torn = self.read.iter().any(|&(group, applied)| applied < self.frontier.index(group));
        self.obstacle
            .or_else(|| needs_leader(writes, &self.topology.ring))
            .or(is_torn.then_some(Obstacle::Behind))
    }

    /// Checks that the group's replica may be read at `points`, and moves the frontier up to it.
    fn admit(&mut self, group: GroupId, points: RangeInclusive<Point>) -> Result<&Holdings, Obstacle> {
        let applied = self.reader.replicas.get(group).map_or(LogIndex::ZERO, Replica::applied_index);
        if applied == LogIndex::ZERO
            || self.rows_seen >= ROW_BUDGET
            || self.reader.replicas.applied_rows(group).is_none()
        {
            return Err(Obstacle::Unsuitable);
        }
        if let Some(bound_ms) = self.reader.reads.max_staleness_ms
            && self.reader.staleness_ms(group).is_none_or(|stale_ms| stale_ms > bound_ms)
        {
            return Err(Obstacle::Stale);
        }
        if self.reader.reads.holdings.get(&group).is_none_or(|(read_at, _)| *read_at != applied) {
            let rows = self.reader.replicas.applied_rows(group).ok_or(Obstacle::Unsuitable)?;
            let holdings =
                Holdings::load(rows, self.topology.cluster).map_err(|fault| self.reader.contain(fault))?;
            self.reader.reads.holdings.insert(group, (applied, holdings));
        }
        let (_, holdings) = &self.reader.reads.holdings[&group];
        // An arc can leave a group and return, so owning it does not yet show that the replica is current.
        let follows_ring = self
            .topology
            .groups
            .get(&group)
            .is_some_and(|plan| holdings.ownership.arrived >= plan.last_arrival);
        let reached =
            applied >= self.frontier.index(group) && self.topology.last_move >= self.frontier.move_id;
        if !(reached && follows_ring && holdings.ownership.arcs.contains_all(points.clone()))
            || holdings.locked.overlaps(points)
        {
            return Err(Obstacle::Behind);
        }
        if !self.read.contains(&(group, applied)) {
            self.read.push((group, applied));
            self.frontier.merge(&holdings.after);
            self.frontier.advance(group, applied);
            self.frontier.move_id = self.frontier.move_id.max(self.topology.last_move);
        }
        Ok(holdings)
    }

    fn rows_of(
        &mut self,
        group: GroupId,
        points: RangeInclusive<Point>,
    ) -> storage::Result<&mut dyn ReadRows> {
        if let Err(obstacle) = self.admit(group, points) {
            self.obstacle.get_or_insert(obstacle);
            return Err(Interrupt::OutOfReach.into());
        }
        self.reader.replicas.applied_rows(group).ok_or(Interrupt::OutOfReach.into())
    }
}

impl ReadRows for LocalView<'_, '_> {
    fn get(&mut self, key: &[u8]) -> storage::Result<Option<Bytes>> {
        let Some((_, point)) = rows::place(key) else { return Ok(None) };
        let value = self.rows_of(self.topology.ring.owner(point), point..=point)?.get(key)?;
        self.rows_seen += value.as_deref().map_or(1, rows_in);
        Ok(value)
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        self.reader.prefetch_rows(keys);
    }

    fn scan(
        &mut self,
        range: Range<&[u8]>,
        direction: Direction,
        visit: &mut Visitor,
    ) -> storage::Result<()> {
        for stretch in stretches(range, direction, &self.topology.ring) {
            let (mut wanted, mut rows_seen) = (true, self.rows_seen);
            let range = &stretch.rows.start[..]..&stretch.rows.end[..];
            self.rows_of(stretch.group, stretch.points)?.scan(range, direction, &mut |key, value| {
                rows_seen += rows_in(value);
                wanted = visit(key, value);
                wanted && rows_seen < ROW_BUDGET
            })?;
            self.rows_seen = rows_seen;
            if !wanted {
                break;
            }
            if rows_seen >= ROW_BUDGET {
                self.obstacle.get_or_insert(Obstacle::Unsuitable);
                return Err(Interrupt::TooLong.into());
            }
        }
        Ok(())
    }
}

impl ReadSurroundings for LocalView<'_, '_> {
    fn clock_us(&mut self) -> u64 {
        self.reader.wall_us
    }

    fn listeners(&self, kind: TopicKind, name: &[u8]) -> usize {
        self.reader.subscriptions.borrow().listeners(kind, name)
    }

    fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize {
        self.reader.subscriptions.borrow().receivers(kind, channel)
    }
}

impl ReadView for LocalView<'_, '_> {
    fn cluster_version(&self) -> ProtocolVersion {
        self.topology.cluster_version
    }

    fn interest(&self) -> Interest {
        Interest::default()
    }

    fn arcs(&self) -> &Arcs {
        Arcs::whole_ring()
    }

    fn pause(&mut self) -> storage::Result<()> {
        self.rows_seen += PAUSE_ROWS;
        if self.rows_seen < ROW_BUDGET {
            return Ok(());
        }
        self.obstacle.get_or_insert(Obstacle::Unsuitable);
        Err(Interrupt::TooLong.into())
    }

    fn counts(&mut self, db: u8) -> Counts {
        let mut total = Counts::default();
        for group in self.topology.ring.groups() {
            let arcs = self.topology.ring.arcs_of(group);
            let first = arcs.ranges().next().expect("a group on the ring owns points");
            // Counts are for all that the group owns, so they add up only if that is what the ring says.
            match self.admit(group, first).map(|holdings| {
                (
                    holdings.counts[usize::from(db)],
                    holdings.ownership.arcs == arcs && holdings.locked.is_empty(),
                )
            }) {
                Ok((counts, true)) => total += counts,
                outcome => drop(self.obstacle.get_or_insert(outcome.err().unwrap_or(Obstacle::Behind))),
            }
        }
        total
    }

    fn user(&self) -> Option<Arc<User>> {
        Some(self.user.clone())
    }

    fn now_ms(&self) -> u64 {
        self.reader.wall_us / 1000
    }

    fn random(&mut self) -> u64 {
        self.reader.replicas.host.rng.u64(..)
    }
}
