//! The states of a session, and the steps that lead from one to another.

use commands::Block;
use protocol::{Halt, SettingsChanged};
use ring::GroupId;

use super::blocking::Waiter;
use super::broadcast::Broadcast;

/// Where the first unanswered request stands. Later requests wait for it, unless they were forwarded with it.
#[derive(Default)]
pub(super) enum State {
    /// It is yet to come, or to be tried.
    #[default]
    Ready,
    /// It is with the router.
    Forwarded {
        in_flight: InFlight,
        /// Of a blocked command that is being tried again.
        waiter: Option<Waiter>,
        /// It is a blocking command whose client has gone, so it is not tried again.
        is_withdrawn: bool,
    },
    /// It is a blocking command that found nothing.
    Blocked(Waiter),
    /// It waits for the replies of the other nodes.
    Broadcasting(Broadcast),
    /// It is an `RL.SYNC` that the leaders have answered, and waits for this node's replicas.
    Syncing {
        /// How many syncs in a row that answer serves.
        commands: usize,
        /// The topology's, when the leaders were asked.
        next_group: GroupId,
    },
    /// It changed users or settings, and waits for every live node to learn of that.
    Propagating(SettingsChanged),
}

/// What a session has submitted to the router.
#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub purpose: Purpose,
    /// How many of the client's requests it is for.
    pub commands: usize,
    /// How many completions will come.
    pub operations: usize,
}

/// Says which type of response comes, and what is done with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Commands,
    Watch,
    Exec,
    Info,
    /// The first step of `KEYS`.
    PinForKeys,
    /// The second.
    ListKeys,
    Pin,
    ReadPin,
    Sync {
        next_group: GroupId,
    },
    ChangeSettings,
}

/// What came of trying the first request, or of its response.
pub(super) enum Step {
    /// The replies to this many requests are written.
    Answered(usize),
    /// The same, by a leader. `halt` says why the request after them did not run.
    Served {
        count: usize,
        halt: Option<Halt>,
    },
    /// The same, with errors that leave their effect unknown. No later request may run.
    Lost(usize),
    Forwarded(InFlight),
    Blocked(Block),
    /// It has a new thing to wait for.
    Enter(State),
    /// It stays as it is, and is tried again.
    Retry(Next),
}

/// When a session needs to run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// When there is input, a completion, or room for replies.
    Wait,
    /// At once.
    Continue,
    /// At this time, at the latest.
    Until(u64),
    /// When this node's replicas have advanced, or another node has answered.
    Lag,
    Close,
}

impl State {
    pub fn is_forwarded(&self) -> bool {
        matches!(self, Self::Forwarded { .. })
    }

    pub fn is_blocked(&self) -> bool {
        matches!(self, Self::Blocked(_))
    }

    /// Of a blocked command, whether or not a try is under way.
    pub fn waiter(&mut self) -> Option<&mut Waiter> {
        match self {
            Self::Blocked(waiter) => Some(waiter),
            Self::Forwarded { waiter, .. } => waiter.as_mut(),
            _ => None,
        }
    }

    pub fn forward(&mut self, in_flight: InFlight) {
        assert!(in_flight.commands > 0, "forwarded no command");
        let waiter = match std::mem::take(self) {
            Self::Ready | Self::Syncing { .. } => None,
            Self::Blocked(waiter) => Some(waiter),
            Self::Forwarded { .. } | Self::Broadcasting(_) | Self::Propagating(_) => {
                unreachable!("forwarded a request that has begun to run")
            }
        };
        *self = Self::Forwarded { in_flight, waiter, is_withdrawn: false };
    }

    /// Leaves `Forwarded`.
    pub fn end_flight(&mut self) {
        let Self::Forwarded { waiter, .. } = self else { unreachable!("nothing was forwarded") };
        *self = waiter.take().map_or(Self::Ready, Self::Blocked);
    }
}
