//! Loops along one axis of a packed box of floats: filling gaps, interpolating and differentiating. The box is a series of
//! tables, each with a row for each position along the axis, and the loops run across its columns.

use super::Isa;
use super::element::{Real, all_items, items_mut};
use crate::dtype::DType;

/// The columns whose state is kept at once.
const LANES: usize = 32;
/// Past this many targets, a search in each column is quicker than a sweep for each target.
const MOST_SWEPT_TARGETS: usize = 32;

/// The extents of each table.
#[derive(Clone, Copy)]
pub struct Lines {
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
}

/// What takes the place of NaN.
#[derive(Clone, Copy)]
pub enum Filling<'a> {
    /// The last number before it, or after it, if that is at most `limit` rows away.
    Nearest { is_forward: bool, limit: u64 },
    /// The line between the numbers on either side, if their `positions` are at most `widest` apart.
    Linear { positions: &'a [f64], widest: f64 },
}

/// The weights of the steps from the row before and to the row after. Where rows are evenly spaced, the first is that
/// of the step across both.
pub type SlopeWeights = [f64; 2];

#[inline(always)]
fn on_line(target: f64, [x0, x1]: [f64; 2], [y0, y1]: [f64; 2]) -> f64 {
    if y0 == y1 { y0 } else { y0 + (y1 - y0) * ((target - x0) / (x1 - x0)) }
}

impl Lines {
    /// Fills the gaps of `values` in place.
    pub fn fill(self, isa: Isa, filling: Filling, values: &mut [u8]) {
        match self.dtype {
            DType::Float32 => self.fill_as::<f32>(isa, filling, items_mut::<f32>(values)),
            _ => self.fill_as::<f64>(isa, filling, items_mut::<f64>(values)),
        }
    }

    fn fill_as<F: Real>(self, isa: Isa, filling: Filling, values: &mut [F::Bytes]) {
        let Self { rows, columns, .. } = self;
        let (mut last, mut last_row) = (vec![F::nan(); columns], vec![0u64; columns]);
        for table in values.chunks_mut(rows * columns) {
            last.fill(F::nan());
            isa.run(
                (&mut last[..], &mut last_row[..]),
                table,
                #[inline(always)]
                |(last, last_row), table| match filling {
                    Filling::Nearest { is_forward, limit } => {
                        for step in 0..rows {
                            let row =
                                &mut table[if is_forward { step } else { rows - 1 - step } * columns..][..columns];
                            for ((own, last), last_row) in row.iter_mut().zip(&mut *last).zip(&mut *last_row) {
                                let (value, step) = (F::load(own), step as u64);
                                *last = if value.is_nan() { *last } else { value };
                                *last_row = if value.is_nan() { *last_row } else { step };
                                *own = if step.wrapping_sub(*last_row) <= limit { *last } else { F::nan() }.store();
                            }
                        }
                    }
                    Filling::Linear { positions, widest } => {
                        for row in 0..rows {
                            let mut ends_gap = false;
                            for (own, last_row) in table[row * columns..][..columns].iter().zip(&*last_row) {
                                ends_gap |= !F::load(own).is_nan() & (*last_row + 1 != row as u64);
                            }
                            for column in (0..columns).take_while(|_| ends_gap) {
                                let (start, end) = (last_row[column] as usize, F::load(&table[row * columns + column]));
                                let span = [positions[start], positions[row]];
                                if end.is_nan() || last[column].is_nan() || (span[1] - span[0]).abs() > widest {
                                    continue;
                                }
                                for gap in start + 1..row {
                                    let value = on_line(positions[gap], span, [last[column].double(), end.double()]);
                                    table[gap * columns + column] = F::of(value).canonical().store();
                                }
                            }
                            let own = table[row * columns..][..columns].iter().map(F::load);
                            for ((value, last), last_row) in own.zip(&mut *last).zip(&mut *last_row) {
                                *last = if value.is_nan() { *last } else { value };
                                *last_row = if value.is_nan() { *last_row } else { row as u64 };
                            }
                        }
                    }
                },
            );
        }
    }

