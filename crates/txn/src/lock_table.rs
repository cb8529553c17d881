//! Which transactions hold or want which keys of one group.
//!
//! Conflicts end by *wound-wait*. A transaction waits for holders, and for older ones that wait too. If a holder is
//! younger it is *wounded*: it may go on, but is refused wherever it would wait. So waits form no cycle. A transaction
//! that starts over keeps its age, so each gets its turn.

mod key_set;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeInclusive};

use commands::rows::KeyId;
use foldhash::fast::FixedState;
use protocol::{Age, Fetch, LockMode, LockRequest, TransactionId, Unavailable};
use ring::Point;
use smallvec::SmallVec;

use self::key_set::KeySet;

/// A short transaction goes on without a lock that long work has had for this long. Waiting would hold up the
/// requests that share the transaction, and those behind it.
const LONG_HOLD_MS: u64 = 20;

/// A transaction's further keys go into a set of its own. That takes a sixth of the memory, and is upgraded and
/// released in one step.
const SINGLE_LOCKS: usize = if cfg!(test) { 4 } else { 4_096 };

/// What is locked. A key need not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Key(KeyId),
    /// All keys from one point to another.
    Points(Point, Point),
    /// All keys that the group has, whichever those are, and its copies of scripts.
    Whole,
    /// The leader's copies of scripts. Only a flush, which locks the whole group, outdates them.
    CodeCopies,
    /// The keys in the set of the transaction that has or wants this lock.
    KeySet,
}

impl Target {
    pub fn of_row(row_key: &[u8]) -> Self {
        KeyId::of_any_row(row_key).map_or(Self::Whole, Self::Key)
    }

    /// `points` are where the rows lie.
    pub fn of_rows(rows: Range<&[u8]>, points: RangeInclusive<Point>) -> Self {
        let holds_all =
            |key: &KeyId| KeyId::of_member_row(rows.end) == Some(*key) || key.member_rows().end == rows.end;
        KeyId::of_member_row(rows.start).filter(holds_all).map_or_else(|| points.into(), Self::Key)
    }

    pub(crate) fn of_fetch(fetch: &Fetch) -> Self {
        match fetch {
            Fetch::Row(row_key) => Self::of_row(row_key),
            Fetch::Page { rows, points, .. } => Self::of_rows(&rows.start[..]..&rows.end[..], points.clone()),
            Fetch::Watched(key, _) => Self::Key(*key),
            Fetch::Whole | Fetch::Pin(_) => Self::Whole,
            Fetch::CodeCopies => Self::CodeCopies,
        }
    }

    pub fn points(self) -> Option<RangeInclusive<Point>> {
        match self {
            Self::Key(key) => Some(key.point()..=key.point()),
            Self::Points(first, last) => Some(first..=last),
            Self::Whole | Self::KeySet => Some(0..=Point::MAX),
            Self::CodeCopies => None,
        }
    }

    /// Many transactions run the same script, and hardly any changes it.
    pub(crate) fn is_code(self) -> bool {
        self == Self::CodeCopies || matches!(self, Self::Key(key) if key.is_code())
    }

    fn overlaps(self, other: Self) -> bool {
        match self.points().zip(other.points()) {
            Some((own, other)) => own.start() <= other.end() && other.start() <= own.end(),
            None => self == other || self == Self::Whole || other == Self::Whole,
        }
    }
}

impl From<RangeInclusive<Point>> for Target {
    fn from(points: RangeInclusive<Point>) -> Self {
        Self::Points(*points.start(), *points.end())
    }
}

#[derive(Default)]
pub struct LockTable {
    /// Nothing depends on its order.
    keys: HashMap<KeyId, SmallVec<[Lock; 1]>, FixedState>,
    /// The locks on other targets, which are few.
    others: Vec<(Target, Lock)>,
    owners: BTreeMap<TransactionId, Owner>,
}

#[derive(Clone, Copy)]
struct Lock {
    owner: TransactionId,
    mode: LockMode,
    /// Otherwise it is waited for.
    is_held: bool,
}

struct Owner {
    age: Age,
    is_long: bool,
    /// Whether it could wait somewhere. If not, nobody needs to wound it.
    may_wait: bool,
    since_ms: u64,
    held: Vec<Target>,
    wanted: Vec<Target>,
    /// With the mode that they were taken in.
    key_set: Option<(LockMode, KeySet)>,
}

