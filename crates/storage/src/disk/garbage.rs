//! How much of a store's files is garbage, and where, by the samples that its tables keep.

use std::sync::Arc;

use bytes::Bytes;

use super::filter::Probe;
use super::patience::Patience;
use super::run::Run;
use super::table::Sample;
use crate::Result;

/// Gives the share of garbage to within about 1.5%.
const SAMPLES: u64 = 1024;
const AVERAGED_VERSIONS: f64 = 8.0;
/// A stretch of keys is judged by so many samples that this many of them are dead on average.
const DEAD_PER_STRETCH: usize = 8;

/// What became of a sample.
struct Finding {
    key: Bytes,
    /// The bytes that it stands for.
    bytes: u64,
    is_dead: bool,
    /// The position of its run, if a newer run hides it.
    hidden_in: Option<usize>,
}

#[derive(Default)]
pub struct Garbage {
    /// Tombstones, and rows that are deleted or have a newer version. Merging all runs at their keys frees them.
    pub dead_bytes: u64,
    /// Rows that were merged already, in tables that hold other rows too.
    pub masked_bytes: u64,
    /// The part of the unmasked bytes that is dead.
    dead_share: f64,
    /// By key.
    findings: Vec<Finding>,
}

impl Garbage {
    pub fn estimate(runs: &[Arc<Run>], previous: Option<&Self>) -> Result<Self> {
        let step_bytes = runs.iter().map(|run| run.unmasked_bytes()).sum::<u64>() / SAMPLES;
        let (mut findings, mut bytes) = (Vec::new(), 0);
        for (position, run) in runs.iter().enumerate() {
            let samples = run.tables.iter().flat_map(|table| table.samples());
            for (sample, sample_bytes) in samples.filter(|(sample, _)| !run.masked.covers(&sample.key)) {
                bytes += sample_bytes;
                if bytes > step_bytes {
                    let is_hidden = !sample.is_tombstone && is_replaced(sample, &runs[..position])?;
                    findings.push(Finding {
                        key: sample.key.clone(),
                        bytes: std::mem::take(&mut bytes),
                        is_dead: sample.is_tombstone || is_hidden,
                        hidden_in: is_hidden.then_some(position),
                    });
                }
            }
        }
        findings.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let all_bytes: u64 = findings.iter().map(|finding| finding.bytes).sum();
        let dead_bytes: u64 = findings.iter().filter(|finding| finding.is_dead).map(|it| it.bytes).sum();
        let sampled = dead_bytes as f64 / all_bytes.max(1) as f64;
        let dead_share = previous.map_or(sampled, |previous| smooth(previous.dead_share, sampled));
        Ok(Self {
            dead_bytes: (dead_share * all_bytes as f64) as u64,
            dead_share,
            masked_bytes: runs.iter().map(|run| run.masked_bytes).sum(),
            findings,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.dead_bytes + self.masked_bytes
    }

    /// What would be garbage too, if the keys for which `is_replaced` holds were written again.
    pub fn bytes_under(&self, is_replaced: impl Fn(&[u8]) -> bool) -> u64 {
        let live = self.findings.iter().filter(|finding| !finding.is_dead);
        live.filter(|finding| is_replaced(&finding.key)).map(|finding| finding.bytes).sum()
    }

    /// The rows that newer runs hide.
    pub fn hidden_bytes(&self) -> u64 {
        self.findings.iter().filter(|finding| finding.hidden_in.is_some()).map(|finding| finding.bytes).sum()
    }

    /// The next such row, going round the keys from `cursor`: the position of its run, and its key.
    pub fn next_hidden(&self, cursor: &Bytes) -> Option<(usize, &Bytes)> {
        let (before, from) = self.findings.split_at(self.findings.partition_point(|it| it.key < *cursor));
        from.iter().chain(before).find_map(|finding| Some((finding.hidden_in?, &finding.key)))
    }

    /// Goes round the keys from `cursor`, past the stretches with under half the average share of garbage.
    /// Returns where the next one begins, which may be the cursor, or `None` if nothing is dead.
    pub fn next_stretch(&self, cursor: &Bytes) -> Option<Bytes> {
        let count = self.findings.len();
        let dead = self.findings.iter().filter(|finding| finding.is_dead).count();
        let length = (DEAD_PER_STRETCH * count).checked_div(dead)?.min(count);
        let first = self.findings.partition_point(|finding| finding.key < *cursor);
        let is_dead = |at: usize| self.findings[at % count].is_dead;
        let is_rich =
            |start| 2 * (start..start + length).filter(|&at| is_dead(at)).count() * count >= dead * length;
        let next_dead = |from| (from..).find(|&at| is_dead(at));
        if is_rich(first) && next_dead(first)? - first <= length / 2 {
            return Some(cursor.clone());
        }
        let start =
            (first..first + count).find(|&start| is_dead(start) && is_rich(start)).or(next_dead(first))?;
        Some(self.findings[start % count].key.clone())
    }
}

/// Each version has other samples. Averaging takes out their noise, and a change beyond that counts at once.
fn smooth(previous: f64, sampled: f64) -> f64 {
    let noise = 2.0 * (sampled * (1.0 - sampled) / SAMPLES as f64).sqrt();
    (previous + (sampled - previous) / AVERAGED_VERSIONS)
        .clamp(sampled - noise, sampled + noise)
        .clamp(0.0, 1.0)
}

fn is_replaced(sample: &Sample, newer: &[Arc<Run>]) -> Result<bool> {
    let probe = Probe::new(sample.key_hash);
    for run in newer.iter().filter(|run| !run.masked.covers(&sample.key)) {
        if run.deleted.covers(&sample.key)
            || run
                .table_for(&sample.key)
                .map_or(Ok(false), |table| table.filter.peek(&probe, Patience::Endless))?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_stretch(cursor: u8, is_dead: impl Fn(u8) -> bool) -> Option<u8> {
        let finding =
            |key| Finding { key: vec![key].into(), bytes: 1, is_dead: is_dead(key), hidden_in: None };
        let garbage = Garbage { findings: (0..=255).map(finding).collect(), ..Garbage::default() };
        garbage.next_stretch(&vec![cursor].into()).map(|key| key[0])
    }

    #[test]
    fn noise_is_averaged_out_and_a_deletion_counts_at_once() {
        let steady = [0.32, 0.28].repeat(10).into_iter().fold(0.3, smooth);
        assert!((steady - 0.3).abs() < 0.003, "{steady}");
        assert!(smooth(0.0, 0.5) > 0.46);
        assert_eq!([smooth(0.3, 0.0), smooth(0.3, 1.0)], [0.0, 1.0]);
    }

    #[test]
    fn even_garbage_is_taken_in_order_and_clean_stretches_are_passed_over() {
        assert_eq!(next_stretch(100, |key| key % 3 == 0), Some(100));
        assert_eq!(next_stretch(10, |key| (150..200).contains(&key)), Some(150));
        assert_eq!(next_stretch(210, |key| (100..150).contains(&key) || key == 230), Some(100));
        assert_eq!(next_stretch(10, |key| key == 5), Some(5));
        assert_eq!(next_stretch(10, |_| false), None);
    }
}
