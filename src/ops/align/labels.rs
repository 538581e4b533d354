//! What says where an array's positions lie, and whether those of two arrays are the same places.

use std::collections::HashMap;
use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::Result;

use super::stored::StoredValues;
use crate::dataset::{AxisKind, Dataset, Dimension, Spacing, VariablePath};
use crate::expr::{AxisMap, LabelOrder};
use crate::ops::coordinates::compare::Coordinate;
use crate::ops::coordinates::labels::{CoordinateLabels, is_rows_of_characters};
use crate::source::Sources;
use crate::time::dates::{self, Instant};
use crate::units::UnitFormula;

/// Two labels are equal within this share of their step.
pub(crate) const TOLERANCE: f64 = 1e-3;
/// The relative error that arithmetic leaves in a label that has no neighbour, and so no step.
const NOISE: f64 = 1e-12;
const TURN: f64 = 360.0;

/// What labels one dimension. A coordinate is not read until it is compared.
#[derive(Clone)]
pub(crate) enum LabelSource {
    Coordinate(StoredValues),
    Transform {
        spacing: Spacing,
        is_longitude: bool,
    },
    /// An OME image's pixel size and position.
    Image(Spacing),
    /// An image's channel names, the labels that an array has recorded, or rows of characters.
    Names(Arc<[String]>),
}

impl LabelSource {
    /// What labels one dimension of the variable at `path`. `None` if nothing does.
    pub fn of(sources: &Sources, dataset: &Dataset, path: &VariablePath, dim: &Dimension) -> Result<Option<Self>> {
        if dataset.coordinate(path, dim)?.is_some()
            && let Some(found) = dim.name.as_ref().and_then(|name| dataset.resolve(path, name))
        {
            return Ok(Some(Self::Coordinate(StoredValues::at(sources, dataset, &found))));
        }
        let named = dim.name.as_ref().and_then(|name| dataset.variables.get(&dataset.resolve(path, name)?));
        if named.is_some_and(|rows| is_rows_of_characters(rows) && rows.dims[0].len == dim.len)
            && let Some(CoordinateLabels::Text(names)) = CoordinateLabels::along(sources, dataset, path, dim)?
        {
            return Ok(Some(Self::Names(names.into())));
        }
        if dim.axis.labels.iter().any(|label| !label.is_empty()) {
            return Ok(Some(Self::Names(dim.axis.labels.clone())));
        }
        if let Some(spacing) = &dim.axis.spacing {
            // OME requires a scale, so an image that was never calibrated states 1.
            let is_calibrated = spacing.unit.is_some() || spacing.step != 1.0 || spacing.start != 0.0;
            return Ok(is_calibrated.then(|| Self::Image(spacing.clone())));
        }
        let grid = dataset.grid(path);
        let (step, corner) = match (grid.transform, dim.axis.kind) {
            (Some([step, 0.0, corner, 0.0, ..]), AxisKind::X) | (Some([_, 0.0, _, 0.0, step, corner]), AxisKind::Y) => {
                (step, corner)
            }
            _ => return Ok(None),
        };
        let is_longitude = dim.axis.kind == AxisKind::X && grid.crs.is_some_and(|crs| crs.is_geographic());
        Ok(Some(Self::Transform { spacing: Spacing { start: corner + step / 2.0, step, unit: None }, is_longitude }))
    }

    /// Whether both are known to be one grid, without reading either.
    pub fn is_one_grid(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Coordinate(one), Self::Coordinate(other)) => one.is_in_one_array_with(other),
            (Self::Transform { spacing: one, .. }, Self::Transform { spacing: other, .. })
            | (Self::Image(one), Self::Image(other)) => one == other,
            (Self::Names(one), Self::Names(other)) => one == other,
            _ => false,
        }
    }

    /// What messages call labels of this kind.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Coordinate(_) => "coordinates",
            Self::Transform { .. } => "transforms",
            Self::Image(_) => "pixel sizes or positions",
            Self::Names(_) => "labels or channel names",
        }
    }

    pub fn read(&self) -> Result<AxisLabels> {
        let spaced = |spacing: &Spacing, is_image| {
            let unit = spacing.unit.as_deref().map(UnitFormula::parse);
            AxisLabels { unit, ..AxisLabels::new(LabelValues::Spaced { spacing: spacing.clone(), is_image }) }
        };
        Ok(match self {
            Self::Coordinate(stored) => stored.read()?,
            Self::Transform { spacing, is_longitude } => {
                AxisLabels { is_longitude: *is_longitude, ..spaced(spacing, false) }
            }
            Self::Image(spacing) => spaced(spacing, true),
            Self::Names(names) => AxisLabels::new(LabelValues::Names(names.clone())),
        })
    }
}

