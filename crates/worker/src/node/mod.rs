//! The node's parts, and the order in which one turn runs them.

mod inputs;
mod messages;

use control::{
    AddressBook, Admin, AdminContext, ClusterView, LeaderWatch, Membership, OwnHeartbeat, ReadinessCheck,
    Timeouts,
};
use disaster_recovery::Survivor;
use frontend::{FrontendContext, Sessions, Transfers};
use group::{HostedGroups, LocalReader, Router};
use protocol::{
    CONTROL_GROUP, MembershipError, Now, Outbox, Outcome, PubSubItem, Requester, StoredMembership,
};
use pubsub::{SharedSubscriptions, Subscriptions};
use replication::{Fault, Inconsistency, Recovery, Replicas};
use storage::Stores;
use wal::ReadLog;

use crate::heartbeat::Condition;
use crate::peer_message::Payload;
use crate::{Config, Output, output};

/// One node, without I/O. Its inputs mostly just record, and [`Node::turn`] does the work.
///
/// A [`Fault`] from any method means that the node must stop, and send nothing more.
pub struct Node {
    config: Config,
    frontend_config: frontend::Config,
    condition: Condition,

    cluster: ClusterView,
    addresses: AddressBook,
    heartbeat: OwnHeartbeat,
    readiness: ReadinessCheck,
    leader_watch: LeaderWatch,
    admin: Admin,
    /// From a start after `recover` until the survivors have agreed on a topology.
    survivor: Option<Survivor>,

    sessions: Sessions,
    transfers: Transfers,
    subscriptions: SharedSubscriptions,
    router: Router,
    groups: HostedGroups,

    outbox: Outbox,
    /// What the driver must do, besides what is in the outbox.
    outputs: Vec<Output>,
    next_tick_ms: u64,
    /// Whether there is work for another turn at once.
    unfinished: bool,
}

impl Node {
    /// `recovery` must have been fed every batch of the log that `reader` reads.
    pub fn new(
        config: Config,
        recovery: Recovery,
        reader: Box<dyn ReadLog>,
        stores: Box<dyn Stores>,
        now: Now,
    ) -> Result<Self, Fault> {
        let (me, buffer_bytes) = (config.member.id, config.replication.buffer_bytes);
        let timeouts = Timeouts::new(config.replication.election_timeout_ms, config.replace_after_ms);
        // First, because the log and the stores of a later protocol version might pass for damaged.
        let stored =
            StoredMembership::decode(recovery.node_state(), config.versions).map_err(
                |error| match error {
                    MembershipError::Malformed(cause) => {
                        Inconsistency::Record { name: "the stored topology", cause }.into()
                    }
                    wrong_build => Fault::Misconfigured(wrong_build.to_string()),
                },
            )?;
        let mut replicas = Replicas::new(config.replication.clone(), recovery, reader, stores, config.seed)?;
        let sessions = Sessions::new(config.client_memory_bytes, replicas.host.rng.fork());
        let survivor = Survivor::resume(&stored, me, &mut replicas)?;
        let membership =
            Membership::new(me, config.versions, stored, survivor.as_ref().map(Survivor::interim_topology));
        let heartbeat_interval_ms = config.heartbeat_interval_ms();
        let mut node = Self {
            frontend_config: config.for_frontend(),
            condition: Condition::default(),
            cluster: ClusterView::new(
                config.member.clone(),
                membership,
                timeouts,
                heartbeat_interval_ms,
                now,
            ),
            addresses: AddressBook::default(),
            heartbeat: OwnHeartbeat::new(config.incarnation),
            readiness: ReadinessCheck::default(),
            leader_watch: LeaderWatch::default(),
            admin: Admin::default(),
            survivor,
            sessions,
            transfers: Transfers::default(),
            subscriptions: Subscriptions::shared(me, buffer_bytes),
            router: Router::new(config.incarnation, timeouts.leaderless_ms),
            groups: HostedGroups::new(replicas, buffer_bytes, config.max_staleness_ms),
            outbox: Outbox::new(me),
            outputs: Vec::new(),
            next_tick_ms: 0,
            unfinished: true,
            config,
        };
        // The record may be from an older build, which could not make the promise that an upgrade waits for.
        if node.cluster.topology().is_some_and(|topology| topology.upgrade.is_some()) {
            node.store_membership();
        }
        node.announce_topology();
        node.groups.reconcile(&node.cluster, &mut node.outbox)?;
        node.publish_heartbeat();
        Ok(node)
    }

