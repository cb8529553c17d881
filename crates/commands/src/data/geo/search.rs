//! `GEOSEARCH`, `GEOSEARCHSTORE` and the older `GEORADIUS` commands.

use std::ops::Range;

use bytes::Bytes;
use resp::Writer;
use storage::Direction;

use super::earth::{Area, Place, Shape, score_bits};
use super::{parse_place, parse_unit, place_of, write_distance, write_place};
use crate::collection::{Collection, Edge, sortable};
use crate::data::collections::arguments::double;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, check_reply_size, ensure, excerpt};
use crate::parse::{self, Args, Keyword, Options};
use crate::ranking::Ranking;
use crate::rows::Kind;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Radius,
    RadiusByMember,
    Search,
}

#[derive(Default)]
struct Query<'a> {
    centre: Option<Place>,
    /// The keyword that gave the centre, which excludes the other.
    is_from_member: Option<bool>,
    shape: Option<Shape>,
    unit_m: f64,
    order: Option<Direction>,
    count: Option<usize>,
    takes_any: bool,
    with_distance: bool,
    with_hash: bool,
    with_place: bool,
    target: Option<&'a [u8]>,
    stores_distance: bool,
}

struct Find {
    member: Bytes,
    score: f64,
    /// In the request's unit.
    distance: f64,
}

impl<'a> Query<'a> {
    /// Gives the options that follow the fixed arguments.
    fn parse_start(
        &mut self,
        db: &mut Database,
        set: &Collection,
        form: Form,
        rest: Args<'a>,
    ) -> Outcome<Args<'a>> {
        match form {
            Form::Radius => {
                self.centre = Some(parse_place(rest[0], rest[1])?);
                self.parse_circle(rest[2], rest[3])?;
                Ok(&rest[4..])
            }
            Form::RadiusByMember => {
                if !set.is_empty() {
                    self.centre_on(db, set, rest[0])?;
                    self.parse_circle(rest[1], rest[2])?;
                }
                Ok(&rest[3..])
            }
            Form::Search => Ok(rest),
        }
    }

    fn parse_options(
        &mut self,
        db: &mut Database,
        set: &Collection,
        is_search: bool,
        may_store: bool,
        mut options: Options<'a>,
    ) -> Outcome {
        while let Some(keyword) = options.keyword() {
            match keyword.bytes() {
                b"withdist" => self.with_distance = true,
                b"withhash" => self.with_hash = true,
                b"withcoord" => self.with_place = true,
                b"any" => self.takes_any = true,
                b"asc" => self.order = Some(Direction::Forward),
                b"desc" => self.order = Some(Direction::Backward),
                b"count" => {
                    let count = parse::integer(options.value()?)?;
                    ensure(count > 0, Refusal::new("ERR COUNT must be > 0"))?;
                    self.count = Some(count as usize);
                }
                b"storedist" if may_store && is_search => self.stores_distance = true,
                word @ (b"store" | b"storedist") if may_store && !is_search => {
                    (self.target, self.stores_distance) = (Some(options.value()?), word == b"storedist");
                }
                b"frommember" if is_search && self.is_from_member != Some(false) => {
                    self.centre_on(db, set, options.value()?)?;
                    self.is_from_member = Some(true);
                }
                b"fromlonlat" if is_search && self.is_from_member != Some(true) => {
                    self.centre = Some(parse_place(options.value()?, options.value()?)?);
                    self.is_from_member = Some(false);
                }
                b"byradius" if is_search && !matches!(self.shape, Some(Shape::Box { .. })) => {
                    self.parse_circle(options.value()?, options.value()?)?;
                }
                b"bybox" if is_search && !matches!(self.shape, Some(Shape::Circle { .. })) => {
                    self.parse_box(options.value()?, options.value()?, options.value()?)?;
                }
                _ => return Err(SYNTAX.into()),
            }
        }
        Ok(())
    }

    fn centre_on(&mut self, db: &mut Database, set: &Collection, member: &[u8]) -> Outcome {
        self.centre = place_of(db, set, member)?;
        let missing = Refusal::new("ERR could not decode requested zset member");
        Ok(ensure(self.centre.is_some() || set.is_empty(), missing)?)
    }

    fn parse_circle(&mut self, radius: &[u8], unit: &[u8]) -> Checked {
        let radius = double(radius).ok_or(Refusal::new("ERR need numeric radius"))?;
        ensure(radius >= 0.0, Refusal::new("ERR radius cannot be negative"))?;
        self.unit_m = parse_unit(unit)?;
        self.shape = Some(Shape::Circle { radius_m: radius * self.unit_m });
        Ok(())
    }

    fn parse_box(&mut self, width: &[u8], height: &[u8], unit: &[u8]) -> Checked {
        let width = double(width).ok_or(Refusal::new("ERR need numeric width"))?;
        let height = double(height).ok_or(Refusal::new("ERR need numeric height"))?;
        ensure(width >= 0.0 && height >= 0.0, Refusal::new("ERR height or width cannot be negative"))?;
        self.unit_m = parse_unit(unit)?;
        self.shape = Some(Shape::Box { width_m: width * self.unit_m, height_m: height * self.unit_m });
        Ok(())
    }

    fn check(&self, is_search: bool, command: &[u8]) -> Checked {
        if self.target.is_some() && self.details() > 0 {
            let storing = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            return Err(format!(
                "ERR {storing} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )
            .into());
        }
        let lacks = |choice| {
            Err(format!("ERR exactly one of {choice} can be specified for {}", excerpt(command)).into())
        };
        if is_search && self.is_from_member.is_none() {
            return lacks("FROMMEMBER or FROMLONLAT");
        }
        if is_search && self.shape.is_none() {
            return lacks("BYRADIUS and BYBOX");
        }
        ensure(
            !self.takes_any || self.count.is_some(),
            Refusal::new("ERR the ANY argument requires COUNT argument"),
        )
    }

    fn details(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_hash) + usize::from(self.with_place)
    }

    fn finds(&self, db: &mut Database, set: &Collection) -> Outcome<Vec<Find>> {
        let Some((centre, shape)) = self.centre.zip(self.shape) else { return Ok(Vec::new()) };
        let area = Area { centre, shape };
        let is_sorted = self.order.is_some() || (self.count.is_some() && !self.takes_any);
        let mut ranking =
            Ranking::new(self.order.unwrap_or(Direction::Forward), self.count.unwrap_or(usize::MAX));
        for scores in area.score_ranges() {
            let ranks =
                set.ranks_between(db, Edge::BeforeScore(scores.start), Edge::BeforeScore(scores.end))?;
            let mut elements = set.walk(ranks, Direction::Forward);
            while !(self.takes_any && ranking.is_full())
                && let Some(element) = elements.next(db, set)?
            {
                let Some(distance_m) = area.distance_m(Place::of_score(element.score)) else { continue };
                let member = Bytes::from(set.member(db, &element)?);
                let (key, bytes) = (is_sorted.then(|| sortable(distance_m)), member.len());
                ranking.add(
                    db,
                    key,
                    Find { member, score: element.score, distance: distance_m / self.unit_m },
                    bytes,
                )?;
            }
        }
        Ok(ranking.finish(db, |_, place| place)?)
    }

    fn write(&self, db: &mut Database, finds: &[Find], out: &mut Writer) -> Outcome {
        let start = out.position();
        out.array(finds.len());
        for (done, find) in (1_usize..).zip(finds) {
            check_reply_size(out.position() - start + find.member.len())?;
            if self.details() > 0 {
                out.array(1 + self.details());
            }
            out.bulk(&find.member);
            if self.with_distance {
                write_distance(find.distance, out);
            }
            if self.with_hash {
                out.integer(score_bits(find.score) as i64);
            }
            if self.with_place {
                write_place(Place::of_score(find.score), out);
            }
            if done % 128 == 0 {
                db.view.pause()?;
            }
        }
        Ok(())
    }
}

