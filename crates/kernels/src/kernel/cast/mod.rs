//! Casts, in tiers. The loop for a pair of types does the common case and reports whether it met anything else. Shared
//! steps then redo the block, still in vectors, with clamping, wrapping and NaN. What those steps cannot settle either,
//! chiefly a fault, is cast one element at a time.

#[macro_use]
mod pipeline;
#[macro_use]
mod types;

#[cfg(target_arch = "x86_64")]
mod f16c;
mod keep_bits;
#[cfg(target_arch = "x86_64")]
mod narrow_avx2;
mod one;
mod pack;
#[cfg(target_arch = "x86_64")]
mod pack_avx2;
mod plan;
mod small;
mod to_float;
mod to_integer;

pub(super) use keep_bits::{keep_bits, keep_bits_fault};
pub(super) use pack::{ScaleOffset, pack};

use super::dispatch::Routine;
use super::{CastRule, Fault, Isa, Overflow};
use crate::dtype::{DType, Kind, Rounding, Scalar};

pub(super) fn cast(from: DType, to: DType, rule: CastRule, isa: Isa) -> Option<Routine> {
    let target = CastTarget::new(to, rule);
    let tiers = plan::tiers(from, target, isa)?;
    Some(pipeline::run_tiers(from, target, tiers, move |value, tally| target.count(one::cast(value, target), tally)))
}

pub(super) fn cast_fault(value: Scalar, to: DType, rule: CastRule) -> Option<Fault> {
    one::cast(value, CastTarget::new(to, rule)).err()
}

/// A cast's target type and rule, without the settings that other parts of the rule override.
#[derive(Clone, Copy)]
pub struct CastTarget {
    pub dtype: DType,
    pub rounding: Rounding,
    pub overflow: Overflow,
    pub exact: bool,
    /// The bits that NaN becomes.
    pub marker: Option<u128>,
    /// The least and greatest value that an integer target may hold.
    pub least: i128,
    pub greatest: i128,
}

impl CastTarget {
    pub fn new(dtype: DType, rule: CastRule) -> Self {
        let integer = dtype.kind() <= Kind::Integer;
        let overflow = match rule.overflow {
            _ if rule.exact => Overflow::Error,
            Overflow::Wrap if !integer => Overflow::Error,
            overflow => overflow,
        };
        let rounding = match rule.overflow {
            Overflow::Numpy if integer => Rounding::TowardsZero,
            Overflow::Numpy => Rounding::NearestEven,
            _ => rule.rounding,
        };
        let (mut least, mut greatest) = dtype.limits().unwrap_or_default();
        if dtype.kind() == Kind::Integer && overflow != Overflow::Numpy {
            let reserved = rule.reserved.and_then(|value| value.number().whole());
            least += i128::from(reserved == Some(least));
            greatest -= i128::from(reserved == Some(greatest));
        }
        Self { dtype, rounding, overflow, exact: rule.exact, marker: rule.nan.map(Scalar::bits), least, greatest }
    }

    pub fn is_numpy(self) -> bool {
        self.overflow == Overflow::Numpy
    }

    pub fn wraps(self) -> bool {
        matches!(self.overflow, Overflow::Wrap | Overflow::Numpy)
    }

    /// Whether rounding to nearest, which the loops do by themselves, is not enough.
    fn needs_rounding(self) -> bool {
        self.exact || self.rounding != Rounding::NearestEven
    }
}
