//! Deciding, for all stores of a node, what merges may cost and whether writers have room.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::StoreId;
use crate::ballast::Ballast;
use crate::compaction::Demand;
use crate::disk::Version;
use crate::node::Node;
use crate::space::Space;
use crate::state::OpenStore;

const LEAST_REVIEW_BYTES: u64 = 256 << 10;

/// A store as its owner last saw it. Other loops go by this, because the store itself may be busy for long.
struct Summary {
    version: Arc<Version>,
    demand: Demand,
    is_stalled: bool,
}

#[derive(Default)]
struct Findings {
    stores: BTreeMap<StoreId, Summary>,
    /// Whether writers would take the room that merges need.
    lacks_reserve: bool,
}

pub struct SpaceWatch {
    findings: Mutex<Findings>,
    ballast: Arc<Ballast>,
    is_disk_full: AtomicBool,
    /// The intake at which writers may have come close to the reserve.
    review_at_bytes: AtomicU64,
}

impl SpaceWatch {
    pub fn new(dir: &Path) -> Self {
        let (findings, is_disk_full, review_at_bytes) = Default::default();
        Self { findings, ballast: Arc::new(Ballast::find(dir)), is_disk_full, review_at_bytes }
    }

    pub fn is_disk_full(&self) -> bool {
        self.is_disk_full.load(Relaxed)
    }

    pub fn is_review_due(&self, node: &Node) -> bool {
        node.directory.intake.bytes() >= self.review_at_bytes.load(Relaxed)
    }

    /// `own` are the caller's stores.
    pub fn measure(&self, own: &[(StoreId, Arc<OpenStore>)], is_quiet: bool, node: &Node) -> Space {
        // If the disk can't be measured, a flush finds out what is wrong with it.
        let free_bytes = node.directory.free_bytes().unwrap_or(u64::MAX);
        let mut space = Space::new(node.budget, free_bytes, is_quiet || self.is_disk_full());
        let summaries = &mut self.findings.lock().stores;
        // The last holder of a version deletes its files.
        let mut outdated: Vec<_> = summaries
            .extract_if(.., |id, _| !node.stores.read().contains_key(id))
            .map(|(_, closed)| closed.version)
            .collect();
        for (id, store) in own {
            let version = store.read(|state| state.version.clone());
            let summary = Summary { version: version.clone(), demand: Demand::default(), is_stalled: false };
            let summary = summaries.entry(*id).or_insert(summary);
            if !Arc::ptr_eq(&summary.version, &version) {
                outdated.push(std::mem::replace(&mut summary.version, version));
            }
        }
        if !outdated.is_empty() {
            node.background.janitor.discard(outdated);
        }
        summaries.values().for_each(|summary| space.add(&summary.version));
        space.intake_bytes = node.directory.intake.bytes();
        space.passing_bytes = (node.directory.on_disk.bytes() as u64).saturating_sub(space.file_bytes);
        space
    }

    /// Starts the merges that are due in the caller's stores, and decides what writers may do.
    pub fn review(&self, own: &[(StoreId, Arc<OpenStore>)], is_quiet: bool, node: &Node) {
        let space = self.measure(own, is_quiet, node);
        let Findings { stores, lacks_reserve } = &mut *self.findings.lock();
        for (id, store) in own {
            let summary = stores.get_mut(id).expect("just measured");
            store.write(|state| {
                state.start_merges(&space, node);
                (summary.demand, summary.is_stalled) = (state.demand(&space), state.is_disk_full());
            });
        }
        let Demand { share, slowdown } =
            stores.values().map(|it| it.demand).fold(Demand::default(), Demand::max);
        node.directory.merge_share.set(share);
        node.set_merge_cost(slowdown * node.directory.merge_cost.seconds_per_byte());

        // Writers must not be let in and out at every step.
        let reserve_bytes = space.reserve_bytes() + u64::from(*lacks_reserve) * space.reserve_bytes() / 2;
        let is_stalled = stores.values().any(|summary| summary.is_stalled);
        let needed_bytes =
            reserve_bytes + self.keep_ballast(&space, is_stalled, node) + node.unflushed_bytes() as u64;
        *lacks_reserve = space.spare_bytes() < needed_bytes;
        self.is_disk_full.store(*lacks_reserve || is_stalled, Relaxed);
        // A write takes room in the log too, and more than its rows.
        let room_bytes = space.spare_bytes().saturating_sub(needed_bytes) / 4;
        self.review_at_bytes.store(space.intake_bytes + room_bytes.max(LEAST_REVIEW_BYTES), Relaxed);
        if self.is_disk_full() {
            node.tick_soon();
        }
    }

    /// Gives the ballast up when work can't go on without its room. Returns how much of it is missing.
    fn keep_ballast(&self, space: &Space, is_stalled: bool, node: &Node) -> u64 {
        let (held_bytes, wanted_bytes) = (self.ballast.bytes(), space.ballast_bytes());
        let missing_bytes = wanted_bytes.saturating_sub(held_bytes);
        let has_room = missing_bytes > 0 && space.free_bytes >= missing_bytes + space.reserve_bytes();
        let bytes = match is_stalled || space.is_stuck() {
            true => 0,
            false if has_room || held_bytes > 2 * wanted_bytes => wanted_bytes,
            false => held_bytes,
        };
        if bytes != held_bytes {
            let ballast = self.ballast.clone();
            node.background.janitor.run(move || ballast.resize(bytes));
        }
        missing_bytes
    }
}