    /// Does all that can be done now, and appends what the driver must do to `out`.
    ///
    /// Call after any input, and at [`Self::next_turn_ms`]. Only the last step writes to `out`, so nothing of a turn
    /// that meets a [`Fault`] is sent.
    pub fn turn(&mut self, now: Now, out: &mut Vec<Output>) -> Result<(), Fault> {
        self.unfinished = false;
        self.advance_time(now);
        let is_tick = self.cluster.now_ms() >= self.next_tick_ms;
        if is_tick {
            self.tick()?;
        }
        self.follow_stored_membership()?;

        // Requests go from the clients to their groups' leaders, and those that are led here are evaluated.
        self.run_clients()?;
        self.send_batches();
        self.receive_own_messages();
        self.groups.serve(&self.cluster, &self.subscriptions, &mut self.outbox)?;

        // Raft commits, and the answers that have become safe go back to the clients.
        self.advance_groups(is_tick)?;
        self.receive_own_messages();
        if !self.router.completed.is_empty() || self.subscriptions.borrow().inbox.can_deliver() {
            self.run_clients()?;
        }

        self.follow_damage();
        self.readiness.update(&self.cluster, self.condition.stopping);
        self.subscriptions.borrow_mut().send_batches(&mut self.outbox);
        self.fill_router();
        out.append(&mut self.outputs);
        output::collect(&mut self.outbox, &mut self.groups, &self.cluster, out);
        Ok(())
    }

    /// The steady time at which a turn is due without input. It may have passed.
    pub fn next_turn_ms(&self) -> u64 {
        let has_work = self.unfinished
            || !self.outbox.to_self.is_empty()
            || self.router.has_unsent()
            || !self.router.completed.is_empty()
            || self.subscriptions.borrow().has_work();
        let due = [
            has_work.then_some(0),
            self.sessions.next_due_ms(),
            self.transfers.next_due_ms(),
            self.groups.replicas.next_due_ms(),
            self.groups.leaderships.next_due_ms(&self.groups.replicas, &self.cluster),
        ];
        self.cluster.clock.to_steady(due.into_iter().flatten().fold(self.next_tick_ms, u64::min))
    }

    /// Whether it is busy both as a leader and with forwarding. The two wait for different syncs, so a driver that
    /// stops for each would have them wait for one another.
    pub fn leads_and_forwards(&self) -> bool {
        const BUSY_OPERATIONS: usize = 4;
        self.groups.leaderships.iter().any(|leader| leader.group != CONTROL_GROUP)
            && self.router.forwarded(self.outbox.me) >= BUSY_OPERATIONS
    }

    fn advance_time(&mut self, now: Now) {
        self.cluster.advance_time(now, &mut self.outbox);
        let (host, timekeeper) = (&mut self.groups.replicas.host, &self.cluster.timekeeper);
        host.now_ms = self.cluster.now_ms();
        if !timekeeper.is_checking() {
            host.set_wall_time(timekeeper.wall_us());
        }
        self.sessions.begin_turn(self.cluster.now_ms());
    }

    /// The work that is done once in a heartbeat interval.
    fn tick(&mut self) -> Result<(), Fault> {
        let now_ms = self.cluster.now_ms();
        self.next_tick_ms = now_ms + self.config.heartbeat_interval_ms();
        self.detect_failures();
        self.outputs.extend(self.groups.replicas.tick()?.map(Output::ReleaseLog));
        self.tick_recovery();
        self.groups.tick_replicas(&self.cluster)?;
        self.sessions.wake_lagging();
        // A new leader knows of no blocked client, and the old one may have taken invalidations with it.
        if self.leader_watch.has_changed(&self.cluster) {
            self.sessions.wake_waiters();
            self.subscriptions.borrow_mut().inbox.push(PubSubItem::AllChanged);
        }
        self.sessions.sample_rate(self.cluster.clock.steady_ms);
        let topology = self.cluster.topology();
        self.router.expire(now_ms, |group| topology.is_some_and(|known| known.has_erased(group)));
        if let Some(topology) = topology.filter(|_| self.groups.leaderships.leads(CONTROL_GROUP)) {
            self.transfers.purge(topology, now_ms);
        }
        self.groups.tick_leaders(&self.cluster, &self.subscriptions, &mut self.outbox)
    }

