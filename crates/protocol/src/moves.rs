//! What the source of a move says to its target.

use bytes::Bytes;
use ring::Arcs;
use serde::{Deserialize, Serialize};

use crate::{DatabaseCounts, Frontier, Term};

/// One try at one move. Later tries compare as greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attempt {
    pub move_id: u64,
    /// The source leader's term, and its count of tries in that term.
    pub term: Term,
    pub number: u64,
}

/// What the source of a move sends to its target, in this order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Import {
    Begin(Arcs),
    Effects(Bytes),
    /// The source has durably given the arcs up.
    Commit(Box<DatabaseCounts>, Frontier),
}
