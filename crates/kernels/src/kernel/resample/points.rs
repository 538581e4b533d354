//! The methods that take the value at a point: nearest, bilinear and cubic.

use std::ops::Range;

use super::{Precision, ROUNDER, Sample, Window, with_precision};
use crate::kernel::Isa;
use crate::kernel::element::{all_items, items_mut};

/// The cell of a point that lies outside its window.
pub const OUTSIDE: u32 = u32::MAX;
/// The number of points whose neighbours are loaded before any is computed, so that the arithmetic is vectorised.
const BATCH: usize = 64;

/// Where each pixel of a box lies in a window, in C order.
#[derive(Default)]
pub struct Points {
    /// The window's element at or before each point.
    pub cells: Vec<u32>,
    /// How far each point lies towards the next column, and the next row.
    pub across: Vec<f32>,
    pub down: Vec<f32>,
}

/// A square of pixels, whose positions are interpolated between those of its corners.
pub struct Quad {
    /// The positions at the top left, top right, bottom left and bottom right, as column and row.
    pub corners: [[f64; 2]; 4],
    pub side: u32,
    /// The square's columns and rows that are wanted.
    pub part: [Range<u32>; 2],
}

impl Points {
    pub fn outside(len: usize) -> Self {
        Self { cells: vec![OUTSIDE; len], across: vec![0.0; len], down: vec![0.0; len] }
    }

    pub fn memory(&self) -> usize {
        12 * self.cells.len()
    }

    /// Sets the points of `quad`, which begin at the index `first` in rows of `stride`. The window has its top left at
    /// `corner`, and a point's cell must lie within `limits` of that, in rows of `width`.
    pub fn place(
        &mut self,
        isa: Isa,
        quad: &Quad,
        (first, stride): (usize, usize),
        (corner, limits, width): ([f64; 2], [f64; 2], f64),
    ) {
        isa.run(
            quad,
            self,
            #[inline(always)]
            |Quad { corners, side, part: [columns, rows] }, points| {
                let share = 1.0 / f64::from(*side);
                for (number, row) in rows.clone().enumerate() {
                    let end = |top: usize, axis: usize| {
                        corners[top][axis] + (corners[top + 2][axis] - corners[top][axis]) * (f64::from(row) * share)
                    };
                    let (start, step) =
                        ([end(0, 0), end(0, 1)], [0, 1].map(|axis| (end(1, axis) - end(0, axis)) * share));
                    let range = first + number * stride..first + number * stride + columns.len();
                    let cells = &mut points.cells[range.clone()];
                    let (across, down) = (&mut points.across[range.clone()], &mut points.down[range]);
                    for place in 0..cells.len().min(across.len()).min(down.len()) {
                        let at = f64::from(columns.start as i32 + place as i32);
                        let (x, y) = (start[0] + step[0] * at, start[1] + step[1] * at);
                        let (left, top) = (x.floor(), y.floor());
                        let (column, row) = (left - corner[0], top - corner[1]);
                        let is_inside = (column >= 0.0) & (column < limits[0]) & (row >= 0.0) & (row < limits[1]);
                        let cell = (row * width + column + ROUNDER).to_bits() as u32;
                        cells[place] = if is_inside { cell } else { OUTSIDE };
                        (across[place], down[place]) = ((x - left) as f32, (y - top) as f32);
                    }
                }
            },
        );
    }

    /// Copies each point's cell, or `gap` for a point outside. The elements are as long as `gap`.
    pub fn nearest(&self, window: &[u8], gap: &[u8], out: &mut [u8]) {
        fn gather<const N: usize>(cells: &[u32], window: &[u8], gap: &[u8], out: &mut [u8]) {
            let (window, gap) = (window.as_chunks::<N>().0, gap.as_chunks::<N>().0[0]);
            for (out, &cell) in out.as_chunks_mut().0.iter_mut().zip(cells) {
                *out = *window.get(cell as usize).unwrap_or(&gap);
            }
        }
        match gap.len() {
            1 => gather::<1>(&self.cells, window, gap, out),
            2 => gather::<2>(&self.cells, window, gap, out),
            4 => gather::<4>(&self.cells, window, gap, out),
            8 => gather::<8>(&self.cells, window, gap, out),
            _ => gather::<16>(&self.cells, window, gap, out),
        }
    }

    /// Interpolates between the 2 by 2 elements from each cell on.
    pub fn bilinear(&self, isa: Isa, window: Window, out: &mut [u8]) {
        with_precision!(window.precision, |T| self.bilinear_as::<T>(isa, window, items_mut::<T>(out)));
    }

