//! What a request may do.

use commands::acl::Users;
use protocol::Halt;

/// Few commands need their user, so it is looked up only when asked for.
#[derive(Clone, Copy)]
pub(crate) struct Rights<'a> {
    pub users: &'a Users,
    pub user: u64,
    pub refuses_writes: bool,
    pub reply_bytes: usize,
}

impl Rights<'_> {
    pub fn judge_reply(self, reply_bytes: usize) -> Option<Halt> {
        (reply_bytes > self.reply_bytes).then_some(Halt::NoRoom { reply_bytes })
    }
}
