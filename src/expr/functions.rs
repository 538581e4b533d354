//! The functions that work element by element.

use super::lower::Compiler;
use super::operators::undefined;
use super::typing::{Term, holding};
use crate::dtype::DType::{self, *};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::{Binary, Compare, Fault, Op, Unary};

#[derive(Clone, Copy)]
pub(super) enum Function {
    /// Defined on floats; integers are promoted.
    Inexact(Unary),
    /// Leaves integers as they are.
    ToWhole(Unary),
    Binary(Binary),
    Logical(Binary),
    Cast(DType),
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

impl Compiler<'_> {
    /// `rest` has a place for each parameter after the first; for `isin` it is the list.
    pub(super) fn call(&mut self, function: Function, x: Term, rest: &[Option<Term>]) -> Result<Term> {
        let dtype = self.dtype(x);
        let (integer, complex) = (dtype.kind() <= Kind::Integer, dtype.kind() == Kind::Complex);
        let given = |n: usize| rest.get(n).copied().flatten();
        let required = |n: usize| given(n).ok_or_else(|| Error::usage("an argument is None where a value is needed"));
        match function {
            Inexact(Unary::Rint) | Function::Round if complex => {
                self.on_parts(x, |c, part| c.call(function, part, rest))
            }
            Inexact(Unary::Cbrt) | ToWhole(_) if complex => Err(undefined("this function", dtype)),
            ToWhole(_) if integer => self.strong(x).map(Term::Node),
            Inexact(op) | ToWhole(op) => self.unary(op, self.inexact(&[x]), x),
            Function::Binary(op) => self.binary(op, x, required(0)?),
            Logical(op) => {
                let (left, right) = (self.truth(x)?, self.truth(required(0)?)?);
                self.binary(op, left, right)
            }
            Function::Not => self.compare(Compare::Equal, x, Term::int(0)),
            Function::Cast(to) => {
                let id = self.strong(x)?;
                Ok(Term::Node(self.cast(id, to, self.rule)))
            }
            Function::Abs if integer => self.integer_abs(x),
            Function::Abs => self.unary(Unary::Abs, dtype, x),
            Function::Sign if dtype == Bool => Err(undefined("sign", dtype)),
            Function::Sign => {
                let sign = self.unary(Unary::Sign, dtype, x)?;
                let id = self.strong(sign)?;
                Ok(Term::Node(self.graph.bound(id, (-1, 1))))
            }
            Function::Square => {
                let x = Term::Node(self.node(x, if dtype == Bool { Int8 } else { dtype })?);
                self.binary(Binary::Power, x, Term::int(2))
            }
            Function::Reciprocal if integer => self.integer_reciprocal(x),
            Function::Reciprocal => self.binary(Binary::Divide, Term::int(1), x),
            Function::Round => self.round(x, given(0)),
            Function::Clip => {
                let common = self.common(&Vec::from_iter([Some(x), given(0), given(1)].into_iter().flatten()));
                let mut clipped = Term::Node(if common.kind() > Kind::Integer || self.numpy() {
                    self.node(x, common)?
                } else {
                    self.strong(x)?
                });
                for (op, bound) in [(Binary::Maximum, given(0)), (Binary::Minimum, given(1))] {
                    let bound = match (bound, dtype.limits().filter(|_| dtype != Bool)) {
                        // NumPy drops a bound that no value of the type can pass.
                        (Some(Term::Weak(Number::Int(value))), Some((least, greatest)))
                            if self.numpy()
                                && if op == Binary::Maximum { value <= least } else { value >= greatest } =>
                        {
                            continue;
                        }
                        (Some(bound), _) => bound,
                        (None, _) => continue,
                    };
                    clipped = self.binary(op, clipped, bound)?;
                }
                Ok(clipped)
            }
            Function::Where => self.select(x, required(0)?, required(1)?),
            Function::IsNan => self.compare(Compare::NotEqual, x, x),
            Function::IsInf | Function::IsFinite if complex => {
                let [real, imaginary] = self.parts(x)?;
                let (real, imaginary) = (self.call(function, real, rest)?, self.call(function, imaginary, rest)?);
                self.binary(if matches!(function, Function::IsInf) { Binary::Or } else { Binary::And }, real, imaginary)
            }
            Function::IsInf | Function::IsFinite => {
                let size = self.unary(Unary::Abs, self.inexact(&[x]), x)?;
                let op = if matches!(function, Function::IsInf) { Compare::Equal } else { Compare::Less };
                self.compare(op, size, Term::float(f64::INFINITY))
            }
            Function::IsIn => {
                let mut found = self.compare(Compare::Less, x, x)?;
                for &member in rest.iter().flatten() {
                    // NumPy makes an array of the list, so a float in it is a float64.
                    let member =
                        if self.interval(member).is_some() { member } else { Term::Node(self.strong(member)?) };
                    let equal = self.compare(Compare::Equal, x, member)?;
                    found = self.binary(Binary::Or, found, equal)?;
                }
                Ok(found)
            }
            Function::NanToNum if complex => self.on_parts(x, |c, part| c.call(function, part, rest)),
            Function::NanToNum if !integer => self.nan_to_num(x, [given(0), given(1), given(2)]),
            Function::Real if complex => Ok(self.parts(x)?[0]),
            Function::Imag => Ok(self.parts(x)?[1]),
            Function::Conj if complex => {
                let [real, imaginary] = self.parts(x)?;
                let imaginary = self.prefix("-", imaginary)?;
                self.join_parts(real, imaginary)
            }
            Function::Conj if dtype == Bool => self.node(x, Int8).map(Term::Node),
            Function::NanToNum | Function::Real | Function::Conj => self.strong(x).map(Term::Node),
            Function::Angle => {
                let [real, imaginary] = self.parts(x)?;
                self.binary(Binary::Arctan2, if complex { imaginary } else { Term::int(0) }, real)
            }
        }
    }

