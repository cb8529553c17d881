//! The JSON that both the API and the command line know.

mod changes;
mod fabric;
mod load;
mod volumes;

pub use changes::{Init, Leader, NewGroup, Owner, Upgrade, Voters};
pub use fabric::{Flow, Probe, Transport};
pub use load::{Compared, LOAD_MARK, LoadState, NewLoad};
pub use volumes::{NewSize, NewVolume, VolumeAccess, VolumePath, VolumeSummary};
