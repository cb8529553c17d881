//! Reading, locking and logging for a group's participant.

use std::ops::Range;

use bytes::Bytes;
use commands::rows::KeyId;
use control::Leader;
use protocol::{Fetch, Fetched, NodeMessage, PREFETCHED_REQUESTS, TxnReply, Unavailable, Vote, WriteSet};
use replication::{Barrier, Fault, Overlay, Replica};
use ring::GroupId;
use smallvec::SmallVec;
use storage::{Direction, ReadRows};
use txn::{Conditions, Directory, Participant, ParticipantAction, ReplyTo, Target};

use super::TransactionTurn;
use crate::context::LeaderContext;
use crate::export::Export;
use crate::full_disk::{full_disk, takes_write_set};
use crate::outgoing::{full_barrier, lazy_barrier};
use crate::overlay::overlay_of;
use crate::ownership::Ownership;
use crate::pins::Pin;
use crate::shard::{Shard, serves};

const PAGE_BYTES: usize = 1 << 20;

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
            .extract_if(.., |(barrier, ..)| self.replica.has_passed(barrier))
            .collect();
        for (_, to, caller) in due {
            let is_locked = self.shard.locks().knows(to.id);
            if is_locked {
                let pin = Pin {
                    rows: self.replica.snapshot(),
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

    fn act_for_participant(&mut self) -> Result<(), Fault> {
        for action in self.shard.participant.take_actions() {
            match action {
                ParticipantAction::Send(to, message) => self.send(to, message),
                // No barrier is needed yet: that of the vote covers what was read.
                ParticipantAction::Read(to, fetches) => {
                    let fetched = read(self.shard, &fetches, &mut overlay_of(self.replica))?;
                    *self.context.busy_ms = self.context.now_ms;
                    self.reply(to, TxnReply::Read(fetched));
                }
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

fn read(
    shard: &Shard,
    fetches: &[Result<Fetch, Unavailable>],
    overlay: &mut Overlay,
) -> storage::Result<Vec<Fetched>> {
    let mut fetched = Vec::with_capacity(fetches.len());
    for some in fetches.chunks(PREFETCHED_REQUESTS) {
        overlay.prefetch(&some.iter().flatten().filter_map(Fetch::row).collect::<SmallVec<[_; 16]>>());
        for fetch in some {
            fetched.push(match fetch {
                Ok(Fetch::Row(key)) => {
                    let claims = KeyId::of_row(key).into_iter().flat_map(|key| shard.wait_queues.claims(key));
                    Fetched::Row(overlay.get(key)?, claims.collect())
                }
                Ok(Fetch::Page { rows, backward, most_rows, .. }) => {
                    read_page(rows, *backward, *most_rows, overlay)?
                }
                Ok(Fetch::Whole) => {
                    Fetched::Whole(shard.ownership.arcs.clone(), Box::new(*shard.counts.read(overlay)))
                }
                Ok(Fetch::Watched(key, caller)) => {
                    Fetched::Flag(shard.watches.read(overlay).is_intact(*key, *caller))
                }
                Ok(Fetch::Pin(_) | Fetch::CodeCopies) => Fetched::Flag(false),
                Err(cause) => Fetched::Unavailable(*cause),
            });
        }
    }
    Ok(fetched)
}

fn read_page(
    range: &Range<Bytes>,
    backward: bool,
    most_rows: usize,
    overlay: &mut Overlay,
) -> storage::Result<Fetched> {
    let (mut rows, mut bytes, mut is_last) = (Vec::new(), 0, true);
    let direction = if backward { Direction::Backward } else { Direction::Forward };
    overlay.scan(&range.start[..]..&range.end[..], direction, &mut |key, value| {
        rows.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
        bytes += key.len() + value.len();
        is_last = rows.len() < most_rows && bytes < PAGE_BYTES;
        is_last
    })?;
    Ok(Fetched::Page { rows, is_last })
}
