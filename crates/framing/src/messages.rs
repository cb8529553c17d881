//! What a link says for itself, in postcard form.

use bytes::Bytes;
use ids::VersionRange;
use serde::{Deserialize, Serialize};

pub type ClusterId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lane {
    Heartbeat,
    Data,
    /// These two are for one measurement, and take no place among a peer's links.
    TcpProbe,
    RdmaProbe,
}

#[derive(Serialize, Deserialize)]
pub struct Hello<Id> {
    /// Given by the side that dialed.
    pub lane: Option<Lane>,
    pub id: Id,
    pub incarnation: u64,
    pub process: u64,
    pub cluster: Option<ClusterId>,
    pub introduction: Bytes,
    pub rdma: Option<Offer>,
}

/// What a node that has RDMA says in its hello.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub site: String,
    pub encrypts: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Repeated here because two nodes can link first, and join different clusters later.
    pub cluster: Option<ClusterId>,
    /// Repeated here because the cluster version can rise while a node that lacks it is linked.
    pub versions: VersionRange,
    /// Empty until the node has something to say.
    pub payload: Bytes,
}

#[test]
fn golden_bytes() {
    golden::Golden::default()
        .with::<Hello<ids::NodeId>>("hello")
        .with::<Heartbeat>("heartbeat lane")
        .check("golden/wire.txt");
}
