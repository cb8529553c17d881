//! The block I/O that this node has under way.
//!
//! It is cut into tasks of one point each, which the router takes to leaders like any other operation.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use commands::blocks::{self, Action, Task};
use foldhash::fast::FixedState;
use protocol::{
    Access, BlockResult, CONTROL_GROUP, Completion, Failure, Lane, Outbox, Requester, RouterRequest,
    Submission, Topology, op,
};
use smallvec::SmallVec;
use volume::{Io, IoError, IoResult, VolumeKey, Writer};

use crate::redirect::{Redirects, Retry};

/// Each erasure costs a leader a seek, so a discard of terabytes is sent a part at a time.
const MAX_ERASURES_OUT: usize = 256;
/// Large reads are spread over turns, so that each is sent while it is still in the processor's cache.
const READ_BYTES_PER_TURN: usize = 512 << 10;
const PURGE_RETRY_MS: u64 = 1_000;
/// The piece number of a request whose response nobody needs.
const UNAWAITED: u64 = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    /// By the target's tag.
    Target(u64),
    Purge(VolumeKey),
}

#[derive(Default)]
struct Transfer {
    /// Pieces that are out, and ranges that wait to be erased.
    unfinished: usize,
    /// What a read has found, by piece.
    parts: SmallVec<[Vec<Bytes>; 2]>,
    error: Option<IoError>,
}

struct Piece {
    owner: Owner,
    index: usize,
    task: Task,
    redirects: Redirects,
    /// Whether a try has found its blocks on disk.
    is_cold: bool,
}

#[derive(Default)]
pub struct Transfers {
    transfers: HashMap<Owner, Transfer, FixedState>,
    pieces: HashMap<u64, Piece, FixedState>,
    last_piece: u64,
    /// Pieces to send.
    unsent: VecDeque<u64>,
    /// When to send which piece again. Earliest first.
    delayed: VecDeque<(u64, u64)>,
    /// Requests take turns, a range at a time.
    erasures: VecDeque<(Owner, VolumeKey, Writer, Vec<Range<u64>>)>,
    erasures_out: usize,
    /// The latest purge, and when it began.
    purge: Option<(VolumeKey, u64)>,
    /// Volumes whose rows are all gone, of which the control group has yet to be told.
    purged: Vec<VolumeKey>,
    pub finished: Vec<(u64, IoResult)>,
}

impl Transfers {
    pub fn start(&mut self, tag: u64, volume: VolumeKey, io: Io) {
        let owner = Owner::Target(tag);
        match io {
            Io::Read(range) => self.add(owner, 0, blocks::reads(volume, range)),
            Io::Write { writer, first_block, data } => {
                self.add(owner, 0, blocks::writes(volume, writer, first_block, data))
            }
            Io::Claim(writer) => self.add(owner, 0, blocks::in_every_column(volume, Action::Claim(writer))),
            Io::Erase { writer, ranges } => {
                self.transfers.entry(owner).or_default().unfinished = ranges.len();
                self.erasures.push_back((owner, volume, writer, ranges));
                self.finish(owner, 0);
            }
        }
    }

    /// Sends no further part of these requests, also not to a new leader. They never finish.
    pub fn cancel(&mut self, tags: &[u64], outbox: &mut Outbox) {
        tags.iter().for_each(|&tag| drop(self.transfers.remove(&Owner::Target(tag))));
        self.erasures.retain(|(owner, ..)| self.transfers.contains_key(owner));
        let mut withdrawn = BTreeSet::new();
        for (number, piece) in self.pieces.extract_if(|_, piece| !self.transfers.contains_key(&piece.owner)) {
            withdrawn.insert(Requester::Blocks(number));
            self.erasures_out -= usize::from(matches!(piece.task.action, Action::Erase(..)));
        }
        let is_wanted = |number| number == UNAWAITED || self.pieces.contains_key(&number);
        self.unsent.retain(|&number| is_wanted(number));
        self.delayed.retain(|&(_, number)| is_wanted(number));
        outbox.to_router.push(RouterRequest::Withdraw(withdrawn));
    }

    /// For the control group's leader: removes the rows of deleted volumes, one volume at a time.
    pub fn purge(&mut self, topology: &Topology, now_ms: u64) {
        let Some(volume) = topology.volumes.deleting().next() else { return };
        let is_busy = self.purge.is_some_and(|(last, since_ms)| {
            self.transfers.contains_key(&Owner::Purge(last))
                || (last == volume && now_ms - since_ms < PURGE_RETRY_MS)
        });
        if !is_busy {
            self.purge = Some((volume, now_ms));
            self.add(Owner::Purge(volume), 0, blocks::in_every_column(volume, Action::Purge));
        }
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        if self.unsent.is_empty() { self.delayed.front().map(|&(due_ms, _)| due_ms) } else { Some(0) }
    }

