//! Which voters a group is told to have.

use serde::{Deserialize, Serialize};

use crate::{ReplicaId, Term};

/// The voters that a group should have. A leader works towards the newest goal that it knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Goal {
    pub version: u64,
    pub voters: Vec<ReplicaId>,
}

/// Voters that an operator has imposed on a group that lost its majority for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forced {
    /// Greater each time.
    pub generation: u64,
    pub voters: Vec<ReplicaId>,
}

impl Forced {
    /// A term beyond any that elections can have reached, on which all survivors agree unasked.
    pub fn term(&self) -> Term {
        Term(self.generation << 24)
    }
}
