//! A field's grid, from section 2 of GRIB 1 or section 3 of GRIB 2.

use serde_json::{Value, json};
use zarr_convert_kernels::error::{Error, Result};

use super::octets::{Octets, descaled};
use crate::conventions::crs;
use crate::crs::Projector;
use crate::zarr::format::Attributes;

const MOST_POINTS: u64 = 1 << 28;
const LONGEST_SIDE: u64 = 1 << 20;
const MOST_GAUSSIAN_PARALLELS: i64 = 1 << 14;
pub(super) const SPECTRAL: &str = "spectral fields are not read; `cdo sp2gp` puts them on a grid";

const WESTWARD: i64 = 0x80;
const NORTHWARD: i64 = 0x40;
const BY_COLUMNS: i64 = 0x20;
const ALTERNATING: i64 = 0x10;
const STAGGERED: i64 = 0x0f;
const GRID_WINDS: i64 = 0x08;

/// Positions from a first to a last one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Side {
    pub ends: [f64; 2],
    pub len: u64,
    /// For Gaussian latitudes, the number of parallels from a pole to the equator.
    pub gaussian: Option<u64>,
}

#[derive(Debug)]
pub(super) enum Layout {
    /// Rows and columns, with CF's grid mapping unless they are latitudes and longitudes.
    Regular { rows: Side, columns: Side, mapping: Option<Attributes> },
    /// Rows of different lengths, each with its first and last longitude.
    Reduced { rows: Side, columns: Vec<Side> },
    /// Points whose positions the message does not give, or gives in a way that is not read.
    Unplaced,
    /// The field cannot be read, for this reason.
    Refused(String),
}

#[derive(Debug)]
pub(super) struct Grid {
    /// ecCodes' `gridType`.
    pub name: String,
    pub points: u64,
    pub layout: Layout,
    pub is_by_columns: bool,
    /// True if every second line is stored backwards.
    pub alternates: bool,
    /// True if vectors are along the grid's axes, and not east and north.
    pub has_grid_winds: bool,
}

/// What the two editions state in different octets.
struct Definition {
    kind: Kind,
    /// The number of columns, and of rows.
    counts: [u64; 2],
    /// The first point's longitude and latitude.
    first: [f64; 2],
    scanning: i64,
    flags: i64,
    earth: Value,
    /// The number of points in each row of a reduced grid.
    row_lengths: Vec<u64>,
}

