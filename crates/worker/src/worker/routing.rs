//! Taking messages, submissions and completions to the worker and the part that they concern.

use frontend::BroadcastRun;
use protocol::{
    Completion, MAIN_WORKER, NodeId, NodeMessage, Outcome, Requester, RouterRequest, worker_of_client,
};
use replication::{Fault, Message};
use ring::GroupId;

use super::Worker;
use crate::Post;
use crate::post::{ForMain, Item};

impl Worker {
    /// For the main worker, call [`crate::Node::receive_post`].
    pub fn receive_post(&mut self, post: Post) -> Result<(), Fault> {
        for item in post.0 {
            match item {
                Item::Directory(directory) => self.follow_directory(&directory)?,
                Item::Message(from, message) => self.dispatch(from, message),
                Item::Replica(message) => self.groups.replicas.receive(message)?,
                Item::Relay(to, message) => self.outbox.send(to, message),
                Item::Router(request) => self.router.take(request, self.cluster.now_ms()),
                Item::Completion(requester, completion) => self.complete(requester, completion),
                Item::Crowd => self.router.note_crowd(self.cluster.now_ms()),
                Item::Broadcast(run) => self.sessions.broadcast(run),
                Item::Fault(fault) => self.groups.replicas.contain(fault)?,
                Item::Main(item) => self.for_main.push(item),
            }
        }
        Ok(())
    }

    pub(crate) fn post(&mut self, worker: usize, item: Item) {
        assert_ne!(worker, self.id.index, "a worker posts nothing to itself");
        self.posts[worker].push(item);
    }

    /// What is for a group that this node has not heard of is refused or dropped by the main worker.
    pub(super) fn worker_of(&self, group: GroupId) -> usize {
        self.assignment.worker_of(group).unwrap_or(MAIN_WORKER)
    }

    pub(crate) fn dispatch_to_replica(&mut self, message: Message) -> Result<(), Fault> {
        match self.worker_of(message.group()) {
            worker if worker == self.id.index => self.groups.replicas.receive(message)?,
            worker => self.post(worker, Item::Replica(message)),
        }
        Ok(())
    }

    /// A message from one part of this node to another takes the same way as one from a peer.
    pub(super) fn receive_own_messages(&mut self) {
        while let Some(message) = self.outbox.to_self.pop_front() {
            self.dispatch(self.outbox.me, message);
        }
    }

    pub(crate) fn dispatch(&mut self, from: NodeId, message: NodeMessage) {
        let worker = match &message {
            NodeMessage::Batch(batch) => self.worker_of(batch.ticket.group),
            NodeMessage::Answer(answer) => self.worker_of(answer.ticket.group),
            NodeMessage::Transaction(message) => self.worker_of(message.to),
            NodeMessage::Unwatch(group, ..)
            | NodeMessage::Unpin(group, _)
            | NodeMessage::Unwait(group, _) => self.worker_of(*group),
            NodeMessage::Wake(client) | NodeMessage::BroadcastReply(client, ..) => {
                worker_of_client(*client, self.id.count)
            }
            _ => self.id.index,
        };
        if worker != self.id.index {
            return self.post(worker, Item::Message(from, message));
        }
        let leaderships = &mut self.groups.leaderships;
        match message {
            NodeMessage::Batch(batch) => leaderships.receive_batch(from, batch, &mut self.outbox),
            NodeMessage::Answer(answer) => self.router.receive(answer, &mut self.cluster.peers),
            NodeMessage::Transaction(message) => leaderships.receive_txn_message(from, message),
            NodeMessage::Unwatch(group, caller, keys) => {
                leaderships.with(group, |leading| leading.unwatch(caller, keys))
            }
            NodeMessage::Unpin(group, caller) => leaderships.with(group, |leading| leading.unpin(caller)),
            NodeMessage::Unwait(group, waits) => leaderships.with(group, |leading| leading.unwait(waits)),
            NodeMessage::Wake(client) => self.sessions.wake_waiter(client),
            NodeMessage::Broadcast(client, number, request) => {
                self.pass_on(BroadcastRun { origin: from, client, number, request, reply: None }, MAIN_WORKER)
            }
            NodeMessage::BroadcastReply(client, number, reply) => {
                self.sessions.take_broadcast_reply(from, client, number, reply)
            }
            message => self.for_main.push(ForMain::Message(from, message)),
        }
    }