    pub(super) fn unary(&mut self, op: Unary, dtype: DType, x: Term) -> Result<Term> {
        self.in_type(dtype, &[x], |dtype| Op::Unary(op, dtype))
    }

    pub(super) fn parts(&mut self, x: Term) -> Result<[Term; 2]> {
        let dtype = self.dtype(x);
        if dtype.kind() == Kind::Complex {
            return Ok([self.unary(Unary::Real, dtype, x)?, self.unary(Unary::Imag, dtype, x)?]);
        }
        Ok([x, Term::Node(self.graph.number(dtype, Number::Int(0))?)])
    }

    fn join_parts(&mut self, real: Term, imaginary: Term) -> Result<Term> {
        self.in_type(self.dtype(real), &[real, imaginary], |dtype| Op::Binary(Binary::Complex, dtype))
    }

    pub(super) fn on_parts(&mut self, x: Term, each: impl Fn(&mut Self, Term) -> Result<Term>) -> Result<Term> {
        let [real, imaginary] = self.parts(x)?;
        let (real, imaginary) = (each(self, real)?, each(self, imaginary)?);
        self.join_parts(real, imaginary)
    }

    fn integer_abs(&mut self, x: Term) -> Result<Term> {
        let dtype = self.dtype(x);
        let (least, greatest) = self.interval(x).unwrap_or((0, 0));
        if !dtype.is_signed_integer() {
            return self.strong(x).map(Term::Node);
        }
        if self.numpy() {
            return self.unary(Unary::Abs, dtype, x);
        }
        let x = Term::Node(self.node(x, dtype)?);
        let result = (least.max(-greatest).max(0), greatest.max(-least));
        let out = holding(dtype, result).unwrap_or(UInt64);
        let id = if out == dtype {
            let size = self.unary(Unary::Abs, dtype, x)?;
            self.strong(size)?
        } else if dtype == Int64 {
            let sign = self.unary(Unary::Sign, dtype, x)?;
            let args = [self.strong(x)?, self.strong(sign)?];
            self.graph.apply(Op::Checked { op: Binary::Multiply, left: dtype, right: dtype, out }, &args)
        } else {
            let size = self.unary(Unary::Abs, dtype.promote(out), x)?;
            self.node(size, out)?
        };
        Ok(Term::Node(self.graph.bound(id, result)))
    }

