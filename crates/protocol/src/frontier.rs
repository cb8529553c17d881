//! The log index that a client has seen of each group, and the tokens that carry those to another node.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::{GroupId, MAX_GROUPS};
use serde::{Deserialize, Serialize};
use storage::record_bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::{ClusterId, LogIndex};

const TOKEN_FORMAT: u8 = 1;
const CHECK_BYTES: usize = 4;
const MAX_TOKEN_BYTES: usize = 16 << 10;

const MALFORMED: &str = "ERR malformed token";
const FOREIGN: &str = "ERR the token is from another cluster";

/// A local read may use a replica only if that has reached the frontier.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    /// The latest move whose result was seen. A ring from before it may name a key's former group.
    pub move_id: u64,
    /// A log index per group, by rising group.
    indexes: Vec<(GroupId, LogIndex)>,
}

impl Frontier {
    pub fn index(&self, group: GroupId) -> LogIndex {
        self.search(group).map_or(LogIndex::ZERO, |at| self.indexes[at].1)
    }

    pub fn indexes(&self) -> &[(GroupId, LogIndex)] {
        &self.indexes
    }

    pub fn advance(&mut self, group: GroupId, index: LogIndex) {
        match self.search(group) {
            Ok(at) => self.indexes[at].1 = self.indexes[at].1.max(index),
            Err(at) => self.indexes.insert(at, (group, index)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.move_id = self.move_id.max(other.move_id);
        for (at, &(group, index)) in other.indexes.iter().enumerate() {
            // Both mostly have the same groups, which saves the search.
            match self.indexes.get_mut(at).filter(|(own, _)| *own == group) {
                Some((_, own)) => *own = index.max(*own),
                None => self.advance(group, index),
            }
        }
    }

    pub fn token(&self, cluster: ClusterId) -> String {
        let body = record_bytes(&(TOKEN_FORMAT, cluster as u32, self));
        BASE64_URL_SAFE_NO_PAD.encode([&body, &check(&body)[..]].concat())
    }

    /// `Err` is the text of the reply.
    pub fn from_token(token: &[u8], cluster: ClusterId) -> Result<Self, &'static str> {
        let bytes = (token.len() <= MAX_TOKEN_BYTES).then(|| BASE64_URL_SAFE_NO_PAD.decode(token).ok());
        let bytes = bytes.flatten().ok_or(MALFORMED)?;
        let (body, _) =
            bytes.split_last_chunk().filter(|(body, sum)| check(body) == **sum).ok_or(MALFORMED)?;
        match postcard::from_bytes::<(u8, u32, Self)>(body) {
            Ok((TOKEN_FORMAT, issuer, _)) if issuer != cluster as u32 => Err(FOREIGN),
            Ok((TOKEN_FORMAT, _, frontier)) if frontier.indexes.is_sorted_by(|a, b| a.0 < b.0) => {
                Ok(frontier)
            }
            _ => Err(MALFORMED),
        }
    }

    /// Refuses groups far beyond the `next_group` that a node knows of. Made-up tokens could otherwise grow a
    /// connection's frontier without end.
    pub fn if_plausible(self, next_group: GroupId) -> Result<Self, &'static str> {
        let is_near =
            |&(group, _): &(GroupId, LogIndex)| group.saturating_sub(next_group) < MAX_GROUPS as GroupId;
        if self.indexes.last().is_none_or(is_near) { Ok(self) } else { Err(MALFORMED) }
    }

    fn search(&self, group: GroupId) -> Result<usize, usize> {
        self.indexes.binary_search_by_key(&group, |&(group, _)| group)
    }
}

fn check(body: &[u8]) -> [u8; CHECK_BYTES] {
    (xxh3_64(body) as u32).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_opens_only_whole_and_in_its_own_cluster() {
        let mut frontier = Frontier::default();
        frontier.advance(3, LogIndex(900));
        frontier.advance(1, LogIndex(12));
        let token = frontier.token(42).into_bytes();
        assert_eq!(Frontier::from_token(&token, 42), Ok(frontier));
        assert_eq!(Frontier::from_token(&token, 43), Err(FOREIGN));
        for at in 0..token.len() {
            assert_eq!(Frontier::from_token(&token[..at], 42), Err(MALFORMED));
            let mut changed = token.clone();
            changed[at] = if token[at] == b'A' { b'Q' } else { b'A' };
            assert_eq!(Frontier::from_token(&changed, 42), Err(MALFORMED));
        }
    }

    #[test]
    fn a_token_names_each_group_once_and_in_order() {
        for indexes in [[(2, 1), (1, 1)], [(1, 1), (1, 2)]] {
            let indexes = indexes.map(|(group, index)| (group, LogIndex(index))).to_vec();
            let token = Frontier { move_id: 0, indexes }.token(42);
            assert_eq!(Frontier::from_token(token.as_bytes(), 42), Err(MALFORMED));
        }
    }
}
