//! Smooths a box of floats along each axis in turn. The slowest axis goes first, a slice at a time, so that the others
//! work in the cache.

use std::ops::Range;

use super::Isa;
use super::buffer::CACHE_LINE;
use super::element::{Real, all_items, items_mut};
use crate::dtype::DType;

/// The weights reach this many standard deviations, as SciPy's do.
const TRUNCATE: f64 = 4.0;

/// Neighbouring slices share most of their terms, so this many are made together, in blocks that stay in the cache.
const BATCH: usize = 4;
const BLOCK: usize = 256;
/// The same for slices that are no longer than a block.
const SHORT_BATCH: usize = 8;

/// The number of neighbours on either side that have a weight.
pub fn radius(sigma: f64) -> u64 {
    (TRUNCATE * sigma + 0.5) as u64
}

/// The weights from the centre outwards. With their mirror images they add up to 1.
pub fn weights(sigma: f64) -> Vec<f64> {
    let bell = |distance: u64| if distance == 0 { 1.0 } else { libm::exp(-0.5 * (distance as f64 / sigma).powi(2)) };
    let total = 2.0 * (0..=radius(sigma)).rev().map(bell).sum::<f64>() - 1.0;
    (0..=radius(sigma)).map(|distance| bell(distance) / total).collect()
}

/// One axis of the box.
pub struct SmoothedAxis<'a> {
    pub weights: &'a [f64],
    /// The length of the whole axis, whose ends reflect.
    pub len: u64,
    /// The positions that are given, which include all that the results need.
    pub window: Range<u64>,
    pub results: Range<u64>,
}

impl SmoothedAxis<'_> {
    /// The place in the window of the value at `position`, which may lie past an end.
    fn place(&self, position: i64) -> usize {
        let len = self.len as i64;
        let folded = if (0..len).contains(&position) { position } else { position.rem_euclid(2 * len) };
        (folded.min(2 * len - 1 - folded) as u64 - self.window.start) as usize
    }

    fn count(&self) -> usize {
        (self.results.end - self.results.start) as usize
    }
}

/// Fills `out` from `window`, both packed with `axes` from the slowest to the fastest. With `skips_nan`, NaN is left out
/// of its neighbours' means, and stays NaN. An element's bits do not depend on the box that it is computed in.
pub fn smooth(isa: Isa, dtype: DType, axes: &[SmoothedAxis], skips_nan: bool, window: &[u8], out: &mut [u8]) {
    match dtype {
        DType::Float32 => smooth_as::<f32>(isa, axes, skips_nan, all_items::<f32>(window), items_mut::<f32>(out)),
        _ => smooth_as::<f64>(isa, axes, skips_nan, all_items::<f64>(window), items_mut::<f64>(out)),
    }
}

fn smooth_as<F: Real>(isa: Isa, axes: &[SmoothedAxis], skips_nan: bool, window: &[F::Bytes], out: &mut [F::Bytes]) {
    let mut stages = Vec::from_iter(axes.iter().map(Stage::<F>::new));
    let has_nan = |block: &[F::Bytes]| block.iter().fold(false, |found, own| found | F::load(own).is_nan());
    if !skips_nan || !window.chunks(1024).any(has_nan) {
        return smooth_along(isa, &mut stages, window, out);
    }
    let masked = |present: fn(F) -> F| {
        move |own: &F::Bytes| if F::load(own).is_nan() { F::zero() } else { present(F::load(own)) }.store()
    };
    let (mut values, mut shares) = (Vec::from_iter(window.iter().map(masked(|own| own))), out.to_vec());
    smooth_along(isa, &mut stages, &values, out);
    values.clear();
    values.extend(window.iter().map(masked(|_| F::one())));
    smooth_along(isa, &mut stages, &values, &mut shares);
    // Rounding leaves the share of a complete neighbourhood near 1. Dividing by it would give other bits than above.
    let complete = stages.iter().fold(F::one(), |share, stage| {
        let (centre, sides) = (stage.weights[0], &stage.weights[1..]);
        sides.iter().rev().fold(F::zero(), |sum, &weight| sum + (share + share) * weight) + share * centre
    });
    let row = axes.last().map_or(1, SmoothedAxis::count);
    for (number, (out, shares)) in out.chunks_mut(row).zip(shares.chunks(row)).enumerate() {
        let (mut rest, mut stride, mut start) = (number * row, 1, 0);
        for axis in axes.iter().rev() {
            start += (rest % axis.count() + (axis.results.start - axis.window.start) as usize) * stride;
            (rest, stride) = (rest / axis.count(), stride * (axis.window.end - axis.window.start) as usize);
        }
        for ((out, share), own) in out.iter_mut().zip(shares).zip(&window[start..]) {
            let share = if F::load(share) == complete { F::one() } else { F::load(share) };
            *out = if F::load(own).is_nan() { F::nan() } else { F::load(out) / share }.canonical().store();
        }
    }
}

/// The work along one axis.
struct Stage<'a, F: Real> {
    axis: &'a SmoothedAxis<'a>,
    weights: Vec<F>,
    /// Where the two slices of each weight start.
    starts: Vec<[usize; 2]>,
    /// A batch of smoothed slices, or along the fastest axis one row with its reflections.
    slice: Vec<F::Bytes>,
}

impl<'a, F: Real> Stage<'a, F> {
    fn new(axis: &'a SmoothedAxis<'a>) -> Self {
        let (weights, radius) = (axis.weights.iter().map(|&weight| F::of(weight)).collect(), axis.weights.len() - 1);
        let starts = (0..=radius).map(|distance| [radius - distance, radius + distance]).collect();
        Self { axis, weights, starts, slice: Vec::new() }
    }

