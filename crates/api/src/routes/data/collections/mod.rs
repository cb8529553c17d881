//! The elements of hashes, lists, sets, sorted sets and streams.

mod changes;
mod element;
mod expectations;
mod groups;
mod pages;

use crate::context::Routes;
use crate::problem::{Problem, ProblemKind};

pub fn routes() -> Routes {
    pages::routes().merge(changes::routes()).merge(groups::routes())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Hash,
    List,
    Set,
    SortedSet,
    Stream,
}

impl Kind {
    /// Takes the reply of `TYPE`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "hash" => Some(Self::Hash),
            "list" => Some(Self::List),
            "set" => Some(Self::Set),
            "zset" => Some(Self::SortedSet),
            "stream" => Some(Self::Stream),
            _ => None,
        }
    }

    pub fn length_command(self) -> &'static [u8] {
        match self {
            Self::Hash => b"HLEN",
            Self::List => b"LLEN",
            Self::Set => b"SCARD",
            Self::SortedSet => b"ZCARD",
            Self::Stream => b"XLEN",
        }
    }
}

fn required<'a, T>(part: &'a Option<T>, name: &str) -> Result<&'a T, Problem> {
    part.as_ref().ok_or_else(|| invalid(&format!("the element's {name} is missing")))
}

fn invalid(cause: &str) -> Problem {
    ProblemKind::Invalid.because(cause)
}
