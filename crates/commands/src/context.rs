//! What a connection's own commands run against.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use ids::ProtocolVersion;
use resp::Protocol;

use crate::acl::{User, Users};
use crate::failure::Checked;
use crate::flags::Flags;
use crate::{
    Command, ConnectionCommand, Counts, DATABASES, Interruption, RequestError, SlotMap, Slowlog,
    Surroundings, TopicKind, Tracking,
};

/// Every node keeps every topic.
const MAX_TOPIC_BYTES: usize = 16 << 20;
/// What a topic costs besides its name.
const TOPIC_BYTES: usize = 64;

/// Each with the command that starts it.
const SUBSCRIPTIONS: [(TopicKind, &str); 3] =
    [(TopicKind::Channel, "subscribe"), (TopicKind::Pattern, "psubscribe"), (TopicKind::Shard, "ssubscribe")];

pub struct Context<'a> {
    pub connection: &'a mut Connection,
    pub server: &'a mut dyn Server,
}

impl Context<'_> {
    pub(crate) fn now_ms(&self) -> u64 {
        self.server.now_us() / 1000
    }

    /// Starts or ends the connection's interest in a topic.
    pub(crate) fn listen(&mut self, kind: TopicKind, name: &[u8], listens: bool) {
        let (connection, name) = (&mut *self.connection, Bytes::copy_from_slice(name));
        let topics = &mut connection.topics[kind as usize];
        if listens && topics.insert(name.clone()) {
            connection.topic_bytes += name.len() + TOPIC_BYTES;
        } else if !listens && topics.remove(&name) {
            connection.topic_bytes -= name.len() + TOPIC_BYTES;
        } else {
            return;
        }
        self.server.listen(connection.id, kind, name, listens);
    }

    pub(crate) fn stop_listening_to(&mut self, kind: TopicKind) {
        for name in self.connection.topics(kind).clone() {
            self.listen(kind, &name, false);
        }
    }

    /// Ends all subscriptions and tracking. Call when the client is gone.
    pub fn stop_listening(&mut self) {
        TopicKind::ALL.into_iter().for_each(|kind| self.stop_listening_to(kind));
        self.connection.tracking = None;
    }

    pub(crate) fn check_room_for_topics(&self, names: &[&[u8]]) -> Checked {
        let bytes =
            self.connection.topic_bytes + names.iter().map(|name| name.len() + TOPIC_BYTES).sum::<usize>();
        if bytes > MAX_TOPIC_BYTES {
            return Err(
                format!("ERR a connection may listen to at most {MAX_TOPIC_BYTES} bytes of names").into()
            );
        }
        Ok(())
    }
}

/// One client's state. Texts that the client has not set are empty.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// Unique on its node. Clients see [`Self::public_id`].
    pub id: u64,
    pub node_tag: u32,
    pub addr: String,
    pub local_addr: String,
    pub db: u8,
    pub protocol: Protocol,
    pub name: String,
    pub library_name: String,
    pub library_version: String,
    /// The default user until `AUTH`. Call [`Self::follow_users`] before relying on these two.
    pub user: Arc<User>,
    pub authenticated: bool,
    users_revision: u64,
    /// Decides which commands there are. The node keeps it up to date.
    pub cluster_version: ProtocolVersion,
    /// Whether its user may have lost keys since the node last cleared this.
    pub has_lost_keys: bool,
    /// Send the replies so far, read no more, and close.
    pub closing: bool,
    /// Whether reads are answered from the node's own copy, and whether that is the node's default.
    pub local_reads: bool,
    pub starts_local: bool,
    topics: [BTreeSet<Bytes>; TopicKind::COUNT],
    topic_bytes: usize,
    pub tracking: Option<Tracking>,
    /// Whether it waits in a blocking command.
    pub is_waiting: bool,
    pub no_evict: bool,
    pub no_touch: bool,
    pub created_ms: u64,
    /// The node keeps this and `last_command` up to date.
    pub last_active_ms: u64,
    pub last_command: Option<&'static Command>,
}

impl Connection {
    /// The id of the stand-in for a connection of another node.
    pub const REMOTE: u64 = u64::MAX;
    /// So that a public id is exact as a JavaScript number.
    pub const NODE_TAG_BITS: u32 = 20;
    pub fn new(id: u64, addr: String, local_addr: String, now_ms: u64) -> Self {
        let (created_ms, last_active_ms) = (now_ms, now_ms);
        Self { id, addr, local_addr, created_ms, last_active_ms, ..Self::default() }
    }

    /// Unique in the cluster.
    pub fn public_id(&self) -> u64 {
        Self::public_id_of(self.node_tag, self.id)
    }

    /// Given a public id for `id`, it gives back the id on the node.
    pub fn public_id_of(node_tag: u32, id: u64) -> u64 {
        u64::from(node_tag) << 32 ^ id
    }

    pub fn node_tag_in(public_id: u64) -> u32 {
        (public_id >> 32) as u32
    }

    pub fn topics(&self, kind: TopicKind) -> &BTreeSet<Bytes> {
        &self.topics[kind as usize]
    }

