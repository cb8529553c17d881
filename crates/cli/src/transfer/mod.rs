//! The commands that move all of a cluster's data: `backup`, `restore` and `import`.

mod backup;
mod import;
mod loader;
mod progress;
mod restore;
mod summary;

pub use backup::{BackupArgs, backup};
pub use import::{ImportArgs, import};
pub use restore::{RestoreArgs, restore};
