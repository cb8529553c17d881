//! The main worker, and what the node has only once: its links, its control plane and its volumes' I/O.

mod inputs;
mod messages;
mod workers;

use std::sync::Arc;

use control::{
    AddressBook, Admin, AdminContext, ClusterView, Membership, OwnHeartbeat, ReadinessCheck, Timeouts,
};
use disaster_recovery::Survivor;
use frontend::{SharedFrontend, Transfers};
use group::DamagedDirectories;
use protocol::{
    CONTROL_GROUP, MAIN_WORKER, MAX_WORKERS, MembershipError, Now, Requester, StoredMembership, WorkerId,
};
use pubsub::SharedSubscriptions;
use replication::{Fault, Inconsistency, Recovery, Replicas};
use storage::Stores;
use wal::ReadLog;

use self::workers::Workers;
use crate::assignment::Assignment;
use crate::heartbeat::NodeFacts;
use crate::peer_message::Payload;
use crate::post::{Condition, ForMain};
use crate::worker::Shared;
use crate::{Config, Output, Post, Worker, WorkerSeed};

/// What the main event loop runs. The driver gives the inputs of that loop's clients and log to [`Node::worker`].
///
/// A [`Fault`] from any method means that the node must stop, and send nothing more.
pub struct Node {
    pub worker: Worker,
    workers: Workers,
    facts: NodeFacts,

    addresses: AddressBook,
    heartbeat: OwnHeartbeat,
    is_heartbeat_due: bool,
    readiness: ReadinessCheck,
    admin: Admin,
    /// From a start after `recover` until the survivors have agreed on a topology.
    survivor: Option<Survivor>,
    damaged_directories: DamagedDirectories,
    transfers: Transfers,

    /// What the driver must do, besides what is in the worker's outbox.
    outputs: Vec<Output>,
}

impl Node {
    /// `recovery` must have been fed every batch of the log that `reader` reads.
    ///
    /// Also returns what the other workers start from, in the order of their indexes.
    pub fn new(
        config: Config,
        recovery: Recovery,
        reader: Box<dyn ReadLog>,
        stores: Box<dyn Stores>,
        now: Now,
    ) -> Result<(Self, Vec<WorkerSeed>), Fault> {
        assert!((1..=MAX_WORKERS).contains(&config.workers), "{} workers", config.workers);
        let (me, id) = (config.member.id, WorkerId { index: MAIN_WORKER, count: config.workers });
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
        let recoveries: Vec<_> = id.others().map(|index| (index, recovery.share())).collect();
        let mut replicas = Replicas::new(config.replication.clone(), recovery, reader, stores, config.seed)?;
        let survivor = Survivor::resume(&stored, me, &mut replicas)?;
        let membership =
            Membership::new(me, config.versions, stored, survivor.as_ref().map(Survivor::interim_topology));
        let timeouts = Timeouts::new(config.replication.election_timeout_ms, config.replace_after_ms);
        let cluster = ClusterView::new(
            config.member.clone(),
            membership,
            timeouts,
            config.heartbeat_interval_ms(),
            now,
        );
        let mut assignment = Assignment::new(id.count);
        cluster.topology().inspect(|topology| assignment.extend(topology, me));
        let shared = Shared {
            frontend: Arc::new(SharedFrontend::new(config.client_memory_bytes, id.count)),
            subscriptions: SharedSubscriptions::new(me, id.count, config.replication.buffer_bytes),
            freshness: Arc::default(),
        };
        let worker = Worker::new(config, id, shared, cluster, Arc::new(assignment), replicas);
        let mut node = Self {
            workers: Workers::new(&worker),
            facts: NodeFacts::default(),
            addresses: AddressBook::default(),
            heartbeat: OwnHeartbeat::new(worker.config.incarnation),
            is_heartbeat_due: false,
            readiness: ReadinessCheck::default(),
            admin: Admin::default(),
            survivor,
            damaged_directories: DamagedDirectories::default(),
            transfers: Transfers::default(),
            outputs: Vec::new(),
            worker,
        };
        // The record may be from an older build, which could not make the promise that an upgrade waits for.
        if node.worker.cluster.topology().is_some_and(|topology| topology.upgrade.is_some()) {
            node.store_membership();
        }
        node.announce_topology();
        node.reconcile()?;
        node.publish_heartbeat();
        let (directory, main) = (node.workers.directory(&node.worker), &mut node.worker);
        let seed_of = |(index, recovery)| WorkerSeed {
            config: Config { seed: main.groups.replicas.host.rng.u64(..), ..main.config.clone() },
            id: WorkerId { index, ..id },
            shared: Shared {
                subscriptions: main.shared.subscriptions.for_worker(index),
                ..main.shared.clone()
            },
            recovery,
            directory: directory.clone(),
        };
        let seeds = recoveries.into_iter().map(seed_of).collect();
        Ok((node, seeds))
    }