enum Kind {
    Degrees { last: [f64; 2], gaussian: Option<i64>, south_pole: Option<[f64; 3]> },
    Projected { name: &'static str, steps: [f64; 2], parameters: Value },
}

fn mercator(first: f64, last: f64, scanning: i64, parallel: f64, steps: [f64; 2]) -> Kind {
    let [first, last] = longitudes([first, last], scanning, 2);
    let parameters = json!({
        "grid_mapping_name": "mercator", "standard_parallel": parallel,
        "longitude_of_projection_origin": within_half_turn(first.midpoint(last)),
    });
    Kind::Projected { name: "mercator", steps, parameters }
}

fn polar(meridian: f64, parallel: f64, centre_flags: i64, steps: [f64; 2]) -> Kind {
    let pole = if centre_flags & 0x80 == 0 { 90.0 } else { -90.0 };
    let parameters = json!({
        "grid_mapping_name": "polar_stereographic", "latitude_of_projection_origin": pole,
        "straight_vertical_longitude_from_pole": within_half_turn(meridian), "standard_parallel": parallel.copysign(pole),
    });
    Kind::Projected { name: "polar_stereographic", steps, parameters }
}

fn lambert(origin: [f64; 2], parallels: [f64; 2], steps: [f64; 2]) -> Kind {
    let parameters = json!({
        "grid_mapping_name": "lambert_conformal_conic", "standard_parallel": parallels,
        "longitude_of_central_meridian": within_half_turn(origin[0]), "latitude_of_projection_origin": origin[1],
    });
    Kind::Projected { name: "lambert", steps, parameters }
}

fn within_half_turn(longitude: f64) -> f64 {
    (((longitude + 180.0).rem_euclid(360.0) - 180.0) * 1e9).round() / 1e9
}

/// The ends of `count` longitudes that run the way they are scanned, as ecCodes numbers them.
fn longitudes([first, mut last]: [f64; 2], scanning: i64, count: u64) -> [f64; 2] {
    let direction = if scanning & WESTWARD == 0 { 1.0 } else { -1.0 };
    if count > 1 && (last - first) * direction <= 0.0 {
        last += 360.0 * direction;
    }
    let last_but_one = last - (last - first) / (count.max(2) - 1) as f64;
    if direction > 0.0 && last_but_one > 360.0 { [first - 360.0, last - 360.0] } else { [first, last] }
}

fn earth_of_edition_2(section: Octets) -> Result<Value> {
    let stated = |first| Ok::<_, Error>(descaled(section.unsigned(first + 1, 4)?, section.unsigned(first, 1)?));
    let sphere = |radius: f64| json!({"earth_radius": radius});
    let axes = |major: f64, minor: f64| json!({"semi_major_axis": major, "semi_minor_axis": minor});
    let flattened = |inverse: f64| json!({"semi_major_axis": 6_378_137.0, "inverse_flattening": inverse});
    Ok(match section.unsigned(15, 1)? {
        0 => sphere(6_367_470.0),
        1 => sphere(stated(16)?),
        2 => axes(6_378_160.0, 6_356_775.0),
        3 => axes(1000.0 * stated(21)?, 1000.0 * stated(26)?),
        4 => flattened(298.257_222_101),
        5 | 10 => flattened(298.257_223_563),
        6 => sphere(6_371_229.0),
        7 => axes(stated(21)?, stated(26)?),
        8 => sphere(6_371_200.0),
        9 => axes(6_377_563.396, 6_356_256.909),
        _ => Value::Null,
    })
}

fn row_lengths(list: &[u8], width: usize) -> Vec<u64> {
    list.chunks_exact(width).map(|bytes| bytes.iter().fold(0, |len, &byte| len << 8 | u64::from(byte))).collect()
}

impl Grid {
    pub fn refused(why: impl Into<String>) -> Self {
        Self::bare("unreadable", 0, Layout::Refused(why.into()))
    }

    fn bare(name: &str, points: u64, layout: Layout) -> Self {
        let layout = if points > MOST_POINTS {
            Layout::Refused(format!("it has {points} points; the limit is {MOST_POINTS}"))
        } else {
            layout
        };
        Self { name: name.to_owned(), points, layout, is_by_columns: false, alternates: false, has_grid_winds: false }
    }

    pub fn of_edition_1(section: Octets) -> Result<Self> {
        let angle = |first| section.signed(first, 3).map(|value| value as f64 / 1e3);
        let steps =
            |first| Ok::<_, Error>([section.unsigned(first, 3)? as f64, section.unsigned(first + 3, 3)? as f64]);
        let (template, scanning, flags) = (section.unsigned(6, 1)?, section.unsigned(28, 1)?, section.unsigned(17, 1)?);
        let kind = match template {
            0 | 4 | 10 | 14 => Kind::Degrees {
                last: [angle(21)?, angle(18)?],
                gaussian: (template % 10 == 4).then(|| section.unsigned(26, 2)).transpose()?,
                south_pole: if template >= 10 { Some([angle(36)?, angle(33)?, section.ibm_float(39)?]) } else { None },
            },
            1 => mercator(angle(14)?, angle(21)?, scanning, angle(24)?, steps(29)?),
            3 => lambert([angle(18)?, angle(29)?], [angle(29)?, angle(32)?], steps(21)?),
            5 => polar(angle(18)?, 60.0, section.unsigned(27, 1)?, steps(21)?),
            50 | 60 | 70 | 80 => return Ok(Self::refused(SPECTRAL)),
            _ => return Ok(Self::refused(format!("its type of grid, {template}, is not read"))),
        };
        let counts = [section.unsigned(7, 2)? as u64, section.unsigned(9, 2)? as u64];
        let mut lengths = Vec::new();
        if section.is_missing(7, 2)? {
            let first = section.unsigned(5, 1)? + 4 * section.unsigned(4, 1)?;
            lengths = row_lengths(section.bytes(first as usize, 2 * counts[1] as usize)?, 2);
        }
        let earth = match flags & 0x40 {
            0 => json!({"earth_radius": 6_367_470.0}),
            _ => json!({"semi_major_axis": 6_378_160.0, "semi_minor_axis": 6_356_775.0}),
        };
        let scanning = scanning & (WESTWARD | NORTHWARD | BY_COLUMNS);
        Definition { kind, counts, first: [angle(14)?, angle(11)?], scanning, flags, earth, row_lengths: lengths }
            .grid(None)
    }

