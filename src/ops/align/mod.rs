//! Whether two arrays can meet: as operands, as inputs that are joined, or as a store and what is added to it.
//!
//! [`align`] compares what two variables state of themselves, `labels` what lies along one dimension, and `stored`
//! coordinates of any rank. `arrange` gives a dataset the names and the order of another.

pub(super) mod arrange;
mod auxiliary;
pub(super) mod labels;
pub(super) mod operands;
pub(super) mod selection;
pub(super) mod stored;

use std::sync::Arc;

use serde_json::Value;

use self::labels::TOLERANCE;
use crate::conventions::cf::axes;
use crate::conventions::cf::flags::FlagMeanings;
use crate::crs::Crs;
use crate::dataset::{Affine, Dataset, Grid, Role, Units, VariablePath};
use crate::expr::AxisMap;
use crate::time::calendar::Calendar;

const WGS_84: u32 = 4326;

/// The facts about one array that [`align`] compares. The caller leaves out those that it does not need compared.
#[derive(Clone, Default)]
pub(crate) struct Placement {
    /// The calendar, if the values are times.
    pub calendar: Option<Calendar>,
    pub units: Option<Units>,
    pub flags: Option<FlagMeanings>,
    pub grid: Grid,
    control_points: Vec<Value>,
    /// True if the map's rows and columns both have a coordinate.
    has_coordinates: bool,
    /// True if those coordinates are latitudes and longitudes.
    is_in_degrees: bool,
}

impl Placement {
    pub fn of_crs(crs: Option<Arc<Crs>>) -> Self {
        Self { grid: Grid { crs, transform: None }, ..Self::default() }
    }

    /// Where the variable at `path` lies on the Earth.
    pub fn of_map(dataset: &Dataset, path: &VariablePath) -> Self {
        let variable = &dataset.variables[path];
        let coordinate = |axis: usize| {
            let dim = &variable.dims[axis];
            Some((dim.name.as_deref()?, dataset.coordinate(path, dim).ok()??))
        };
        let coordinates = variable.plane().and_then(|[y, x]| Some([coordinate(y)?, coordinate(x)?]));
        Self {
            grid: dataset.grid(path),
            control_points: axes::control_points(dataset, path),
            has_coordinates: coordinates.is_some(),
            is_in_degrees: coordinates
                .is_some_and(|both| both.iter().all(|(name, own)| axes::lon_or_lat(name, own).is_some())),
            ..Self::default()
        }
    }

    /// All that the variable at `path` states.
    pub fn of(dataset: &Dataset, path: &VariablePath) -> Self {
        let variable = &dataset.variables[path];
        let placed = match variable.is_on_map() {
            true => Self::of_map(dataset, path),
            // The variables of a pattern's `{var}` come from different inputs, and share one grid mapping.
            false => Self::of_crs(variable.georeference.crs.clone().filter(|_| variable.dims.is_empty())),
        };
        Self {
            calendar: dataset.time_units(path).map(|time| time.calendar),
            // Bounds without units have their coordinate's.
            units: (variable.role != Role::Bounds || variable.units.text().is_some()).then(|| variable.units.clone()),
            flags: Some(FlagMeanings::of(variable)),
            ..placed
        }
    }
}

/// How two arrays meet.
#[derive(Clone, Copy)]
pub(crate) struct Meeting {
    /// True if one array's description will stand for both. An operand that is not placed takes the other's place.
    pub is_join: bool,
    /// The positions of each side that meet, and how many, along the rows and then along the columns of a map.
    pub plane: Option<[([AxisMap; 2], u64); 2]>,
}

impl Meeting {
    /// A meeting of placements with no transform, in which a CRS on one side alone is no mismatch.
    pub const WHOLE: Self = Self { is_join: false, plane: None };
}

/// The first way in which two arrays cannot meet. Callers word the message, as only they know the remedy.
pub(crate) enum Mismatch {
    Calendars([Calendar; 2]),
    Units,
    /// The flags that only the first has, and those that only the second has.
    Flags([FlagMeanings; 2]),
    Crs([Arc<Crs>; 2]),
    /// One side has this CRS, and the other has none.
    NoCrs(Arc<Crs>),
    Transforms([Option<Affine>; 2]),
    ControlPoints,
}