pub(crate) fn search(
    form: Form,
    may_store: bool,
    db: &mut Database,
    args: Args,
    out: &mut Writer,
) -> Outcome {
    let is_search = form == Form::Search;
    let mut query = Query { target: (is_search && may_store).then(|| args[1]), ..Query::default() };
    let source_at = 1 + usize::from(query.target.is_some());
    let set = Collection::read(db, args[source_at], Kind::SORTED_SET)?;
    let options = query.parse_start(db, &set, form, &args[source_at + 1..])?;
    query.parse_options(db, &set, is_search, may_store, Options(options))?;
    query.check(is_search, args[0])?;
    let finds = query.finds(db, &set)?;
    let Some(target) = query.target else { return query.write(db, &finds, out) };
    let mut stored = Collection::new(Kind::SORTED_SET);
    for find in finds {
        stored.set_score(db, &find.member, if query.stores_distance { find.distance } else { find.score })?;
    }
    out.integer(stored.store(db, target, if is_search { "geosearchstore" } else { "georadiusstore" })?);
    Ok(())
}

/// The key after the last `STORE` or `STOREDIST` of a `GEORADIUS` command.
pub(crate) fn target(args: Args) -> Range<usize> {
    let (mut at, mut target) = (5, 0..0);
    while at + 1 < args.len() {
        if matches!(Keyword::new(args[at]).bytes(), b"store" | b"storedist") {
            at += 1;
            target = at..at + 1;
        }
        at += 1;
    }
    target
}
