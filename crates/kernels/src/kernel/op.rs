//! What a kernel can be asked to do. Every back end implements these operations.

use crate::dtype::{DType, Rounding, Scalar};

/// What becomes of a value that the target type cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Overflow {
    /// The value is a fault.
    #[default]
    Error,
    /// The value becomes the nearest finite one, and is counted as clamped.
    Clamp,
    /// The value is taken modulo 2^N, and counted as wrapped. A fault for an infinity, and for a float target.
    Wrap,
    /// What NumPy gives, and never a fault: integer targets truncate and wrap, with NaN and the
    /// infinities as 0; float targets round to nearest and overflow to infinity; an imaginary
    /// part is dropped. `rounding` is ignored.
    Numpy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CastRule {
    pub rounding: Rounding,
    pub overflow: Overflow,
    /// Any change of value is a fault.
    pub exact: bool,
    /// The target value that NaN becomes, counted as nodata.
    pub nan: Option<Scalar>,
    /// For an integer target whose least or greatest value is a marker: that value, which is
    /// then out of range. Wrapping onto it is a fault.
    pub reserved: Option<Scalar>,
}

/// Operations of one argument. The result has the argument's type unless stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Takes integers (wrapping), floats and complex numbers.
    Negate,
    /// Takes integers (wrapping), floats, and complex numbers, for which it gives the parts' type.
    Abs,
    /// Takes integers, floats and complex numbers.
    Sign,
    /// Takes integers, bit by bit, and `bool`.
    Invert,
    // Takes floats and complex numbers.
    Sqrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    Sin,
    Cos,
    Tan,
    Arcsin,
    Arccos,
    Arctan,
    Sinh,
    Cosh,
    Tanh,
    // Takes floats.
    Cbrt,
    Floor,
    Ceil,
    Trunc,
    Rint,
    // Takes complex numbers, and gives the parts' type.
    Real,
    Imag,
}

/// Operations on two arguments of one type. The result has that type unless stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    // Takes integers (wrapping), floats and complex numbers.
    Add,
    Subtract,
    Multiply,
    /// Takes integers (wrapping), floats and complex numbers. A negative integer exponent is a fault.
    Power,
    /// Takes floats and complex numbers.
    Divide,
    // Takes integers (wrapping; a zero divisor gives 0) and floats, with Python's signs.
    FloorDivide,
    Remainder,
    // Takes integers, floats and complex numbers. NaN wins.
    Minimum,
    Maximum,
    // Takes floats and complex numbers. NaN loses.
    Fmin,
    Fmax,
    // Takes integers and `bool`.
    And,
    Or,
    Xor,
    // Takes integers. A count that is negative or past the width shifts every bit out.
    ShiftLeft,
    ShiftRight,
    // Takes floats.
    Arctan2,
    Hypot,
    /// Takes floats, and gives the complex number with these parts.
    Complex,
}

/// Comparisons, giving `bool`. Complex numbers are ordered as NumPy orders them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Less,
    LessEqual,
    Equal,
    NotEqual,
}

/// What `Op::Note` does about the elements that it is told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Nodata,
    Clamped,
    /// An element holds a value that no marker masks yet, and that decides the output's marker or fill value.
    Unmasked,
    Fault(Fault),
}

/// Why an element has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    OutOfRange,
    /// NaN into a type that has none.
    Nan,
    /// A nonzero imaginary part into a real type.
    Imaginary,
    Inexact,
    /// An existing store would hold the value more coarsely than its input does.
    Rounded,
    /// A valid value would be stored as the missing-value marker.
    OnMarker,
    /// An integer result is past 64 bits.
    Overflow,
    DivisionByZero,
    NegativePower,
    NegativeShift,
    /// Every value that a position is sought among is missing.
    NoValue,
    /// A missing element is stored in a type that has no marker.
    NoMarker,
    /// An integer that cannot become NaN holds NetCDF's default fill.
    DefaultFill,
    /// A valid value is the fill value that a store was given because it held none.
    OnFill,
    /// An appended value lies outside the valid range of the store.
    Invalid,
    /// The table of a `lookup` does not list the value.
    Unlisted,
}

