//! Raising the cluster version, in two phases, so that no node is left with a build that lacks it.
//!
//! A node may go back to an older build at any moment, also while the leader still takes it for a new one. So the
//! operator's confirmation only puts an [`Upgrade`] into the topology. A node that stores that topology with a build
//! that supports the target thereby promises to stay: an older build will not start from its directory. The cluster
//! version rises once every member has reported its promise. If one shows up with an older build instead, the upgrade
//! is called off, which frees the others.

use protocol::{NodeId, ProtocolVersion, Refusal, Topology, Upgrade, Work};

use crate::peers::Peers;

/// Does nothing if the cluster is at `target`, or on its way there.
pub(super) fn begin(target: ProtocolVersion, topology: &mut Topology, peers: &Peers) -> Result<(), Refusal> {
    if target == topology.next_cluster_version() {
        return Ok(());
    }
    if target < topology.cluster_version {
        return Err(Refusal::Invalid(format!(
            "the cluster version is {}, and can't go down",
            topology.cluster_version
        )));
    }
    if topology.upgrade.is_some() {
        return Err(Refusal::NotYet("another upgrade is under way".into()));
    }
    if let Some(names) = names_where(topology, |node| lacks(node, target, peers)) {
        return Err(Refusal::Invalid(format!(
            "not every node has a build with protocol version {target}: {names}"
        )));
    }
    if let Some(names) = names_where(topology, |node| !peers.is_alive(node)) {
        return Err(Refusal::NotYet(format!("every node must be up, or be removed; down: {names}")));
    }
    topology.upgrade = Some(Upgrade { version: topology.version, target });
    Ok(())
}

/// `topology` is the next version, and `committed_version` that of the one before.
pub(super) fn advance(topology: &mut Topology, committed_version: u64, peers: &Peers) {
    let Some(upgrade @ Upgrade { target, .. }) = topology.upgrade else { return };
    if topology.cluster_version == target {
        let is_behind = |node| {
            let held = peers.heartbeat_of(node).and_then(|heartbeat| heartbeat.topology);
            held.is_some_and(|(_, version)| version < committed_version)
        };
        if names_where(topology, is_behind).is_none() {
            topology.upgrade = None;
        }
    } else if let Some(names) = names_where(topology, |node| lacks(node, target, peers)) {
        tracing::warn!("the upgrade to cluster version {target} is called off; with an older build: {names}");
        topology.upgrade = None;
    } else if awaited(upgrade, topology, peers).is_none() {
        topology.cluster_version = target;
    }
}

/// The newest version that all members support, if they are all up and the cluster is not there or on its way.
pub(super) fn available_version(topology: &Topology, peers: &Peers) -> Option<ProtocolVersion> {
    let newest = topology.nodes.keys().map(|&node| Some(peers.versions_of(node)?.newest));
    newest.min().flatten().filter(|&version| version > topology.next_cluster_version())
}

pub(super) fn work(topology: &Topology, peers: &Peers) -> Option<Work> {
    let upgrade = topology.upgrade?;
    let mut description = format!("raising the cluster version to {}", upgrade.target);
    if let Some(names) =
        awaited(upgrade, topology, peers).filter(|_| topology.cluster_version < upgrade.target)
    {
        description += &format!(": waiting for {names}");
    }
    Some(Work { version: upgrade.version, description, percent: None })
}

/// The members whose promise is missing.
fn awaited(upgrade: Upgrade, topology: &Topology, peers: &Peers) -> Option<String> {
    let promise = |node| peers.heartbeat_of(node)?.promised_upgrade;
    names_where(topology, |node| promise(node) != Some(upgrade.version))
}

fn lacks(node: NodeId, version: ProtocolVersion, peers: &Peers) -> bool {
    peers.versions_of(node).is_some_and(|build| !build.contains(version))
}

/// `None` if it holds for no member.
fn names_where(topology: &Topology, holds: impl Fn(NodeId) -> bool) -> Option<String> {
    let names = topology.sorted_names(topology.nodes.keys().copied().filter(|&node| holds(node)));
    (!names.is_empty()).then(|| names.join(", "))
}
