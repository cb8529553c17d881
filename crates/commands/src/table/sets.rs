//! The commands on sets.

use super::*;
use crate::command::counted_keys;
use crate::data::algebra::Operation::*;
use crate::data::collections::reply::Shape;
use crate::data::{algebra, collections, sets};
use crate::rows::Kind;

pub(super) const FAMILY: Family = Family { title: "Sets", notes: NOTES, commands: COMMANDS };

const NOTES: &str = "A set of up to 512 integers gives them in rising order, even if it once held other \
    members. Any other set that has never had more than 128 members gives them in the order of their arrival.";

const KIND: Kind = Kind::SET;

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("sadd", -3, WRITE | SET | GROWS | FAST, Keys(ONE_KEY, sets::sadd),
        "key, member...", "Adds members."),
    row!("srem", -3, WRITE | SET | FREES | FAST, Keys(ONE_KEY, with!(collections::remove, KIND, "srem")),
        "key, member...", "Removes members."),
    row!("smembers", 2, READ | SET, Keys(ONE_KEY, with!(collections::all, KIND, Shape::Set)),
        "key", "Lists the members."),
    row!("sismember", 3, READ | SET | FAST | METADATA, Keys(ONE_KEY, with!(collections::contains, KIND)),
        "key, member", "Says whether something is a member."),
    row!("smismember", -3, READ | SET | FAST, Keys(ONE_KEY, sets::smismember),
        "key, member...", "Says of each whether it is a member."),
    row!("scard", 2, READ | SET | FAST | METADATA, Keys(ONE_KEY, with!(collections::len, KIND)),
        "key", "Counts the members."),
    row!("smove", 4, WRITE | SET | FAST | FETCHES, Keys(TWO_KEYS, sets::smove),
        "source, destination, member", "Moves a member to another set."),
    row!("spop", -2, WRITE | SET | FREES | FAST | MAY_COUNT | FETCHES, Keys(ONE_KEY, sets::spop),
        "key, [count]", "Takes members at random."),
    row!("srandmember", -2, READ | SET | BOUNDED | MAY_COUNT, Keys(ONE_KEY, with!(collections::random, KIND)),
        "key, [count]", "Picks members at random."),
    row!("sscan", -3, READ | SET, Keys(ONE_KEY, with!(collections::scan, KIND)),
        "key, cursor, [MATCH pattern], [COUNT count]", "Reads a page of members."),
    row!("sunion", -2, READ | SET, Keys(ALL_KEYS, with!(algebra::of_sets, Union)),
        "key...", "Lists the members of any of the sets."),
    row!("sinter", -2, READ | SET, Keys(ALL_KEYS, with!(algebra::of_sets, Intersection)),
        "key...", "Lists the members that the sets share."),
    row!("sdiff", -2, READ | SET, Keys(ALL_KEYS, with!(algebra::of_sets, Difference)),
        "key...", "Lists the members that only the first set has."),
    row!("sintercard", -3, READ | SET, Keys(NO_KEYS.and(counted_keys::<1>), algebra::sintercard),
        "numkeys, key..., [LIMIT limit]", "Counts the members that the sets share."),
    row!("sunionstore", -3, WRITE | SET | GROWS | GATHERS,
        Keys(ALL_KEYS, with!(algebra::store_sets, Union, "sunionstore")),
        "destination, key...", "Stores a union."),
    row!("sinterstore", -3, WRITE | SET | GROWS | GATHERS,
        Keys(ALL_KEYS, with!(algebra::store_sets, Intersection, "sinterstore")),
        "destination, key...", "Stores an intersection."),
    row!("sdiffstore", -3, WRITE | SET | GROWS | GATHERS,
        Keys(ALL_KEYS, with!(algebra::store_sets, Difference, "sdiffstore")),
        "destination, key...", "Stores a difference."),
];
