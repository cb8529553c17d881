//! The rows on disk: tables, runs of tables, and the manifest that names a store's runs.

mod block;
mod compaction;
mod directory;
mod filter;
mod manifest;
mod open_files;
mod pace;
mod reader;
mod run;
mod table;
mod tree;
mod writer;

pub use compaction::{Lane, plan};
pub use directory::{Directory, FileKind, FileName, Remains, free_bytes, io_error};
pub use reader::Patience;
pub use run::{Run, Version};
pub use tree::{DamagedTree, Session, Tree};
pub use writer::RunWriter;
