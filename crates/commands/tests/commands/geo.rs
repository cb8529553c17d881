use crate::support::{Node, check};

const SICILY: &str = "GEOADD sicily 13.361389 38.115556 Palermo 15.087269 37.502669 Catania => 2";

#[test]
fn places_have_the_scores_and_distances_of_redis() {
    let mut node = Node::new();
    node.check(SICILY);
    node.check(
        "ZSCORE sicily Palermo => '3479099956230698'
        GEODIST sicily Palermo Catania km => '166.2742'
        GEODIST sicily Palermo Rome => nil
        GEOHASH sicily Palermo Rome => ['sqc8b49rny0' nil]
        GEOPOS sicily Palermo => [['13.36138933897018433' '38.11555639549629859']]
        GEOSEARCH sicily FROMLONLAT 15 37 BYRADIUS 200 km ASC WITHDIST => [['Catania' '56.4413'] ['Palermo' '190.4424']]
        GEOSEARCH sicily FROMMEMBER Palermo BYBOX 100 400 km => ['Palermo']
        GEORADIUS sicily 15 37 200 km COUNT 1 DESC STORE far => 1
        ZRANGE far 0 -1 => ['Palermo']
        GEOSEARCHSTORE far sicily FROMLONLAT 0 0 BYRADIUS 1 m => 0
        EXISTS far => 0",
    );
}

#[test]
fn a_search_crosses_the_date_line() {
    check(
        "GEOADD sea 179.9 0 west -179.9 0 east 170 0 far => 3
        GEOSEARCH sea FROMLONLAT 179.95 0 BYRADIUS 50 km ASC => ['west' 'east']",
    );
}

#[test]
fn bad_places_write_nothing() {
    check(
        "GEOADD g 1 1 a 181 0 b => -ERR invalid longitude,latitude pair 181.000000,0.000000
        EXISTS g => 0
        GEORADIUS_RO g 1 1 1 km STORE x => -ERR syntax error
        COMMAND GETKEYS GEORADIUS g 1 1 1 km STORE store STOREDIST last => ['g' 'last']",
    );
}
