//! Scaling and casting in one pass, with the error that it costs.

use super::one::{self, ValueChange};
use super::pipeline::{self, CastStep, Seen};
use super::to_float::Rounder;
use super::to_integer::Bounds;
use super::{CastTarget, plan};
use crate::dtype::{DType, Kind, Scalar};
use crate::kernel::dispatch::Routine;
use crate::kernel::element::{Integer, Real};
use crate::kernel::{CastRule, Isa};

#[derive(Clone, Copy)]
pub(in crate::kernel) struct ScaleOffset {
    pub(super) scale: f64,
    pub(super) offset: f64,
}

impl ScaleOffset {
    pub fn new(scale: Scalar, offset: Scalar) -> Self {
        Self { scale: scale.number().to_f64(), offset: offset.number().to_f64() }
    }

    /// The `float64` that is cast in place of `value`.
    pub fn steps_of(self, value: Scalar) -> Scalar {
        Scalar::from_bits(DType::Float64, self.steps(value.number().to_f64()).to_bits().into())
    }

    #[inline(always)]
    pub(super) fn steps(self, x: f64) -> f64 {
        (x - self.offset) / self.scale
    }

    #[inline(always)]
    fn error(self, x: f64, stored: f64) -> f64 {
        (stored * self.scale + self.offset - x).abs()
    }

    #[inline(always)]
    fn note_error<T>(self, x: f64, stored: f64, bounds: Bounds<f64, T>, seen: &mut Seen) {
        let inside = (stored >= bounds.low) & (stored <= bounds.high);
        seen.error = seen.error.max(if inside { self.error(x, stored).to_bits() as i64 } else { 0 });
    }
}

pub(in crate::kernel) fn pack(
    from: DType,
    to: DType,
    packing: ScaleOffset,
    rule: CastRule,
    isa: Isa,
) -> Option<Routine> {
    if to.kind() != Kind::Integer {
        return None;
    }
    let target = CastTarget::new(to, rule);
    let tiers = if target.needs_rounding() || target.wraps() {
        let scaled = with_real!(from, |F| scale::<F>(packing, target, isa));
        plan::rounded_to_integer(vec![scaled], DType::Float64, target, isa)?
    } else {
        let fused = with_real!(from, |F| with_unsigned!(to, |T| fused::<F, T>(packing, target, isa)));
        #[cfg(target_arch = "x86_64")]
        let fused = super::pack_avx2::accelerate(fused, from, packing, target, isa);
        vec![vec![fused]]
    };
    Some(pipeline::run_tiers(from, target, tiers, move |value, tally| {
        let (x, steps) = (value.number().to_f64(), packing.steps_of(value));
        let outcome = one::cast(steps, target);
        if matches!(outcome, Ok((_, ValueChange::None))) {
            tally.max_error = tally.max_error.max(packing.error(x, one::round(packing.steps(x), target.rounding)));
        }
        target.count(outcome, tally)
    }))
}

/// The step that scales, rounds to nearest and clamps.
fn fused<F: Real, T: Integer>(packing: ScaleOffset, target: CastTarget, isa: Isa) -> CastStep {
    let bounds = Bounds::<f64, T>::new(target);
    cast_step!(isa, |x: F, seen: Seen<u64>| -> T {
        let stored = packing.steps(x.double()).rint();
        packing.note_error(x.double(), stored, bounds, seen);
        bounds.saturate(stored, seen)
    })
}

/// The step that scales and rounds in any mode.
fn scale<F: Real>(packing: ScaleOffset, target: CastTarget, isa: Isa) -> CastStep {
    let (bounds, rounder, exact) = (Bounds::<f64, u64>::new(target), Rounder::new(target.rounding), target.exact);
    cast_step!(isa, |x: F, seen: Seen<u64>| -> f64 {
        let steps = packing.steps(x.double());
        let stored = rounder.round(steps);
        seen.doubt(exact & ((stored - steps).abs() > 0.0));
        packing.note_error(x.double(), stored, bounds, seen);
        stored
    })
}