    /// Fills `out` with the values at which the positions first reach each target, or with NaN where they never do.
    /// `out` and the targets have tables of `count` rows.
    pub fn interpolate(self, isa: Isa, [values, positions, targets]: [&[u8]; 3], count: usize, out: &mut [u8]) {
        let given = [values, positions, targets];
        match self.dtype {
            DType::Float32 => {
                self.interpolate_as::<f32>(isa, given.map(all_items::<f32>), count, items_mut::<f32>(out))
            }
            _ => self.interpolate_as::<f64>(isa, given.map(all_items::<f64>), count, items_mut::<f64>(out)),
        }
    }

    fn interpolate_as<F: Real>(self, isa: Isa, given: [&[F::Bytes]; 3], count: usize, out: &mut [F::Bytes]) {
        let (Self { rows, columns, .. }, mut line) = (self, Vec::new());
        for (number, out) in out.chunks_mut(count * columns).enumerate() {
            let [values, positions] = [given[0], given[1]].map(|all| &all[number * rows * columns..][..rows * columns]);
            let table = [values, positions, &given[2][number * count * columns..][..count * columns]];
            let swept = if count <= MOST_SWEPT_TARGETS { columns - columns % LANES } else { 0 };
            isa.run(
                table,
                out,
                #[inline(always)]
                |table, out| {
                    for first in (0..swept).step_by(LANES) {
                        (0..count).for_each(
                            #[inline(always)]
                            |target| self.sweep::<F>(table, first, target, out),
                        );
                    }
                },
            );
            (swept..columns).for_each(|column| self.search::<F>(table, column, &mut line, out));
        }
    }

    /// One target in the columns from `first` on. The rows go backwards, so that the first crossing is the one left.
    #[inline(always)]
    fn sweep<F: Real>(self, table: [&[F::Bytes]; 3], first: usize, target: usize, out: &mut [F::Bytes]) {
        let wanted = lanes::<F>(table[2], target * self.columns + first);
        let [mut x0, mut x1, mut y0, mut y1, mut next_x, mut next_y] = [[F::nan(); LANES]; 6];
        for row in (0..self.rows).rev() {
            let (y, x) =
                (lanes::<F>(table[0], row * self.columns + first), lanes::<F>(table[1], row * self.columns + first));
            for lane in 0..LANES {
                let is_met = reaches(wanted[lane], x[lane], next_x[lane]);
                x0[lane] = if is_met { x[lane] } else { x0[lane] };
                x1[lane] = if is_met { next_x[lane] } else { x1[lane] };
                y0[lane] = if is_met { y[lane] } else { y0[lane] };
                y1[lane] = if is_met { next_y[lane] } else { y1[lane] };
            }
            (next_x, next_y) = (x, y);
        }
        let out = &mut out[target * self.columns + first..][..LANES];
        for lane in 0..LANES {
            out[lane] = between(wanted[lane], [x0[lane], x1[lane]], [y0[lane], y1[lane]]).store();
        }
    }

    /// All the targets in one column. `line` is room for its positions.
    fn search<F: Real>(self, table: [&[F::Bytes]; 3], column: usize, line: &mut Vec<F>, out: &mut [F::Bytes]) {
        line.clear();
        line.extend(table[1][column..].iter().step_by(self.columns).map(F::load));
        let (rises, falls) = (line.is_sorted_by(|one, next| one < next), line.is_sorted_by(|one, next| one > next));
        let position = |row: usize| line.get(row).copied().unwrap_or(F::nan());
        let value = |row: usize| table[0].get(row * self.columns + column).map_or(F::nan(), F::load);
        for (out, target) in out[column..].iter_mut().zip(&table[2][column..]).step_by(self.columns) {
            let target = F::load(target);
            let passed = line.partition_point(|&own| if rises { own <= target } else { own >= target });
            let mut candidates = if rises || falls { passed.saturating_sub(1)..passed } else { 0..self.rows };
            let found = candidates.find(|&row| reaches(target, line[row], position(row + 1)));
            let at = |row| between(target, [line[row], position(row + 1)], [value(row), value(row + 1)]);
            *out = found.map_or(F::nan(), at).canonical().store();
        }
    }

