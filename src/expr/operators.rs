//! The operators, and the intervals that keep integer arithmetic from wrapping.

use zarr_convert_kernels::dtype::DType::{self, *};
use zarr_convert_kernels::dtype::{Kind, Number};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, Compare, Event, Fault, Op, Unary};

use super::builder::{Builder, Term, hull, type_holding, working_type};
use super::graph::{Interval, NodeId};

pub(super) fn undefined(what: &str, dtype: DType) -> Error {
    Error::usage(format!("{what} is not defined for {dtype}"))
}

pub(super) fn infix(builder: &mut Builder, symbol: &str, left: Term, right: Term) -> Result<Term> {
    let op = match symbol {
        "<" => return compare(builder, Compare::Less, left, right),
        ">" => return compare(builder, Compare::Less, right, left),
        "<=" => return compare(builder, Compare::LessEqual, left, right),
        ">=" => return compare(builder, Compare::LessEqual, right, left),
        "==" => return compare(builder, Compare::Equal, left, right),
        "!=" => return compare(builder, Compare::NotEqual, left, right),
        "+" => Binary::Add,
        "-" => Binary::Subtract,
        "*" => Binary::Multiply,
        "/" => Binary::Divide,
        "//" => Binary::FloorDivide,
        "%" => Binary::Remainder,
        "**" => Binary::Power,
        "&" => Binary::And,
        "|" => Binary::Or,
        "<<" => Binary::ShiftLeft,
        _ => Binary::ShiftRight,
    };
    match (left, right) {
        (Term::Weak(left), Term::Weak(right)) => fold_literals(builder, op, left, right).map(Term::Weak),
        _ => binary(builder, op, left, right),
    }
}

/// Arithmetic on literals gives a literal, as in Python.
fn fold_literals(builder: &mut Builder, op: Binary, left: Number, right: Number) -> Result<Number> {
    if let (Number::Int(left), Number::Int(right)) = (left, right)
        && op != Binary::Divide
        && (op != Binary::Power || right >= 0)
    {
        let why = "this has no value as an integer: it divides by zero, shifts backwards or is too large";
        return exact(op, left, right).map(Number::Int).ok_or_else(|| Error::usage(why));
    }
    let dtype = builder.common(&[Term::Weak(left), Term::Weak(right)]).promote(Float64);
    let left = Term::Node(builder.graph.number(dtype, left)?);
    let result = binary(builder, op, left, Term::Weak(right))?;
    let id = builder.strong(result)?;
    builder.graph.as_constant(id).map(|value| value.number()).ok_or_else(|| Error::usage("this has no value"))
}

pub(super) fn prefix(builder: &mut Builder, symbol: &str, term: Term) -> Result<Term> {
    let dtype = builder.dtype(term);
    match (symbol, term) {
        ("+", _) => Ok(term),
        ("~", Term::Weak(Number::Int(value))) => Ok(Term::int(!value)),
        ("~", _) if dtype.kind() > Kind::Integer => Err(undefined("~", dtype)),
        ("~", _) => builder.in_type(dtype, &[term], |dtype| Op::Unary(Unary::Invert, dtype)),
        (_, Term::Weak(Number::Float(value))) => Ok(Term::float(-value)),
        (_, Term::Weak(Number::Complex(real, imaginary))) => Ok(Term::Weak(Number::Complex(-real, -imaginary))),
        (_, Term::Weak(_)) => infix(builder, "-", Term::int(0), term),
        _ if builder.numpy() && dtype == Bool => Err(undefined("under --numpy, -", dtype)),
        _ if builder.numpy() || dtype.kind() > Kind::Integer => {
            builder.in_type(dtype, &[term], |dtype| Op::Unary(Unary::Negate, dtype))
        }
        _ => integer(builder, Binary::Subtract, dtype, [Term::int(0), term]),
    }
}

pub(super) fn binary(builder: &mut Builder, op: Binary, left: Term, right: Term) -> Result<Term> {
    use Binary::*;
    let terms = [left, right];
    let dtype = builder.common(&terms);
    let highest = match op {
        And | Or | Xor | ShiftLeft | ShiftRight => Kind::Integer,
        FloorDivide | Remainder | Arctan2 | Hypot => Kind::Float,
        _ => Kind::Complex,
    };
    if dtype.kind() > highest {
        let hint = match op {
            And | Or => {
                "; comparisons need parentheses: (a > 0) & (b > 0), and raw(a) gives a packed input's stored integers"
            }
            _ => "",
        };
        return Err(undefined("this operation", dtype).reword(|message| format!("{message}{hint}")));
    }
    let dtype = match op {
        Divide if dtype.kind() <= Kind::Integer => Float64,
        Arctan2 | Hypot => builder.inexact(&terms),
        _ if dtype.kind() <= Kind::Integer => return integer(builder, op, dtype, terms),
        _ => dtype,
    };
    // NumPy computes these powers by the exact operation.
    match (op, right) {
        (Power, Term::Weak(exponent)) if exponent.whole() == Some(2) => {
            builder.in_type(dtype, &[left, left], |dtype| Op::Binary(Multiply, dtype))
        }
        (Power, Term::Weak(exponent)) if exponent.whole() == Some(-1) => {
            builder.in_type(dtype, &[Term::int(1), left], |dtype| Op::Binary(Divide, dtype))
        }
        (Power, Term::Weak(Number::Float(0.5))) => {
            builder.in_type(dtype, &[left], |dtype| Op::Unary(Unary::Sqrt, dtype))
        }
        _ => builder.in_type(dtype, &terms, |dtype| Op::Binary(op, dtype)),
    }
}