    /// About what its topics take in memory.
    pub fn topic_bytes(&self) -> usize {
        self.topic_bytes
    }

    pub fn is_subscribed(&self) -> bool {
        self.topic_bytes > 0 && SUBSCRIPTIONS.iter().any(|&(kind, _)| !self.topics(kind).is_empty())
    }

    /// RESP2 can't tell messages from replies, so it allows a subscriber few commands.
    pub fn only_listens(&self) -> bool {
        self.protocol == Protocol::Resp2 && self.is_subscribed()
    }

    /// Whether the user could ask again for all that the connection listens to.
    fn may_keep_listening(&self) -> bool {
        let allows = |request: &[&[u8]]| {
            self.authenticated
                && crate::resolve(request).is_ok_and(|command| self.user.check(command, request).is_ok())
        };
        let may_track = |tracking: Tracking| {
            allows(&[b"client", b"tracking", b"on"]) && (tracking.is_by_reads() || self.user.has_all_keys())
        };
        self.tracking.is_none_or(may_track)
            && SUBSCRIPTIONS.iter().all(|&(kind, command)| {
                self.topics(kind).iter().all(|name| allows(&[command.as_bytes(), name]))
            })
    }

    /// Marks the connection as closing if it listens to anything that this user may not hear.
    pub(crate) fn set_user(&mut self, user: Arc<User>) {
        self.has_lost_keys |= !user.has_keys_of(&self.user);
        self.user = user;
        self.closing |= !self.may_keep_listening();
    }

    /// Takes on what has changed about the user, and returns whether anything may have. Marks the connection as
    /// closing if the user is gone. `password` is the node's.
    #[inline]
    pub fn follow_users(&mut self, users: &Users, password: Option<&str>) -> bool {
        let is_outdated = self.users_revision != users.revision();
        if is_outdated {
            self.users_revision = users.revision();
            match users.successor(&self.user) {
                Some(user) => self.set_user(user.clone()),
                None => self.closing = true,
            }
        }
        self.authenticated = self.authenticated || users.guest(password).is_some();
        is_outdated
    }

    /// Whether the request may run.
    #[inline]
    pub fn admit(&self, command: &Command, args: &[&[u8]]) -> Result<(), RequestError> {
        if !self.authenticated && !command.allowed_before_auth() {
            return Err(RequestError::Unauthenticated);
        }
        command.check_version(self.cluster_version)?;
        self.user
            .check(command, args)
            .map_err(|denial| RequestError::Denied(denial.brief(&self.user).into()))?;
        let subscribes = command.has(Flags::PUBSUB) && command.listens();
        let is_always_allowed = matches!(
            command.connection_command,
            Some(ConnectionCommand::Ping | ConnectionCommand::Quit | ConnectionCommand::Reset)
        );
        if self.only_listens() && !subscribes && !is_always_allowed {
            return Err(RequestError::Subscribed(command.name));
        }
        Ok(())
    }
}

/// The node that a client talks to.
pub trait Server: Surroundings {
    /// Unix time.
    fn now_us(&self) -> u64;
    fn random(&mut self) -> u64;
    /// Those of this worker, but for the one whose command is running.
    fn other_connections(&self) -> Vec<&Connection>;
    /// Of any connection of this worker.
    fn buffers(&self, id: u64) -> Buffers;
    /// Acts on one of the other connections.
    fn interrupt(&mut self, id: u64, interruption: Interruption);
    /// Whether there may be a connection with this public id. Of another node, only the node is known.
    fn knows_connection(&self, public_id: u64) -> bool;
    /// Follows a change of [`Connection::topics`].
    fn listen(&mut self, id: u64, kind: TopicKind, name: Bytes, listens: bool);
    /// The topics that any connection of the cluster listens to.
    fn topics(&self, kind: TopicKind) -> Vec<Bytes>;
    /// Section, field and value, for `INFO`. A field replaces a built-in one of the same name.
    fn info(&self) -> Vec<(&'static str, &'static str, String)>;
    /// For `CONFIG GET`. A setting replaces a built-in one of the same name.
    fn settings(&self) -> Vec<(&'static str, String)>;
    /// How many replicas besides the leader hold every acknowledged write.
    fn synced_replicas(&self) -> usize;
    /// `None` unless the groups were just asked.
    fn database_counts(&self) -> Option<[Counts; DATABASES]>;
    /// The default user's.
    fn password(&self) -> Option<&str>;
    fn users(&self) -> &Users;
    fn slowlog(&self) -> &Slowlog;
    fn slot_map(&self) -> SlotMap;
}

/// What the node holds for a connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct Buffers {
    /// Input that is not cut into requests yet, and the room after it.
    pub input_bytes: usize,
    pub free_input_bytes: usize,
    /// Requests that are not answered yet.
    pub request_bytes: usize,
    /// `None` outside `MULTI`.
    pub queued_commands: Option<usize>,
    pub queued_bytes: usize,
    /// Replies and messages that the client has yet to take.
    pub output_bytes: usize,
    /// All of these, with its topics and its watches.
    pub total_bytes: usize,
}
