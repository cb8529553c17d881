//! The commands on the bits of strings.

use super::*;
use crate::data::bitmaps::{self, bitfield, bitop};

pub(super) const FAMILY: Family = Family {
    title: "Bitmaps",
    notes: "Long stretches of zeros take no space, so a bit at a high offset is cheap.",
    commands: COMMANDS,
};

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("getbit", 3, READ | BITMAP | FAST, Keys(ONE_KEY, bitmaps::getbit),
        "key, offset", "Reads a bit."),
    row!("setbit", 4, WRITE | GROWS | BITMAP | BOUNDED | FETCHES, Keys(ONE_KEY, bitmaps::setbit),
        "key, offset, 0|1", "Writes a bit and gives the old one."),
    row!("bitcount", -2, READ | BITMAP, Keys(ONE_KEY, bitmaps::bitcount),
        "key, [start [end [BYTE|BIT]]]", "Counts the set bits."),
    row!("bitpos", -3, READ | BITMAP, Keys(ONE_KEY, bitmaps::bitpos),
        "key, 0|1, [start [end [BYTE|BIT]]]", "Finds the first clear or set bit."),
    row!("bitop", -4, WRITE | GROWS | BITMAP | GATHERS, Keys(KeyPositions::fixed(2, -1, 1), bitop::bitop),
        "AND|OR|XOR|NOT, destination, key...", "Combines strings bit by bit."),
    row!("bitfield", -2, WRITE | GROWS | BITMAP | BOUNDED | FETCHES, Keys(ONE_KEY, bitfield::bitfield::<true>),
        "key, [GET type offset|SET type offset value|INCRBY type offset amount|OVERFLOW WRAP|SAT|FAIL]...",
        "Reads and changes integers of any width.")
        .differs("With `OVERFLOW SAT`, setting a signed field to a value near -2^63 gives the field's minimum. \
            Redis gives its maximum."),
    row!("bitfield_ro", -2, READ | BITMAP | FAST, Keys(ONE_KEY, bitfield::bitfield::<false>),
        "key, [GET type offset]...", "Reads integers of any width."),
];
