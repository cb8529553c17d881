//! What a data link uses and has done, for other threads to read.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Rdma,
}

impl fmt::Display for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Tcp => "tcp",
            Self::Rdma => "rdma",
        })
    }
}

/// Has one writer, the link's owner, so adding needs no locked instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub(crate) fn add(&self, amount: usize) {
        self.set(self.get() + amount as u64);
    }
}

pub struct Meter {
    pub transport: Transport,
    pub is_encrypted: bool,
    /// Of frames, before encryption.
    pub sent_bytes: Counter,
    /// As they arrive, before decryption.
    pub received_bytes: Counter,
    /// Into registered buffers, and to join a message's pieces. Copies by the kernel and by TLS are not seen.
    pub copied_bytes: Counter,
    /// RDMA sends.
    pub work_requests: Counter,
    /// Batches of RDMA sends.
    pub doorbells: Counter,
}

impl Meter {
    pub(crate) fn new(transport: Transport, is_encrypted: bool) -> Self {
        let [sent_bytes, received_bytes, copied_bytes, work_requests, doorbells] = Default::default();
        Self { transport, is_encrypted, sent_bytes, received_bytes, copied_bytes, work_requests, doorbells }
    }
}
