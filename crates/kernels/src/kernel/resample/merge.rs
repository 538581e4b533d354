//! Merges layers of one grid. A value always beats a missing one.

use super::{Precision, Sample, with_precision};
use crate::dtype::{DType, Scalar};
use crate::kernel::Isa;
use crate::kernel::element::{LaneValue, all_items, items_mut};

/// The elements that a search for gaps takes at once.
const BLOCK: usize = 256;

/// The element that stands for a missing one. In `float32` and `float64`, any NaN does too.
#[derive(Clone, Copy)]
pub struct Gap(pub Scalar);

/// Evaluates `$body` with `$T` as a type in which `==` finds the gap.
macro_rules! with_comparable {
    ($dtype:expr, |$T:ident| $body:expr) => {
        switch!(($dtype, $dtype.size()), $T in {
            (DType::Float32, _) => f32, (DType::Float64, _) => f64, (_, 1) => u8, (_, 2) => u16, (_, 4) => u32,
            (_, 8) => u64, (_, 16) => i128,
        } => $body, else Default::default())
    };
}

#[inline(always)]
fn is_gap<T: PartialOrd>(value: T, gap: T) -> bool {
    (value == gap) | value.partial_cmp(&value).is_none()
}

impl Gap {
    fn value<T: LaneValue>(self) -> T {
        T::load(&all_items::<T>(self.0.bytes())[0])
    }

    pub fn is_in(self, isa: Isa, bytes: &[u8]) -> bool {
        fn search<T: LaneValue + PartialOrd>(isa: Isa, values: &[T::Bytes], gap: T) -> bool {
            isa.run(
                values,
                &mut (),
                #[inline(always)]
                |values, _| {
                    for block in values.chunks(BLOCK) {
                        let mut is_found = false;
                        for value in block {
                            is_found |= is_gap(T::load(value), gap);
                        }
                        if is_found {
                            return true;
                        }
                    }
                    false
                },
            )
        }
        with_comparable!(self.0.dtype(), |T| search::<T>(isa, all_items::<T>(bytes), self.value()))
    }

    /// Replaces each gap of `out` by the element of `layer`.
    pub fn fill_from(self, isa: Isa, layer: &[u8], out: &mut [u8]) {
        fn fill<T: LaneValue + PartialOrd>(isa: Isa, layer: &[T::Bytes], gap: T, out: &mut [T::Bytes]) {
            isa.run(
                layer,
                out,
                #[inline(always)]
                |layer, out| {
                    for (out, new) in out.iter_mut().zip(layer) {
                        let (old, new) = (T::load(out), T::load(new));
                        *out = if is_gap(old, gap) { new } else { old }.store();
                    }
                },
            );
        }
        with_comparable!(self.0.dtype(), |T| fill::<T>(isa, all_items::<T>(layer), self.value(), items_mut::<T>(out)));
    }
}

/// Keeps in `out` the lesser, or the greater, of its value and that of `layer`.
pub fn keep_extremes(precision: Precision, is_greater: bool, layer: &[u8], out: &mut [u8]) {
    with_precision!(precision, |T| {
        for (out, new) in items_mut::<T>(out).iter_mut().zip(all_items::<T>(layer)) {
            let (old, new) = (T::load(out), T::load(new));
            let is_better = if is_greater { new > old } else { new < old };
            *out = if is_better | old.is_nan() { new } else { old }.store();
        }
    });
}

/// The values that several layers have at each element of a tile, for their mean or median.
#[derive(Default)]
pub struct Stack {
    keeps_values: bool,
    counts: Vec<u32>,
    /// Each element's sum, or its first value, then its second, and so on.
    levels: Vec<Vec<f64>>,
}

impl Stack {
    pub fn new(len: usize, is_median: bool) -> Self {
        Self { keeps_values: is_median, counts: vec![0; len], levels: vec![vec![0.0; len]] }
    }

    /// Adds the values of the elements from `start` on.
    pub fn add(&mut self, precision: Precision, start: usize, layer: &[u8]) {
        with_precision!(precision, |T| self
            .add_values(start, all_items::<T>(layer).iter().map(|own| Into::<f64>::into(T::load(own)))));
    }

    fn add_values(&mut self, start: usize, values: impl Iterator<Item = f64>) {
        for (place, value) in (start..).zip(values).filter(|(_, value)| !value.is_nan()) {
            let level = if self.keeps_values { self.counts[place] as usize } else { 0 };
            if level == self.levels.len() {
                self.levels.push(vec![0.0; self.counts.len()]);
            }
            self.levels[level][place] += value;
            self.counts[place] += 1;
        }
    }

    pub fn finish(&self, precision: Precision, out: &mut [u8]) {
        let mut values = Vec::new();
        let mut result = |place: usize| match self.counts[place] as usize {
            0 => f64::NAN,
            count if self.keeps_values => {
                values.clear();
                values.extend(self.levels[..count].iter().map(|level| level[place]));
                values.sort_unstable_by(f64::total_cmp);
                values[(count - 1) / 2].midpoint(values[count / 2])
            }
            count => self.levels[0][place] / count as f64,
        };
        with_precision!(precision, |T| {
            for (place, out) in items_mut::<T>(out).iter_mut().enumerate() {
                *out = T::narrowed(result(place)).store();
            }
        });
    }
}