pub(crate) fn align(one: &Placement, other: &Placement, meeting: Meeting) -> Result<(), Mismatch> {
    match (one.calendar, other.calendar, &one.units, &other.units) {
        (Some(one), Some(other), ..) if !share_dates(one, other) => return Err(Mismatch::Calendars([one, other])),
        // Times in other units are converted.
        (Some(_), Some(_), ..) => {}
        (None, None, Some(one), Some(other)) if !one.is_same(other) => return Err(Mismatch::Units),
        (None, None, ..) => {}
        _ => return Err(Mismatch::Units),
    }
    if let (Some(one), Some(other)) = (&one.flags, &other.flags)
        && if meeting.is_join { one != other } else { one.contradicts(other) }
    {
        return Err(Mismatch::Flags([one.without(other), other.without(one)]));
    }
    check_crs(one, other, meeting)?;
    let is_placed = |side: &Placement| !side.control_points.is_empty() || side.grid.transform.is_some();
    if one.control_points != other.control_points && (meeting.is_join || (is_placed(one) && is_placed(other))) {
        return Err(Mismatch::ControlPoints);
    }
    check_rotated(one, other, meeting)
}

/// Whether a day has the same date in both calendars, in the years that data has.
fn share_dates(one: Calendar, other: Calendar) -> bool {
    one.shares_days_with(other) && (one == Calendar::Julian) == (other == Calendar::Julian)
}

fn check_crs(one: &Placement, other: &Placement, meeting: Meeting) -> Result<(), Mismatch> {
    let (crs, bare) = match (&one.grid.crs, &other.grid.crs) {
        (None, None) => return Ok(()),
        (Some(one), Some(other)) if one.is_same(other) => return Ok(()),
        (Some(one), Some(other)) => return Err(Mismatch::Crs([one.clone(), other.clone()])),
        (Some(crs), None) => (crs, other),
        (None, Some(crs)) => (crs, one),
    };
    // Longitudes and latitudes with no CRS count as WGS 84. CF lets a mask go without a grid mapping, so equal
    // coordinates place an operand. A transform means nothing without its CRS.
    let is_known = match meeting.is_join {
        true => bare.is_in_degrees && crs.is_same(&Crs::from_code(WGS_84)),
        false => bare.grid.transform.is_none() || (bare.is_in_degrees && crs.is_geographic()),
    };
    if is_known { Ok(()) } else { Err(Mismatch::NoCrs(crs.clone())) }
}

/// Compares transforms that are rotated. Any other gives each dimension labels, which are compared there.
fn check_rotated(one: &Placement, other: &Placement, meeting: Meeting) -> Result<(), Mismatch> {
    let transforms = [one.grid.transform, other.grid.transform];
    let is_rotated = transforms.iter().flatten().any(|[_, b, _, d, ..]| *b != 0.0 || *d != 0.0);
    let Some(plane) = meeting.plane.filter(|_| is_rotated) else { return Ok(()) };
    let is_aligned = match transforms {
        [Some(first), Some(second)] => are_together([first, second], plane),
        _ if one.has_coordinates && other.has_coordinates => true,
        _ => !meeting.is_join && !one.has_coordinates && !other.has_coordinates,
    };
    if is_aligned { Ok(()) } else { Err(Mismatch::Transforms(transforms)) }
}

/// Whether the corner pixels of the first map have their centres where the second's pixels are.
fn are_together(transforms: [Affine; 2], plane: [([AxisMap; 2], u64); 2]) -> bool {
    let [(rows, height), (columns, width)] = plane;
    let [a, b, _, d, e, _] = transforms[1];
    let corners = [0, height.saturating_sub(1)].map(|row| [0, width.saturating_sub(1)].map(|column| (row, column)));
    corners.into_iter().flatten().all(|(row, column)| {
        let [first, second] = [0, 1].map(|side| {
            let [a, b, c, d, e, f] = transforms[side];
            let (row, column) = (rows[side].at(row) as f64 + 0.5, columns[side].at(column) as f64 + 0.5);
            (a * column + b * row + c, d * column + e * row + f)
        });
        let (x, y, area) = (first.0 - second.0, first.1 - second.1, a * e - b * d);
        // A resampled pixel need only hold the centre of the finer one.
        let tolerance = |[fine, coarse]: [AxisMap; 2]| if coarse.repeat > fine.repeat { 0.5 } else { TOLERANCE };
        first == second
            || (((e * x - b * y) / area).abs() <= tolerance(columns)
                && ((a * y - d * x) / area).abs() <= tolerance(rows))
    })
}