    pub fn of_edition_2(section: Octets) -> Result<Self> {
        let (template, points) = (section.unsigned(13, 2)?, section.unsigned(7, 4)? as u64);
        match template {
            0 | 1 | 10 | 20 | 30 | 40 | 41 | 140 => {}
            50..=53 | 61..=63 => return Ok(Self::refused(SPECTRAL)),
            101 => return Ok(Self::bare("unstructured_grid", points, Layout::Unplaced)),
            _ => return Ok(Self::bare(&format!("template_{template}"), points, Layout::Unplaced)),
        }
        let is_in_degrees = matches!(template, 0 | 1 | 40 | 41);
        let stated = |first| {
            Ok::<_, Error>(
                Some(section.unsigned(first, 4)?)
                    .filter(|&own| is_in_degrees && own != 0 && own != i64::from(u32::MAX)),
            )
        };
        let (basic, parts) = (stated(39)?.unwrap_or(1) as f64, stated(43)?.unwrap_or(1_000_000) as f64);
        let angle = |first| section.signed(first, 4).map(|value| value as f64 * basic / parts);
        let steps = |first| {
            Ok::<_, Error>([section.unsigned(first, 4)? as f64 / 1e3, section.unsigned(first + 4, 4)? as f64 / 1e3])
        };
        let octet = |place| section.unsigned(place, 1);
        let (kind, scanning, flags) = match template {
            10 if angle(61)? % 360.0 != 0.0 && !section.is_missing(61, 4)? => {
                return Ok(Self::refused("an oblique Mercator grid is not read"));
            }
            10 => (mercator(angle(43)?, angle(56)?, octet(60)?, angle(48)?, steps(65)?), 60, 47),
            20 => (polar(angle(52)?, angle(48)?, octet(64)?, steps(56)?), 65, 47),
            30 => (lambert([angle(52)?, angle(48)?], [angle(66)?, angle(70)?], steps(56)?), 65, 47),
            140 => {
                let parameters = json!({
                    "grid_mapping_name": "lambert_azimuthal_equal_area", "latitude_of_projection_origin": angle(47)?,
                    "longitude_of_projection_origin": within_half_turn(angle(51)?),
                });
                (Kind::Projected { name: "lambert_azimuthal_equal_area", steps: steps(56)?, parameters }, 64, 55)
            }
            _ => {
                let gaussian = (template >= 40).then(|| section.unsigned(68, 4)).transpose()?;
                let south_pole =
                    if template % 2 == 1 { Some([angle(77)?, angle(73)?, section.ieee_float(81)?]) } else { None };
                (Kind::Degrees { last: [angle(60)?, angle(56)?], gaussian, south_pole }, 72, 55)
            }
        };
        let row_lengths = match octet(11)? {
            0 => Vec::new(),
            width => row_lengths(section.from(if template % 2 == 1 { 85 } else { 73 }), width as usize),
        };
        let counts = [section.unsigned(31, 4)? as u64, section.unsigned(35, 4)? as u64];
        let first = if is_in_degrees { [angle(51)?, angle(47)?] } else { [angle(43)?, angle(39)?] };
        let (scanning, flags, earth) = (octet(scanning)?, octet(flags)?, earth_of_edition_2(section)?);
        Definition { kind, counts, first, scanning, flags, earth, row_lengths }.grid(Some(points))
    }

    /// The number of points in each line, in the order in which they are stored.
    pub fn line_lengths(&self) -> Vec<u64> {
        match &self.layout {
            Layout::Regular { rows, columns, .. } if self.is_by_columns => vec![rows.len; columns.len as usize],
            Layout::Regular { rows, columns, .. } => vec![columns.len; rows.len as usize],
            Layout::Reduced { columns, .. } => columns.iter().map(|row| row.len).collect(),
            _ => Vec::new(),
        }
    }

