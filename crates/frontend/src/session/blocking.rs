//! Commands that wait for a key to change.
//!
//! Each try is an ordinary command. So nothing is popped twice, and a timeout ends the wait only between tries.

use commands::{Block, Interruption};
use protocol::{Requester, RouterRequest, Wait};
use resp::Writer;

use super::{FirstRequest, Next, Session};
use crate::server::NodeServer;

/// Wake-ups are hints and can be lost, so a waiter also tries this often.
const POLL_MS: u64 = 1_000;

const UNBLOCKED: &str = "UNBLOCKED client unblocked via CLIENT UNBLOCK";

pub(super) struct Blocked {
    waits: Vec<Wait>,
    deadline_ms: u64,
    poll_ms: u64,
    interruption: Option<Interruption>,
}

impl Session {
    /// The first request found nothing.
    pub(super) fn block(&mut self, block: Block, server: &mut NodeServer) -> Next {
        let (frame, now_ms) = (self.first_frame(), server.context.now_ms);
        let blocked = self.first.blocked.take().unwrap_or_else(|| {
            let args = resp::arguments(&frame).expect("the framer checked it");
            let (command, client_context) =
                (commands::resolve(&args).expect("it was routed"), self.client_context());
            Blocked {
                waits: Wait::of_request(
                    command,
                    &args,
                    client_context.db,
                    client_context.caller(server.outbox.me),
                )
                .into_vec(),
                // The clock's millisecond has begun already, and a timeout must not come early.
                deadline_ms: block
                    .timeout_ms
                    .map_or(u64::MAX, |ms| now_ms.saturating_add(ms).saturating_add(1)),
                poll_ms: 0,
                interruption: None,
            }
        });
        let blocked = Some(Blocked { poll_ms: now_ms + POLL_MS, ..blocked });
        self.first = FirstRequest { blocked, ..FirstRequest::default() };
        self.connection.is_waiting = true;
        if let Some(retry) = block.retry {
            self.requests.replace_first(retry);
        }
        Next::Continue
    }

    /// `None` if the first request should be tried now.
    pub(super) fn keep_waiting(&mut self, server: &mut NodeServer, out: &mut Writer) -> Option<Next> {
        let is_woken = std::mem::take(&mut self.is_woken);
        let (blocked, now_ms) = (self.first.blocked.as_mut()?, server.context.now_ms);
        if self.requests.is_ending() {
            return Some(Next::Close);
        }
        if blocked.interruption.is_some() || now_ms >= blocked.deadline_ms {
            if blocked.interruption == Some(Interruption::Fail) {
                out.error(UNBLOCKED)
            } else {
                out.null_array()
            }
            // The wait is no latency, but the command counts.
            self.first.started_us = Some(server.context.wall_us);
            return Some(self.answered(1, server));
        }
        if is_woken {
            blocked.poll_ms = now_ms;
        }
        (now_ms < blocked.poll_ms).then_some(Next::Until(blocked.poll_ms.min(blocked.deadline_ms)))
    }

    pub fn end_wait(&mut self, interruption: Interruption) {
        if let Some(blocked) = &mut self.first.blocked {
            blocked.interruption = Some(interruption);
        }
    }

    /// A try that waits for a new leader must not pop for a client that is gone.
    pub(super) fn withdraw_try(&mut self, server: &mut NodeServer) {
        let may_block = |frame: &bytes::Bytes| {
            resp::arguments(frame)
                .is_some_and(|args| commands::resolve(&args).is_ok_and(|command| command.may_block()))
        };
        if self.in_flight.is_none() || self.first.is_withdrawn || !self.requests.get(0).is_some_and(may_block)
        {
            return;
        }
        self.first.is_withdrawn = true;
        server.outbox.to_router.push(RouterRequest::Withdraw([Requester::Client(self.connection.id)].into()));
    }

    /// A try that succeeded has left the lines already, but one that failed has not.
    pub(super) fn stop_waiting(&mut self, server: &mut NodeServer) {
        if let Some(blocked) = self.first.blocked.take() {
            self.connection.is_waiting = false;
            server.unwait(&blocked.waits);
        }
    }

    pub(super) fn note_served(&mut self) {
        if let Some(blocked) = &mut self.first.blocked {
            blocked.waits.clear();
        }
    }
}
