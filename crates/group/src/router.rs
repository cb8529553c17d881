//! Getting operations to their group's leader, to run at most once.
//!
//! Operations that arrive in one turn share a batch. A batch is sent again, unchanged, whenever the
//! leader or the link to it changes. If it wrote, the leader then finds its receipt.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use control::{Leader, Peers};
use protocol::{
    Access, Batch, BatchAnswer, Completion, Lane, NoAnswer, NodeId, NodeMessage, Operation, Outbox, Outcome,
    Requester, RouterRequest, Submission, Term, Ticket,
};
use replication::{Replica, Replicas};
use ring::GroupId;

/// How long a write or a transaction waits for a leader that is alive but does not answer.
const QUEUE_PATIENCE_MS: u64 = 60_000;
/// A large one gets longer, enough to read a block from a slow disk for each key that it may name.
const PATIENCE_BYTES_PER_MS: usize = 32;

const BATCH_BYTES: usize = 1 << 20;
const BATCH_OPERATIONS: usize = 1024;
/// A queue sends no further batch while this much of it is unanswered. That bounds what a leader holds for a node.
const FLYING_BYTES: usize = 16 << 20;

/// With this many writes across groups under way, the router counts as crowded for a while.
const CROWD_OPERATIONS: usize = 8;
const CROWD_MS: u64 = 100;

struct Queued {
    requester: Requester,
    operation: Operation,
    since_ms: u64,
    has_priority: bool,
}

struct Flight {
    access: Access,
    lane: Lane,
    bytes: usize,
    receipt_slot: Option<u8>,
    requesters: Vec<Requester>,
    operations: Arc<Vec<Operation>>,
    since_ms: u64,
    /// The latest sending. Only its answer counts: an earlier one that wrote nothing left no receipt.
    sequence: u64,
    /// Sendings that were not refused.
    doubts: u32,
}

#[derive(Default)]
struct Route {
    queues: BTreeMap<(Access, Lane), VecDeque<Queued>>,
    flights: BTreeMap<u64, Flight>,
    flying_bytes: BTreeMap<(Access, Lane), usize>,
    taken_slots: BTreeSet<u8>,
    /// The leader that all flights were last sent to, and when it was last seen.
    leader: Option<Leader>,
    led_ms: u64,
}

pub struct Router {
    incarnation: u64,
    patience_ms: u64,
    /// Numbers batches and sendings.
    counter: u64,
    routes: BTreeMap<GroupId, Route>,
    /// The term and the [`BatchAnswer::window_start`] of each group's last answer.
    window_starts: BTreeMap<GroupId, (Term, u64)>,
    /// Whether anything was queued, or a slot was freed, since the last flush.
    unflushed: bool,
    /// [`Peers::revision`] as of the last flush.
    peers_revision: u64,
    crowded_until_ms: u64,
    noted_crowd_until_ms: u64,
    pub completed: Vec<(Requester, Completion)>,
}

impl Router {
    pub fn new(incarnation: u64, patience_ms: u64) -> Self {
        Self {
            incarnation,
            patience_ms,
            counter: 0,
            routes: BTreeMap::new(),
            window_starts: BTreeMap::new(),
            unflushed: false,
            peers_revision: 0,
            crowded_until_ms: 0,
            noted_crowd_until_ms: 0,
            completed: Vec::new(),
        }
    }

    /// Lets all that waits for a leader wait as long again.
    pub fn renew_patience(&mut self, now_ms: u64) {
        self.routes.values_mut().for_each(|route| route.led_ms = now_ms);
    }

    /// How many operations are on their way to leaders on other nodes, or back.
    pub fn forwarded(&self, me: NodeId) -> usize {
        let remote =
            self.routes.values().filter(|route| route.leader.is_some_and(|leader| leader.node != me));
        remote.flat_map(|route| route.flights.values()).map(|flight| flight.requesters.len()).sum()
    }

    /// Whether so many writes span groups that they would gain by sharing their transactions.
    pub fn is_crowded(&self, now_ms: u64) -> bool {
        now_ms < self.crowded_until_ms
    }

    /// Batches with lower numbers are answered or given up.
    pub fn oldest_batch(&self) -> u64 {
        let flying = self.routes.values().filter_map(|route| route.flights.keys().next());
        flying.copied().min().unwrap_or(self.counter + 1)
    }

    /// Numbers no further batch lower than this. An idle worker would otherwise hold the node's oldest batch down.
    pub fn skip_to(&mut self, number: u64) {
        self.counter = self.counter.max(number.saturating_sub(1));
    }

    /// Another worker's router is crowded.
    pub fn note_crowd(&mut self, now_ms: u64) {
        self.noted_crowd_until_ms = now_ms + CROWD_MS;
    }

    /// Whether this router is, or one that this worker's clients use.
    pub fn knows_of_crowd(&self, now_ms: u64) -> bool {
        now_ms < self.crowded_until_ms.max(self.noted_crowd_until_ms)
    }