/// Applies `op` to integers or bools, which NumPy would compute in `dtype`.
fn integer(builder: &mut Builder, op: Binary, dtype: DType, mut terms: [Term; 2]) -> Result<Term> {
    use Binary::*;
    let (op, dtype) = match (op, dtype == Bool) {
        (Multiply | Minimum | Fmin, true) => (And, Bool),
        (Maximum | Fmax, true) => (Or, Bool),
        (Add, true) if builder.numpy() => (Or, Bool),
        (Subtract, true) if builder.numpy() => return Err(undefined("under --numpy, -", Bool)),
        (FloorDivide | Remainder | Power | ShiftLeft | ShiftRight, true) => (op, Int8),
        (Fmin, _) => (Minimum, dtype),
        (Fmax, _) => (Maximum, dtype),
        _ => (op, dtype),
    };
    let [left, right] = terms.map(|term| builder.interval(term).unwrap_or((0, 0)));
    if op == Power && right.1 < 0 {
        return Err(Error::usage("an integer has no negative integer power; make one side a float, as in a ** -1.0"));
    }
    if builder.numpy() {
        return builder.in_type(dtype, &terms, |dtype| Op::Binary(op, dtype));
    }
    if matches!(op, FloorDivide | Remainder) && right.0 <= 0 && 0 <= right.1 {
        terms[1] = refuse(builder, Compare::Equal, terms[1], Fault::DivisionByZero)?;
    } else if matches!(op, ShiftLeft | ShiftRight) && right.0 < 0 {
        terms[1] = refuse(builder, Compare::Less, terms[1], Fault::NegativeShift)?;
    }
    let result = result_interval(op, left, right, dtype);
    let id = match (type_holding(dtype, result), type_holding(dtype, hull([left, right, result]))) {
        (Some(out), Some(wide)) => {
            let wide = if wide == Bool && !matches!(op, And | Or | Xor) { UInt8 } else { wide };
            let args = [builder.node(terms[0], wide)?, builder.node(terms[1], wide)?];
            let id = builder.graph.apply(Op::Binary(op, wide), &args);
            builder.graph.bound(id, result);
            builder.graph.convert(id, out)
        }
        (out, _) => {
            let [left, right] = [in_64_bits(builder, terms[0])?, in_64_bits(builder, terms[1])?];
            let unsigned = result.0 >= 0 && (dtype != Int64 || builder.graph.dtype(left) != builder.graph.dtype(right));
            let wide = out.map_or(unsigned, |out| !out.is_signed_integer());
            let wide = if wide { UInt64 } else { Int64 };
            let op = Op::Checked { op, left: builder.graph.dtype(left), right: builder.graph.dtype(right), out: wide };
            let id = builder.graph.apply(op, &[left, right]);
            builder.graph.bound(id, result);
            builder.graph.convert(id, out.unwrap_or(wide))
        }
    };
    Ok(Term::Node(id))
}

fn in_64_bits(builder: &mut Builder, term: Term) -> Result<NodeId> {
    builder.node(term, if builder.dtype(term) == UInt64 { UInt64 } else { Int64 })
}

/// `term`, with a fault wherever `term op 0` holds.
pub(super) fn refuse(builder: &mut Builder, op: Compare, term: Term, fault: Fault) -> Result<Term> {
    let flag = compare(builder, op, term, Term::int(0))?;
    let args = [builder.strong(flag)?, builder.strong(term)?];
    Ok(Term::Node(builder.graph.note(Event::Fault(fault), args[0], args[1])))
}

/// Adds a comparison. Integers compare exactly, whatever their types.
pub(super) fn compare(builder: &mut Builder, op: Compare, left: Term, right: Term) -> Result<Term> {
    let terms = [left, right];
    let intervals = builder.interval(left).zip(builder.interval(right)).map(|(left, right)| hull([left, right]));
    let common = builder.common(&terms);
    let mut args = Vec::new();
    for term in terms {
        let id = match (intervals.map(|both| type_holding(common, both)), term) {
            (Some(Some(dtype)), _) => builder.node(term, dtype)?,
            (Some(None), _) => in_64_bits(builder, term)?,
            (None, Term::Weak(number)) => builder.rounded(number, common)?,
            (None, _) => builder.node(term, common)?,
        };
        args.push(builder.graph.convert(id, working_type(builder.graph.dtype(id))));
    }
    let op = Op::Compare(op, builder.graph.dtype(args[0]), builder.graph.dtype(args[1]));
    Ok(Term::Node(builder.graph.apply(op, &args)))
}