pub(super) enum LabelValues {
    /// The elements of a coordinate of this shape, in C order.
    Stored(Box<Coordinate>, Vec<u64>),
    Spaced {
        spacing: Spacing,
        is_image: bool,
    },
    Names(Arc<[String]>),
}

/// The labels of a dimension, or the elements of a coordinate of any rank.
pub(crate) struct AxisLabels {
    pub(super) values: LabelValues,
    pub(super) unit: Option<UnitFormula>,
    pub(super) is_longitude: bool,
    /// Whether the labels are heights and not depths, if they are either.
    pub(super) is_upwards: Option<bool>,
}

enum LabelValue {
    Missing,
    Number(Number),
    /// An instant, and how far rounding to the stored type may have moved it.
    Time(Instant, f64),
    Text(Vec<u8>),
}

/// The positions that `map` picks, and how many.
pub(crate) type Taken = (AxisMap, u64);

impl AxisLabels {
    pub(super) fn new(values: LabelValues) -> Self {
        Self { values, unit: None, is_longitude: false, is_upwards: None }
    }

    pub(super) fn coordinate(&self) -> Option<&Coordinate> {
        if let LabelValues::Stored(coordinate, _) = &self.values { Some(coordinate) } else { None }
    }

    fn at(&self, i: u64) -> LabelValue {
        match &self.values {
            LabelValues::Stored(coordinate, _) if coordinate.is_missing(i) => LabelValue::Missing,
            LabelValues::Stored(coordinate, _) => match (coordinate.instant(i), coordinate.number(i)) {
                (Some((instant, error)), _) => LabelValue::Time(instant, error),
                (None, Some(number)) => LabelValue::Number(number),
                (None, None) => LabelValue::Text(coordinate.column.content(i)),
            },
            LabelValues::Spaced { spacing, .. } => {
                LabelValue::Number(Number::Float(spacing.start + spacing.step * i as f64))
            }
            LabelValues::Names(names) => {
                LabelValue::Text(names.get(i as usize).map_or(Vec::new(), |name| name.clone().into()))
            }
        }
    }

    /// Label `i`, as a time or a number if `other` has those. An array records the labels from its inputs' names as text.
    fn parsed_at(&self, i: u64, other: &Self) -> LabelValue {
        let (LabelValues::Names(names), false) = (&self.values, other.are_names()) else { return self.at(i) };
        let text = names.get(i as usize).map_or("", String::as_str);
        let parsed = match other.coordinate().and_then(|coordinate| coordinate.time) {
            Some(time) => dates::parse_period(text, time.calendar).map(|period| LabelValue::Time(period.start, 0.0)),
            None => text.parse().ok().map(LabelValue::Number),
        };
        parsed.unwrap_or_else(|| self.at(i))
    }

    pub fn are_names(&self) -> bool {
        self.coordinate().is_none_or(|coordinate| coordinate.column.len() > 0)
            && matches!(self.at(0), LabelValue::Text(_))
    }

    pub fn are_times(&self) -> bool {
        self.coordinate().is_some_and(|coordinate| coordinate.time.is_some())
    }

    /// One label, for a message.
    pub fn shown(&self, i: u64) -> String {
        match (self.at(i), self.coordinate().and_then(|coordinate| coordinate.time)) {
            (LabelValue::Time(instant, _), Some(time)) => dates::format(instant, time.calendar),
            (LabelValue::Number(number), _) => number.to_string(),
            (LabelValue::Text(text), _) => format!("{:?}", String::from_utf8_lossy(&text)),
            _ => "missing".to_owned(),
        }
    }

    fn position(&self, i: u64) -> Option<f64> {
        match self.at(i) {
            LabelValue::Number(number) => Some(number.to_f64()),
            LabelValue::Time(instant, _) => Some(instant as f64),
            LabelValue::Missing | LabelValue::Text(_) => None,
        }
    }

