//! The clients that watch a key, or wait for one to change.
//!
//! All of this lives in the leader's memory. A new leader knows no watch, which fails those transactions,
//! and no waiter, so sessions try again when the leader changes. A wake-up is only a hint to try.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use commands::rows::KeyId;
use replication::NodeId;

use crate::mail::{Letter, Mail};
use crate::operation::Caller;

/// How long a woken waiter has before the next one is woken too.
const HEAD_START_MS: u64 = 10;

#[derive(Default)]
pub(super) struct Attention {
    /// A change removes all of a key's watches.
    watches: BTreeSet<(KeyId, Caller)>,
    lines: BTreeMap<KeyId, Line>,
    /// Keys at which someone may have to be woken, and when.
    due: BTreeMap<KeyId, u64>,
}

/// The waiters at one key, longest waiting first.
#[derive(Default)]
struct Line {
    changes: u64,
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    caller: Caller,
    /// Whether it takes what it finds, so that such waiters are woken one at a time.
    consumes: bool,
    /// The changes that its last try saw. `None` once it has been woken.
    seen: Option<u64>,
}

impl Attention {
    pub fn watch(&mut self, key: KeyId, caller: Caller) {
        self.watches.insert((key, caller));
    }

    pub fn is_watched(&self, key: KeyId, caller: Caller) -> bool {
        self.watches.contains(&(key, caller))
    }

    /// A waiter that tried in vain keeps its place.
    pub fn wait(&mut self, key: KeyId, caller: Caller, consumes: bool) {
        let line = self.lines.entry(key).or_default();
        let seen = Some(line.changes);
        match line.waiters.iter_mut().find(|waiter| waiter.caller.is_same_client(caller)) {
            Some(waiter) => {
                *waiter = Waiter { caller, consumes, seen };
                self.due.insert(key, 0);
            }
            None => line.waiters.push_back(Waiter { caller, consumes, seen }),
        }
    }

    pub fn touch(&mut self, row_key: &[u8], exists: bool) {
        if self.watches.is_empty() && self.lines.is_empty() {
            return;
        }
        let Some(key) = KeyId::of_row(row_key) else { return };
        self.watches.extract_if((key, Caller::FIRST)..=(key, Caller::LAST), |_| true).for_each(drop);
        let Some(line) = self.lines.get_mut(&key) else { return };
        if exists {
            line.changes += 1;
            self.due.insert(key, 0);
        } else {
            // The key is empty again, so nobody needs to look.
            line.waiters.iter_mut().for_each(|waiter| waiter.seen = waiter.seen.and(Some(line.changes)));
        }
    }

    pub fn touch_all(&mut self, concerned: impl Fn(KeyId) -> bool) {
        self.watches.retain(|&(key, _)| !concerned(key));
        for (&key, line) in self.lines.iter_mut().filter(|(key, _)| concerned(**key)) {
            line.changes += 1;
            line.waiters.iter_mut().for_each(|waiter| waiter.consumes = false);
            self.due.insert(key, 0);
        }
    }

    pub fn unwatch(&mut self, key: KeyId, caller: Caller) {
        self.watches.remove(&(key, caller));
    }

    pub fn unwait(&mut self, key: KeyId, caller: Caller) {
        if let Some(line) = self.lines.get_mut(&key) {
            line.waiters.retain(|waiter| !waiter.caller.is_same_client(caller));
            self.due.insert(key, 0);
        }
    }

    /// Forgets the clients of a node whose link is gone, and with it their word that they are done.
    pub fn forget_node(&mut self, node: NodeId) {
        self.watches.retain(|(_, caller)| caller.node != node);
        for (&key, line) in &mut self.lines {
            line.waiters.retain(|waiter| waiter.caller.node != node);
            self.due.insert(key, 0);
        }
    }

    /// Forgets keys that the group has given up, once their waiters are woken. They leave word elsewhere.
    pub fn forget_keys(&mut self, gone: impl Fn(KeyId) -> bool, mail: &mut Mail, now_ms: u64) {
        self.touch_all(&gone);
        self.wake(mail, now_ms);
        self.lines.retain(|&key, _| !gone(key));
    }

    pub fn due_ms(&self) -> Option<u64> {
        self.due.values().copied().min()
    }

    pub fn wake(&mut self, mail: &mut Mail, now_ms: u64) {
        self.due.retain(|key, due_ms| {
            let Some(line) = self.lines.get_mut(key).filter(|_| *due_ms <= now_ms) else {
                return *due_ms > now_ms;
            };
            let (mut woke_consumer, mut more) = (false, false);
            for waiter in
                line.waiters.iter_mut().filter(|waiter| waiter.seen.is_some_and(|seen| seen < line.changes))
            {
                if waiter.consumes && std::mem::replace(&mut woke_consumer, true) {
                    more = true;
                } else {
                    waiter.seen = None;
                    mail.send(waiter.caller.node, Letter::Wake(waiter.caller.client));
                }
            }
            if line.waiters.is_empty() {
                self.lines.remove(key);
            }
            *due_ms = now_ms + HEAD_START_MS;
            more
        });
    }
}
