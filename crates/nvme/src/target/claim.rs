//! Keeping a write that was delayed on a dead path from landing on top of a newer one.
//!
//! A host that gives a controller up sends its unanswered writes again through another, and then goes on.
//! The first tries may still sit in a stopped node, or in its socket. So a host writes through one controller
//! at a time, which takes two steps before its first write:
//!
//! 1. It *fences*: the cluster records a new token for the host, and refuses writes under any other.
//! 2. It then *hears from the host*, in answer to something that it sent after the fence.
//!
//! So the host gives a writing controller up only after its fence, and the next one's fence comes later
//! still. A controller that wakes up with old writes may fence too, but its host never answers it.
//!
//! What is sent is the notice that this path is now the optimized one. The answer is the host's next request
//! for an event, because it may have only one out. For a host that does not choose among paths, what is sent
//! is the response that opens its first I/O queues.

use std::ops::Range;

use bytes::Bytes;
use volume::{Io, IoError, IoResult, Writer};

use super::controller::Controller;
use super::outputs::{Errand, Outputs, Reply, Slot};
use crate::Status;
use crate::pages::Event;

/// A host that leaves the notice unanswered for this long loses the controller.
const CONFIRMATION_PATIENCE_MS: u64 = 10_000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Unclaimed,
    Fencing,
    /// The notice waits for the host to request it.
    Announcing,
    Confirming,
    Writing,
}

pub(super) enum Change {
    Write { first_block: u64, data: Bytes },
    Erase(Vec<Range<u64>>),
}

#[derive(Default)]
pub(super) struct Claim {
    pub stage: Stage,
    token: u64,
    fenced_ms: u64,
    waiting: Vec<(Slot, Change)>,
    /// Responses that open I/O queues. While there are any, the host has no queue to write on.
    welcomes: Vec<(Slot, Reply)>,
}

impl Claim {
    pub fn is_overdue(&self, now_ms: u64) -> bool {
        matches!(self.stage, Stage::Announcing | Stage::Confirming)
            && now_ms - self.fenced_ms > CONFIRMATION_PATIENCE_MS
    }
}

impl Controller {
    pub fn write(&mut self, slot: Slot, change: Change, out: &mut Outputs) {
        if self.claim.stage != Stage::Writing {
            self.claim.waiting.push((slot, change));
            return self.fence(out);
        }
        let writer = self.writer();
        let io = match change {
            Change::Write { first_block, data } => Io::Write { writer, first_block, data },
            Change::Erase(ranges) => Io::Erase { writer, ranges },
        };
        self.start(Errand::Command(slot, Some(writer.token)), io, out);
    }

    /// Sends the response that opens an I/O queue, which is among the controller's queues already.
    pub fn welcome(&mut self, slot: Slot, reply: Reply, out: &mut Outputs) {
        let claims_now = self.io_queues.len() == 1 && !self.knows_ana && !self.is_cut_off;
        if self.claim.welcomes.is_empty() && !claims_now {
            return out.respond(slot, reply);
        }
        self.claim.welcomes.push((slot, reply));
        self.fence(out);
    }

    pub fn claimed(&mut self, token: u64, result: IoResult, now_ms: u64, out: &mut Outputs) {
        if token != self.claim.token || self.claim.stage != Stage::Fencing {
            return;
        }
        if let Err(error) = result {
            return self.resign(status_of(error), out);
        }
        self.claim.fenced_ms = now_ms;
        if self.claim.welcomes.is_empty() {
            self.claim.stage = Stage::Announcing;
            self.announce(Event::PathChanged, out);
        } else {
            self.claim.welcomes.drain(..).for_each(|(slot, reply)| out.respond(slot, reply));
            self.begin_writing(out);
        }
    }

    /// The host has sent a request for an event.
    pub fn confirm(&mut self, out: &mut Outputs) {
        if self.claim.stage == Stage::Confirming {
            self.begin_writing(out);
        }
    }

    pub fn finish_io(&mut self, slot: Slot, token: Option<u64>, result: IoResult, out: &mut Outputs) {
        let error = match result {
            Ok(data) => return out.respond(slot, Reply { data, ..Reply::DONE }),
            Err(error) => error,
        };
        // The write may yet land, so its next try must come under a new token.
        if token == Some(self.claim.token) && error != IoError::DiskFull {
            self.resign(status_of(error), out);
        }
        out.respond(slot, status_of(error).into());
    }

    /// Gives the claim up, and fails the writes that wait for it.
    pub fn resign(&mut self, status: Status, out: &mut Outputs) {
        let before = self.ana_state();
        let Claim { waiting, welcomes, .. } = std::mem::take(&mut self.claim);
        waiting.into_iter().for_each(|(slot, _)| out.respond(slot, status.into()));
        welcomes.into_iter().for_each(|(slot, reply)| out.respond(slot, reply));
        if self.ana_state() != before {
            self.announce(Event::PathChanged, out);
        }
    }

    pub fn start(&self, errand: Errand, io: Io, out: &mut Outputs) {
        let (key, _) = self.volume.as_ref().expect("discovery has no I/O queues");
        out.start(self.admin_queue, errand, *key, io);
    }

    fn fence(&mut self, out: &mut Outputs) {
        if self.claim.stage == Stage::Unclaimed {
            (self.claim.stage, self.claim.token) = (Stage::Fencing, u64::from_le_bytes(crate::random()));
            self.start(Errand::Claim(self.claim.token), Io::Claim(self.writer()), out);
        }
    }

    fn begin_writing(&mut self, out: &mut Outputs) {
        self.claim.stage = Stage::Writing;
        std::mem::take(&mut self.claim.waiting)
            .into_iter()
            .for_each(|(slot, change)| self.write(slot, change, out));
    }

    fn writer(&self) -> Writer {
        Writer { host: self.host_hash, token: self.claim.token }
    }
}

fn status_of(error: IoError) -> Status {
    match error {
        IoError::Unavailable => Status::PATH_INACCESSIBLE,
        IoError::Fenced => Status::PATH_IN_TRANSITION,
        IoError::DiskFull => Status::CAPACITY_EXCEEDED,
        IoError::Deleted => Status::INVALID_NAMESPACE,
    }
}
