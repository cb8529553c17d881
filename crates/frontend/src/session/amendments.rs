//! Changes to users and settings. The control group records them, and the reply waits for every live node.

use control::Peer;
use protocol::{Access, CONTROL_GROUP, SettingsChanged, op};
use resp::Writer;

use super::forward::Errand;
use super::place::{Others, Reach};
use super::{Next, Session};
use crate::server::NodeServer;

const POLL_MS: u64 = 2;

const UNCONFIRMED: &str = "ERR the change is recorded, but not every node has confirmed it yet";

impl Session {
    pub(super) fn amend(
        &mut self,
        change: Result<op::ChangeSettings, String>,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        let reach = Reach { home: CONTROL_GROUP, others: Others::None, access: Access::Write };
        match change {
            Ok(change) => self.forward(Errand::Amend, 1, reach, change, server),
            Err(error) => self.refuse(&error, server, out),
        }
    }

    /// Replies once the client's next request would meet the change on whichever live node it enters.
    pub(super) fn await_amendment(
        &mut self,
        changed: SettingsChanged,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        let (peers, now_ms) = (server.context.peers, server.context.now_ms);
        // A node that is in no cluster has no data to guard.
        let has_it = |peer: &Peer| {
            let topology = peer.heartbeat.as_ref().map(|heartbeat| heartbeat.topology);
            topology.is_some_and(|held| held.is_none_or(|(_, version)| version >= changed.version))
        };
        let is_spread = peers.iter().filter(|peer| peers.is_alive(peer.member.id)).all(has_it);
        match changed.deleted {
            _ if !is_spread && self.delay_ms(now_ms) <= server.context.patience_ms => {
                return Next::Until(now_ms + POLL_MS);
            }
            _ if !is_spread => out.error(UNCONFIRMED),
            Some(count) => out.integer(count as i64),
            None => out.ok(),
        }
        self.answered(1, server)
    }
}
