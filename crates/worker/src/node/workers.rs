//! What the node knows of its workers, and what it has yet to tell them.

use std::collections::BTreeSet;
use std::sync::Arc;

use control::TimeBasis;
use protocol::MAIN_WORKER;

use crate::Worker;
use crate::post::{Condition, Directory, Heard, Item, Report};

pub(super) struct Workers {
    /// The latest of each.
    pub reports: Vec<Report>,
    /// The workers whose periodic report was asked for and has not come.
    awaited_reports: BTreeSet<usize>,
    heard: Vec<Heard>,
    reconciles: bool,
    wants_report: bool,
    /// What the last directory was made of. `None` if the next is due anyway.
    told: Option<(u64, u64, TimeBasis, Condition)>,
    released_before: u32,
}

impl Workers {
    /// Until they report, the others count as having the main worker's topology, and as needing all of the log.
    pub fn new(main: &Worker) -> Self {
        let first = Report {
            topology: main.report().topology,
            awaited_groups: Some(Vec::new()),
            ..Report::default()
        };
        Self {
            reports: vec![first; main.id.count],
            awaited_reports: BTreeSet::new(),
            heard: Vec::new(),
            reconciles: false,
            wants_report: false,
            told: None,
            released_before: 0,
        }
    }

    pub fn note_heartbeat(&mut self, heard: Heard) {
        self.heard.push(heard);
        self.told = None;
    }

    pub fn ask_to_reconcile(&mut self) {
        (self.reconciles, self.told) = (true, None);
    }

    /// Asks for reports. Returns whether the heartbeat should go without them: there are none to wait for, or the
    /// last ones are still missing.
    pub fn ask_for_reports(&mut self) -> bool {
        let is_late = !self.awaited_reports.is_empty();
        self.awaited_reports.extend(MAIN_WORKER + 1..self.reports.len());
        (self.wants_report, self.told) = (true, None);
        is_late || self.awaited_reports.is_empty()
    }

    /// Returns whether the heartbeat is due.
    pub fn take_report(&mut self, worker: usize, report: Report, is_periodic: bool) -> bool {
        let former = std::mem::replace(&mut self.reports[worker], report);
        let Report { topology, claims, damaged_groups, .. } = &self.reports[worker];
        let has_news =
            (topology, claims, damaged_groups) != (&former.topology, &former.claims, &former.damaged_groups);
        let is_last = is_periodic && self.awaited_reports.remove(&worker) && self.awaited_reports.is_empty();
        is_last || has_news
    }

    /// A segment before which no worker needs the log, if that is news.
    pub fn take_release(&mut self, main: &mut Worker) -> Option<u32> {
        self.newest_segment().inspect(|&segment| main.groups.replicas.note_log_segment(segment));
        self.reports[MAIN_WORKER].log_segments = main.groups.replicas.log_segments();
        let (needed, _) = self.reports.iter().map(|report| report.log_segments).min().flatten()?;
        (needed > std::mem::replace(&mut self.released_before, needed)).then_some(needed)
    }

    /// Posts a directory, if anything in it has changed.
    pub fn tell(&mut self, main: &mut Worker) {
        if main.id.count == 1 {
            return self.heard.clear();
        }
        let cluster = &main.cluster;
        let state = Some((
            cluster.peers.revision,
            cluster.topology_version(),
            cluster.timekeeper.basis(),
            main.condition,
        ));
        if std::mem::replace(&mut self.told, state) != state {
            let directory = self.directory(main);
            main.router.skip_to(directory.oldest_batch);
            main.id.others().for_each(|other| main.post(other, Item::Directory(directory.clone())));
        }
    }

    pub fn directory(&mut self, main: &Worker) -> Arc<Directory> {
        Arc::new(Directory {
            cluster: main.cluster.clone(),
            assignment: main.assignment.clone(),
            condition: main.condition,
            heard: std::mem::take(&mut self.heard),
            reconciles: std::mem::take(&mut self.reconciles),
            wants_report: std::mem::take(&mut self.wants_report),
            oldest_batch: self.reports.iter().map(|report| report.oldest_batch).max().unwrap_or(0),
            newest_segment: self
                .newest_segment()
                .max(main.groups.replicas.log_segments().map(|(_, newest)| newest)),
        })
    }

    fn newest_segment(&self) -> Option<u32> {
        self.reports.iter().filter_map(|report| Some(report.log_segments?.1)).max()
    }
}
