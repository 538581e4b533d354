//! The methods that take every element that a pixel overlaps.

use super::{Precision, Sample, Window, with_precision};
use crate::kernel::Isa;
use crate::kernel::element::{all_items, items_mut};

/// Classes whose areas differ by less than this share are tied, so that rounding does not choose between them.
const TIE: f64 = 1e-6;
/// The number of a window's columns that are summed at once, in registers.
const LANES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AreaMethod {
    Mean,
    Sum,
    Min,
    Max,
    /// The value with the most weight, and the lowest on a tie.
    Mode,
}

/// A sparse matrix: for each pixel, the elements that it overlaps and their weights.
#[derive(Default)]
pub struct Overlaps {
    /// Where each pixel's entries end.
    ends: Vec<u32>,
    cells: Vec<u32>,
    weights: Vec<f64>,
}

/// What is known of one pixel from the elements so far.
#[derive(Default)]
pub struct Partial {
    value: f64,
    weight: f64,
    /// Each value with its weight, for [`AreaMethod::Mode`].
    classes: Vec<(f64, f64)>,
}

impl Partial {
    #[inline(always)]
    fn add(&mut self, method: AreaMethod, value: f64, weight: f64) {
        match method {
            AreaMethod::Mean | AreaMethod::Sum => self.value += value * weight,
            AreaMethod::Min if self.weight == 0.0 || value < self.value => self.value = value,
            AreaMethod::Max if self.weight == 0.0 || value > self.value => self.value = value,
            AreaMethod::Min | AreaMethod::Max => {}
            AreaMethod::Mode => match self.classes.last_mut() {
                Some((last, total)) if *last == value => *total += weight,
                _ => self.classes.push((value, weight)),
            },
        }
        self.weight += weight;
    }

    /// Leaves one entry for each class, in rising order.
    fn merge_classes(&mut self) {
        self.classes.sort_by(|one, other| (one.0 + 0.0).total_cmp(&(other.0 + 0.0)));
        self.classes.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0.0 };
            next.0 == kept.0
        });
    }

    #[inline(always)]
    fn result(&mut self, method: AreaMethod) -> f64 {
        match method {
            _ if self.weight == 0.0 => f64::NAN,
            AreaMethod::Mean => self.value / self.weight,
            AreaMethod::Mode => {
                self.merge_classes();
                let most = self.classes.iter().fold(0.0, |most, class| class.1.max(most));
                self.classes.iter().find(|class| class.1 >= most * (1.0 - TIE)).map_or(f64::NAN, |class| class.0)
            }
            _ => self.value,
        }
    }

    pub fn clear(&mut self) {
        (self.value, self.weight) = (0.0, 0.0);
        self.classes.clear();
    }
}

impl Overlaps {
    /// Adds an element to the current pixel. Its weight must be positive.
    #[inline]
    pub fn push(&mut self, cell: u32, weight: f64) {
        self.cells.push(cell);
        self.weights.push(weight);
    }

    #[inline]
    pub fn end_pixel(&mut self) {
        self.ends.push(self.cells.len() as u32);
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub fn memory(&self) -> usize {
        4 * self.ends.capacity() + 12 * self.cells.capacity()
    }

    /// Each pixel's cells and weights.
    #[inline(always)]
    pub fn pixels(&self) -> impl Iterator<Item = (&[u32], &[f64])> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| {
            (&self.cells[start as usize..end as usize], &self.weights[start as usize..end as usize])
        })
    }

    /// Reduces the elements under each pixel. The first pixel goes on from `partial`, and the last is left in it, so a
    /// single pixel may come in several windows.
    pub fn reduce(&self, method: AreaMethod, window: Window, partial: &mut Partial, out: &mut [u8]) {
        with_precision!(window.precision, |T| self.reduce_as::<T>(method, window, partial, items_mut::<T>(out)));
    }

    fn reduce_as<T: Sample>(&self, method: AreaMethod, window: Window, partial: &mut Partial, out: &mut [T::Bytes]) {
        let values = all_items::<T>(window.bytes);
        for (number, ((cells, weights), out)) in self.pixels().zip(out).enumerate() {
            if number > 0 {
                partial.clear();
            }
            for (&cell, &weight) in cells.iter().zip(weights) {
                let value: f64 = T::load(&values[cell as usize]).into();
                if !value.is_nan() {
                    partial.add(method, value, weight);
                }
            }
            *out = T::narrowed(partial.result(method)).store();
        }
    }

    /// The mean or sum where each weight is that of a column times that of a row.
    pub fn reduce_separable([columns, rows]: &[Self; 2], isa: Isa, method: AreaMethod, window: Window, out: &mut [u8]) {
        with_precision!(window.precision, |T| separable::<T>(
            [columns, rows],
            isa,
            method,
            window,
            items_mut::<T>(out)
        ));
    }
}

fn separable<T: Sample>(
    [columns, rows]: [&Overlaps; 2],
    isa: Isa,
    method: AreaMethod,
    window: Window,
    out: &mut [T::Bytes],
) {
    let (values, width) = (all_items::<T>(window.bytes), window.width);
    let mut sums = vec![[0.0; LANES]; width.div_ceil(LANES)];
    let mut totals = sums.clone();
    for (row, out) in rows.pixels().zip(out.chunks_exact_mut(columns.ends.len())) {
        isa.run(
            &mut sums[..],
            &mut totals[..],
            #[inline(always)]
            |sums, totals| {
                for (number, (sums, totals)) in sums.iter_mut().zip(totals).enumerate() {
                    (*sums, *totals) = match width - number * LANES {
                        LANES.. => column_sums::<T>(&values[number * LANES..], width, LANES, row),
                        rest => column_sums::<T>(&values[number * LANES..], width, rest, row),
                    };
                }
            },
        );
        let (sums, totals) = (sums.as_flattened(), totals.as_flattened());
        for ((cells, weights), out) in columns.pixels().zip(out) {
            let mut partial = Partial::default();
            for (&cell, weight) in cells.iter().zip(weights) {
                partial.value += sums[cell as usize] * weight;
                partial.weight += totals[cell as usize] * weight;
            }
            *out = T::narrowed(partial.result(method)).store();
        }
    }
}

/// For each of `len` columns, the weighted sum of its values in these rows, and the weight of those that are not missing.
#[inline(always)]
fn column_sums<T: Sample>(
    values: &[T::Bytes],
    width: usize,
    len: usize,
    (rows, weights): (&[u32], &[f64]),
) -> ([f64; LANES], [f64; LANES]) {
    let row_at = |row: u32| &values[row as usize * width..][..len];
    // Most columns have no missing value. The tests for one take thrice as long as the sums, and change no bit there.
    let (mut sums, mut total) = ([0.0; LANES], 0.0);
    for (&row, &weight) in rows.iter().zip(weights) {
        for (sum, value) in sums.iter_mut().zip(row_at(row)) {
            *sum += T::load(value).into() * weight;
        }
        total += weight;
    }
    if !sums.iter().fold(false, |any, sum: &f64| any | sum.is_nan()) {
        return (sums, [total; LANES]);
    }
    let (mut sums, mut totals) = ([0.0; LANES], [0.0; LANES]);
    for (&row, &weight) in rows.iter().zip(weights) {
        for (lane, value) in row_at(row).iter().enumerate() {
            let value: f64 = T::load(value).into();
            sums[lane] += if value.is_nan() { 0.0 } else { value } * weight;
            totals[lane] += f64::from(u8::from(!value.is_nan())) * weight;
        }
    }
    (sums, totals)
}