/// One loop over equally long slices. Arithmetic sees only `bool`, the ordinary integers,
/// `float32`, `float64` and the complex types, and gives NaN as the canonical quiet one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A constant of any type. It takes no argument.
    Constant(Scalar),
    /// Casts any type to any type. Between equal types only `nan` and `reserved` can change a value.
    Cast {
        from: DType,
        to: DType,
        rule: CastRule,
    },
    /// `(x - offset) / scale` in `float64`, from `float32` or `float64`, cast to an integer type.
    /// `scale` and `offset` are `float64`. Keeps `Tally::max_error`.
    Pack {
        from: DType,
        to: DType,
        scale: Scalar,
        offset: Scalar,
        rule: CastRule,
    },
    /// Rounds any IEEE float type to this many mantissa bits, ties to even. NaN and the infinities
    /// pass; a finite value that would round to infinity follows `overflow`.
    KeepBits {
        dtype: DType,
        bits: u32,
        overflow: Overflow,
    },
    Unary(Unary, DType),
    Binary(Binary, DType),
    /// Exact integer arithmetic from and to `int64` or `uint64` in any mix. A result that `out`
    /// cannot hold is a fault. A zero divisor gives 0.
    Checked {
        op: Binary,
        left: DType,
        right: DType,
        out: DType,
    },
    /// Compares arguments of one type, or `int64` and `uint64` in either order.
    Compare(Compare, DType, DType),
    /// `where(condition, yes, no)` on any type, bits untouched.
    Select(DType),
    /// Arguments `(flag, value)`: counts or faults where the `bool` is set, and passes the value on.
    Note(Event, DType),
}

impl Op {
    /// The type of the result.
    pub fn dtype(self) -> DType {
        match self {
            Self::Constant(value) => value.dtype(),
            Self::Cast { to, .. } | Self::Pack { to, .. } | Self::Checked { out: to, .. } => to,
            Self::Unary(Unary::Abs | Unary::Real | Unary::Imag, dtype) => dtype.part(),
            Self::Binary(Binary::Complex, part) => part.promote(DType::Complex64),
            Self::Compare(..) => DType::Bool,
            Self::KeepBits { dtype, .. }
            | Self::Unary(_, dtype)
            | Self::Binary(_, dtype)
            | Self::Select(dtype)
            | Self::Note(_, dtype) => dtype,
        }
    }

    /// Whether an element may have no result.
    pub fn can_fail(self) -> bool {
        match self {
            Self::Cast { rule, .. } => rule.overflow != Overflow::Numpy || rule.exact,
            Self::Binary(op, _) => op == Binary::Power,
            Self::Constant(_) | Self::Unary(..) | Self::Compare(..) | Self::Select(_) => false,
            Self::Pack { .. } | Self::KeepBits { .. } | Self::Checked { .. } | Self::Note(..) => true,
        }
    }
}

/// What a kernel saw. Kernels count and do not fail; a caller that sees faults looks for the element.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    /// Nonzero if any element has no result. The other figures and the output are then unspecified.
    pub faults: u64,
    pub clamped: u64,
    pub wrapped: u64,
    pub nodata: u64,
    /// Missing values that became ordinary ones. Version 1 of the journal lacks this count.
    #[serde(default)]
    pub unmasked: u64,
    /// The largest `|stored * scale + offset - x|` among the packed elements that were in range.
    pub max_error: f64,
}

impl Tally {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.faults | self.clamped | self.wrapped | self.nodata | self.unmasked | self.max_error.to_bits() == 0
    }

    /// Adds `other`, `times` over.
    pub fn add(&mut self, other: &Self, times: u64) {
        if times > 0 {
            self.faults += other.faults * times;
            self.clamped += other.clamped * times;
            self.wrapped += other.wrapped * times;
            self.nodata += other.nodata * times;
            self.unmasked += other.unmasked * times;
            self.max_error = self.max_error.max(other.max_error);
        }
    }
}

/// A reduction's running state. Each names the types that it reads and the type that it gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    /// Sums `float32` or `float64` to `float64`; compensated for `float64`.
    FloatSum,
    /// Sums `int64` or `uint64` in its own type. Unless `wrap`, a total that does not fit is a fault.
    IntegerSum {
        wrap: bool,
    },
    /// Multiplies `int64`, `uint64`, `float64` or `complex128` in its own type. Unless `wrap`, an integer product that
    /// does not fit is a fault.
    Product {
        wrap: bool,
    },
    /// The least value of any type that arithmetic sees, in that type. NaN wins, or with `skip_nan` loses.
    Min {
        skip_nan: bool,
    },
    Max {
        skip_nan: bool,
    },
    /// Counts the true values of `bool`, as `int64`.
    Count,
    /// The sum of squared distances from the mean, from `float32` or `float64` to `float64`.
    Spread {
        skip_nan: bool,
    },
}

impl Fold {
    pub fn dtype(self, input: DType) -> DType {
        match self {
            Self::FloatSum | Self::Spread { .. } => DType::Float64,
            Self::Count => DType::Int64,
            _ => input,
        }
    }
}
