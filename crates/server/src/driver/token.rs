//! What a poll event is about. No token is reused, so a late event can't reach a newer socket.

use mio::Token;
use protocol::ClientId;

const KIND_BITS: u32 = 3;

#[derive(Clone, Copy)]
pub enum Source {
    Waker,
    Listener,
    Client(ClientId),
    /// By the serial of its link.
    Peer(u64),
    /// By the NVMe server's own number.
    Nvme(u64),
}

impl Source {
    pub fn token(self) -> Token {
        let (number, kind) = match self {
            Self::Waker => (0, 0),
            Self::Listener => (0, 1),
            Self::Client(id) => (id, 2),
            Self::Peer(serial) => (serial, 3),
            Self::Nvme(number) => (number, 4),
        };
        Token((number << KIND_BITS | kind) as usize)
    }

    pub fn of(token: Token) -> Self {
        let number = token.0 as u64 >> KIND_BITS;
        match token.0 & ((1 << KIND_BITS) - 1) {
            0 => Self::Waker,
            1 => Self::Listener,
            2 => Self::Client(number),
            3 => Self::Peer(number),
            _ => Self::Nvme(number),
        }
    }
}
