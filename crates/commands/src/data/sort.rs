//! `SORT` and `SORT_RO`. Their patterns reach keys that the request does not name.

use std::ops::Range;

use bytes::Bytes;
use resp::Writer;
use storage::Direction;

use super::collections::arguments::double;
use crate::MAX_KEY_BYTES;
use crate::collection::{Collection, sortable};
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, check_reply_size};
use crate::parse::{self, Args, Keyword, Options};
use crate::ranking::Ranking;
use crate::rows::Kind;

const NOT_A_NUMBER: Refusal = Refusal::new("ERR One or more scores can't be converted into double");

/// What `BY` or `GET` makes of an element.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    Element,
    Nothing,
    /// The element goes between the two parts of the name.
    Lookup {
        before: &'a [u8],
        after: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    fn new(text: &'a [u8]) -> Self {
        let Some(star) = text.iter().position(|&byte| byte == b'*') else { return Self::Nothing };
        let (before, rest) = (&text[..star], &text[star + 1..]);
        match rest.windows(2).position(|pair| pair == b"->").filter(|arrow| arrow + 2 < rest.len()) {
            Some(arrow) => Self::Lookup { before, after: &rest[..arrow], field: Some(&rest[arrow + 2..]) },
            None => Self::Lookup { before, after: rest, field: None },
        }
    }

    /// A key of the wrong type counts as missing.
    fn read(self, db: &mut Database, element: &Bytes) -> Outcome<Option<Bytes>> {
        let Self::Lookup { before, after, field } = self else {
            return Ok(matches!(self, Self::Element).then(|| element.clone()));
        };
        if before.len() + element.len() + after.len() > MAX_KEY_BYTES {
            return Ok(None);
        }
        let name = [before, element, after].concat();
        let key = db.find(&name)?;
        let hashed_bytes = name.len() + field.map_or(0, <[u8]>::len);
        (0..hashed_bytes / crate::string::SLICE_BYTES).try_for_each(|_| db.view.pause())?;
        match (key.entry().map(|entry| entry.kind), field) {
            (Some(Kind::STRING), None) => Ok(Some(key.string_or_empty()?.bytes(db)?.into_owned().into())),
            (Some(Kind::HASH), Some(field)) => {
                let hash = Collection::open(&key, Kind::HASH)?;
                hash.value_of(db, field)
            }
            _ => Ok(None),
        }
    }
}

struct Sorting<'a> {
    by: Pattern<'a>,
    is_alphabetic: bool,
    direction: Direction,
    /// The ranks to give, which may reach past the end.
    limit: Range<usize>,
    gets: Vec<Pattern<'a>>,
    target: Option<&'a [u8]>,
}

impl<'a> Sorting<'a> {
    fn parse(args: Args<'a>, may_store: bool) -> Checked<Self> {
        let mut sorting = Self {
            by: Pattern::Element,
            is_alphabetic: false,
            direction: Direction::Forward,
            limit: 0..usize::MAX,
            gets: Vec::new(),
            target: None,
        };
        let mut options = Options(&args[2..]);
        while let Some(keyword) = options.keyword() {
            match keyword.bytes() {
                b"asc" => sorting.direction = Direction::Forward,
                b"desc" => sorting.direction = Direction::Backward,
                b"alpha" => sorting.is_alphabetic = true,
                b"limit" => {
                    let (offset, count) = (options.value()?, options.value()?);
                    let start = parse::integer(offset)?.max(0) as usize;
                    let count = usize::try_from(parse::integer(count)?).unwrap_or(usize::MAX);
                    sorting.limit = start..start.saturating_add(count);
                }
                b"store" if may_store => sorting.target = Some(options.value()?),
                // Once sorting is off, it stays off.
                b"by" if matches!(sorting.by, Pattern::Nothing) => drop(options.value()?),
                b"by" => sorting.by = Pattern::new(options.value()?),
                b"get" => sorting.gets.push(match options.value()? {
                    b"#" => Pattern::Element,
                    text => Pattern::new(text),
                }),
                _ => return Err(SYNTAX),
            }
        }
        if sorting.gets.is_empty() {
            sorting.gets.push(Pattern::Element);
        }
        Ok(sorting)
    }

