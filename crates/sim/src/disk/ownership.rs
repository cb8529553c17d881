//! The row in which a group records its arcs. It is read by its stored format, so that checks share no code with the node.

use ring::{Arcs, GroupId};

pub(crate) const OWNERSHIP_ROW: &[u8] = b"\0ownership";

/// The move, the source's term, and the try.
type Attempt = (u64, u64, u64);
type Handover = (Attempt, GroupId, Arcs, [(i64, i64); 16]);

pub(crate) struct Ownership {
    pub arcs: Arcs,
    pub last_move: u64,
    /// The move that is arriving.
    pub import: Option<(u64, Arcs)>,
}

impl Ownership {
    pub fn parse(row: &[u8]) -> Self {
        let (arcs, given, (attempt, arriving), arrived): (_, Option<Handover>, (Attempt, Option<Arcs>), u64) =
            postcard::from_bytes(row).expect("a well-formed row");
        let last_move = given.map_or(0, |(attempt, ..)| attempt.0).max(arrived);
        Self { arcs, last_move, import: arriving.map(|arcs| (attempt.0, arcs)) }
    }
}
