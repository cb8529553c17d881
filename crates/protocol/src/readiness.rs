//! Whether clients should be sent to a node.

use ring::GroupId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Readiness {
    /// `None` while the node can serve as much as any other.
    pub unready: Option<Unready>,
    /// The data groups of which it knows no live leader.
    pub leaderless: Vec<GroupId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unready {
    #[error("this node is in no cluster yet")]
    NoCluster,
    #[error("this node is stopping")]
    Stopping,
    #[error("this node hears from no leader, nor from a majority of the voters")]
    CutOff,
    #[error("another node hears from more leaders than this one")]
    OthersServeMore,
    /// Only the driver can tell.
    #[error("this node's event loop or its log is stuck")]
    Stuck,
}

impl Default for Readiness {
    fn default() -> Self {
        Self { unready: Some(Unready::NoCluster), leaderless: Vec::new() }
    }
}
