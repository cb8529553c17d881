//! The parts of one event loop, and the order in which a turn runs them.

mod directory;
mod inputs;
mod routing;
mod sending;

use std::sync::Arc;

use control::{ClusterView, LeaderWatch};
use frontend::{FrontendContext, Sessions, SharedFrontend};
use group::{Advanced, Freshness, HostedGroups, LocalReader, Router};
use protocol::{CONTROL_GROUP, Frontier, Now, Outbox, WorkerId};
use pubsub::SharedSubscriptions;
use replication::{Fault, Recovery, Replicas};
use storage::Stores;
use wal::ReadLog;

pub(crate) use self::directory::Former;
use crate::assignment::Assignment;
use crate::post::{Condition, Directory, ForMain, Item};
use crate::{Config, Output};

/// Nothing tells a worker when another has applied entries, so it looks this often while its sessions wait for that.
const LAG_POLL_MS: u64 = 1;

/// The state that the workers of a node reach without a post.
#[derive(Clone)]
pub(crate) struct Shared {
    pub frontend: Arc<SharedFrontend>,
    pub subscriptions: SharedSubscriptions,
    pub freshness: Arc<Freshness>,
}

/// What a further worker starts from, on its own thread.
pub struct WorkerSeed {
    pub(crate) config: Config,
    pub(crate) id: WorkerId,
    pub(crate) shared: Shared,
    pub(crate) recovery: Recovery,
    pub(crate) directory: Arc<Directory>,
}

/// Some of a node's connections and groups, without I/O. Its inputs mostly just record, and a turn does the work.
///
/// A [`Fault`] from any method means that the node must stop, and send nothing more.
pub struct Worker {
    pub(crate) id: WorkerId,
    pub(crate) config: Config,
    frontend_config: frontend::Config,
    pub(crate) shared: Shared,

    pub(crate) cluster: ClusterView,
    pub(crate) assignment: Arc<Assignment>,
    pub(crate) condition: Condition,
    leader_watch: LeaderWatch,

    pub(crate) sessions: Sessions,
    pub(crate) router: Router,
    pub(crate) groups: HostedGroups,
    /// How far the groups are known to have committed.
    committed: Frontier,
    /// How many of the operations that were submitted here have not completed.
    awaited_completions: usize,

    pub(crate) outbox: Outbox,
    /// For each other worker.
    posts: Vec<Vec<Item>>,
    /// On the main worker, the node takes these. The others post them.
    pub(crate) for_main: Vec<ForMain>,
    /// Whether the next report was asked for, if one is due.
    report_due: Option<bool>,
    /// The groups that were damaged as of the last turn.
    damaged: Vec<ring::GroupId>,
    next_tick_ms: u64,
    /// Whether there is work for another turn at once.
    pub(crate) unfinished: bool,
}

impl Worker {
    /// `reader` and `stores` are this worker's own access to those of the node.
    pub fn start(seed: WorkerSeed, reader: Box<dyn ReadLog>, stores: Box<dyn Stores>) -> Result<Self, Fault> {
        let WorkerSeed { config, id, shared, recovery, directory } = seed;
        let replicas = Replicas::new(config.replication.clone(), recovery, reader, stores, config.seed)?;
        let mut worker =
            Self::new(config, id, shared, directory.cluster.clone(), directory.assignment.clone(), replicas);
        worker.follow_directory(&directory)?;
        Ok(worker)
    }

