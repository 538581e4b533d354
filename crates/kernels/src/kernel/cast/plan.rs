//! Which steps a cast takes, tier by tier.

use super::pipeline::{CastStep, Tier};
use super::{CastTarget, small, to_float, to_integer};
use crate::dtype::{DType, Kind, Rounding};
use crate::kernel::{Isa, Overflow};

fn is_small_float(dtype: DType) -> bool {
    dtype.kind() == Kind::Float && dtype.size() == 1
}

pub(super) fn tiers(from: DType, target: CastTarget, isa: Isa) -> Option<Vec<Tier>> {
    let to = target.dtype;
    if from == to && to.kind() >= Kind::Float {
        return Some(vec![match target.marker.filter(|_| to.has_nan()) {
            Some(marker) => vec![to_float::mark_nan(to, marker, isa)?],
            None => vec![CastStep::copy(to.size())],
        }]);
    }
    if is_small_float(from) {
        let mut tiers = tiers(DType::Float32, target, isa)?;
        for tier in &mut tiers {
            tier.insert(0, small::decode(from)?);
        }
        return Some(tiers);
    }
    let whole = from.kind() <= Kind::Integer;
    match to.kind() {
        Kind::Bool if !target.exact => Some(vec![to_bool(from, target, isa)?]),
        Kind::Bool | Kind::Integer if whole => between_integers(from, target, isa),
        Kind::Bool | Kind::Integer => float_to_integer(from, target, isa),
        Kind::Complex if from.kind() == Kind::Complex => between_complex(from, target, isa),
        Kind::Float | Kind::Complex => any_to_float(from, target, isa),
    }
}

/// The step, if one is needed, that widens an ordinary type to `float32` or `float64`, and the type that results.
fn widen(from: DType, target: CastTarget, isa: Isa) -> Option<(Tier, DType)> {
    let wide = if DType::Float32.holds(from.part()) { DType::Float32 } else { DType::Float64 };
    let step = match from {
        DType::Float32 | DType::Float64 => return Some((Vec::new(), wide)),
        DType::Complex64 | DType::Complex128 => with_real!(wide, |F| to_float::real_part::<F>(target, isa)),
        DType::Int64 => to_float::from_long::<i64>(target, isa),
        DType::UInt64 => to_float::from_long::<u64>(target, isa),
        _ => to_float::nearest(from, wide, false, isa)?,
    };
    Some((vec![step], wide))
}

fn to_bool(from: DType, target: CastTarget, isa: Isa) -> Option<Tier> {
    if from.kind() <= Kind::Integer {
        return Some(vec![with_unsigned!(from, |S| to_integer::integer_to_bool::<S>(isa))]);
    }
    let Some(marker) = target.marker else {
        return Some(vec![with_float!(from, |S| to_integer::float_to_bool::<S>(isa))]);
    };
    // An imaginary part counts here, even under NumPy's rule.
    let (mut tier, wide) = widen(from, CastTarget { overflow: Overflow::Error, ..target }, isa)?;
    tier.push(with_real!(wide, |F| to_integer::float_to_marked_bool::<F>(marker != 0, isa)));
    Some(tier)
}

fn between_integers(from: DType, target: CastTarget, isa: Isa) -> Option<Vec<Tier>> {
    let (to, (least, greatest)) = (target.dtype, from.limits()?);
    let resize = || {
        Some(if from != DType::Bool && from.size() == to.size() {
            CastStep::copy(to.size())
        } else {
            with_whole!(from, |S| with_unsigned!(to, |T| to_integer::resize::<S, T>(isa)))
        })
    };
    if target.least <= least && greatest <= target.greatest {
        return Some(vec![vec![resize()?]]);
    }
    let careful = if target.overflow == Overflow::Clamp {
        vec![with_whole!(from, |S| to_integer::clamp::<S>(from, target, isa)), resize()?]
    } else {
        let counting =
            with_whole!(from, |S| with_unsigned!(to, |T| to_integer::resize_counting::<S, T>(from, target, isa)));
        finish_wrapping(vec![counting], target, isa)?
    };
    Some(resize_fitting(from, target, isa).map(|step| vec![step]).into_iter().chain([careful]).collect())
}

fn resize_fitting(from: DType, target: CastTarget, isa: Isa) -> Option<CastStep> {
    let step = with_unsigned!(from, |S| with_unsigned!(target.dtype, |T| to_integer::resize_fitting::<S, T>(
        from, target, isa
    )))?;
    #[cfg(target_arch = "x86_64")]
    let step = super::narrow_avx2::accelerate(step, from, target, true, isa);
    Some(step)
}

/// Extends a tier that wrapped to whole bytes: wraps to fewer bits, and doubts the reserved value.
fn finish_wrapping(mut tier: Tier, target: CastTarget, isa: Isa) -> Option<Tier> {
    let (to, (least, greatest)) = (target.dtype, target.dtype.limits()?);
    if target.wraps() && to.bits() < 8 {
        tier.push(to_integer::wrap_narrow(to, isa));
    }
    if target.wraps() && (least, greatest) != (target.least, target.greatest) {
        let reserved = if least == target.least { greatest } else { least };
        tier.push(with_unsigned!(to, |T| to_integer::refuse::<T>(reserved, isa)));
    }
    Some(tier)
}

