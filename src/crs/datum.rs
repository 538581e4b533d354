//! Shifts between datums, as PROJ makes them without grids: at each point, the most accurate of EPSG's Helmert
//! transformations whose area holds it.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Point;
use super::earth::{Earth, Ellipsoid, datum_key};

const WGS_84: u32 = 4326;
const ETRS_89: u32 = 4258;

static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("datums.txt")));

#[derive(Default)]
struct Table {
    /// The code that stands for each geographic CRS's datum.
    same: HashMap<u32, u32>,
    names: HashMap<&'static str, u32>,
    /// The shifts from one datum to another, the widest first.
    shifts: HashMap<(u32, u32), Vec<Helmert>>,
}

impl Table {
    fn parse(text: &'static str) -> Self {
        let mut table = Self::default();
        for line in text.lines() {
            let words = Vec::from_iter(line.split(' '));
            let code = |place: usize| words[place].parse().unwrap_or(0);
            let number = |place: usize| words.get(place).and_then(|word| word.parse().ok()).unwrap_or(0.0);
            match words[0] {
                "same" => drop(table.same.insert(code(1), code(2))),
                "name" => drop(table.names.insert(words[1], code(2))),
                "shift" => table.shifts.entry((code(1), code(2))).or_default().push(Helmert {
                    accuracy: number(3),
                    is_offshore: code(4) == 1,
                    area: std::array::from_fn(|place| number(5 + place)),
                    terms: std::array::from_fn(|place| number(9 + place)),
                }),
                _ => {}
            }
        }
        table
    }

    fn code_of(&self, earth: &Earth) -> Option<u32> {
        let code = earth.code.or_else(|| self.names.get(&*datum_key(&earth.datum)).copied())?;
        Some(self.same.get(&code).copied().unwrap_or(code))
    }

    fn leg(&self, from: u32, to: u32) -> Option<Leg> {
        let listed = |pair, is_reversed| Some(Leg { choices: self.shifts.get(&pair)?.clone(), is_reversed });
        listed((from, to), false).or_else(|| listed((to, from), true))
    }
}

/// A position vector transformation.
#[derive(Clone)]
struct Helmert {
    /// In metres.
    accuracy: f64,
    is_offshore: bool,
    /// The west, south, east and north of the area of use, in degrees.
    area: [f64; 4],
    /// Translations in metres, rotations in seconds of arc, and the change of scale in parts per million.
    terms: [f64; 7],
}

impl Helmert {
    fn covers(&self, [lon, lat]: Point) -> bool {
        let [west, south, east, north] = self.area;
        let width = if east > west { east - west } else { east - west + 360.0 };
        (south..=north).contains(&lat) && (lon - west).rem_euclid(360.0) <= width
    }

    fn apply(&self, [x, y, z]: [f64; 3], is_reversed: bool) -> [f64; 3] {
        let [tx, ty, tz, rx, ry, rz, scale] = self.terms;
        let ([rx, ry, rz], scale) = ([rx, ry, rz].map(|seconds| (seconds / 3600.0).to_radians()), 1.0 + scale * 1e-6);
        if is_reversed {
            let [x, y, z] = [x - tx, y - ty, z - tz].map(|value| value / scale);
            [x + rz * y - ry * z, y - rz * x + rx * z, z + ry * x - rx * y]
        } else {
            [tx + scale * (x - rz * y + ry * z), ty + scale * (y + rz * x - rx * z), tz + scale * (z - ry * x + rx * y)]
        }
    }
}

/// The shifts between two datums.
#[derive(Clone)]
struct Leg {
    choices: Vec<Helmert>,
    is_reversed: bool,
}

impl Leg {
    /// The shift for a point. Outside every area it is the widest one, which is nearer the truth than none.
    fn at(&self, point: Point) -> Option<&Helmert> {
        let is_better = |own: &Helmert, wider: &Helmert| {
            !own.is_offshore
                && (own.accuracy < wider.accuracy || (own.accuracy == wider.accuracy && own.area != wider.area))
        };
        let covering = self.choices.iter().filter(|shift| shift.covers(point));
        covering.reduce(|best, own| if is_better(own, best) { own } else { best }).or(self.choices.first())
    }
}

/// The change of longitudes and latitudes from one datum to another.
pub(super) struct DatumShift {
    ellipsoids: [Ellipsoid; 2],
    legs: Vec<Leg>,
    /// The way through WGS 84, for points outside the areas of a direct leg.
    detour: Option<Vec<Leg>>,
}

