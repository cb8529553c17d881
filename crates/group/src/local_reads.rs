//! Reading from this node's own replicas.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use commands::acl::User;
use commands::rows::point_of_row;
use commands::{Counts, Interest, ReadSurroundings, ReadView, TopicKind, rows};
use execution::{PAUSE_ROWS, ROW_BYTES, RowKeys, Staged, rows_in, stretches};
use protocol::{
    Frontier, LocalAnswer, LocalRead, LocalReplicas, LogIndex, NodeId, Obstacle, ProtocolVersion, Topology,
    WriteSet,
};
use pubsub::SharedSubscriptions;
use replication::Fault;
use resp::Writer;
use ring::{Arcs, GroupId, Point, Ring};
use smallvec::SmallVec;
use storage::{Direction, Interrupt, ReadRows, StorageError, Stores, Visitor};

use crate::local_replicas::LocalReads;
use crate::ownership::Holdings;

/// A read of more rows than this goes to the leaders, which can run it without stalling a loop.
const ROW_BUDGET: usize = 20_000;

/// Serves a frontend's local reads for one turn.
pub struct LocalReader<'a> {
    pub reads: &'a mut LocalReads,
    pub stores: &'a dyn Stores,
    pub me: NodeId,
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
            (_, Err(failure)) => Err(self.obstacle_of(protocol::CONTROL_GROUP, failure.into())),
        };
        LocalAnswer { result, work_bytes }
    }

    /// Guesses that a key follows each command's name: a wrong guess only wastes the hint.
    fn prefetch(&mut self, db: u8, requests: &mut dyn Iterator<Item = &Bytes>) {
        let mut keys = RowKeys::default();
        for request in requests {
            if let Some([_, key, ..]) = resp::arguments(request).as_deref() {
                keys.push(&rows::key_row(db, key));
            }
        }
        keys.prefetch_with(|keys| {
            let Some(topology) = self.topology.filter(|_| keys.len() > 1) else { return };
            for (group, keys) in by_group(keys, &topology.ring) {
                if let Ok(replica) = self.reads.hold(group, self.steady_ms) {
                    replica.rows.prefetch(keys);
                }
            }
        });
    }

    fn has_reached(&mut self, frontier: &Frontier) -> bool {
        self.topology.is_some_and(|topology| topology.last_move >= frontier.move_id)
            && frontier.indexes().iter().all(|&(group, index)| match self.reads.hold(group, self.steady_ms) {
                Ok(replica) => replica.applied_index() >= index,
                Err(obstacle) => !matches!(obstacle, Obstacle::Busy),
            })
    }

    fn release(&mut self) {
        self.reads.release();
    }

    fn has_fetched(&self, fetch: u64) -> bool {
        self.stores.fetches().done >= fetch
    }

    fn staleness_ms(&self, group: GroupId) -> Option<u64> {
        self.reads.freshness.staleness_ms(group, self.steady_ms)
    }

    fn worst_staleness_ms(&self) -> Option<u64> {
        self.reads.freshness.worst_ms(self.topology?, self.me, self.steady_ms)
    }

    fn voter_count(&self, group: GroupId) -> Option<usize> {
        self.reads.freshness.voter_count(group)
    }
}

impl LocalReader<'_> {
    /// A damaged replica is rebuilt, and the read goes to the leader meanwhile.
    #[cold]
    fn obstacle_of(&mut self, group: GroupId, fault: Fault) -> Obstacle {
        if let Fault::Storage(StorageError::WouldBlock) = fault {
            return Obstacle::Cold(self.stores.fetches().begun);
        }
        self.reads.faults.push((group, fault));
        Obstacle::Unsuitable
    }
}

fn by_group<'a>(keys: &'a [&'a [u8]], ring: &'a Ring) -> impl Iterator<Item = (GroupId, &'a [&'a [u8]])> {
    let owner = |key: &[u8]| ring.owner(point_of_row(key));
    keys.chunk_by(move |a, b| owner(a) == owner(b)).map(move |keys| (owner(keys[0]), keys))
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
    fn admit(&mut self, group: GroupId, points: RangeInclusive<Point>) -> Result<(), Obstacle> {
        let max_staleness_ms = self.reader.reads.max_staleness_ms;
        let replica = self.reader.reads.hold(group, self.reader.steady_ms)?;
        let applied = replica.applied_index();
        if applied == LogIndex::ZERO || self.rows_seen >= ROW_BUDGET {
            return Err(Obstacle::Unsuitable);
        }
        if max_staleness_ms
            .is_some_and(|bound_ms| replica.staleness_ms.is_none_or(|stale_ms| stale_ms > bound_ms))
        {
            return Err(Obstacle::Stale);
        }
        let holdings = match replica.holdings(self.topology.cluster) {
            Ok(holdings) => holdings,
            Err(fault) => return Err(self.reader.obstacle_of(group, fault)),
        };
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
        Ok(())
    }

    fn holdings(&mut self, group: GroupId, points: RangeInclusive<Point>) -> Result<&Holdings, Obstacle> {
        self.admit(group, points)?;
        let replica = self.reader.reads.hold(group, self.reader.steady_ms)?;
        replica.holdings(self.topology.cluster).map_err(|_| Obstacle::Unsuitable)
    }

    fn read_rows<T>(
        &mut self,
        group: GroupId,
        points: RangeInclusive<Point>,
        read: impl FnOnce(&mut dyn ReadRows) -> storage::Result<T>,
    ) -> storage::Result<T> {
        let outcome = self.admit(group, points).and_then(|()| {
            let read = read(self.reader.reads.hold(group, self.reader.steady_ms)?.rows.as_mut());
            read.map_err(|failure| self.reader.obstacle_of(group, failure.into()))
        });
        outcome.map_err(|obstacle| {
            self.obstacle.get_or_insert(obstacle);
            Interrupt::OutOfReach.into()
        })
    }
}

impl ReadRows for LocalView<'_, '_> {
    fn get(&mut self, key: &[u8]) -> storage::Result<Option<Bytes>> {
        let Some((_, point)) = rows::place(key) else { return Ok(None) };
        let value =
            self.read_rows(self.topology.ring.owner(point), point..=point, |rows| rows.try_get(key))?;
        self.rows_seen += value.as_deref().map_or(1, rows_in);
        Ok(value)
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        for (group, keys) in by_group(keys, &self.topology.ring) {
            self.reader.reads.held(group).inspect(|replica| replica.rows.prefetch(keys));
        }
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
            self.read_rows(stretch.group, stretch.points, |rows| {
                rows.try_scan(range, direction, &mut |key, value| {
                    rows_seen += rows_in(value);
                    wanted = visit(key, value);
                    wanted && rows_seen < ROW_BUDGET
                })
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
        self.reader.subscriptions.lock().listeners(kind, name)
    }

    fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize {
        self.reader.subscriptions.lock().receivers(kind, channel)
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
            match self.holdings(group, first).map(|holdings| {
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
        self.reader.reads.rng.u64(..)
    }
}
