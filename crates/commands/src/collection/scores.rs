//! What a sorted set has besides its members: their order by score, then by bytes.

use std::ops::Range;

use super::Collection;
use super::members::{TreeKey, hashed, prefixed};
use crate::database::Database;
use crate::failure::{Checked, Outcome, ensure};
use crate::tree::{DAMAGED, bisect};

pub(super) const SCORE_BYTES: usize = 8;
const SIGN: u64 = 1 << 63;

/// A place between the members of a sorted set.
#[derive(Clone, Copy)]
pub(crate) enum Edge<'a> {
    Start,
    End,
    BeforeScore(f64),
    AfterScore(f64),
    BeforeMember(&'a [u8]),
    AfterMember(&'a [u8]),
}

/// Adding 0 turns -0 into 0.
fn bits(score: f64) -> u64 {
    (score + 0.0).to_bits()
}

fn from_bits(bits: u64) -> Checked<f64> {
    Some(f64::from_bits(bits)).filter(|score| !score.is_nan()).ok_or(DAMAGED)
}

/// Round scores end in zeros, which take no room at the front of a number.
pub(super) fn to_number(score: f64) -> u64 {
    bits(score).swap_bytes()
}

pub(super) fn from_number(number: u64) -> Checked<f64> {
    from_bits(number.swap_bytes())
}

/// Rises with the score.
pub(crate) fn sortable(score: f64) -> u64 {
    if score < 0.0 { !bits(score) } else { bits(score) | SIGN }
}

pub(super) fn from_sortable(bytes: [u8; SCORE_BYTES]) -> Checked<f64> {
    let sortable = u64::from_be_bytes(bytes);
    from_bits(if sortable & SIGN == 0 { !sortable } else { sortable ^ SIGN })
}

pub(super) fn scored(score: f64, member: &[u8]) -> TreeKey {
    prefixed(&sortable(score).to_be_bytes(), member)
}

impl Collection {
    pub fn score(&self, db: &mut Database, member: &[u8]) -> Outcome<Option<f64>> {
        Ok(self.get(db, member)?.map(|element| element.score))
    }

    /// Returns the old score. The new one must not be NaN.
    pub fn set_score(&mut self, db: &mut Database, member: &[u8], score: f64) -> Outcome<Option<f64>> {
        Ok(self.update_score(db, member, |_| Ok(Some(score)))?.0)
    }

    /// Gives a member the score that `choose` makes of its old one, if it makes any. Returns both.
    pub fn update_score(
        &mut self,
        db: &mut Database,
        member: &[u8],
        choose: impl FnOnce(Option<f64>) -> Checked<Option<f64>>,
    ) -> Outcome<(Option<f64>, Option<f64>)> {
        let key = hashed(member);
        let place = self.main.find(db, &self.pages, &key)?;
        let old = place.item().map(|item| from_number(item.number)).transpose()?;
        let new = choose(old)?;
        if let Some(score) = new.filter(|_| new != old) {
            self.main.put(db, &mut self.pages, place, &key, &[], to_number(score))?;
            if let Some(old) = old {
                ensure(self.by_score.remove(db, &mut self.pages, &scored(old, member))?, DAMAGED)?;
            }
            ensure(self.by_score.insert(db, &mut self.pages, &scored(score, member), &[])?, DAMAGED)?;
        }
        Ok((old, new))
    }

    /// The rank of a member that has this score.
    pub fn rank(&self, db: &mut Database, score: f64, member: &[u8]) -> Outcome<usize> {
        self.by_score.rank(db, &self.pages, &scored(score, member))
    }

    pub fn ranks_between(&self, db: &mut Database, low: Edge, high: Edge) -> Outcome<Range<usize>> {
        let start = self.rank_of_edge(db, low)?;
        Ok(start..self.rank_of_edge(db, high)?.max(start))
    }

    fn rank_of_edge(&self, db: &mut Database, edge: Edge) -> Outcome<usize> {
        match edge {
            Edge::Start => Ok(0),
            Edge::End => Ok(self.len()),
            Edge::BeforeScore(score) => self.rank(db, score, &[]),
            Edge::AfterScore(score) => {
                self.by_score.rank(db, &self.pages, &(sortable(score) + 1).to_be_bytes())
            }
            Edge::BeforeMember(member) => self.members_less_than(db, member),
            Edge::AfterMember(member) => self.members_less_than(db, &prefixed(member, &[0])),
        }
    }

    /// Exact if the members rise with their ranks, as they do when all have one score.
    fn members_less_than(&self, db: &mut Database, bound: &[u8]) -> Outcome<usize> {
        let Some(last) = self.len().checked_sub(1) else { return Ok(0) };
        let score = self.at(db, 0)?.score;
        if score == self.at(db, last)?.score {
            return self.rank(db, score, bound);
        }
        let found = bisect(0..self.len(), |rank| Ok(self.member_at(db, rank)?[..].cmp(bound)))?;
        Ok(found.unwrap_or_else(|gap| gap))
    }
}
