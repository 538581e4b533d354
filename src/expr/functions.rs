//! The functions that work element by element.

use std::f64::consts::PI;

use zarr_convert_kernels::dtype::DType::{self, *};
use zarr_convert_kernels::dtype::{Kind, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, Compare, Fault, Op, Unary};

use super::builder::{Builder, Term, type_holding};
use super::lineage::Lineage;
use super::operators::{binary, compare, infix, prefix, refuse, select, truth, undefined};

#[derive(Clone, Copy)]
pub(super) enum Function {
    /// A function defined on floats, to which integers are promoted.
    Inexact(Unary),
    /// A rounding function, which leaves integers as they are.
    ToWhole(Unary),
    Binary(Binary),
    Logical(Binary),
    Cast(DType),
    /// Multiplies by a constant, as a float.
    Scale(f64),
    Abs,
    Sign,
    Square,
    Reciprocal,
    Round,
    Clip,
    Where,
    IsNan,
    IsInf,
    IsFinite,
    IsIn,
    NanToNum,
    Real,
    Imag,
    Conj,
    Angle,
    Not,
}

use Function::{Inexact, Logical, ToWhole};

#[rustfmt::skip]
pub(super) const FUNCTIONS: &[(&str, Function)] = &[
    ("abs", Function::Abs), ("absolute", Function::Abs), ("sign", Function::Sign),
    ("sqrt", Inexact(Unary::Sqrt)), ("cbrt", Inexact(Unary::Cbrt)),
    ("square", Function::Square), ("reciprocal", Function::Reciprocal),
    ("exp", Inexact(Unary::Exp)), ("exp2", Inexact(Unary::Exp2)), ("expm1", Inexact(Unary::Expm1)),
    ("log", Inexact(Unary::Log)), ("log2", Inexact(Unary::Log2)),
    ("log10", Inexact(Unary::Log10)), ("log1p", Inexact(Unary::Log1p)),
    ("sin", Inexact(Unary::Sin)), ("cos", Inexact(Unary::Cos)), ("tan", Inexact(Unary::Tan)),
    ("arcsin", Inexact(Unary::Arcsin)), ("asin", Inexact(Unary::Arcsin)),
    ("arccos", Inexact(Unary::Arccos)), ("acos", Inexact(Unary::Arccos)),
    ("arctan", Inexact(Unary::Arctan)), ("atan", Inexact(Unary::Arctan)),
    ("arctan2", Function::Binary(Binary::Arctan2)), ("atan2", Function::Binary(Binary::Arctan2)),
    ("sinh", Inexact(Unary::Sinh)), ("cosh", Inexact(Unary::Cosh)), ("tanh", Inexact(Unary::Tanh)),
    ("hypot", Function::Binary(Binary::Hypot)),
    ("deg2rad", Function::Scale(PI / 180.0)), ("radians", Function::Scale(PI / 180.0)),
    ("rad2deg", Function::Scale(180.0 / PI)), ("degrees", Function::Scale(180.0 / PI)),
    ("power", Function::Binary(Binary::Power)), ("pow", Function::Binary(Binary::Power)),
    ("floor", ToWhole(Unary::Floor)), ("ceil", ToWhole(Unary::Ceil)), ("trunc", ToWhole(Unary::Trunc)),
    ("rint", Inexact(Unary::Rint)), ("round", Function::Round),
    ("minimum", Function::Binary(Binary::Minimum)), ("maximum", Function::Binary(Binary::Maximum)),
    ("fmin", Function::Binary(Binary::Fmin)), ("fmax", Function::Binary(Binary::Fmax)),
    ("clip", Function::Clip), ("where", Function::Where),
    ("isnan", Function::IsNan), ("isinf", Function::IsInf), ("isfinite", Function::IsFinite),
    ("isin", Function::IsIn), ("nan_to_num", Function::NanToNum),
    ("real", Function::Real), ("imag", Function::Imag), ("angle", Function::Angle),
    ("conj", Function::Conj), ("conjugate", Function::Conj),
    ("logical_and", Logical(Binary::And)), ("logical_or", Logical(Binary::Or)),
    ("logical_xor", Logical(Binary::Xor)), ("logical_not", Function::Not),
    ("bitwise_xor", Function::Binary(Binary::Xor)),
];