/// Converts a term to bool: nonzero is true.
pub(super) fn truth(builder: &mut Builder, term: Term) -> Result<Term> {
    if builder.dtype(term) == Bool { Ok(term) } else { compare(builder, Compare::NotEqual, term, Term::int(0)) }
}

pub(super) fn select(builder: &mut Builder, condition: Term, yes: Term, no: Term) -> Result<Term> {
    let mut dtype = builder.arithmetic_type(builder.common(&[yes, no]));
    let interval = builder.interval(yes).zip(builder.interval(no)).map(|(yes, no)| hull([yes, no]));
    if let Some(interval) = interval.filter(|_| !builder.numpy()) {
        dtype = type_holding(dtype, interval).unwrap_or(Int64);
    }
    let condition = truth(builder, condition)?;
    let mut args = vec![builder.strong(condition)?];
    for term in [yes, no] {
        args.push(match term {
            // No type holds both int64 and uint64, so what is chosen must be checked.
            Term::Node(id) if builder.graph.dtype(id) == UInt64 && dtype == Int64 => {
                let zero = builder.graph.number(UInt64, Number::Int(0))?;
                let sides = if args.len() == 1 { [args[0], id, zero] } else { [args[0], zero, id] };
                let chosen = builder.graph.apply(Op::Select(UInt64), &sides);
                let op = Op::Checked { op: Binary::Add, left: UInt64, right: UInt64, out: Int64 };
                builder.graph.apply(op, &[chosen, zero])
            }
            _ => builder.node(term, dtype)?,
        });
    }
    let id = builder.graph.apply(Op::Select(dtype), &args);
    Ok(Term::Node(interval.map_or(id, |interval| builder.graph.bound(id, interval))))
}

/// Python's integer arithmetic, as far as 128 bits reach.
fn exact(op: Binary, left: i128, right: i128) -> Option<i128> {
    let floor = || Some(left.checked_div(right)? - i128::from(left % right != 0 && (left < 0) != (right < 0)));
    match op {
        Binary::Add => left.checked_add(right),
        Binary::Subtract => left.checked_sub(right),
        Binary::Multiply => left.checked_mul(right),
        Binary::FloorDivide => floor(),
        Binary::Remainder => left.checked_sub(floor()?.checked_mul(right)?),
        Binary::Power => left.checked_pow(right.try_into().ok()?),
        Binary::ShiftLeft => left.checked_mul(2i128.checked_pow(right.try_into().ok()?)?),
        Binary::ShiftRight => (right >= 0).then(|| left >> right.min(127)),
        Binary::And => Some(left & right),
        Binary::Or => Some(left | right),
        _ => None,
    }
}

/// An interval that holds every result of `op`. Ends past 128 bits saturate.
fn result_interval(op: Binary, left: Interval, right: Interval, dtype: DType) -> Interval {
    let corners = |rights: &[i128], f: &dyn Fn(i128, i128) -> i128| {
        hull(rights.iter().flat_map(|&right| [f(left.0, right), f(left.1, right)]).map(|value| (value, value)))
    };
    let counts = [right.0, right.1].map(|count| count.clamp(0, 127));
    match op {
        Binary::Add => corners(&[right.0, right.1], &i128::saturating_add),
        Binary::Subtract => corners(&[right.0, right.1], &i128::saturating_sub),
        Binary::Multiply => corners(&[right.0, right.1], &i128::saturating_mul),
        Binary::Minimum => (left.0.min(right.0), left.1.min(right.1)),
        Binary::Maximum => (left.0.max(right.0), left.1.max(right.1)),
        Binary::FloorDivide => {
            let divisors = [right.0, -1, 1, right.1].map(|divisor| divisor.clamp(right.0, right.1));
            let divisors: Vec<_> = divisors.into_iter().filter(|&divisor| divisor != 0 || right == (0, 0)).collect();
            corners(&divisors, &|left, right| exact(op, left, right).unwrap_or(0))
        }
        Binary::Remainder => (right.0.saturating_add(1).min(0), right.1.saturating_sub(1).max(0)),
        Binary::ShiftLeft => corners(&counts, &|left, count| left.saturating_mul(2i128.saturating_pow(count as u32))),
        Binary::ShiftRight => corners(&counts, &|left, count| left >> count),
        Binary::Power => {
            // The extremes are at the greatest exponents, odd and even, and at the least.
            let exponents = [right.0, right.1.saturating_sub(1).max(right.0), right.1].map(|exponent| exponent.max(0));
            let power = |base: i128, exponent: i128| base.saturating_pow(exponent.min(128 + exponent % 2) as u32);
            let nearest_zero = power(0.clamp(left.0, left.1), exponents[2]);
            hull([corners(&exponents, &power), (nearest_zero, nearest_zero)])
        }
        Binary::And if left.0 >= 0 || right.0 >= 0 => {
            (0, [left, right].into_iter().filter(|side| side.0 >= 0).map(|side| side.1).min().unwrap_or(0))
        }
        _ => {
            let (least, greatest) = hull([left, right]);
            let ones = i128::MAX >> (greatest.max(!least).max(1).leading_zeros() - 1);
            if dtype == Bool { (0, 1) } else { (if least < 0 { !ones } else { 0 }, ones) }
        }
    }
}