    /// The distance from label `i` to its nearer neighbour. `None` if no neighbour differs from it.
    fn step(&self, i: u64) -> Option<f64> {
        let (coordinate, shape) = match &self.values {
            LabelValues::Stored(coordinate, shape) => (coordinate, shape),
            LabelValues::Spaced { spacing, .. } => return Some(spacing.step.abs()),
            LabelValues::Names(_) => return None,
        };
        let (own, mut stride) = (self.position(i)?, 1);
        let steps = shape.iter().rev().filter_map(|&len| {
            let at = i / stride % len;
            let neighbours = [(at > 0).then(|| i - stride), (at + 1 < len).then(|| i + stride)];
            stride *= len;
            let distance = |neighbour| Some(distance(own, self.position(neighbour)?, self.is_longitude));
            neighbours.into_iter().flatten().filter_map(distance).filter(|step| step.is_normal()).reduce(f64::min)
        });
        // Latitudes hardly change along a row, so a map's step is the greatest. Times can differ by the least.
        steps.reduce(if coordinate.time.is_some() { f64::min } else { f64::max })
    }

    fn is_float32(&self) -> bool {
        self.coordinate().is_some_and(|coordinate| coordinate.column.dtype() == Some(DType::Float32))
    }

    /// The first of `len` positions at which the labels differ, where `maps` says which of them meet. A resampled
    /// `other` must have each label of `self` within one of its own cells.
    pub fn first_difference(&self, other: &Self, maps: [AxisMap; 2], len: u64) -> Option<u64> {
        let Some(pair) = LabelPair::new(self, other) else { return (len > 0).then_some(0) };
        let is_resampled = maps[1].repeat > maps[0].repeat;
        let differs = |&i: &u64| !pair.is_same(maps[0].at(i), maps[1].at(i), is_resampled);
        match (&self.values, &other.values) {
            (LabelValues::Stored(one, _), LabelValues::Stored(other, _))
                if maps[0] == maps[1] && pair.factor == 1.0 && one.is_stored_like(other) =>
            {
                None
            }
            // An error in the step shows by the second label, or adds up to the last.
            (LabelValues::Spaced { .. }, LabelValues::Spaced { .. }) => {
                (0..len.min(2)).chain(len.checked_sub(1)).find(differs)
            }
            _ => (0..len).find(differs),
        }
    }

    /// Whether the first label is within a step of the first label of `coarse`.
    pub(super) fn starts_within_a_step_of(&self, coarse: &Self) -> bool {
        let Some(pair) = LabelPair::new(self, coarse) else { return false };
        match (self.position(0), coarse.position(0), coarse.step(0)) {
            (Some(own), Some(theirs), Some(step)) => {
                distance(own, theirs * pair.factor, pair.wraps) <= step * pair.factor
            }
            _ => true,
        }
    }

    /// The order in which `other` has the labels of `self`. `None` unless it has each of them, and only once.
    pub fn order_in(&self, (own, len): Taken, other: &Self, (theirs, their_len): Taken) -> Option<LabelOrder> {
        let pair = LabelPair::new(self, other)?;
        let agrees = |map| len == their_len && self.first_difference(other, [own, map], len).is_none();
        let backwards = AxisMap::reversed(their_len);
        let (order, map) = if agrees(theirs) {
            (LabelOrder::Same, AxisMap::IDENTITY)
        } else if !self.are_names() && theirs.after(backwards).is_some_and(agrees) {
            (LabelOrder::Reversed, backwards)
        } else {
            return pair.positions((own, len), (theirs, their_len)).map(|found| LabelOrder::Listed(found.into()));
        };
        // Longitudes that are a turn apart are the same places, under labels that cannot stand in for each other.
        let is_turned = |i| match (self.position(own.at(i)), other.position(theirs.at(map.at(i)))) {
            (Some(one), Some(two)) => (one - two * pair.factor).abs() > TURN / 2.0,
            _ => false,
        };
        if pair.factor != 1.0 || (pair.wraps && (0..len).any(is_turned)) {
            return Some(LabelOrder::Listed((0..len).map(|i| map.at(i)).collect()));
        }
        Some(order)
    }
}

fn distance(one: f64, other: f64, wraps: bool) -> f64 {
    let distance = (one - other).abs();
    if wraps { (distance % TURN).min(TURN - distance % TURN) } else { distance }
}

/// The labels of two arrays, which are known to count the same thing.
struct LabelPair<'a> {
    one: &'a AxisLabels,
    other: &'a AxisLabels,
    /// The size of the second's unit, in the first's.
    factor: f64,
    wraps: bool,
}

