//! The nodes and the network between them. After every turn it checks the two safety rules of Raft.

use std::collections::{BTreeMap, BTreeSet};

use ids::{Goal, LogIndex, ReplicaId, Term};

use super::disk::Disk;
use super::node::{Event, GROUP, Name, Node};
use super::show;
use crate::Message;

/// No script needs this many rounds of messages.
const MAX_ROUNDS: usize = 100;

#[derive(Default)]
pub struct Cluster {
    nodes: BTreeMap<Name, Node>,
    /// In the order in which they were sent.
    in_flight: Vec<Message>,
    delayed: Vec<Message>,
    /// The links that lose all messages, in both directions.
    cut: BTreeSet<(Name, Name)>,
    goal: Goal,
    leaders: BTreeMap<Term, ReplicaId>,
    committed: BTreeMap<LogIndex, Term>,
    output: Vec<String>,
}

impl Cluster {
    pub fn take_output(&mut self) -> String {
        std::mem::take(&mut self.output).join("\n")
    }

    pub fn id_of(&self, name: Name) -> ReplicaId {
        self.nodes[&name].id
    }

    /// Acts on each node, and gives it a turn.
    pub fn on_each(&mut self, names: &[Name], mut action: impl FnMut(&mut Node)) {
        for name in self.select(names) {
            action(self.node(name));
            self.turn(name);
        }
    }

    pub fn show(&mut self, names: &[Name], lines: fn(&mut Node) -> Vec<String>) {
        for name in self.select(names) {
            let (id, lines) = (self.id_of(name), lines(self.node(name)));
            self.output.extend(lines.iter().map(|line| format!("{} {line}", show::replica(id))));
        }
    }

    pub fn found(&mut self, voters: u8, leader: Option<Name>, empty: Option<Name>) {
        let ids: Vec<_> = (1..=voters).map(|number| Name(number).first_replica()).collect();
        for &id in &ids {
            let founders = (empty != Some(Name::of(id.node()))).then(|| ids.clone());
            self.start(Node::start(id, Disk::default(), founders));
        }
        if let Some(leader) = leader {
            // The second tick lets the leader learn that all know of the commit.
            for ms in [self.nodes[&leader].replicas.host.election_timeout_ms(), 0] {
                self.tick(&[leader], ms);
                self.stabilize(&[]);
            }
            assert!(self.nodes[&leader].replica().can_evaluate());
            self.output.clear();
        }
    }

    pub fn add(&mut self, name: Name) {
        let id = self.nodes.get(&name).map_or(name.first_replica(), |node| ReplicaId(node.id.0 + 1));
        self.start(Node::start(id, Disk::default(), None));
    }

    pub fn observe(&mut self, observer: Name, source: Name) {
        self.add(observer);
        let source = self.id_of(source);
        self.on_each(&[observer], |node| {
            let (replica, host) = node.replica_mut();
            replica.follow(host, source);
        });
    }

    pub fn restart(&mut self, name: Name, lost_batches: usize) {
        let Node { id, disk, founders, .. } = &self.nodes[&name];
        (0..lost_batches).for_each(|_| disk.lose_last_batch());
        self.start(Node::start(*id, disk.clone(), founders.clone()));
    }

    pub fn set_goal(&mut self, voters: &[Name]) {
        let voters = voters.iter().map(|&name| self.id_of(name)).collect();
        self.goal = Goal { version: self.goal.version + 1, voters };
        self.nodes.values_mut().for_each(|node| node.replicas.set_goal(GROUP, &self.goal));
    }

    pub fn tick(&mut self, names: &[Name], ms: u64) {
        for name in self.select(names) {
            let heard = self.nodes.values().filter(|other| !self.cut.contains(&(other.name, name)));
            let leaders: Vec<_> = heard
                .filter_map(|other| Some((other.name.node(), other.replica().leading_term()?)))
                .collect();
            self.on_each(&[name], |node| {
                let host = &mut node.replicas.host;
                host.now_ms += ms;
                host.set_wall_time(host.now_ms * 1000);
                leaders
                    .iter()
                    .for_each(|&(leader, term)| node.replicas.receive_heartbeat(leader, GROUP, term));
                node.tick();
            });
        }
    }

    pub fn deliver(&mut self, names: &[Name]) {
        for name in self.select(names) {
            let mut messages = take_for(&mut self.in_flight, name).into_iter();
            let node = self.node(name);
            node.fault = messages.try_for_each(|message| node.replicas.receive(message)).err();
            node.run_jobs();
            self.turn(name);
        }
    }