/// The legs from a datum to WGS 84. `None` if they are not known.
fn to_wgs_84(earth: &Earth, is_centred: bool) -> Option<Vec<Leg>> {
    if let Some(terms) = earth.shift {
        let choices = vec![Helmert { accuracy: 0.0, is_offshore: false, area: [-180.0, -90.0, 180.0, 90.0], terms }];
        return Some(vec![Leg { choices, is_reversed: false }]);
    }
    if earth.code == Some(WGS_84) {
        return Some(Vec::new());
    }
    let listed = TABLE.code_of(earth).and_then(|code| TABLE.leg(code, WGS_84).or_else(|| TABLE.leg(code, ETRS_89)));
    listed.map(|leg| vec![leg]).or(is_centred.then(Vec::new))
}

impl DatumShift {
    /// The shift between two datums, or `None` if they need none. Each comes with whether it is known to be centred on
    /// the Earth's mass. The error is the side whose shift is unknown.
    pub fn between(sides: [(&Earth, bool); 2]) -> Result<Option<Self>, usize> {
        let [(from, _), (to, _)] = sides;
        let is_named_alike = match (from.code, to.code) {
            (Some(one), Some(other)) if one == other => true,
            _ => datum_key(&from.datum) == datum_key(&to.datum) || (from.has_unnamed_datum() && to.has_unnamed_datum()),
        };
        let has_other_shift =
            from.shift != to.shift && (from.has_unnamed_datum() || from.shift.and(to.shift).is_some());
        if is_named_alike && !has_other_shift && from.ellipsoid.is_near(&to.ellipsoid, 0.01) {
            return Ok(None);
        }
        let codes = [from, to].map(|earth| TABLE.code_of(earth).filter(|_| earth.shift.is_none()));
        let [there, back] = [0, 1].map(|side| to_wgs_84(sides[side].0, sides[side].1).ok_or(side));
        let reversed = |leg: Leg| Leg { is_reversed: !leg.is_reversed, ..leg };
        let by_wgs_84 =
            there.and_then(|there| Ok(Vec::from_iter(there.into_iter().chain(back?.into_iter().map(reversed)))));
        let (legs, detour) = match codes {
            [Some(one), Some(other)] if one == other => (Vec::new(), None),
            [Some(one), Some(other)] if let Some(direct) = TABLE.leg(one, other) => (vec![direct], by_wgs_84.ok()),
            _ => (by_wgs_84?, None),
        };
        // A sphere's latitudes are those of WGS 84, as models and MODIS have them.
        let wgs_84 = Ellipsoid::named("WGS84");
        let ellipsoids = sides.map(|(earth, is_centred)| match &wgs_84 {
            Some(wgs_84) if is_centred && (earth.shift.is_none() || earth.shift == Some([0.0; 7])) => wgs_84.clone(),
            _ => earth.ellipsoid.clone(),
        });
        let is_idle = legs.iter().flat_map(|leg| &leg.choices).all(|shift| shift.terms == [0.0; 7]);
        let is_needless = legs.is_empty() || (is_idle && ellipsoids[0].is_near(&ellipsoids[1], 0.01));
        Ok((!is_needless).then_some(Self { ellipsoids, legs, detour }))
    }

    pub fn apply(&self, point: Point) -> Point {
        let is_outside = || !self.legs[0].choices.iter().any(|shift| shift.covers(point));
        let legs = self.detour.as_ref().filter(|_| is_outside()).unwrap_or(&self.legs);
        let shifted = legs.iter().fold(geocentric(&self.ellipsoids[0], point), |position, leg| {
            leg.at(point).map_or(position, |shift| shift.apply(position, leg.is_reversed))
        });
        geodetic(&self.ellipsoids[1], shifted)
    }
}

fn geocentric(shape: &Ellipsoid, [lon, lat]: Point) -> [f64; 3] {
    let ((sin_lon, cos_lon), (sin_lat, cos_lat)) = (lon.to_radians().sin_cos(), lat.to_radians().sin_cos());
    let squeeze = (shape.minor() / shape.major).powi(2);
    let radius = shape.major / (1.0 - (1.0 - squeeze) * sin_lat * sin_lat).sqrt();
    [radius * cos_lat * cos_lon, radius * cos_lat * sin_lon, radius * squeeze * sin_lat]
}

/// Bowring's formula, which is exact to well under a millimetre near the surface.
fn geodetic(shape: &Ellipsoid, [x, y, z]: [f64; 3]) -> Point {
    let (major, minor, from_axis) = (shape.major, shape.minor(), x.hypot(y));
    let (sin, cos) = (z * major).atan2(from_axis * minor).sin_cos();
    let focus = major * major - minor * minor;
    let lat = (z + focus / minor * sin.powi(3)).atan2(from_axis - focus / major * cos.powi(3));
    [y.atan2(x).to_degrees(), lat.to_degrees()]
}
