//! Three groups, and the messages between them. Each round delivers all that were sent in the one before.

use std::collections::BTreeMap;
use std::sync::Arc;

use commands::acl::Users;
use control::Leader;
use protocol::{Batch, ClientContext, Lane, NodeId, Operation, Part, Term, Ticket, TxnMessage, op};
use pubsub::SharedSubscriptions;
use ring::{GroupId, Ring, point_of};
use ringleader_txn::{Directory, Setting};

use crate::describe;
use crate::group::{Group, Output};

pub const KEYS: [&str; 3] = ["a", "b", "c"];
const MOST_ROUNDS: usize = 100;

pub struct Cluster {
    groups: BTreeMap<GroupId, Group>,
    surroundings: Surroundings,
    output: Output,
    held: Vec<TxnMessage>,
    requests: u64,
    last_batch: Option<Batch>,
}

pub struct Surroundings {
    pub ring: Ring,
    pub now_ms: u64,
    leaders: BTreeMap<GroupId, Term>,
}

impl Directory for Surroundings {
    fn leader(&self, group: GroupId) -> Option<Leader> {
        Some(Leader { node: NodeId::MIN, term: *self.leaders.get(&group)?, link: 0 })
    }

    fn has_erased(&self, _: GroupId) -> bool {
        false
    }

    fn is_any_disk_full(&self) -> bool {
        false
    }
}

impl Surroundings {
    pub fn setting(&self) -> Setting {
        Setting {
            ring: self.ring.clone(),
            users: Users::initial().clone(),
            cluster_version: Default::default(),
            code: Default::default(),
            subscriptions: SharedSubscriptions::new(NodeId::MIN, 1, 1 << 20),
            now_us: self.now_ms * 1000,
            doubt_ms: 0,
            seed: 0,
            write_refusal: None,
            rooms: [(NodeId::MIN, 1 << 20)].into(),
        }
    }
}

impl Cluster {
    pub fn new() -> Self {
        let mut ring = Ring::of(1);
        for (group, point) in (1..).zip(KEYS.map(|key| point_of(key.as_bytes()))) {
            ring.assign(&[point..=point].into_iter().collect(), group);
        }
        let groups: BTreeMap<_, _> = (1..=3).map(|id| (id, Group::new(id))).collect();
        let leaders = groups.iter().map(|(&id, group)| (id, group.term)).collect();
        Self {
            groups,
            surroundings: Surroundings { ring, now_ms: 0, leaders },
            output: Output::default(),
            held: Vec::new(),
            requests: 0,
            last_batch: None,
        }
    }

    pub fn take_output(&mut self) -> String {
        self.output.lines.drain(..).map(|line| line + "\n").collect()
    }

    /// `words` are one command, for the coordinator to evaluate.
    pub fn submit(&mut self, home: GroupId, words: &[&str]) {
        self.enqueue(home, Lane::MultiGroup, commands_of(words).into());
        self.run(home);
    }

    /// Each request has commands for different groups, with `;` between them. They share a transaction.
    pub fn submit_split(&mut self, home: GroupId, lane: Lane, requests: &[String]) {
        for request in requests {
            let part = |command: &str| {
                let words: Vec<_> = command.split_whitespace().collect();
                (
                    self.surroundings.ring.owner(point_of(words[1].as_bytes())),
                    Part::Commands(commands_of(&words)),
                )
            };
            self.enqueue(home, lane, op::Split(request.split(';').map(part).collect()).into());
        }
        self.run(home);
    }

    fn enqueue(&mut self, home: GroupId, lane: Lane, operation: Operation) {
        self.requests += 1;
        let (group, number, mut writes) =
            (self.groups.get_mut(&home).unwrap(), self.requests, lane != Lane::MultiGroup);
        if let Some(requests) = operation.client_requests() {
            requests.for_each_request(&mut |_, command, _| writes |= command.is_write());
        }
        let batch = Batch {
            ticket: Ticket { group: home, term: group.term, incarnation: 0, number, sequence: number },
            lane,
            receipt_slot: writes.then_some(number as u8),
            witness: None,
            window_end: 0,
            operations: Arc::new(vec![operation]),
        };
        group.submit(self.last_batch.insert(batch).clone());
    }

    pub fn resend(&mut self) {
        let batch = self.last_batch.clone().expect("a request was submitted");
        let home = batch.ticket.group;
        self.groups.get_mut(&home).unwrap().submit(batch);
        self.run(home);
    }

    fn run(&mut self, id: GroupId) {
        self.groups.get_mut(&id).unwrap().run(&self.surroundings, &mut self.output);
    }

    pub fn stall(&mut self, id: GroupId, is_stalled: bool) {
        self.groups.get_mut(&id).unwrap().stall(is_stalled);
        self.run(id);
    }

    /// Sets aside the messages on their way whose text has these words.
    pub fn hold(&mut self, words: &str) {
        let before = self.held.len();
        self.held.extend(
            self.output.messages.extract_if(.., |message| describe::message(message).contains(words)),
        );
        assert!(self.held.len() > before, "no message had {words:?}");
    }

    pub fn release_held(&mut self) {
        self.output.messages.append(&mut self.held);
    }

    pub fn deliver_until(&mut self, words: Option<&str>) {
        let is_awaited =
            |message: &TxnMessage| words.is_some_and(|words| describe::message(message).contains(words));
        for _ in 0..MOST_ROUNDS {
            if self.output.messages.is_empty() {
                return assert!(words.is_none(), "no message had {words:?}");
            }
            if self.output.messages.iter().any(is_awaited) {
                return;
            }
            for message in std::mem::take(&mut self.output.messages) {
                let is_received = self.surroundings.leaders.get(&message.to) == Some(&message.term);
                let remark = if is_received { "" } else { " (dropped: that term is over)" };
                self.output.lines.push(describe::message(&message) + remark);
                if is_received {
                    self.groups.get_mut(&message.to).unwrap().receive(
                        message,
                        &self.surroundings,
                        &mut self.output,
                    );
                }
            }
        }
        panic!("the messages don't end");
    }

    pub fn lose_messages(&mut self) {
        let Output { messages, lines } = &mut self.output;
        lines.extend(messages.drain(..).map(|message| describe::message(&message) + " (lost)"));
    }

    pub fn depose(&mut self, id: GroupId) {
        self.surroundings.leaders.remove(&id);
        self.groups.get_mut(&id).unwrap().begin_next_term();
    }

    pub fn elect(&mut self, id: GroupId) {
        self.depose(id);
        self.surroundings.leaders.insert(id, self.groups[&id].term);
    }

    pub fn wait(&mut self, ms: u64) {
        self.surroundings.now_ms += ms;
        for id in self.surroundings.leaders.keys() {
            self.groups.get_mut(id).unwrap().tick(&self.surroundings, &mut self.output);
        }
    }

    pub fn fill_disk(&mut self, id: GroupId) {
        self.groups.get_mut(&id).unwrap().is_disk_full = true;
    }

    pub fn show(&mut self) {
        self.output.lines.extend(self.groups.values_mut().zip(KEYS).map(|(group, key)| group.state_of(key)));
    }
}

fn commands_of(words: &[&str]) -> op::Commands {
    let client = ClientContext {
        db: 0,
        protocol: resp::Protocol::Resp2,
        client: 0,
        serial: 0,
        user: 0,
        reserved_bytes: 0,
    };
    let words: Vec<_> = words.iter().map(|word| word.as_bytes()).collect();
    op::Commands { client, frames: vec![resp::encode_request(&words)] }
}
