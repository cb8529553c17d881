//! A reliable connection, which owns the buffers of all work that is under way.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::time::Duration;

use crate::library::{check, text};
use crate::manager::{Id, parse_address, private_length};
use crate::memory::Domain;
use crate::queues::Queues;
use crate::sys::*;
use crate::{Buffer, Completion, Counters, Event, Operation, Remote, Work};

/// How many requests are posted, and completions polled, in one call.
const BATCH: usize = 32;
/// The id of every receive. Other work is numbered from 0.
const RECEIVE_ID: u64 = u64::MAX;
/// For receiver-not-ready retries, this means no limit.
const ENDLESS_RETRIES: u8 = 7;
/// Of a packet that is not acknowledged. Soft-RoCE takes 7 for no limit here too.
const RETRIES: u8 = 6;
/// A device waits 2^n of these for an acknowledgement.
const ACK_UNIT_NS: u128 = 4096;
/// 67 ms. Under that, passing congestion would end connections.
const MIN_ACK_EXPONENT: u32 = 14;
const MAX_ACK_EXPONENT: u32 = 31;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How much work the device holds at once. More waits in the connection.
    pub send_depth: u16,
    /// The most receive buffers that the device holds at once.
    pub receive_depth: u16,
    /// Whether the peer retries a send that finds no receive buffer here. If not, the connection fails.
    pub peer_retries_when_not_ready: bool,
}

/// After any error the connection is over: drop it. That disconnects, and abandons unfinished work.
pub struct Connection {
    // First, so that the device lets go of the buffers before they are freed.
    queues: Queues,
    options: Options,
    /// Oldest first. The device has the first `posted_work`.
    work: VecDeque<Work>,
    posted_work: usize,
    /// The number of the oldest work.
    first_work_id: u64,
    unsignalled_run: u16,
    /// Oldest first. The device has the first `posted_receives`.
    receives: VecDeque<Buffer>,
    posted_receives: usize,
    completions: VecDeque<Completion>,
    /// Once set, no buffer that the device might hold is given back.
    failure: Option<(io::ErrorKind, String)>,
    counters: Counters,
}

impl Connection {
    pub(crate) fn new(id: Id, options: Options) -> io::Result<Self> {
        Ok(Self {
            queues: Queues::new(Domain::new(id)?, options)?,
            options,
            work: VecDeque::new(),
            posted_work: 0,
            first_work_id: 0,
            unsignalled_run: 0,
            receives: VecDeque::new(),
            posted_receives: 0,
            completions: VecDeque::new(),
            failure: None,
            counters: Counters::default(),
        })
    }

    fn id(&self) -> &Id {
        &self.queues.domain.id
    }

    /// Registers one region and cuts it up. It is freed with the last of its buffers.
    pub fn allocate(&self, count: usize, bytes_each: usize) -> io::Result<Vec<Buffer>> {
        self.queues.domain.allocate(count, bytes_each)
    }

    /// Has the connection fail when a send goes unacknowledged for half of `time` to all of it, and at least
    /// 0.5 s. An adapter may take four times as long. Call it before [`Self::accept`] or [`Self::connect`].
    /// An old kernel refuses, and keeps its default.
    pub fn give_up_after(&mut self, time: Duration) -> io::Result<()> {
        let units = time.as_nanos() / u128::from(RETRIES + 1) / ACK_UNIT_NS;
        let exponent = units.max(1).ilog2().clamp(MIN_ACK_EXPONENT, MAX_ACK_EXPONENT);
        self.id().set_option(RDMA_OPTION_ID_ACK_TIMEOUT, exponent as u8, "set the ACK timeout")
    }

    /// Posts the receives and answers a [`crate::Request`], with up to 196 bytes of private data.
    pub fn accept(&mut self, private_data: &[u8]) -> io::Result<()> {
        let mut parameters = self.prepare(private_data)?;
        // SAFETY: the id is live, and the private data outlives the call.
        check(unsafe { (self.id().library.rdma_accept)(self.id().raw, &mut parameters) }, "accept over RDMA")
    }

    /// Posts the receives and calls along a [`crate::Route`], with up to 56 bytes of private data.
    pub fn connect(&mut self, private_data: &[u8]) -> io::Result<()> {
        let mut parameters = self.prepare(private_data)?;
        // SAFETY: the id is live, and the private data outlives the call.
        check(
            unsafe { (self.id().library.rdma_connect)(self.id().raw, &mut parameters) },
            "connect over RDMA",
        )
    }

