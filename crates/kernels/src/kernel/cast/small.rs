//! Floats of a byte or less, and the rounding that they share with the 16-bit ones.

use super::pipeline::{CastStep, Seen};
use super::to_float::least_overflowing;
use super::{CastTarget, one};
use crate::dtype::{DType, FloatFormat, Scalar, Specials};
use crate::kernel::Isa;
use crate::kernel::element::Real;

/// Rounds magnitudes to a narrower format, ties to even.
#[derive(Clone, Copy)]
pub(super) struct FloatEncoder<F: Real> {
    dropped: usize,
    least_normal: F,
    /// Turns a power of two into a number whose last bit is worth a step of the format there, and
    /// whose low bits take away the difference between the two biases.
    to_rounder: F::Bits,
}

impl<F: Real> FloatEncoder<F> {
    #[inline(always)]
    pub fn new(mantissa_bits: u32, bias: i32) -> Self {
        let (dropped, least_normal) = (F::MANTISSA - mantissa_bits as usize, F::power_of_two(1 - bias));
        let rebias = (F::bits_of(0) - (least_normal.bits() >> dropped)) & F::bits_of(0xffff);
        Self { dropped, least_normal, to_rounder: F::bits_of(dropped as u64) << F::MANTISSA | rebias }
    }

    /// Rounds `magnitude`, which must be far below the greatest `F`. The result has the code in its low 16 bits.
    #[inline(always)]
    pub fn nearest(self, magnitude: F) -> F::Bits {
        let power = F::from_bits(magnitude.bits() & F::infinity().bits()).at_least(self.least_normal).bits();
        (magnitude + F::from_bits(power + self.to_rounder)).bits() + (power >> self.dropped)
    }
}

/// The step that decodes a small float to `float32`, by a table of every code.
pub(super) fn decode(from: DType) -> Option<CastStep> {
    let format = from.float_format()?;
    let table: [f32; 256] = std::array::from_fn(|code| match format.decode(code as u64) {
        value if value.is_nan() => {
            let nan = one::nan(Scalar::from_bits(from, code as u128), DType::Float32, false);
            nan.map_or(f32::NAN, |bits| f32::from_bits(bits as u32))
        }
        value => value as f32,
    });
    Some(CastStep::new(size_of::<f32>(), move |source, out| {
        each!([source], out, |code: u8| -> f32 { table[usize::from(code)] });
        Seen::zero()
    }))
}

/// The step that rounds to the nearest code, with the target's rules for NaN and for values out of range.
pub(super) fn encode<F: Real>(format: FloatFormat, target: CastTarget, isa: Isa) -> CastStep {
    if format.specials == Specials::PowersOfTwo {
        return encode_power_of_two::<F>(format, target, isa);
    }
    let bits = F::bits_of;
    let encoder = FloatEncoder::<F>::new(format.mantissa_bits, format.bias);
    let too_large = least_overflowing::<F>(format);
    // The code that NumPy's rule gives on overflow is the greatest or the one after it.
    let past = if target.is_numpy() { one::numpy_overflow(format) - format.greatest() } else { 0 };
    let (greatest, before) = (format.decode(format.greatest()), format.decode(format.greatest() - 1));
    let ceiling = F::of(greatest + past as f64 * (greatest - before));
    let (kept_infinity, infinity) = format.infinity().map_or((F::nan(), bits(0)), |code| (F::infinity(), bits(code)));
    let (sign_bit, sign_shift) = (bits(format.sign_bit()), 8 * F::SIZE - 1 - format.sign_bit().ilog2() as usize);
    let one_zero = format.specials == Specials::NanNegativeZero;
    let signless_up_to = if one_zero { F::of(format.decode(1) / 2.0) } else { -F::one() };
    let (nan, nan_sign) = match target.marker {
        Some(marker) => (bits(marker as u64), bits(0)),
        None => (bits(format.nan().unwrap_or(format.sign_bit())), if one_zero { bits(0) } else { sign_bit }),
    };
    let replaces_nan = target.marker.is_some() || format.nan().is_none();
    let step = cast_step!(isa, |x: F, seen: Seen<F::Word>| -> u8 {
        let (magnitude, sign) = (x.abs(), (x.bits() & F::SIGN) >> sign_shift);
        let (large, kept) = (magnitude >= too_large, magnitude == kept_infinity);
        seen.outside(large & !kept);
        seen.nan(x.is_nan());
        let code = if kept { infinity } else { encoder.nearest(magnitude.at_most(ceiling)) };
        let code = if magnitude <= signless_up_to { code } else { code | sign };
        F::word_of(if x.is_nan() { nan ^ (sign & nan_sign) } else { code }) as u8
    });
    if replaces_nan { step } else { CastStep::new(1, move |source, out| Seen { nan: 0, ..(step.run)(source, out) }) }
}

/// The step to the format of powers of two, for values well within range only. A tie goes up, because each significand
/// is 1, which is odd.
fn encode_power_of_two<F: Real>(format: FloatFormat, target: CastTarget, isa: Isa) -> CastStep {
    let least = if target.needs_rounding() { F::infinity() } else { F::power_of_two(1 - format.bias) };
    let too_large = F::of(1.5 * format.decode(format.greatest()));
    let addend = F::bits_of(1 << (F::MANTISSA - 1)) - F::power_of_two(-format.bias).bits();
    cast_step!(isa, |x: F, seen: Seen<F::Word>| -> u8 {
        seen.doubt(!((x >= least) & (x < too_large)));
        F::word_of((x.bits() + addend) >> F::MANTISSA) as u8
    })
}
