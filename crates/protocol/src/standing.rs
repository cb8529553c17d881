//! Whether a node is in a cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Topology;

/// Kept as the note in the log.
#[derive(Default, Serialize, Deserialize)]
pub enum Standing {
    #[default]
    Alone,
    Pledged(Arc<Topology>),
    Member(Arc<Topology>),
    /// `recover` has run here, and the survivors have yet to agree on a topology.
    Rescued {
        held: Arc<Topology>,
        lost_names: BTreeSet<String>,
    },
}
