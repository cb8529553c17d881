//! The RDMA connection manager, which finds the device and the path for an IP address.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::ptr::{NonNull, null, null_mut};

use socket2::SockAddr;

use crate::library::{Library, check, check_read, created, library, set_nonblocking, text};
use crate::sys::*;
use crate::{Connection, Options, device_names};

const RESOLVE_TIMEOUT_MS: i32 = 1000;
const BACKLOG: i32 = 128;

/// What happens to a connection as a whole. Anything else that ends it is an error.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// The side that connected gets the other's private data, which the fabric may pad with zeros.
    Established {
        private_data: Vec<u8>,
    },
    /// Also comes when nothing listens at the address.
    Rejected {
        private_data: Vec<u8>,
    },
    Disconnected,
}

/// An `rdma_cm_id` with an event channel of its own.
pub(crate) struct Id {
    pub library: &'static Library,
    channel: NonNull<rdma_event_channel>,
    /// Null only during construction.
    pub raw: *mut rdma_cm_id,
}

// SAFETY: librdmacm's objects belong to no thread.
unsafe impl Send for Id {}
// SAFETY: the library changes an id only in calls that its one owner makes through `&mut` or by value.
// Others that share it, the buffers, only keep it alive.
unsafe impl Sync for Id {}

struct Notice {
    kind: u32,
    status: i32,
    id: *mut rdma_cm_id,
    private_data: Vec<u8>,
}

impl Id {
    fn with_channel() -> io::Result<Self> {
        let library = library()?;
        // SAFETY: the call has no preconditions.
        let channel =
            created(unsafe { (library.rdma_create_event_channel)() }, "open the RDMA connection manager")?;
        let id = Self { library, channel, raw: null_mut() };
        set_nonblocking(id.fd())?;
        Ok(id)
    }

    fn new(type_of_service: Option<u8>) -> io::Result<Self> {
        let mut id = Self::with_channel().map_err(|error| device_names().err().unwrap_or(error))?;
        let (library, channel) = (id.library, id.channel.as_ptr());
        // SAFETY: the channel is open, and outlives the id.
        let status = unsafe { (library.rdma_create_id)(channel, &mut id.raw, null_mut(), RDMA_PS_TCP) };
        check(status, "create an RDMA endpoint")?;
        if let Some(byte) = type_of_service {
            id.set_option(RDMA_OPTION_ID_TOS, byte, "set the type of service")?;
        }
        Ok(id)
    }

    pub fn set_option(&self, option: i32, byte: u8, action: &str) -> io::Result<()> {
        // SAFETY: the id is live, and the one byte is readable. The call changes nothing in this process.
        check(unsafe { (self.library.rdma_set_option)(self.raw, RDMA_OPTION_ID, option, &byte, 1) }, action)
    }

    /// Takes over the id of a connection request, which so far shares its listener's channel.
    fn adopt(&self, raw: *mut rdma_cm_id) -> io::Result<Self> {
        let mut id = Self::with_channel().inspect_err(|_| {
            // SAFETY: nothing else owns the id, and its one event is acknowledged.
            unsafe { (self.library.rdma_destroy_id)(raw) };
        })?;
        id.raw = raw;
        // SAFETY: both are live. The call would block on an unacknowledged event, and there is none.
        let status = unsafe { (id.library.rdma_migrate_id)(raw, id.channel.as_ptr()) };
        check(status, "take a connection request")?;
        Ok(id)
    }

    pub fn fields(&self) -> &rdma_cm_id {
        // SAFETY: the id is live, and callers copy a field out before they next call the library.
        unsafe { &*self.raw }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel, and so its descriptor, is open for as long as `self` lives.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }

