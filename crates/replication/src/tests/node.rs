//! One node's driver: it syncs the log, runs jobs, and replies when barriers pass.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use ids::{NodeId, ReplicaId, Term};
use ring::GroupId;
use storage::ReadRows;

use super::disk::Disk;
use super::show;
use crate::{Barrier, Fault, Founding, Host, Message, Overlay, Replica, Replicas, Settings};

pub const GROUP: GroupId = 1;

const SETTINGS: Settings = Settings {
    election_timeout_ms: 100,
    entry_cache_bytes: 1 << 20,
    buffer_bytes: 1 << 20,
    replay_segments: 1,
    absent_follower_segments: 2,
    recovering_follower_segments: 4,
    // The replica's own two rows fill the first chunk of a snapshot.
    chunk_bytes: 40,
};

/// Written `n1`, `n2` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub u8);

impl Name {
    pub fn of(node: NodeId) -> Self {
        Self(node.to_bytes()[7])
    }

    pub fn node(self) -> NodeId {
        NodeId::from_bytes(u64::from(self.0).to_be_bytes())
    }

    pub fn first_replica(self) -> ReplicaId {
        ReplicaId::new(self.node(), 0)
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.strip_prefix('n')
            .and_then(|number| number.parse().ok())
            .map(Self)
            .ok_or(format!("no node {text}"))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "n{}", self.0)
    }
}

pub enum Event {
    Note(String),
    Sent(Message),
}

/// It has been evaluated, and its reply waits.
struct Request {
    text: String,
    reply: String,
    term: Term,
    barrier: Barrier,
}

pub struct Node {
    pub name: Name,
    pub id: ReplicaId,
    pub disk: Disk,
    pub replicas: Replicas,
    /// The voters that it has founded the group with, if it has.
    pub founders: Option<Vec<ReplicaId>>,
    pub is_stalled: bool,
    /// What stops the node.
    pub fault: Option<Fault>,
    /// What has happened since the cluster last took this.
    pub events: Vec<Event>,
    requests: Vec<Request>,
    /// The last of [`show::state`].
    state: [String; 3],
}

impl Node {
    pub fn start(id: ReplicaId, disk: Disk, founders: Option<Vec<ReplicaId>>) -> Self {
        let name = Name::of(id.node());
        let (reader, stores) = (Box::new(disk.clone()), Box::new(disk.clone()));
        let mut replicas = Replicas::new(SETTINGS, disk.replay(), reader, stores, name.0.into()).unwrap();
        let founding = founders.clone().map(|voters| Founding { goal_version: 0, voters, rows: Vec::new() });
        replicas.open(GROUP, id, founding, None).unwrap();
        let (replica, host) = replicas.get_mut(GROUP).unwrap();
        replica.defer_campaign(host);
        host.alive.insert(id.node());
        let (state, events, requests) = (show::state(replica), Vec::new(), Vec::new());
        Self { name, id, disk, replicas, founders, is_stalled: false, fault: None, events, requests, state }
    }

    pub fn replica(&self) -> &Replica {
        self.replicas.get(GROUP).unwrap()
    }

    pub fn replica_mut(&mut self) -> (&mut Replica, &mut Host) {
        self.replicas.get_mut(GROUP).unwrap()
    }

    /// Does all that needs no message and no time.
    pub fn turn(&mut self) {
        while self.fault.is_none() {
            self.replicas.advance(&mut Vec::new()).unwrap();
            let state = show::state(self.replica());
            let changes = state.iter().zip(&self.state).filter(|(now, before)| now != before);
            self.events.extend(changes.map(|(now, _)| Event::Note(now.clone())));
            self.state = state;
            self.events
                .extend(self.replicas.host.outbox.drain(..).map(|envelope| Event::Sent(envelope.message)));
            self.reply();
            if self.is_stalled || !self.sync_batch() {
                break;
            }
        }
    }

    pub fn run_jobs(&mut self) {
        for job in std::mem::take(&mut self.replicas.host.jobs) {
            self.replicas.job_done(job()).unwrap();
        }
    }

    pub fn tick(&mut self) {
        if let Some(segment) = self.replicas.tick().unwrap() {
            self.disk.release_before(segment);
            self.events.push(Event::Note(format!(
                "cuts its log through {}",
                self.replica().consensus().log().base_index()
            )));
        }
    }

    pub fn compact(&mut self) {
        self.replica_mut().0.request_flush();
        self.disk.skip_segments(10 * SETTINGS.recovering_follower_segments);
        self.replicas.set_node_state(Bytes::new());
        // The first tick writes a checkpoint, and the second cuts the log before it.
        for _ in 0..2 {
            self.turn();
            self.tick();
        }
    }

    pub fn put(&mut self, key: &str, value: &str, origin: Name) {
        self.evaluate(format!("put {key}={value}"), None, |overlay| {
            overlay.put(key.to_owned().into(), value.to_owned().into());
            overlay.add_origin(origin.node());
            "ok".into()
        });
    }

    pub fn get(&mut self, key: &str, witness: Option<ReplicaId>) {
        self.evaluate(format!("get {key}"), witness, |overlay| {
            overlay
                .get(key.as_bytes())
                .unwrap()
                .map_or("nil".into(), |value| value.escape_ascii().to_string())
        });
    }

    pub fn transfer(&mut self, to: Name) {
        let (replica, host) = self.replica_mut();
        if !replica.transfer_leadership(host, |node| node == to.node()) {
            self.events.push(Event::Note(format!("refuses to transfer to {to}")));
        }
    }

    fn evaluate(
        &mut self,
        text: String,
        witness: Option<ReplicaId>,
        run: impl FnOnce(&mut Overlay) -> String,
    ) {
        let (replica, _) = self.replicas.get_mut(GROUP).unwrap();
        let Some(reply) = replica.overlay().map(|mut overlay| run(&mut overlay)) else {
            return self.events.push(Event::Note(format!("refuses {text}")));
        };
        self.requests.push(Request { text, reply, term: replica.term(), barrier: replica.barrier(witness) });
    }

    /// A request outlives its term here, to show that its barrier never passes.
    fn reply(&mut self) {
        let replica = self.replicas.get(GROUP).unwrap();
        for Request { text, reply, .. } in self.requests.extract_if(.., |it| replica.has_passed(&it.barrier))
        {
            self.events.push(Event::Note(format!("replies {text} => {reply}")));
        }
    }

    pub fn unanswered(&self) -> impl Iterator<Item = (&str, Term)> {
        self.requests.iter().map(|request| (&request.text[..], request.term))
    }

    fn sync_batch(&mut self) -> bool {
        let Some(batch) = self.replicas.take_log_batch() else { return false };
        self.replicas.log_synced(self.disk.append(batch.concat().into()), 0);
        true
    }
}
