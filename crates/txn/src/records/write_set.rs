//! A write set as it is stored. This layout is released.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use commands::rows::KeyId;
use commands::{Counts, Event};
use protocol::{Caller, Wait, WriteSet};
use ring::Point;
use serde::{Deserialize, Serialize};
use storage::Layer;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredWriteSet<'a> {
    flushed: Cow<'a, BTreeSet<u8>>,
    layer: Cow<'a, Layer>,
    counts: Cow<'a, BTreeMap<(u8, Point), Counts>>,
    unused: Vec<(Point, u64)>,
    watches: Cow<'a, BTreeSet<(KeyId, Caller)>>,
    waits: Cow<'a, [(Wait, bool)]>,
    events: Cow<'a, [Event]>,
}

impl<'a> From<&'a WriteSet> for StoredWriteSet<'a> {
    fn from(writes: &'a WriteSet) -> Self {
        Self {
            flushed: Cow::Borrowed(&writes.flushed),
            layer: Cow::Borrowed(&writes.layer),
            counts: Cow::Borrowed(&writes.counts),
            unused: Vec::new(),
            watches: Cow::Borrowed(&writes.watches),
            waits: Cow::Borrowed(&writes.waits),
            events: Cow::Borrowed(&writes.events),
        }
    }
}

impl From<StoredWriteSet<'_>> for WriteSet {
    fn from(stored: StoredWriteSet) -> Self {
        Self {
            flushed: stored.flushed.into_owned(),
            layer: stored.layer.into_owned(),
            counts: stored.counts.into_owned(),
            watches: stored.watches.into_owned(),
            waits: stored.waits.into_owned(),
            events: stored.events.into_owned(),
        }
    }
}