    /// A text that two grids share if they have the same points in the same order.
    pub fn identity(&self) -> String {
        format!("{:?}", (&self.name, self.points, &self.layout, self.is_by_columns))
    }
}

impl Definition {
    fn grid(self, stated_points: Option<u64>) -> Result<Grid> {
        let is_reduced = !self.row_lengths.is_empty();
        let sides = if is_reduced {
            [self.row_lengths.iter().copied().max().unwrap_or(0), self.counts[1]]
        } else {
            self.counts
        };
        if sides.iter().any(|len| !(1..=LONGEST_SIDE).contains(len))
            || (is_reduced && self.row_lengths.len() as u64 != sides[1])
        {
            return Ok(Grid::refused(format!("its grid has {} rows of {} points", sides[1], sides[0])));
        }
        let (name, layout) = match self.layout() {
            Ok(found) if self.scanning & STAGGERED == 0 => found,
            Ok(_) => return Ok(Grid::refused("a grid with staggered rows is not read")),
            Err(why) => return Ok(Grid::refused(why)),
        };
        let points = match &layout {
            Layout::Reduced { columns, .. } => columns.iter().map(|row| row.len).sum(),
            _ => sides[0] * sides[1],
        };
        if let Some(stated) = stated_points.filter(|&stated| stated != points) {
            return Err(Error::data(format!("it states {stated} points, and its grid has {points}")));
        }
        let has = |flag| self.scanning & flag != 0;
        Ok(Grid {
            is_by_columns: has(BY_COLUMNS) && !is_reduced,
            alternates: has(ALTERNATING),
            has_grid_winds: self.flags & GRID_WINDS != 0,
            ..Grid::bare(&name, points, layout)
        })
    }

    /// CF's grid mapping with the shape of the Earth, and its projection.
    fn mapping(&self, parameters: &Value) -> Result<(Attributes, Projector), &'static str> {
        let (Value::Object(parameters), Value::Object(earth)) = (parameters, &self.earth) else {
            return Err("its shape of the Earth is not known");
        };
        let mut mapping = Attributes::from_iter(parameters.clone().into_iter().chain(earth.clone()));
        let invalid = "the parameters of its projection are not valid";
        let wkt = crs::built_wkt(&mapping, Some(1.0)).ok_or(invalid)?;
        mapping.extend(crs::grid_mapping_attributes(&wkt));
        Ok((mapping, Projector::new(&wkt).ok_or(invalid)?))
    }