    pub fn has_unsent(&self) -> bool {
        self.unflushed
    }

    pub fn take(&mut self, request: RouterRequest, now_ms: u64) {
        match request {
            RouterRequest::Submit(submission) => self.submit(submission, now_ms),
            RouterRequest::Withdraw(requesters) => self.withdraw(&requesters),
        }
    }

    fn submit(&mut self, submission: Submission, now_ms: u64) {
        let Submission { requester, group, access, lane, operation, has_priority } = submission;
        let queue = self.routes.entry(group).or_default().queues.entry((access, lane)).or_default();
        let queued = Queued { requester, operation, since_ms: now_ms, has_priority };
        match has_priority {
            true => queue.insert(queue.partition_point(|queued| queued.has_priority), queued),
            false => queue.push_back(queued),
        }
        self.unflushed = true;
    }

    /// Operations that were sent are left out if their batch is sent again. Where that has run, its receipt still
    /// answers.
    fn withdraw(&mut self, gone: &BTreeSet<Requester>) {
        for (&group, route) in &mut self.routes {
            for queue in route.queues.values_mut() {
                let dropped = queue.iter().map(|queued| queued.requester).filter(|it| gone.contains(it));
                let rejected = || Completion { group, seen: None, result: Ok(Outcome::REJECTED) };
                self.completed.extend(dropped.map(|requester| (requester, rejected())));
                queue.retain(|queued| !gone.contains(&queued.requester));
            }
            for Flight { requesters, operations, .. } in route.flights.values_mut() {
                for at in (0..requesters.len()).filter(|&at| gone.contains(&requesters[at])) {
                    Arc::make_mut(operations)[at] = Operation::Withdrawn;
                }
            }
        }
    }

    /// Sends what is queued, and sends again what went to a leader that is gone. The leaders share
    /// `window_bytes` of room for replies.
    pub fn flush(
        &mut self,
        peers: &Peers,
        replicas: &Replicas,
        outbox: &mut Outbox,
        window_bytes: usize,
        now_ms: u64,
    ) {
        let leaders_changed = std::mem::replace(&mut self.peers_revision, peers.revision) != peers.revision;
        if !std::mem::take(&mut self.unflushed) && !leaders_changed {
            return;
        }
        let mut has_split_writes = false;
        let window_bytes = (window_bytes / self.routes.len().max(1)) as u64;
        let has_work = |route: &Route| route.has_queued() || (leaders_changed && !route.flights.is_empty());
        for (&group, route) in self.routes.iter_mut().filter(|(_, route)| has_work(route)) {
            let Some(leader) = peers.leader(group) else { continue };
            route.led_ms = now_ms;
            let window_start = self.window_starts.get(&group).filter(|(term, _)| *term == leader.term);
            let window_end = window_start.map_or(0, |&(_, start)| start).saturating_add(window_bytes);
            let resend_from = if route.leader.replace(leader) == Some(leader) { self.counter + 1 } else { 0 };
            while let Some(flight) = route.next_flight() {
                has_split_writes |= flight.has_split_writes();
                self.counter += 1;
                route.flights.insert(self.counter, flight);
            }
            for (&number, flight) in route.flights.range_mut(resend_from..) {
                self.counter += 1;
                flight.sequence = self.counter;
                flight.doubts += 1;
                let (incarnation, sequence) = (self.incarnation, self.counter);
                let batch = Batch {
                    ticket: Ticket { group, term: leader.term, incarnation, number, sequence },
                    lane: flight.lane,
                    receipt_slot: flight.receipt_slot,
                    witness: replicas
                        .get(group)
                        .filter(|replica| replica.term() <= leader.term)
                        .map(Replica::id),
                    window_end,
                    operations: flight.operations.clone(),
                };
                outbox.send(leader.node, NodeMessage::Batch(batch));
            }
        }
        let flights = self.routes.values().flat_map(|route| route.flights.values());
        let split = flights.filter(|flight| flight.has_split_writes()).map(|flight| flight.requesters.len());
        if has_split_writes && split.sum::<usize>() >= CROWD_OPERATIONS {
            self.crowded_until_ms = now_ms + CROWD_MS;
        }
    }

    pub fn receive(&mut self, answer: BatchAnswer, peers: &mut Peers) {
        let Ticket { group, term, incarnation, number, sequence } = answer.ticket;
        let Some(route) = self.routes.get_mut(&group).filter(|_| incarnation == self.incarnation) else {
            return;
        };
        let window_start = self.window_starts.entry(group).or_default();
        *window_start = (term, answer.window_start).max(*window_start);
        let Some(flight) = route.flights.get_mut(&number) else { return };
        match answer.outcomes {
            None => {
                flight.doubts = flight.doubts.saturating_sub(1);
                peers.end_term(group, term);
            }
            Some(outcomes) if flight.sequence == sequence => {
                let requesters = route.land(number).requesters;
                self.unflushed |= route.has_queued();
                let outcomes = outcomes.into_iter().map(Ok).chain(std::iter::repeat(Err(NoAnswer::Unknown)));
                let completions =
                    outcomes.map(|result| Completion { group, seen: answer.seen.clone(), result });
                self.completed.extend(requesters.into_iter().zip(completions));
            }
            Some(_) => {}
        }
    }

