//! Where a request runs.

use std::hash::BuildHasher;

use commands::{Command, Connection, NodeCommand, RequestError, Scope};
use foldhash::fast::FixedState;
use protocol::{Access, GroupPlan, Lane, NodeId, Topology, op};
use ring::{GroupId, Point};

use super::split::Layout;
use crate::context::FrontendContext;

/// A request with more words goes straight to a transaction of its own, which can pause. Only its first keys choose
/// the home, because even hashing them all would hold the event loop up.
const MANY_WORDS: usize = 50_000;

#[derive(Clone, Copy)]
pub(super) enum Destination {
    Connection,
    /// On the connection too, unless it can join a pipeline that is forwarded.
    Anywhere,
    EveryNode,
    Session(NodeCommand),
    Leader(Span),
    /// An `INFO` that needs the key counts of all groups.
    Info,
    /// `KEYS`, which lists a snapshot of each group.
    Keys,
    /// The node is in no cluster.
    Nowhere,
}

/// The groups that requests name. They may turn out to need more.
#[derive(Clone, Copy)]
pub(super) struct Span {
    /// The lowest of them, so that transactions on the same groups meet at one coordinator and share a commit.
    pub home: GroupId,
    others: Others,
    pub access: Access,
    /// See [`MANY_WORDS`].
    pub is_long: bool,
}

/// The groups besides the home.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Others {
    None,
    One(GroupId),
    Many,
}

impl Span {
    pub fn single(group: GroupId, access: Access) -> Self {
        Self { home: group, others: Others::None, access, is_long: false }
    }

    pub fn of_points(
        points: impl Iterator<Item = Point>,
        access: Access,
        topology: &Topology,
    ) -> Option<Self> {
        points.map(|point| Self::single(topology.ring.owner(point), access)).reduce(Self::with)
    }

    pub fn everywhere(access: Access, topology: &Topology) -> Self {
        let points = topology.ring.virtual_nodes().iter().map(|&(point, _)| point);
        Self::of_points(points, access, topology).expect("a ring has virtual nodes")
    }

    /// For a request that names no key.
    pub fn anywhere(access: Access, topology: &Topology) -> Self {
        Self::single(topology.ring.owner(0), access)
    }

    /// `None` if the command names no key.
    pub fn of(command: &Command, args: &[&[u8]], topology: &Topology) -> Option<Self> {
        match command.scope() {
            Scope::Keyspace => Some(Self::everywhere(access_for(command), topology)),
            _ => {
                let packed = command.packed_rows(args).map(|row| row.point);
                let points = command.keys(args).map(ring::point_of).chain(packed);
                if args.len() <= MANY_WORDS {
                    return Self::of_points(points, access_for(command), topology);
                }
                let span = Self::of_points(points.take(MANY_WORDS), access_for(command), topology)?;
                Some(Self { is_long: true, ..span })
            }
        }
    }

    /// `None` if the transaction needs no leader.
    pub fn of_exec(exec: &op::Exec, topology: &Topology) -> Option<Self> {
        let watched = exec.watched.iter().map(|(_, key)| ring::point_of(key));
        let mut span = Self::of_points(watched, Access::Read, topology);
        let mut access = span.map(|span| span.access);
        let mut words = exec.watched.len();
        for (_, args) in exec.requests() {
            let command = commands::resolve(&args).expect("it was queued");
            span = span.into_iter().chain(Self::of(command, &args, topology)).reduce(Self::with);
            access = access.max(Some(access_for(command)));
            words += args.len();
            if words > MANY_WORDS {
                let span = span.unwrap_or_else(|| Self::anywhere(Access::Write, topology));
                // Any of the commands that follow may write.
                return Some(Self { access: Access::Write, is_long: true, ..span });
            }
        }
        access.map(|access| Self { access, ..span.unwrap_or_else(|| Self::anywhere(access, topology)) })
    }

    pub fn lane(self) -> Lane {
        match self.others {
            _ if self.is_long => Lane::Exclusive,
            Others::None => Lane::SingleGroup,
            Others::One(_) | Others::Many => Lane::MultiGroup,
        }
    }

    pub fn with(self, other: Self) -> Self {
        let joined = Self { access: self.access.max(other.access), ..self }.including(other.home);
        match other.others {
            Others::None => joined,
            Others::One(group) => joined.including(group),
            Others::Many => Self { others: Others::Many, ..joined },
        }
    }

    /// Requests over many groups would all conflict at their own homes, so they go to one and share its commits.
    pub fn coordinator(self, context: &FrontendContext) -> GroupId {
        let groups = context
            .topology
            .filter(|_| self.others == Others::Many)
            .into_iter()
            .flat_map(Topology::data_groups);
        groups
            .map(|(group, _)| group)
            .find(|&group| context.peers.leader(group).is_some())
            .unwrap_or(self.home)
    }

    /// For requests that meet no contention. Nodes choose their own groups, or else differently, to spread the work.
    ///
    /// A home that fails leaves the keys locked. So it is one of the `named` groups, or fails only when one of them does.
    pub fn nearest_coordinator(self, named: &Layout, me: NodeId, context: &FrontendContext) -> GroupId {
        let Some(topology) = context.topology else { return self.home };
        let is_candidate = |(group, plan): &(GroupId, &GroupPlan)| {
            named.groups().any(|named| named == *group)
                || (self.others == Others::Many
                    && named
                        .groups()
                        .filter_map(|named| topology.groups.get(&named))
                        .any(|it| it.has_nodes_of(plan)))
        };
        let rank = |(group, _)| {
            Some((
                context.peers.leader(group)?.node != me,
                FixedState::default().hash_one((me.to_bytes(), group)),
                group,
            ))
        };
        topology
            .data_groups()
            .filter(is_candidate)
            .filter_map(rank)
            .min()
            .map_or(self.home, |(.., group)| group)
    }

    fn including(self, group: GroupId) -> Self {
        let others = match self.others {
            others if group == self.home || others == Others::One(group) => others,
            Others::None => Others::One(group.max(self.home)),
            Others::One(_) | Others::Many => Others::Many,
        };
        Self { home: self.home.min(group), others, ..self }
    }
}

fn access_for(command: &Command) -> Access {
    if command.is_write() { Access::Write } else { Access::Read }
}

/// Finds a request's command, if the connection may run it.
pub(super) fn resolve(args: &[&[u8]], connection: &Connection) -> Result<&'static Command, RequestError> {
    let command = commands::resolve(args)?;
    match connection.admit(command, args) {
        Err(error) if !commands::conditional_write::is_run_by_api(connection, command, args) => Err(error),
        _ => Ok(command),
    }
}

impl Destination {
    pub fn of(command: &Command, args: &[&[u8]], context: &FrontendContext) -> Self {
        match (command.scope(), context.topology) {
            // Operators ask a failing node for INFO, so it answers even without the groups' counts.
            (Scope::Connection, Some(topology))
                if command.needs_counts(args) && context.peers.are_all_led(topology) =>
            {
                Self::Info
            }
            (Scope::Connection, _) if command.is_for_every_node() => Self::EveryNode,
            (Scope::Connection, _) => Self::Connection,
            (Scope::Anywhere, _) => Self::Anywhere,
            (_, None) => Self::Nowhere,
            (Scope::Node(command), _) => Self::Session(command),
            _ if command.is_slow_walk() => Self::Keys,
            (_, Some(topology)) => Self::Leader(
                Span::of(command, args, topology)
                    .unwrap_or_else(|| Span::anywhere(access_for(command), topology)),
            ),
        }
    }
}
