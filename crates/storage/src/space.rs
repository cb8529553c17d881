//! How much garbage the stores of a node may keep, given their size and the disk's.

use crate::budget::Budget;
use crate::disk::Version;

/// The most garbage for each live byte, on a roomy disk and on a nearly full one. Each halving doubles the writes.
const MOST_GARBAGE: f64 = 0.5;
const LEAST_GARBAGE: f64 = 0.06;
/// What all stores together may keep besides, in write buffers. Without it a small store would be merged at each flush.
const SLACK_BUFFERS: u64 = 8;
/// A sweep starts at this part of the limit.
const SWEEP_FROM: f64 = 0.4;
/// A quiet store gives its garbage back once that is one part in so many.
const QUIET_PARTS: u64 = 25;
/// The log takes and gives back about this much between two flushes.
const MOST_MARGIN_BYTES: u64 = 512 << 20;

/// For the table and the manifest that record a deletion.
const LEAST_BALLAST_BYTES: u64 = 256 << 10;

/// What a node's stores take, and what the disk has left.
#[derive(Clone, Copy)]
pub struct Space {
    pub budget: Budget,
    pub free_bytes: u64,
    pub file_bytes: u64,
    /// Tables that are being written, or are about to go.
    pub passing_bytes: u64,
    pub garbage_bytes: u64,
    pub largest_table_bytes: u64,
    pub stores: u64,
    /// The bytes that were ever applied.
    pub intake_bytes: u64,
    /// Whether there are hardly any writes, so that merges are in nobody's way.
    pub is_quiet: bool,
}

impl Space {
    pub fn new(budget: Budget, free_bytes: u64, is_quiet: bool) -> Self {
        Self {
            budget,
            free_bytes,
            file_bytes: 0,
            passing_bytes: 0,
            garbage_bytes: 0,
            largest_table_bytes: 0,
            stores: 0,
            intake_bytes: 0,
            is_quiet,
        }
    }

    pub fn add(&mut self, version: &Version) {
        self.file_bytes += version.file_bytes();
        self.garbage_bytes += version.garbage.bytes();
        let largest = version.tables().map(|table| table.info.file_bytes).max();
        self.largest_table_bytes = self.largest_table_bytes.max(largest.unwrap_or(0));
        self.stores += 1;
    }

    /// What would be free between two steps. Unlike the free space itself, it does not swing with each.
    pub fn spare_bytes(&self) -> u64 {
        self.free_bytes.saturating_add(self.passing_bytes.min(self.margin_bytes()))
    }

    /// What the smallest step may need. Writers must leave it, or deleting keys could free nothing.
    pub fn reserve_bytes(&self) -> u64 {
        2 * self.largest_table_bytes
    }

    /// What is kept back in a file, for when the log or another program has taken the reserve.
    pub fn ballast_bytes(&self) -> u64 {
        let least_bytes = if self.stores == 0 { 0 } else { LEAST_BALLAST_BYTES };
        self.reserve_bytes().min(2 * self.budget.table_bytes as u64) + least_bytes
    }

    /// Whether there is much garbage, and too little room for a step that frees some.
    pub fn is_stuck(&self) -> bool {
        self.spare_bytes() < self.largest_table_bytes + LEAST_BALLAST_BYTES
            && self.garbage_bytes > self.file_bytes / QUIET_PARTS
    }

    /// What garbage must leave free for steps, flushes and the log.
    fn margin_bytes(&self) -> u64 {
        let work_bytes = 2 * self.reserve_bytes() + self.budget.backlog_bytes as u64;
        work_bytes.max(MOST_MARGIN_BYTES.min(self.file_bytes / 7))
    }

    pub fn is_short(&self) -> bool {
        self.free_bytes < self.margin_bytes()
    }

    /// About how much a step reads.
    pub fn step_bytes(&self) -> u64 {
        (self.free_bytes / 8).min(2 * self.budget.table_bytes as u64)
    }

    /// Below 0 a store needs no sweep. At 1 it has all the garbage that it may.
    pub fn debt(&self, version: &Version) -> f64 {
        (version.garbage.bytes() as f64 / self.limit_bytes(version) - SWEEP_FROM) / (1.0 - SWEEP_FROM)
    }

    pub fn garbage_at(&self, debt: f64, version: &Version) -> f64 {
        self.limit_bytes(version) * (SWEEP_FROM + debt * (1.0 - SWEEP_FROM))
    }

    fn limit_bytes(&self, version: &Version) -> f64 {
        let live_bytes = version.live_bytes() as f64;
        let room_bytes = self.garbage_bytes as f64 + self.spare_bytes() as f64 - self.margin_bytes() as f64;
        (room_bytes * version.file_bytes() as f64 / self.file_bytes.max(1) as f64)
            .min(MOST_GARBAGE * live_bytes + self.slack_bytes() as f64)
            .max(LEAST_GARBAGE * live_bytes + self.slack_bytes().min(self.spare_bytes() / 8).max(1) as f64)
    }

    pub fn tolerated_when_quiet(&self, version: &Version) -> u64 {
        (version.file_bytes() / QUIET_PARTS).max(self.negligible_bytes())
    }

    /// Whether a flush that turns `freed_bytes` into garbage is worth making for that alone.
    pub fn is_worth_a_flush(&self, version: &Version, freed_bytes: u64) -> bool {
        match self.is_quiet {
            true => {
                freed_bytes > 0 && freed_bytes + version.garbage.bytes() > self.tolerated_when_quiet(version)
            }
            false => freed_bytes > self.slack_bytes().max(version.file_bytes() / 2),
        }
    }

    fn slack_bytes(&self) -> u64 {
        SLACK_BUFFERS * self.budget.buffer_bytes as u64 / self.stores.max(1)
    }

    fn negligible_bytes(&self) -> u64 {
        (self.budget.buffer_bytes as u64 / 256).min(self.free_bytes / 16).max(1)
    }
}
