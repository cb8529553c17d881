//! Flow control: a message is sent only when the peer is known to have a buffer for it.
//!
//! A message with data costs one credit. Each message returns the credits for the buffers that its sender
//! has emptied. When there is no data to carry them, a bare message does. That costs no credit, or two nodes
//! could each wait for the other. It returns at least half of the window, so at most two can be under way,
//! and two more buffers are kept for them.
//!
//! The caller must give all emptied buffers back to the device before each send.

use std::io;

use framing::invalid;

const WINDOW: u32 = 30;
const MIN_BARE_RETURN: u32 = WINDOW / 2;
pub const RECEIVE_BUFFERS: u32 = WINDOW + WINDOW / MIN_BARE_RETURN;

pub struct Credits {
    /// Messages with data that this side may send.
    ours: u32,
    /// Messages with data that may still arrive.
    theirs: u32,
    /// Buffers that were emptied since the last send.
    owed: u32,
}

impl Credits {
    pub fn new() -> Self {
        Self { ours: WINDOW, theirs: WINDOW, owed: 0 }
    }

    pub fn can_send_data(&self) -> bool {
        self.ours > 0
    }

    pub fn should_send_bare(&self) -> bool {
        self.owed >= MIN_BARE_RETURN
    }

    /// Returns the credits that the message carries.
    pub fn send(&mut self, has_data: bool) -> u32 {
        self.ours -= u32::from(has_data);
        self.theirs += self.owed;
        std::mem::take(&mut self.owed)
    }

    pub fn receive(&mut self, credits: u32, has_data: bool) -> io::Result<()> {
        if credits > WINDOW - self.ours {
            return Err(invalid("the peer returned credits that it did not have"));
        }
        if !has_data && credits < MIN_BARE_RETURN {
            return Err(invalid("the peer sent a message with neither data nor enough credits"));
        }
        let left = self.theirs.checked_sub(has_data.into());
        self.theirs = left.ok_or_else(|| invalid("the peer sent data without a credit"))?;
        self.ours += credits;
        Ok(())
    }

    /// The data of one message is used up.
    pub fn emptied(&mut self) {
        self.owed += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    struct Side {
        credits: Credits,
        posted_buffers: u32,
        unposted_buffers: u32,
        completed: VecDeque<(u32, bool)>,
        unread: u32,
        unsent: u32,
    }

    impl Side {
        fn new(unsent: u32) -> Self {
            let (credits, completed) = (Credits::new(), VecDeque::new());
            Self {
                credits,
                posted_buffers: RECEIVE_BUFFERS,
                unposted_buffers: 0,
                completed,
                unread: 0,
                unsent,
            }
        }

        fn send(&mut self, peer: &mut Self, has_data: bool) {
            self.posted_buffers += std::mem::take(&mut self.unposted_buffers);
            peer.posted_buffers = peer.posted_buffers.checked_sub(1).expect("the receiver is ready");
            peer.completed.push_back((self.credits.send(has_data), has_data));
            self.unsent -= u32::from(has_data);
        }

        /// Returns whether the action was possible.
        fn act(&mut self, peer: &mut Self, action: u8) -> bool {
            match action {
                0 if self.unsent > 0 && self.credits.can_send_data() => self.send(peer, true),
                1 if self.credits.should_send_bare() => self.send(peer, false),
                2 if self.unread > 0 => {
                    (self.unread, self.unposted_buffers) = (self.unread - 1, self.unposted_buffers + 1);
                    self.credits.emptied();
                }
                3 if let Some((credits, has_data)) = self.completed.pop_front() => {
                    self.credits.receive(credits, has_data).unwrap();
                    *(if has_data { &mut self.unread } else { &mut self.unposted_buffers }) += 1;
                }
                _ => return false,
            }
            true
        }
    }

    #[test]
    fn in_any_order_every_message_finds_a_buffer_and_none_is_stuck() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut a, mut b) =
                (Side::new(random.u32(..400)), Side::new(random.u32(..400) * random.u32(..2)));
            let mut actions: Vec<_> = (0..8).collect();
            loop {
                random.shuffle(&mut actions);
                let mut act = |n: u8| if n < 4 { a.act(&mut b, n) } else { b.act(&mut a, n - 4) };
                let Some(&action) = actions.iter().find(|&&action| act(action)) else { break };
                // Bursts fill the window.
                (0..random.u32(..40)).for_each(|_| _ = act(action));
            }
            assert_eq!((a.unsent, b.unsent), (0, 0), "seed {seed}");
        }
    }

    #[test]
    fn a_peer_that_miscounts_is_caught() {
        assert!(Credits::new().receive(1, true).is_err());
        assert!(Credits::new().receive(u32::MAX, false).is_err());
        assert!(Credits::new().receive(0, false).is_err());
        let mut credits = Credits::new();
        (0..WINDOW).for_each(|_| credits.receive(0, true).unwrap());
        assert!(credits.receive(0, true).is_err());
    }
}
