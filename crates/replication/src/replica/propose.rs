//! A leader's way from evaluated effects to log entries.
//!
//! The effects of many requests gather in one *open* entry. It is proposed at the end of a turn, or when it is large.

use bytes::Bytes;

use super::{Leadership, Replica};
use crate::entry::EntryKind;
use crate::host::Host;
use crate::overlay::Overlay;

/// While this many entries are unapplied the open one keeps growing, so slow rounds carry large entries.
const ENTRIES_IN_FLIGHT: usize = 16;
/// An entry of this size is proposed at the next barrier.
pub(super) const ENTRY_BYTES: usize = 1 << 20;
const UNAPPLIED_BYTES: usize = 8 << 20;

impl Replica {
    /// Whether this replica leads, has applied all that was ever committed, and is not transferring leadership.
    pub fn can_evaluate(&self) -> bool {
        let is_current = |leadership: &Leadership| self.applied_index() >= leadership.first_index;
        self.leadership.as_ref().is_some_and(is_current) && self.consensus.successor().is_none()
    }

    /// The rows to evaluate against. Follow with [`Self::barrier`] or [`Self::forget_reads`].
    pub fn overlay(&mut self) -> Option<Overlay<'_>> {
        let can_evaluate = self.can_evaluate();
        let leadership = self.leadership.as_mut().filter(|_| can_evaluate)?;
        Some(Overlay {
            pending: &mut leadership.pending,
            is_cold: self.store.is_cold(),
            may_wait: true,
            applied: self.store.as_mut(),
            last_index: self.consensus.last_index(),
        })
    }

    /// While it lingers, effects that no barrier waits for stay in the open entry, to share a sync with the next ones.
    pub fn linger(&mut self, is_lingering: bool) {
        if let Some(leadership) = &mut self.leadership {
            leadership.is_lingering = is_lingering;
        }
    }

    /// Whether writes should wait for earlier ones to be applied, or for a follower to catch up.
    pub fn is_saturated(&self) -> bool {
        let Some(Leadership { pending, pacing, .. }) = &self.leadership else { return false };
        let bytes = pending.total_bytes();
        bytes >= UNAPPLIED_BYTES || !self.unapplied.may_grow(bytes) || pacing.holds_back(pending.open_bytes())
    }

    /// Brings what [`Self::is_saturated`] goes by up to date, for this group and the others.
    pub(super) fn update_saturation(&mut self, host: &Host) {
        self.unapplied.set(self.unapplied_bytes());
        if let Some(leadership) = &mut self.leadership {
            leadership.pacing.refill(host.now_ms);
        }
    }

    /// The effects that this leader has evaluated and not yet applied.
    pub fn unapplied_bytes(&self) -> usize {
        self.leadership.as_ref().map_or(0, |leadership| leadership.pending.total_bytes())
    }

    /// Has every replica report a [`crate::Checksum`] that carries `request`. Only if [`Self::can_evaluate`].
    pub fn propose_checksum(&mut self, request: Bytes) {
        self.propose(EntryKind::Checksum, request);
    }

    pub(super) fn propose(&mut self, kind: EntryKind, data: Bytes) {
        // Barriers count on the open entry taking the next index.
        self.propose_effects();
        self.consensus.append(kind, data);
    }

    pub(super) fn propose_effects_if_due(&mut self) {
        let Some(leadership) = &self.leadership else { return };
        let is_due = !leadership.is_lingering || leadership.awaited_index > self.consensus.last_index();
        if is_due && leadership.pending.sealed_count() < ENTRIES_IN_FLIGHT {
            self.propose_effects();
        }
    }

    /// Proposes the open entry, if it has effects.
    pub(super) fn propose_effects(&mut self) {
        let Some(Leadership { term, pending, wall_us, pacing, .. }) = &mut self.leadership else { return };
        if pending.has_open_effects() {
            assert_eq!(
                *term,
                self.consensus.term(),
                "effects belong to the term that they were evaluated in"
            );
            let data = pending.seal(self.consensus.last_index().next(), wall_us.get(), |key| {
                self.store.recently_written(key)
            });
            pacing.charge(data.len());
            self.consensus.append(EntryKind::Effects, data);
        }
    }
}
