//! The bytes of one file: as programs see them, and as the disk holds them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

const PAGE_BYTES: usize = 4096;
/// What a disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;

type Page = [u8; PAGE_BYTES];
static ZEROS: Page = [0; PAGE_BYTES];

/// Pages of zeros take no memory. All beyond `length` is zeros.
#[derive(Clone, Default)]
struct Image {
    pages: Vec<Option<Arc<Page>>>,
    length: usize,
}

impl Image {
    fn page(&self, index: usize) -> &Page {
        self.pages.get(index).and_then(Option::as_deref).unwrap_or(&ZEROS)
    }

    fn slot(&mut self, index: usize) -> &mut Option<Arc<Page>> {
        self.pages.resize(self.pages.len().max(index + 1), None);
        &mut self.pages[index]
    }

    fn put(&mut self, index: usize, offset: usize, bytes: &[u8]) {
        if self.page(index)[offset..][..bytes.len()] != *bytes {
            let page = Arc::make_mut(self.slot(index).get_or_insert_with(|| Arc::new(ZEROS)));
            page[offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    fn copy_page(&mut self, index: usize, from: &Self) {
        *self.slot(index) = from.pages.get(index).cloned().flatten();
    }

    fn set_length(&mut self, length: usize) {
        self.length = length;
        self.pages.truncate(length.div_ceil(PAGE_BYTES));
        self.put(length / PAGE_BYTES, length % PAGE_BYTES, &ZEROS[length % PAGE_BYTES..]);
    }
}

/// The pages that a range of bytes touches, each with its part of that range.
fn pages(bytes: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    (bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES)).map(move |index| {
        let start = index * PAGE_BYTES;
        (index, bytes.start.saturating_sub(start)..(bytes.end - start).min(PAGE_BYTES))
    })
}

#[derive(Clone, Default)]
pub struct File {
    seen: Image,
    stored: Image,
    /// The pages that the next sync writes.
    dirty: BTreeSet<usize>,
}

impl File {
    pub fn length(&self) -> usize {
        self.seen.length
    }

    pub fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        let range = offset.min(self.length())..(offset + length).min(self.length());
        pages(range).map(|(index, part)| &self.seen.page(index)[part]).collect::<Vec<_>>().concat()
    }

    pub fn write(&mut self, offset: usize, mut bytes: &[u8]) {
        self.seen.length = self.length().max(offset + bytes.len());
        for (index, part) in pages(offset..offset + bytes.len()) {
            self.seen.put(index, part.start, bytes.split_off(..part.len()).expect("the parts add up"));
            self.dirty.insert(index);
        }
    }

    pub fn set_length(&mut self, length: usize) {
        if length < self.length() {
            self.dirty.extend(pages(length..self.length()).map(|(index, _)| index));
        }
        self.seen.set_length(length);
    }

    fn take_dirty(&mut self, bytes: Range<usize>) -> Vec<usize> {
        self.dirty.extract_if(bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES), |_| true).collect()
    }

    pub fn sync(&mut self, bytes: Range<usize>) {
        for index in self.take_dirty(bytes) {
            self.stored.copy_page(index, &self.seen);
        }
        self.stored.set_length(self.length());
    }

    /// As Linux does, it gives the pages up: they stay readable, but no later sync writes them.
    pub fn fail_sync(&mut self, bytes: Range<usize>, rng: &mut Rng) {
        self.tear(bytes, rng.choice([0.0, 0.5]).expect("a choice"), rng);
        self.stored.set_length(self.stored.length);
    }

    /// Makes reads show what the disk holds, as after a write that went past the cache.
    pub fn evict(&mut self, bytes: Range<usize>) {
        pages(bytes).for_each(|(index, _)| self.seen.copy_page(index, &self.stored));
    }

    /// Returns how many sectors lost a change.
    pub fn lose_power(&mut self, survival: f64, rng: &mut Rng) -> u64 {
        let lost = self.tear(0..usize::MAX, survival, rng);
        let (old, new) = (self.stored.length, self.length());
        let lengths =
            [rng.f64() < survival, rng.f64() < survival].map(|survives| if survives { new } else { old });
        self.stored.set_length(rng.usize(lengths[0].min(lengths[1])..=lengths[0].max(lengths[1])));
        self.seen = self.stored.clone();
        lost
    }

    fn tear(&mut self, bytes: Range<usize>, survival: f64, rng: &mut Rng) -> u64 {
        let mut lost = 0;
        for index in self.take_dirty(bytes) {
            for offset in (0..PAGE_BYTES).step_by(SECTOR_BYTES) {
                let sector = &self.seen.page(index)[offset..][..SECTOR_BYTES];
                if rng.f64() < survival {
                    self.stored.put(index, offset, sector);
                } else {
                    lost += u64::from(*sector != self.stored.page(index)[offset..][..SECTOR_BYTES]);
                }
            }
        }
        lost
    }
}