impl Function {
    /// The lineage of the function's result, from the lineages of its arguments.
    pub fn lineage(self, mut arguments: impl Iterator<Item = Lineage>) -> Lineage {
        match self {
            Self::Where => Lineage::chosen_from(arguments.skip(1)),
            Self::Cast(Bool) => Lineage::computed_from(arguments),
            Self::Clip => {
                let clipped = arguments.next().unwrap_or_default();
                let bounds = Lineage::chosen_from(arguments);
                let (is_masked, has_marker) =
                    (clipped.is_masked || bounds.is_masked, clipped.has_marker || bounds.has_marker);
                Lineage { is_masked, has_marker, ..clipped }
            }
            Self::Abs | Self::Binary(Binary::Hypot) => Lineage::chosen_from(arguments).in_same_units(),
            Self::Cast(_)
            | Self::NanToNum
            | Self::Binary(Binary::Minimum | Binary::Maximum | Binary::Fmin | Binary::Fmax) => {
                Lineage::chosen_from(arguments)
            }
            _ => Lineage::computed_from(arguments),
        }
    }

    /// The parameters' names, and how many of them must be given.
    pub fn parameters(self) -> (&'static [&'static str], usize) {
        match self {
            Self::Binary(_) | Logical(_) => (&["x1", "x2"], 2),
            Self::Round => (&["a", "decimals"], 1),
            Self::Clip => (&["a", "min", "max"], 1),
            Self::Where => (&["condition", "x", "y"], 3),
            Self::IsIn => (&["element", "test_elements"], 2),
            Self::NanToNum => (&["x", "nan", "posinf", "neginf"], 1),
            _ => (&["x"], 1),
        }
    }
}

/// Adds a call of `function`. `rest` has a place for each parameter after the first; for `isin` it is the list.
pub(super) fn call(builder: &mut Builder, function: Function, x: Term, rest: &[Option<Term>]) -> Result<Term> {
    let dtype = builder.dtype(x);
    let (integer, complex) = (dtype.kind() <= Kind::Integer, dtype.kind() == Kind::Complex);
    let given = |n: usize| rest.get(n).copied().flatten();
    let required = |n: usize| given(n).ok_or_else(|| Error::usage("an argument is None where a value is needed"));
    match function {
        Inexact(Unary::Rint) | Function::Round if complex => {
            map_parts(builder, x, |builder, part| call(builder, function, part, rest))
        }
        Inexact(Unary::Cbrt) | ToWhole(_) | Function::Scale(_) if complex => Err(undefined("this function", dtype)),
        ToWhole(_) if integer => builder.strong(x).map(Term::Node),
        Inexact(op) | ToWhole(op) => unary(builder, op, builder.inexact(&[x]), x),
        Function::Binary(op) => binary(builder, op, x, required(0)?),
        Logical(op) => {
            let (left, right) = (truth(builder, x)?, truth(builder, required(0)?)?);
            binary(builder, op, left, right)
        }
        Function::Not => compare(builder, Compare::Equal, x, Term::int(0)),
        Function::Cast(to) => {
            let id = builder.strong(x)?;
            Ok(Term::Node(builder.cast(id, to, builder.rule)))
        }
        Function::Scale(factor) => {
            let x = Term::Node(builder.node(x, builder.inexact(&[x]))?);
            binary(builder, Binary::Multiply, x, Term::float(factor))
        }
        Function::Abs if integer => integer_abs(builder, x),
        Function::Abs => unary(builder, Unary::Abs, dtype, x),
        Function::Sign if dtype == Bool => Err(undefined("sign", dtype)),
        Function::Sign => {
            let sign = unary(builder, Unary::Sign, dtype, x)?;
            let id = builder.strong(sign)?;
            Ok(Term::Node(builder.graph.bound(id, (-1, 1))))
        }
        Function::Square => {
            let x = Term::Node(builder.node(x, if dtype == Bool { Int8 } else { dtype })?);
            binary(builder, Binary::Power, x, Term::int(2))
        }
        Function::Reciprocal if integer => integer_reciprocal(builder, x),
        Function::Reciprocal => binary(builder, Binary::Divide, Term::int(1), x),
        Function::Round => round(builder, x, given(0)),
        Function::Clip => {
            let common = builder.common(&Vec::from_iter([Some(x), given(0), given(1)].into_iter().flatten()));
            let mut clipped = Term::Node(if common.kind() > Kind::Integer || builder.numpy() {
                builder.node(x, common)?
            } else {
                builder.strong(x)?
            });
            for (op, bound) in [(Binary::Maximum, given(0)), (Binary::Minimum, given(1))] {
                let bound = match (bound, dtype.limits().filter(|_| dtype != Bool)) {
                    // NumPy drops a bound that no value of the type can pass.
                    (Some(Term::Weak(Number::Int(value))), Some((least, greatest)))
                        if builder.numpy()
                            && if op == Binary::Maximum { value <= least } else { value >= greatest } =>
                    {
                        continue;
                    }
                    (Some(bound), _) => bound,
                    (None, _) => continue,
                };
                clipped = binary(builder, op, clipped, bound)?;
            }
            Ok(clipped)
        }
        Function::Where => select(builder, x, required(0)?, required(1)?),
        Function::IsNan => compare(builder, Compare::NotEqual, x, x),
        Function::IsInf | Function::IsFinite if complex => {
            let [real, imaginary] = parts(builder, x)?;
            let (real, imaginary) = (call(builder, function, real, rest)?, call(builder, function, imaginary, rest)?);
            binary(builder, if matches!(function, Function::IsInf) { Binary::Or } else { Binary::And }, real, imaginary)
        }
        Function::IsInf | Function::IsFinite => {
            let size = unary(builder, Unary::Abs, builder.inexact(&[x]), x)?;
            let op = if matches!(function, Function::IsInf) { Compare::Equal } else { Compare::Less };
            compare(builder, op, size, Term::float(f64::INFINITY))
        }
        Function::IsIn => {
            let mut found = compare(builder, Compare::Less, x, x)?;
            for &member in rest.iter().flatten() {
                // NumPy makes an array of the list, so a float in it is a float64.
                let member =
                    if builder.interval(member).is_some() { member } else { Term::Node(builder.strong(member)?) };
                let equal = compare(builder, Compare::Equal, x, member)?;
                found = binary(builder, Binary::Or, found, equal)?;
            }
            Ok(found)
        }
        Function::NanToNum if complex => map_parts(builder, x, |builder, part| call(builder, function, part, rest)),
        Function::NanToNum if !integer => nan_to_num(builder, x, [given(0), given(1), given(2)]),
        Function::Real if complex => Ok(parts(builder, x)?[0]),
        Function::Imag => Ok(parts(builder, x)?[1]),
        Function::Conj if complex => {
            let [real, imaginary] = parts(builder, x)?;
            let imaginary = prefix(builder, "-", imaginary)?;
            join_parts(builder, real, imaginary)
        }
        Function::Conj if dtype == Bool => builder.node(x, Int8).map(Term::Node),
        Function::NanToNum | Function::Real | Function::Conj => builder.strong(x).map(Term::Node),
        Function::Angle => {
            let [real, imaginary] = parts(builder, x)?;
            binary(builder, Binary::Arctan2, if complex { imaginary } else { Term::int(0) }, real)
        }
    }
}