    fn next_notice(&self) -> io::Result<Option<Notice>> {
        let mut raw = null_mut();
        // SAFETY: the channel is open.
        let status = unsafe { (self.library.rdma_get_cm_event)(self.channel.as_ptr(), &mut raw) };
        if !check_read(status, "read an RDMA event")? {
            return Ok(None);
        }
        // SAFETY: the event and its private data live until it is acknowledged, and are copied before.
        unsafe {
            let rdma_cm_event { id, event: kind, status, ref param, .. } = *raw;
            let private_data = match param.private_data.is_null() {
                true => Vec::new(),
                false => {
                    std::slice::from_raw_parts(param.private_data, param.private_data_len.into()).to_vec()
                }
            };
            (self.library.rdma_ack_cm_event)(raw);
            Ok(Some(Notice { kind, status, id, private_data }))
        }
    }

    pub fn next_event(&self) -> io::Result<Option<Event>> {
        while let Some(notice) = self.next_notice()? {
            return Ok(Some(match notice.kind {
                RDMA_CM_EVENT_ESTABLISHED => Event::Established { private_data: notice.private_data },
                RDMA_CM_EVENT_REJECTED => Event::Rejected { private_data: notice.private_data },
                RDMA_CM_EVENT_DISCONNECTED => Event::Disconnected,
                RDMA_CM_EVENT_TIMEWAIT_EXIT => continue,
                _ => return Err(self.unexpected(&notice)),
            }));
        }
        Ok(None)
    }

    fn unexpected(&self, notice: &Notice) -> io::Error {
        if notice.kind == RDMA_CM_EVENT_DEVICE_REMOVAL {
            return io::Error::new(io::ErrorKind::NetworkDown, "the RDMA device was removed");
        }
        // SAFETY: the call returns a static string for any number.
        let name = unsafe { text((self.library.rdma_event_str)(notice.kind)) };
        io::Error::other(match notice.status {
            status @ ..0 => format!("{name}: {}", io::Error::from_raw_os_error(status.saturating_neg())),
            status => format!("{name}, with status {status}"),
        })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: all events are acknowledged, and whatever was made from the id holds it alive.
        unsafe {
            if !self.raw.is_null() {
                (self.library.rdma_destroy_id)(self.raw);
            }
            (self.library.rdma_destroy_event_channel)(self.channel.as_ptr());
        }
    }
}

/// Fails, with advice, if this process cannot use the connection manager.
pub fn check_manager() -> io::Result<()> {
    library()?;
    Id::with_channel().map(drop).map_err(|error| {
        let advice = "run `modprobe rdma_ucm`, and give this user access to /dev/infiniband/rdma_cm";
        io::Error::new(error.kind(), format!("{error}: {advice}"))
    })
}

/// Reads a Linux `sockaddr_in` or `sockaddr_in6`.
pub(crate) fn parse_address(storage: &[u8; 128]) -> SocketAddr {
    const AF_INET6: u16 = 10;
    let ip = match u16::from_ne_bytes([storage[0], storage[1]]) {
        AF_INET6 => IpAddr::from(std::array::from_fn::<u8, 16, _>(|at| storage[8 + at])),
        _ => IpAddr::from(std::array::from_fn::<u8, 4, _>(|at| storage[4 + at])),
    };
    SocketAddr::new(ip, u16::from_be_bytes([storage[2], storage[3]]))
}

pub(crate) fn private_length(private_data: &[u8]) -> io::Result<u8> {
    u8::try_from(private_data.len()).map_err(|_| io::Error::other("the private data is too long"))
}

/// Waits for connection requests. Its descriptor is readable when [`Self::next_request`] has one.
pub struct Listener(Id);

impl Listener {
    /// `address` is that of an RDMA device, or the unspecified one for all devices. RDMA's ports are apart
    /// from TCP's, except on iWARP.
    pub fn bind(address: SocketAddr, type_of_service: Option<u8>) -> io::Result<Self> {
        let (id, raw_address) = (Id::new(type_of_service)?, SockAddr::from(address));
        let action = format!("listen for RDMA on {address}");
        // SAFETY: the id is live, and the address outlives the call.
        check(unsafe { (id.library.rdma_bind_addr)(id.raw, raw_address.as_ptr().cast()) }, &action)?;
        // SAFETY: the id is live.
        check(unsafe { (id.library.rdma_listen)(id.raw, BACKLOG) }, &action)?;
        Ok(Self(id))
    }