/// What came of asking for locks.
#[derive(Default)]
pub(crate) struct Acquisition {
    /// If so, it has none of the new locks yet.
    pub must_wait: bool,
    /// The locks that it must do without.
    pub unavailable: Vec<(Target, Unavailable)>,
    pub wounded: Vec<TransactionId>,
}

impl LockTable {
    pub fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    /// The strongest lock that is held on any of it.
    pub fn held(&self, target: Target) -> Option<LockMode> {
        self.locks_on(target, None).filter(|lock| lock.is_held).map(|lock| lock.mode).max()
    }

    /// Whether a transaction that does not wait can have the key: `holder` has it already, or nobody holds or wants it.
    pub fn is_open(&self, key: KeyId, holder: Option<TransactionId>) -> bool {
        self.locks_on(Target::Key(key), None).next().is_none()
            || holder.is_some_and(|id| self.holds(id, Target::Key(key), LockMode::Exclusive))
    }

    pub fn knows(&self, id: TransactionId) -> bool {
        self.owners.contains_key(&id)
    }

    pub(crate) fn held_by(&self, id: TransactionId) -> &[Target] {
        self.owners.get(&id).map_or(&[], |owner| &owner.held)
    }

    /// The same, with each key of its set by itself.
    pub(crate) fn each_held_by(&self, id: TransactionId) -> impl Iterator<Item = Target> {
        let single = self.held_by(id).iter().copied().filter(|&target| target != Target::KeySet);
        single.chain(self.key_set(id).into_iter().flat_map(KeySet::iter).map(Target::Key))
    }

    /// Call before a transaction's first lock.
    pub(crate) fn admit(&mut self, id: TransactionId, request: &LockRequest, now_ms: u64) {
        let &LockRequest { age, is_long, may_wait, .. } = request;
        let (held, wanted, key_set) = Default::default();
        self.owners.entry(id).or_insert(Owner {
            age,
            is_long,
            may_wait,
            since_ms: now_ms,
            held,
            wanted,
            key_set,
        });
    }

    /// Takes all of the locks, or else a place in their queues. Call again, whenever some may have become free.
    pub(crate) fn acquire(
        &mut self,
        id: TransactionId,
        locks: &[(Target, LockMode)],
        is_in_doubt: impl Fn(TransactionId) -> bool,
        now_ms: u64,
    ) -> Acquisition {
        self.stop_waiting(id);
        let (owner, mut result, mut needed) = (&self.owners[&id], Acquisition::default(), Vec::new());
        let why_not_to_wait = |other: &Lock| match &self.owners[&other.owner] {
            _ if is_in_doubt(other.owner) => Some(Unavailable::InDoubt),
            other => (other.is_long && !owner.is_long && now_ms >= other.since_ms + LONG_HOLD_MS)
                .then_some(Unavailable::Busy),
        };
        for &(target, mode) in locks.iter().filter(|&&(target, mode)| !self.holds(id, target, mode)) {
            let goes_first = |other: &Lock| other.is_held || self.owners[&other.owner].age < owner.age;
            let blockers = || {
                self.locks_on(target, self.key_set(id).filter(|_| target == Target::KeySet))
                    .filter(|other| other.owner != id && conflict(mode, other.mode) && goes_first(other))
            };
            if let Some(cause) = blockers().find_map(why_not_to_wait) {
                result.unavailable.push((target, cause));
                continue;
            }
            for blocker in blockers() {
                let other = &self.owners[&blocker.owner];
                result.must_wait = true;
                result.wounded.extend((other.may_wait && other.age > owner.age).then_some(blocker.owner));
            }
            needed.push((target, mode));
        }
        needed.into_iter().for_each(|(target, mode)| {
            self.insert(target, Lock { owner: id, mode, is_held: !result.must_wait })
        });
        result
            .wounded
            .retain(|id| self.owners.get_mut(id).is_some_and(|other| std::mem::take(&mut other.may_wait)));
        result
    }

    /// Takes an exclusive lock that is known to be free.
    pub(crate) fn take(&mut self, id: TransactionId, target: Target) {
        self.insert(target, Lock { owner: id, mode: LockMode::Exclusive, is_held: true });
    }

    pub(crate) fn stop_waiting(&mut self, id: TransactionId) {
        if let Some(owner) = self.owners.get_mut(&id) {
            let wanted = std::mem::take(&mut owner.wanted);
            self.remove(&wanted, |lock| lock.owner == id && !lock.is_held);
        }
    }

