//! Which nodes want to hear of which events.

use std::cell::RefCell;
use std::rc::Rc;

use commands::Event;

use crate::mail::Mail;

/// Transactions read it from their coroutine.
pub(crate) type SharedAudience = Rc<RefCell<Audience>>;

#[derive(Default)]
pub(crate) struct Audience {}

impl Audience {
    pub fn wants_key_events(&self) -> bool {
        false
    }

    pub fn subscribers(&self, _channel: &[u8], _sharded: bool) -> usize {
        0
    }

    /// Sends committed events to the nodes that want them.
    pub fn distribute(&self, _events: Vec<Event>, _mail: &mut Mail) {}
}
