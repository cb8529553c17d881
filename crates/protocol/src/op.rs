//! The requests that a group's leader serves. The table beside [`crate::Operation`] gives each its response.

use bytes::Bytes;
use commands::Classes;
use commands::acl::UserChange;
use commands::blocks::Task;
use ring::GroupId;
use serde::{Deserialize, Serialize};
use volume::VolumeKey;

use crate::{Attempt, Change, ClientContext, Import, LogIndex, VolumeChange};

/// One connection's commands, to be run in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commands {
    pub client: ClientContext,
    pub frames: Vec<Bytes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub client: ClientContext,
    pub keys: Vec<Bytes>,
}

/// The commands of a `MULTI`, to be run as one unless a watched key has changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exec {
    pub client: ClientContext,
    /// Each with its database.
    pub watched: Vec<(u8, Bytes)>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Command(u8, Bytes),
    /// Of a command that needed no leader.
    Reply(Bytes),
}

impl Exec {
    pub fn requests(&self) -> impl Iterator<Item = (u8, resp::Arguments<'_>)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Command(db, frame) => Some((*db, resp::arguments(frame)?)),
            Step::Reply(_) => None,
        })
    }
}

/// What one group runs of a pipeline or a `MULTI` that spans several.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Part {
    Commands(Commands),
    Exec(Exec),
}

/// Has each group run its part, atomically. The response counts as one reply, and holds the parts' in their order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split(pub Vec<(GroupId, Part)>);

/// A part that only reads. It ends in [`crate::Halt::Conflict`] if one of its keys was written after entry `since`.
///
/// If all groups had committed their `since` before the parts were sent, the replies are all true of that instant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadPart {
    pub since: LogIndex,
    pub part: Part,
}

/// Has all groups keep a snapshot of one instant for the client. The response names the groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    pub client: ClientContext,
}

/// Lists the keys that match a pattern in the client's snapshot, and drops that. It is alone in its batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListKeys {
    pub client: ClientContext,
    pub pattern: Bytes,
}

/// Reads a chunk of the client's snapshot. Without `from`, it only keeps the snapshot from expiring.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadPin {
    pub client: ClientContext,
    pub from: Option<Bytes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CountKeys;

/// Has every replica report a checksum, with these bytes attached. The response names the voters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checksum(pub Bytes);

/// From the source of a move to its target.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImportKeys {
    pub attempt: Attempt,
    pub step: Import,
}

/// Tells the control group that a move has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndMove {
    pub move_id: u64,
}

/// An operator's change, for the control group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeCluster(pub Change);

/// A client's change to what all nodes know, for the control group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ChangeSettings {
    Users(UserChange),
    Notifications(Classes),
}

/// The part of a volume's I/O that concerns one point of the ring.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockIo(pub Task);

/// For the control group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListVolumes;

/// For the control group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UpdateVolumes {
    Change(VolumeChange),
    /// No row of this deleted volume is left.
    Forget(VolumeKey),
}