    pub(crate) fn release(&mut self, id: TransactionId) {
        self.stop_waiting(id);
        if let Some(owner) = self.owners.remove(&id) {
            self.remove(&owner.held, |lock| lock.owner == id);
        }
    }

    /// A lock on more than the target counts too.
    fn holds(&self, id: TransactionId, target: Target, mode: LockMode) -> bool {
        let suffices = |lock: &Lock| lock.owner == id && lock.is_held && lock.mode >= mode;
        match target {
            Target::Key(_) => self.locks_on(target, None).any(suffices),
            _ => self
                .others
                .iter()
                .any(|(held, lock)| [target, Target::Whole].contains(held) && suffices(lock)),
        }
    }

    fn key_set(&self, id: TransactionId) -> Option<&KeySet> {
        Some(&self.owners.get(&id)?.key_set.as_ref()?.1)
    }

    /// `set` is what a [`Target::KeySet`] stands for. A set counts as overlapping every range of points.
    fn locks_on<'a>(&'a self, target: Target, set: Option<&'a KeySet>) -> impl Iterator<Item = &'a Lock> {
        let own = if let Target::Key(key) = target { self.keys.get(&key) } else { None };
        let all = matches!(target, Target::Points(..) | Target::Whole | Target::KeySet)
            .then(|| self.keys.iter())
            .into_iter()
            .flatten();
        let has_key = move |key: &KeyId| {
            set.map_or_else(|| target.overlaps(Target::Key(*key)), |set| set.contains(*key))
        };
        let within = all.filter(move |(key, _)| has_key(key)).map(|(_, locks)| locks);
        let overlaps = move |(other, lock): &&(Target, Lock)| match (
            (*other == Target::KeySet).then(|| self.key_set(lock.owner)).flatten(),
            target,
            set,
        ) {
            (Some(theirs), Target::Key(key), _) => theirs.contains(key),
            (Some(theirs), _, Some(set)) => std::ptr::eq(theirs, set) || !theirs.is_disjoint(set),
            _ => target.overlaps(*other),
        };
        own.into_iter()
            .chain(within)
            .flatten()
            .chain(self.others.iter().filter(overlaps).map(|(_, lock)| lock))
    }

    fn insert(&mut self, mut target: Target, lock: Lock) {
        let owner = self.owners.get_mut(&lock.owner).expect("it was admitted");
        if let Target::Key(key) = target
            && lock.is_held
            && owner.held.len() >= SINGLE_LOCKS
            && !key.is_code()
            && let (mode, keys) = owner.key_set.get_or_insert_with(|| (lock.mode, KeySet::new()))
            && *mode == lock.mode
        {
            keys.insert(key);
            target = Target::KeySet;
        }
        let is_alike = |other: &&mut Lock| (other.owner, other.is_held) == (lock.owner, lock.is_held);
        let earlier = match target {
            Target::Key(key) => self.keys.entry(key).or_default().iter_mut().find(is_alike),
            _ => self
                .others
                .iter_mut()
                .filter(|(other, _)| *other == target)
                .map(|(_, lock)| lock)
                .find(is_alike),
        };
        if let Some(earlier) = earlier {
            earlier.mode = earlier.mode.max(lock.mode);
            return;
        }
        match target {
            Target::Key(key) => self.keys.entry(key).or_default().push(lock),
            _ => self.others.push((target, lock)),
        }
        if lock.is_held { &mut owner.held } else { &mut owner.wanted }.push(target);
    }

    fn remove(&mut self, targets: &[Target], goes: impl Fn(&Lock) -> bool) {
        for target in targets {
            if let Target::Key(key) = target
                && let Entry::Occupied(mut locks) = self.keys.entry(*key)
            {
                locks.get_mut().retain(|lock| !goes(lock));
                if locks.get().is_empty() {
                    locks.remove();
                }
            }
        }
        self.others.retain(|(_, lock)| !goes(lock));
        // Looking through the keys takes as long as the map has room for.
        if self.keys.capacity() > 4096.max(16 * self.keys.len()) {
            self.keys.shrink_to(2048);
        }
    }
}

fn conflict(one: LockMode, other: LockMode) -> bool {
    one.max(other) == LockMode::Exclusive || one.min(other) == LockMode::Update
}

#[cfg(test)]
mod tests;
