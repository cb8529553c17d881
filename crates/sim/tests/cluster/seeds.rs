//! Random runs.

use ringleader_sim::{Length, run_seed};

fn run_all(seeds: std::ops::Range<u64>) {
    let summaries: Vec<_> = seeds.map(|seed| run_seed(seed, Length::Full)).collect();
    let mut fully_loaded = summaries.iter().filter(|summary| summary.load_percent == 100);
    assert!(fully_loaded.all(|summary| summary.replies > 500), "too little load: {summaries:?}");
    assert!(summaries.iter().any(|summary| summary.changes > 0 && summary.snapshots > 0));
}

#[test]
fn the_first_seeds_pass() {
    run_all(0..10);
}

#[test]
fn the_next_seeds_pass() {
    run_all(10..20);
}

fn run_short(seeds: std::ops::Range<u64>) {
    let summaries: Vec<_> = seeds.map(|seed| run_seed(seed, Length::Short)).collect();
    assert!(summaries.iter().any(|summary| summary.shape.groups > 12 && summary.changes > 0));
    let replies: u64 = summaries.iter().map(|summary| summary.replies).sum();
    assert!(replies > 200 * summaries.len() as u64, "too little load: {summaries:?}");
}

#[test]
fn many_short_seeds_pass() {
    run_short(20..110);
}

#[test]
fn more_short_seeds_pass() {
    run_short(110..200);
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    let digests = || [20, 21].map(|seed| run_seed(seed, Length::Full).digest);
    let first = digests();
    assert_eq!(first, digests());
    assert_ne!(first[0], first[1]);
}