    fn layout(&self) -> Result<(String, Layout), &'static str> {
        let side = |axis: usize, ends| Side { ends, len: self.counts[axis], gaussian: None };
        match &self.kind {
            Kind::Projected { name, steps, parameters } => {
                let (mapping, projector) = self.mapping(parameters)?;
                let start = projector.forward([within_half_turn(self.first[0]), self.first[1]]);
                if !(start[0] + start[1]).is_finite() || steps.contains(&0.0) || !self.row_lengths.is_empty() {
                    return Err("its first point or its steps are not valid");
                }
                let are_rising = [self.scanning & WESTWARD == 0, self.scanning & NORTHWARD != 0];
                let [columns, rows] = [0, 1].map(|axis| {
                    let span = steps[axis] * (self.counts[axis] - 1) as f64;
                    side(axis, [start[axis], start[axis] + if are_rising[axis] { span } else { -span }])
                });
                Ok(((*name).to_owned(), Layout::Regular { rows, columns, mapping: Some(mapping) }))
            }
            Kind::Degrees { last, gaussian, south_pole } => {
                let rows = Side { gaussian: gaussian.map(|count| count as u64), ..side(1, [self.first[1], last[1]]) };
                if rows.len > 1 && (last[1] > self.first[1]) != (self.scanning & NORTHWARD != 0) {
                    return Err("its scanning mode contradicts its first and last latitude");
                }
                if gaussian.is_some_and(|count| count > MOST_GAUSSIAN_PARALLELS) || !rows.has_gaussian_ends() {
                    return Err("its latitudes are not those of its Gaussian grid");
                }
                let name = |form: &str| format!("{form}_{}", if gaussian.is_some() { "gg" } else { "ll" });
                let columns = side(0, longitudes([self.first[0], last[0]], self.scanning, self.counts[0]));
                match (south_pole, self.row_lengths.is_empty()) {
                    (None, true) => Ok((name("regular"), Layout::Regular { rows, columns, mapping: None })),
                    (None, false) if self.scanning & WESTWARD == 0 => Ok((
                        name("reduced"),
                        Layout::Reduced { rows, columns: self.reduced_rows(last[0], gaussian.is_some()) },
                    )),
                    (&Some([longitude, latitude, 0.0]), true) => {
                        let parameters = json!({
                            "grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_latitude": -latitude,
                            "grid_north_pole_longitude": within_half_turn(longitude + 180.0),
                        });
                        // Rotated grids lie about their longitude 0, which GRIB 2 reaches from above 180.
                        let turn = if columns.ends[0].min(columns.ends[1]) >= 180.0 { 360.0 } else { 0.0 };
                        let columns = side(0, columns.ends.map(|end| ((end - turn) * 1e9).round() / 1e9));
                        Ok((
                            name("rotated"),
                            Layout::Regular { rows, columns, mapping: Some(self.mapping(&parameters)?.0) },
                        ))
                    }
                    _ => Err(
                        "a reduced grid that is rotated or runs west, or a grid with an angle of rotation, is not read",
                    ),
                }
            }
        }
    }

    /// The longitudes of each row. In a Gaussian grid of an area, a row's length is that of its whole parallel.
    fn reduced_rows(&self, last: f64, is_gaussian: bool) -> Vec<Side> {
        /// The ends are rounded to a thousandth of a degree.
        const SLACK: f64 = 1e-3;
        let [west, east] = longitudes([self.first[0], last], 0, 2);
        let longest = self.row_lengths.iter().copied().max().unwrap_or(1) as f64;
        let is_global = east - west + 360.0 / longest >= 360.0 - 2.0 * SLACK;
        let row = |&len: &u64| {
            let step = 360.0 / len.max(1) as f64;
            let (ends, len) = if is_global {
                ([west, west + 360.0 - step], len)
            } else if is_gaussian && len > 0 {
                let [first, last] = [((west - SLACK / 2.0) / step).ceil(), ((east + SLACK / 2.0) / step).floor()];
                ([first * step, last * step], (last - first + 1.0) as u64)
            } else {
                ([west, east], len)
            };
            Side { ends, len, gaussian: None }
        };
        self.row_lengths.iter().map(row).collect()
    }
}

impl Side {
    /// The number of the Gaussian parallel at each end, from the north.
    fn parallels(&self, count: u64) -> [f64; 2] {
        self.ends.map(|latitude| ((90.0 - latitude) / 180.0 * (2.0 * count as f64 + 0.5) - 0.75).round())
    }

    fn has_gaussian_ends(&self) -> bool {
        self.gaussian.is_none_or(|count| {
            let ends = self.parallels(count);
            ends.iter().all(|end| (0.0..2.0 * count as f64).contains(end))
                && (ends[1] - ends[0]).abs() + 1.0 == self.len as f64
        })
    }

    pub fn positions(self) -> impl Iterator<Item = f64> {
        let [first, last] = self.gaussian.map_or(self.ends, |count| self.parallels(count));
        let steps = (self.len.max(2) - 1) as f64;
        (0..self.len).map(move |place| {
            let position = first + (last - first) * place as f64 / steps;
            match self.gaussian {
                Some(count) => gaussian_latitude(2 * count, position.round()),
                None => (position * 1e9).round() / 1e9,
            }
        })
    }
}

/// The latitude whose sine is a root of Legendre's polynomial of this degree, by Newton's method.
fn gaussian_latitude(degree: u64, from_north: f64) -> f64 {
    let n = degree as f64;
    let mut x = (std::f64::consts::PI * (from_north + 0.75) / (n + 0.5)).cos();
    for _ in 0..10 {
        let next = |(lower, value): (f64, f64), k: u64| {
            (value, ((2 * k - 1) as f64 * x * value - (k - 1) as f64 * lower) / k as f64)
        };
        let (lower, value) = (2..=degree).fold((1.0, x), next);
        let step = value * (x * x - 1.0) / (n * (x * value - lower));
        x -= step;
        if step.abs() < 1e-13 {
            break;
        }
    }
    x.asin().to_degrees()
}
