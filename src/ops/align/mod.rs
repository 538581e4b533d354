//! Whether two arrays can meet: as operands, as inputs that are joined, or as a store and what is added to it.

pub(super) mod operands;

use std::sync::Arc;

use super::coordinates::compare::Coordinate;
use crate::crs::Crs;
use crate::dataset::{Affine, AxisKind, Grid};
use crate::expr::AxisMap;
use crate::time::calendar::Calendar;

/// The pixels of two operands are in one place if their centres are closer than this share of a pixel.
const OPERAND_TOLERANCE: f64 = 0.01;
/// The tolerance, as a share of a pixel, for whole grids of which only one is written.
const GRID_TOLERANCE: f64 = 1e-4;

/// The facts about one array that [`align`] compares. The caller leaves out those that it does not need compared.
#[derive(Clone, Default)]
pub(crate) struct Placement<'a> {
    /// The calendar, if the values are times.
    pub calendar: Option<Calendar>,
    pub units: Option<&'a str>,
    pub grid: Grid,
    /// Values that have to be equal, such as those of a coordinate.
    pub values: Option<&'a Coordinate>,
}

impl<'a> Placement<'a> {
    pub fn of_crs(crs: Option<Arc<Crs>>) -> Self {
        Self { grid: Grid { crs, transform: None }, ..Self::default() }
    }

    pub fn of_values(values: &'a Coordinate) -> Self {
        Self { values: Some(values), ..Self::default() }
    }
}

/// The positions at which two arrays meet.
#[derive(Clone, Copy)]
pub(crate) enum Meeting {
    /// The arrays meet everywhere. `longest` is the length of the longest dimension, along which an error in a pixel's
    /// size adds up.
    Whole { longest: u64 },
    /// The arrays meet at `len` positions along one axis, which `maps` gives for each side.
    Along { kind: AxisKind, maps: [AxisMap; 2], len: u64 },
}

impl Meeting {
    /// A meeting of whole arrays, for placements with no transform.
    pub const WHOLE: Self = Self::Whole { longest: 1 };
}

/// The first way in which two arrays cannot meet. Callers word the message, as only they know the remedy.
pub(crate) enum Mismatch {
    Calendars([Calendar; 2]),
    Units,
    Crs([Arc<Crs>; 2]),
    Transforms([Affine; 2]),
    Values { position: u64 },
}

/// Both values, if both sides state one. A fact that only one side states is not a mismatch.
fn both<T>(one: Option<T>, other: Option<T>) -> Option<[T; 2]> {
    Some([one?, other?])
}

pub(crate) fn align(one: &Placement, other: &Placement, meeting: Meeting) -> Result<(), Mismatch> {
    match (one.calendar, other.calendar) {
        (Some(one), Some(other)) if !share_dates(one, other) => return Err(Mismatch::Calendars([one, other])),
        // Times in other units are converted.
        (Some(_), Some(_)) => {}
        (None, None) if both(one.units, other.units).is_none_or(|[one, other]| one.trim() == other.trim()) => {}
        _ => return Err(Mismatch::Units),
    }
    if let Some([one, other]) = both(one.grid.crs.as_ref(), other.grid.crs.as_ref())
        && one.differs(other)
    {
        return Err(Mismatch::Crs([one.clone(), other.clone()]));
    }
    if let Some(transforms) = both(one.grid.transform, other.grid.transform)
        && are_apart(transforms, meeting)
    {
        return Err(Mismatch::Transforms(transforms));
    }
    let Some([one, other]) = both(one.values, other.values) else { return Ok(()) };
    let (maps, len) = match meeting {
        Meeting::Whole { .. } => ([AxisMap::IDENTITY; 2], one.column.len()),
        Meeting::Along { maps, len, .. } => (maps, len),
    };
    one.first_difference(other, maps, len).map_or(Ok(()), |position| Err(Mismatch::Values { position }))
}

/// Whether a day has the same date in both calendars, in the years that data has.
fn share_dates(one: Calendar, other: Calendar) -> bool {
    one.shares_days_with(other) && (one == Calendar::Julian) == (other == Calendar::Julian)
}

/// The map coordinate that changes most along an axis: at the axis's start, and for each pixel.
fn start_and_step([a, _, c, _, e, f]: Affine, kind: AxisKind) -> (f64, f64) {
    if kind == AxisKind::X { (c, a) } else { (f, e) }
}

fn are_apart([one, other]: [Affine; 2], meeting: Meeting) -> bool {
    match meeting {
        Meeting::Whole { longest } => {
            let reach = |term: usize| if term % 3 == 2 { 1.0 } else { longest as f64 };
            (0..6).any(|term| (one[term] - other[term]).abs() * reach(term) > GRID_TOLERANCE * one[0].hypot(one[1]))
        }
        Meeting::Along { kind, maps, len } => {
            let sides = [one, other].map(|transform| start_and_step(transform, kind));
            let centre = |side: usize, i| sides[side].0 + sides[side].1 * (maps[side].at(i) as f64 + 0.5);
            // A resampled pixel need only hold the centre of the finer one.
            let tolerance = sides[1].1.abs() * if maps[1].repeat > maps[0].repeat { 0.5 } else { OPERAND_TOLERANCE };
            len > 0 && [0, len - 1].into_iter().any(|i| (centre(0, i) - centre(1, i)).abs() > tolerance)
        }
    }
}
