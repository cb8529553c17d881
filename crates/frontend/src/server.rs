//! What a session and its commands can use of the node.

use std::collections::BTreeMap;

use bytes::Bytes;
use commands::acl::Users;
use commands::rows::KeyId;
use commands::{
    Buffers, Classes, Connection, Event, Interruption, ReadSurroundings, Server, SlotMap, Slowlog,
    Surroundings, TopicKind,
};
use protocol::{
    ClientAction, ClientContext, ClientId, DatabaseCounts, GroupPlan, LocalReplicas, NodeMessage, Outbox,
    Wait, WorkerId, users_of,
};
use ring::GroupId;

use crate::budget::Budget;
use crate::context::FrontendContext;
use crate::listeners::Listeners;
use crate::shared::SharedFrontend;
use crate::slot_map::{redis_id, slot_map, split_address};
use crate::stats::Stats;

/// What commands such as `CLIENT LIST` see of the sessions that are not running.
pub(crate) trait OtherSessions {
    fn connections(&self) -> Vec<&Connection>;
    fn buffers(&self, id: ClientId) -> Option<Buffers>;
}

/// It is made anew for each run of a session.
pub(crate) struct NodeServer<'a> {
    pub context: &'a FrontendContext<'a>,
    pub others: &'a dyn OtherSessions,
    pub stats: &'a mut Stats,
    pub shared: &'a SharedFrontend,
    pub worker: WorkerId,
    pub replicas: &'a mut dyn LocalReplicas,
    pub rng: &'a mut fastrand::Rng,
    pub outbox: &'a mut Outbox,
    pub listeners: &'a mut Listeners,
    pub interrupted: &'a mut Vec<(ClientId, Interruption)>,
    pub budget: &'a mut Budget,
    pub database_counts: Option<DatabaseCounts>,
    /// Of the running session, which is not among the others.
    pub own_buffers: Buffers,
    /// What the session's run has cost so far, in bytes of replies or their like.
    pub work_bytes: usize,
    /// The revision of the node's topics that has the last command's changes to them, if it made any.
    pub topics_revision: Option<u64>,
}

impl NodeServer<'_> {
    pub fn send(&mut self, client: ClientId, replies: Bytes) {
        self.budget.note_reply(client, replies.len());
        self.outbox.to_clients.push((client, ClientAction::Reply(replies)));
    }

    /// Tells leaders to drop watches. The message is lost only with the link or the term, which drops them too.
    pub fn unwatch(&mut self, client_context: ClientContext, keys: impl Iterator<Item = KeyId>) {
        let caller = client_context.caller(self.outbox.me);
        self.tell_owners(keys.map(|key| (key, key)), |group, keys| NodeMessage::Unwatch(group, caller, keys));
    }

    pub fn unwait(&mut self, waits: &[Wait]) {
        self.tell_owners(waits.iter().map(|&wait| (wait.key, wait)), NodeMessage::Unwait);
    }

    /// How many voters the group has at least. It may be on its way to more.
    fn min_voters(&self, group: GroupId, plan: &GroupPlan) -> usize {
        let planned = plan.goal.voters.len();
        if plan.settled || plan.goal.voters == plan.founders {
            return planned;
        }
        self.replicas.voter_count(group).map_or(1, |voters| voters.min(planned))
    }

    fn tell_owners<T>(
        &mut self,
        items: impl Iterator<Item = (KeyId, T)>,
        message: impl Fn(GroupId, Vec<T>) -> NodeMessage,
    ) {
        let Some(topology) = self.context.topology else { return };
        let mut by_group: BTreeMap<GroupId, Vec<T>> = BTreeMap::new();
        for (key, item) in items {
            by_group.entry(topology.ring.owner(key.point())).or_default().push(item);
        }
        for (group, items) in by_group {
            if let Some(leader) = self.context.peers.leader(group) {
                self.outbox.send(leader.node, message(group, items));
            }
        }
    }
}

impl ReadSurroundings for NodeServer<'_> {
    fn clock_us(&mut self) -> u64 {
        self.context.wall_us
    }

    fn listeners(&self, kind: TopicKind, name: &[u8]) -> usize {
        self.context.subscriptions.lock().listeners(kind, name)
    }

    fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize {
        self.context.subscriptions.lock().receivers(kind, channel)
    }
}

impl Surroundings for NodeServer<'_> {
    fn emit(&mut self, event: Event) {
        self.context.subscriptions.lock().distribute(event);
    }
}

