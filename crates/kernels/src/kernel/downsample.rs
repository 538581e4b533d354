//! One row of a lower pyramid level from the rows above it. Values stay as they are stored, markers included.

use std::ops::{Add, Range};

use half::{bf16, f16};

use super::Isa;
use super::element::{LaneValue, all_items, items_mut};
use crate::dtype::{DType, Scalar};

/// The most elements that one result is made from. Sums of so many 16-bit integers fit 32 bits.
pub const MOST_MEMBERS: u64 = 1 << 14;
/// The number of sums that stay in registers.
const BATCH: usize = 32;
/// `float64` values are summed at this scale, so that a sum of finite ones is finite.
const DOUBLE_SCALE: f64 = 1.0 / MOST_MEMBERS as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Downsample {
    /// Integers round to the nearest, and to even on a tie.
    Mean,
    Nearest,
    /// The most frequent value, and the lowest on a tie.
    Mode,
    Min,
    Max,
}

/// A downsampling loop. It takes equally long rows, and the number of a row's elements in each result.
type RowLoop = Box<dyn Fn(&[&[u8]], usize, &mut [u8]) + Send + Sync>;

pub struct Downsampler(RowLoop);

impl Downsampler {
    /// Chooses the loop for a method and type. NaN and the markers are skipped, and a result with no other member is
    /// missing too. `None` if the method needs an order or arithmetic that the type lacks here.
    pub fn new(method: Downsample, dtype: DType, markers: &[Scalar], isa: Isa) -> Option<Self> {
        use DType::*;
        if method == Downsample::Nearest {
            return Some(Self(Box::new(move |rows, factor, out| nearest(dtype.size(), rows, factor, out))));
        }
        switch!(dtype, T in {
            Bool | UInt8 => u8, UInt16 => u16, UInt32 => u32, UInt64 => u64, Int8 => i8, Int16 => i16, Int32 => i32,
            Int64 => i64, Float16 => f16, BFloat16 => bf16, Float32 => f32, Float64 => f64,
        } => Some(Self(row_loop::<T>(method, markers, isa))), else None)
    }

    /// Downsamples `rows` to one row. The last result may have fewer than `factor` elements of each row.
    pub fn row(&self, rows: &[&[u8]], factor: usize, out: &mut [u8]) {
        (self.0)(rows, factor, out);
    }
}

trait Averageable: LaneValue + PartialOrd {
    type Sum: Copy + Default + Add<Output = Self::Sum>;

    fn widen(self) -> Self::Sum;
    /// The mean of `count` values with this sum. Unspecified if `count` is 0.
    fn mean(sum: Self::Sum, count: u16) -> Self;
    fn approximate(self) -> f64;
}

macro_rules! samples {
    ($($($type:ty),+ => $sum:ty, $approximate:expr, $widen:expr, $mean:expr;)*) => {$($(
        impl Averageable for $type {
            type Sum = $sum;

            #[inline(always)]
            fn widen(self) -> $sum {
                $widen(self)
            }

            #[inline(always)]
            fn mean(sum: $sum, count: u16) -> Self {
                $mean(sum, count)
            }

            fn approximate(self) -> f64 {
                $approximate(self)
            }
        }
    )+)*};
}

/// Adding this constant leaves the nearest integer in the low bits of the sum, with no conversion.
const ROUNDER: f64 = 1.5 / f64::EPSILON;

#[inline(always)]
fn rounded_mean(sum: impl Into<f64>, count: u16) -> u64 {
    (sum.into() / f64::from(count) + ROUNDER).to_bits()
}

fn wide_mean(sum: i128, count: u16) -> i128 {
    let count = i128::from(count.max(1));
    let (below, twice_rest) = (sum.div_euclid(count), 2 * sum.rem_euclid(count));
    below + i128::from(twice_rest > count || (twice_rest == count && below % 2 != 0))
}

samples! {
    u8, i8, u16, i16 => i32, f64::from, i32::from, |sum, count| rounded_mean(sum, count) as Self;
    u32, i32 => f64, f64::from, f64::from, |sum, count| rounded_mean(sum, count) as Self;
    u64, i64 => i128, |value| value as f64, i128::from, |sum, count| wide_mean(sum, count) as Self;
    f16, bf16 => f64, f64::from, f64::from, |sum, count| Self::from_f64(sum / f64::from(count));
    f32 => f64, f64::from, f64::from, |sum, count| (sum / f64::from(count)) as f32;
    f64 => f64, f64::from, |value| value * DOUBLE_SCALE, |sum, count| sum / f64::from(count) / DOUBLE_SCALE;
}

#[inline(always)]
fn is_number<T: PartialOrd>(value: T) -> bool {
    value.partial_cmp(&value).is_some()
}

fn row_loop<T: Averageable>(method: Downsample, markers: &[Scalar], isa: Isa) -> RowLoop {
    let markers = markers.iter().map(|marker| T::load(&all_items::<T>(marker.bytes())[0]));
    let markers = Vec::from_iter(markers.filter(|&marker| is_number(marker)));
    Box::new(move |rows, factor, out| {
        let out = items_mut::<T>(out);
        // Whole pairs go through vectors, and the rest one result at a time.
        let pairs =
            if method == Downsample::Mean && factor == 2 { out.len().min(rows[0].len() / T::SIZE / 2) } else { 0 };
        let one_by_one = |places, out: &mut _| each_result::<T>(method, &markers, rows, factor, places, out);
        let done = match markers[..] {
            [] => mean_of_pairs::<T>(isa, is_number, rows, &mut out[..pairs], one_by_one),
            [marker] => mean_of_pairs(
                isa,
                move |value: T| is_number(value) && value != marker,
                rows,
                &mut out[..pairs],
                one_by_one,
            ),
            _ => 0,
        };
        one_by_one(done..out.len(), out);
    })
}

