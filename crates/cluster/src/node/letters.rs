//! Taking each letter to the part of the node that it is for.

use replication::{Fault, NodeId};

use super::Node;
use crate::leading;
use crate::mail::{Letter, PeerMessage};

impl Node {
    pub(super) fn read_local_mail(&mut self) -> Result<(), Fault> {
        while let Some(letter) = self.mail.local.pop_front() {
            self.read_letter(self.mail.me, letter)?;
        }
        Ok(())
    }

    pub(super) fn read_letter(&mut self, from: NodeId, letter: Letter) -> Result<(), Fault> {
        match letter {
            Letter::Replica(message) if message.sender() == from => self.replicas.receive(message)?,
            Letter::Replica(_) => {}
            Letter::Packed(_) => {
                PeerMessage(letter).unpacked().map_or(Ok(()), |message| self.read_letter(from, message.0))?
            }
            Letter::Batch(batch) => match self.leading.get_mut(&batch.ticket.group) {
                Some(leading) if leading.term == batch.ticket.term => leading.enqueue(from, batch),
                _ => leading::refuse(from, batch.ticket, &mut self.mail),
            },
            Letter::Answer(answer) => self.router.receive(answer, &mut self.peers),
            // A note for a term that is over is dropped. Its sender sees the change of leader.
            Letter::Note(note) => {
                if let Some(leading) =
                    self.leading.get_mut(&note.to).filter(|leading| leading.term == note.term)
                {
                    leading.enqueue_note(from, note);
                }
            }
            Letter::Unwatch(group, caller, keys) => {
                self.leading.entry(group).and_modify(|leading| leading.unwatch(caller, keys));
            }
            Letter::Unpin(group, caller) => {
                self.leading.entry(group).and_modify(|leading| leading.unpin(caller));
            }
            Letter::Unwait(group, waits) => {
                self.leading.entry(group).and_modify(|leading| leading.unwait(waits));
            }
            Letter::Wake(client) => self.sessions.rouse(client),
            Letter::Bulletin(bulletin) => self.audience.borrow_mut().read(from, bulletin, &mut self.mail),
            Letter::Noted(mark) => {
                self.audience.borrow_mut().noted(from, mark);
                self.sessions.wake_lagging();
            }
            Letter::Canvass(client, number, request) => self.sessions.canvass(from, client, number, request),
            Letter::Canvassed(client, number, reply) => self.sessions.canvassed(from, client, number, reply),
            Letter::Pulse(pulse) => self.hear(from, *pulse),
            Letter::Clock(message) => self.timekeeper.receive(from, message),
            Letter::Topology(topology) => self.adopt(topology),
            Letter::Inventory(inventory) => self.receive_inventory(from, *inventory),
            Letter::Addresses(addresses) => self.learn_addresses(addresses),
            Letter::Pledge(topology) => self.pledge(from, topology),
            Letter::Pledged(pledge) => {
                if let Some(founded) = self.admin.receive_pledge(from, pledge.as_ref(), &mut self.mail) {
                    self.adopt(founded);
                }
                self.unfinished = true;
            }
            Letter::Checksum(checksum) => {
                self.admin.receive_checksum(from, &checksum);
                self.unfinished = true;
            }
        }
        Ok(())
    }
}
