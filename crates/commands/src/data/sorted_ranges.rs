//! The commands on ranges of a sorted set. Every range comes down to ranks.

use std::ops::Range;

use resp::Writer;
use storage::Direction::{self, Backward, Forward};

use super::collections::arguments::{ranks, rounded_double};
use super::collections::reply::{self, Shape};
use crate::collection::{Collection, Edge};
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{self, Args, Options};
use crate::rows::Kind;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum By {
    Rank,
    Score,
    Lex,
}

enum Span<'a> {
    Indexes(i64, i64),
    Edges(Edge<'a>, Edge<'a>),
}

impl<'a> Span<'a> {
    /// `first` is the end where reading starts.
    fn parse(by: By, direction: Direction, first: &'a [u8], last: &'a [u8]) -> Checked<Self> {
        let (low, high) = if direction == Forward { (first, last) } else { (last, first) };
        Ok(match by {
            By::Rank => Self::Indexes(parse::integer(first)?, parse::integer(last)?),
            By::Score => Self::Edges(score_edge(low, true)?, score_edge(high, false)?),
            By::Lex => Self::Edges(member_edge(low, true)?, member_edge(high, false)?),
        })
    }

    fn ranks(self, db: &mut Database, set: &Collection, direction: Direction) -> Outcome<Range<usize>> {
        match self {
            Self::Indexes(first, last) => Ok(part_of(0..set.len(), ranks(first, last, set.len()), direction)),
            Self::Edges(low, high) => set.ranks_between(db, low, high),
        }
    }
}

fn score_edge(argument: &[u8], is_low: bool) -> Checked<Edge<'_>> {
    let (is_open, text) = argument.strip_prefix(b"(").map_or((false, argument), |text| (true, text));
    let score = if text.is_empty() { Some(0.0) } else { rounded_double(text) };
    let score = score.ok_or(Refusal::new("ERR min or max is not a float"))?;
    Ok(if is_low == is_open { Edge::AfterScore(score) } else { Edge::BeforeScore(score) })
}

fn member_edge(argument: &[u8], is_low: bool) -> Checked<Edge<'_>> {
    match (argument, is_low) {
        (b"-", _) => Ok(Edge::Start),
        (b"+", _) => Ok(Edge::End),
        ([b'[', member @ ..], true) | ([b'(', member @ ..], false) => Ok(Edge::BeforeMember(member)),
        ([b'(', member @ ..], true) | ([b'[', member @ ..], false) => Ok(Edge::AfterMember(member)),
        _ => Err(Refusal::new("ERR min or max not valid string range item")),
    }
}

/// The ranks that are reached at `steps` when reading `ranks` in a direction.
fn part_of(ranks: Range<usize>, steps: Range<usize>, direction: Direction) -> Range<usize> {
    let (from, to) = (steps.start.min(ranks.len()), steps.end.min(ranks.len()));
    if direction == Forward { ranks.start + from..ranks.start + to } else { ranks.end - to..ranks.end - from }
}

struct Query<'a> {
    name: &'a [u8],
    span: Span<'a>,
    direction: Direction,
    limit: Range<usize>,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// `args` start with the key. Options may choose what the command's name leaves open.
    fn parse(args: Args<'a>, named: Option<(By, Direction)>, may_give_scores: bool) -> Checked<Self> {
        let (mut by, mut direction) = named.unzip();
        let (mut options, mut with_scores, mut offset, mut count) = (Options(&args[3..]), false, 0, -1);
        while let Some(keyword) = options.keyword() {
            match keyword.bytes() {
                b"withscores" if may_give_scores => with_scores = true,
                b"limit" if options.0.len() >= 2 => {
                    (offset, count) = (parse::integer(options.value()?)?, parse::integer(options.value()?)?);
                }
                b"rev" if direction.is_none() => direction = Some(Backward),
                b"byscore" if by.is_none() => by = Some(By::Score),
                b"bylex" if by.is_none() => by = Some(By::Lex),
                _ => return Err(SYNTAX),
            }
        }
        let (by, direction) = (by.unwrap_or(By::Rank), direction.unwrap_or(Forward));
        ensure(
            by != By::Rank || count == -1,
            Refusal::new(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ),
        )?;
        ensure(
            by != By::Lex || !with_scores,
            Refusal::new("ERR syntax error, WITHSCORES not supported in combination with BYLEX"),
        )?;
        let or_endless = |number| usize::try_from(number).unwrap_or(usize::MAX);
        let offset = if by == By::Rank { 0 } else { or_endless(offset) };
        let limit = offset..offset.saturating_add(or_endless(count));
        Ok(Self {
            name: args[0],
            span: Span::parse(by, direction, args[1], args[2])?,
            direction,
            limit,
            with_scores,
        })
    }

    fn run(self, db: &mut Database) -> Outcome<(Collection, Range<usize>)> {
        let set = Collection::read(db, self.name, Kind::SORTED_SET)?;
        let ranks = self.span.ranks(db, &set, self.direction)?;
        Ok((set, part_of(ranks, self.limit, self.direction)))
    }
}

/// `ZRANGE`, and its older forms, whose names say how they go.
pub(crate) fn zrange(
    named: Option<(By, Direction)>,
    db: &mut Database,
    args: Args,
    out: &mut Writer,
) -> Outcome {
    let query = Query::parse(&args[1..], named, true)?;
    let (direction, shape) = (query.direction, if query.with_scores { Shape::Pairs } else { Shape::Members });
    let (set, ranks) = query.run(db)?;
    reply::range(db, &set, ranks, direction, shape, out)
}

pub(crate) fn zrangestore(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (source, ranks) = Query::parse(&args[2..], None, false)?.run(db)?;
    let (mut elements, mut result) = (source.walk(ranks, Forward), Collection::new(Kind::SORTED_SET));
    while let Some(element) = elements.next(db, &source)? {
        let member = source.member(db, &element)?;
        result.set_score(db, &member, element.score)?;
    }
    out.integer(result.store(db, args[1], "zrangestore")?);
    Ok(())
}

pub(crate) fn count(by: By, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (_, ranks) = Query::parse(&args[1..], Some((by, Forward)), false)?.run(db)?;
    out.integer(ranks.len() as i64);
    Ok(())
}

pub(crate) fn remove(by: By, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let span = Span::parse(by, Forward, args[2], args[3])?;
    let (key, mut set) = Collection::find(db, args[1], Kind::SORTED_SET)?;
    let ranks = span.ranks(db, &set, Forward)?;
    out.integer(ranks.len() as i64);
    if ranks.is_empty() {
        return Ok(());
    }
    set.remove_ranks(db, ranks)?;
    let event = match by {
        By::Rank => "zremrangebyrank",
        By::Score => "zremrangebyscore",
        By::Lex => "zremrangebylex",
    };
    set.commit(db, key, event)
}
