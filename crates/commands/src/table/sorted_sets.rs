//! The commands on sorted sets.

use super::*;
use crate::command::counted_keys;
use crate::data::algebra::Operation::*;
use crate::data::collections::reply;
use crate::data::pops::End::*;
use crate::data::sorted_ranges::By;
use crate::data::{algebra, collections, pops, sorted_ranges, sorted_sets};
use crate::rows::Kind;
use storage::Direction::{Backward, Forward};

pub(super) const FAMILY: Family = Family { title: "Sorted sets", notes: NOTES, commands: COMMANDS };

const NOTES: &str = "A score of -0 is stored as 0. A score is written with the fewest digits that read back \
    as it, where Redis now and then writes more. A range by member is exact if the members rise with their \
    scores, as they do when all scores are equal.";

const KIND: Kind = Kind::SORTED_SET;

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("zadd", -4, WRITE | SORTED_SET | GROWS | FAST, Keys(ONE_KEY, with!(sorted_sets::zadd, false)),
        "key, [NX|XX], [GT|LT], [CH], [INCR], score member...", "Adds members or changes their scores."),
    row!("zincrby", 4, WRITE | SORTED_SET | GROWS | FAST | FETCHES,
        Keys(ONE_KEY, with!(sorted_sets::zadd, true)),
        "key, amount, member", "Adds to a score."),
    row!("zrem", -3, WRITE | SORTED_SET | FREES | FAST, Keys(ONE_KEY, with!(collections::remove, KIND, "zrem")),
        "key, member...", "Removes members."),
    row!("zcard", 2, READ | SORTED_SET | FAST | METADATA, Keys(ONE_KEY, with!(collections::len, KIND)),
        "key", "Counts the members."),
    row!("zscore", 3, READ | SORTED_SET | FAST, Keys(ONE_KEY, sorted_sets::zscore),
        "key, member", "Reads a score."),
    row!("zmscore", -3, READ | SORTED_SET | FAST, Keys(ONE_KEY, with!(reply::lookups, KIND)),
        "key, member...", "Reads several scores."),
    row!("zrank", -3, READ | SORTED_SET | FAST, Keys(ONE_KEY, with!(sorted_sets::zrank, false)),
        "key, member, [WITHSCORE]", "Gives a member's rank from the lowest."),
    row!("zrevrank", -3, READ | SORTED_SET | FAST, Keys(ONE_KEY, with!(sorted_sets::zrank, true)),
        "key, member, [WITHSCORE]", "Gives a member's rank from the highest."),
    row!("zcount", 4, READ | SORTED_SET | FAST, Keys(ONE_KEY, with!(sorted_ranges::count, By::Score)),
        "key, min, max", "Counts the members in a range of scores."),
    row!("zlexcount", 4, READ | SORTED_SET | FAST, Keys(ONE_KEY, with!(sorted_ranges::count, By::Lex)),
        "key, min, max", "Counts the members between two strings."),
    row!("zrange", -4, READ | SORTED_SET, Keys(ONE_KEY, with!(sorted_ranges::zrange, None)),
        "key, start, stop, [BYSCORE|BYLEX], [REV], [LIMIT offset count], [WITHSCORES]",
        "Reads a range of members."),
    row!("zrevrange", -4, READ | SORTED_SET,
        Keys(ONE_KEY, with!(sorted_ranges::zrange, Some((By::Rank, Backward)))),
        "key, start, stop, [WITHSCORES]", "Reads a range of ranks from the highest."),
    row!("zrangebyscore", -4, READ | SORTED_SET,
        Keys(ONE_KEY, with!(sorted_ranges::zrange, Some((By::Score, Forward)))),
        "key, min, max, [WITHSCORES], [LIMIT offset count]", "Reads a range of scores."),
    row!("zrevrangebyscore", -4, READ | SORTED_SET,
        Keys(ONE_KEY, with!(sorted_ranges::zrange, Some((By::Score, Backward)))),
        "key, max, min, [WITHSCORES], [LIMIT offset count]", "Reads a range of scores from the highest."),
    row!("zrangebylex", -4, READ | SORTED_SET,
        Keys(ONE_KEY, with!(sorted_ranges::zrange, Some((By::Lex, Forward)))),
        "key, min, max, [LIMIT offset count]", "Reads the members between two strings."),
    row!("zrevrangebylex", -4, READ | SORTED_SET,
        Keys(ONE_KEY, with!(sorted_ranges::zrange, Some((By::Lex, Backward)))),
        "key, max, min, [LIMIT offset count]", "Reads the members between two strings, backwards."),
    row!("zrangestore", -5, WRITE | SORTED_SET | GROWS | GATHERS, Keys(TWO_KEYS, sorted_ranges::zrangestore),
        "destination, source, start, stop, [BYSCORE|BYLEX], [REV], [LIMIT offset count]",
        "Stores a range of members."),
    row!("zremrangebyrank", 4, WRITE | SORTED_SET | FREES,
        Keys(ONE_KEY, with!(sorted_ranges::remove, By::Rank)),
        "key, start, stop", "Removes a range of ranks."),
    row!("zremrangebyscore", 4, WRITE | SORTED_SET | FREES,
        Keys(ONE_KEY, with!(sorted_ranges::remove, By::Score)),
        "key, min, max", "Removes a range of scores."),
    row!("zremrangebylex", 4, WRITE | SORTED_SET | FREES, Keys(ONE_KEY, with!(sorted_ranges::remove, By::Lex)),
        "key, min, max", "Removes the members between two strings."),
    row!("zpopmin", -2, WRITE | SORTED_SET | FREES | FAST | MAY_COUNT | FETCHES,
        Keys(ONE_KEY, with!(pops::zpop, Front)),
        "key, [count]", "Takes the lowest members."),
    row!("zpopmax", -2, WRITE | SORTED_SET | FREES | FAST | MAY_COUNT | FETCHES,
        Keys(ONE_KEY, with!(pops::zpop, Back)),
        "key, [count]", "Takes the highest members."),
    row!("zmpop", -4, WRITE | SORTED_SET | FREES | FETCHES_ALL,
        Keys(NO_KEYS.and(counted_keys::<1>), with!(pops::mpop, KIND)),
        "numkeys, key..., MIN|MAX, [COUNT count]", "Takes members from the first sorted set that has any."),
    row!("bzpopmin", -3, WRITE | SORTED_SET | FREES | FAST | BLOCKING | FETCHES_ALL,
        Keys(KeyPositions::fixed(1, -2, 1), with!(pops::bpop, KIND, Front)),
        "key..., seconds", "Waits for a member and takes the lowest."),
    row!("bzpopmax", -3, WRITE | SORTED_SET | FREES | FAST | BLOCKING | FETCHES_ALL,
        Keys(KeyPositions::fixed(1, -2, 1), with!(pops::bpop, KIND, Back)),
        "key..., seconds", "Waits for a member and takes the highest."),
    row!("bzmpop", -5, WRITE | SORTED_SET | FREES | BLOCKING | FETCHES_ALL,
        Keys(NO_KEYS.and(counted_keys::<2>), with!(pops::bmpop, KIND)),
        "seconds, numkeys, key..., MIN|MAX, [COUNT count]", "Waits for members and takes them."),
    row!("zrandmember", -2, READ | SORTED_SET | BOUNDED | MAY_COUNT,
        Keys(ONE_KEY, with!(collections::random, KIND)),
        "key, [count], [WITHSCORES]", "Picks members at random."),
    row!("zscan", -3, READ | SORTED_SET, Keys(ONE_KEY, with!(collections::scan, KIND)),
        "key, cursor, [MATCH pattern], [COUNT count]", "Reads a page of members."),
    row!("zunion", -3, READ | SORTED_SET,
        Keys(NO_KEYS.and(counted_keys::<1>), with!(algebra::of_sorted_sets, Union)),
        "numkeys, key..., [WEIGHTS weight...], [AGGREGATE SUM|MIN|MAX], [WITHSCORES]",
        "Lists the members of any of the sets."),
    row!("zinter", -3, READ | SORTED_SET,
        Keys(NO_KEYS.and(counted_keys::<1>), with!(algebra::of_sorted_sets, Intersection)),
        "numkeys, key..., [WEIGHTS weight...], [AGGREGATE SUM|MIN|MAX], [WITHSCORES]",
        "Lists the members that the sets share."),
    row!("zdiff", -3, READ | SORTED_SET,
        Keys(NO_KEYS.and(counted_keys::<1>), with!(algebra::of_sorted_sets, Difference)),
        "numkeys, key..., [WITHSCORES]", "Lists the members that only the first set has."),
    row!("zintercard", -3, READ | SORTED_SET, Keys(NO_KEYS.and(counted_keys::<1>), algebra::zintercard),
        "numkeys, key..., [LIMIT limit]", "Counts the members that the sets share."),
    row!("zunionstore", -4, WRITE | SORTED_SET | GROWS | GATHERS,
        Keys(ONE_KEY.and(counted_keys::<2>), with!(algebra::store_sorted_sets, Union, "zunionstore")),
        "destination, numkeys, key..., [WEIGHTS weight...], [AGGREGATE SUM|MIN|MAX]", "Stores a union."),
    row!("zinterstore", -4, WRITE | SORTED_SET | GROWS | GATHERS,
        Keys(ONE_KEY.and(counted_keys::<2>), with!(algebra::store_sorted_sets, Intersection, "zinterstore")),
        "destination, numkeys, key..., [WEIGHTS weight...], [AGGREGATE SUM|MIN|MAX]",
        "Stores an intersection."),
    row!("zdiffstore", -4, WRITE | SORTED_SET | GROWS | GATHERS,
        Keys(ONE_KEY.and(counted_keys::<2>), with!(algebra::store_sorted_sets, Difference, "zdiffstore")),
        "destination, numkeys, key...", "Stores a difference."),
];
