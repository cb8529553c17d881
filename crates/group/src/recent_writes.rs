//! Which keys a leader has written lately, so that a read over several groups can do without locks.

use std::collections::HashMap;

use commands::rows::KeyId;
use foldhash::fast::FixedState;
use protocol::LogIndex;

/// It knows of at least this many keys, and at most twice as many.
const KEYS: usize = 8_192;

/// It is kept only while such reads come.
#[derive(Default)]
pub(crate) struct RecentWrites(Option<Kept>);

#[derive(Default)]
struct Kept {
    /// Each with the entry of its last write.
    newer: HashMap<KeyId, LogIndex, FixedState>,
    older: HashMap<KeyId, LogIndex, FixedState>,
    /// Any other key may have been written up to this entry.
    floor: LogIndex,
    was_asked: bool,
}

impl RecentWrites {
    pub fn record(&mut self, row_key: &[u8], index: LogIndex) {
        let Some(kept) = &mut self.0 else { return };
        kept.newer.extend(KeyId::of_row(row_key).map(|key| (key, index)));
        if kept.newer.len() >= KEYS {
            kept.floor = kept.older.drain().map(|(_, index)| index).fold(kept.floor, LogIndex::max);
            std::mem::swap(&mut kept.newer, &mut kept.older);
            self.0.take_if(|kept| !std::mem::take(&mut kept.was_asked));
        }
    }

    /// For a change to keys that are not named.
    pub fn forget(&mut self) {
        self.0 = None;
    }

    /// The key was not written after the entry that this returns. `newest` is that of the group's latest write.
    pub fn last_write(&mut self, key: KeyId, newest: LogIndex) -> LogIndex {
        let kept = self.0.get_or_insert_with(|| Kept { floor: newest, ..Kept::default() });
        kept.was_asked = true;
        kept.newer.get(&key).or_else(|| kept.older.get(&key)).copied().unwrap_or(kept.floor)
    }
}

#[cfg(test)]
mod tests {
    use commands::rows::{key_id, key_row};

    use super::*;

    #[test]
    fn no_key_seems_older_than_its_last_write() {
        let (mut recent, mut written, mut rng) =
            (RecentWrites::default(), HashMap::new(), fastrand::Rng::with_seed(1));
        for index in (1..10 * KEYS as u64).map(LogIndex) {
            let [one, other] = [(); 2].map(|()| rng.usize(..4 * KEYS).to_le_bytes());
            recent.record(&key_row(0, &one), index);
            written.insert(one, index);
            // In the second half it is not asked for long, and so is dropped.
            if index.0 < 5 * KEYS as u64 || index.0 > 9 * KEYS as u64 {
                assert!(
                    written.get(&other).is_none_or(|&at| at <= recent.last_write(key_id(0, &other), index))
                );
                assert_eq!(recent.last_write(key_id(0, &one), index), index);
            }
        }
    }

    #[test]
    fn writes_to_other_keys_leave_a_key_old() {
        let (mut recent, key) = (RecentWrites::default(), key_id(0, b"a"));
        assert_eq!(recent.last_write(key, LogIndex(5)), LogIndex(5));
        recent.record(&key_row(0, b"b"), LogIndex(6));
        assert_eq!(recent.last_write(key, LogIndex(6)), LogIndex(5));
    }
}