    pub(super) fn pass_on_broadcasts(&mut self) {
        // In order, because a `MULTI` may have several under way.
        for run in std::mem::take(&mut self.sessions.run_broadcasts) {
            self.pass_on(run, self.id.index + 1);
        }
    }

    /// A broadcast goes through the workers in turn, but for the one that has its client, which runs it itself.
    fn pass_on(&mut self, run: BroadcastRun, first: usize) {
        let asker = (run.origin == self.outbox.me).then(|| worker_of_client(run.client, self.id.count));
        match (first..self.id.count).find(|&worker| Some(worker) != asker) {
            Some(worker) if worker == self.id.index => self.sessions.broadcast(run),
            Some(worker) => self.post(worker, Item::Broadcast(run)),
            None => {
                let reply =
                    NodeMessage::BroadcastReply(run.client, run.number, run.reply.unwrap_or_default());
                self.outbox.send(run.origin, reply);
            }
        }
    }

    pub(super) fn route_submissions(&mut self) {
        let (mut requests, now_ms) = (std::mem::take(&mut self.outbox.to_router), self.cluster.now_ms());
        for request in requests.drain(..) {
            let worker = match &request {
                RouterRequest::Submit(submission) => {
                    self.awaited_completions += 1;
                    let (group, requester) = (submission.group, submission.requester);
                    // A route that began on one worker could not go on at another, once the group is assigned.
                    let Some(worker) = self.assignment.worker_of(group) else {
                        let rejected = Completion { group, seen: None, result: Ok(Outcome::REJECTED) };
                        self.router.completed.push((requester, rejected));
                        continue;
                    };
                    worker
                }
                RouterRequest::Withdraw(requesters) => {
                    for other in self.id.others() {
                        self.post(other, Item::Router(RouterRequest::Withdraw(requesters.clone())));
                    }
                    self.id.index
                }
            };
            match worker == self.id.index {
                true => self.router.take(request, now_ms),
                false => self.post(worker, Item::Router(request)),
            }
        }
        self.outbox.to_router = requests;
    }

    /// Takes each result that the router has to whoever asked for it.
    pub(super) fn route_completions(&mut self) {
        let mut completed = std::mem::take(&mut self.router.completed);
        let mut is_uninformed = if self.router.is_crowded(self.cluster.now_ms()) { u64::MAX } else { 0 };
        for (requester, completion) in completed.drain(..) {
            let worker = match requester {
                Requester::Client(client) => worker_of_client(client, self.id.count),
                Requester::Admin(_) | Requester::Blocks(_) => MAIN_WORKER,
                Requester::Export(group, _) => self.worker_of(group),
            };
            if worker == self.id.index {
                self.complete(requester, completion);
                continue;
            }
            if is_uninformed & 1 << worker != 0 {
                is_uninformed &= !(1 << worker);
                self.post(worker, Item::Crowd);
            }
            self.post(worker, Item::Completion(requester, completion));
        }
        self.router.completed = completed;
    }

    fn complete(&mut self, requester: Requester, completion: Completion) {
        self.awaited_completions -= 1;
        completion.seen.iter().for_each(|seen| self.committed.merge(seen));
        match requester {
            Requester::Client(client) => {
                // What a command has published is due even if its client is gone.
                if let Some(replies) = completion.result.as_ref().ok().and_then(Outcome::replies) {
                    for message in &replies.messages {
                        self.shared.subscriptions.lock().publish(message.clone());
                    }
                }
                self.sessions.complete(client, completion);
            }
            Requester::Admin(_) | Requester::Blocks(_) => {
                self.for_main.push(ForMain::Completion(requester, completion))
            }
            Requester::Export(group, attempt) => {
                let now_ms = self.cluster.now_ms();
                self.groups
                    .leaderships
                    .with(group, |leading| leading.export_answered(attempt, completion, now_ms));
            }
        }
    }

    /// Damage that a local read has found goes to the replica's worker. Any other fault stops the node.
    pub(super) fn route_faults(&mut self) -> Result<(), Fault> {
        while let Some((group, fault)) = self.groups.local_reads.faults.pop() {
            match self.worker_of(group) {
                worker if worker != self.id.index && fault.damaged_store().is_some() => {
                    self.post(worker, Item::Fault(fault))
                }
                _ => self.groups.replicas.contain(fault)?,
            }
        }
        Ok(())
    }
}
