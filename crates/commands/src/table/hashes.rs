//! The commands on hashes.

use super::*;
use crate::data::collections::reply::{self, Shape};
use crate::data::{collections, hashes};
use crate::rows::Kind;

pub(super) const FAMILY: Family = Family { title: "Hashes", notes: NOTES, commands: COMMANDS };

const NOTES: &str = "A hash that has never had more than 128 fields gives them in the order of their \
    arrival, whatever their size.";

const KIND: Kind = Kind::HASH;

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("hset", -4, WRITE | HASH | GROWS | FAST, Keys(ONE_KEY, hashes::hset),
        "key, field value...", "Writes fields."),
    row!("hmset", -4, WRITE | HASH | GROWS | FAST, Keys(ONE_KEY, hashes::hmset),
        "key, field value...", "Writes fields."),
    row!("hsetnx", 4, WRITE | HASH | GROWS | FAST, Keys(ONE_KEY, hashes::hsetnx),
        "key, field, value", "Writes a field if it is missing."),
    row!("hget", 3, READ | HASH | FAST, Keys(ONE_KEY, hashes::hget),
        "key, field", "Reads a field."),
    row!("hmget", -3, READ | HASH | FAST, Keys(ONE_KEY, with!(reply::lookups, KIND)),
        "key, field...", "Reads several fields."),
    row!("hgetall", 2, READ | HASH, Keys(ONE_KEY, with!(collections::all, KIND, Shape::Map)),
        "key", "Reads all fields and their values."),
    row!("hkeys", 2, READ | HASH, Keys(ONE_KEY, with!(collections::all, KIND, Shape::Members)),
        "key", "Lists the fields."),
    row!("hvals", 2, READ | HASH, Keys(ONE_KEY, with!(collections::all, KIND, Shape::Values)),
        "key", "Lists the values."),
    row!("hlen", 2, READ | HASH | FAST | METADATA, Keys(ONE_KEY, with!(collections::len, KIND)),
        "key", "Counts the fields."),
    row!("hexists", 3, READ | HASH | FAST | METADATA, Keys(ONE_KEY, with!(collections::contains, KIND)),
        "key, field", "Says whether a field exists."),
    row!("hstrlen", 3, READ | HASH | FAST | METADATA, Keys(ONE_KEY, hashes::hstrlen),
        "key, field", "Gives a value's length."),
    row!("hdel", -3, WRITE | HASH | FREES | FAST, Keys(ONE_KEY, with!(collections::remove, KIND, "hdel")),
        "key, field...", "Deletes fields."),
    row!("hincrby", 4, WRITE | HASH | GROWS | FAST | FETCHES, Keys(ONE_KEY, hashes::hincrby),
        "key, field, amount", "Adds an integer to a field."),
    row!("hincrbyfloat", 4, WRITE | HASH | GROWS | FAST | FETCHES, Keys(ONE_KEY, hashes::hincrbyfloat),
        "key, field, amount", "Adds a decimal number to a field."),
    row!("hrandfield", -2, READ | HASH | BOUNDED | MAY_COUNT, Keys(ONE_KEY, with!(collections::random, KIND)),
        "key, [count], [WITHVALUES]", "Picks fields at random."),
    row!("hscan", -3, READ | HASH, Keys(ONE_KEY, with!(collections::scan, KIND)),
        "key, cursor, [MATCH pattern], [COUNT count]", "Reads a page of fields."),
];
