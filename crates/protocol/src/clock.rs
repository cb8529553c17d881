//! What a node tells operators and other nodes of its clock.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClockHealth {
    /// There was no other clock to compare with yet.
    #[default]
    Unknown,
    Right,
    /// Most voters disagree with it, and the node goes by their time.
    Wrong {
        ahead_ms: i64,
    },
    /// It differs from another node's, and no majority says which is right.
    Disputed,
}

impl ClockHealth {
    pub fn is_wrong(self) -> bool {
        matches!(self, Self::Wrong { .. })
    }

    /// What the node takes off its clock.
    pub fn offset_ms(self) -> Option<i64> {
        match self {
            Self::Right => Some(0),
            Self::Wrong { ahead_ms } => Some(ahead_ms),
            Self::Unknown | Self::Disputed => None,
        }
    }

    pub fn warning(self, node: &str) -> Option<String> {
        match self {
            Self::Unknown | Self::Right => None,
            Self::Wrong { ahead_ms } => Some(format!(
                "The clock of node {node} is {:.1} s {} those of most voters. The node goes by their time. \
                 Set its clock.",
                ahead_ms.unsigned_abs() as f64 / 1000.0,
                if ahead_ms > 0 { "ahead of" } else { "behind" },
            )),
            Self::Disputed => Some(format!(
                "The clock of node {node} differs from another node's, and no majority says which is right. \
                 Keys may expire late, and commands that set a time to live may fail. Set the clocks."
            )),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ClockMessage {
    /// With the steady time of the node that asks.
    Ask { asked_ms: u64 },
    /// `correction_ms` leads from the clock to the time that most voters last agreed on, if the node knows it.
    Answer { asked_ms: u64, wall_ms: u64, correction_ms: Option<i64> },
}
