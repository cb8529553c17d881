//! Changes to users and settings. The control group records them, and the reply waits for every live node.

use control::Peer;
use protocol::SettingsChanged;
use resp::Writer;

use super::attempt::Attempt;
use super::state::{Next, Step};
use crate::context::FrontendContext;

const POLL_MS: u64 = 2;

const UNCONFIRMED: &str = "ERR the change is recorded, but not every node has confirmed it yet";

/// Replies once the client's next request would meet the change on whichever live node it enters.
pub(super) fn await_propagation(
    changed: SettingsChanged,
    attempt: &mut Attempt,
    context: &FrontendContext,
    out: &mut Writer,
) -> Step {
    let (peers, now_ms) = (context.peers, context.now_ms);
    // A node that is in no cluster has no data to guard.
    let has_it = |peer: &Peer| {
        let topology = peer.heartbeat.as_ref().map(|heartbeat| heartbeat.topology);
        topology.is_some_and(|held| held.is_none_or(|(_, version)| version >= changed.version))
    };
    let all_have_it = peers.iter().filter(|peer| peers.is_alive(peer.member.id)).all(has_it);
    match changed.deleted {
        _ if !all_have_it && attempt.redirects.delay_ms(now_ms) <= context.patience_ms => {
            return Step::Retry(Next::Until(now_ms + POLL_MS));
        }
        _ if !all_have_it => out.error(UNCONFIRMED),
        Some(count) => out.integer(count as i64),
        None => out.ok(),
    }
    Step::Answered(1)
}
