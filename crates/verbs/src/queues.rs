//! A queue pair with its completion queue and channel: the device's half of a connection.

use std::ffi::c_void;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use crate::Options;
use crate::library::{check, check_number, check_read, created, set_nonblocking};
use crate::memory::{Domain, name_memlock_limit};
use crate::sys::*;

/// A device does not tell its limit on inline data. It only refuses what is over it.
const INLINE_BYTES_TO_TRY: [u32; 3] = [256, 64, 0];

pub struct Queues {
    channel: NonNull<ibv_comp_channel>,
    /// These two are null only during construction.
    completions: *mut c_void,
    pair: *mut c_void,
    context: *mut ibv_context,
    is_armed: bool,
    pub max_inline_bytes: usize,
    pub domain: Arc<Domain>,
}

// SAFETY: libibverbs is thread-safe, and its objects belong to no thread.
unsafe impl Send for Queues {}
// SAFETY: as above.
unsafe impl Sync for Queues {}

impl Queues {
    pub fn new(domain: Arc<Domain>, options: Options) -> io::Result<Self> {
        let (library, context) = (domain.id.library, domain.id.fields().verbs);
        // SAFETY: the domain keeps the context open.
        let channel = unsafe { (library.ibv_create_comp_channel)(context) };
        let channel = created(channel, "create a completion channel")?;
        let (completions, pair) = (null_mut(), null_mut());
        let mut queues =
            Self { channel, completions, pair, context, is_armed: false, max_inline_bytes: 0, domain };
        set_nonblocking(queues.fd())?;
        // Room for every request at once, because an overrun would be fatal.
        let entries = i32::from(options.send_depth) + i32::from(options.receive_depth);
        // SAFETY: the context and the channel are live.
        let completions =
            unsafe { (library.ibv_create_cq)(context, entries, null_mut(), channel.as_ptr(), 0) };
        queues.completions =
            created(completions, "create a completion queue").map_err(name_memlock_limit)?.as_ptr();
        let mut outcome = Ok(());
        for inline_bytes in INLINE_BYTES_TO_TRY {
            outcome = queues.create_pair(options, inline_bytes);
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map(|()| queues)
    }

    fn create_pair(&mut self, options: Options, inline_bytes: u32) -> io::Result<()> {
        let mut attributes = ibv_qp_init_attr {
            qp_context: null_mut(),
            send_cq: self.completions,
            recv_cq: self.completions,
            srq: null_mut(),
            max_send_wr: options.send_depth.into(),
            max_recv_wr: options.receive_depth.into(),
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: inline_bytes,
            qp_type: IBV_QPT_RC,
            sq_sig_all: 0,
        };
        let Domain { raw, id } = &*self.domain;
        // SAFETY: the id, the domain and the completion queue are live, and of one device.
        let status = unsafe { (id.library.rdma_create_qp)(id.raw, raw.as_ptr(), &mut attributes) };
        check(status, "create a queue pair").map_err(name_memlock_limit)?;
        (self.pair, self.max_inline_bytes) = (id.fields().qp, inline_bytes as usize);
        Ok(())
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel, and so its descriptor, is open for as long as `self` lives.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }

    /// # Safety
    /// `first` starts a valid list. The caller leaves the memory that it names alone and allocated, until
    /// the work completes or `self` is dropped, also after an error.
    pub unsafe fn post_sends(&mut self, first: *mut ibv_send_wr) -> io::Result<()> {
        // SAFETY: the queue pair is live, and the rest is the contract above.
        check_number(unsafe { ((*self.context).post_send)(self.pair, first, &mut null_mut()) }, "post a send")
    }

    /// # Safety
    /// As for [`Self::post_sends`].
    pub unsafe fn post_receives(&mut self, first: *mut ibv_recv_wr) -> io::Result<()> {
        // SAFETY: the queue pair is live, and the rest is the contract above.
        check_number(
            unsafe { ((*self.context).post_recv)(self.pair, first, &mut null_mut()) },
            "post a receive",
        )
    }

    pub fn poll<'a>(&mut self, entries: &'a mut [ibv_wc]) -> io::Result<&'a [ibv_wc]> {
        // SAFETY: the queue is live, and there is room for as many entries as are asked for.
        let count = unsafe {
            ((*self.context).poll_cq)(self.completions, entries.len() as i32, entries.as_mut_ptr())
        };
        let count = usize::try_from(count).map_err(|_| io::Error::other("cannot poll a completion queue"))?;
        Ok(&entries[..count])
    }

    /// Returns whether a notice was read. Each request yields one notice, so one read empties the channel.
    pub fn arm(&mut self) -> io::Result<bool> {
        let (library, was_armed) = (self.domain.id.library, self.is_armed);
        if was_armed {
            // SAFETY: the channel is live, and both results have a place.
            let status = unsafe {
                (library.ibv_get_cq_event)(self.channel.as_ptr(), &mut null_mut(), &mut null_mut())
            };
            if !check_read(status, "read a completion notice")? {
                return Ok(false);
            }
            // SAFETY: the channel serves this one queue, so the notice was its own.
            unsafe { (library.ibv_ack_cq_events)(self.completions, 1) };
            self.is_armed = false;
        }
        // SAFETY: the queue is live.
        check_number(unsafe { ((*self.context).req_notify_cq)(self.completions, 0) }, "ask for a notice")?;
        self.is_armed = true;
        Ok(was_armed)
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        let id = &self.domain.id;
        // SAFETY: each object is destroyed once, before those that it uses, and all notices are acknowledged.
        unsafe {
            if !self.pair.is_null() {
                // This fails, harmlessly, unless the connection is established.
                (id.library.rdma_disconnect)(id.raw);
                (id.library.rdma_destroy_qp)(id.raw);
            }
            if !self.completions.is_null() {
                (id.library.ibv_destroy_cq)(self.completions);
            }
            (id.library.ibv_destroy_comp_channel)(self.channel.as_ptr());
        }
    }
}