    /// Hands the router what is due.
    pub fn run(&mut self, topology: &Topology, outbox: &mut Outbox, now_ms: u64) {
        while let Some((_, piece)) = self.delayed.pop_front_if(|&mut (due_ms, _)| due_ms <= now_ms) {
            self.unsent.push_back(piece);
        }
        while self.erasures_out < MAX_ERASURES_OUT
            && let Some((owner, volume, writer, mut ranges)) = self.erasures.pop_front()
        {
            let Some(range) = ranges.pop() else { continue };
            self.erasures.push_back((owner, volume, writer, ranges));
            let is_wanted = self.transfers[&owner].error.is_none() && !range.is_empty();
            self.add(owner, 1, blocks::erasures(volume, writer, range).take_while(|_| is_wanted));
        }
        let mut read_bytes = 0;
        while let Some(number) = self.unsent.pop_front_if(|_| read_bytes < READ_BYTES_PER_TURN) {
            let piece = self.pieces.get_mut(&number).expect("a piece stays until it completes");
            let task = piece.task.clone();
            read_bytes += if task.is_read() { task.payload_bytes() } else { 0 };
            let group = piece.redirects.take_owner().unwrap_or_else(|| topology.ring.owner(task.point));
            let access = if task.is_read() { Access::Read } else { Access::Write };
            let lane = if piece.is_cold { Lane::Cold } else { Lane::SingleGroup };
            outbox.submit(Submission {
                lane,
                ..Submission::new(Requester::Blocks(number), group, access, op::BlockIo(task))
            });
        }
        for volume in self.purged.drain(..) {
            let forget = op::UpdateVolumes::Forget(volume);
            outbox.submit(Submission::new(
                Requester::Blocks(UNAWAITED),
                CONTROL_GROUP,
                Access::Write,
                forget,
            ));
        }
    }

    pub fn complete(&mut self, number: u64, completion: Completion, now_ms: u64, patience_ms: u64) {
        let Some(mut piece) = self.pieces.remove(&number) else { return };
        let response = match completion.response_to::<op::BlockIo>() {
            Err(Failure::Rejected) => Ok(BlockResult::NotHere(None)),
            response => response,
        };
        let result = match response {
            Ok(BlockResult::Done(result)) => result,
            Ok(BlockResult::NotHere(owner)) => match piece.redirects.follow(owner, now_ms, patience_ms) {
                Retry::TimedOut => Err(IoError::Unavailable),
                Retry::Now => {
                    self.pieces.insert(number, piece);
                    return self.unsent.push_back(number);
                }
                Retry::At(due_ms) => {
                    self.pieces.insert(number, piece);
                    return self.delayed.push_back((due_ms, number));
                }
            },
            Ok(BlockResult::Cold) => {
                self.pieces.insert(number, Piece { is_cold: true, ..piece });
                return self.unsent.push_back(number);
            }
            Err(_) => Err(IoError::Unavailable),
        };
        self.erasures_out -= usize::from(matches!(piece.task.action, Action::Erase(..)));
        let transfer = self.transfers.get_mut(&piece.owner).expect("it waits for all of its pieces");
        match result {
            Ok(blocks) if piece.task.is_read() => transfer.parts[piece.index] = blocks,
            Ok(_) => {}
            // The target must hear of it if any piece may yet land.
            Err(_) if transfer.error == Some(IoError::Unavailable) => {}
            Err(error) => transfer.error = Some(error),
        }
        self.finish(piece.owner, 1);
    }

    /// Adds tasks to a transfer, in place of `replaced` of its unfinished parts.
    fn add(&mut self, owner: Owner, replaced: usize, tasks: impl Iterator<Item = Task>) {
        let transfer = self.transfers.entry(owner).or_default();
        for (index, task) in tasks.enumerate() {
            transfer.unfinished += 1;
            transfer.parts.extend(task.is_read().then(Vec::new));
            self.erasures_out += usize::from(matches!(task.action, Action::Erase(..)));
            self.last_piece += 1;
            self.pieces.insert(
                self.last_piece,
                Piece { owner, index, task, redirects: Redirects::default(), is_cold: false },
            );
            self.unsent.push_back(self.last_piece);
        }
        self.finish(owner, replaced);
    }

    /// A transfer that fails still waits for all its pieces, so that none is sent after the host has heard.
    fn finish(&mut self, owner: Owner, parts: usize) {
        let transfer = self.transfers.get_mut(&owner).expect("it has begun");
        transfer.unfinished -= parts;
        if transfer.unfinished > 0 {
            return;
        }
        let blocks =
            transfer.parts.drain(..).reduce(|first, second| [first, second].concat()).unwrap_or_default();
        match (owner, transfer.error) {
            (Owner::Target(tag), error) => self.finished.push((tag, error.map_or(Ok(blocks), Err))),
            (Owner::Purge(volume), None) => self.purged.push(volume),
            (Owner::Purge(_), Some(_)) => {}
        }
        self.transfers.remove(&owner);
    }
}
