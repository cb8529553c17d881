//! Whether a node is in a cluster, as it stores that on disk.
//!
//! The record starts with the protocol version that a build must support to run from this directory. Every build can
//! read that far, and so knows to stop before it meets anything that it would misread.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use ids::{ProtocolVersion, VersionRange};
use serde::{Deserialize, Serialize};

use super::MARKER;
use super::topology::Format1;
use crate::Topology;

/// Kept as the log's *node state*: the one record in it that belongs to the node and to no replica.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoredMembership<T = Arc<Topology>> {
    #[default]
    Alone,
    /// The node has voted for this first topology of a new cluster, and will vote for no other.
    Voted(T),
    Member(T),
    /// `recover` has run here, and the survivors have yet to agree on a topology.
    Recovering {
        held: T,
        lost_names: BTreeSet<String>,
    },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MembershipError {
    #[error(
        "this node's cluster is at protocol version {required}, or an upgrade to that was confirmed, and this build \
         has only {build}: start the node with the newer build"
    )]
    BuildTooOld { required: ProtocolVersion, build: VersionRange },
    #[error(
        "this node's cluster is at protocol version {cluster_version}, and this build has only {build}: go back to a \
         build that has both, and run `ringleader upgrade` first"
    )]
    BuildTooNew { cluster_version: ProtocolVersion, build: VersionRange },
    #[error(transparent)]
    Malformed(#[from] postcard::Error),
}

impl<T> StoredMembership<T> {
    fn topology(&self) -> Option<&T> {
        match self {
            Self::Alone => None,
            Self::Voted(topology) | Self::Member(topology) | Self::Recovering { held: topology, .. } => {
                Some(topology)
            }
        }
    }

    fn try_map<U, E>(self, convert: impl FnOnce(T) -> Result<U, E>) -> Result<StoredMembership<U>, E> {
        Ok(match self {
            Self::Alone => StoredMembership::Alone,
            Self::Voted(topology) => StoredMembership::Voted(convert(topology)?),
            Self::Member(topology) => StoredMembership::Member(convert(topology)?),
            Self::Recovering { held, lost_names } => {
                StoredMembership::Recovering { held: convert(held)?, lost_names }
            }
        })
    }
}

impl StoredMembership {
    /// A log without a node state is that of a new node.
    pub fn decode(bytes: Option<&Bytes>, build: VersionRange) -> Result<Self, MembershipError> {
        let Some(bytes) = bytes else { return Ok(Self::Alone) };
        let stored = match bytes.strip_prefix(&MARKER) {
            Some(rest) => {
                let (required, rest) = postcard::take_from_bytes(rest)?;
                if required > build.newest {
                    return Err(MembershipError::BuildTooOld { required, build });
                }
                postcard::from_bytes::<StoredMembership<&[u8]>>(rest)?
                    .try_map(|record| Topology::from_record(record).map(Arc::new))
            }
            None => postcard::from_bytes::<StoredMembership<Format1>>(bytes)?
                .try_map(|topology| Ok(Arc::new(topology.into()))),
        }?;
        match stored.topology().map(|topology| topology.cluster_version) {
            Some(cluster_version) if cluster_version < build.oldest => {
                Err(MembershipError::BuildTooNew { cluster_version, build })
            }
            _ => Ok(stored),
        }
    }

    /// If `build` supports an upgrade that is under way, the record is its promise that no older build will follow it.
    pub fn encode(&self, build: VersionRange) -> Bytes {
        let required = self.topology().map_or(build.oldest, |topology| {
            let next = topology.next_cluster_version();
            if build.contains(next) { next } else { topology.cluster_version }
        });
        let Ok(records) =
            self.clone().try_map(|topology| Ok::<_, std::convert::Infallible>(topology.to_record()));
        storage::record_bytes(&(MARKER, required, records))
    }
}