impl Server for NodeServer<'_> {
    fn now_us(&self) -> u64 {
        self.context.wall_us
    }

    fn random(&mut self) -> u64 {
        self.rng.u64(..)
    }

    fn other_connections(&self) -> Vec<&Connection> {
        self.others.connections()
    }

    fn buffers(&self, id: u64) -> Buffers {
        let mut buffers = self.others.buffers(id).unwrap_or(self.own_buffers);
        let unsent_bytes = self.budget.unsent_bytes(id);
        buffers.output_bytes += unsent_bytes;
        buffers.total_bytes += unsent_bytes;
        buffers
    }

    fn interrupt(&mut self, id: u64, interruption: Interruption) {
        self.interrupted.push((id, interruption));
    }

    fn knows_connection(&self, public_id: u64) -> bool {
        let id = Connection::public_id_of(protocol::node_tag(self.outbox.me), public_id);
        let node = self.context.subscriptions.lock().node_of(public_id);
        node.is_some_and(|node| node != self.outbox.me || self.shared.clients.lock().contains(&id))
    }

    fn listen(&mut self, id: u64, kind: TopicKind, name: Bytes, listens: bool) {
        if self.listeners.set(id, kind, &name, listens) {
            self.topics_revision =
                Some(self.context.subscriptions.lock().listen(self.worker.index, kind, name, listens));
        }
    }

    fn topics(&self, kind: TopicKind) -> Vec<Bytes> {
        self.context.subscriptions.lock().names(kind)
    }

    fn info(&self) -> Vec<(&'static str, &'static str, String)> {
        let FrontendContext { config, topology, peers, steady_ms, .. } = self.context;
        let uptime_ms = self.stats.started_ms.map_or(0, |started_ms| steady_ms.saturating_sub(started_ms));
        let groups = || topology.iter().flat_map(|topology| topology.data_groups().map(|(group, _)| group));
        let leads = |group: &_| peers.leader(*group).is_some_and(|leader| leader.node == config.member.id);
        let stale_ms = self.replicas.worst_staleness_ms();
        let nodes = || topology.iter().flat_map(|topology| topology.nodes.keys());
        let mut stats = *self.stats;
        stats.traffic.buffered_bytes = self.budget.total_bytes() as u64;
        let others = self.shared.stats().enumerate().filter(|&(worker, _)| worker != self.worker.index);
        others.for_each(|(_, other)| stats.add(&other));
        let mut fields = vec![
            ("server", "node_name", config.member.name.clone()),
            ("server", "node_role", config.member.role.name().into()),
            ("server", "node_site", config.member.site.clone()),
            ("server", "workers", self.worker.count.to_string()),
            ("server", "run_id", redis_id(config.member.id)),
            ("server", "tcp_port", split_address(&config.member.addresses.client).1.to_string()),
            ("server", "uptime_in_seconds", (uptime_ms / 1000).to_string()),
            ("server", "uptime_in_days", (uptime_ms / 86_400_000).to_string()),
            ("clients", "connected_clients", stats.traffic.connections.to_string()),
            ("clients", "blocked_clients", stats.blocked_clients.to_string()),
            ("clients", "maxclients", config.max_clients.to_string()),
            ("memory", "mem_clients_normal", stats.traffic.buffered_bytes.to_string()),
            ("stats", "evicted_clients", stats.traffic.evicted_clients.to_string()),
            ("stats", "total_connections_received", stats.connections.to_string()),
            ("stats", "total_commands_processed", stats.commands.to_string()),
            ("stats", "instantaneous_ops_per_sec", stats.command_rate.per_second.to_string()),
            ("stats", "total_net_input_bytes", stats.received_bytes.to_string()),
            ("replication", "nodes", nodes().count().to_string()),
            ("replication", "nodes_up", nodes().filter(|&&node| peers.is_alive(node)).count().to_string()),
            ("replication", "stale_ms", stale_ms.map_or("unknown".into(), |stale_ms| stale_ms.to_string())),
            ("replication", "groups", groups().count().to_string()),
            ("replication", "groups_led", groups().filter(leads).count().to_string()),
        ];
        fields.extend((config.process_info)());
        fields
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let notified = self.context.topology.map(|topology| topology.notified).unwrap_or_default();
        self.context
            .config
            .shown_settings
            .iter()
            .cloned()
            .chain([(Classes::SETTING, notified.to_string())])
            .collect()
    }

    fn synced_replicas(&self) -> usize {
        let plans = self.context.topology.iter().flat_map(|topology| topology.data_groups());
        plans.map(|(group, plan)| self.min_voters(group, plan) / 2).min().unwrap_or(0)
    }

    fn database_counts(&self) -> Option<DatabaseCounts> {
        self.database_counts
    }

    fn password(&self) -> Option<&str> {
        self.context.config.password.as_deref()
    }

    fn users(&self) -> &Users {
        users_of(self.context.topology)
    }

    fn slowlog(&self) -> &Slowlog {
        &self.shared.slowlog
    }

    fn slot_map(&self) -> SlotMap {
        slot_map(self.context)
    }
}
