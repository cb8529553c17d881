//! What `TYPE` answers, for code that is a client of Ringleader or of Redis.

use crate::rows::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    /// There is no such key.
    Missing,
    String,
    Collection(CollectionType),
    Stream,
    /// That of a module of Redis, or of a newer build.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollectionType {
    Hash,
    List,
    Set,
    SortedSet,
}

impl KeyType {
    pub fn named(name: &str) -> Self {
        match Kind::named(name.as_bytes()) {
            Some(Kind::STRING) => Self::String,
            Some(Kind::HASH) => Self::Collection(CollectionType::Hash),
            Some(Kind::LIST) => Self::Collection(CollectionType::List),
            Some(Kind::SET) => Self::Collection(CollectionType::Set),
            Some(Kind::SORTED_SET) => Self::Collection(CollectionType::SortedSet),
            Some(Kind::STREAM) => Self::Stream,
            None if name == "none" => Self::Missing,
            _ => Self::Unknown,
        }
    }

    /// The command that counts a key's elements. `None` for a type that has none.
    pub fn length_command(self) -> Option<&'static str> {
        match self {
            Self::Collection(CollectionType::Hash) => Some("HLEN"),
            Self::Collection(CollectionType::List) => Some("LLEN"),
            Self::Collection(CollectionType::Set) => Some("SCARD"),
            Self::Collection(CollectionType::SortedSet) => Some("ZCARD"),
            Self::Stream => Some("XLEN"),
            Self::Missing | Self::String | Self::Unknown => None,
        }
    }
}

impl CollectionType {
    /// `None` for a list, which is read by index.
    pub fn scan_command(self) -> Option<&'static str> {
        match self {
            Self::Hash => Some("HSCAN"),
            Self::List => None,
            Self::Set => Some("SSCAN"),
            Self::SortedSet => Some("ZSCAN"),
        }
    }
}