    /// Fills `out` with the slope at each of the rows from `first` on, which have these weights.
    pub fn differentiate(self, isa: Isa, slopes: Slopes, values: &[u8], out: &mut [u8]) {
        match (self.dtype, slopes.is_even) {
            (DType::Float32, true) => self.differentiate_as::<f32, true>(isa, slopes, values, out),
            (DType::Float32, false) => self.differentiate_as::<f32, false>(isa, slopes, values, out),
            (_, true) => self.differentiate_as::<f64, true>(isa, slopes, values, out),
            (_, false) => self.differentiate_as::<f64, false>(isa, slopes, values, out),
        }
    }

    fn differentiate_as<F: Real, const IS_EVEN: bool>(self, isa: Isa, slopes: Slopes, values: &[u8], out: &mut [u8]) {
        let (Self { rows, columns, .. }, Slopes { first, weights, .. }) = (self, slopes);
        isa.run(
            (all_items::<F>(values), weights),
            items_mut::<F>(out),
            #[inline(always)]
            |(values, weights), out| {
                for (table, out) in values.chunks(rows * columns).zip(out.chunks_mut(weights.len() * columns)) {
                    // A single column is itself a run of neighbours, less the rows at the ends of the axis.
                    let inner = if columns == 1 { 1 - first..(rows - 1 - first).min(weights.len()) } else { 0..0 };
                    if !inner.is_empty() {
                        let (near, out) =
                            (&table[first + inner.start - 1..][..inner.len() + 2], &mut out[inner.clone()]);
                        for (place, (out, &weights)) in out.iter_mut().zip(&weights[inner.clone()]).enumerate() {
                            *out = slope::<F, IS_EVEN>([&near[place], &near[place + 1], &near[place + 2]], weights);
                        }
                    }
                    for place in (0..inner.start).chain(inner.end.max(inner.start)..weights.len()) {
                        let (row, out) = (first + place, &mut out[place * columns..][..columns]);
                        let before = &table[row.saturating_sub(1) * columns..][..columns];
                        let own = &table[row * columns..][..columns];
                        let after = &table[(row + 1).min(rows - 1) * columns..][..columns];
                        for column in 0..columns {
                            out[column] =
                                slope::<F, IS_EVEN>([&before[column], &own[column], &after[column]], weights[place]);
                        }
                    }
                }
            },
        );
    }
}

/// The rows whose slopes are wanted.
#[derive(Clone, Copy)]
pub struct Slopes<'a> {
    /// 1 if the tables start with a row that is only a neighbour, and else 0.
    pub first: usize,
    pub weights: &'a [SlopeWeights],
    pub is_even: bool,
}

#[inline(always)]
fn slope<F: Real, const IS_EVEN: bool>(near: [&F::Bytes; 3], weights: SlopeWeights) -> F::Bytes {
    let (before, own, after) = (F::load(near[0]).double(), F::load(near[1]).double(), F::load(near[2]).double());
    let slope =
        if IS_EVEN { (after - before) * weights[0] } else { (own - before) * weights[0] + (after - own) * weights[1] };
    F::of(slope).canonical().store()
}

#[inline(always)]
fn lanes<F: Real>(values: &[F::Bytes], first: usize) -> [F; LANES] {
    let (values, mut lanes) = (&values[first..][..LANES], [F::zero(); LANES]);
    for lane in 0..LANES {
        lanes[lane] = F::load(&values[lane]);
    }
    lanes
}

/// Whether the target is at `position`, or between it and the next.
#[inline(always)]
fn reaches<F: Real>(target: F, position: F, next: F) -> bool {
    (position == target) | (position < target) & (target < next) | (position > target) & (target > next)
}

/// A target that is met exactly takes that value, whatever the next is.
#[inline(always)]
fn between<F: Real>(target: F, [x0, x1]: [F; 2], [y0, y1]: [F; 2]) -> F {
    let blended = on_line(target.double(), [x0.double(), x1.double()], [y0.double(), y1.double()]);
    if x0 == target { y0 } else { F::of(blended) }.canonical()
}
