//! Reading, locking and logging for a group's participant.

use std::sync::Arc;

use control::Leader;
use protocol::{Fetched, NodeMessage, TxnReply, Vote, WriteSet};
use replication::{Barrier, Fault, Replica};
use ring::GroupId;
use txn::{Conditions, Directory, Participant, ParticipantAction, ReplyTo, Target};

use super::TransactionTurn;
use super::reading::LockedRead;
use crate::context::LeaderContext;
use crate::export::Export;
use crate::full_disk::{full_disk, takes_write_set};
use crate::outgoing::{full_barrier, lazy_barrier};
use crate::overlay::overlay_of;
use crate::ownership::Ownership;
use crate::pins::Pin;
use crate::shard::{Shard, serves};

impl TransactionTurn<'_, '_> {
    /// Gives the participant an input, and carries out what comes of it.
    pub(super) fn participate<T>(
        &mut self,
        input: impl FnOnce(&mut Participant, &dyn Conditions) -> T,
    ) -> Result<T, Fault> {
        let Shard { participant, ownership, export, .. } = &mut *self.shard;
        let conditions = GroupConditions {
            ownership,
            export: export.as_ref(),
            replica: self.replica,
            context: self.context,
        };
        let result = input(participant, &conditions);
        self.act_for_participant().map(|()| result)
    }

    pub(super) fn take_pins(&mut self) {
        let due: Vec<_> = self
            .state
            .pending_pins
            .extract_if(.., |(barrier, ..)| self.replica.has_passed(barrier) && !self.replica.is_mid_entry())
            .collect();
        for (_, to, caller) in due {
            let is_locked = self.shard.locks().knows(to.id);
            if is_locked {
                let pin = Pin {
                    rows: Arc::new(self.replica.snapshot().into()),
                    arcs: self.shard.ownership.arcs.clone(),
                    taken_by: to.id,
                    wall_ms: self.context.wall_ms,
                    used_ms: self.context.now_ms,
                };
                self.shard.pins.by_caller.insert(caller, pin);
            }
            self.reply(
                to,
                if is_locked { TxnReply::Read(vec![Fetched::Flag(true)]) } else { TxnReply::Restart },
            );
        }
    }

    pub(super) fn resume_reads(&mut self) -> Result<(), Fault> {
        let due: Vec<_> = self.state.reads.extract_if(.., |read| read.is_due(self.replica)).collect();
        for read in due {
            match self.shard.locks().knows(read.to.id) {
                true => self.read(read)?,
                false => self.reply(read.to, TxnReply::Restart),
            }
        }
        Ok(())
    }

    /// No barrier is needed yet: that of the vote covers what was read.
    fn read(&mut self, mut read: LockedRead) -> Result<(), Fault> {
        *self.context.busy_ms = self.context.now_ms;
        match read.advance(self.shard, self.replica)? {
            true => self.reply(read.to, TxnReply::Read(read.fetched)),
            false => self.state.reads.push(read),
        }
        Ok(())
    }

    fn act_for_participant(&mut self) -> Result<(), Fault> {
        for action in self.shard.participant.take_actions() {
            match action {
                ParticipantAction::Send(to, message) => self.send(to, message),
                ParticipantAction::Read(to, fetches) => self.read(LockedRead::new(to, fetches))?,
                ParticipantAction::Pin(to, caller) => {
                    self.shard.pins.takers.push(to.id);
                    self.state.pending_pins.push((full_barrier(self.replica), to, caller))
                }
                ParticipantAction::Evaluate(to, groups, parts) => {
                    let evaluated = self.evaluate(to.id, &parts)?;
                    self.shard.participant.prepare(to, groups, evaluated);
                    self.act_for_participant()?;
                }
                ParticipantAction::Store(changes) => self.store(changes),
                ParticipantAction::Apply(writes) => self.apply(writes)?,
                ParticipantAction::Observe(after) => {
                    self.shard.save_after(&after, &mut overlay_of(self.replica))
                }
                ParticipantAction::Vote { to, outcomes, is_logged } => {
                    let barrier = full_barrier(self.replica);
                    let vote = Vote { outcomes, frontier: self.shard.frontier(barrier.index()) };
                    self.reply_after(
                        if is_logged { barrier.paced() } else { barrier },
                        to,
                        TxnReply::Vote(vote),
                    );
                }
                ParticipantAction::Acknowledge(to) => {
                    let barrier = lazy_barrier(self.replica);
                    self.reply_after(barrier, to, TxnReply::Forgotten);
                }
            }
        }
        Ok(())
    }

    fn reply(&mut self, to: ReplyTo, reply: TxnReply) {
        self.send(to.node, self.shard.participant.message(to, reply));
    }

    fn reply_after(&mut self, barrier: Barrier, to: ReplyTo, reply: TxnReply) {
        self.outgoing.send(
            barrier,
            to.node,
            NodeMessage::Transaction(self.shard.participant.message(to, reply)),
        );
    }
}

struct GroupConditions<'a> {
    ownership: &'a Ownership,
    export: Option<&'a Export>,
    replica: &'a Replica,
    context: &'a LeaderContext<'a>,
}

impl Directory for GroupConditions<'_> {
    fn leader(&self, group: GroupId) -> Option<Leader> {
        self.context.leader(group)
    }

    fn has_erased(&self, group: GroupId) -> bool {
        self.context.has_erased(group)
    }

    fn is_any_disk_full(&self) -> bool {
        self.context.is_any_disk_full()
    }
}

impl Conditions for GroupConditions<'_> {
    fn can_serve(&self, target: Target) -> bool {
        match target {
            Target::Whole => !self.export.is_some_and(Export::is_frozen),
            _ => target.points().is_none_or(|points| serves(self.ownership, self.export, points)),
        }
    }

    fn full_disk(&self, writes: &WriteSet, only_frees_room: bool) -> Option<String> {
        let &Self { replica, context, .. } = self;
        let is_spared = || {
            (only_frees_room || writes.only_deletes())
                && takes_write_set(writes.row_bytes(), replica, context)
        };
        full_disk(replica, context).filter(|_| !is_spared())
    }
}
