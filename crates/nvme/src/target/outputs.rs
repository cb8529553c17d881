//! What the target has for its transports, and for the cluster.

use std::collections::VecDeque;

use bytes::Bytes;
use foldhash::HashMap;
use volume::{Io, VolumeKey};

use super::QueueId;
use crate::Status;
use crate::command::Completion;

/// Never reused.
pub type IoTag = u64;

/// A command that waits for its response.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub queue: QueueId,
    pub command_id: u16,
}

pub(super) struct Reply {
    pub status: Status,
    pub result: u64,
    pub data: Vec<Bytes>,
}

impl Reply {
    pub const DONE: Self = Self::result(0);

    pub const fn result(result: u64) -> Self {
        Self { status: Status::SUCCESS, result, data: Vec::new() }
    }

    pub fn data(data: Vec<u8>) -> Self {
        Self { status: Status::SUCCESS, result: 0, data: vec![data.into()] }
    }
}

impl From<Status> for Reply {
    fn from(status: Status) -> Self {
        Self { status, result: 0, data: Vec::new() }
    }
}

pub enum Action {
    /// The data's parts are none, or together fill the command's buffer.
    Respond { queue: QueueId, completion: Completion, data: Vec<Bytes> },
    /// The target has forgotten the queue. Earlier responses should still go out.
    Close(QueueId),
}

pub(super) enum Errand {
    /// With the token that it was written under, if it writes.
    Command(Slot, Option<u64>),
    Claim(u64),
}

#[derive(Default)]
pub(super) struct Outputs {
    pub actions: VecDeque<Action>,
    pub io: Vec<(IoTag, VolumeKey, Io)>,
    /// What each I/O in flight is for, and of which controller.
    pub errands: HashMap<IoTag, (QueueId, Errand)>,
    pub abandoned: Vec<IoTag>,
    last_tag: IoTag,
}

impl Outputs {
    pub fn respond(&mut self, Slot { queue, command_id }: Slot, Reply { status, result, data }: Reply) {
        let completion = Completion { result, queue_head: 0, queue_number: 0, command_id, status };
        self.actions.push_back(Action::Respond { queue, completion, data });
    }

    pub fn abandon(&mut self, controller: QueueId) {
        self.abandoned
            .extend(self.errands.extract_if(|_, (owner, _)| *owner == controller).map(|(tag, _)| tag));
    }

    pub fn start(&mut self, controller: QueueId, errand: Errand, volume: VolumeKey, io: Io) {
        self.last_tag += 1;
        self.errands.insert(self.last_tag, (controller, errand));
        self.io.push((self.last_tag, volume, io));
    }
}
