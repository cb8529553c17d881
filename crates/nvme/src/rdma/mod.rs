//! NVMe/RDMA: one reliable connection per queue. Commands and completions are messages, and the controller
//! reads and writes the rest of the data in the host's memory.

mod port;
mod session;

pub(crate) use port::Port;

use crate::QUEUE_ENTRIES;
use crate::fields::Fields;

/// Of the private data, both ways.
const GREETING_BYTES: usize = 32;

/// Why a connection is turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejection(u16);

impl Rejection {
    const LENGTH: Self = Self(1);
    const FORMAT: Self = Self(2);
    const QUEUE_SIZE: Self = Self(4);
    const NO_ROOM: Self = Self(6);

    fn encode(self) -> [u8; 4] {
        let mut bytes = [0; 4];
        bytes.set_u16(2, self.0);
        bytes
    }
}

/// How many commands the host will have in flight, from the private data of its request.
pub fn parse_request(bytes: &[u8]) -> Result<usize, Rejection> {
    let request: &[u8; GREETING_BYTES] = bytes.first_chunk().ok_or(Rejection::LENGTH)?;
    match (request.u16_at(0), usize::from(request.u16_at(6)) + 1) {
        (1.., _) => Err(Rejection::FORMAT),
        (0, entries @ 2..=QUEUE_ENTRIES) => Ok(entries),
        _ => Err(Rejection::QUEUE_SIZE),
    }
}

fn acceptance(entries: usize) -> [u8; GREETING_BYTES] {
    let mut bytes = [0; GREETING_BYTES];
    bytes.set_u16(2, entries as u16);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_checked() {
        let request = |start: [u8; 8]| parse_request(&[&start[..], &[0; 48]].concat());
        assert_eq!(request([0, 0, 1, 0, 128, 0, 127, 0]), Ok(128));
        assert_eq!(request([0, 0, 1, 0, 129, 0, 128, 0]), Err(Rejection::QUEUE_SIZE));
        assert_eq!(request([0; 8]), Err(Rejection::QUEUE_SIZE));
        assert_eq!(request([1, 0, 1, 0, 128, 0, 127, 0]), Err(Rejection::FORMAT));
        assert_eq!(parse_request(&[0; 31]), Err(Rejection::LENGTH));
    }
}
