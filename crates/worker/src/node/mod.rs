//! The node: its inputs, and the order in which one turn works through them.

mod clock;
mod damage;
mod dispatch;
mod heartbeat;
mod leaderships;
mod membership;
mod observing;
mod readiness;
mod rescue;
mod room;
mod volumes;

use std::collections::BTreeMap;

use commands::Connection;
use commands::acl::Users;
use control::{Admin, AdminContext, Leader, Peers, Timekeeper, Timeouts};
use frontend::{FrontendContext, Sessions, Transfers};
use group::{Leading, LocalReader, LocalReads, Router, WalkJob};
use protocol::{
    CONTROL_GROUP, ChecksumReport, ClientId, Heartbeat, Member, NodeId, NodeMessage, Now, Outbox, Outcome,
    PubSubItem, Request, RequestId, Requester, node_tag, users_of,
};
use pubsub::{SharedSubscriptions, Subscriptions};
use replication::{Checksum, Envelope, Fault, Recovery, Replicas};
use ring::GroupId;
use storage::Stores;
use wal::{Position, ReadLog};

use self::clock::Clock;
use self::damage::Damage;
use self::membership::Membership;
use self::readiness::Judgement;
use crate::job::Finished;
use crate::peer_message::Payload;
use crate::{Config, Done, Output, PeerMessage};

