//! NVMe PDUs, through the TCP sessions of up to four connections into a target's commands.

mod bench;
mod link;
mod seeds;

use self::bench::Bench;
use crate::input::parts;
use crate::target::{Harness, Target};

pub const TARGET: Target = Target {
    name: "nvme",
    harnesses: &[
        // One short command can ask for a whole transfer, and the harness keeps all that is sent to it.
        Harness { run: converse, seeds: seeds::conversations, extra_heap_bytes: 64 << 20 },
        Harness { run: greet, seeds: seeds::greetings, extra_heap_bytes: 0 },
    ],
};

const MAX_STEPS: usize = 48;
const LINKS: usize = 4;

/// A step's first byte is one of these times [`LINKS`], plus the link that it is about.
mod step {
    /// Sends a PDU, filled with zeros up to its stated length, with right digests.
    pub const SEND: u8 = 0;
    pub const SEND_AS_IS: u8 = 1;
    /// Answers the last challenge, which is random.
    pub const PROVE: u8 = 2;
    /// The cluster finishes all I/O, with the outcome that the next byte picks.
    pub const FINISH_IO: u8 = 3;
    /// For as many seconds as the next byte says. If a further one follows, the node is cut off.
    pub const WAIT: u8 = 4;
    pub const GROW_VOLUMES: u8 = 5;
    pub const DELETE_VOLUME: u8 = 6;
    pub const HANG_UP: u8 = 7;
    pub const KINDS: u8 = 8;
}

/// The parts are steps. The responses must not depend on how the bytes are cut.
fn converse(input: &[u8]) -> Option<()> {
    let [whole, cut] = [false, true].map(|cuts_bytes| {
        let mut bench = Bench::new(cuts_bytes);
        parts(input).take(MAX_STEPS).for_each(|step| bench.take(step));
        bench.finish()
    });
    assert_eq!(whole, cut);
    let is_success = |status: &Option<nvme::Status>| *status == Some(nvme::Status::SUCCESS);
    (whole.iter().any(|link| !link.is_empty()) && whole.iter().flatten().all(is_success)).then_some(())
}

/// The private data with which an RDMA connection starts, or a message of the authentication.
fn greet(input: &[u8]) -> Option<()> {
    if let Ok(entries) = nvme::rdma::parse_request(input) {
        assert!((2..=nvme::QUEUE_ENTRIES).contains(&entries));
    }
    let message = nvme::auth::Message::parse(input).ok()?;
    assert_eq!(nvme::auth::Message::parse(&message.encode()), Ok(message));
    Some(())
}
