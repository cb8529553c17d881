//! Data links over RDMA.
//!
//! A link always starts on TCP, where the nodes authenticate each other. [`mod@upgrade`] then makes a reliable
//! RDMA connection, and [`wire`] turns its messages into a stream of bytes, paced by [`credits`].

mod credits;
mod upgrade;
mod wire;

use std::io;
use std::net::{IpAddr, SocketAddr};

pub(crate) use upgrade::{NoUpgrade, Upgrade, upgrade};
pub use wire::LOCKED_BYTES_PER_LINK;
pub(crate) use wire::RdmaWire;

#[derive(Clone, Debug)]
pub struct RdmaSettings {
    /// That of the device. Without it, a node listens at the local address of a link's TCP connection, and
    /// calls from where the routing table says.
    pub address: Option<IpAddr>,
    /// Only nodes of the same site try RDMA. RoCE v2 can be routed, but a WAN is not lossless.
    pub site: String,
    pub type_of_service: Option<u8>,
    /// A link is encrypted unless both of its nodes say false.
    pub encrypts: bool,
}

impl RdmaSettings {
    /// Fails, with the cause, if this host could not make a single link.
    pub fn check_host(&self) -> io::Result<()> {
        let devices = verbs::device_names()?.join(", ");
        verbs::check_manager()?;
        if let Some(address) = self.address {
            let is_on_a_device = !address.to_canonical().is_loopback()
                && verbs::Listener::bind(SocketAddr::new(address, 0), self.type_of_service).is_ok();
            if !is_on_a_device {
                return Err(io::Error::other(format!(
                    "{address} is not an address of an RDMA device ({devices}): give one with --rdma-address"
                )));
            }
        }
        match verbs::lockable_bytes() {
            Some(limit) if limit < LOCKED_BYTES_PER_LINK as u64 => Err(io::Error::other(format!(
                "each link locks {} KiB, and the memlock limit is {} KiB: {}",
                LOCKED_BYTES_PER_LINK >> 10,
                limit >> 10,
                verbs::MEMLOCK_REMEDY
            ))),
            _ => Ok(()),
        }
    }
}