    fn prepare(&mut self, private_data: &[u8]) -> io::Result<rdma_conn_param> {
        self.post()?;
        Ok(rdma_conn_param {
            private_data: private_data.as_ptr(),
            private_data_len: private_length(private_data)?,
            // The peer may read nothing here. This side reads as much at once as both devices allow.
            responder_resources: 0,
            initiator_depth: RDMA_MAX_INIT_DEPTH,
            flow_control: 0,
            retry_count: RETRIES,
            rnr_retry_count: if self.options.peer_retries_when_not_ready { ENDLESS_RETRIES } else { 0 },
            srq: 0,
            qp_num: 0,
        })
    }

    /// Readable when [`Self::next_event`] has something.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.id().fd()
    }

    pub fn next_event(&mut self) -> io::Result<Option<Event>> {
        self.id().next_event()
    }

    /// Readable when something completes after [`Self::arm`].
    pub fn completion_fd(&self) -> BorrowedFd<'_> {
        self.queues.fd()
    }

    /// Before each sleep: call this, and then [`Self::poll`] until it has nothing.
    pub fn arm(&mut self) -> io::Result<()> {
        self.counters.notices += u64::from(self.queues.arm()?);
        Ok(())
    }

    pub fn local_address(&self) -> SocketAddr {
        parse_address(&self.id().fields().src_storage)
    }

    pub fn peer_address(&self) -> SocketAddr {
        parse_address(&self.id().fields().dst_storage)
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Offers a buffer for one message, from the next [`Self::post`] on.
    pub fn receive(&mut self, buffer: Buffer) {
        self.receives.push_back(buffer);
    }

    /// The work starts at the next [`Self::post`], which panics if its range is outside its buffer.
    pub fn queue(&mut self, mut work: Work) {
        self.unsignalled_run += 1;
        work.is_signalled |= self.unsignalled_run >= self.options.send_depth / 2;
        if work.is_signalled {
            self.unsignalled_run = 0;
        }
        self.work.push_back(work);
    }

    /// Gives the device all receives and then all work that it has room for. What is left needs another
    /// call after some completions.
    pub fn post(&mut self) -> io::Result<()> {
        self.check_health()?;
        let outcome = self.post_receives().and_then(|()| self.post_work());
        outcome.inspect_err(|error| self.failure = Some((error.kind(), error.to_string())))
    }

    fn post_receives(&mut self) -> io::Result<()> {
        let end = self.receives.len().min(self.options.receive_depth.into());
        while self.posted_receives < end {
            let count = BATCH.min(end - self.posted_receives);
            let list = List::<ibv_recv_wr>::new();
            for (at, buffer) in self.receives.range(self.posted_receives..).take(count).enumerate() {
                let (sg_list, next) = list.link(at, count, buffer.segment(&(0..buffer.capacity())));
                list.set(at, ibv_recv_wr { wr_id: RECEIVE_ID, next, sg_list, num_sge: 1 });
            }
            // SAFETY: the list has `count` requests, whose buffers stay in `receives` until they complete.
            unsafe { self.queues.post_receives(list.request(0)) }?;
            self.posted_receives += count;
            self.counters.receive_requests += count as u64;
        }
        Ok(())
    }

    fn post_work(&mut self) -> io::Result<()> {
        let end = self.work.len().min(self.options.send_depth.into());
        while self.posted_work < end {
            let count = BATCH.min(end - self.posted_work);
            let list = List::<ibv_send_wr>::new();
            for (at, work) in self.work.range(self.posted_work..).take(count).enumerate() {
                let (sg_list, next) = list.link(at, count, work.buffer.segment(&work.range));
                let wr_id = self.first_work_id + (self.posted_work + at) as u64;
                list.set(at, ibv_send_wr { wr_id, next, sg_list, ..self.describe(work) });
            }
            // SAFETY: the list has `count` requests, whose buffers stay in `work` until they complete.
            unsafe { self.queues.post_sends(list.request(0)) }?;
            self.posted_work += count;
            self.counters.send_requests += count as u64;
            self.counters.doorbells += 1;
        }
        Ok(())
    }

    fn describe(&self, work: &Work) -> ibv_send_wr {
        let nowhere = Remote { address: 0, key: 0 };
        let (opcode, invalidate_rkey, remote) = match work.operation {
            Operation::Send => (IBV_WR_SEND, 0, nowhere),
            Operation::SendAndInvalidate(key) => (IBV_WR_SEND_WITH_INV, key, nowhere),
            Operation::Read(remote) => (IBV_WR_RDMA_READ, 0, remote),
            Operation::Write(remote) => (IBV_WR_RDMA_WRITE, 0, remote),
        };
        let is_inline = opcode != IBV_WR_RDMA_READ && work.range.len() <= self.queues.max_inline_bytes;
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        ibv_send_wr {
            wr_id: 0,
            next: null_mut(),
            sg_list: null_mut(),
            // Some devices take a segment of length 0 for one of 2 GiB.
            num_sge: (!work.range.is_empty()).into(),
            opcode,
            send_flags: flag(work.is_signalled, IBV_SEND_SIGNALED) | flag(is_inline, IBV_SEND_INLINE),
            invalidate_rkey,
            remote_addr: remote.address,
            rkey: remote.key,
            other_operations: [0; _],
        }
    }

    /// The next completion. It makes no system call. All that succeeded comes before an error.
    pub fn poll(&mut self) -> io::Result<Option<Completion>> {
        if self.completions.is_empty() && self.failure.is_none() {
            let mut entries = [ibv_wc::default(); BATCH];
            let entries = self.queues.poll(&mut entries)?;
            self.failure = entries.iter().try_for_each(|entry| self.complete(entry)).err();
        }
        match self.completions.pop_front() {
            None => self.check_health().map(|()| None),
            completion => Ok(completion),
        }
    }

    fn complete(&mut self, entry: &ibv_wc) -> Result<(), (io::ErrorKind, String)> {
        match entry.status {
            IBV_WC_SUCCESS => {}
            IBV_WC_WR_FLUSH_ERR => {
                return Err((
                    io::ErrorKind::ConnectionAborted,
                    "the queue pair is closed or in error".into(),
                ));
            }
            status => {
                // SAFETY: the call returns a static string for any number.
                let cause = unsafe { text((self.id().library.ibv_wc_status_str)(status)) };
                return Err((io::ErrorKind::Other, format!("the queue pair failed: {cause}")));
            }
        }
        if entry.wr_id == RECEIVE_ID {
            self.posted_receives -= 1;
            let buffer = self.receives.pop_front().expect("only posted receives complete");
            let bytes = buffer.capacity().min(entry.byte_len as usize);
            self.completions.push_back(Completion::Received { buffer, bytes });
        } else {
            // A send queue completes in order, so this entry also speaks for the unsignalled work before it.
            let count = (entry.wr_id + 1 - self.first_work_id) as usize;
            self.completions.extend(self.work.drain(..count).map(Completion::Finished));
            self.posted_work -= count;
            self.first_work_id += count as u64;
        }
        Ok(())
    }

    fn check_health(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(kind, cause)| Err(io::Error::new(*kind, cause.clone())))
    }
}

