//! Places in sorted sets, whose scores are geohashes.

mod earth;
pub(crate) mod search;

use resp::{Protocol, Writer};

use self::earth::Place;
use super::collections::arguments;
use super::sorted_sets::Adding;
use crate::collection::Collection;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{Args, Keyword};
use crate::rows::Kind;

pub(crate) fn geoadd(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (mut adding, mut rest) = (Adding::default(), &args[2..]);
    while let [word, after @ ..] = rest {
        *match Keyword::new(word).bytes() {
            b"nx" => &mut adding.only_new,
            b"xx" => &mut adding.only_existing,
            b"ch" => &mut adding.counts_changes,
            _ => break,
        } = true;
        rest = after;
    }
    let (triples @ [_, ..], []) = rest.as_chunks() else { return Err(SYNTAX.into()) };
    ensure(!(adding.only_new && adding.only_existing), SYNTAX)?;
    let mut members = Vec::with_capacity(triples.len());
    for &[longitude, latitude, member] in triples {
        members.push((parse_place(longitude, latitude)?.score(), member));
        if members.len() % 256 == 0 {
            db.view.pause()?;
        }
    }
    adding.run(db, args[1], members, out)
}

pub(crate) fn geopos(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    describe_each(db, args, out, |place, out| match place {
        Some(place) => write_place(place, out),
        None => out.null_array(),
    })
}

pub(crate) fn geohash(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    describe_each(db, args, out, |place, out| out.bulk_or_null(place.map(Place::geohash)))
}

pub(crate) fn geodist(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    ensure(args.len() <= 5, SYNTAX)?;
    let unit_m = args.get(4).map_or(Ok(1.0), |unit| parse_unit(unit))?;
    let set = Collection::read(db, args[1], Kind::SORTED_SET)?;
    match (place_of(db, &set, args[2])?, place_of(db, &set, args[3])?) {
        (Some(from), Some(to)) => write_distance(from.distance_m(to) / unit_m, out),
        _ => out.null(),
    }
    Ok(())
}

fn describe_each(
    db: &mut Database,
    args: Args,
    out: &mut Writer,
    describe: fn(Option<Place>, &mut Writer),
) -> Outcome {
    let set = Collection::read(db, args[1], Kind::SORTED_SET)?;
    out.array(args.len() - 2);
    for member in &args[2..] {
        describe(place_of(db, &set, member)?, out);
    }
    Ok(())
}

fn place_of(db: &mut Database, set: &Collection, member: &[u8]) -> Outcome<Option<Place>> {
    Ok(set.score(db, member)?.map(Place::of_score))
}

fn parse_place(longitude: &[u8], latitude: &[u8]) -> Checked<Place> {
    let (longitude, latitude) = (arguments::score(longitude)?, arguments::score(latitude)?);
    Some(Place { longitude, latitude })
        .filter(|place| place.is_on_the_map())
        .ok_or_else(|| format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into())
}

/// In metres.
fn parse_unit(unit: &[u8]) -> Checked<f64> {
    match Keyword::new(unit).bytes() {
        b"m" => Ok(1.0),
        b"km" => Ok(1000.0),
        b"ft" => Ok(0.3048),
        b"mi" => Ok(1609.34),
        _ => Err(Refusal::new("ERR unsupported unit provided. please use M, KM, FT, MI")),
    }
}

/// Redis gives 17 decimals here, not the shortest text that reads back.
fn write_place(place: Place, out: &mut Writer) {
    out.array(2);
    for degrees in [place.longitude, place.latitude] {
        let text = format!("{degrees:.17}");
        let text = text.trim_end_matches('0').trim_end_matches('.');
        match out.protocol() {
            Protocol::Resp2 => out.bulk(text),
            Protocol::Resp3 => out.raw(format!(",{text}\r\n").as_bytes()),
        }
    }
}

fn write_distance(distance: f64, out: &mut Writer) {
    out.bulk(format!("{distance:.4}"));
}
