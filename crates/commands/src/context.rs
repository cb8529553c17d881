//! What a connection's own commands run against.

use std::ops::RangeInclusive;
use std::sync::Arc;

use resp::Protocol;

use crate::acl::{User, Users};
use crate::{Command, Counts, DATABASES, Slowlog};

pub struct Context<'a> {
    pub connection: &'a mut Connection,
    pub server: &'a mut dyn Server,
}

impl Context<'_> {
    pub(crate) fn now_ms(&self) -> u64 {
        self.server.now_us() / 1000
    }
}

/// One client's state. Texts that the client has not set are empty.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub id: u64,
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
    /// Send the replies so far, read no more, and close.
    pub closing: bool,
    /// Whether reads are answered from the node's own copy, and whether that is the node's default.
    pub local_reads: bool,
    pub starts_local: bool,
    pub no_evict: bool,
    pub no_touch: bool,
    pub created_ms: u64,
    /// The node keeps this and `last_command` up to date.
    pub last_active_ms: u64,
    pub last_command: &'static str,
}

impl Connection {
    pub fn new(id: u64, addr: String, local_addr: String, now_ms: u64) -> Self {
        let (created_ms, last_active_ms) = (now_ms, now_ms);
        Self { id, addr, local_addr, created_ms, last_active_ms, last_command: "NULL", ..Self::default() }
    }

    /// Takes on what has changed about the user, and marks the connection as closing if the user is gone.
    #[inline]
    pub fn follow_users(&mut self, server: &(impl Server + ?Sized)) {
        let users = server.users();
        if self.users_revision != users.revision() {
            self.users_revision = users.revision();
            match users.successor(&self.user) {
                Some(user) => self.user = user.clone(),
                None => self.closing = true,
            }
        }
        self.authenticated = self.authenticated || users.guest(server.password()).is_some();
    }

    /// Whether the request may run. `Err` is the text of the reply.
    #[inline]
    pub fn admit(&self, command: &Command, args: &[&[u8]]) -> Result<(), String> {
        if !self.authenticated && !command.allowed_before_auth() {
            return Err("NOAUTH Authentication required.".into());
        }
        self.user.check(command, args).map_err(|denial| format!("NOPERM {}", denial.brief(&self.user)))
    }
}

/// The node that a client talks to.
pub trait Server {
    /// Unix time.
    fn now_us(&self) -> u64;
    fn random(&mut self) -> u64;
    /// All but the connection whose command is running.
    fn other_connections(&self) -> Vec<&Connection>;
    /// Closes one of the other connections.
    fn kill(&mut self, id: u64);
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
    fn slowlog(&mut self) -> &mut Slowlog;
    fn slot_map(&self) -> SlotMap;
}

/// The cluster as Redis Cluster clients see it. It is a hint: any node answers for any key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlotMap {
    /// The id of this node.
    pub myself: String,
    pub nodes: Vec<SlotNode>,
    /// Slots, and the index in `nodes` of their leader. Clients want every slot covered.
    pub ranges: Vec<(RangeInclusive<u16>, usize)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotNode {
    /// 40 hexadecimal digits.
    pub id: String,
    pub host: String,
    pub port: u16,
    pub peer_port: u16,
    pub up: bool,
}
