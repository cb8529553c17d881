//! Places as scores, and distances between them.
//!
//! Scores and distances must equal Redis's to the last bit, so the order of the arithmetic matters.

use std::ops::Range;

/// Web Mercator ends here.
const MAX_LATITUDE: f64 = 85.051_128_78;
const MAX_LONGITUDE: f64 = 180.0;
const EARTH_RADIUS_M: f64 = 6_372_797.560_856;
const HALF_EQUATOR_M: f64 = 20_037_726.37;
const RADIANS_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;
/// How many bits of each coordinate a score holds.
const SCORE_LEVEL: u32 = 26;

/// In degrees.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Place {
    pub longitude: f64,
    pub latitude: f64,
}

impl Place {
    pub fn is_on_the_map(self) -> bool {
        self.longitude.abs() <= MAX_LONGITUDE && self.latitude.abs() <= MAX_LATITUDE
    }

    pub fn score(self) -> f64 {
        Cell::around(self, SCORE_LEVEL, MAX_LATITUDE).bits() as f64
    }

    /// The middle of the score's cell. Any score is some place, also one that `ZADD` wrote.
    pub fn of_score(score: f64) -> Self {
        let bits = score_bits(score);
        let cell = Cell { column: gather(bits >> 1), row: gather(bits), level: SCORE_LEVEL };
        let middle = |edges: Range<f64>, most: f64| ((edges.start + edges.end) / 2.0).clamp(-most, most);
        Self {
            longitude: middle(cell.longitudes(), MAX_LONGITUDE),
            latitude: middle(cell.latitudes(), MAX_LATITUDE),
        }
    }

    /// The standard geohash, whose latitudes reach the poles. A score has no bits for its last digit.
    pub fn geohash(self) -> [u8; 11] {
        const DIGITS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let bits = Cell::around(self, SCORE_LEVEL, 90.0).bits() >> 2 << 5;
        std::array::from_fn(|index| DIGITS[(bits >> (50 - 5 * index) & 31) as usize])
    }

    /// By the haversine formula.
    pub fn distance_m(self, other: Self) -> f64 {
        let half_sine = |from: f64, to: f64| ((radians(to) - radians(from)) / 2.0).sin();
        let across = half_sine(self.longitude, other.longitude);
        if across == 0.0 {
            return self.north_south_distance_m(other);
        }
        let along = half_sine(self.latitude, other.latitude);
        let cosines = radians(self.latitude).cos() * radians(other.latitude).cos();
        2.0 * EARTH_RADIUS_M * (along * along + cosines * across * across).sqrt().min(1.0).asin()
    }

    fn north_south_distance_m(self, other: Self) -> f64 {
        EARTH_RADIUS_M * (radians(other.latitude) - radians(self.latitude)).abs()
    }
}

