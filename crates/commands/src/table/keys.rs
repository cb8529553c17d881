//! The commands on keys of any type, and on whole databases.

use super::*;
use crate::data::expiry::{EX, EXAT, PX, PXAT, expire, persist, ttl};
use crate::data::{dump, keys, keyspace, object, scan, sort, swap};
use crate::local::introspection;

pub(super) const FAMILY: Family = Family {
    title: "Keys and databases",
    notes: "A key is gone from the millisecond of its expiry on, where Redis keeps it through that \
        millisecond. Nothing is evicted, and no access time is kept. In patterns, `**` matches the empty key.",
    commands: COMMANDS,
};

const REWRITES: &str = "It rewrites the whole value, so the limit on what one command writes applies.";

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("exists", -2, READ | KEYSPACE | FAST | METADATA | PER_KEY, Keys(ALL_KEYS, keys::exists),
        "key...", "Counts the keys that exist."),
    row!("touch", -2, READ | KEYSPACE | FAST | METADATA | PER_KEY, Keys(ALL_KEYS, keys::exists),
        "key...", "Counts the keys that exist."),
    row!("type", 2, READ | KEYSPACE | FAST | METADATA, Keys(ONE_KEY, keys::kind),
        "key", "Gives a key's type."),
    row!("del", -2, WRITE | KEYSPACE | FREES | PER_KEY, Keys(ALL_KEYS, keys::del),
        "key...", "Deletes keys."),
    row!("unlink", -2, WRITE | KEYSPACE | FREES | FAST | PER_KEY, Keys(ALL_KEYS, keys::del),
        "key...", "Deletes keys."),
    row!("rename", 3, WRITE | KEYSPACE | FETCHES, Keys(TWO_KEYS, keys::rename),
        "key, newkey", "Renames a key.")
        .differs(REWRITES),
    row!("renamenx", 3, WRITE | KEYSPACE | FAST | UNBOUNDED | FETCHES, Keys(TWO_KEYS, keys::renamenx),
        "key, newkey", "Renames a key if the new name is free.")
        .differs(REWRITES),
    row!("copy", -3, WRITE | KEYSPACE | GROWS | COPIES, Keys(TWO_KEYS, keys::copy),
        "source, target, [DB index], [REPLACE]", "Copies a key."),
    row!("move", 3, WRITE | KEYSPACE | FAST | UNBOUNDED | FETCHES, Keys(ONE_KEY, keys::move_to_database),
        "key, index", "Moves a key to another database.")
        .differs(REWRITES),
    row!("sort", -2, WRITE | GROWS | LIST | SET | SORTED_SET | DANGEROUS | MAY_LOOK_UP | COPIES,
        Keys(ONE_KEY.and(sort::target), with!(sort::sort, true)),
        "key, [BY pattern], [LIMIT offset count], [GET pattern]..., [ASC|DESC], [ALPHA], [STORE destination]",
        "Sorts a list, set or sorted set.")
        .differs("Patterns reach the keys of every group. A user \
            who lacks full access to all keys gets `NOPERM` for them. ALPHA orders by bytes, whatever the locale."),
    row!("sort_ro", -2, READ | LIST | SET | SORTED_SET | DANGEROUS | MAY_LOOK_UP,
        Keys(ONE_KEY, with!(sort::sort, false)),
        "key, [BY pattern], [LIMIT offset count], [GET pattern]..., [ASC|DESC], [ALPHA]",
        "Sorts without storing."),
    row!("dump", 2, READ | KEYSPACE, Keys(ONE_KEY, dump::dump),
        "key", "Gives a key's value as a payload for `RESTORE`.")
        .differs("The payload is not compressed. Redis can restore it, unless it holds a stream."),
    row!("restore", -4, WRITE | KEYSPACE | GROWS | DANGEROUS, Keys(ONE_KEY, dump::restore),
        "key, milliseconds, payload, [REPLACE], [ABSTTL], [IDLETIME seconds|FREQ frequency]",
        "Makes a key of a payload.")
        .differs("Of Redis's payloads it takes those of strings, and of sets, hashes and sorted sets too large for \
            a compact encoding. IDLETIME and FREQ are checked and have no effect, because nothing is evicted."),
    row!("object", -2, [], Container(OBJECT, None),
        "", "Says how a key is kept."),
    row!("memory", -2, [], Container(MEMORY, None),
        "", "Says how much room a key takes."),
    row!("expire", -3, WRITE | KEYSPACE | FREES | FAST, Keys(ONE_KEY, expire::<EX>),
        "key, seconds, [NX|XX|GT|LT]", "Expires a key in some seconds."),
    row!("pexpire", -3, WRITE | KEYSPACE | FREES | FAST, Keys(ONE_KEY, expire::<PX>),
        "key, milliseconds, [NX|XX|GT|LT]", "Expires a key in some milliseconds."),
    row!("expireat", -3, WRITE | KEYSPACE | FREES | FAST, Keys(ONE_KEY, expire::<EXAT>),
        "key, unix-seconds, [NX|XX|GT|LT]", "Expires a key at a Unix second."),
    row!("pexpireat", -3, WRITE | KEYSPACE | FREES | FAST, Keys(ONE_KEY, expire::<PXAT>),
        "key, unix-milliseconds, [NX|XX|GT|LT]", "Expires a key at a Unix millisecond."),
    row!("persist", 2, WRITE | KEYSPACE | FAST, Keys(ONE_KEY, persist),
        "key", "Removes a key's expiry."),
    row!("ttl", 2, READ | KEYSPACE | FAST, Keys(ONE_KEY, ttl::<EX>),
        "key", "Gives the seconds that a key has left."),
    row!("pttl", 2, READ | KEYSPACE | FAST, Keys(ONE_KEY, ttl::<PX>),
        "key", "Gives the milliseconds that a key has left."),
    row!("expiretime", 2, READ | KEYSPACE | FAST, Keys(ONE_KEY, ttl::<EXAT>),
        "key", "Gives a key's expiry as a Unix second."),
    row!("pexpiretime", 2, READ | KEYSPACE | FAST, Keys(ONE_KEY, ttl::<PXAT>),
        "key", "Gives a key's expiry as a Unix millisecond."),
    row!("scan", -2, READ | KEYSPACE, Keyspace(scan::scan),
        "cursor, [MATCH pattern], [COUNT count], [TYPE type]", "Lists keys, a page at a time.")
        .differs("A key that exists throughout is listed exactly once. A cursor is a number below 2^48, works \
            on any node and never goes stale. A database of at most COUNT keys comes in one page, within \
            the page limits."),
    row!("keys", 2, READ | KEYSPACE | DANGEROUS | SLOW_WALK, Keyspace(scan::keys),
        "pattern", "Lists keys."),
    row!("randomkey", 1, READ | KEYSPACE, Keyspace(keyspace::randomkey),
        "", "Names some key.")
        .differs("The choice is not uniform. After 1,000 expired keys in a row it names the next key, expired \
            or not."),
    row!("dbsize", 1, READ | KEYSPACE | FAST, Keyspace(keyspace::dbsize),
        "", "Counts the keys."),
    row!("flushdb", -1, WRITE | KEYSPACE | FREES | DANGEROUS, Keyspace(keyspace::flushdb),
        "[ASYNC|SYNC]", "Empties a database.")
        .differs("SYNC and ASYNC mean the same, also for `FLUSHALL`."),
    row!("flushall", -1, WRITE | KEYSPACE | FREES | DANGEROUS, Keyspace(keyspace::flushall),
        "[ASYNC|SYNC]", "Empties every database."),
    row!("swapdb", 3, WRITE | KEYSPACE | FAST | DANGEROUS, Keyspace(swap::swapdb),
        "index, index", "Swaps two databases.")
        .differs("It writes every key of both anew, so its time grows with them, and it refuses if they hold over \
            256 MiB. It ends every `WATCH` in a database that held any key."),
];