/// Fills `out` with means of pairs, and returns its length. `redo` remakes the means that came out as a marker or as
/// NaN.
fn mean_of_pairs<T: Averageable>(
    isa: Isa,
    is_valid: impl Fn(T) -> bool + Copy,
    rows: &[&[u8]],
    out: &mut [T::Bytes],
    redo: impl Fn(Range<usize>, &mut [T::Bytes]),
) -> usize {
    isa.run(
        rows,
        out,
        #[inline(always)]
        |rows, out| {
            let whole = out.len() - out.len() % BATCH;
            for start in (0..whole).step_by(BATCH) {
                if mean_batch(is_valid, rows, start, &mut out[start..][..BATCH]) {
                    redo(start..start + BATCH, out);
                }
            }
            if whole < out.len() && mean_batch(is_valid, rows, whole, &mut out[whole..]) {
                redo(whole..out.len(), out);
            }
            out.len()
        },
    )
}

/// Computes up to `BATCH` means from `start` on. Returns whether any came out as a marker or as NaN.
#[inline(always)]
fn mean_batch<T: Averageable>(
    is_valid: impl Fn(T) -> bool,
    rows: &[&[u8]],
    start: usize,
    out: &mut [T::Bytes],
) -> bool {
    let (len, mut sums, mut counts) = (out.len().min(BATCH), [T::Sum::default(); BATCH], [0u16; BATCH]);
    for row in rows {
        let pairs = &all_items::<T>(row).as_chunks::<2>().0[start..][..len];
        for place in 0..len {
            let (left, right) = (T::load(&pairs[place][0]), T::load(&pairs[place][1]));
            let term = |value: T| if is_valid(value) { value.widen() } else { T::Sum::default() };
            sums[place] = sums[place] + term(left) + term(right);
            counts[place] += u16::from(is_valid(left)) + u16::from(is_valid(right));
        }
    }
    // The divisions have a loop of their own, because a division that a branch may skip is not vectorised.
    for place in 0..len {
        out[place] = T::mean(sums[place], counts[place]).store();
    }
    let (mut any_wrong, mut any_empty) = (false, false);
    for place in 0..len {
        any_wrong |= (counts[place] > 0) & !is_valid(T::load(&out[place]));
        any_empty |= counts[place] == 0;
    }
    for place in (0..if any_empty { len } else { 0 }).filter(|&place| counts[place] == 0) {
        out[place] = all_items::<T>(rows[0])[2 * (start + place)];
    }
    any_wrong
}

fn each_result<T: Averageable>(
    method: Downsample,
    markers: &[T],
    rows: &[&[u8]],
    factor: usize,
    places: Range<usize>,
    out: &mut [T::Bytes],
) {
    let (is_valid, mut members) = (|value: T| is_number(value) && !markers.contains(&value), Vec::new());
    for place in places {
        members.clear();
        for row in rows.iter().map(|row| all_items::<T>(row)) {
            let own = &row[place * factor..row.len().min((place + 1) * factor)];
            members.extend(own.iter().map(T::load).filter(|&value| is_valid(value)));
        }
        let best = |is_better: fn(&T, &T) -> bool| {
            members.iter().copied().reduce(|best, value| if is_better(&value, &best) { value } else { best })
        };
        let result = match method {
            _ if members.is_empty() => None,
            Downsample::Min => best(T::lt),
            Downsample::Max => best(T::gt),
            Downsample::Mean => {
                let mean = T::mean(
                    members.iter().fold(T::Sum::default(), |sum, value| sum + value.widen()),
                    members.len() as u16,
                );
                // A mean must not pass for missing, so the nearest member stands in for it.
                let distance = |value: &T| (value.approximate() - mean.approximate()).abs();
                let nearest = || members.iter().copied().min_by(|one, other| distance(one).total_cmp(&distance(other)));
                if is_valid(mean) { Some(mean) } else { nearest() }
            }
            _ => mode(&mut members),
        };
        out[place] = result.map_or(all_items::<T>(rows[0])[place * factor], T::store);
    }
}

fn mode<T: Averageable>(members: &mut [T]) -> Option<T> {
    if members.iter().any(|member| *member != members[0]) {
        members.sort_unstable_by(|one, other| one.partial_cmp(other).unwrap_or(std::cmp::Ordering::Equal));
    }
    members.chunk_by(|one, next| one == next).rev().max_by_key(|run| run.len()).map(|run| run[0])
}

/// The element of the first row at or just before each block's middle.
fn nearest(item: usize, rows: &[&[u8]], factor: usize, out: &mut [u8]) {
    let (row, last) = (rows[0], rows[0].len() / item - 1);
    for (place, out) in out.chunks_exact_mut(item).enumerate() {
        out.copy_from_slice(&row[last.min(place * factor + (factor - 1) / 2) * item..][..item]);
    }
}