    /// NumPy's reciprocal of an integer is the quotient rounded towards zero.
    fn integer_reciprocal(&mut self, x: Term) -> Result<Term> {
        let dtype = if self.dtype(x) == Bool { Int8 } else { self.dtype(x) };
        let mut x = Term::Node(self.node(x, dtype)?);
        if !self.numpy() {
            x = self.refuse(Compare::Equal, x, Fault::DivisionByZero)?;
        }
        let is_unit = self.call(Function::IsIn, x, &[Some(Term::int(1)), Some(Term::int(-1))])?;
        self.select(is_unit, x, Term::int(0))
    }

    fn round(&mut self, x: Term, decimals: Option<Term>) -> Result<Term> {
        let decimals = match decimals {
            None => 0,
            Some(Term::Weak(Number::Int(decimals))) if decimals.unsigned_abs() <= 300 => decimals as i32,
            Some(_) => return Err(Error::usage("decimals must be a whole number from -300 to 300")),
        };
        let dtype = self.dtype(x);
        let x = Term::Node(self.strong(x)?);
        if dtype.kind() == Kind::Integer && decimals >= 0 {
            return Ok(x);
        }
        if decimals == 0 {
            return self.unary(Unary::Rint, self.inexact(&[x]), x);
        }
        let factor = Term::float(format!("1e{}", decimals.abs()).parse().unwrap_or(f64::NAN));
        let steps = if decimals > 0 { [Binary::Multiply, Binary::Divide] } else { [Binary::Divide, Binary::Multiply] };
        if dtype.kind() == Kind::Integer && !self.numpy() {
            return self.round_integer(x, Term::int(10i128.pow(decimals.unsigned_abs().min(19))));
        }
        let scaled = self.binary(steps[0], x, factor)?;
        let whole = self.unary(Unary::Rint, self.dtype(scaled), scaled)?;
        let rounded = self.binary(steps[1], whole, factor)?;
        if dtype.kind() == Kind::Integer { self.node(rounded, dtype).map(Term::Node) } else { Ok(rounded) }
    }

    /// The nearest multiple of `unit`, ties to even, with no float on the way.
    fn round_integer(&mut self, x: Term, unit: Term) -> Result<Term> {
        let (whole, rest) = (self.infix("//", x, unit)?, self.infix("%", x, unit)?);
        let (odd, half) = (self.infix("&", whole, Term::int(1))?, self.infix("//", unit, Term::int(2))?);
        let weight = self.infix("+", rest, odd)?;
        let up = self.infix(">", weight, half)?;
        let whole = self.infix("+", whole, up)?;
        self.infix("*", whole, unit)
    }

    fn nan_to_num(&mut self, x: Term, [nan, above, below]: [Option<Term>; 3]) -> Result<Term> {
        let greatest = self.dtype(x).float_format().map_or(f64::MAX, |format| format.decode(format.greatest()));
        let mut result = Term::Node(self.strong(x)?);
        for (op, probe, replacement) in [
            (Compare::NotEqual, x, nan.unwrap_or(Term::int(0))),
            (Compare::Equal, Term::float(f64::INFINITY), above.unwrap_or(Term::float(greatest))),
            (Compare::Equal, Term::float(f64::NEG_INFINITY), below.unwrap_or(Term::float(-greatest))),
        ] {
            let found = self.compare(op, x, probe)?;
            result = self.select(found, replacement, result)?;
        }
        Ok(result)
    }
}