    pub fn stabilize(&mut self, names: &[Name]) {
        for _ in 0..MAX_ROUNDS {
            let has_work = |name: &Name| {
                self.in_flight.iter().any(|message| receiver(message) == *name)
                    || !self.nodes[name].replicas.host.jobs.is_empty()
            };
            if !self.select(names).iter().any(has_work) {
                return;
            }
            self.deliver(names);
        }
        panic!("the nodes never fall silent");
    }

    pub fn delay(&mut self, name: Name) {
        self.delayed.extend(take_for(&mut self.in_flight, name));
    }

    pub fn release(&mut self, name: Name) {
        self.in_flight.extend(take_for(&mut self.delayed, name));
    }

    pub fn partition(&mut self, names: &[Name], is_silent: bool) {
        for other in self.select(&[]).into_iter().filter(|other| !names.contains(other)) {
            for &name in names {
                self.cut.extend([(name, other), (other, name)]);
                self.lose_in_flight(name, other);
                if !is_silent {
                    self.set_link(name, other, false);
                }
            }
        }
        self.on_each(&[], |_| {});
    }

    pub fn heal(&mut self) {
        for (a, b) in std::mem::take(&mut self.cut).into_iter().filter(|(a, b)| a < b) {
            self.reconnect(a, b);
        }
        self.on_each(&[], |_| {});
    }

    fn start(&mut self, mut node: Node) {
        let name = node.name;
        node.replicas.set_goal(GROUP, &self.goal);
        self.nodes.insert(name, node);
        for other in self.select(&[]) {
            if other != name && !self.cut.contains(&(name, other)) {
                self.reconnect(name, other);
            }
        }
        self.on_each(&[], |_| {});
    }

    fn reconnect(&mut self, a: Name, b: Name) {
        self.lose_in_flight(a, b);
        self.set_link(a, b, false);
        self.set_link(a, b, true);
    }

    fn set_link(&mut self, a: Name, b: Name, is_up: bool) {
        for (here, there) in [(a, b.node()), (b, a.node())] {
            let replicas = &mut self.node(here).replicas;
            let alive = &mut replicas.host.alive;
            let has_changed = if is_up { alive.insert(there) } else { alive.remove(&there) };
            if has_changed {
                replicas.link_changed(there, is_up);
            }
        }
    }

    fn lose_in_flight(&mut self, a: Name, b: Name) {
        self.in_flight.retain(|message| ![(a, b), (b, a)].contains(&link_of(message)));
    }

    fn turn(&mut self, name: Name) {
        let node = self.nodes.get_mut(&name).unwrap();
        node.turn();
        let id = show::replica(node.id);
        for event in node.events.drain(..) {
            match event {
                Event::Note(text) => self.output.push(format!("{id} {text}")),
                Event::Sent(message) if self.cut.contains(&link_of(&message)) => {
                    self.output.push(format!("{} (lost)", show::message(&message)));
                }
                Event::Sent(message) => {
                    self.output.push(show::message(&message));
                    self.in_flight.push(message);
                }
            }
        }
        if let Some(fault) = &node.fault {
            self.output.push(format!("{id} stops: {fault}"));
        }
        self.check_safety(name);
    }

    fn check_safety(&mut self, name: Name) {
        let replica = self.nodes[&name].replica();
        if let Some(term) = replica.leading_term() {
            assert_eq!(
                *self.leaders.entry(term).or_insert(replica.id()),
                replica.id(),
                "two lead term {term}"
            );
        }
        let log = replica.consensus().log();
        for index in log.base_index().through(replica.committed_index()) {
            let term = log.term(index).unwrap();
            assert_eq!(
                *self.committed.entry(index).or_insert(term),
                term,
                "entry {index} is committed twice"
            );
        }
    }

    fn select(&self, names: &[Name]) -> Vec<Name> {
        let running = self.nodes.values().filter(|node| node.fault.is_none()).map(|node| node.name);
        if names.is_empty() { running.collect() } else { names.to_vec() }
    }

    fn node(&mut self, name: Name) -> &mut Node {
        self.nodes.get_mut(&name).unwrap()
    }
}

fn receiver(message: &Message) -> Name {
    Name::of(message.to.node())
}

fn link_of(message: &Message) -> (Name, Name) {
    (Name::of(message.sender()), receiver(message))
}

fn take_for(messages: &mut Vec<Message>, name: Name) -> Vec<Message> {
    messages.extract_if(.., |message| receiver(message) == name).collect()
}