    pub(crate) fn new(
        config: Config,
        id: WorkerId,
        shared: Shared,
        cluster: ClusterView,
        assignment: Arc<Assignment>,
        mut replicas: Replicas,
    ) -> Self {
        let (me, buffer_bytes) = (config.member.id, config.replication.buffer_bytes);
        let mut worker = Self {
            id,
            frontend_config: config.for_frontend(),
            condition: Condition::default(),
            leader_watch: LeaderWatch::default(),
            sessions: Sessions::new(id, shared.frontend.clone(), replicas.host.rng.fork()),
            router: Router::new(config.incarnation, cluster.timeouts.leaderless_ms),
            groups: HostedGroups::new(
                replicas,
                buffer_bytes,
                config.max_staleness_ms,
                shared.freshness.clone(),
            ),
            committed: Frontier::default(),
            awaited_completions: 0,
            outbox: Outbox::new(me),
            posts: (0..id.count).map(|_| Vec::new()).collect(),
            for_main: Vec::new(),
            report_due: None,
            damaged: Vec::new(),
            next_tick_ms: 0,
            unfinished: true,
            shared,
            cluster,
            assignment,
            config,
        };
        worker.follow_replicas_of_topology();
        worker
    }

    /// Does all that can be done now, and appends what the driver must do to `out`. The main worker's turns are
    /// those of its [`crate::Node`].
    ///
    /// Call after any input, and at [`Self::next_turn_ms`]. Only the last step writes to `out`, so nothing of a turn
    /// that meets a [`Fault`] is sent.
    pub fn turn(&mut self, now: Now, out: &mut Vec<Output>) -> Result<(), Fault> {
        assert!(!self.id.is_main(), "the main worker's turn is its node's");
        self.cluster.advance_copy(now);
        let is_tick = self.begin_turn();
        if self.work(is_tick)?.has_leadership_changed | self.follow_damage() {
            self.report_due.get_or_insert(false);
        }
        if let Some(is_periodic) = self.report_due.take() {
            self.for_main.push(ForMain::Report {
                worker: self.id.index,
                report: self.report().into(),
                is_periodic,
            });
        }
        self.end_turn(out);
        Ok(())
    }

    /// The steady time at which a turn is due without input. It may have passed.
    pub fn next_turn_ms(&self) -> u64 {
        let has_work = self.unfinished
            || !self.outbox.to_self.is_empty()
            || self.router.has_unsent()
            || !self.router.completed.is_empty()
            || self.shared.subscriptions.has_work();
        let polls = self.id.count > 1 && self.sessions.has_lagging();
        let due = [
            has_work.then_some(0),
            polls.then(|| self.cluster.now_ms() + LAG_POLL_MS),
            self.sessions.next_due_ms(),
            self.groups.replicas.next_due_ms(),
            self.groups.leaderships.next_due_ms(&self.groups.replicas, &self.cluster),
        ];
        self.cluster.clock.to_steady(due.into_iter().flatten().fold(self.next_tick_ms, u64::min))
    }

    /// Whether a driver that stopped for a sync of the log would hold up other work: that of other workers' groups,
    /// or what this one forwards while it leads. Those wait for different syncs.
    pub fn has_work_beside_syncs(&self) -> bool {
        const BUSY_OPERATIONS: usize = 4;
        self.assignment.routing_workers > 1
            || (self.groups.leaderships.iter().any(|leader| leader.group != CONTROL_GROUP)
                && self.router.forwarded(self.outbox.me) >= BUSY_OPERATIONS)
    }

    /// After [`crate::Node::begin_stop`]: nothing is left to answer, or to hand to a node that could take it.
    pub fn can_stop(&self) -> bool {
        self.condition.stopping
            && self.awaited_completions == 0
            && self.groups.are_handed_over(&self.cluster.peers)
    }

    /// Follows the cluster view's time. Returns whether the work of a heartbeat interval is due.
    pub(crate) fn begin_turn(&mut self) -> bool {
        self.unfinished = false;
        let (host, timekeeper, now_ms) =
            (&mut self.groups.replicas.host, &self.cluster.timekeeper, self.cluster.now_ms());
        host.now_ms = now_ms;
        if !timekeeper.is_checking() {
            host.set_wall_time(timekeeper.wall_us());
        }
        self.sessions.begin_turn(now_ms);
        let is_tick = now_ms >= self.next_tick_ms;
        if is_tick {
            self.next_tick_ms = now_ms + self.config.heartbeat_interval_ms();
        }
        is_tick
    }

