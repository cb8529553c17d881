//! Loads the two libraries, and turns their conventions into Rust's.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::OnceLock;

use rustix::fs::{OFlags, fcntl_setfl};

use crate::sys::*;

macro_rules! library {
    ($($file:literal { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*) => {
        pub struct Library {
            $($(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*)*
        }

        fn load() -> Result<Library, libloading::Error> {
            $(
                // SAFETY: the initialisers of rdma-core's libraries ask nothing of the caller.
                let file = unsafe { libloading::Library::new($file) }?;
                // SAFETY: each signature is that of the C header, and the library is never unloaded.
                $(let $name = *unsafe { file.get(stringify!($name).as_bytes()) }?;)*
                std::mem::forget(file);
            )*
            Ok(Library { $($($name,)*)* })
        }
    };
}

library! {
    "libibverbs.so.1" {
        fn ibv_get_device_list(*mut c_int) -> *mut *mut c_void;
        fn ibv_free_device_list(*mut *mut c_void);
        fn ibv_get_device_name(*mut c_void) -> *const c_char;
        fn ibv_open_device(*mut c_void) -> *mut ibv_context;
        fn ibv_close_device(*mut ibv_context) -> c_int;
        fn ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
        fn ibv_alloc_pd(*mut ibv_context) -> *mut c_void;
        fn ibv_dealloc_pd(*mut c_void) -> c_int;
        fn ibv_reg_mr(*mut c_void, *mut u8, usize, c_int) -> *mut ibv_mr;
        fn ibv_dereg_mr(*mut ibv_mr) -> c_int;
        fn ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
        fn ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
        fn ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut c_void;
        fn ibv_destroy_cq(*mut c_void) -> c_int;
        fn ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut c_void, *mut *mut c_void) -> c_int;
        fn ibv_ack_cq_events(*mut c_void, u32);
        fn ibv_wc_status_str(u32) -> *const c_char;
    }
    "librdmacm.so.1" {
        fn rdma_create_event_channel() -> *mut rdma_event_channel;
        fn rdma_destroy_event_channel(*mut rdma_event_channel);
        fn rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, u32) -> c_int;
        fn rdma_destroy_id(*mut rdma_cm_id) -> c_int;
        fn rdma_migrate_id(*mut rdma_cm_id, *mut rdma_event_channel) -> c_int;
        fn rdma_set_option(*mut rdma_cm_id, c_int, c_int, *const u8, usize) -> c_int;
        fn rdma_bind_addr(*mut rdma_cm_id, *const c_void) -> c_int;
        fn rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
        fn rdma_resolve_addr(*mut rdma_cm_id, *const c_void, *const c_void, c_int) -> c_int;
        fn rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
        fn rdma_create_qp(*mut rdma_cm_id, *mut c_void, *mut ibv_qp_init_attr) -> c_int;
        fn rdma_destroy_qp(*mut rdma_cm_id);
        fn rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        fn rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        fn rdma_reject(*mut rdma_cm_id, *const u8, u8) -> c_int;
        fn rdma_disconnect(*mut rdma_cm_id) -> c_int;
        fn rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
        fn rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
        fn rdma_event_str(u32) -> *const c_char;
    }
}

pub fn library() -> io::Result<&'static Library> {
    static LIBRARY: OnceLock<Result<Library, libloading::Error>> = OnceLock::new();
    LIBRARY.get_or_init(load).as_ref().map_err(|cause| {
        let advice = "install rdma-core (on Debian: libibverbs1, librdmacm1 and ibverbs-providers)";
        io::Error::new(
            io::ErrorKind::Unsupported,
            format!("cannot load the RDMA libraries, {cause}: {advice}"),
        )
    })
}

/// # Safety
/// `string` is null or a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: by the contract above.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}

pub fn failed(action: &str, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot {action}: {cause}"))
}

/// For calls that return 0, or else set `errno`.
pub fn check(status: c_int, action: &str) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(failed(action, io::Error::last_os_error())) }
}

/// For calls that return 0, or else the error's number.
pub fn check_number(status: c_int, action: &str) -> io::Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(failed(action, io::Error::from_raw_os_error(status.saturating_abs())))
    }
}

/// For calls that read a non-blocking channel. False means that it is empty.
pub fn check_read(status: c_int, action: &str) -> io::Result<bool> {
    if status != 0 && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock {
        return Ok(false);
    }
    check(status, action).map(|()| true)
}

/// For calls that return an object, or else null and set `errno`.
pub fn created<T>(object: *mut T, action: &str) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(|| failed(action, io::Error::last_os_error()))
}

pub fn set_nonblocking(fd: BorrowedFd) -> io::Result<()> {
    Ok(fcntl_setfl(fd, OFlags::NONBLOCK)?)
}
