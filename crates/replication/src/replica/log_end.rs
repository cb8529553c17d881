//! Looking at a replica that is not running, to choose which one a group goes on from.

use bytes::Bytes;
use ids::{LogIndex, Term};
use serde::{Deserialize, Serialize};
use storage::Effect;

use super::Replica;
use crate::effects::Edit;
use crate::fault::Fault;

/// How far a log reaches, and how much of it is known to be committed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEnd {
    committed_index: LogIndex,
    committed_term: Term,
    /// The terms of the entries after that.
    later_terms: Vec<Term>,
}

/// Where a replica's log ends, and the values that some rows have once all of it is applied.
pub type RowsAtLogEnd<const ROWS: usize> = (LogEnd, [Option<Bytes>; ROWS]);

impl LogEnd {
    /// The term and the index of the last entry, by which elections compare logs.
    pub fn last(&self) -> (Term, LogIndex) {
        let term = self.later_terms.last().unwrap_or(&self.committed_term);
        (*term, self.committed_index + self.later_terms.len() as u64)
    }

    /// Whether this log has every entry that `other` knows to be committed.
    pub fn has_committed_of(&self, other: &Self) -> bool {
        let later = other.committed_index.checked_since(self.committed_index.next());
        later.is_none_or(|at| self.later_terms.get(at as usize) == Some(&other.committed_term))
    }
}

impl Replica {
    /// `None` if it still waits for its first snapshot. No range deletion may reach the rows at `keys`.
    pub(crate) fn read_to_log_end<const ROWS: usize>(
        mut self,
        keys: [&[u8]; ROWS],
    ) -> Result<Option<RowsAtLogEnd<ROWS>>, Fault> {
        if self.applied_index() == LogIndex::ZERO {
            return Ok(None);
        }
        let mut values = [const { None }; ROWS];
        for (key, value) in keys.iter().zip(&mut values) {
            *value = self.store.get(key)?;
        }
        let (log, committed_index) = (self.log(), self.committed_index());
        for index in self.applied_index().next().through(log.last_index()) {
            let entry = log.entry(index)?;
            for edit in entry.edits()? {
                let edit = edit?;
                let Some(at) = keys.iter().position(|&wanted| Some(wanted) == edit.key()) else { continue };
                values[at] = match edit {
                    Edit::Effect(Effect::Put { value, .. }) => Some(Bytes::copy_from_slice(value)),
                    Edit::Effect(_) => None,
                    Edit::Patch(patch) => {
                        let mut value = Vec::new();
                        patch.apply(values[at].as_deref(), &mut value)?;
                        Some(value.into())
                    }
                };
            }
        }
        let term = |index| log.term(index).expect("the log reaches back to the applied entry");
        let later_terms = committed_index.next().through(log.last_index()).map(term).collect();
        Ok(Some((LogEnd { committed_index, committed_term: term(committed_index), later_terms }, values)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_of_a_later_term_may_lack_a_committed_entry() {
        let knows = LogEnd { committed_index: LogIndex(3), committed_term: Term(2), later_terms: vec![] };
        let behind = |terms: Vec<u64>| LogEnd {
            committed_index: LogIndex(1),
            committed_term: Term(1),
            later_terms: terms.into_iter().map(Term).collect(),
        };
        assert!(behind(vec![3, 3]).last() > knows.last());
        assert!(!behind(vec![3, 3]).has_committed_of(&knows));
        assert!(!behind(vec![2]).has_committed_of(&knows));
        assert!(behind(vec![2, 2, 4]).has_committed_of(&knows));
        assert!(knows.has_committed_of(&behind(vec![3, 3])));
    }
}
