//! Divides the limit on open files. Storage that can't open one stops the node, so each use has its own share.

use anyhow::{Result, ensure};

/// Listeners, event queues, the log, what storage's threads are reading and writing, and name lookups.
const OWN_FILES: usize = 64;
/// The links and dials of about 40 peers. A larger limit leaves more.
const MIN_PEER_FILES: usize = 128;
const MAX_PEER_FILES: usize = 1024;
/// The least for tables, HTTP and clients together.
const MIN_SHARED_FILES: usize = 128;
const MAX_TABLES: usize = 256;
const MAX_HTTP_CONNECTIONS: usize = 256;
/// A queue needs two over RDMA, and one over TCP.
const FILES_PER_NVME_QUEUE: usize = 2;
/// A queue that makes way for a new one is closed only at the end of the turn.
const CLOSING_NVME_FILES: usize = 128;

#[derive(Debug)]
pub struct FilePlan {
    pub tables: usize,
    pub http_connections: usize,
    pub nvme_queues: usize,
    pub clients: usize,
}

impl FilePlan {
    /// `inherited` files are open already.
    pub fn new(limit: usize, inherited: usize, serves_volumes: bool) -> Result<Self> {
        let fixed = inherited
            + OWN_FILES
            + transport::MAX_INCOMING_HANDSHAKES
            + (limit / 16).clamp(MIN_PEER_FILES, MAX_PEER_FILES)
            + if serves_volumes { CLOSING_NVME_FILES } else { 0 };
        let least = fixed + MIN_SHARED_FILES;
        ensure!(
            limit >= least,
            "open files are limited to {limit}, and this node needs at least {least}: raise `ulimit -n`"
        );
        let shared = limit - fixed;
        let (tables, http_connections) = (MAX_TABLES.min(shared / 8), MAX_HTTP_CONNECTIONS.min(shared / 8));
        let nvme_queues =
            if serves_volumes { nvme::MAX_QUEUES.min(shared / 4 / FILES_PER_NVME_QUEUE) } else { 0 };
        let clients = shared - tables - http_connections - nvme_queues * FILES_PER_NVME_QUEUE;
        Ok(Self { tables, http_connections, nvme_queues, clients })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_that_the_manual_names_suffice() {
        assert!(FilePlan::new(14_096, 4, true).unwrap().clients >= 10_000);
        assert!(FilePlan::new(1024, 4, false).unwrap().clients >= 512);
        assert!(FilePlan::new(512, 4, false).is_ok() && FilePlan::new(640, 4, true).is_ok());
    }
}