    fn tick_recovery(&mut self) {
        let Some(survivor) = &mut self.survivor else { return };
        let now_ms = self.cluster.now_ms();
        survivor.send_inventory(&mut self.cluster.peers, |to, inventory| {
            self.outputs.push(Output::urgent(to, Payload::Inventory(Box::new(inventory.clone()))));
        });
        if survivor.is_in_grace_period(now_ms) {
            self.router.renew_patience(now_ms);
        } else if let Some(topology) =
            survivor.decide(&self.cluster.peers, self.config.versions, &mut self.groups.replicas)
        {
            self.adopt(topology);
        }
    }

    /// Does what had to wait until a vote or a new topology was on disk.
    fn follow_stored_membership(&mut self) -> Result<(), Fault> {
        if self.groups.replicas.is_node_state_synced() && self.cluster.membership.synced(&mut self.outbox) {
            self.groups.reconcile(&self.cluster, &mut self.outbox)?;
            self.groups.tick_leaders(&self.cluster, &self.subscriptions, &mut self.outbox)?;
        }
        Ok(())
    }

    /// Lets connections, volumes' I/O and operators' requests take their answers and go on.
    fn run_clients(&mut self) -> Result<(), Fault> {
        self.deliver_completions();
        let Self { cluster, subscriptions, outbox, .. } = self;
        let HostedGroups { replicas, local_reads: reads, .. } = &mut self.groups;
        let (topology, peers, now_ms) = (cluster.topology(), &cluster.peers, cluster.now_ms());
        let (steady_ms, wall_us) = (cluster.clock.steady_ms, cluster.timekeeper.wall_us());
        let context = FrontendContext {
            config: &self.frontend_config,
            topology,
            peers,
            committed: &self.router.committed,
            subscriptions,
            patience_ms: cluster.timeouts.leaderless_ms,
            now_ms,
            steady_ms,
            wall_us,
            is_time_unsure: cluster.timekeeper.is_checking(),
            stopping: self.condition.stopping,
            is_crowded: self.router.is_crowded(now_ms),
        };
        let mut reader = LocalReader { reads, replicas, topology, subscriptions, steady_ms, wall_us };
        self.sessions.run(&context, &mut reader, outbox);
        reads.check()?;
        topology.inspect(|topology| self.transfers.run(topology, outbox, now_ms));
        self.admin.run(&mut AdminContext { topology, peers, outbox, rng: &mut replicas.host.rng, now_ms });
        Ok(())
    }

    /// Takes each result that the router has to whoever asked for it.
    fn deliver_completions(&mut self) {
        let (now_ms, patience_ms) = (self.cluster.now_ms(), self.cluster.timeouts.leaderless_ms);
        for (requester, completion) in self.router.completed.drain(..) {
            match requester {
                Requester::Client(client) => {
                    // What a command has published is due even if its client is gone.
                    if let Some(replies) = completion.result.as_ref().ok().and_then(Outcome::replies) {
                        for message in &replies.messages {
                            self.subscriptions.borrow_mut().publish(message.clone());
                        }
                    }
                    self.sessions.complete(client, completion);
                }
                Requester::Admin(id) => self.admin.complete(id, completion),
                Requester::Blocks(piece) => self.transfers.complete(piece, completion, now_ms, patience_ms),
                Requester::Export(group, attempt) => self
                    .groups
                    .leaderships
                    .with(group, |leading| leading.export_answered(attempt, completion, now_ms)),
            }
        }
    }

    fn fill_router(&mut self) {
        self.outbox.to_router.drain(..).for_each(|request| self.router.take(request, self.cluster.now_ms()));
    }

    fn send_batches(&mut self) {
        self.fill_router();
        let (window_bytes, now_ms) = (self.sessions.window_bytes(), self.cluster.now_ms());
        self.router.flush(&self.cluster.peers, &self.groups.replicas, &mut self.outbox, window_bytes, now_ms);
    }

    fn advance_groups(&mut self, is_tick: bool) -> Result<(), Fault> {
        let advanced = self.groups.advance(&mut self.outbox)?;
        if let Some(topology) = advanced.topology {
            self.adopt(topology);
        }
        if advanced.is_any {
            let replicas = &self.groups.replicas;
            self.sessions
                .replicas_advanced(|| replicas.iter().map(|(_, replica)| replica.applied_index().0).sum());
        }
        if advanced.has_leadership_changed || is_tick {
            self.publish_heartbeat();
        }
        Ok(())
    }

    /// Lets this node and its peers know at once of replicas that were found damaged, or were rebuilt.
    fn follow_damage(&mut self) {
        if !self.groups.damaged().eq(self.heartbeat.get().damaged_groups.iter().copied()) {
            self.groups.stop_serving_damaged(&mut self.outbox);
            self.publish_heartbeat();
        }
    }
}