pub(super) fn unary(builder: &mut Builder, op: Unary, dtype: DType, x: Term) -> Result<Term> {
    builder.in_type(dtype, &[x], |dtype| Op::Unary(op, dtype))
}

pub(super) fn parts(builder: &mut Builder, x: Term) -> Result<[Term; 2]> {
    let dtype = builder.dtype(x);
    if dtype.kind() == Kind::Complex {
        return Ok([unary(builder, Unary::Real, dtype, x)?, unary(builder, Unary::Imag, dtype, x)?]);
    }
    Ok([x, Term::Node(builder.graph.number(dtype, Number::Int(0))?)])
}

fn join_parts(builder: &mut Builder, real: Term, imaginary: Term) -> Result<Term> {
    builder.in_type(builder.dtype(real), &[real, imaginary], |dtype| Op::Binary(Binary::Complex, dtype))
}

pub(super) fn map_parts(
    builder: &mut Builder,
    x: Term,
    each: impl Fn(&mut Builder, Term) -> Result<Term>,
) -> Result<Term> {
    let [real, imaginary] = parts(builder, x)?;
    let (real, imaginary) = (each(builder, real)?, each(builder, imaginary)?);
    join_parts(builder, real, imaginary)
}

fn integer_abs(builder: &mut Builder, x: Term) -> Result<Term> {
    let dtype = builder.dtype(x);
    let (least, greatest) = builder.interval(x).unwrap_or((0, 0));
    if !dtype.is_signed_integer() {
        return builder.strong(x).map(Term::Node);
    }
    if builder.numpy() {
        return unary(builder, Unary::Abs, dtype, x);
    }
    let x = Term::Node(builder.node(x, dtype)?);
    let result = (least.max(-greatest).max(0), greatest.max(-least));
    let out = type_holding(dtype, result).unwrap_or(UInt64);
    let id = if out == dtype {
        let size = unary(builder, Unary::Abs, dtype, x)?;
        builder.strong(size)?
    } else if dtype == Int64 {
        let sign = unary(builder, Unary::Sign, dtype, x)?;
        let args = [builder.strong(x)?, builder.strong(sign)?];
        builder.graph.apply(Op::Checked { op: Binary::Multiply, left: dtype, right: dtype, out }, &args)
    } else {
        let size = unary(builder, Unary::Abs, dtype.promote(out), x)?;
        builder.node(size, out)?
    };
    Ok(Term::Node(builder.graph.bound(id, result)))
}

