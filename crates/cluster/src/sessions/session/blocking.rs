//! Commands that wait for a key to change.
//!
//! Each try is an ordinary command. So nothing is popped for a client that has gone, or twice, and a
//! timeout can only end the wait between tries.

use bytes::Bytes;
use commands::rows::{self, KeyId};
use resp::Writer;

use super::{Next, Session};
use crate::operation::Release;
use crate::sessions::server::NodeServer;

/// Wake-ups are hints and can be lost, so a waiter also tries this often.
const POLL_MS: u64 = 1_000;

pub(super) struct Blocked {
    keys: Vec<KeyId>,
    deadline_ms: u64,
    poll_ms: u64,
    timeout_reply: Bytes,
}

impl Session {
    /// The first request found nothing.
    pub(super) fn block(
        &mut self,
        timeout_ms: Option<u64>,
        retry: Option<Bytes>,
        timeout_reply: Bytes,
        server: &mut NodeServer,
    ) -> Next {
        let (frame, now_ms) = (self.first_frame(), server.facts.now_ms);
        let args = resp::arguments(&frame).expect("the framer checked it");
        let command = commands::resolve(&args).expect("it was routed");
        let keys = command.keys(&args).map(|key| rows::key_id(self.connection.db, key)).collect();
        let first_deadline_ms = timeout_ms.map_or(u64::MAX, |timeout_ms| now_ms.saturating_add(timeout_ms));
        let deadline_ms =
            self.first.blocked.as_ref().map_or(first_deadline_ms, |blocked| blocked.deadline_ms);
        self.first = super::FirstRequest {
            blocked: Some(Blocked { keys, deadline_ms, poll_ms: now_ms + POLL_MS, timeout_reply }),
            ..Default::default()
        };
        if let Some(retry) = retry {
            self.requests.replace_first(retry);
        }
        Next::Continue
    }

    /// `None` if the first request should be tried now.
    pub(super) fn keep_waiting(&mut self, server: &mut NodeServer, out: &mut Writer) -> Option<Next> {
        let (blocked, now_ms) = (self.first.blocked.as_mut()?, server.facts.now_ms);
        if self.requests.conclusion().is_some() {
            return Some(Next::Close);
        }
        if now_ms >= blocked.deadline_ms {
            out.raw(&blocked.timeout_reply);
            return Some(self.answered(1, server));
        }
        if self.woken {
            blocked.poll_ms = now_ms;
        }
        (now_ms < blocked.poll_ms).then_some(Next::Until(blocked.poll_ms.min(blocked.deadline_ms)))
    }

    pub(super) fn stop_waiting(&mut self, server: &mut NodeServer) {
        if let Some(blocked) = self.first.blocked.take() {
            server.release(self.dialect(), blocked.keys.into_iter().map(Release::Wait));
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.first.blocked.is_some()
    }
}
