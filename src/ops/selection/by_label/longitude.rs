//! Ranges of longitude, which may cross the seam of the grid.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::Result;

use super::find::{Found, Miss, between};
use crate::dataset::{Dataset, Variable, VariablePath};
use crate::ops::Context;
use crate::ops::coordinates::blocks::TURN;
use crate::ops::coordinates::compare::Coordinate;
use crate::ops::coordinates::labels::Numbers;
use crate::ops::coordinates::values;

/// A little more than the last digit of a `float32` near 360.
const FLOAT32_MARGIN: f64 = 4e-5;

/// The offset that brings a longitude to within one turn east of `west`.
pub(super) fn shift(longitude: f64, west: f64) -> f64 {
    -TURN * ((longitude - west) / TURN).floor()
}

/// Finds the longitudes eastwards from `first` to `last`. On a descending coordinate, the bounds may also descend.
pub(super) fn range(numbers: &Numbers, first: Number, last: Number) -> Result<Found, Miss> {
    let (len, value) = (numbers.values.len(), |index: usize| numbers.values.get(index).to_f64());
    let plain = between(numbers, [first, last].map(|bound| Some(numbers.narrowed(bound))));
    let (west, mut east) = (first.to_f64(), last.to_f64());
    let is_reversed = west > east;
    let descends = len > 1 && (1..len).all(|i| value(i) < value(i - 1));
    if !(east - west).is_finite() || (is_reversed && descends) {
        return Ok(plain);
    }
    // A `float32` longitude is up to a last digit off the number that was meant. The margin never reaches a neighbour.
    let steps = || (1..len).map(|index| (value(index) - value(index - 1)).abs());
    let margin = steps().filter(|&step| step > 0.0).fold(FLOAT32_MARGIN, |margin, step| margin.min(step / 4.0));
    let tolerance = if numbers.dtype == DType::Float32 { margin } else { numbers.tolerance.max(1e-10) };
    let west = west - tolerance;
    east += if is_reversed { shift(east, west) } else { 0.0 };
    let moved = |index: u32| value(index as usize) + shift(value(index as usize), west);
    let mut positions = Vec::from_iter((0..len as u32).filter(|&index| moved(index) <= east + tolerance));
    positions.sort_unstable_by(|&one, &other| moved(one).total_cmp(&moved(other)).then(one.cmp(&other)));
    // Some grids have both 0 and 360. Points such as stations are in no order, and may share a longitude.
    let is_grid = descends || (1..len).all(|i| value(i) > value(i - 1));
    positions.dedup_by(|later, earlier| is_grid && moved(*later) - moved(*earlier) <= tolerance);
    let is_plain = |&index: &u32| {
        let count = plain.positions.count_up_to(index.into());
        count > 0 && plain.positions.at(count - 1) == u64::from(index)
    };
    if !is_reversed && (positions.len() <= plain.positions.len() || positions.iter().all(is_plain)) {
        return Ok(plain);
    }
    let step = steps().fold(0.0, f64::max);
    let has_hole = positions.windows(2).any(|pair| moved(pair[1]) - moved(pair[0]) > 2.0 * step);
    if is_reversed && (has_hole || positions.is_empty()) && !plain.positions.is_empty() {
        let why = format!("a range of longitude runs east, and the way from {first} to {last} leaves this grid");
        return Err(Miss { why, instead: Some(format!("{last}..{first}")) });
    }
    let is_moved = positions.iter().any(|&index| moved(index) != value(index as usize));
    Ok(Found { west: is_moved.then_some(west), ..Found::of(positions.into_iter().map(|index| index as usize)) })
}

/// Moves the longitudes at `path`, and their bounds, to within one turn east of `west`.
pub(super) fn rewrite(context: &mut Context, dataset: &mut Dataset, path: &VariablePath, west: f64) -> Result<()> {
    let read = |context: &Context, variable: &Variable| -> Result<Vec<f64>> {
        let coordinate = Coordinate::read(&context.sources, variable)?;
        Ok((0..coordinate.column.len()).map(|i| coordinate.number(i).map_or(f64::NAN, Number::to_f64)).collect())
    };
    let centres = read(context, &dataset.variables[path])?;
    let bounds = dataset.bounds(path);
    for path in std::iter::once(path.to_owned()).chain(bounds) {
        let old = dataset.variables[&path].clone();
        let (stored, cf) = (read(context, &old)?, old.numeric()?);
        let moved =
            |(i, value): (usize, &f64)| Number::Float(value + shift(centres[i * centres.len() / stored.len()], west));
        let numbers = Vec::from_iter(stored.iter().enumerate().map(moved));
        let fits =
            cf.dtype.kind() == Kind::Float || numbers.iter().all(|&number| Scalar::exact(cf.dtype, number).is_some());
        let dtype = if fits && !cf.is_packed() { cf.dtype } else { DType::Float64 };
        dataset.variables[&path] =
            Arc::new(values::of_numbers(context, &dataset.location, &old, old.dims.clone(), dtype, numbers)?);
    }
    Ok(())
}
