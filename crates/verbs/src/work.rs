//! What a connection is asked to do, and what it reports.

use std::ops::Range;

use crate::Buffer;

/// Memory that the peer has exposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    /// A send that also revokes this key of the peer's.
    SendAndInvalidate(u32),
    /// From the peer's memory into the buffer.
    Read(Remote),
    /// From the buffer into the peer's memory. A later send arrives after it.
    Write(Remote),
}

pub struct Work {
    pub operation: Operation,
    pub buffer: Buffer,
    /// The part of the buffer that is sent or filled.
    pub range: Range<usize>,
    /// If false, the completion is reported only with that of later work, which saves the device an entry
    /// and the program a wake-up. At least one in every half of the send queue is signalled anyway.
    pub is_signalled: bool,
    /// The caller's own, to recognise the completion by.
    pub tag: u64,
}

pub enum Completion {
    /// A message is in the first `bytes` of the oldest receive buffer.
    Received { buffer: Buffer, bytes: usize },
    /// Work finishes in the order in which it was queued.
    Finished(Work),
}

/// What a connection has asked of its device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub send_requests: u64,
    pub receive_requests: u64,
    /// Calls that posted a batch to the send queue.
    pub doorbells: u64,
    /// Notices that were read from the completion channel.
    pub notices: u64,
}
