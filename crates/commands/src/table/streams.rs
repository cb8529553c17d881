//! The commands on streams.

use super::*;
use crate::data::streams::{add, claim, entries, info, manage, pending, read};
use crate::local::introspection;

pub(super) const FAMILY: Family = Family {
    title: "Streams",
    notes: "Trimming with `~` removes whole blocks of 100 entries, whatever their size. `XREAD`, `XREADGROUP`, \
        `XCLAIM` and `XAUTOCLAIM` stop once their reply has 64 MiB, and leave the rest for the next call. Unlike \
        in Redis, a change to a group counts as a change to the key for `WATCH` and `CLIENT TRACKING`.",
    commands: COMMANDS,
};

const AFTER_SUBCOMMAND: KeyPositions = KeyPositions::fixed(2, 2, 1);

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("xadd", -5, WRITE | STREAM | GROWS | FAST, Keys(ONE_KEY, add::xadd),
        "key, [NOMKSTREAM], [MAXLEN|MINID [=|~] threshold [LIMIT count]], *|id, field value...",
        "Appends an entry."),
    row!("xtrim", -4, WRITE | STREAM | FREES | BOUNDED, Keys(ONE_KEY, add::xtrim),
        "key, MAXLEN|MINID [=|~] threshold, [LIMIT count]", "Removes the oldest entries."),
    row!("xdel", -3, WRITE | STREAM | FREES | FAST, Keys(ONE_KEY, entries::xdel),
        "key, id...", "Deletes entries."),
    row!("xlen", 2, READ | STREAM | FAST | METADATA, Keys(ONE_KEY, entries::xlen),
        "key", "Counts the entries."),
    row!("xrange", -4, READ | STREAM, Keys(ONE_KEY, entries::xrange),
        "key, start, end, [COUNT count]", "Reads a range of entries."),
    row!("xrevrange", -4, READ | STREAM, Keys(ONE_KEY, entries::xrevrange),
        "key, end, start, [COUNT count]", "Reads a range of entries, newest first."),
    row!("xread", -4, READ | STREAM | BLOCKING, Keys(NO_KEYS.and(read::keys), read::xread::<false>),
        "[COUNT count], [BLOCK ms], STREAMS, key..., id...", "Reads the entries after an id, or waits for some."),
    row!("xreadgroup", -7, WRITE | STREAM | BLOCKING | FETCHES_ALL,
        Keys(NO_KEYS.and(read::keys), read::xread::<true>),
        "GROUP group consumer, [COUNT count], [BLOCK ms], [NOACK], STREAMS, key..., id...",
        "Gives a consumer new entries, or its pending ones again.")
        .differs("With `BLOCK`, a call that finds nothing refreshes the consumer's seen-time at most once a \
            second, also while it waits."),
    row!("xack", -4, WRITE | STREAM | FREES | FAST, Keys(ONE_KEY, pending::xack),
        "key, group, id...", "Acknowledges pending entries."),
    row!("xpending", -3, READ | STREAM, Keys(ONE_KEY, pending::xpending),
        "key, group, [[IDLE ms] start end count [consumer]]", "Lists a group's pending entries."),
    row!("xclaim", -6, WRITE | STREAM | FAST | UNBOUNDED | FETCHES, Keys(ONE_KEY, claim::xclaim),
        "key, group, consumer, min-idle-ms, id..., [IDLE ms], [TIME unix-ms], [RETRYCOUNT count], [FORCE], \
            [JUSTID], [LASTID id]",
        "Takes over pending entries."),
    row!("xautoclaim", -6, WRITE | STREAM | FAST | UNBOUNDED | FETCHES, Keys(ONE_KEY, claim::xautoclaim),
        "key, group, consumer, min-idle-ms, start, [COUNT count], [JUSTID]",
        "Takes over the next idle pending entries."),
    row!("xsetid", -3, WRITE | STREAM | GROWS | FAST, Keys(ONE_KEY, entries::xsetid),
        "key, id, [ENTRIESADDED count], [MAXDELETEDID id]", "Sets a stream's last id."),
    row!("xgroup", -2, [], Container(XGROUP, None),
        "", "Manages consumer groups."),
    row!("xinfo", -2, [], Container(XINFO, None),
        "", "Describes streams."),
];

#[rustfmt::skip]
const XGROUP: &[Command] = &[
    row!("xgroup|create", -5, WRITE | STREAM | GROWS | BOUNDED, Keys(AFTER_SUBCOMMAND, manage::create),
        "key, group, id|$, [MKSTREAM], [ENTRIESREAD count]", "Creates a group."),
    row!("xgroup|setid", -5, WRITE | STREAM | BOUNDED, Keys(AFTER_SUBCOMMAND, manage::setid),
        "key, group, id|$, [ENTRIESREAD count]", "Sets how far a group has read."),
    row!("xgroup|destroy", 4, WRITE | STREAM | FREES, Keys(AFTER_SUBCOMMAND, manage::destroy),
        "key, group", "Deletes a group."),
    row!("xgroup|createconsumer", 5, WRITE | STREAM | GROWS | BOUNDED,
        Keys(AFTER_SUBCOMMAND, manage::create_consumer),
        "key, group, consumer", "Creates a consumer."),
    row!("xgroup|delconsumer", 5, WRITE | STREAM | FREES, Keys(AFTER_SUBCOMMAND, manage::delete_consumer),
        "key, group, consumer", "Deletes a consumer and forgets its pending entries."),
    row!("xgroup|help", 2, STREAM, Connection(introspection::help),
        "", "Lists these subcommands."),
];

#[rustfmt::skip]
const XINFO: &[Command] = &[
    row!("xinfo|stream", -3, READ | STREAM, Keys(AFTER_SUBCOMMAND, info::stream),
        "key, [FULL [COUNT count]]", "Describes a stream.")
        .differs("There is no radix tree. `radix-tree-keys` counts blocks of 100 entries, and `radix-tree-nodes` \
            is one more."),
    row!("xinfo|groups", 3, READ | STREAM, Keys(AFTER_SUBCOMMAND, info::groups),
        "key", "Describes a stream's groups."),
    row!("xinfo|consumers", 4, READ | STREAM, Keys(AFTER_SUBCOMMAND, info::consumers),
        "key, group", "Describes a group's consumers."),
    row!("xinfo|help", 2, STREAM, Connection(introspection::help),
        "", "Lists these subcommands."),
];
