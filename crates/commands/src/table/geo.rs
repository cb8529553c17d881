//! The commands on places.

use super::*;
use crate::data::geo;
use crate::data::geo::search::{Form, search, target};

pub(super) const FAMILY: Family = Family {
    title: "Places",
    notes: "Places are members of a sorted set, with the same scores as in Redis.",
    commands: COMMANDS,
};

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("geoadd", -5, WRITE | GROWS | GEO | BOUNDED, Keys(ONE_KEY, geo::geoadd),
        "key, [NX|XX], [CH], longitude latitude member...", "Adds or moves places."),
    row!("geopos", -2, READ | GEO | BOUNDED, Keys(ONE_KEY, geo::geopos),
        "key, [member]...", "Gives longitudes and latitudes."),
    row!("geohash", -2, READ | GEO | BOUNDED, Keys(ONE_KEY, geo::geohash),
        "key, [member]...", "Gives standard geohashes."),
    row!("geodist", -4, READ | GEO | BOUNDED, Keys(ONE_KEY, geo::geodist),
        "key, member, member, [M|KM|FT|MI]", "Measures between two places."),
    row!("geosearch", -7, READ | GEO, Keys(ONE_KEY, with!(search, Form::Search, false)),
        "key, FROMMEMBER member|FROMLONLAT longitude latitude, BYRADIUS radius unit|BYBOX width height unit, \
        [ASC|DESC], [COUNT count [ANY]], [WITHCOORD], [WITHDIST], [WITHHASH]",
        "Finds the places in a circle or a box."),
    row!("geosearchstore", -8, WRITE | GROWS | GEO | GATHERS, Keys(TWO_KEYS, with!(search, Form::Search, true)),
        "destination, key, FROMMEMBER member|FROMLONLAT longitude latitude, \
        BYRADIUS radius unit|BYBOX width height unit, [ASC|DESC], [COUNT count [ANY]], [STOREDIST]",
        "Stores the places in a circle or a box."),
    row!("georadius", -6, WRITE | GROWS | GEO | COPIES,
        Keys(ONE_KEY.and(target), with!(search, Form::Radius, true)),
        "key, longitude, latitude, radius, unit, [ASC|DESC], [COUNT count [ANY]], [WITHCOORD], [WITHDIST], \
        [WITHHASH], [STORE key|STOREDIST key]", "Finds or stores the places around a point."),
    row!("georadius_ro", -6, READ | GEO, Keys(ONE_KEY, with!(search, Form::Radius, false)),
        "key, longitude, latitude, radius, unit, [ASC|DESC], [COUNT count [ANY]], [WITHCOORD], [WITHDIST], \
        [WITHHASH]", "Finds the places around a point."),
    row!("georadiusbymember", -5, WRITE | GROWS | GEO | COPIES,
        Keys(ONE_KEY.and(target), with!(search, Form::RadiusByMember, true)),
        "key, member, radius, unit, [ASC|DESC], [COUNT count [ANY]], [WITHCOORD], [WITHDIST], [WITHHASH], \
        [STORE key|STOREDIST key]", "Finds or stores the places around a member."),
    row!("georadiusbymember_ro", -5, READ | GEO, Keys(ONE_KEY, with!(search, Form::RadiusByMember, false)),
        "key, member, radius, unit, [ASC|DESC], [COUNT count [ANY]], [WITHCOORD], [WITHDIST], [WITHHASH]",
        "Finds the places around a member."),
];
