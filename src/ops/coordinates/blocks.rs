//! The labels and bounds of blocks of neighbours.

use std::ops::Range;

use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::kernel::PackedInts;

use super::labels::{CoordinateLabels, Numbers};

pub(crate) const TURN: f64 = 360.0;

fn blocks(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(size).map(move |first| first..len.min(first.saturating_add(size)))
}

/// The whole turns that bring a longitude within half a turn of `near`.
fn turns_towards(longitude: f64, near: f64) -> f64 {
    if (longitude - near).abs() > TURN / 2.0 { ((near - longitude) / TURN).round() * TURN } else { 0.0 }
}

/// The values at these positions. Longitudes go on across the seam, from 359 to 360 and not to 0.
fn continued(numbers: &Numbers, positions: Range<usize>) -> impl Iterator<Item = f64> {
    let mut last = f64::NAN;
    positions.map(move |i| {
        let value = numbers.values.get(i).to_f64();
        last = if numbers.is_longitude { value + turns_towards(value, last) } else { value };
        last
    })
}

/// The mean of each block's labels. On a grid a short last block lies where a whole one would. `None` for text.
pub(super) fn means(labels: &CoordinateLabels, size: usize, is_on_grid: bool) -> Option<CoordinateLabels> {
    let numbers = match labels {
        CoordinateLabels::Times(calendar, times) => {
            return Some(CoordinateLabels::Times(*calendar, mean_times(times, size)));
        }
        CoordinateLabels::Numbers(numbers) => numbers,
        CoordinateLabels::Text(_) => return None,
    };
    let len = numbers.values.len();
    let step = match continued(numbers, 0..len).last().filter(|_| is_on_grid && len > 1) {
        Some(last) => (last - numbers.values.get(0).to_f64()) / (len - 1) as f64,
        None => 0.0,
    };
    let west = if numbers.values.iter().any(|value| value.to_f64() < 0.0) { -TURN / 2.0 } else { 0.0 };
    let mean = |block: Range<usize>| {
        let known = || continued(numbers, block.clone()).filter(|value| !value.is_nan());
        let mean = known().sum::<f64>() / known().count() as f64 + step * (size - block.len()) as f64 / 2.0;
        let is_stated = |(value, i): (f64, usize)| value.is_nan() || value == numbers.values.get(i).to_f64();
        let crosses_seam = numbers.is_longitude && !continued(numbers, block.clone()).zip(block).all(is_stated);
        Number::Float(if crosses_seam { west + (mean - west).rem_euclid(TURN) } else { mean })
    };
    let dtype = if numbers.dtype == DType::Float32 { numbers.dtype } else { DType::Float64 };
    let values = blocks(len, size).map(mean).collect();
    Some(CoordinateLabels::Numbers(Numbers { values, dtype, unit: numbers.unit.clone(), ..*numbers }))
}

fn mean_times(times: &PackedInts, size: usize) -> PackedInts {
    // Most readers have no finer times than microseconds.
    let unit = if times.present().all(|time| time % 1000 == 0) { 1000 } else { 1 };
    let mean = |block: Range<usize>| {
        let (sum, count) =
            block.filter_map(|i| times.get(i)).fold((0, 0), |(sum, count), time| (sum + time, count + 1));
        (count > 0).then(|| (sum / unit + count / 2).div_euclid(count) * unit)
    };
    blocks(times.len(), size).map(mean).collect()
}

/// The edges that span each block's cells, which ascend or descend as the first cell's do. `means` label the blocks.
pub(super) fn spans(
    edges: &[CoordinateLabels; 2],
    size: usize,
    means: &CoordinateLabels,
) -> Option<[CoordinateLabels; 2]> {
    match edges {
        [CoordinateLabels::Times(calendar, first), CoordinateLabels::Times(_, second)] => {
            let descends = first.get(0) > second.get(0);
            Some([descends, !descends].map(|is_greatest| {
                let end = |block: Range<usize>| {
                    let all = block.flat_map(|i| [first.get(i), second.get(i)]).flatten();
                    if is_greatest { all.max() } else { all.min() }
                };
                CoordinateLabels::Times(*calendar, blocks(first.len(), size).map(end).collect())
            }))
        }
        [CoordinateLabels::Numbers(first), CoordinateLabels::Numbers(second)] => {
            let CoordinateLabels::Numbers(means) = means else { return None };
            // A cell's edges, beside `near` if they are longitudes.
            let cell = |i: usize, near: f64| {
                let edges = [first.values.get(i), second.values.get(i)];
                if !means.is_longitude || (edges[0].to_f64() - edges[1].to_f64()).abs() == TURN {
                    return edges;
                }
                edges.map(|edge| match turns_towards(edge.to_f64(), near) {
                    0.0 => edge,
                    turns => Number::Float(edge.to_f64() + turns),
                })
            };
            let descends =
                matches!(cell(0, first.values.get(0).to_f64()), [one, other] if one.to_f64() > other.to_f64());
            Some([descends, !descends].map(|is_greatest| {
                let end = |(n, block): (usize, Range<usize>)| {
                    let all = block.flat_map(|i| cell(i, means.values.get(n).to_f64())).filter(|edge| !edge.is_nan());
                    let order = |one: &Number, other: &Number| one.to_f64().total_cmp(&other.to_f64());
                    if is_greatest { all.max_by(order) } else { all.min_by(order) }.unwrap_or(Number::Float(f64::NAN))
                };
                let values = blocks(first.values.len(), size).enumerate().map(end).collect();
                CoordinateLabels::Numbers(Numbers { values, unit: first.unit.clone(), ..*first })
            }))
        }
        _ => None,
    }
}
