//! The structures that Identify and Get Log Page return. Comments give the specification's name of each field.

pub(crate) mod identify;
pub(crate) mod logs;

pub mod log_page {
    pub const ERRORS: u8 = 0x01;
    pub const HEALTH: u8 = 0x02;
    pub const FIRMWARE: u8 = 0x03;
    pub const CHANGED_NAMESPACES: u8 = 0x04;
    pub const ANA: u8 = 0x0c;
    pub const DISCOVERY: u8 = 0x70;
}

/// NVMe 1.4.
pub(crate) const VERSION: u32 = 0x0001_0400;
const ANA_GROUP: u32 = 1;
const FIRMWARE: &str = env!("CARGO_PKG_VERSION");

/// How good a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnaState {
    Optimized = 1,
    NonOptimized = 2,
    Inaccessible = 3,
}

/// A notice, which has a host read a log page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Resized,
    PathChanged,
    DiscoveryChanged,
}

impl Event {
    pub const ALL: [Self; 3] = [Self::PathChanged, Self::Resized, Self::DiscoveryChanged];

    /// Its bit among those that a controller supports, and that a host enables.
    pub fn bit(self) -> u32 {
        match self {
            Self::Resized => 1 << 8,
            Self::PathChanged => 1 << 11,
            Self::DiscoveryChanged => 1 << 31,
        }
    }

    pub fn result(self) -> u64 {
        const NOTICE: u8 = 2;
        let (information, page) = match self {
            Self::Resized => (0x00, log_page::CHANGED_NAMESPACES),
            Self::PathChanged => (0x03, log_page::ANA),
            Self::DiscoveryChanged => (0xf0, log_page::DISCOVERY),
        };
        u32::from_le_bytes([NOTICE, information, page, 0]).into()
    }
}