    /// Fills `out` with the slices of `len` elements from the position `first` on.
    fn smooth_slices(&mut self, isa: Isa, first: i64, (values, len): (&[F::Bytes], usize), out: &mut [F::Bytes]) {
        let (axis, taps) = (self.axis, self.weights.len());
        let (radius, count) = (taps as i64 - 1, out.len() / len);
        // Away from the ends, short slices and their neighbours lie side by side, and make one long run.
        let is_run = len <= BLOCK && first >= radius && first + count as i64 + radius <= axis.len as i64;
        self.starts.clear();
        for position in (first..).take(if is_run { 1 } else { count }) {
            let starts = |distance| [position - distance, position + distance].map(|own| axis.place(own) * len);
            self.starts.extend((0..taps as i64).map(starts));
        }
        if is_run {
            return weighted_sum(isa, (values, &self.starts, &self.weights), out);
        }
        for block in (0..len).step_by(BLOCK) {
            for (starts, out) in self.starts.chunks(taps).zip(out.chunks_mut(len)) {
                weighted_sum(isa, (&values[block..], starts, &self.weights), &mut out[block..len.min(block + BLOCK)]);
            }
        }
    }

    fn smooth_row(&mut self, isa: Isa, row: &[F::Bytes], out: &mut [F::Bytes]) {
        let (axis, radius) = (self.axis, self.weights.len() as i64 - 1);
        let needed = axis.results.start as i64 - radius..axis.results.end as i64 + radius;
        let inside = needed.start.max(0)..needed.end.min(axis.len as i64);
        let mut row_inside = &row[axis.place(inside.start)..][..(inside.end - inside.start) as usize];
        if inside != needed {
            self.slice.clear();
            self.slice.extend((needed.start..inside.start).map(|position| row[axis.place(position)]));
            self.slice.extend_from_slice(row_inside);
            self.slice.extend((inside.end..needed.end).map(|position| row[axis.place(position)]));
            row_inside = &self.slice;
        }
        weighted_sum(isa, (row_inside, &self.starts, &self.weights), out);
    }
}

fn smooth_along<F: Real>(isa: Isa, stages: &mut [Stage<F>], values: &[F::Bytes], out: &mut [F::Bytes]) {
    let Some((stage, faster)) = stages.split_first_mut() else { return out.copy_from_slice(values) };
    if faster.is_empty() {
        return stage.smooth_row(isa, values, out);
    }
    let axis = stage.axis;
    let (len, is_last) = (values.len() / (axis.window.end - axis.window.start) as usize, faster.iter().all(is_idle));
    let (out_len, batch) = (out.len() / axis.count(), if len > BLOCK { BATCH } else { SHORT_BATCH });
    for (first, out) in (axis.results.start as i64..).step_by(batch).zip(out.chunks_mut(batch * out_len)) {
        if is_last {
            stage.smooth_slices(isa, first, (values, len), out);
        } else if stage.weights.len() == 1 {
            let slices = values[axis.place(first) * len..].chunks(len);
            slices.zip(out.chunks_mut(out_len)).for_each(|(slice, out)| smooth_along(isa, faster, slice, out));
        } else {
            let mut slices = std::mem::take(&mut stage.slice);
            let count = out.len() / out_len * len;
            slices.resize(count + CACHE_LINE / F::SIZE, F::zero().store());
            // Vectors that straddle two cache lines take twice as long to load.
            let skipped = slices.as_ptr().addr().wrapping_neg() % CACHE_LINE / F::SIZE;
            let aligned = &mut slices[skipped..][..count];
            stage.smooth_slices(isa, first, (values, len), aligned);
            aligned
                .chunks(len)
                .zip(out.chunks_mut(out_len))
                .for_each(|(slice, out)| smooth_along(isa, faster, slice, out));
            stage.slice = slices;
        }
    }
}

fn is_idle<F: Real>(stage: &Stage<F>) -> bool {
    stage.weights.len() == 1 && stage.axis.window == stage.axis.results
}

/// Values, where each weight's two slices start in them, and the weights.
type Taps<'a, F> = (&'a [<F as super::element::LaneValue>::Bytes], &'a [[usize; 2]], &'a [F]);

fn weighted_sum<F: Real>(isa: Isa, taps: Taps<F>, out: &mut [F::Bytes]) {
    isa.run(
        taps,
        out,
        #[inline(always)]
        |taps, out| {
            let done = sum_in_lanes::<F, 64>(taps, out, 0);
            let done = sum_in_lanes::<F, 8>(taps, out, done);
            sum_in_lanes::<F, 1>(taps, out, done);
        },
    )
}

/// Fills as many runs of `LANES` elements as fit from `first` on, and returns where they end. The sums stay in registers.
#[inline(always)]
fn sum_in_lanes<F: Real, const LANES: usize>(
    (values, starts, weights): Taps<F>,
    out: &mut [F::Bytes],
    mut first: usize,
) -> usize {
    while first + LANES <= out.len() {
        let mut sums = [F::zero(); LANES];
        // The smallest terms are added first, which loses the least.
        for (&[before, after], &weight) in starts[1..].iter().zip(&weights[1..]).rev() {
            let (before, after) = (&values[before + first..][..LANES], &values[after + first..][..LANES]);
            for lane in 0..LANES {
                sums[lane] = sums[lane] + (F::load(&before[lane]) + F::load(&after[lane])) * weight;
            }
        }
        let (centre, out) = (&values[starts[0][0] + first..][..LANES], &mut out[first..][..LANES]);
        for lane in 0..LANES {
            out[lane] = (sums[lane] + F::load(&centre[lane]) * weights[0]).canonical().store();
        }
        first += LANES;
    }
    first
}
