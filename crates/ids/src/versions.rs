//! Versions of the protocol: of all that nodes send each other, and store for each other.
//!
//! A build supports a range of them. A cluster is at one, its *cluster version*, which all its members support.
//! Whatever a version adds is made only once the cluster is at that version, and is understood at any time.
//! `docs/internals/versions.md` says how to add a message, a command or a row format.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProtocolVersion(pub u16);

impl Default for ProtocolVersion {
    fn default() -> Self {
        Self::BASE
    }
}

impl ProtocolVersion {
    /// The first with a cluster version, and that of everything which names no later one. Release 0.1.0 has 1.
    pub const BASE: Self = Self(2);
    /// The last that this build supports.
    pub const NEWEST: Self = Self::BASE;
    /// Adds a message, a command and a row format, for tests of upgrades. It is far from the real versions, so that
    /// no later release takes a directory of a test for one of its own.
    pub const TEST: Self = Self(1000);
}

/// Includes both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionRange {
    pub oldest: ProtocolVersion,
    pub newest: ProtocolVersion,
}

impl VersionRange {
    pub const THIS_BUILD: Self = Self { oldest: ProtocolVersion::BASE, newest: ProtocolVersion::NEWEST };
    /// Stands in for the next release.
    pub const TEST_BUILD: Self = Self { newest: ProtocolVersion::TEST, ..Self::THIS_BUILD };

    pub fn only(version: ProtocolVersion) -> Self {
        Self { oldest: version, newest: version }
    }

    pub fn contains(self, version: ProtocolVersion) -> bool {
        (self.oldest..=self.newest).contains(&version)
    }

    /// The versions that are in both, if there are any.
    pub fn common(self, other: Self) -> Option<Self> {
        let (oldest, newest) = (self.oldest.max(other.oldest), self.newest.min(other.newest));
        (oldest <= newest).then_some(Self { oldest, newest })
    }
}

impl fmt::Display for ProtocolVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.oldest == self.newest {
            true => write!(formatter, "protocol version {}", self.newest),
            false => write!(formatter, "protocol versions {} to {}", self.oldest, self.newest),
        }
    }
}
