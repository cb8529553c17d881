//! The commands on keys of any type, and on whole databases.

use super::*;
use crate::data::expiry::{EX, EXAT, PX, PXAT, expire, persist, ttl};
use crate::data::{keys, keyspace, scan};

pub(super) const FAMILY: Family = Family {
    title: "Keys and databases",
    notes: "A key is gone from the millisecond of its expiry on, where Redis keeps it through that \
        millisecond. Nothing is evicted, and no access time is kept. In patterns, `**` matches the empty key.",
    commands: COMMANDS,
};

const INSPECT: Flags = READ | KEYSPACE;
const ALTER: Flags = WRITE | KEYSPACE;

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row("exists", -2, INSPECT | FAST | METADATA, Keys(ALL_KEYS, keys::exists),
        "key...", "Counts the keys that exist."),
    row("touch", -2, INSPECT | FAST | METADATA, Keys(ALL_KEYS, keys::exists),
        "key...", "Counts the keys that exist."),
    row("type", 2, INSPECT | FAST | METADATA, Keys(ONE_KEY, keys::kind),
        "key", "Gives a key's type."),
    row("del", -2, ALTER, Keys(ALL_KEYS, keys::del),
        "key...", "Deletes keys."),
    row("unlink", -2, ALTER | FAST, Keys(ALL_KEYS, keys::del),
        "key...", "Deletes keys."),
    row("rename", 3, ALTER | FETCHES, Keys(TWO_KEYS, keys::rename),
        "key, newkey", "Renames a key."),
    row("renamenx", 3, ALTER | FAST | UNBOUNDED | FETCHES, Keys(TWO_KEYS, keys::renamenx),
        "key, newkey", "Renames a key if the new name is free."),
    row("copy", -3, ALTER | GROWS | COPIES, Keys(TWO_KEYS, keys::copy),
        "source, target, [DB index], [REPLACE]", "Copies a key."),
    row("move", 3, ALTER | FAST | UNBOUNDED | FETCHES, Keys(ONE_KEY, keys::move_to_database),
        "key, index", "Moves a key to another database."),
    row("expire", -3, ALTER | FAST, Keys(ONE_KEY, expire::<EX>),
        "key, seconds, [NX|XX|GT|LT]", "Expires a key in some seconds."),
    row("pexpire", -3, ALTER | FAST, Keys(ONE_KEY, expire::<PX>),
        "key, milliseconds, [NX|XX|GT|LT]", "Expires a key in some milliseconds."),
    row("expireat", -3, ALTER | FAST, Keys(ONE_KEY, expire::<EXAT>),
        "key, unix-seconds, [NX|XX|GT|LT]", "Expires a key at a Unix second."),
    row("pexpireat", -3, ALTER | FAST, Keys(ONE_KEY, expire::<PXAT>),
        "key, unix-milliseconds, [NX|XX|GT|LT]", "Expires a key at a Unix millisecond."),
    row("persist", 2, ALTER | FAST, Keys(ONE_KEY, persist),
        "key", "Removes a key's expiry."),
    row("ttl", 2, INSPECT | FAST, Keys(ONE_KEY, ttl::<EX>),
        "key", "Gives the seconds that a key has left."),
    row("pttl", 2, INSPECT | FAST, Keys(ONE_KEY, ttl::<PX>),
        "key", "Gives the milliseconds that a key has left."),
    row("expiretime", 2, INSPECT | FAST, Keys(ONE_KEY, ttl::<EXAT>),
        "key", "Gives a key's expiry as a Unix second."),
    row("pexpiretime", 2, INSPECT | FAST, Keys(ONE_KEY, ttl::<PXAT>),
        "key", "Gives a key's expiry as a Unix millisecond."),
    row("scan", -2, INSPECT, Keyspace(scan::scan),
        "cursor, [MATCH pattern], [COUNT count], [TYPE type]", "Lists keys, a page at a time.")
        .differs("A key that exists throughout is listed exactly once. A cursor is a number below 2^48, works \
            on any node and never goes stale. A database of at most COUNT keys comes in one page, within \
            the page limits."),
    row("keys", 2, INSPECT | DANGEROUS | SLOW_WALK, Keyspace(scan::keys),
        "pattern", "Lists keys."),
    row("randomkey", 1, INSPECT, Keyspace(keyspace::randomkey),
        "", "Names some key.")
        .differs("The choice is not uniform. After 1,000 expired keys in a row it names the next key, expired \
            or not."),
    row("dbsize", 1, INSPECT | FAST, Keyspace(keyspace::dbsize),
        "", "Counts the keys."),
    row("flushdb", -1, ALTER | DANGEROUS, Keyspace(keyspace::flushdb),
        "[ASYNC|SYNC]", "Empties a database.")
        .differs("SYNC and ASYNC mean the same, also for `FLUSHALL`."),
    row("flushall", -1, ALTER | DANGEROUS, Keyspace(keyspace::flushall),
        "[ASYNC|SYNC]", "Empties every database."),
];
