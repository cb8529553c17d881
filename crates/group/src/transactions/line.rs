//! Who gets a group's seat next, and who must not wait for it.

use protocol::{Application, NodeId, TransactionId, TxnMessage, TxnStep, Want};
use ring::GroupId;

use super::seat::{Holder, Seat};

/// Behind one that has held the seat this long, a short transaction waits only a while, and then goes on
/// without this group. It has locked keys elsewhere, and holds up its home's other transactions.
const LONG_HOLD_MS: u64 = 100;
const PATIENCE_MS: u64 = 40;

pub(super) struct Applicant {
    pub id: TransactionId,
    pub node: NodeId,
    pub since_ms: u64,
    pub application: Application,
}

impl Applicant {
    fn rank(&self) -> (u64, GroupId) {
        (self.application.age, self.id.home)
    }

    /// Why it must stop waiting for `holder`, if it must.
    fn refusal(&self, holder: &Holder, now_ms: u64) -> Option<TxnStep> {
        if !self.application.is_long && now_ms - holder.since_ms > LONG_HOLD_MS {
            return (now_ms - self.since_ms > PATIENCE_MS).then_some(TxnStep::Busy);
        }
        // One that holds no other seat is waited for by none.
        let may_wait = self.rank() < (holder.age, holder.id.home) || self.application.holds_no_other;
        (!may_wait).then_some(TxnStep::Unseated)
    }
}

/// The next transaction of a prepared holder's home. It locks and reads rows as if that one had committed, so it
/// runs while the decision is being synced. It gets the seat if the holder does commit, and can't prepare before.
pub(super) struct Successor {
    pub holder: Holder,
    postponed: Vec<(NodeId, TxnMessage)>,
}

fn are_rows(wants: &[Want]) -> bool {
    wants.iter().all(|want| want.row().is_some())
}

impl Seat {
    /// Gives a free seat to the oldest in line, or lets the only one there be the holder's successor.
    pub(super) fn admit(&mut self, now_ms: u64) -> Option<Applicant> {
        let oldest = (0..self.line.len()).min_by_key(|&at| self.line[at].rank())?;
        let Applicant { id, application, .. } = &self.line[oldest];
        let follows = |holder: &Holder| {
            holder.prepared.as_ref().is_some_and(|share| share.flushed.is_empty())
                && (holder.id.home, holder.id.term) == (id.home, id.term)
                && are_rows(&application.wants)
        };
        let next = || Holder::new(*id, application.age, now_ms);
        match &self.holder {
            None => self.holder = Some(next()),
            Some(holder) if self.line.len() == 1 && self.successor.is_none() && follows(holder) => {
                self.successor = Some(Successor { holder: next(), postponed: Vec::new() });
            }
            Some(_) => return None,
        }
        Some(self.line.swap_remove(oldest))
    }

    /// Keeps a note of the successor's that needs the seat itself. Gives any other back.
    pub(super) fn postpone(&mut self, from: NodeId, note: TxnMessage) -> Option<TxnMessage> {
        let needs_seat = match &note.step {
            TxnStep::Read(wants) => !are_rows(wants),
            step => matches!(step, TxnStep::Prepare { .. }),
        };
        match &mut self.successor {
            Some(successor) if needs_seat && successor.holder.id == note.id => {
                successor.postponed.push((from, note))
            }
            _ => return Some(note),
        }
        None
    }

    /// Seats the successor, or else drops it. Returns its notes, to be read now.
    pub(super) fn end_succession(&mut self, is_seated: bool, now_ms: u64) -> Vec<(NodeId, TxnMessage)> {
        let Some(Successor { mut holder, postponed }) = self.successor.take() else { return Vec::new() };
        if is_seated {
            holder.since_ms = now_ms;
            self.holder = Some(holder);
        }
        postponed
    }

    /// Takes those out of the line who must not wait for the holder, each with what to tell it.
    pub(super) fn turn_away(&mut self, is_stuck: bool, now_ms: u64) -> Vec<(NodeId, TransactionId, TxnStep)> {
        let mut refused = Vec::new();
        let Some(holder) = &self.holder else { return refused };
        self.line.retain(|applicant| {
            // A prepared holder waits for no seat, so all may wait for it.
            let refusal = match holder.prepared {
                Some(_) => is_stuck.then_some(TxnStep::Stuck),
                None => applicant.refusal(holder, now_ms),
            };
            refusal.map(|step| refused.push((applicant.node, applicant.id, step))).is_none()
        });
        refused
    }
}