fn direct_step<const TRUNCATE: bool>(from: DType, target: CastTarget, isa: Isa) -> Option<CastStep> {
    let step =
        with_float!(from, |S| with_unsigned!(target.dtype, |T| to_integer::direct_step::<S, T, TRUNCATE>(target, isa)));
    #[cfg(target_arch = "x86_64")]
    let step = super::narrow_avx2::accelerate(step, from, target, TRUNCATE, isa);
    Some(step)
}

fn float_to_integer(from: DType, target: CastTarget, isa: Isa) -> Option<Vec<Tier>> {
    let mut tiers = Vec::new();
    // Data that has a marker usually has NaN too, on which the pair's own loop would be wasted.
    if !target.exact && target.marker.is_none() {
        let quick = match target.rounding {
            Rounding::NearestEven => Some(direct_step::<false>(from, target, isa)?),
            Rounding::TowardsZero => Some(direct_step::<true>(from, target, isa)?),
            _ => None,
        };
        if let Some(quick) = quick {
            tiers.push(match target.overflow {
                Overflow::Error => vec![quick],
                Overflow::Clamp | Overflow::Wrap => vec![quick.defer_out_of_range()],
                Overflow::Numpy => finish_wrapping(vec![quick], target, isa)?,
            });
        }
    }
    let (mut tier, wide) = widen(from, target, isa)?;
    if target.needs_rounding() && !target.is_numpy() {
        tier.push(with_real!(wide, |F| to_float::round::<F>(target, isa)));
    }
    tiers.extend(rounded_to_integer(tier, wide, target, isa)?);
    Some(tiers)
}

/// The tiers that go on from `steps`, which leave floats that need no directed rounding.
pub(super) fn rounded_to_integer(mut steps: Tier, wide: DType, target: CastTarget, isa: Isa) -> Option<Vec<Tier>> {
    let to = target.dtype;
    let mut clamping = steps.clone();
    clamping.push(with_real!(wide, |F| with_unsigned!(to, |T| to_integer::saturate::<F, T>(target, isa))));
    if !target.wraps() {
        return Some(vec![clamping]);
    }
    steps.push(with_real!(wide, |F| with_unsigned!(to, |T| to_integer::wrap::<F, T>(target, isa))));
    let wrapping = finish_wrapping(steps, target, isa)?;
    if target.is_numpy() {
        return Some(vec![wrapping]);
    }
    // Wrapping cannot tell a marked NaN from a value that lands on the marker, so it is the last resort.
    let last = clamping.pop()?.defer_out_of_range();
    clamping.push(last);
    Some(vec![clamping, wrapping])
}

fn between_complex(from: DType, target: CastTarget, isa: Isa) -> Option<Vec<Tier>> {
    let parts = CastTarget { dtype: target.dtype.part(), marker: None, ..target };
    let mut tiers = Vec::new();
    for tier in any_to_float(from.part(), parts, isa)? {
        let mut tier: Tier = tier.into_iter().map(CastStep::on_parts).collect();
        if let Some(marker) = target.marker {
            // A clamped or rounded part of a missing element is doubted, and so never counted.
            tier.push(to_float::mark_nan(target.dtype, marker, isa)?);
        }
        tiers.push(tier);
    }
    Some(tiers)
}

fn any_to_float(from: DType, target: CastTarget, isa: Isa) -> Option<Vec<Tier>> {
    let (to, format) = (target.dtype, target.dtype.float_format()?);
    let lossless = to.holds(from.part());
    let rounds = target.needs_rounding() && !lossless;
    let marker = target.marker.filter(|_| from.has_nan());

    let (mut careful, wide) = widen(from, target, isa)?;
    if rounds && format.mantissa_bits > 0 && to.part() != wide {
        careful.push(with_real!(wide, |F| to_float::round::<F>(target, isa)));
    }
    if is_small_float(to) {
        careful.push(with_real!(wide, |F| small::encode::<F>(format, target, isa)));
        return Some(vec![careful]);
    }
    if !target.is_numpy() && !to.holds(wide) {
        careful.push(with_real!(wide, |F| to_float::clamp::<F>(format, isa)));
    }
    careful.push(to_float::nearest(wide, to, false, isa)?);

    let mut tiers = vec![careful];
    // The pair's own loop would not see a NaN in the imaginary part.
    if !(rounds || marker.is_some() && from.kind() == Kind::Complex) {
        tiers.insert(0, vec![to_float::nearest(from, to, !target.is_numpy(), isa)?]);
    }
    if let Some(marker) = marker {
        for tier in &mut tiers {
            tier.push(to_float::mark_nan(to, marker, isa)?);
        }
    }
    Some(tiers)
}