/// A negative score wraps, as it does in Redis on x86.
pub(super) fn score_bits(score: f64) -> u64 {
    score as i128 as u64 * u64::from(score < u64::MAX as f64)
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Circle { radius_m: f64 },
    Box { width_m: f64, height_m: f64 },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Area {
    pub centre: Place,
    pub shape: Shape,
}

impl Area {
    /// `None` if the place lies outside.
    pub fn distance_m(self, place: Place) -> Option<f64> {
        let distance_m = self.centre.distance_m(place);
        let is_inside = match self.shape {
            Shape::Circle { radius_m } => distance_m <= radius_m,
            Shape::Box { width_m, height_m } => {
                place.north_south_distance_m(self.centre) <= height_m / 2.0
                    && place.distance_m(Place { latitude: place.latitude, ..self.centre }) <= width_m / 2.0
            }
        };
        is_inside.then_some(distance_m)
    }

    /// The scores of up to nine cells that cover the area, in the order in which Redis lists its finds.
    pub fn score_ranges(self) -> Vec<Range<f64>> {
        const STEPS: [(i32, i32); 9] =
            [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];
        let (longitudes, latitudes) = self.bounds();
        let mut middle = Cell::around(self.centre, self.level(), MAX_LATITUDE);
        let (south_west, north_east) = (middle.step(-1, -1), middle.step(1, 1));
        let falls_short = north_east.latitudes().end < latitudes.end
            || north_east.longitudes().end < longitudes.end
            || south_west.latitudes().start > latitudes.start
            || south_west.longitudes().start > longitudes.start;
        if falls_short && middle.level > 1 {
            middle = Cell::around(self.centre, middle.level - 1, MAX_LATITUDE);
        }
        let is_needless = |step: i32, edges: Range<f64>, bounds: &Range<f64>| {
            middle.level > 1 && (step < 0 && edges.start < bounds.start || step > 0 && edges.end > bounds.end)
        };
        let mut ranges = Vec::new();
        for (east, north) in STEPS {
            let scores = middle.step(east, north).scores();
            if !is_needless(east, middle.longitudes(), &longitudes)
                && !is_needless(north, middle.latitudes(), &latitudes)
                && !ranges.contains(&scores)
            {
                ranges.push(scores);
            }
        }
        ranges
    }

    fn half_width_and_height_m(self) -> (f64, f64) {
        match self.shape {
            Shape::Circle { radius_m } => (radius_m, radius_m),
            Shape::Box { width_m, height_m } => (width_m / 2.0, height_m / 2.0),
        }
    }

    /// Longitudes and latitudes. The area spans most degrees at its edge towards the pole.
    fn bounds(self) -> (Range<f64>, Range<f64>) {
        let (Place { longitude, latitude }, (east_m, north_m)) =
            (self.centre, self.half_width_and_height_m());
        let north = north_m / EARTH_RADIUS_M / RADIANS_PER_DEGREE;
        let east = east_m / EARTH_RADIUS_M / radians(latitude.abs() + north).cos() / RADIANS_PER_DEGREE;
        (longitude - east..longitude + east, latitude - north..latitude + north)
    }

    /// The level whose cells are about as large as the area. They narrow towards the poles.
    fn level(self) -> u32 {
        let (east_m, north_m) = self.half_width_and_height_m();
        let reach_m = if let Shape::Box { .. } = self.shape { east_m.hypot(north_m) } else { east_m };
        let doublings = (0..32).take_while(|&times| reach_m * 2_f64.powi(times) < HALF_EQUATOR_M).count();
        let narrowings = [66.0, 80.0].iter().filter(|&&edge| self.centre.latitude.abs() > edge).count();
        (doublings.saturating_sub(1 + narrowings) as u32).clamp(1, SCORE_LEVEL)
    }
}

/// A square of the grid that has 2^level columns and rows.
#[derive(Clone, Copy)]
struct Cell {
    column: u32,
    row: u32,
    level: u32,
}

impl Cell {
    fn around(place: Place, level: u32, max_latitude: f64) -> Self {
        let index =
            |degrees: f64, most: f64| ((degrees + most) / (2.0 * most) * f64::from(1 << level)) as u32;
        Self {
            column: index(place.longitude, MAX_LONGITUDE),
            row: index(place.latitude, max_latitude),
            level,
        }
    }

    /// The grid wraps round both ways.
    fn step(self, east: i32, north: i32) -> Self {
        let moved = |index: u32, by: i32| index.wrapping_add_signed(by) % (1 << self.level);
        Self { column: moved(self.column, east), row: moved(self.row, north), ..self }
    }

    fn bits(self) -> u64 {
        spread(self.column) << 1 | spread(self.row)
    }

    fn scores(self) -> Range<f64> {
        let score = |bits: u64| (bits << (2 * (SCORE_LEVEL - self.level))) as f64;
        score(self.bits())..score(self.bits() + 1)
    }

    fn longitudes(self) -> Range<f64> {
        self.edges(self.column, MAX_LONGITUDE)
    }

    fn latitudes(self) -> Range<f64> {
        self.edges(self.row, MAX_LATITUDE)
    }

    fn edges(self, index: u32, most: f64) -> Range<f64> {
        let edge = |index: u32| -most + f64::from(index) / f64::from(1 << self.level) * (2.0 * most);
        edge(index)..edge(index.wrapping_add(1))
    }
}

/// Moves bit n to bit 2n.
fn spread(index: u32) -> u64 {
    (0..32).fold(0, |bits, bit| bits | u64::from(index >> bit & 1) << (2 * bit))
}

fn gather(bits: u64) -> u32 {
    (0..32).fold(0, |index, bit| index | (bits >> (2 * bit) & 1) << bit) as u32
}

fn radians(degrees: f64) -> f64 {
    degrees * RADIANS_PER_DEGREE
}