    fn bilinear_as<T: Sample>(&self, isa: Isa, window: Window, out: &mut [T::Bytes]) {
        isa.run(
            all_items::<T>(window.bytes),
            out,
            #[inline(always)]
            |values, out| {
                let (upper, lower) = (values, &values[window.width.min(values.len())..]);
                let nothing = [T::NAN.store(); 2];
                let (mut tops, mut bottoms) = ([nothing; BATCH], [nothing; BATCH]);
                let weights = self.across.chunks(BATCH).zip(self.down.chunks(BATCH));
                for ((out, cells), (across, down)) in out.chunks_mut(BATCH).zip(self.cells.chunks(BATCH)).zip(weights) {
                    let len = out.len().min(cells.len()).min(across.len()).min(down.len()).min(BATCH);
                    for place in 0..len {
                        let cell = cells[place] as usize;
                        (tops[place], bottoms[place]) = match (upper.get(cell..cell + 2), lower.get(cell..cell + 2)) {
                            (Some(top), Some(bottom)) => ([top[0], top[1]], [bottom[0], bottom[1]]),
                            _ => (nothing, nothing),
                        };
                    }
                    let mut has_missing = false;
                    for place in 0..len {
                        let ([a, b], [c, d]) = (tops[place], bottoms[place]);
                        let (x, y) = (T::from(across[place]), T::from(down[place]));
                        let value =
                            between(between(T::load(&a), T::load(&b), x), between(T::load(&c), T::load(&d), x), y);
                        // This is NaN for an infinity too, which a difference of large values may be.
                        has_missing |= (value * T::from(0.0)).is_missing();
                        out[place] = value.store();
                    }
                    for place in 0..if has_missing { len } else { 0 } {
                        if (T::load(&out[place]) * T::from(0.0)).is_missing() {
                            let ([a, b], [c, d]) = (tops[place], bottoms[place]);
                            let corners = [a, b, c, d].map(|value| T::load(&value).into());
                            out[place] = T::narrowed(among_valid(corners, across[place], down[place])).store();
                        }
                    }
                }
            },
        );
    }

    /// Interpolates by Catmull-Rom's spline between the 4 by 4 elements from each cell on. Where one of them is missing,
    /// the result is bilinear, as in GDAL.
    pub fn cubic(&self, isa: Isa, window: Window, out: &mut [u8]) {
        with_precision!(window.precision, |T| self.cubic_as::<T>(isa, window, items_mut::<T>(out)));
    }

    fn cubic_as<T: Sample>(&self, isa: Isa, window: Window, out: &mut [T::Bytes]) {
        isa.run(
            all_items::<T>(window.bytes),
            out,
            #[inline(always)]
            |values, out| {
                for (place, out) in out.iter_mut().enumerate() {
                    let (cell, across, down) = (self.cells[place] as usize, self.across[place], self.down[place]);
                    let Some(block) = values.get(cell..cell + 3 * window.width + 4) else {
                        *out = T::NAN.store();
                        continue;
                    };
                    let row = |row: usize| -> [f64; 4] {
                        let row = &block[row * window.width..][..4];
                        [
                            T::load(&row[0]).into(),
                            T::load(&row[1]).into(),
                            T::load(&row[2]).into(),
                            T::load(&row[3]).into(),
                        ]
                    };
                    let (rows, [w0, w1, w2, w3], weights) =
                        ([row(0), row(1), row(2), row(3)], spline(down), spline(across));
                    // Differences from one element keep a constant field exactly constant.
                    let base = rows[1][1];
                    let mut terms = [0.0; 4];
                    for (column, term) in terms.iter_mut().enumerate() {
                        let upper = w0 * (rows[0][column] - base) + w1 * (rows[1][column] - base);
                        *term =
                            weights[column] * (upper + w2 * (rows[2][column] - base) + w3 * (rows[3][column] - base));
                    }
                    let mut value = T::narrowed(base + ((terms[0] + terms[2]) + (terms[1] + terms[3])));
                    if (value * T::from(0.0)).is_missing() {
                        value =
                            T::narrowed(among_valid([rows[1][1], rows[1][2], rows[2][1], rows[2][2]], across, down));
                    }
                    *out = value.store();
                }
            },
        );
    }
}

#[inline(always)]
fn between<T: Sample>(one: T, other: T, share: T) -> T {
    one + (other - one) * share
}

#[inline(always)]
fn spline(share: f32) -> [f64; 4] {
    let t = f64::from(share);
    [
        ((2.0 - t) * t - 1.0) * t * 0.5,
        ((3.0 * t - 5.0) * t * t + 2.0) * 0.5,
        ((4.0 - 3.0 * t) * t + 1.0) * t * 0.5,
        (t - 1.0) * t * t * 0.5,
    ]
}

/// The bilinear mean of those corners that have a value. It is missing where the nearest corner is.
fn among_valid(corners: [f64; 4], across: f32, down: f32) -> f64 {
    if corners[usize::from(across >= 0.5) + 2 * usize::from(down >= 0.5)].is_nan() {
        return f64::NAN;
    }
    let (x, y) = (f64::from(across), f64::from(down));
    let weights = [(1.0 - x) * (1.0 - y), x * (1.0 - y), (1.0 - x) * y, x * y];
    let terms = corners.into_iter().zip(weights).filter(|(value, weight)| !value.is_nan() && *weight > 0.0);
    let (sum, total) = terms.fold((0.0, 0.0), |(sum, total), (value, weight)| (sum + value * weight, total + weight));
    sum / total
}
