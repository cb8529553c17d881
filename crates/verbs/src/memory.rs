//! Memory that a device may read and write.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ffi::c_void;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use crate::library::{created, failed};
use crate::manager::Id;
use crate::sys::*;

pub const MEMLOCK_REMEDY: &str =
    "raise it with `ulimit -l unlimited`, or LimitMEMLOCK=infinity under systemd";

const PAGE_BYTES: usize = 4096;

/// The limit on this process's locked memory, which registered buffers count against. `None` is no limit.
pub fn lockable_bytes() -> Option<u64> {
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt_from_memlock())
}

/// The capability counts only in the first user namespace, which maps every id to itself.
#[cfg(target_os = "linux")]
fn is_exempt_from_memlock() -> bool {
    use rustix::thread::{CapabilitySet, capabilities};

    let maps_every_id = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && std::fs::read_to_string("/proc/self/uid_map").ok().is_none_or(maps_every_id)
}

#[cfg(not(target_os = "linux"))]
fn is_exempt_from_memlock() -> bool {
    false
}

/// A protection domain. Each connection has its own, so that its keys mean nothing on another.
pub(crate) struct Domain {
    pub raw: NonNull<c_void>,
    /// Keeps the device open.
    pub id: Id,
}

// SAFETY: libibverbs is thread-safe, and its objects belong to no thread.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    pub fn new(id: Id) -> io::Result<Arc<Self>> {
        let context = id.fields().verbs;
        if context.is_null() {
            return Err(io::Error::other("no RDMA device has this address"));
        }
        // SAFETY: the context is open for as long as the id lives.
        let raw = created(unsafe { (id.library.ibv_alloc_pd)(context) }, "allocate a protection domain")?;
        Ok(Arc::new(Self { raw, id }))
    }

    pub fn allocate(self: &Arc<Self>, count: usize, bytes_each: usize) -> io::Result<Vec<Buffer>> {
        let layout = count
            .checked_mul(bytes_each)
            .filter(|&bytes| bytes > 0 && u32::try_from(bytes_each).is_ok())
            .and_then(|bytes| Layout::from_size_align(bytes, PAGE_BYTES).ok())
            .ok_or_else(|| {
                io::Error::other(format!("cannot allocate {count} buffers of {bytes_each} bytes"))
            })?;
        let region = Arc::new(Region::new(self.clone(), layout)?);
        let buffer = |index| Buffer { region: region.clone(), offset: index * bytes_each, bytes: bytes_each };
        Ok((0..count).map(buffer).collect())
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: the queue pair and the regions hold the domain alive, so they are gone.
        unsafe { (self.id.library.ibv_dealloc_pd)(self.raw.as_ptr()) };
    }
}

struct Region {
    start: NonNull<u8>,
    layout: Layout,
    /// Null only during construction.
    registration: *mut ibv_mr,
    domain: Arc<Domain>,
}

// SAFETY: the bytes are reached only through buffers, each of which owns its own part.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    fn new(domain: Arc<Domain>, layout: Layout) -> io::Result<Self> {
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or(io::ErrorKind::OutOfMemory)?;
        let (register, raw_domain) = (domain.id.library.ibv_reg_mr, domain.raw.as_ptr());
        let mut region = Self { start, layout, registration: null_mut(), domain };
        // SAFETY: the domain is live, and the memory stays allocated until it is deregistered.
        region.registration =
            unsafe { register(raw_domain, start.as_ptr(), layout.size(), IBV_ACCESS_LOCAL_WRITE) };
        if region.registration.is_null() {
            let cause = io::Error::last_os_error();
            let action = format!("lock {} KiB more for RDMA", layout.size() >> 10);
            return Err(name_memlock_limit(failed(&action, cause)));
        }
        Ok(region)
    }
}

/// For calls that lock memory: adds the limit to an error that it may have caused.
pub(crate) fn name_memlock_limit(error: io::Error) -> io::Error {
    match (error.kind(), lockable_bytes()) {
        (io::ErrorKind::OutOfMemory | io::ErrorKind::PermissionDenied, Some(limit)) => io::Error::new(
            io::ErrorKind::OutOfMemory,
            format!("{error}, under a memlock limit of {} KiB: {MEMLOCK_REMEDY}", limit >> 10),
        ),
        _ => error,
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: posted work holds its buffer, and so this region, until it completes or its queue is gone.
        unsafe {
            if !self.registration.is_null() {
                (self.domain.id.library.ibv_dereg_mr)(self.registration);
            }
            dealloc(self.start.as_ptr(), self.layout);
        }
    }
}

/// Registered bytes, for the connection that allocated them. They start as zeros.
pub struct Buffer {
    region: Arc<Region>,
    offset: usize,
    bytes: usize,
}

impl Buffer {
    /// Its length, found without making a reference to the bytes.
    pub(crate) fn capacity(&self) -> usize {
        self.bytes
    }

    fn start(&self) -> *mut u8 {
        self.region.start.as_ptr().wrapping_add(self.offset)
    }

    /// Asserts what the safety of posting rests on. Unlike `deref`, it makes no reference to the bytes.
    pub(crate) fn segment(&self, range: &Range<usize>) -> ibv_sge {
        assert!(range.start <= range.end && range.end <= self.bytes, "{range:?} is outside the buffer");
        // SAFETY: the registration lives as long as the region, and never changes.
        let lkey = unsafe { (*self.region.registration).lkey };
        ibv_sge { addr: (self.start() as usize + range.start) as u64, length: range.len() as u32, lkey }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and this buffer's alone. While the device uses them, the
        // connection holds the buffer and does not look inside.
        unsafe { std::slice::from_raw_parts(self.start(), self.bytes) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.bytes) }
    }
}