/// One node, without I/O. Inputs only record; [`Node::turn`] does the work.
///
/// A [`Fault`] from any method means that the node must stop, and send nothing more.
pub struct Node {
    config: Config,
    frontend_config: frontend::Config,
    timeouts: Timeouts,
    clock: Clock,
    timekeeper: Timekeeper,
    next_tick_ms: u64,
    outbox: Outbox,
    /// What the driver must do, besides what is in the outbox.
    outputs: Vec<Output>,
    walks: Vec<WalkJob>,
    peers: Peers,
    /// What this node last told its peers.
    heartbeat: Heartbeat,
    disk_full: bool,
    damage: Damage,
    has_reserve: bool,
    stopping: bool,
    judgement: Judgement,
    membership: Membership,
    replicas: Replicas,
    local_reads: LocalReads,
    subscriptions: SharedSubscriptions,
    /// The last move and the leaders, as the sessions last heard of them.
    known_leaders: (u64, Vec<Option<Leader>>),
    leading: BTreeMap<GroupId, Leading>,
    /// When a client's command was last evaluated here.
    busy_ms: u64,
    router: Router,
    sessions: Sessions,
    admin: Admin,
    transfers: Transfers,
    /// How many NVMe controllers each volume has here.
    attached: BTreeMap<volume::VolumeId, u32>,
    /// Whether the last turn left work for the next.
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
        let timeouts = Timeouts::new(config.replication.election_timeout_ms, config.replace_after_ms);
        let mut replicas = Replicas::new(config.replication.clone(), recovery, reader, stores, config.seed)?;
        let rng = replicas.host.rng.fork();
        let mut node = Self {
            frontend_config: config.for_frontend(),
            timeouts,
            clock: Clock::new(now, 2 * config.heartbeat_interval_ms()),
            timekeeper: Timekeeper::new(config.member.name.clone(), config.heartbeat_interval_ms(), now),
            next_tick_ms: 0,
            outbox: Outbox::new(config.member.id),
            outputs: Vec::new(),
            walks: Vec::new(),
            peers: Peers::new(config.member.clone()),
            heartbeat: Heartbeat { revision: (config.incarnation, 0), ..Heartbeat::default() },
            disk_full: false,
            damage: Damage::default(),
            has_reserve: false,
            stopping: false,
            judgement: Judgement::default(),
            membership: Membership::recover(replicas.note())?,
            replicas,
            local_reads: LocalReads::new(config.max_staleness_ms),
            subscriptions: Subscriptions::shared(config.member.id, config.replication.buffer_bytes),
            known_leaders: Default::default(),
            leading: BTreeMap::new(),
            busy_ms: 0,
            router: Router::new(config.incarnation, timeouts.leaderless_ms),
            sessions: Sessions::new(config.client_memory_bytes, rng),
            admin: Admin::default(),
            transfers: Transfers::default(),
            attached: BTreeMap::new(),
            unfinished: true,
            config,
        };
        node.resume_membership()?;
        node.refresh_heartbeat();
        Ok(node)
    }

    /// Does all that can be done now, and appends what the driver must do to `out`.
    ///
    /// Call after any input, and at [`Self::next_turn_ms`].
    pub fn turn(&mut self, now: Now, out: &mut Vec<Output>) -> Result<(), Fault> {
        self.clock.advance(now);
        self.timekeeper.advance(now, self.membership.topology(), &self.peers, &mut self.outbox);
        self.replicas.host.now_ms = self.clock.now_ms;
        self.sessions.begin_turn(self.clock.now_ms);
        self.unfinished = false;
        let ticks = self.clock.now_ms >= self.next_tick_ms;
        if ticks {
            self.tick()?;
        }
        self.follow_note()?;
        self.serve_requests()?;
        self.dispatch_router_requests();
        let window_bytes = self.sessions.window_bytes();
        self.router.flush(&self.peers, &self.replicas, &mut self.outbox, window_bytes, self.clock.now_ms);
        self.dispatch_own_messages();
        self.serve_groups()?;
        self.advance_groups(ticks)?;
        self.dispatch_own_messages();
        if !self.router.completed.is_empty() || self.subscriptions.borrow().inbox.can_deliver() {
            self.serve_requests()?;
        }
        self.follow_damage();
        self.judge_readiness();
        self.subscriptions.borrow_mut().send_batches(&mut self.outbox);
        self.dispatch_router_requests();
        self.collect_output(out);
        Ok(())
    }

    /// The steady time at which a turn is due without input. It may have passed.
    pub fn next_turn_ms(&self) -> u64 {
        let at_once = (self.unfinished
            || !self.outbox.to_self.is_empty()
            || self.router.has_unsent()
            || !self.router.completed.is_empty()
            || self.subscriptions.borrow().has_work())
        .then_some(0);
        let led = self
            .leading
            .iter()
            .filter(|_| !self.timekeeper.is_checking())
            .filter_map(|(&group, leading)| leading.next_due_ms(self.replicas.get(group)?));
        let others =
            [at_once, self.sessions.next_due_ms(), self.transfers.next_due_ms(), self.replicas.next_due_ms()];
        self.clock.to_steady(led.chain(others.into_iter().flatten()).fold(self.next_tick_ms, u64::min))
    }

    /// A data link is an ordered, reliable stream. Any loss must show as down, then up, on both sides.
    pub fn link_up(&mut self, peer: Member) {
        let node = peer.id;
        self.link_down(node);
        self.peers.link_up(peer, self.clock.now_ms);
        self.subscriptions.borrow_mut().link_up(node);
        self.timekeeper.link_up(node);
        self.judge_peers();
        self.outbox.send(node, NodeMessage::Heartbeat(self.heartbeat.clone().into()));
        self.outbox.send(node, NodeMessage::Addresses(self.known_addresses()));
        self.replicas.link_changed(node, true);
    }

    pub fn link_down(&mut self, peer: NodeId) {
        if self.peers.link_down(peer, self.clock.now_ms) {
            self.judge_peers();
            self.replicas.link_changed(peer, false);
            self.membership.gathering.iter_mut().for_each(|gathering| gathering.link_down(peer));
            self.subscriptions.borrow_mut().link_down(peer);
            self.timekeeper.link_down(peer);
            self.leading.values_mut().for_each(|leading| leading.link_lost(peer));
        }
    }

    pub fn receive(&mut self, from: NodeId, message: PeerMessage) -> Result<(), Fault> {
        if self.peers.is_linked(from) { self.dispatch_payload(from, message.0) } else { Ok(()) }
    }

    /// It is enough to hand heartbeats in before the next turn: they need not wake the loop.
    pub fn receive_heartbeat(&mut self, from: NodeId, heartbeat: &[u8]) {
        if let Ok(heartbeat) = postcard::from_bytes(heartbeat) {
            self.hear(from, heartbeat);
        }
    }

    pub fn client_opened(&mut self, client: ClientId, addr: String, local_addr: String) {
        let mut connection = Connection::new(client, addr, local_addr, self.timekeeper.wall_us() / 1000);
        (connection.local_reads, connection.starts_local) =
            (self.config.local_reads, self.config.local_reads);
        connection.node_tag = node_tag(self.outbox.me);
        self.sessions.open(connection);
    }

    /// For a connection that lasts one request. Local reads would not show it what the one before wrote.
    pub fn client_reads_linearizably(&mut self, client: ClientId) {
        self.sessions.read_linearizably(client);
    }

    /// The most that may be read from the client at once.
    pub fn client_room_bytes(&self, client: ClientId) -> usize {
        self.sessions.room_bytes(client)
    }

    /// After `false`, stop reading from this client until [`ClientAction::Resume`](protocol::ClientAction::Resume).
    pub fn client_received(&mut self, client: ClientId, bytes: &[u8]) -> bool {
        self.sessions.receive(client, bytes)
    }

    /// The client will send no more. What it sent is still answered, and then it is closed.
    pub fn client_input_ended(&mut self, client: ClientId) {
        self.sessions.end_input(client);
    }

    /// The client's input will end, though some of it may be unread. Nothing more is popped for it.
    pub fn client_hung_up(&mut self, client: ClientId) {
        self.sessions.hang_up(client);
    }

    /// How much memory the replies take that wait for the client, and how much it has read since the last call.
    /// While it is behind, none of its commands starts.
    ///
    /// Call before the next turn whenever the first changes, also after the node has closed the client.
    pub fn client_is_behind(&mut self, client: ClientId, unsent_bytes: usize, written_bytes: usize) {
        self.sessions.set_unsent(client, unsent_bytes, written_bytes);
    }

    /// Also after the node has closed the client, if the client was behind.
    pub fn client_closed(&mut self, client: ClientId) {
        self.sessions.close(client);
    }

    pub fn log_synced(&mut self, position: Position) {
        self.replicas.log_synced(position);
    }

    pub fn job_done(&mut self, done: Done) -> Result<(), Fault> {
        match done.0 {
            Finished::Replication(done) => self.replicas.job_done(done),
            Finished::Walk(walk) => {
                walk.and_then(|walk| self.finish_walk(walk)).or_else(|fault| self.replicas.contain(fault))
            }
        }
    }

    /// While the disk is full, groups are led elsewhere, and those without a majority that has room
    /// refuse writes.
    pub fn set_disk_full(&mut self, full: bool) {
        if std::mem::replace(&mut self.disk_full, full) != full {
            match full {
                true => tracing::error!("the disk is full; this node takes no writes until there is room"),
                false => tracing::info!("the disk has room again"),
            }
            self.replicas.set_disk_full(full);
            self.refresh_heartbeat();
        }
    }

    /// While a write to the log hangs, this node leads no group that another could.
    pub fn set_log_stuck(&mut self, stuck: bool) {
        if std::mem::replace(&mut self.replicas.host.is_log_stuck, stuck) != stuck {
            match stuck {
                true => tracing::error!("a write to the log hangs; this node passes for dead until it ends"),
                false => tracing::info!("the log is written again"),
            }
        }
    }

    /// Says whether a full disk can still log deletions, and the stores can apply them.
    pub fn set_reserve(&mut self, has_reserve: bool) {
        if std::mem::replace(&mut self.has_reserve, has_reserve) != has_reserve {
            self.refresh_heartbeat();
        }
    }

    pub fn request(&mut self, id: RequestId, request: Request) {
        self.admin.request(id, request);
    }

    /// Hands leadership over, and starts no further command of a client.
    pub fn begin_stop(&mut self) {
        self.stopping = true;
        self.next_tick_ms = 0;
        self.refresh_heartbeat();
    }

    /// After [`Self::begin_stop`]: nothing is left to answer, or to hand to a node that could take it.
    pub fn can_stop(&self) -> bool {
        let has_heir = |replica: &replication::Replica| {
            let others = |id: protocol::ReplicaId| id != replica.id() && self.peers.is_fit(id.node());
            replica.members().has_quorum(others)
        };
        let led_elsewhere =
            |group| self.peers.leader(group).is_some_and(|leader| leader.node != self.outbox.me);
        self.router.is_idle()
            && self.replicas.iter().all(|(group, replica)| led_elsewhere(group) || !has_heir(replica))
    }

    /// Call before each turn. Until the node is in a cluster, it asks which `--join` addresses have no link.
    pub fn note_unlinked_seeds(&mut self, seeds: impl FnOnce() -> Vec<String>) {
        if self.membership.topology().is_none() {
            self.peers.unlinked_seeds = seeds();
        }
    }

    /// 0 while the node is in no cluster.
    pub fn topology_version(&self) -> u64 {
        self.membership.topology().map_or(0, |topology| topology.version)
    }

    pub fn users(&self) -> &Users {
        users_of(self.membership.topology())
    }

    fn tick(&mut self) -> Result<(), Fault> {
        self.next_tick_ms = self.clock.now_ms + self.config.heartbeat_interval_ms();
        self.judge_peers();
        self.outputs.extend(self.replicas.tick()?.map(Output::ReleaseLog));
        self.tend_rescue();
        self.make_room_for_snapshots()?;
        self.tend_damage()?;
        self.mark_freshness(self.outbox.me);
        self.choose_sources();
        self.review_subscribers();
        self.sessions.wake_lagging();
        self.follow_leaders();
        self.sessions.sample_rate(self.clock.steady_ms);
        let topology = self.membership.topology();
        self.router.expire(self.clock.now_ms, |group| topology.is_some_and(|known| known.has_erased(group)));
        if let Some(topology) = topology.filter(|_| self.leading.contains_key(&CONTROL_GROUP)) {
            self.transfers.purge(topology, self.clock.now_ms);
        }
        self.tick_groups()
    }

    fn judge_peers(&mut self) {
        self.replicas.host.alive =
            self.peers.judge(self.clock.now_ms, self.config.replication.election_timeout_ms);
        self.replicas.host.damaged = self.peers.damaged_replicas().collect();
        self.replicas.host.without_room = self.peers.replicas_without_room().collect();
        self.subscriptions.borrow_mut().set_alive(&self.replicas.host.alive);
    }

    /// A new leader knows no waiter, and the old one may have taken invalidations with it.
    fn follow_leaders(&mut self) {
        let Some(topology) = self.membership.topology() else { return };
        let leaders = topology.data_groups().map(|(group, _)| self.peers.leader(group));
        let known_leaders = (topology.last_move, leaders.collect());
        if std::mem::replace(&mut self.known_leaders, known_leaders) != self.known_leaders {
            self.sessions.rouse_all();
            self.subscriptions.borrow_mut().inbox.push(PubSubItem::AllChanged);
        }
    }

    /// Hands out what the router has completed, and lets clients and operators go on.
    fn serve_requests(&mut self) -> Result<(), Fault> {
        let Clock { now_ms, steady_ms, .. } = self.clock;
        let wall_us = self.timekeeper.wall_us();
        let patience_ms = self.timeouts.leaderless_ms;
        for (requester, completion) in self.router.completed.drain(..) {
            match requester {
                Requester::Client(client) => {
                    // Here, because they are due even if the client is gone.
                    if let Ok(Outcome::Replies { messages, .. }) = &completion.result {
                        messages
                            .iter()
                            .for_each(|message| self.subscriptions.borrow_mut().publish(message.clone()));
                    }
                    self.sessions.complete(client, completion);
                }
                Requester::Admin(id) => self.admin.complete(id, completion.group, completion.result),
                Requester::Blocks(piece) => {
                    self.transfers.complete(piece, completion.result, now_ms, patience_ms)
                }
                Requester::Export(group, attempt) => {
                    self.leading
                        .entry(group)
                        .and_modify(|leading| leading.export_answered(attempt, completion.result, now_ms));
                }
            }
        }
        let Self {
            frontend_config: config, peers, subscriptions, local_reads: reads, replicas, outbox, ..
        } = self;
        let (topology, stopping) = (self.membership.topology(), self.stopping);
        let context = FrontendContext {
            config,
            topology,
            peers,
            subscriptions,
            patience_ms,
            now_ms,
            steady_ms,
            wall_us,
            is_time_unsure: self.timekeeper.is_checking(),
            stopping,
        };
        self.sessions.run(
            &context,
            &mut LocalReader { reads, replicas, topology, subscriptions, steady_ms, wall_us },
            outbox,
        );
        reads.check()?;
        topology.inspect(|topology| self.transfers.run(topology, outbox, now_ms));
        self.admin.run(&mut AdminContext { topology, peers, outbox, rng: &mut replicas.host.rng, now_ms });
        Ok(())
    }

    fn collect_output(&mut self, out: &mut Vec<Output>) {
        let (host, outbox) = (&mut self.replicas.host, &mut self.outbox);
        for Checksum { request, index, rows, sum } in host.checksums.drain(..) {
            let report = ChecksumReport { request, index, rows, sum };
            if let Some(requester) = control::requester(&report) {
                outbox.send(requester, NodeMessage::Checksum(report));
            }
        }
        out.append(&mut self.outputs);
        out.extend(outbox.to_peers.drain(..).map(|(to, message)| Output::urgent(to, Payload::Node(message))));
        out.extend(outbox.to_clients.drain(..).map(|(client, action)| Output::Client(client, action)));
        out.extend(outbox.to_operators.drain(..).map(|(request, result)| Output::Answer { request, result }));
        for Envelope { to, message, urgent } in host.outbox.drain(..) {
            let is_far = self.peers.get(to).is_some_and(|peer| peer.member.site != self.config.member.site);
            let payload = if is_far { Payload::packed(message) } else { Payload::Replica(message) };
            out.push(Output::Send { to, message: PeerMessage(payload), urgent });
        }
        out.extend(
            self.walks.drain(..).map(|walk| Output::Job(Box::new(move || Done(Finished::Walk(walk()))))),
        );
        out.extend(
            host.jobs.drain(..).map(|job| Output::Job(Box::new(move || Done(Finished::Replication(job()))))),
        );
        out.extend(self.replicas.take_log_batch().map(Output::WriteLog));
    }
}
