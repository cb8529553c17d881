//! The commands on HyperLogLogs.

use super::*;
use crate::data::hyperloglog;

pub(super) const FAMILY: Family = Family {
    title: "HyperLogLogs",
    notes: "They are strings in Redis's format, and give the same counts.",
    commands: COMMANDS,
};

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("pfadd", -2, WRITE | GROWS | HYPERLOGLOG | FAST, Keys(ONE_KEY, hyperloglog::pfadd),
        "key, [element]...", "Adds elements."),
    row!("pfcount", -2, READ | HYPERLOGLOG, Keys(ALL_KEYS, hyperloglog::pfcount),
        "key...", "Estimates the number of distinct elements.")
        .differs("It only reads, where Redis caches the count in bytes 8 to 15 of the string."),
    row!("pfmerge", -2, WRITE | GROWS | HYPERLOGLOG | FETCHES | GATHERS, Keys(ALL_KEYS, hyperloglog::pfmerge),
        "destination, [key]...", "Adds the elements of other HyperLogLogs."),
];