    /// Fails what has waited too long, and hands back what waits for a group that no longer exists.
    pub fn expire(&mut self, now_ms: u64, is_erased: impl Fn(GroupId) -> bool) {
        self.routes.retain(|_, route| !route.is_empty());
        self.window_starts.retain(|&group, _| !is_erased(group));
        for (&group, route) in &mut self.routes {
            let erased = is_erased(group);
            let ended = |may_run: bool| {
                let not_run = if erased { Ok(Outcome::REJECTED) } else { Err(NoAnswer::ClusterDown) };
                Completion {
                    group,
                    seen: None,
                    result: if may_run { Err(NoAnswer::Unknown) } else { not_run },
                }
            };
            let (led_ms, patience_ms) = (route.led_ms, self.patience_ms);
            let is_overdue = |since_ms: u64, can_queue: bool, bytes: usize| {
                erased
                    || now_ms - since_ms.max(led_ms) > patience_ms
                    || (can_queue
                        && now_ms - since_ms > QUEUE_PATIENCE_MS.max((bytes / PATIENCE_BYTES_PER_MS) as u64))
            };
            for (&(access, lane), queue) in &mut route.queues {
                while let Some(queued) = queue.pop_front_if(|queued| {
                    is_overdue(queued.since_ms, access == Access::Write || lane > Lane::Cold, 0)
                }) {
                    self.completed.push((queued.requester, ended(false)));
                }
            }
            let flights = route.flights.iter();
            let overdue = flights.filter(|(_, flight)| {
                is_overdue(
                    flight.since_ms,
                    flight.receipt_slot.is_some() || flight.lane > Lane::Cold,
                    flight.bytes,
                )
            });
            for number in overdue.map(|(&number, _)| number).collect::<Vec<_>>() {
                let flight = route.land(number);
                let may_run = flight.receipt_slot.is_some() && flight.doubts > 0;

                self.completed
                    .extend(flight.requesters.into_iter().map(|requester| (requester, ended(may_run))));
            }
        }
    }
}

impl Route {
    fn is_empty(&self) -> bool {
        self.flights.is_empty() && !self.has_queued()
    }

    fn has_queued(&self) -> bool {
        self.queues.values().any(|queue| !queue.is_empty())
    }

    fn next_flight(&mut self) -> Option<Flight> {
        let has_room = |kind| self.flying_bytes.get(&kind).is_none_or(|&bytes| bytes < FLYING_BYTES);
        let (&(access, lane), queue) =
            self.queues.iter_mut().find(|(kind, queue)| !queue.is_empty() && has_room(**kind))?;
        let slot = match access {
            Access::Read => None,
            Access::Write => Some((0..=u8::MAX).find(|&slot| self.taken_slots.insert(slot))?),
        };
        let flight = Flight::board(queue, access, lane, slot);
        *self.flying_bytes.entry((access, lane)).or_default() += flight.bytes;
        Some(flight)
    }

    fn land(&mut self, number: u64) -> Flight {
        let flight = self.flights.remove(&number).expect("a flight that was just seen");
        self.flying_bytes.entry((flight.access, flight.lane)).and_modify(|bytes| *bytes -= flight.bytes);
        flight.receipt_slot.map(|slot| self.taken_slots.remove(&slot));
        flight
    }
}

impl Flight {
    fn has_split_writes(&self) -> bool {
        matches!(self.lane, Lane::Optimistic | Lane::Ordered)
    }

    /// Takes at least one operation from a queue that is not empty.
    fn board(queue: &mut VecDeque<Queued>, access: Access, lane: Lane, receipt_slot: Option<u8>) -> Self {
        let since_ms = queue[0].since_ms;
        let mut bytes = 0;
        let shares_batch = |queued: &&Queued| {
            bytes += queued.operation.payload_bytes();
            bytes <= BATCH_BYTES
                && lane != Lane::Exclusive
                && !matches!(queued.operation, Operation::ListKeys(_) | Operation::ReadPin(_))
        };
        let count = queue.iter().take(BATCH_OPERATIONS).take_while(shares_batch).count().max(1);
        let (requesters, operations): (_, Vec<_>) =
            queue.drain(..count).map(|queued| (queued.requester, queued.operation)).unzip();
        Self {
            access,
            lane,
            bytes: operations.iter().map(Operation::payload_bytes).sum(),
            receipt_slot,
            requesters,
            operations: Arc::new(operations),
            since_ms,
            sequence: 0,
            doubts: 0,
        }
    }
}