/// NumPy's reciprocal of an integer is the quotient rounded towards zero.
fn integer_reciprocal(builder: &mut Builder, x: Term) -> Result<Term> {
    let dtype = if builder.dtype(x) == Bool { Int8 } else { builder.dtype(x) };
    let mut x = Term::Node(builder.node(x, dtype)?);
    if !builder.numpy() {
        x = refuse(builder, Compare::Equal, x, Fault::DivisionByZero)?;
    }
    let is_unit = call(builder, Function::IsIn, x, &[Some(Term::int(1)), Some(Term::int(-1))])?;
    select(builder, is_unit, x, Term::int(0))
}

fn round(builder: &mut Builder, x: Term, decimals: Option<Term>) -> Result<Term> {
    let decimals = match decimals {
        None => 0,
        Some(Term::Weak(Number::Int(decimals))) if decimals.unsigned_abs() <= 300 => decimals as i32,
        Some(_) => return Err(Error::usage("decimals must be a whole number from -300 to 300")),
    };
    let dtype = builder.dtype(x);
    let x = Term::Node(builder.strong(x)?);
    if dtype.kind() == Kind::Integer && decimals >= 0 {
        return Ok(x);
    }
    if decimals == 0 {
        return unary(builder, Unary::Rint, builder.inexact(&[x]), x);
    }
    let factor = Term::float(format!("1e{}", decimals.abs()).parse().unwrap_or(f64::NAN));
    let steps = if decimals > 0 { [Binary::Multiply, Binary::Divide] } else { [Binary::Divide, Binary::Multiply] };
    if dtype.kind() == Kind::Integer && !builder.numpy() {
        return round_integer(builder, x, Term::int(10i128.pow(decimals.unsigned_abs().min(19))));
    }
    let scaled = binary(builder, steps[0], x, factor)?;
    let whole = unary(builder, Unary::Rint, builder.dtype(scaled), scaled)?;
    let rounded = binary(builder, steps[1], whole, factor)?;
    if dtype.kind() == Kind::Integer { builder.node(rounded, dtype).map(Term::Node) } else { Ok(rounded) }
}

/// The nearest multiple of `unit`, ties to even, with no float on the way.
fn round_integer(builder: &mut Builder, x: Term, unit: Term) -> Result<Term> {
    let (whole, rest) = (infix(builder, "//", x, unit)?, infix(builder, "%", x, unit)?);
    let (odd, half) = (infix(builder, "&", whole, Term::int(1))?, infix(builder, "//", unit, Term::int(2))?);
    let weight = infix(builder, "+", rest, odd)?;
    let up = infix(builder, ">", weight, half)?;
    let whole = infix(builder, "+", whole, up)?;
    infix(builder, "*", whole, unit)
}

fn nan_to_num(builder: &mut Builder, x: Term, [nan, above, below]: [Option<Term>; 3]) -> Result<Term> {
    let greatest = builder.dtype(x).float_format().map_or(f64::MAX, |format| format.decode(format.greatest()));
    let mut result = Term::Node(builder.strong(x)?);
    for (op, probe, replacement) in [
        (Compare::NotEqual, x, nan.unwrap_or(Term::int(0))),
        (Compare::Equal, Term::float(f64::INFINITY), above.unwrap_or(Term::float(greatest))),
        (Compare::Equal, Term::float(f64::NEG_INFINITY), below.unwrap_or(Term::float(-greatest))),
    ] {
        let found = compare(builder, op, x, probe)?;
        result = select(builder, found, replacement, result)?;
    }
    Ok(result)
}