    pub(crate) fn work(&mut self, is_tick: bool) -> Result<Advanced, Fault> {
        if is_tick {
            self.tick()?;
        }

        // Requests go from the clients to their groups' leaders, and those that are led here are evaluated.
        self.run_clients()?;
        self.send_batches();
        self.receive_own_messages();
        self.groups.serve(&self.cluster, &self.shared.subscriptions, &mut self.outbox)?;

        // Raft commits, and the answers that have become safe go back to the clients.
        let advanced = self.groups.advance(&mut self.outbox)?;
        self.receive_own_messages();
        self.follow_local_replicas();
        if !self.router.completed.is_empty() || self.shared.subscriptions.has_items() {
            self.run_clients()?;
        }
        Ok(advanced)
    }

    /// Returns whether replicas were found damaged, or were rebuilt. The other nodes must know of that at once.
    pub(crate) fn follow_damage(&mut self) -> bool {
        let has_changed = !self.groups.damaged().eq(self.damaged.iter().copied());
        if has_changed {
            self.damaged = self.groups.damaged().collect();
            self.groups.stop_serving_damaged(&mut self.outbox);
        }
        has_changed
    }

    fn tick(&mut self) -> Result<(), Fault> {
        let now_ms = self.cluster.now_ms();
        self.groups.replicas.tick()?;
        self.groups.tick_replicas(&self.cluster)?;
        self.sessions.wake_lagging();
        // A new leader knows of no blocked client, and the old one may have taken invalidations with it.
        if self.leader_watch.has_changed(&self.cluster) {
            self.sessions.wake_waiters();
            self.shared.subscriptions.invalidate_all();
        }
        self.sessions.sample_rate(self.cluster.clock.steady_ms);
        if self.condition.awaits_survivors {
            self.router.renew_patience(now_ms);
        }
        let topology = self.cluster.topology();
        self.router.expire(now_ms, |group| topology.is_some_and(|known| known.has_erased(group)));
        self.groups.tick_leaders(&self.cluster, &self.shared.subscriptions, &mut self.outbox)
    }

    fn follow_local_replicas(&mut self) {
        if self.sessions.has_lagging() {
            let fetched = self.groups.replicas.host.stores.fetches().done;
            self.sessions.follow_replicas(self.shared.freshness.applied_entries() + fetched);
        }
    }

    /// Lets connections take their answers and go on.
    fn run_clients(&mut self) -> Result<(), Fault> {
        self.route_completions();
        let Self { cluster, shared: Shared { subscriptions, .. }, outbox, .. } = self;
        let HostedGroups { replicas, local_reads: reads, .. } = &mut self.groups;
        let (topology, now_ms) = (cluster.topology(), cluster.now_ms());
        let (steady_ms, wall_us) = (cluster.clock.steady_ms, cluster.timekeeper.wall_us());
        let context = FrontendContext {
            config: &self.frontend_config,
            topology,
            peers: &cluster.peers,
            committed: &self.committed,
            subscriptions,
            patience_ms: cluster.timeouts.leaderless_ms,
            now_ms,
            steady_ms,
            wall_us,
            is_time_unsure: cluster.timekeeper.is_checking(),
            stopping: self.condition.stopping,
            is_crowded: self.router.knows_of_crowd(now_ms),
        };
        let (stores, me) = (replicas.host.stores.as_ref(), outbox.me);
        let mut reader = LocalReader { reads, stores, me, topology, subscriptions, steady_ms, wall_us };
        self.sessions.run(&context, &mut reader, outbox);
        self.pass_on_broadcasts();
        self.route_faults()
    }

    fn send_batches(&mut self) {
        self.route_submissions();
        let window_bytes = self.sessions.window_bytes() / self.assignment.routing_workers;
        let now_ms = self.cluster.now_ms();
        self.router.flush(&self.cluster.peers, &self.groups.replicas, &mut self.outbox, window_bytes, now_ms);
    }
}
