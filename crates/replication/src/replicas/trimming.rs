//! Deciding how much of the shared log can go.

use super::Replicas;
use crate::host::Host;
use crate::replica::Replica;

/// After this long without a write, stores are flushed so that the log shrinks and a restart is quick.
const QUIET_MS: u64 = 5_000;

/// The index of the log's entries may take as much memory as the buffers, or this much if that is more.
const LEAST_INDEX_BYTES: usize = 8 << 20;

/// The log may take one part in this many of the room that the stores leave on the disk.
const PARTS_OF_ROOM: u64 = 4;
/// Followers get this many segments however full the disk is.
const LEAST_KEPT_SEGMENTS: u32 = 2;

pub(super) struct Trimming {
    /// The first and the last batch of the latest copy of every vote and of the node's state.
    checkpoint: Option<(u64, u64)>,
    /// The end of the log at the previous tick, and when it last grew.
    log_end: u64,
    grown_ms: u64,
    /// Drawn anew for each flush, so that a group's replicas do not all flush at once.
    extra_segments: u32,
}

impl Trimming {
    pub fn new(host: &mut Host) -> Self {
        Self { checkpoint: None, log_end: 0, grown_ms: 0, extra_segments: draw_extra_segments(host) }
    }
}

fn draw_extra_segments(host: &mut Host) -> u32 {
    host.rng.u32(..=host.settings.replay_segments)
}

impl Replicas {
    pub(super) fn trim_log(&mut self) -> Option<u32> {
        // Replicas that are not open yet need all that they have.
        let (oldest, newest) = self.host.log.segments().filter(|_| self.replayed.is_empty())?;
        let segments = newest - oldest + 1;
        let room = self.host.free_bytes / u64::from(wal::SEGMENT_BYTES) + u64::from(segments);
        let share = u32::try_from(room / PARTS_OF_ROOM).unwrap_or(u32::MAX);
        // The log grows on while the stores flush.
        self.flush_stores_that_hold_the_log(newest, share / 2);
        self.host.kept_segments = self.affordable_segments(segments).min(share.max(LEAST_KEPT_SEGMENTS));
        let needed = |replica: &Replica| {
            [
                replica.replay_segment(),
                replica.follower_segment(&self.host, newest),
                replica.observer_segment(&self.host, newest),
            ]
        };
        let kept_whole = self.rebuilds.values().map(|rebuild| rebuild.first_segment(&self.host));
        // The last full segment stays for followers, should this node come to lead.
        let keep_from = self
            .by_group
            .values()
            .flat_map(needed)
            .chain(kept_whole)
            .flatten()
            .fold(newest.saturating_sub(1), u32::min);
        if keep_from <= oldest {
            return None;
        }
        let keep_from = self.checkpoint_segment(keep_from)?.min(keep_from);
        self.by_group.values_mut().for_each(|replica| replica.cut_log_before(keep_from));
        self.host.log.forget_before(keep_from);
        self.trimming.extra_segments = draw_extra_segments(&mut self.host);
        Some(keep_from)
    }

    /// A log of small entries can't be kept as long, because each one takes memory.
    fn affordable_segments(&self, segments: u32) -> u32 {
        let settings = &self.host.settings;
        let index_bytes: usize = self.by_group.values().map(Replica::log_index_bytes).sum();
        let affordable = self.host.share_of(settings.buffer_bytes).max(LEAST_INDEX_BYTES)
            / (index_bytes / segments as usize).max(1);
        let affordable = u32::try_from(affordable).unwrap_or(u32::MAX);
        affordable.min(settings.recovering_follower_segments).max(settings.absent_follower_segments)
    }

    fn flush_stores_that_hold_the_log(&mut self, newest: u32, most_segments: u32) {
        let log_end = self.host.log.synced.borrow().end();
        if std::mem::replace(&mut self.trimming.log_end, log_end) != log_end {
            self.trimming.grown_ms = self.host.now_ms;
        }
        let quiet = self.host.now_ms - self.trimming.grown_ms > QUIET_MS && self.host.log.is_idle();
        let limit = if quiet { 1 } else { self.host.settings.replay_segments + self.trimming.extra_segments };
        for replica in self.by_group.values_mut() {
            if replica.replay_segment().is_some_and(|segment| newest - segment > limit.min(most_segments)) {
                replica.request_flush();
            }
        }
    }

    /// The segment of a synced checkpoint that is not before `wanted`. If there is none, starts one.
    fn checkpoint_segment(&mut self, wanted: u32) -> Option<u32> {
        if self.node_state.is_none() && self.ids().next().is_none() {
            return Some(wanted);
        }
        if let Some((first, last)) = self.trimming.checkpoint {
            if !self.host.log.is_synced(last) {
                return None;
            }
            let position = self.host.log.synced.borrow().position(first);
            if let Some(position) = position.filter(|position| position.segment >= wanted) {
                return Some(position.segment);
            }
        }
        self.host.log.begin_group();
        let first = self.host.log.newest_batch();
        if let Some(node_state) = self.node_state.clone() {
            self.host.log.write_node_state(node_state);
        }
        self.for_each(Replica::checkpoint);
        for rebuild in self.rebuilds.values() {
            rebuild.checkpoint(&mut self.host);
        }
        self.trimming.checkpoint = Some((first, self.host.log.newest_batch()));
        None
    }
}