const SECOND_WORD: KeyPositions = KeyPositions::fixed(2, 2, 1);

#[rustfmt::skip]
const OBJECT: &[Command] = &[
    row!("object|encoding", 3, READ | KEYSPACE | BOUNDED | METADATA, Keys(SECOND_WORD, object::encoding),
        "key", "Names a key's encoding.")
        .differs("It gives Redis's nearest name: `listpack` for a collection that fits one row."),
    row!("object|refcount", 3, READ | KEYSPACE | BOUNDED | METADATA, Keys(SECOND_WORD, object::refcount),
        "key", "Gives 1, because keys share no values."),
    row!("object|idletime", 3, READ | KEYSPACE | BOUNDED | METADATA, Keys(SECOND_WORD, object::idletime),
        "key", "Would give the time since a key's last use.")
        .differs("It is an error for a key that exists, because a read writes nothing."),
    row!("object|freq", 3, READ | KEYSPACE | BOUNDED | METADATA, Keys(SECOND_WORD, object::freq),
        "key", "Refuses, as Redis does unless it evicts by frequency."),
    row!("object|help", 2, KEYSPACE, Connection(introspection::help),
        "", "Lists the subcommands."),
];

#[rustfmt::skip]
const MEMORY: &[Command] = &[
    row!("memory|usage", -3, READ | METADATA, Keys(SECOND_WORD, object::memory_usage),
        "key, [SAMPLES count]", "Estimates a key's size.")
        .differs("It gives the bytes of the key's rows in one replica, before compression. It samples at least 256 \
            rows, and all for SAMPLES 0."),
    row!("memory|help", 2, [], Connection(introspection::help),
        "", "Lists the subcommands."),
];