    pub fn local_address(&self) -> SocketAddr {
        parse_address(&self.0.fields().src_storage)
    }

    /// An error of the kind `NetworkDown` means that the device is gone, and the listener with it.
    pub fn next_request(&mut self) -> io::Result<Option<Request>> {
        let Some(notice) = self.0.next_notice()? else { return Ok(None) };
        if notice.kind != RDMA_CM_EVENT_CONNECT_REQUEST {
            return Err(self.0.unexpected(&notice));
        }
        Ok(Some(Request { id: self.0.adopt(notice.id)?, private_data: notice.private_data }))
    }
}

/// A peer's wish to connect. Dropping it rejects it.
pub struct Request {
    id: Id,
    private_data: Vec<u8>,
}

impl Request {
    /// The fabric may pad it with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    pub fn peer_address(&self) -> SocketAddr {
        parse_address(&self.id.fields().dst_storage)
    }

    /// Makes the queues. The peer hears nothing until [`Connection::accept`].
    pub fn open(self, options: Options) -> io::Result<Connection> {
        Connection::new(self.id, options)
    }

    pub fn reject(self, private_data: &[u8]) -> io::Result<()> {
        let length = private_length(private_data)?;
        // SAFETY: the id is live, and `length` bytes are readable.
        let status = unsafe { (self.id.library.rdma_reject)(self.id.raw, private_data.as_ptr(), length) };
        check(status, "reject an RDMA connection")
    }
}

/// The search for a path to a peer. Its descriptor is readable when [`Self::advance`] can go on.
pub struct Route(Id);

impl Route {
    /// Without a `source`, the routing table picks the device.
    pub fn resolve(
        source: Option<IpAddr>,
        peer: SocketAddr,
        type_of_service: Option<u8>,
    ) -> io::Result<Self> {
        let (id, address) = (Id::new(type_of_service)?, SockAddr::from(peer));
        let from = source.map(|ip| format!(" from {ip}")).unwrap_or_default();
        let action = format!("find an RDMA device that reaches {}{from}", peer.ip());
        let source = source.map(|ip| SockAddr::from(SocketAddr::new(ip, 0)));
        let raw_source = source.as_ref().map_or(null(), |source| source.as_ptr().cast());
        let resolve = id.library.rdma_resolve_addr;
        // SAFETY: the id is live, the source may be null, and both addresses outlive the call.
        check(unsafe { resolve(id.raw, raw_source, address.as_ptr().cast(), RESOLVE_TIMEOUT_MS) }, &action)?;
        Ok(Self(id))
    }

    /// Returns true, once, when the path is found.
    pub fn advance(&mut self) -> io::Result<bool> {
        while let Some(notice) = self.0.next_notice()? {
            match notice.kind {
                RDMA_CM_EVENT_ADDR_RESOLVED => {
                    // SAFETY: the id is live.
                    let status =
                        unsafe { (self.0.library.rdma_resolve_route)(self.0.raw, RESOLVE_TIMEOUT_MS) };
                    check(status, "find an RDMA route")?;
                }
                RDMA_CM_EVENT_ROUTE_RESOLVED => return Ok(true),
                _ => return Err(self.0.unexpected(&notice)),
            }
        }
        Ok(false)
    }

    /// Makes the queues, once the path is found. The peer hears nothing until [`Connection::connect`].
    pub fn open(self, options: Options) -> io::Result<Connection> {
        Connection::new(self.0, options)
    }
}

macro_rules! has_descriptor {
    ($($owner:ty),*) => {$(
        impl AsFd for $owner {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.0.fd()
            }
        }

        impl AsRawFd for $owner {
            fn as_raw_fd(&self) -> RawFd {
                self.0.fd().as_raw_fd()
            }
        }
    )*};
}

has_descriptor!(Listener, Route);
