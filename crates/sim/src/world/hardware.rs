//! What can go wrong with a machine that keeps running, and what can be seen of its disk.

use super::machine::WALL_ORIGIN_US;
use super::{MachineId, World};
use crate::Damage;

impl World {
    /// A paused process takes no input and sends no heartbeat.
    pub fn set_paused(&mut self, id: MachineId, paused: bool) {
        self.note(format_args!("n{id} paused: {paused}"));
        if let Some(process) = &mut self.machines[id].process {
            process.paused = paused;
            self.wake_all(id);
        }
    }

    pub fn step_clock(&mut self, id: MachineId, step_ms: i64) {
        self.note(format_args!("n{id} steps its clock by {step_ms} ms"));
        let origin_us = &mut self.machines[id].wall_origin_us;
        *origin_us = origin_us.saturating_add_signed(step_ms * 1000);
    }

    /// Makes the clock wrong, on top of its steps. An error of 0 mends it.
    pub fn set_clock_error(&mut self, id: MachineId, error_ms: i64) {
        self.note(format_args!("n{id} has a clock error of {error_ms} ms"));
        self.machines[id].clock_error_ms = error_ms;
    }

    pub fn has_wrong_clock(&self) -> bool {
        self.machines.iter().any(|machine| machine.clock_error_ms != 0)
    }

    /// What a clock shows that was never set.
    pub fn true_wall_us(&self) -> u64 {
        WALL_ORIGIN_US + self.now_us
    }

    pub fn set_log_stalled(&mut self, id: MachineId, stalled: bool) {
        self.note(format_args!("n{id} log stalled: {stalled}"));
        self.machines[id].log_stalled = stalled;
    }

    pub fn set_backlogged(&mut self, id: MachineId, backlogged: bool) {
        self.note(format_args!("n{id} backlogged: {backlogged}"));
        self.machines[id].shelf.set_backlogged(backlogged);
        self.wake_all(id);
    }

    /// On a full disk flushes wait and snapshots fail. The log goes on in the room that it has set aside.
    pub fn set_disk_full(&mut self, id: MachineId, full: bool) {
        self.machines[id].shelf.set_full(full);
        self.tell(id, move |node| report_disk(node, full));
    }

    /// The disk has no room for a second copy of any store.
    pub fn make_disk_tight(&mut self, id: MachineId) {
        self.machines[id].shelf.set_tight(true);
    }

    /// Only what the node is told of its disk changes.
    pub fn set_free_bytes(&mut self, id: MachineId, free_bytes: u64) {
        self.tell(id, move |node| node.set_free_bytes(free_bytes));
    }

    /// As when deletions have taken all that a full disk had set aside.
    pub fn spend_reserve(&mut self, id: MachineId) {
        self.set_backlogged(id, true);
        self.tell(id, |node| node.set_reserve(false));
    }

    /// Undoes every fault but damage, and starts nothing.
    pub fn end_faults(&mut self) {
        self.heal_network();
        for id in self.machines() {
            self.set_paused(id, false);
            self.set_clock_error(id, 0);
            self.set_log_stalled(id, false);
            self.set_backlogged(id, false);
            self.set_disk_full(id, false);
        }
    }

    /// `nth` counts round the machine's stores, oldest first. In a new cluster that is the order of their groups.
    ///
    /// A node that finds the only replica of a group damaged stops, which fails the run.
    pub fn damage_store(&mut self, id: MachineId, nth: usize, damage: Damage) {
        self.note(format_args!("n{id} store {nth} is damaged: {damage:?}"));
        self.machines[id].was_damaged = true;
        self.machines[id].shelf.damage(nth, damage);
    }

    /// Whether the machine has a damaged store, found or not.
    pub fn is_damaged(&self, id: MachineId) -> bool {
        self.machines[id].shelf.is_damaged()
    }

    pub fn store_count(&self, id: MachineId) -> usize {
        self.machines[id].shelf.store_count()
    }

    pub fn snapshots_installed(&self, id: MachineId) -> u64 {
        self.machines[id].shelf.installs()
    }

    /// Has some of the machine's rows leave its memory, if [`crate::Tuning::cold_percent`] is set.
    pub fn evict(&self, id: MachineId) {
        self.machines[id].shelf.evict();
    }

    /// How often the machine's workers have met what is only on disk: how often they waited, and how often not.
    pub fn cold_reads(&self, id: MachineId) -> (u64, u64) {
        self.machines[id].shelf.cold_reads()
    }

    pub fn rows_read(&self, id: MachineId) -> u64 {
        self.machines[id].shelf.rows_read()
    }

    /// The size of the rows of a machine that has never restarted or installed a snapshot.
    pub fn stored_bytes(&self, id: MachineId) -> i64 {
        self.machines[id].shelf.grown_bytes()
    }

    pub fn log_segments(&self, id: MachineId) -> u32 {
        self.machines[id].log.segments_in_use()
    }
}

pub(super) fn report_disk(node: &mut worker::Node, full: bool) {
    node.set_disk_full(full);
    node.set_reserve(full);
    node.set_free_bytes(if full { 0 } else { u64::MAX });
}
