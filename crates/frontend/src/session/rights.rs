//! What a session gives up when its user's rights shrink.

use commands::acl::Users;

use super::{Session, place};

impl Session {
    /// Takes on the latest rules. Must come before anything more is delivered to the client.
    pub fn follow_users(&mut self, users: &Users, password: Option<&str>) {
        if self.connection.follow_users(users, password) && self.waits_without_right() {
            // The next try is refused. One that has left could still pop, unless its client is gone.
            self.is_woken = true;
            self.connection.closing |= self.in_flight.is_some();
        }
        if std::mem::take(&mut self.connection.has_lost_keys) && self.connection.tracking.is_some() {
            // It will hear no more of those keys, so it must not keep them.
            self.pushes.invalidate(None);
        }
    }

    fn waits_without_right(&mut self) -> bool {
        let has_begun = self.in_flight.is_some() || self.first.blocked.is_some();
        let first = has_begun.then(|| self.requests.get(0)).flatten();
        first.and_then(|frame| resp::arguments(frame)).is_some_and(|args| {
            commands::resolve(&args).is_ok_and(|command| command.may_block())
                && place::resolve(&args, &self.connection).is_err()
        })
    }
}
