//! Publishing this node's heartbeat.

use protocol::{Heartbeat, NodeMessage, Outbox};

use crate::cluster_view::ClusterView;

/// How a heartbeat differs from the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeartbeatChange {
    None,
    /// Only in its [`protocol::Progress`]. Peers learn of that from the periodic heartbeats.
    Progress,
    /// In something that peers act on, so it was also sent by the data links, which wake them.
    Urgent,
}

/// What this node last told its peers.
pub struct OwnHeartbeat(Heartbeat);

impl OwnHeartbeat {
    pub fn new(incarnation: u64) -> Self {
        Self(Heartbeat { revision: (incarnation, 0), ..Heartbeat::default() })
    }

    pub fn get(&self) -> &Heartbeat {
        &self.0
    }

    /// Gives `next` its revision, and takes it as the node's heartbeat if it is the first or differs from the last.
    pub fn publish(
        &mut self,
        mut next: Heartbeat,
        cluster: &mut ClusterView,
        outbox: &mut Outbox,
    ) -> HeartbeatChange {
        let last = &mut self.0;
        next.revision = last.revision;
        if next == *last && next.revision.1 > 0 {
            return HeartbeatChange::None;
        }
        last.progress.clone_from(&next.progress);
        let is_urgent = next != *last;
        next.revision.1 += 1;
        let me = outbox.me;
        for peer in cluster.peers.iter().filter(|peer| is_urgent && peer.member.id != me) {
            outbox.send(peer.member.id, NodeMessage::Heartbeat(next.clone().into()));
        }
        cluster.peers.receive_heartbeat(me, next.clone(), cluster.clock.now_ms);
        *last = next;
        if is_urgent { HeartbeatChange::Urgent } else { HeartbeatChange::Progress }
    }
}
