//! Arithmetic on `float32` and `float64`. A NaN that comes out has any sign and payload.

use zarr_convert_kernels::dtype::Rounding;
use zarr_convert_kernels::kernel::{Binary, Unary};

use super::element::{Figure, Notes};
use super::math::{exp, log, power, trig};
use super::ptx::{PtxOperand, PtxValue, Round, Type};

impl<'a> PtxValue<'a> {
    pub fn is_single(self) -> bool {
        self.ty == Type::F32
    }

    pub fn mantissa(self) -> u32 {
        if self.is_single() { 23 } else { 52 }
    }

    pub fn bias(self) -> u32 {
        if self.is_single() { 127 } else { 1023 }
    }

    pub fn is_finite(self) -> Self {
        self.abs().lt(f64::INFINITY)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    pub fn is_sign_negative(self) -> Self {
        self.read_as(self.ty.signed()).lt(0)
    }

    /// Makes any NaN the positive quiet one.
    pub fn canonical(self) -> Self {
        let quiet = if self.is_single() { 0x7fc0 << 16 } else { 0x7ff8 << 48 };
        self.unless(self.is_nan(), self.builder.constant(self.ty, quiet))
    }

    /// The value, raised to `least` if it is below. NaN is kept.
    pub fn at_least(self, least: impl PtxOperand<'a> + Copy) -> Self {
        self.unless(self.lt(least), least)
    }

    /// The value, lowered to `greatest` if it is above. NaN is kept.
    pub fn at_most(self, greatest: impl PtxOperand<'a> + Copy) -> Self {
        self.unless(self.gt(greatest), greatest)
    }

    /// The value, negated if `other` has its sign bit set.
    pub fn times_sign_of(self, other: Self) -> Self {
        self ^ (other & -0.0)
    }

    pub fn copysign(self, other: Self) -> Self {
        self & !self.like(-0.0) | other & -0.0
    }

    /// Rounds to a whole number of the same type.
    pub fn round(self, rounding: Rounding) -> Self {
        direction(rounding).map(|round| self.whole(round)).unwrap_or_else(|| {
            let below = self.abs().whole(Round::Zero);
            below.unless((self.abs() - below).ge(0.5), below + 1.0).copysign(self)
        })
    }
}

/// The direction of `cvt` for a rounding mode. `None` for the mode that `cvt` lacks.
pub(super) fn direction(rounding: Rounding) -> Option<Round> {
    match rounding {
        Rounding::NearestEven => Some(Round::Nearest),
        Rounding::TowardsZero => Some(Round::Zero),
        Rounding::TowardsPositive => Some(Round::Up),
        Rounding::TowardsNegative => Some(Round::Down),
        Rounding::NearestAway => None,
    }
}

pub(super) fn unary<'a>(op: Unary, x: PtxValue<'a>, notes: &mut Notes<'a>) -> Option<PtxValue<'a>> {
    if matches!(op, Unary::Sin | Unary::Cos | Unary::Tan) {
        notes.push((Figure::Faults, trig::is_huge_angle(x)));
    }
    Some(match op {
        Unary::Negate => -x,
        Unary::Abs => x.abs(),
        Unary::Sign => x.abs().gt(0).choose(x.like(1).copysign(x), x.abs()),
        Unary::Sqrt => x.sqrt(),
        Unary::Floor => x.whole(Round::Down),
        Unary::Ceil => x.whole(Round::Up),
        Unary::Trunc => x.whole(Round::Zero),
        Unary::Rint => x.whole(Round::Nearest),
        Unary::Cbrt => power::cbrt(x),
        Unary::Exp => exp::exp(x),
        Unary::Exp2 => exp::exp2(x),
        Unary::Expm1 => exp::expm1(x),
        Unary::Log => log::log(x),
        Unary::Log2 => log::log2(x),
        Unary::Log10 => log::log10(x),
        Unary::Log1p => log::log1p(x),
        Unary::Sin => trig::sin(x),
        Unary::Cos => trig::cos(x),
        Unary::Tan => trig::tan(x),
        Unary::Arcsin => trig::arcsin(x),
        Unary::Arccos => trig::arccos(x),
        Unary::Arctan => trig::arctan2(x, x.like(1)),
        Unary::Sinh => exp::sinh(x),
        Unary::Cosh => exp::cosh(x),
        Unary::Tanh => exp::tanh(x),
        Unary::Invert | Unary::Real | Unary::Imag => return None,
    })
}

pub(super) fn binary<'a>(op: Binary, x: PtxValue<'a>, y: PtxValue<'a>) -> Option<PtxValue<'a>> {
    Some(match op {
        Binary::Add => x + y,
        Binary::Subtract => x - y,
        Binary::Multiply => x * y,
        Binary::Divide => x / y,
        Binary::Power => power::pow(x, y),
        Binary::Arctan2 => trig::arctan2(x, y),
        Binary::Hypot => power::hypot(x, y),
        Binary::Minimum => (x.lt(y) | x.is_nan()).choose(x, y),
        Binary::Maximum => (x.gt(y) | x.is_nan()).choose(x, y),
        Binary::Fmin => (x.lt(y) | y.is_nan()).choose(x, y),
        Binary::Fmax => (x.gt(y) | y.is_nan()).choose(x, y),
        Binary::FloorDivide => divide(x, y).0,
        Binary::Remainder => divide(x, y).1,
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight | Binary::Complex => {
            return None;
        }
    })
}

/// Python's quotient and remainder.
fn divide<'a>(x: PtxValue<'a>, y: PtxValue<'a>) -> (PtxValue<'a>, PtxValue<'a>) {
    let (truncated, plain) = (fmod(x.to(Type::F64), y.to(Type::F64)).to(x.ty), x / y);
    let (quotient, remainder) = ((x - truncated) / y, truncated.unless(truncated.eq(0), truncated.copysign(y)));
    let overshot = (remainder.lt(0) ^ y.lt(0)) & remainder.ne(0);
    let (quotient, remainder) = (quotient.unless(overshot, quotient - 1.0), remainder.unless(overshot, remainder + y));
    // The quotient is whole but for rounding.
    let below = quotient.whole(Round::Down);
    let whole = below.unless((quotient - below).gt(0.5), below + 1.0);
    (whole.unless(quotient.eq(0), quotient.copysign(plain)).unless(y.eq(0), plain), remainder)
}

/// The significand of a finite float as an integer, and its biased exponent, which is at least 1.
pub(super) fn significand(x: PtxValue<'_>) -> (PtxValue<'_>, PtxValue<'_>) {
    let magnitude = (x & !x.like(-0.0)).bits();
    let exponent = (magnitude >> x.mantissa()).max(1);
    (magnitude - ((exponent - 1) << x.mantissa()), exponent.to(Type::S32))
}

/// C's exact remainder, by long division of the significands.
fn fmod<'a>(x: PtxValue<'a>, y: PtxValue<'a>) -> PtxValue<'a> {
    /// The bits that are free above a significand.
    const DIGIT: u32 = 11;
    let ((dividend, high), (divisor, low)) = (significand(x), significand(y));
    let divisor = divisor.max(1);
    let (rest, left) = ((dividend % divisor).variable(), (high - low).variable());
    x.builder.repeat(
        || left.gt(0),
        || {
            rest.set((rest << left.min(DIGIT)) % divisor);
            left.set(left - DIGIT);
        },
    );
    let remainder = (rest.to(Type::F64) * (y.abs() / divisor.to(Type::F64))).copysign(x);
    remainder.unless(x.abs().lt(y.abs()), x).unless(!(x.is_finite() & y.abs().gt(0)), f64::NAN)
}