impl<'a> LabelPair<'a> {
    fn new(one: &'a AxisLabels, other: &'a AxisLabels) -> Option<Self> {
        if let (Some(one), Some(other)) = (one.coordinate(), other.coordinate())
            && !one.is_comparable_with(other)
        {
            return None;
        }
        if matches!((one.is_upwards, other.is_upwards), (Some(one), Some(other)) if one != other) {
            return None;
        }
        let factor = match (&one.unit, &other.unit) {
            (Some(own), Some(theirs)) if own.is_physical() && theirs.is_physical() => theirs.size_in(own)?,
            _ => 1.0,
        };
        Some(Self { one, other, factor, wraps: one.is_longitude || other.is_longitude })
    }

    fn is_same(&self, here: u64, there: u64, is_resampled: bool) -> bool {
        let Self { one, other, factor, wraps } = *self;
        let has_float32 = one.is_float32() || other.is_float32();
        let (distance, rounding, size) = match (one.parsed_at(here, other), other.parsed_at(there, one)) {
            (LabelValue::Missing, LabelValue::Missing) => return true,
            (LabelValue::Text(own), LabelValue::Text(theirs)) => return own == theirs,
            (LabelValue::Time(own, own_error), LabelValue::Time(theirs, their_error)) => {
                let distance = own.abs_diff(theirs) as f64;
                if distance <= (own_error + their_error).ceil() {
                    return true;
                }
                (distance, 0.0, 0.0)
            }
            (LabelValue::Number(own), LabelValue::Number(theirs)) => {
                let narrow = |number| Scalar::nearest(DType::Float32, number);
                if factor == 1.0 && (own.same(theirs) || (has_float32 && narrow(own) == narrow(theirs))) {
                    return true;
                }
                // Whole numbers without units are identifiers.
                let are_whole = matches!((own, theirs), (Number::Int(_), Number::Int(_)));
                if are_whole && one.unit.is_none() && other.unit.is_none() && !is_resampled {
                    return false;
                }
                let (own, theirs) = (own.to_f64(), theirs.to_f64() * factor);
                let size = if own == 0.0 || theirs == 0.0 { 1.0 } else { own.abs().max(theirs.abs()) };
                (distance(own, theirs, wraps), if has_float32 { size * f64::from(f32::EPSILON) } else { 0.0 }, size)
            }
            _ => return false,
        };
        let steps = [one.step(here), other.step(there).map(|step| step * factor)];
        if let (true, Some(coarse)) = (is_resampled, steps[1]) {
            // Many writers put the first pixel's centre at the same place in every level of an image.
            let is_image = matches!(other.values, LabelValues::Spaced { is_image: true, .. });
            return distance < coarse * if is_image { 1.0 - TOLERANCE } else { 0.5 };
        }
        distance
            <= match steps.into_iter().flatten().reduce(f64::min) {
                Some(step) => (step * TOLERANCE).max(rounding.min(step / 4.0)),
                None => rounding.max(size * NOISE),
            }
    }

    /// For each of the first's labels, its position among the second's.
    fn positions(&self, (own, len): Taken, (theirs, their_len): Taken) -> Option<Vec<u64>> {
        if [self.one, self.other].iter().all(|side| side.coordinate().is_none() && !side.are_names()) && !self.wraps {
            return None;
        }
        let key = |position: f64| if self.wraps { position.rem_euclid(TURN) } else { position };
        let (mut by_name, mut sorted) = (HashMap::new(), Vec::new());
        for j in 0..their_len {
            match self.other.at(theirs.at(j)) {
                LabelValue::Text(name) => {
                    by_name.entry(name).and_modify(|known| *known = None).or_insert(Some(j));
                }
                _ => sorted.push((key(self.other.position(theirs.at(j))? * self.factor), j)),
            }
        }
        sorted.sort_unstable_by(|one, other| one.0.total_cmp(&other.0));
        let mut is_used = vec![false; their_len as usize];
        let find = |i| {
            let found = match self.one.at(own.at(i)) {
                LabelValue::Text(name) => (*by_name.get(&name).filter(|_| !name.is_empty())?)?,
                _ => {
                    let wanted = key(self.one.position(own.at(i))?);
                    let after = sorted.partition_point(|(key, _)| *key < wanted);
                    let near = [after + sorted.len().checked_sub(1)?, after].map(|place| sorted[place % sorted.len()]);
                    let away = |side: usize| distance(near[side].0, wanted, self.wraps);
                    let (_, j) = near[usize::from(away(1) <= away(0))];
                    self.is_same(own.at(i), theirs.at(j), false).then_some(j)?
                }
            };
            (!std::mem::replace(&mut is_used[found as usize], true)).then_some(found)
        };
        (0..len).map(find).collect()
    }
}
