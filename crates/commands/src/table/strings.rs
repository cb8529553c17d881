//! The commands on strings.

use super::*;
use crate::data::expiry::{EX, PX};
use crate::data::{counters, lcs, set, strings};

pub(super) const FAMILY: Family = Family { title: "Strings", notes: "", commands: COMMANDS };

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("get", 2, READ | STRING | FAST, Keys(ONE_KEY, strings::get),
        "key", "Reads a string."),
    row!("mget", -2, READ | STRING | FAST | PER_KEY, Keys(ALL_KEYS, strings::mget),
        "key...", "Reads several strings."),
    row!("strlen", 2, READ | STRING | FAST | METADATA, Keys(ONE_KEY, strings::strlen),
        "key", "Gives a string's length."),
    row!("getrange", 4, READ | STRING, Keys(ONE_KEY, strings::getrange),
        "key, start, end", "Reads part of a string."),
    row!("substr", 4, READ | STRING, Keys(ONE_KEY, strings::getrange),
        "key, start, end", "Reads part of a string."),
    row!("lcs", -3, READ | STRING, Keys(TWO_KEYS, lcs::lcs),
        "key, key, [LEN], [IDX], [MINMATCHLEN length], [WITHMATCHLEN]",
        "Finds a longest common subsequence."),
    row!("set", -3, WRITE | GROWS | STRING | BOUNDED | MAY_FETCH, Keys(ONE_KEY, set::set),
        "key, value, [NX|XX|IFEQ old], [GET], [EX s|PX ms|EXAT unix-s|PXAT unix-ms|KEEPTTL]",
        "Writes a string."),
    row!("setnx", 3, WRITE | GROWS | STRING | BOUNDED | FAST, Keys(ONE_KEY, set::setnx),
        "key, value", "Writes a string if the key is free."),
    row!("setex", 4, WRITE | GROWS | STRING | BOUNDED, Keys(ONE_KEY, set::setex::<EX>),
        "key, seconds, value", "Writes a string that lasts some seconds."),
    row!("psetex", 4, WRITE | GROWS | STRING | BOUNDED, Keys(ONE_KEY, set::setex::<PX>),
        "key, milliseconds, value", "Writes a string that lasts some milliseconds."),
    row!("getset", 3, WRITE | GROWS | STRING | BOUNDED | FAST | FETCHES, Keys(ONE_KEY, set::getset),
        "key, value", "Writes a string and gives the old one."),
    row!("mset", -3, WRITE | GROWS | STRING | BOUNDED | PER_KEY, Keys(PAIRS, set::mset),
        "key value...", "Writes several strings."),
    row!("msetnx", -3, WRITE | GROWS | STRING | BOUNDED, Keys(PAIRS, set::msetnx),
        "key value...", "Writes several strings if all keys are free."),
    row!("append", 3, WRITE | GROWS | STRING | BOUNDED | FAST, Keys(ONE_KEY, strings::append),
        "key, value", "Extends a string."),
    row!("setrange", 4, WRITE | GROWS | STRING | BOUNDED, Keys(ONE_KEY, strings::setrange),
        "key, offset, value", "Overwrites part of a string."),
    row!("getex", -2, WRITE | STRING | FAST | FETCHES, Keys(ONE_KEY, set::getex),
        "key, [EX s|PX ms|EXAT unix-s|PXAT unix-ms|PERSIST]", "Reads a string and sets its expiry."),
    row!("getdel", 2, WRITE | FREES | STRING | FAST | FETCHES, Keys(ONE_KEY, strings::getdel),
        "key", "Reads and deletes a string."),
    row!("delifeq", 3, WRITE | FREES | STRING | FAST | FETCHES, Keys(ONE_KEY, strings::delifeq),
        "key, value", "Deletes a string if it matches."),
    row!("incr", 2, WRITE | GROWS | STRING | BOUNDED | FAST | FETCHES, Keys(ONE_KEY, counters::incr),
        "key", "Adds one."),
    row!("decr", 2, WRITE | GROWS | STRING | BOUNDED | FAST | FETCHES, Keys(ONE_KEY, counters::decr),
        "key", "Subtracts one."),
    row!("incrby", 3, WRITE | GROWS | STRING | BOUNDED | FAST | FETCHES, Keys(ONE_KEY, counters::incrby),
        "key, amount", "Adds an integer."),
    row!("decrby", 3, WRITE | GROWS | STRING | BOUNDED | FAST | FETCHES, Keys(ONE_KEY, counters::decrby),
        "key, amount", "Subtracts an integer."),
    row!("incrbyfloat", 3, WRITE | GROWS | STRING | BOUNDED | FAST | FETCHES,
        Keys(ONE_KEY, counters::incrbyfloat),
        "key, amount", "Adds a decimal number.")
        .differs("It computes in 80-bit floats on every CPU, as Redis does on x86."),
];
