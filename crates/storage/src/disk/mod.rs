//! The rows on disk: tables, runs of tables, and the manifest that names a store's runs.

mod block;
mod directory;
mod filter;
mod garbage;
mod manifest;
mod open_files;
mod pace;
mod patience;
mod reader;
mod run;
mod step;
mod table;
mod tree;
mod writer;

pub use directory::{Directory, FileKind, FileName, Remains, free_bytes, io_error};
pub use pace::SPARE_TIME;
pub use patience::Patience;
pub use run::{Run, RunId, Version};
pub use step::{Extent, Step, table_boundary};
pub use table::Table;
pub use tree::{DamagedTree, Session, Tree};
pub use writer::RunWriter;
