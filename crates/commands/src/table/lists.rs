//! The commands on lists.

use super::*;
use crate::command::counted_keys;
use crate::data::pops::End::*;
use crate::data::{collections, lists, pops};
use crate::rows::Kind;

pub(super) const FAMILY: Family = Family { title: "Lists", notes: NOTES, commands: COMMANDS };

const NOTES: &str = "Reaching an element by its index takes logarithmic time.";

const KIND: Kind = Kind::LIST;

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("lpush", -3, WRITE | LIST | GROWS | FAST, Keys(ONE_KEY, with!(lists::push, Front, true)),
        "key, element...", "Adds elements on the left."),
    row!("rpush", -3, WRITE | LIST | GROWS | FAST, Keys(ONE_KEY, with!(lists::push, Back, true)),
        "key, element...", "Adds elements on the right."),
    row!("lpushx", -3, WRITE | LIST | GROWS | FAST, Keys(ONE_KEY, with!(lists::push, Front, false)),
        "key, element...", "Adds elements on the left of a list that exists."),
    row!("rpushx", -3, WRITE | LIST | GROWS | FAST, Keys(ONE_KEY, with!(lists::push, Back, false)),
        "key, element...", "Adds elements on the right of a list that exists."),
    row!("lpop", -2, WRITE | LIST | FREES | FAST | MAY_COUNT | FETCHES, Keys(ONE_KEY, with!(pops::pop, Front)),
        "key, [count]", "Takes elements from the left."),
    row!("rpop", -2, WRITE | LIST | FREES | FAST | MAY_COUNT | FETCHES, Keys(ONE_KEY, with!(pops::pop, Back)),
        "key, [count]", "Takes elements from the right."),
    row!("lmpop", -4, WRITE | LIST | FREES | FETCHES_ALL,
        Keys(NO_KEYS.and(counted_keys::<1>), with!(pops::mpop, KIND)),
        "numkeys, key..., LEFT|RIGHT, [COUNT count]", "Takes elements from the first list that has any."),
    row!("lmove", 5, WRITE | LIST | GROWS | BOUNDED | FETCHES, Keys(TWO_KEYS, pops::lmove),
        "source, destination, LEFT|RIGHT, LEFT|RIGHT", "Moves an element between the ends of lists."),
    row!("rpoplpush", 3, WRITE | LIST | GROWS | BOUNDED | FETCHES, Keys(TWO_KEYS, pops::rpoplpush),
        "source, destination", "Moves the last element to the front of a list."),
    row!("blpop", -3, WRITE | LIST | FREES | BOUNDED | BLOCKING | FETCHES_ALL,
        Keys(KeyPositions::fixed(1, -2, 1), with!(pops::bpop, KIND, Front)),
        "key..., seconds", "Waits for an element and takes it from the left."),
    row!("brpop", -3, WRITE | LIST | FREES | BOUNDED | BLOCKING | FETCHES_ALL,
        Keys(KeyPositions::fixed(1, -2, 1), with!(pops::bpop, KIND, Back)),
        "key..., seconds", "Waits for an element and takes it from the right."),
    row!("blmpop", -5, WRITE | LIST | FREES | BLOCKING | FETCHES_ALL,
        Keys(NO_KEYS.and(counted_keys::<2>), with!(pops::bmpop, KIND)),
        "seconds, numkeys, key..., LEFT|RIGHT, [COUNT count]", "Waits for elements and takes them."),
    row!("blmove", 6, WRITE | LIST | GROWS | BOUNDED | BLOCKING | FETCHES, Keys(TWO_KEYS, pops::lmove),
        "source, destination, LEFT|RIGHT, LEFT|RIGHT, seconds", "Waits for an element and moves it."),
    row!("brpoplpush", 4, WRITE | LIST | GROWS | BOUNDED | BLOCKING | FETCHES, Keys(TWO_KEYS, pops::rpoplpush),
        "source, destination, seconds", "Waits for an element and moves it to the front of a list."),
    row!("llen", 2, READ | LIST | FAST | METADATA, Keys(ONE_KEY, with!(collections::len, KIND)),
        "key", "Counts the elements."),
    row!("lrange", 4, READ | LIST, Keys(ONE_KEY, lists::lrange),
        "key, start, stop", "Reads a range of elements."),
    row!("lindex", 3, READ | LIST | BOUNDED, Keys(ONE_KEY, lists::lindex),
        "key, index", "Reads an element."),
    row!("lpos", -3, READ | LIST, Keys(ONE_KEY, lists::lpos),
        "key, element, [RANK rank], [COUNT count], [MAXLEN length]", "Finds the indexes of an element."),
    row!("lset", 4, WRITE | LIST | GROWS | BOUNDED, Keys(ONE_KEY, lists::lset),
        "key, index, element", "Replaces an element."),
    row!("linsert", 5, WRITE | LIST | GROWS, Keys(ONE_KEY, lists::linsert),
        "key, BEFORE|AFTER, pivot, element", "Adds an element next to another."),
    row!("lrem", 4, WRITE | LIST | FREES, Keys(ONE_KEY, lists::lrem),
        "key, count, element", "Removes elements that match."),
    row!("ltrim", 4, WRITE | LIST | FREES, Keys(ONE_KEY, lists::ltrim),
        "key, start, stop", "Keeps only a range of elements."),
];
