//! Sums, products and spreads of floats. Additions do not commute to the last bit, so a run of values
//! is dealt round a fixed number of lanes, whatever the width of the CPU's vectors.

use std::marker::PhantomData;

use num_complex::Complex64;

use super::{InputBytes, PARTIAL_BYTES, Reducer};
use crate::kernel::complex;
use crate::kernel::element::{LaneValue, Real};

const LANES: usize = 16;
type SumLanes = [f64; LANES];

/// Adds the lanes in pairs. Inlined, it would lead the compiler to keep the lanes in vectors of two.
#[inline(never)]
fn total(lanes: &SumLanes) -> f64 {
    let (mut lanes, mut width) = (*lanes, LANES);
    while width > 1 {
        width /= 2;
        for lane in 0..width {
            lanes[lane] += lanes[lane + width];
        }
    }
    lanes[0]
}

#[derive(Clone, Copy)]
pub(super) struct SingleSum;

impl Reducer for SingleSum {
    type Input = f32;
    type State = f64;
    type Output = f64;

    fn empty(self) -> f64 {
        0.0
    }

    #[inline(always)]
    fn add(self, sum: f64, value: f32) -> f64 {
        sum + f64::from(value)
    }

    #[inline(always)]
    fn add_all(self, sum: f64, values: &[InputBytes<Self>]) -> f64 {
        let (groups, rest) = values.as_chunks::<LANES>();
        let mut lanes = [0.0; LANES];
        for group in groups {
            for lane in 0..LANES {
                lanes[lane] += f64::from(f32::load(&group[lane]));
            }
        }
        sum + rest.iter().fold(total(&lanes), |sum, value| self.add(sum, f32::load(value)))
    }

    fn add_partial(self, sum: f64, partial: [u8; PARTIAL_BYTES]) -> f64 {
        sum + bytemuck::cast::<_, [f64; 2]>(partial)[0]
    }

    #[inline(always)]
    fn merge(self, left: f64, right: f64) -> f64 {
        left + right
    }

    #[inline(always)]
    fn finish(self, sum: f64) -> Option<f64> {
        Some(sum.canonical())
    }
}

#[derive(Clone, Copy)]
pub(super) struct CompensatedSum;

impl Reducer for CompensatedSum {
    type Input = f64;
    /// The sum, and what its roundings lost.
    type State = (f64, f64);
    type Output = f64;

    fn empty(self) -> (f64, f64) {
        (0.0, 0.0)
    }

    /// Knuth's two-sum.
    #[inline(always)]
    fn add(self, (sum, lost): (f64, f64), value: f64) -> (f64, f64) {
        let next = sum + value;
        let taken = next - sum;
        (next, lost + ((sum - (next - taken)) + (value - taken)))
    }

    #[inline(always)]
    fn add_all(self, mut state: (f64, f64), values: &[InputBytes<Self>]) -> (f64, f64) {
        let (groups, rest) = values.as_chunks::<LANES>();
        if !groups.is_empty() {
            let (mut sums, mut lost) = ([0.0; LANES], [0.0; LANES]);
            for group in groups {
                for lane in 0..LANES {
                    (sums[lane], lost[lane]) = self.add((sums[lane], lost[lane]), f64::load(&group[lane]));
                }
            }
            state = self.gather(state, &sums, &lost);
        }
        rest.iter().fold(state, |state, value| self.add(state, f64::load(value)))
    }

    #[inline(always)]
    fn merge(self, left: (f64, f64), right: (f64, f64)) -> (f64, f64) {
        self.add((left.0, left.1 + right.1), right.0)
    }

    fn add_partial(self, state: (f64, f64), partial: [u8; PARTIAL_BYTES]) -> (f64, f64) {
        self.merge(state, bytemuck::cast::<_, [f64; 2]>(partial).into())
    }

    /// Once an infinity has been met, what was lost is NaN and means nothing.
    #[inline(always)]
    fn finish(self, (sum, lost): (f64, f64)) -> Option<f64> {
        Some(if lost.is_finite() { sum + lost } else { sum }.canonical())
    }
}

impl CompensatedSum {
    /// Adds the lanes to `state`. It is out of line so that the lanes are stored side by side, which leads the compiler
    /// to keep them in vectors.
    #[inline(never)]
    fn gather(self, state: (f64, f64), sums: &SumLanes, lost: &SumLanes) -> (f64, f64) {
        sums.iter().zip(lost).fold(state, |state, (&sum, &lost)| self.merge(state, (sum, lost)))
    }
}

#[derive(Clone, Copy)]
pub(super) struct FloatProduct;

/// A product uses one lane: with several, one could overflow and another underflow, and give NaN together.
impl Reducer for FloatProduct {
    type Input = f64;
    type State = f64;
    type Output = f64;

    fn empty(self) -> f64 {
        1.0
    }

    #[inline(always)]
    fn add(self, product: f64, value: f64) -> f64 {
        product * value
    }

    #[inline(always)]
    fn merge(self, left: f64, right: f64) -> f64 {
        left * right
    }

