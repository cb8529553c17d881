//! Why a node is in no cluster. It may have lost its directory, and then `init` is the wrong advice.

use protocol::{Heartbeat, why_no_cluster};

use crate::peers::{Peer, Peers};

/// For a node that is in no cluster. `None` if it sees no sign that there is one.
pub(super) fn waits_for(peers: &Peers) -> Option<String> {
    let name_where = |shows: fn(&Heartbeat) -> bool| {
        let shows = |peer: &&Peer| peer.heartbeat.as_deref().is_some_and(shows);
        peers.iter().find(shows).map(|peer| &peer.member.name)
    };
    if let Some(member) = name_where(|heartbeat| heartbeat.topology.is_some()) {
        return Some(format!(
            "the cluster of node {member} to admit it, which takes a quorum of the control group. Start the \
             voters that are down, or see `ringleader recover` if they are lost"
        ));
    }
    if let Some(damaged) = name_where(|heartbeat| heartbeat.replaces_damaged) {
        return Some(format!("the cluster whose damaged files node {damaged} keeps"));
    }
    let seeds = &peers.unlinked_seeds;
    (!seeds.is_empty()).then(|| format!("a link to {}, which may belong to one", seeds.join(", ")))
}

pub fn no_cluster(peers: &Peers) -> String {
    why_no_cluster(waits_for(peers).as_deref())
}
