//! Turning all that the parts have queued during a turn into outputs.

use protocol::{ChecksumReport, MAIN_WORKER, NodeId, NodeMessage};
use replication::{Checksum, Envelope};

use super::Worker;
use crate::job::Finished;
use crate::peer_message::Payload;
use crate::post::{ForMain, Item};
use crate::{Done, Output, PeerMessage, Post};

impl Worker {
    pub(crate) fn end_turn(&mut self, out: &mut Vec<Output>) {
        self.route_submissions();
        for Checksum { request, index, rows, sum } in self.groups.replicas.host.checksums.drain(..) {
            let report = ChecksumReport { request, index, rows, sum };
            if let Some(requester) = control::requester(&report) {
                self.outbox.send(requester, NodeMessage::Checksum(report));
            }
        }
        self.send_to_peers(out);
        self.send_posts(out);
        let Self { outbox, groups, .. } = self;
        out.extend(outbox.to_clients.drain(..).map(|(client, action)| Output::Client(client, action)));
        out.extend(outbox.to_operators.drain(..).map(|(request, result)| Output::Answer { request, result }));
        let walks = groups.leaderships.walks.drain(..);
        out.extend(walks.map(|walk| Output::Job(Box::new(move || Done(Finished::Walk(walk()))))));
        let jobs = groups.replicas.host.jobs.drain(..);
        out.extend(jobs.map(|job| Output::Job(Box::new(move || Done(Finished::Replication(job()))))));
        out.extend(groups.replicas.take_log_batch().map(Output::WriteLog));
    }

    fn send_to_peers(&mut self, out: &mut Vec<Output>) {
        let mut messages = std::mem::take(&mut self.outbox.to_peers);
        for (to, message) in messages.drain(..) {
            match &message {
                &(NodeMessage::Unwatch(group, ..)
                | NodeMessage::Unpin(group, _)
                | NodeMessage::Unwait(group, _))
                    if self.worker_of(group) != self.id.index =>
                {
                    self.post(self.worker_of(group), Item::Relay(to, message))
                }
                _ => self.send(to, Payload::Node(message), true, out),
            }
        }
        self.outbox.to_peers = messages;
        let mut envelopes = std::mem::take(&mut self.groups.replicas.host.outbox);
        for Envelope { to, message, urgent } in envelopes.drain(..) {
            let is_far =
                self.cluster.peers.get(to).is_some_and(|peer| peer.member.site != self.cluster.me().site);
            self.send(
                to,
                if is_far { Payload::packed(message) } else { Payload::Replica(message) },
                urgent,
                out,
            );
        }
        self.groups.replicas.host.outbox = envelopes;
    }

    fn send(&mut self, to: NodeId, payload: Payload, urgent: bool, out: &mut Vec<Output>) {
        let message = PeerMessage(payload);
        debug_assert!(message.since() <= self.cluster.cluster_version(), "too early for {message:?}");
        if self.id.is_main() {
            out.push(Output::Send { to, message, urgent });
        } else if let Some(link) = self.cluster.peers.link_to(to) {
            self.for_main.push(ForMain::Send { to, link, message, urgent });
        }
    }

    fn send_posts(&mut self, out: &mut Vec<Output>) {
        if self.id.count == 1 {
            return;
        }
        // A message that is left for the next turn could be overtaken by a later submission.
        self.receive_own_messages();
        self.unfinished |=
            !self.outbox.to_peers.is_empty() || (self.id.is_main() && !self.for_main.is_empty());
        if !self.id.is_main() {
            self.posts[MAIN_WORKER].extend(self.for_main.drain(..).map(Item::Main));
        }
        let unwoken: Vec<_> = self.shared.subscriptions.take_unwoken().collect();
        for (worker, items) in self.posts.iter_mut().enumerate() {
            if !items.is_empty() || unwoken.contains(&worker) {
                let next = Vec::with_capacity(items.len().min(256));
                out.push(Output::Post(worker, Post(std::mem::replace(items, next))));
            }
        }
    }
}
