//! Seeded runs of torn writes and recycling against a list of what was acknowledged.

use fastrand::Rng;

use super::*;
use crate::disk::BLOCK_BYTES;
use crate::frame;

const SECTOR_BYTES: usize = 512;

fn random_batch(rng: &mut Rng) -> Bytes {
    let limit = [100, 9000, 20_000, 2 * SEGMENT][rng.usize(..4)];
    noise(rng.u64(..), rng.usize(..limit))
}

/// Appends a batch, then undoes what a crash in one of its frames could have kept from the disk.
/// Returns the batch if all of it landed anyway.
fn append_torn(
    log: &Fixture,
    mut writer: LogWriter,
    batch: Bytes,
    rng: &mut Rng,
) -> Option<(Position, Bytes)> {
    let images: Vec<_> = log.segments().into_iter().map(|n| (n, fs::read(log.path(n)))).collect();
    let (start, batch) = append(&mut writer, batch);
    drop(writer);
    let restore = |sector: Position| {
        let image = images.iter().find(|(number, _)| *number == sector.segment);
        let mut old = image.and_then(|(_, bytes)| bytes.as_ref().ok().cloned()).unwrap_or_default();
        old.resize(SEGMENT, 0);
        log.overwrite(sector, &old[sector.offset as usize..][..SECTOR_BYTES]);
    };
    let read = |position: Position, bytes: usize| {
        fs::read(log.path(position.segment)).unwrap()[position.offset as usize..][..bytes].to_vec()
    };

    let frames: Vec<_> = crate::writer::split(start, batch.len()).collect();
    let torn = rng.usize(..frames.len());
    let loss = [0.0, 0.05, 0.5, 1.0][rng.usize(..4)];
    let mut is_whole = true;
    for (index, &(position, _, payload_bytes)) in frames.iter().enumerate().skip(torn) {
        let written = read(position, frame::HEADER_BYTES + payload_bytes);
        for offset in (0..frame::frame_bytes(payload_bytes)).step_by(SECTOR_BYTES) {
            if index > torn || rng.f64() < loss {
                restore(position.after(offset));
            }
        }
        is_whole &= read(position, written.len()) == written;
    }
    is_whole.then_some((start, batch))
}

#[test]
fn torn_writes_lose_only_the_batch_in_flight() {
    for seed in 0..12 {
        let (log, mut rng) = (Fixture::new(), Rng::with_seed(seed));
        let (mut model, mut released) = (Batches::new(), 0);
        for _ in 0..12 {
            let (mut writer, _, replayed) = log.open().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert!(model.ends_with(&replayed), "seed {seed}: a gap or a stranger");
            let lost = &model[..model.len() - replayed.len()];
            assert!(lost.iter().all(|(position, _)| position.segment < released), "seed {seed}: a loss");
            model = replayed;

            for _ in 0..rng.usize(..4) {
                model.push(append(&mut writer, random_batch(&mut rng)));
            }
            if rng.bool() && !model.is_empty() {
                released = released.max(model[rng.usize(..model.len())].0.segment);
                writer.release_before(released);
            }
            let batch = random_batch(&mut rng);
            model.extend(append_torn(&log, writer, batch, &mut rng));
        }
    }
}

#[test]
fn recycled_segments_never_replay_their_old_frames() {
    for seed in 0..4 {
        let (log, mut rng) = (Fixture::new(), Rng::with_seed(seed));
        let (mut writer, mut reader, _) = log.open().unwrap();
        let mut model = Batches::new();
        for _ in 0..100 {
            model.push(append(&mut writer, random_batch(&mut rng)));
            let recent = &model[model.len().saturating_sub(5)..];
            writer.release_before(recent[0].0.segment);
            let (position, batch) = &recent[rng.usize(..recent.len())];
            assert_eq!(reader.read(*position).unwrap(), batch, "seed {seed}");
        }
        let first_kept = model[95].0.segment;
        wait_until(|| log.segments()[0] == first_kept);
        drop(writer);
        model.retain(|(position, _)| position.segment >= first_kept);
        assert!(log.replay() == model, "seed {seed}");
    }
}

#[test]
fn a_cut_batch_stays_cut_when_a_later_write_supplies_its_missing_sector() {
    let log = Fixture::new();
    let (position, _) = append(&mut log.writer(), noise(1, 6000));
    let second_block = position.after(BLOCK_BYTES);
    let image = fs::read(log.path(1)).unwrap();
    log.overwrite(second_block, &[0; SECTOR_BYTES]);
    assert_eq!(log.replay(), []);
    log.overwrite(second_block, &image[second_block.offset as usize..][..SECTOR_BYTES]);
    assert_eq!(log.replay(), []);
}

#[test]
fn a_torn_batch_that_holds_a_copy_of_a_frame_is_only_torn() {
    let log = Fixture::new();
    let mut writer = log.writer();
    let first = append(&mut writer, noise(1, 10));
    let frame = fs::read(log.path(1)).unwrap()[first.0.offset as usize..][..BLOCK_BYTES].to_vec();
    let position = writer.append(&[noise(2, BLOCK_BYTES - frame::HEADER_BYTES), frame.into()]).unwrap();
    drop(writer);
    log.overwrite(position, &[0; SECTOR_BYTES]);
    assert_eq!(log.replay(), [first]);
}

#[test]
fn files_left_by_a_crash_of_the_background_thread_are_ignored() {
    let log = Fixture::new();
    let mut writer = log.writer();
    let mut written: Batches = (0..20).map(|seed| append(&mut writer, noise(seed, 6000))).collect();
    let released = fs::read(log.path(1)).unwrap();
    writer.release_before(3);
    wait_until(|| log.segments()[0] == 3);
    drop(writer);
    fs::write(log.path(1), released).unwrap();
    fs::write(log.path(log.segments().last().unwrap() + 1), "half made").unwrap();
    written.retain(|(position, _)| position.segment >= 3);
    assert_eq!(log.replay(), written);
    assert_eq!(log.segments()[0], 3);
}
