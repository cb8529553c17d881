//! Running one batch against the draft.

use bytes::Bytes;
use commands::{Command, DATABASES};
use replication::{Draft, Fault, NodeId, Replica};
use resp::Writer;
use ring::GroupId;

use super::Scene;
use super::receipts::{Found, ReceiptSlot};
use super::shard::Shard;
use super::view::DraftView;
use crate::operation::{Batch, Dialect, Operation, Outcome};
use crate::topology::CONTROL_GROUP;
use crate::{Refusal, control};

/// Once a batch's replies and effects are this large, its other commands are handed back unrun.
/// That bounds the receipt, the entry, and what a client that does not read can make a node hold.
const BATCH_OUTPUT_BYTES: usize = 2 << 20;

pub(super) struct Evaluation<'a, 'b> {
    pub group: GroupId,
    pub shard: &'a mut Shard,
    pub replica: &'a mut Replica,
    pub rng: &'a mut fastrand::Rng,
    pub scene: &'a mut Scene<'b>,
    /// The node because of which writes are refused.
    pub full_disk: Option<NodeId>,
}

/// The replies of one batch.
#[derive(Default)]
struct Replies {
    current: Vec<u8>,
    taken_bytes: usize,
}

impl Replies {
    fn is_full(&self, draft: &Draft) -> bool {
        self.taken_bytes + self.current.len() + draft.written_bytes() >= BATCH_OUTPUT_BYTES
    }

    fn take(&mut self) -> Bytes {
        self.taken_bytes += self.current.len();
        if self.current.len() >= BATCH_OUTPUT_BYTES {
            return std::mem::take(&mut self.current).into();
        }
        let bytes = Bytes::copy_from_slice(&self.current);
        self.current.clear();
        bytes
    }
}

impl Evaluation<'_, '_> {
    /// `None` if the batch is obsolete.
    pub fn run(mut self, origin: NodeId, batch: &Batch) -> Result<Option<Vec<Outcome>>, Fault> {
        let slot = batch.receipt_slot.map(|slot| ReceiptSlot::new(origin, slot, &batch.ticket));
        // The receipt comes before ownership: the keys may have moved on since the batch ran here.
        match slot.as_ref().map(|slot| slot.look_up(&mut draft_of(self.replica))).transpose()? {
            Some(Found::Outcomes(outcomes)) => return Ok(Some(outcomes)),
            Some(Found::Obsolete) => return Ok(None),
            Some(Found::Nothing) | None => {}
        }
        let mut replies = Replies::default();
        let outcomes = batch.operations.iter().map(|operation| self.operate(operation, &mut replies));
        let outcomes = outcomes.collect::<Result<Vec<_>, _>>()?;
        let mut draft = draft_of(self.replica);
        self.shard.save_counts(&mut draft);
        if let Some(slot) = slot.filter(|_| draft.written_bytes() > 0) {
            slot.store(&outcomes, &mut draft);
        }
        Ok(Some(outcomes))
    }

    fn operate(&mut self, operation: &Operation, replies: &mut Replies) -> Result<Outcome, Fault> {
        let is_control = self.group == CONTROL_GROUP;
        Ok(match (operation, self.full_disk) {
            (Operation::Commands(dialect, frames), _) => self.run_commands(*dialect, frames, replies)?,
            (Operation::Keyspace(..), _) if self.shard.is_frozen() => Outcome::Elsewhere(None),
            (Operation::Keyspace(dialect, frame), _) => {
                // Every group must take part, so this runs even in a batch that is full.
                let mut replies = Replies::default();
                self.run_commands(*dialect, std::slice::from_ref(frame), &mut replies).map(|outcome| {
                    match outcome {
                        Outcome::Replies { count: 1, bytes } => {
                            Outcome::Partial { arcs: self.shard.ownership.arcs.clone(), bytes }
                        }
                        _ => Outcome::Elsewhere(None),
                    }
                })?
            }
            (Operation::CountKeys, _) => {
                draft_of(self.replica).note_cached_read();
                Outcome::Keys(self.shard.key_count())
            }
            (Operation::Checksum(request), _) => {
                // This ends the entry, which must hold the counts that go with its rows.
                self.shard.save_counts(&mut draft_of(self.replica));
                self.replica.propose_checksum(request.clone());
                Outcome::Voters(self.replica.members().voters.clone())
            }
            (Operation::Import(attempt, import), None) => {
                self.shard.import(*attempt, import, &mut draft_of(self.replica))?
            }
            (Operation::Change(_), Some(node)) => {
                Outcome::Changed(Err(Refusal::Unavailable(self.disk_full_text(node))))
            }
            (Operation::Change(change), None) if is_control => {
                Outcome::Changed(control::change(change, &mut draft_of(self.replica), self.scene)?)
            }
            (Operation::Moved(id), None) if is_control => {
                control::end_move(*id, &mut draft_of(self.replica), self.scene)?;
                Outcome::Done
            }
            _ => Outcome::Rejected,
        })
    }

    /// Runs commands until one needs a key that is not served here, or the batch is full.
    fn run_commands(
        &mut self,
        dialect: Dialect,
        frames: &[Bytes],
        replies: &mut Replies,
    ) -> Result<Outcome, Fault> {
        *self.scene.busy_ms = self.scene.now_ms;
        let write_refusal = self.full_disk.map(|node| format!("ERR {}", self.disk_full_text(node)));
        let mut draft = draft_of(self.replica);
        let mut view = DraftView::new(&mut draft, self.shard, self.rng, self.scene.wall_ms);
        let mut count = 0;
        for frame in frames {
            if replies.is_full(view.draft) {
                break;
            }
            let mut out = Writer::new(&mut replies.current, dialect.protocol);
            let args = resp::arguments(frame).unwrap_or_default();
            match (resolve(dialect, &args), &write_refusal) {
                (Err(error), _) => out.error(&error),
                (Ok(command), Some(refusal)) if command.is_write() => out.error(refusal),
                (Ok(command), _) => {
                    match command.keys(&args).map(ring::point_of).find(|&point| !view.shard.serves(point)) {
                        Some(point) if count == 0 => {
                            return Ok(Outcome::Elsewhere(view.shard.heir_of(point)));
                        }
                        Some(_) => break,
                        None => commands::execute(command, &args, dialect.db, &mut view, &mut out)?,
                    }
                }
            }
            count += 1;
        }
        view.finish()?;
        Ok(Outcome::Replies { count, bytes: replies.take() })
    }

    fn disk_full_text(&self, node: NodeId) -> String {
        format!(
            "the disk of node {} is full; writes resume when there is room",
            self.scene.topology.name_of(node)
        )
    }
}

/// The router has checked the request already, but it came over the wire.
pub(super) fn resolve(dialect: Dialect, args: &[&[u8]]) -> Result<&'static Command, String> {
    if usize::from(dialect.db) < DATABASES {
        commands::resolve(args)
    } else {
        Err("ERR DB index is out of range".into())
    }
}

fn draft_of(replica: &mut Replica) -> Draft<'_> {
    replica.draft().expect("a batch runs only while a draft is on offer")
}