    fn elements(&self, db: &mut Database, source: &Collection) -> Outcome<Vec<Bytes>> {
        let len = source.len();
        let ranks = self.limit.start.min(len)..self.limit.end.min(len);
        let is_unsorted = matches!(self.by, Pattern::Nothing);
        let (mut elements, direction, kept) = match (is_unsorted, source.kind(), self.direction) {
            (false, ..) => (source.all(db)?, self.direction, ranks),
            (true, Kind::SET, _) => (source.all(db)?, Direction::Forward, ranks),
            (true, _, direction) => {
                let is_forward = direction == Direction::Forward;
                let walked = if is_forward { ranks.clone() } else { len - ranks.end..len - ranks.start };
                (source.walk(walked, direction), Direction::Forward, 0..ranks.len())
            }
        };
        let mut ranking = Ranking::new(direction, kept.end);
        while !(is_unsorted && ranking.is_full())
            && let Some(element) = elements.next(db, source)?
        {
            let element = Bytes::from(source.member(db, &element)?);
            let weight = self.by.read(db, &element)?;
            let bytes = element.len() + weight.as_ref().map_or(0, Bytes::len);
            // Equal numbers go by their elements.
            let key = match self.is_alphabetic || is_unsorted {
                true => (0, weight),
                false => (sortable(number(weight.as_deref())?), Some(element.clone())),
            };
            ranking.add(db, key, element, bytes)?;
        }
        Ok(ranking.finish(db, |_, element| element)?.split_off(kept.start))
    }
}

/// A missing or empty weight is 0.
fn number(weight: Option<&[u8]>) -> Checked<f64> {
    match weight {
        None | Some([]) => Ok(0.0),
        Some(text) => double(text.trim_ascii_start()).ok_or(NOT_A_NUMBER),
    }
}

pub(crate) fn sort(may_store: bool, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let mut sorting = Sorting::parse(args, may_store)?;
    let key = db.find(args[1])?;
    let kind =
        key.entry().map(|entry| entry.kind).filter(|kind| [Kind::SET, Kind::SORTED_SET].contains(kind));
    let source = Collection::open(&key, kind.unwrap_or(Kind::LIST))?;
    // A set has no order of its own to store, or to show a script.
    if kind == Some(Kind::SET)
        && (sorting.target.is_some() || db.is_in_script)
        && matches!(sorting.by, Pattern::Nothing)
    {
        (sorting.by, sorting.is_alphabetic) = (Pattern::Element, true);
    }
    let elements = sorting.elements(db, &source)?;
    let (start, mut stored) = (out.position(), Collection::new(Kind::LIST));
    if sorting.target.is_none() {
        out.array(elements.len() * sorting.gets.len());
    }
    let lookups = elements.iter().flat_map(|element| sorting.gets.iter().map(move |get| (element, get)));
    for (done, (element, get)) in (1_usize..).zip(lookups) {
        let value = get.read(db, element)?;
        if sorting.target.is_some() {
            stored.insert_at(db, stored.len(), &value.unwrap_or_default())?;
        } else {
            check_reply_size(out.position() - start + value.as_ref().map_or(0, Bytes::len))?;
            out.bulk_or_null(value);
        }
        if done % 512 == 0 {
            db.view.pause()?;
        }
    }
    if let Some(target) = sorting.target {
        out.integer(stored.store(db, target, "sortstore")?);
    }
    Ok(())
}

/// Each option that takes values, with the index of its first.
fn options_with_values<'a>(args: Args<'a>) -> impl Iterator<Item = (Keyword, usize)> + 'a {
    let mut next = 2;
    std::iter::from_fn(move || {
        let (keyword, value_at) = (Keyword::new(args.get(next)?), next + 1);
        next = value_at
            + match keyword.bytes() {
                b"limit" => 2,
                b"by" | b"get" | b"store" => 1,
                _ => 0,
            };
        Some((keyword, value_at))
    })
    .filter(|&(_, value_at)| value_at < args.len())
}

pub(crate) fn target(args: Args) -> Range<usize> {
    let stores = options_with_values(args).filter(|(keyword, _)| keyword.bytes() == b"store");
    stores.last().map_or(0..0, |(_, at)| at..at + 1)
}

pub(crate) fn has_lookups(args: Args) -> bool {
    options_with_values(args)
        .any(|(keyword, at)| matches!(keyword.bytes(), b"by" | b"get") && args[at].contains(&b'*'))
}
