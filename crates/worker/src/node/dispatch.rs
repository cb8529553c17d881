//! Taking each message to the part of the node that it is for.

use protocol::{NodeId, NodeMessage};
use replication::Fault;

use super::Node;
use crate::peer_message::{Payload, PeerMessage};

impl Node {
    pub(super) fn dispatch_payload(&mut self, from: NodeId, payload: Payload) -> Result<(), Fault> {
        match payload {
            Payload::Replica(message) if message.sender() == from => self.replicas.receive(message)?,
            Payload::Replica(_) => {}
            Payload::Packed(_) => PeerMessage(payload)
                .unpacked()
                .map_or(Ok(()), |message| self.dispatch_payload(from, message.0))?,
            Payload::Node(message) => self.dispatch(from, message),
            Payload::Inventory(inventory) => self.receive_inventory(from, *inventory),
        }
        Ok(())
    }

    pub(super) fn dispatch_own_messages(&mut self) {
        while let Some(message) = self.outbox.to_self.pop_front() {
            self.dispatch(self.outbox.me, message);
        }
    }

    pub(super) fn dispatch_router_requests(&mut self) {
        self.outbox.to_router.drain(..).for_each(|request| self.router.take(request, self.clock.now_ms));
    }

    fn dispatch(&mut self, from: NodeId, message: NodeMessage) {
        match message {
            NodeMessage::Batch(batch) => match self.leading.get_mut(&batch.ticket.group) {
                Some(leading) if leading.term == batch.ticket.term => leading.enqueue(from, batch),
                _ => group::refuse(from, batch.ticket, &mut self.outbox),
            },
            NodeMessage::Answer(answer) => self.router.receive(answer, &mut self.peers),
            // A note for a term that is over is dropped. Its sender sees the change of leader.
            NodeMessage::Transaction(note) => {
                if let Some(leading) =
                    self.leading.get_mut(&note.to).filter(|leading| leading.term == note.term)
                {
                    leading.enqueue_note(from, note);
                }
            }
            NodeMessage::Unwatch(group, caller, keys) => {
                self.leading.entry(group).and_modify(|leading| leading.unwatch(caller, keys));
            }
            NodeMessage::Unpin(group, caller) => {
                self.leading.entry(group).and_modify(|leading| leading.unpin(caller));
            }
            NodeMessage::Unwait(group, waits) => {
                self.leading.entry(group).and_modify(|leading| leading.unwait(waits));
            }
            NodeMessage::Wake(client) => self.sessions.rouse(client),
            NodeMessage::PubSub(batch) => self.subscriptions.borrow_mut().read(from, batch, &mut self.outbox),
            NodeMessage::PubSubAck(mark) => {
                self.subscriptions.borrow_mut().noted(from, mark);
                self.sessions.wake_lagging();
            }
            NodeMessage::Broadcast(client, number, request) => {
                self.sessions.broadcast(from, client, number, request)
            }
            NodeMessage::BroadcastReply(client, number, reply) => {
                self.sessions.take_broadcast_reply(from, client, number, reply)
            }
            NodeMessage::Heartbeat(heartbeat) => self.hear(from, *heartbeat),
            NodeMessage::Clock(message) => self.timekeeper.receive(from, message),
            NodeMessage::Topology(topology) => self.adopt(topology),
            NodeMessage::Addresses(addresses) => self.learn_addresses(addresses),
            NodeMessage::Pledge(topology) => self.pledge(from, topology),
            NodeMessage::Pledged(pledge) => {
                if let Some(founded) = self.admin.receive_pledge(from, pledge.as_ref(), &mut self.outbox) {
                    self.adopt(founded);
                }
                self.unfinished = true;
            }
            NodeMessage::Checksum(checksum) => {
                self.admin.receive_checksum(from, &checksum);
                self.unfinished = true;
            }
        }
    }
}