    /// See [`Worker::turn`].
    pub fn turn(&mut self, now: Now, out: &mut Vec<Output>) -> Result<(), Fault> {
        self.worker.cluster.advance_time(now, &mut self.worker.outbox);
        let is_tick = self.worker.begin_turn();
        if is_tick {
            self.tick();
        }
        self.follow_stored_membership()?;
        self.run_requests();

        let advanced = self.worker.work(is_tick)?;

        if let Some(topology) = advanced.topology {
            self.adopt(topology);
        }
        if !self.worker.for_main.is_empty() {
            self.run_requests();
        }
        if advanced.has_leadership_changed
            | self.worker.follow_damage()
            | std::mem::take(&mut self.is_heartbeat_due)
        {
            self.publish_heartbeat();
        }
        if is_tick {
            self.outputs.extend(self.workers.take_release(&mut self.worker).map(Output::ReleaseLog));
        }
        self.readiness.update(&self.worker.cluster, self.worker.condition.stopping);
        self.worker.shared.subscriptions.send_batches(&mut self.worker.outbox);
        self.workers.tell(&mut self.worker);
        out.append(&mut self.outputs);
        self.worker.end_turn(out);
        Ok(())
    }

    /// See [`Worker::next_turn_ms`].
    pub fn next_turn_ms(&self) -> u64 {
        let transfers_ms =
            self.transfers.next_due_ms().map(|due_ms| self.worker.cluster.clock.to_steady(due_ms));
        transfers_ms.into_iter().fold(self.worker.next_turn_ms(), u64::min)
    }

    pub fn receive_post(&mut self, post: Post) -> Result<(), Fault> {
        self.worker.receive_post(post)?;
        self.take_from_workers();
        Ok(())
    }

    /// The work that is done once in a heartbeat interval.
    fn tick(&mut self) {
        self.detect_failures();
        self.tick_recovery();
        let Worker { cluster, groups, .. } = &self.worker;
        self.damaged_directories.tick(cluster);
        if let Some(topology) = cluster.topology().filter(|_| groups.leaderships.leads(CONTROL_GROUP)) {
            self.transfers.purge(topology, cluster.now_ms());
        }
        self.is_heartbeat_due |= self.workers.ask_for_reports();
    }

    fn tick_recovery(&mut self) {
        let now_ms = self.worker.cluster.now_ms();
        let awaits_survivors =
            self.survivor.as_ref().is_some_and(|survivor| survivor.is_in_grace_period(now_ms));
        self.worker.set_condition(Condition { awaits_survivors, ..self.worker.condition });
        let (Some(survivor), Worker { cluster, config, groups, .. }) = (&mut self.survivor, &mut self.worker)
        else {
            return;
        };
        survivor.send_inventory(&mut cluster.peers, |to, inventory| {
            self.outputs.push(Output::urgent(to, Payload::Inventory(Box::new(inventory.clone()))));
        });
        if !awaits_survivors
            && let Some(topology) = survivor.decide(&cluster.peers, config.versions, &mut groups.replicas)
        {
            self.adopt(topology);
        }
    }

    /// Does what had to wait until a vote or a new topology was on disk.
    fn follow_stored_membership(&mut self) -> Result<(), Fault> {
        let Worker { cluster, groups, outbox, .. } = &mut self.worker;
        if groups.replicas.is_node_state_synced() && cluster.membership.synced(outbox) {
            self.reconcile()?;
            // Before a later topology can take the place of the one that is on disk.
            self.workers.tell(&mut self.worker);
        }
        Ok(())
    }

    fn reconcile(&mut self) -> Result<(), Fault> {
        self.workers.ask_to_reconcile();
        self.worker.reconcile()
    }

    /// Lets volumes' I/O and operators' requests take their answers and go on.
    fn run_requests(&mut self) {
        self.take_from_workers();
        let Worker { cluster, outbox, groups, .. } = &mut self.worker;
        let (topology, peers, now_ms) = (cluster.topology(), &cluster.peers, cluster.now_ms());
        topology.inspect(|topology| self.transfers.run(topology, outbox, now_ms));
        self.admin.run(&mut AdminContext {
            topology,
            peers,
            outbox,
            rng: &mut groups.replicas.host.rng,
            now_ms,
        });
    }

    fn take_from_workers(&mut self) {
        if self.worker.for_main.is_empty() {
            return;
        }
        for item in std::mem::take(&mut self.worker.for_main) {
            let cluster = &self.worker.cluster;
            match item {
                ForMain::Report { worker, report, is_periodic } => {
                    self.is_heartbeat_due |= self.workers.take_report(worker, *report, is_periodic)
                }
                ForMain::Send { to, link, message, urgent } if cluster.peers.link_to(to) == Some(link) => {
                    self.outputs.push(Output::Send { to, message, urgent })
                }
                ForMain::Send { .. } => {}
                ForMain::Message(from, message) => self.dispatch(from, message),
                ForMain::Completion(Requester::Admin(id), completion) => self.admin.complete(id, completion),
                ForMain::Completion(Requester::Blocks(piece), completion) => self.transfers.complete(
                    piece,
                    completion,
                    cluster.now_ms(),
                    cluster.timeouts.leaderless_ms,
                ),
                ForMain::Completion(other, _) => unreachable!("{other:?} belongs to a worker"),
            }
        }
    }
}
