//! The protocol versions that this program supports.

use protocol::VersionRange;

/// A debug build with `RINGLEADER_TEST_VERSION=1` stands in for the next release. A release build has no such switch.
pub fn supported() -> VersionRange {
    #[cfg(debug_assertions)]
    if std::env::var_os("RINGLEADER_TEST_VERSION").is_some_and(|value| value == "1") {
        tracing::warn!("this node supports the protocol version for tests, which no release does");
        return VersionRange::TEST_BUILD;
    }
    VersionRange::THIS_BUILD
}
