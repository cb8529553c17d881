//! Commands that wait for a key to change, such as `BLPOP`.
//!
//! Each try is an ordinary command. So nothing is popped twice, and a timeout ends the wait only between tries.

use commands::Interruption;
use protocol::{ClientContext, NodeId, Wait};
use resp::Writer;

use super::requests::arguments;
use crate::server::NodeServer;

/// Wake-ups are hints and can be lost, so a waiter also tries this often.
const POLL_MS: u64 = 1_000;

const UNBLOCKED: &str = "UNBLOCKED client unblocked via CLIENT UNBLOCK";

pub(super) struct Waiter {
    /// Its entries in the leaders' wait queues.
    waits: Vec<Wait>,
    deadline_ms: u64,
    next_try_ms: u64,
    interruption: Option<Interruption>,
}

pub(super) enum Poll {
    Try,
    Sleep {
        until_ms: u64,
    },
    /// It has timed out or was unblocked, and its reply is written.
    Answered,
}

pub(super) fn may_block(frame: &[u8]) -> bool {
    commands::resolve(&arguments(frame)).is_ok_and(|command| command.may_block())
}

impl Waiter {
    /// For a request whose first try found nothing.
    pub fn new(
        frame: &[u8],
        client: ClientContext,
        me: NodeId,
        timeout_ms: Option<u64>,
        now_ms: u64,
    ) -> Self {
        let args = arguments(frame);
        let command = commands::resolve(&args).expect("it was dispatched");
        Self {
            waits: Wait::of_request(command, &args, client.db, client.caller(me)).into_vec(),
            // The clock's millisecond has begun already, and a timeout must not come early.
            deadline_ms: timeout_ms.map_or(u64::MAX, |ms| now_ms.saturating_add(ms).saturating_add(1)),
            next_try_ms: now_ms,
            interruption: None,
        }
    }

    /// Call after each try that found nothing.
    pub fn sleep(&mut self, now_ms: u64) {
        self.next_try_ms = now_ms + POLL_MS;
    }

    pub fn poll(&mut self, is_woken: bool, now_ms: u64, out: &mut Writer) -> Poll {
        if self.interruption.is_some() || now_ms >= self.deadline_ms {
            match self.interruption {
                Some(Interruption::Fail) => out.error(UNBLOCKED),
                _ => out.null_array(),
            }
            return Poll::Answered;
        }
        if is_woken {
            self.next_try_ms = now_ms;
        }
        if now_ms < self.next_try_ms {
            Poll::Sleep { until_ms: self.next_try_ms.min(self.deadline_ms) }
        } else {
            Poll::Try
        }
    }

    pub fn interrupt(&mut self, interruption: Interruption) {
        self.interruption = Some(interruption);
    }

    /// A leader that serves a waiter also takes it out of the wait queues.
    pub fn note_served(&mut self) {
        self.waits.clear();
    }

    pub fn leave_queues(&mut self, server: &mut NodeServer) {
        server.unwait(&std::mem::take(&mut self.waits));
    }
}
