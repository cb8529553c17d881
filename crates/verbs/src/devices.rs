//! The host's RDMA devices.

use std::ffi::c_void;
use std::io;

use crate::library::{check_number, created, library, text};
use crate::sys::ibv_port_attr;

/// Gives `visit` each device's name and its `ibv_device`, which is live during the call.
fn for_each_device(mut visit: impl FnMut(String, *mut c_void)) -> io::Result<()> {
    let (library, mut count) = (library()?, 0);
    // SAFETY: a list that is not null has `count` devices, which live until it is freed.
    unsafe {
        let list = (library.ibv_get_device_list)(&mut count);
        if !list.is_null() {
            for &device in std::slice::from_raw_parts(list, count as usize) {
                visit(text((library.ibv_get_device_name)(device)), device);
            }
            (library.ibv_free_device_list)(list);
        }
    }
    Ok(())
}

/// The RDMA devices that this process can use. It is an error, with advice, if there is none.
pub fn device_names() -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for_each_device(|name, _| names.push(name))?;
    if names.is_empty() {
        let cause = "this host has no RDMA device: load the adapter's driver, install ibverbs-providers, \
                     and give a container /dev/infiniband";
        return Err(io::Error::new(io::ErrorKind::NotFound, cause));
    }
    Ok(names)
}

/// The most payload that a packet on this port carries.
pub fn active_mtu_bytes(device_name: &str, port: u8) -> io::Result<u32> {
    let (library, mut attributes) = (library()?, ibv_port_attr::default());
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for_each_device(|name, device| {
        if name == device_name {
            // SAFETY: the device is live, the attributes have room, and the context is closed once, last.
            outcome = unsafe {
                created((library.ibv_open_device)(device), "open an RDMA device").and_then(|context| {
                    let status = (library.ibv_query_port)(context.as_ptr(), port, &mut attributes);
                    (library.ibv_close_device)(context.as_ptr());
                    check_number(status, "query an RDMA port")
                })
            };
        }
    })?;
    // The values 1 to 5 stand for 256 to 4096.
    outcome.map(|()| 128 << attributes.active_mtu.min(5))
}
