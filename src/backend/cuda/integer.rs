//! Integer arithmetic: wrapping within one type, or exact between `int64` and `uint64`.

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::kernel::{Binary, Compare, Unary};

use super::element::{Figure, Notes, wrap};
use super::ptx::{PtxValue, Type};

/// An integer of either signedness.
#[derive(Clone, Copy)]
pub(super) struct Signed<'a> {
    pub negative: PtxValue<'a>,
    pub magnitude: PtxValue<'a>,
}

impl<'a> Signed<'a> {
    pub fn of(x: PtxValue<'a>) -> Self {
        let negative = x.lt(0);
        Self { negative, magnitude: x.unless(negative, -x).bits() }
    }

    /// The low bits in two's complement.
    pub fn word(self) -> PtxValue<'a> {
        self.magnitude.unless(self.negative, -self.magnitude)
    }

    fn is_below_zero(self) -> PtxValue<'a> {
        self.negative & self.magnitude.ne(0)
    }

    /// Python's quotient and remainder. A zero divisor gives zeros.
    fn divide(self, other: Self) -> (Self, Self) {
        let (divisor, negative) = (other.magnitude.max(1), self.negative ^ other.negative);
        let (quotient, rest) = (self.magnitude / divisor, self.magnitude % divisor);
        let short = negative & rest.ne(0);
        (
            Self { negative, magnitude: (quotient + short.to(quotient.ty)).unless(other.magnitude.eq(0), 0) },
            Self { negative: other.negative, magnitude: rest.unless(short, divisor - rest) },
        )
    }
}

/// The low bits of an unsigned power, and whether there are more.
fn power<'a>(base: PtxValue<'a>, exponent: PtxValue<'a>) -> (PtxValue<'a>, PtxValue<'a>) {
    let (result, overflowed) = (base.like(1).variable(), base.builder.constant(Type::Pred, 0).variable());
    let (base, exponent) = (base.variable(), exponent.variable());
    base.builder.repeat(
        || exponent.ne(0),
        || {
            let factor = (exponent & 1).ne(0).choose(base, 1);
            exponent.set(exponent >> 1);
            overflowed.set(overflowed | result.mul_high(factor).ne(0) | exponent.ne(0) & base.mul_high(base).ne(0));
            result.set(result * factor);
            base.set(base * base);
        },
    );
    (result, overflowed)
}

/// The count of a shift. A negative count reads as a large one.
fn shift_count(count: PtxValue<'_>) -> PtxValue<'_> {
    count.bits().min(64).to(Type::U32)
}

pub(super) fn bitwise<'a>(op: Binary, x: PtxValue<'a>, y: PtxValue<'a>) -> Option<PtxValue<'a>> {
    match op {
        Binary::And => Some(x & y),
        Binary::Or => Some(x | y),
        Binary::Xor => Some(x ^ y),
        _ => None,
    }
}

pub(super) fn unary(op: Unary, x: PtxValue<'_>, dtype: DType) -> Option<PtxValue<'_>> {
    let result = match op {
        Unary::Negate => -x,
        Unary::Invert => !x,
        Unary::Abs => x.unless(x.lt(0), -x),
        Unary::Sign => x.min(1).unless(x.lt(0), -1),
        _ => return None,
    };
    Some(wrap(result, dtype))
}

pub(super) fn binary<'a>(
    op: Binary,
    [x, y]: [PtxValue<'a>; 2],
    dtype: DType,
    notes: &mut Notes<'a>,
) -> Option<PtxValue<'a>> {
    let result = match op {
        Binary::Add => x + y,
        Binary::Subtract => x - y,
        Binary::Multiply => x * y,
        Binary::Minimum => x.min(y),
        Binary::Maximum => x.max(y),
        Binary::ShiftLeft => x << shift_count(y),
        Binary::ShiftRight => x >> shift_count(y),
        Binary::FloorDivide => Signed::of(x).divide(Signed::of(y)).0.word(),
        Binary::Remainder => Signed::of(x).divide(Signed::of(y)).1.word(),
        Binary::Power => {
            notes.push((Figure::Faults, y.lt(0)));
            power(x.bits(), y.bits()).0
        }
        _ => bitwise(op, x, y)?,
    };
    Some(wrap(result.read_as(x.ty), dtype))
}

/// Exact arithmetic. A result that `out` cannot hold is a fault.
pub(super) fn checked<'a>(
    op: Binary,
    [x, y]: [PtxValue<'a>; 2],
    out: Type,
    notes: &mut Notes<'a>,
) -> Option<PtxValue<'a>> {
    let (left, right) = (Signed::of(x), Signed::of(y));
    // Results are worked out as the two halves of a 128-bit number.
    let upper = |negative: PtxValue<'a>| negative.choose(x.bits().like(-1), 0);
    let halves = |result: Signed<'a>| (result.word(), upper(result.is_below_zero()));
    let (x_upper, y_upper) = (upper(left.negative), upper(right.negative));
    let mut refuse = |condition| notes.push((Figure::Faults, condition));
    if matches!(op, Binary::Power | Binary::ShiftLeft | Binary::ShiftRight) {
        refuse(right.negative);
    }
    let (low, high) = match op {
        Binary::Add => (x + y, x_upper + y_upper + (!x.bits()).lt(y).to(Type::U64)),
        Binary::Subtract => (x - y, x_upper - y_upper - x.bits().lt(y).to(Type::U64)),
        Binary::Multiply => {
            refuse(left.magnitude.mul_high(right.magnitude).ne(0));
            halves(Signed { negative: left.negative ^ right.negative, magnitude: left.magnitude * right.magnitude })
        }
        Binary::Power => {
            let (magnitude, overflowed) = power(left.magnitude, y.bits());
            refuse(overflowed);
            halves(Signed { negative: left.negative & (y & 1).ne(0), magnitude })
        }
        Binary::FloorDivide => halves(left.divide(right).0),
        Binary::Remainder => halves(left.divide(right).1),
        Binary::Minimum | Binary::Maximum => {
            let first = if op == Binary::Minimum { compare(Compare::Less, x, y) } else { compare(Compare::Less, y, x) };
            (first.choose(x, y), first.choose(x_upper, y_upper))
        }
        Binary::ShiftLeft => {
            let magnitude = left.magnitude << shift_count(y);
            refuse((magnitude >> shift_count(y)).ne(left.magnitude));
            halves(Signed { magnitude, ..left })
        }
        Binary::ShiftRight => (x >> shift_count(y), x_upper),
        _ => (bitwise(op, x, y)?, bitwise(op, x_upper, y_upper)?),
    };
    let result = low.read_as(out);
    refuse(high.ne(upper(result.lt(0))));
    Some(result)
}

/// Compares two values of one type, or `int64` and `uint64` in either order.
pub(super) fn compare<'a>(op: Compare, x: PtxValue<'a>, y: PtxValue<'a>) -> PtxValue<'a> {
    if x.ty == Type::Pred {
        return compare(op, x.to(Type::U32), y.to(Type::U32));
    }
    let plain = match op {
        Compare::Less => x.lt(y),
        Compare::LessEqual => x.le(y),
        Compare::Equal => x.eq(y),
        Compare::NotEqual => x.ne(y),
    };
    if x.ty == y.ty {
        return plain;
    }
    // A top bit on either side makes the signed one the lesser.
    let apart = (x | y).is_sign_negative();
    let holds_apart = op == Compare::NotEqual || op != Compare::Equal && x.ty.is_signed();
    if holds_apart { plain | apart } else { plain & !apart }
}