    #[inline(always)]
    fn finish(self, product: f64) -> Option<f64> {
        Some(product.canonical())
    }
}

#[derive(Clone, Copy)]
pub(super) struct ComplexProduct;

impl Reducer for ComplexProduct {
    type Input = Complex64;
    type State = Complex64;
    type Output = Complex64;

    fn empty(self) -> Complex64 {
        Complex64::ONE
    }

    #[inline(always)]
    fn add(self, product: Complex64, value: Complex64) -> Complex64 {
        product * value
    }

    /// Multiplying by an empty state would turn an infinite part into NaN.
    #[inline(always)]
    fn merge(self, left: Complex64, right: Complex64) -> Complex64 {
        match (left == Complex64::ONE, right == Complex64::ONE) {
            (_, true) => left,
            (true, _) => right,
            _ => left * right,
        }
    }

    #[inline(always)]
    fn finish(self, product: Complex64) -> Option<Complex64> {
        Some(complex::canonical(product))
    }
}

#[derive(Clone, Copy)]
pub(super) struct FloatSpread<F> {
    skip_nan: bool,
    input: PhantomData<F>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    count: f64,
    mean: f64,
    /// The sum of squared distances from the mean.
    spread: f64,
}

impl<F: Real + Into<f64>> FloatSpread<F> {
    pub fn new(skip_nan: bool) -> Self {
        Self { skip_nan, input: PhantomData }
    }

    #[inline(always)]
    fn skips(self, value: f64) -> bool {
        self.skip_nan & value.is_nan()
    }

    /// The count of the values, the sum of their distances from `centre`, and the sum of the squares of those.
    #[inline(always)]
    fn sums_about(self, centre: f64, groups: &[[InputBytes<Self>; LANES]]) -> [f64; 3] {
        let [mut counts, mut sums, mut squares] = [[0.0; LANES]; 3];
        for group in groups {
            for lane in 0..LANES {
                let value = F::load(&group[lane]).into();
                let (weight, distance) = if self.skips(value) { (0.0, 0.0) } else { (1.0, value - centre) };
                counts[lane] += weight;
                sums[lane] += distance;
                squares[lane] += distance * distance;
            }
        }
        [total(&counts), total(&sums), total(&squares)]
    }
}

impl LaneValue for Moments {
    type Bytes = <[f64; 3] as LaneValue>::Bytes;

    #[inline(always)]
    fn load(bytes: &Self::Bytes) -> Self {
        let [count, mean, spread] = LaneValue::load(bytes);
        Self { count, mean, spread }
    }

    #[inline(always)]
    fn store(self) -> Self::Bytes {
        [self.count, self.mean, self.spread].store()
    }
}

impl<F: Real + Into<f64>> Reducer for FloatSpread<F> {
    type Input = F;
    type State = Moments;
    type Output = f64;

    fn empty(self) -> Moments {
        Moments::default()
    }

    /// Welford's update.
    #[inline(always)]
    fn add(self, state: Moments, value: F) -> Moments {
        let value = value.into();
        let (weight, value) = if self.skips(value) { (0.0, state.mean) } else { (1.0, value) };
        let (count, distance) = (state.count + weight, value - state.mean);
        let mean = state.mean + distance / count.at_least(1.0);
        Moments { count, mean, spread: state.spread + distance * (value - mean) }
    }

    /// Adds the values in one or two passes, which need no division for each value. Measuring from one of the values
    /// makes the spread of equal values exactly zero.
    #[inline(always)]
    fn add_all(self, mut state: Moments, values: &[InputBytes<Self>]) -> Moments {
        let (groups, rest) = values.as_chunks::<LANES>();
        if let Some(pivot) =
            groups.as_flattened().iter().map(|value| F::load(value).into()).find(|&value| !self.skips(value))
        {
            let [count, mut sum, mut squares] = self.sums_about(pivot, groups);
            let mean = pivot + sum / count;
            // One pass is enough for `float32` if the subtraction below loses at most four of its spare bits.
            if !(F::IS_SINGLE && sum * (sum / count) <= squares * (15.0 / 16.0)) {
                [_, sum, squares] = self.sums_about(mean, groups);
            }
            // The centre is not exactly the mean, so the distances from it do not cancel.
            let excess = if squares.is_finite() { sum * (sum / count) } else { 0.0 };
            state = self.merge(state, Moments { count, mean, spread: (squares - excess).at_least(0.0) });
        }
        rest.iter().fold(state, |state, value| self.add(state, F::load(value)))
    }

    /// Chan's update.
    #[inline(always)]
    fn merge(self, left: Moments, right: Moments) -> Moments {
        if left.count == 0.0 || right.count == 0.0 {
            return if left.count == 0.0 { right } else { left };
        }
        let count = left.count + right.count;
        let distance = right.mean - left.mean;
        let shift = distance * (right.count / count);
        Moments { count, mean: left.mean + shift, spread: left.spread + right.spread + distance * shift * left.count }
    }

    #[inline(always)]
    fn finish(self, state: Moments) -> Option<f64> {
        Some(state.spread.canonical())
    }
}
