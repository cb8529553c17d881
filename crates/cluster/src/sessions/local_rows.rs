//! Reading from this node's own replicas.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use commands::acl::User;
use commands::{Counts, Event, Interest, Surroundings, TopicKind, View, rows};
use replication::{Fault, Replica, Replicas};
use ring::{Arcs, GroupId, Point};
use smallvec::SmallVec;
use storage::{Direction, ReadRows, StorageError, Visitor};

use super::Facts;
use crate::execution::{PAUSE_ROWS, rows_in};
use crate::frontier::Frontier;
use crate::leading::Holdings;

use crate::spread::{point_of_row, stretches};
use crate::topology::Topology;

/// A read of more rows than this goes to the leaders, which can run it without stalling a loop.
const ROW_BUDGET: usize = 20_000;

/// Why a read can't be answered here.
#[derive(Debug)]
pub(super) enum Obstacle {
    /// The replica should have caught up in a moment.
    Behind,
    /// There is no usable replica, or the read is too long.
    Unsuitable,
    /// The replica is staler than the operator allows.
    Stale,
    /// A key of this group is due. Only its leader knows whether it was renewed in time.
    Due(GroupId),
    Fault(Fault),
}

/// What each replica holds, and the applied index as of which that was read.
#[derive(Default)]
pub(super) struct HoldingsCache(BTreeMap<GroupId, (u64, Holdings)>);

impl HoldingsCache {
    pub fn forget(&mut self, group: GroupId) {
        self.0.remove(&group);
    }
}

/// Whether every replica on this node has reached `frontier`.
pub(super) fn has_reached(frontier: &Frontier, topology: &Topology, replicas: &Replicas) -> bool {
    let reached = |&(group, index): &(GroupId, u64)| {
        replicas.get(group).is_none_or(|replica| replica.applied_index() >= index)
    };
    topology.last_move >= frontier.move_id && frontier.indexes().iter().all(reached)
}

/// The whole keyspace, as far as it is here. A read that would write, as to expire a key, goes to the leader.
pub(super) struct LocalView<'a> {
    facts: &'a Facts<'a>,
    topology: &'a Topology,
    replicas: &'a mut Replicas,
    cache: &'a mut HoldingsCache,
    frontier: &'a mut Frontier,
    user: &'a Arc<User>,
    /// The groups that were read, and their applied indexes.
    read: SmallVec<[(GroupId, u64); 4]>,
    pub rows_seen: usize,
    obstacle: Option<Obstacle>,
}

impl<'a> LocalView<'a> {
    pub fn new(
        facts: &'a Facts,
        topology: &'a Topology,
        replicas: &'a mut Replicas,
        cache: &'a mut HoldingsCache,
        frontier: &'a mut Frontier,
        user: &'a Arc<User>,
    ) -> Self {
        Self {
            facts,
            topology,
            replicas,
            cache,
            frontier,
            user,
            read: SmallVec::new(),
            rows_seen: 0,
            obstacle: None,
        }
    }

    /// A group that was read later may have shown a transaction that one read earlier has not reached.
    pub fn finish(self) -> Option<Obstacle> {
        let is_torn = self.read.iter().any(|&(group, applied)| applied < self.frontier.index(group));
        self.obstacle.or(is_torn.then_some(Obstacle::Behind))
    }

    /// Checks that the group's replica may be read at `points`, and moves the frontier up to it.
    fn admit(&mut self, group: GroupId, points: RangeInclusive<Point>) -> Result<&Holdings, Obstacle> {
        let applied = self.replicas.get(group).map_or(0, Replica::applied_index);
        let rows = self.replicas.applied_rows(group).filter(|_| applied > 0 && self.rows_seen < ROW_BUDGET);
        let rows = rows.ok_or(Obstacle::Unsuitable)?;
        if let Some(bound_ms) = self.facts.config.max_staleness_ms
            && self
                .facts
                .freshness
                .staleness_ms(group, self.facts.steady_ms)
                .is_none_or(|stale_ms| stale_ms > bound_ms)
        {
            return Err(Obstacle::Stale);
        }
        let (read_at, holdings) = self.cache.0.entry(group).or_default();
        if *read_at != applied {
            (*read_at, *holdings) =
                (applied, Holdings::load(rows, self.topology.cluster).map_err(Obstacle::Fault)?);
        }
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
            return Err(StorageError::Interrupted);
        }
        self.replicas.applied_rows(group).ok_or(StorageError::Interrupted)
    }
}

impl ReadRows for LocalView<'_> {
    fn get(&mut self, key: &[u8]) -> storage::Result<Option<Bytes>> {
        let Some((_, point)) = rows::place(key) else { return Ok(None) };
        let value = self.rows_of(self.topology.ring.owner(point), point..=point)?.get(key)?;
        self.rows_seen += value.as_deref().map_or(1, rows_in);
        Ok(value)
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        let owner = |key: &[u8]| self.topology.ring.owner(point_of_row(key));
        for keys in keys.chunk_by(|a, b| owner(a) == owner(b)) {
            self.replicas.get(owner(keys[0])).inspect(|replica| replica.prefetch(keys));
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
                return Err(StorageError::Interrupted);
            }
        }
        Ok(())
    }
}

impl Surroundings for LocalView<'_> {
    fn clock_us(&mut self) -> u64 {
        self.facts.wall_us
    }

    fn listeners(&self, kind: TopicKind, name: &[u8]) -> usize {
        self.facts.audience.borrow().listeners(kind, name)
    }

    fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize {
        self.facts.audience.borrow().receivers(kind, channel)
    }

    fn emit(&mut self, _: Event) {
        // Only a leader's outcome can carry a message.
        self.obstacle.get_or_insert(Obstacle::Unsuitable);
    }
}

impl View for LocalView<'_> {
    fn interest(&self) -> Interest {
        Interest::default()
    }

    fn put(&mut self, _: Bytes, _: Bytes) {
        // `EVAL_RO` loads its script, which takes a leader.
        self.obstacle.get_or_insert(Obstacle::Unsuitable);
    }

    fn delete(&mut self, key: Bytes) {
        self.obstacle.get_or_insert(Obstacle::Due(self.topology.ring.owner(point_of_row(&key))));
    }

    fn delete_range(&mut self, _: Range<Bytes>) {}

    fn arcs(&self) -> &Arcs {
        Arcs::whole_ring()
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

    fn add_counts(&mut self, _: u8, _: Point, _: Counts) {}

    fn flush(&mut self, _: u8) {}

    fn pause(&mut self) -> storage::Result<()> {
        self.rows_seen += PAUSE_ROWS;
        if self.rows_seen < ROW_BUDGET {
            return Ok(());
        }
        self.obstacle.get_or_insert(Obstacle::Unsuitable);
        Err(StorageError::Interrupted)
    }

    fn user(&self) -> Option<Arc<User>> {
        Some(self.user.clone())
    }

    fn now_ms(&self) -> u64 {
        self.facts.wall_us / 1000
    }

    fn random(&mut self) -> u64 {
        self.replicas.host.rng.u64(..)
    }
}
