//! Replays the log, finds its end, and tells a torn write from damage.

use std::path::Path;
use std::{fs, io};

use storage::Result;

use crate::disk::{self, AlignedBuffer, BLOCK_BYTES, Segment, cannot, damaged};
use crate::frame::MAX_FRAME_BYTES;
use crate::manifest::Manifest;
use crate::window::{Assembly, Window};
use crate::{Position, Replay, SEGMENT_BYTES};

/// Where and how the next frame is written.
#[derive(Clone, Copy)]
pub struct Tail {
    pub position: Position,
    pub sequence: u64,
}

pub fn recover(dir: &Path, manifest: &Manifest, replay: &mut Replay) -> Result<Tail> {
    let segments = &manifest.segments;
    segments.clone().try_for_each(|number| check_size(&disk::segment_path(dir, number)))?;

    let mut window = Window::new(dir, manifest.salt, MAX_FRAME_BYTES);
    let (tail, last_frame) = replay_frames(&mut window, manifest, replay)?;
    check_nothing_follows(&mut window, tail.position, segments.end)?;

    // Only the last frame can be readable and yet unsynced. If its sync failed, another would skip it.
    if let Some((position, bytes)) = last_frame {
        let (segment, mut frame) = (Segment::open(dir, position.segment)?, AlignedBuffer::zeroed(bytes));
        segment.read(&mut frame, position.offset)?;
        segment.write_and_sync(&frame, position.offset)?;
    }
    for number in disk::list_segments(dir)?.into_iter().filter(|number| !segments.contains(number)) {
        disk::delete_segment(dir, number)?;
    }
    Ok(tail)
}

fn check_size(path: &Path) -> Result<()> {
    match fs::metadata(path).map(|metadata| metadata.len()) {
        Ok(bytes) if bytes == u64::from(SEGMENT_BYTES) => Ok(()),
        Ok(bytes) => Err(damaged(path, format!("it has {bytes} bytes instead of {SEGMENT_BYTES}"))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(damaged(path, "the file is missing")),
        Err(error) => Err(cannot("read", path)(error)),
    }
}

/// Replays up to the first place that holds no intact frame. Also returns the last frame's place and size.
fn replay_frames(
    window: &mut Window,
    manifest: &Manifest,
    replay: &mut Replay,
) -> Result<(Tail, Option<(Position, usize)>)> {
    let mut position = Position { segment: manifest.segments.start, offset: 0 };
    let (mut next_sequence, mut last_frame) = (None, None);
    // None while the frames continue a batch that began in a released segment.
    let mut batch: Option<(Position, Assembly)> = None;
    while position.segment < manifest.segments.end {
        let Some((header, payload)) = window.frame(position)? else { break };
        if next_sequence.is_some_and(|expected| expected != header.sequence) {
            return Err(window.damaged(position, "is out of sequence"));
        }
        if header.batch_offset == 0 {
            // This drops an unfinished batch, which a crash interrupted before it was acknowledged.
            batch = (!header.is_seal).then(|| (position, Assembly::default()));
        }
        if let Some((start, assembly)) = &mut batch {
            if !assembly.add(&header, payload) {
                return Err(window.damaged(position, "is not part of the batch before it"));
            }
            if let Some(bytes) = assembly.finish(&header) {
                replay(*start, bytes)?;
            }
        }
        next_sequence = Some(header.sequence.wrapping_add(1));
        last_frame = Some((position, header.frame_bytes()));
        position = position.after(header.frame_bytes());
    }
    Ok((Tail { position, sequence: next_sequence.unwrap_or(0) }, last_frame))
}

/// A header beyond `tail` proves that the frame at `tail` was once synced.
fn check_nothing_follows(window: &mut Window, tail: Position, end_segment: u32) -> Result<()> {
    let mut position = tail.after(BLOCK_BYTES);
    while position.segment < end_segment {
        if window.header(position)?.is_some() {
            return Err(window.damaged(tail, "has a wrong checksum, and later frames exist"));
        }
        position = position.after(BLOCK_BYTES);
    }
    Ok(())
}
