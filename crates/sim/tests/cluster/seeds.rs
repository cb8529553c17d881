//! Random runs.

use ringleader_sim::run_seed;

fn run_all(seeds: std::ops::Range<u64>) {
    let summaries: Vec<_> = seeds.map(run_seed).collect();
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

#[test]
fn a_seed_always_gives_the_same_trace() {
    let digests = || [20, 21].map(|seed| run_seed(seed).digest);
    let first = digests();
    assert_eq!(first, digests());
    assert_ne!(first[0], first[1]);
}
