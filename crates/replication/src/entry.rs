//! A log entry. Its data is made once, by the leader, and is then stored and sent unchanged.

use bytes::Bytes;
use ids::{LogIndex, NodeId, Term};
use serde::{Deserialize, Serialize};

use crate::effects::Edits;
use crate::fault::{Fault, Inconsistency};

/// The length of a header takes this much, up to thousands of origins.
const MAX_LENGTH_BYTES: usize = 3;

/// Names an entry: two logs that have the same one are equal up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct EntryId {
    pub index: LogIndex,
    pub term: Term,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub id: EntryId,
    pub kind: EntryKind,
    pub data: Bytes,
}

/// What an entry's data holds. This is the code on disk; messages have their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EntryKind {
    /// Effects without a header: those of log format 1, and the empty entry that opens a term.
    BareEffects,
    /// A goal's version and a [`crate::members::Step`].
    Members,
    /// Asks every replica for a checksum of its rows as of this entry.
    Checksum,
    /// An [`EntryHeader`], then effects.
    Effects,
}

/// When and for whom an entry's effects were evaluated.
///
/// It is stored behind its length. A later format may add fields at the end, which this one skips.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryHeader {
    /// The leader's agreed wall time when it closed the entry, in microseconds since 1970. Nothing in the entry was
    /// evaluated later, or acknowledged earlier. It falls if the clocks are set back.
    pub time_us: u64,
    /// The nodes whose requests wrote in the entry, each once. None for a leader's own work, such as expiry.
    pub origins: Vec<NodeId>,
}

impl EntryHeader {
    /// The start of an entry's data, with room for `effect_bytes` after it.
    pub(crate) fn encode(&self, effect_bytes: usize) -> Vec<u8> {
        let fields = postcard::to_stdvec(self).expect("a header is plain data");
        let data = Vec::with_capacity(MAX_LENGTH_BYTES + fields.len() + effect_bytes);
        postcard::to_extend(&fields, data).expect("a vector takes any bytes")
    }

    /// Reads the header at the start of an entry's data, and returns it with the effects that follow.
    pub fn decode(data: &[u8]) -> Result<(Self, Edits<'_>), Fault> {
        let (fields, effects) = split_header(data)?;
        Ok((postcard::from_bytes(fields).map_err(|_| Inconsistency::EntryHeader)?, effects))
    }
}

impl Entry {
    /// Its changes to rows. An entry of another kind has none.
    pub fn edits(&self) -> Result<Edits<'_>, Fault> {
        Ok(match self.kind {
            EntryKind::Effects => split_header(&self.data)?.1,
            EntryKind::BareEffects => Edits(&self.data),
            EntryKind::Members | EntryKind::Checksum => Edits(&[]),
        })
    }
}

fn split_header(data: &[u8]) -> Result<(&[u8], Edits<'_>), Inconsistency> {
    let (fields, effects) = postcard::take_from_bytes(data).map_err(|_| Inconsistency::EntryHeader)?;
    Ok((fields, Edits(effects)))
}
