//! The names of the stores' files.

use crate::StoreId;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileKind {
    Manifest,
    /// A manifest that is still being written.
    Draft,
    Table,
    Filter,
    /// Says that the store is being built or destroyed, so that its tables may lack a manifest.
    Aside,
}

pub const EXTENSIONS: [(FileKind, &str); 5] = [
    (FileKind::Manifest, "manifest"),
    (FileKind::Draft, "draft"),
    (FileKind::Table, "table"),
    (FileKind::Filter, "filter"),
    (FileKind::Aside, "aside"),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileName {
    pub store: StoreId,
    /// Unique in the directory, but for a table and its filter. 0 for a manifest and its draft.
    pub number: u64,
    pub kind: FileKind,
}

impl FileName {
    pub fn manifest(store: StoreId) -> Self {
        Self { store, number: 0, kind: FileKind::Manifest }
    }

    pub fn with_kind(self, kind: FileKind) -> Self {
        Self { kind, ..self }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (stem, extension) = name.split_once('.')?;
        let (store, number) = stem.split_once('-').unwrap_or((stem, "0"));
        let (kind, _) = EXTENSIONS.into_iter().find(|(_, known)| *known == extension)?;
        Some(Self { store: store.parse().ok()?, number: number.parse().ok()?, kind })
    }
}