/// Stack space for a linked list of requests, each with one segment. The cells keep the links valid while
/// later entries are written.
struct List<Request> {
    requests: [UnsafeCell<MaybeUninit<Request>>; BATCH],
    segments: [UnsafeCell<MaybeUninit<ibv_sge>>; BATCH],
}

impl<Request> List<Request> {
    fn new() -> Self {
        Self {
            requests: [const { UnsafeCell::new(MaybeUninit::uninit()) }; BATCH],
            segments: [const { UnsafeCell::new(MaybeUninit::uninit()) }; BATCH],
        }
    }

    fn request(&self, at: usize) -> *mut Request {
        self.requests[at].get().cast()
    }

    /// Stores the segment of request `at` of `count`. Returns where it is, and where the next request is.
    fn link(&self, at: usize, count: usize, segment: ibv_sge) -> (*mut ibv_sge, *mut Request) {
        let place = self.segments[at].get().cast::<ibv_sge>();
        // SAFETY: the place is inside a cell, to whose content no reference exists.
        unsafe { place.write(segment) };
        (place, if at + 1 < count { self.request(at + 1) } else { null_mut() })
    }

    fn set(&self, at: usize, request: Request) {
        // SAFETY: the place is inside a cell, to whose content no reference exists.
        unsafe { self.request(at).write(request) };
    }
}
