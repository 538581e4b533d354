//! The operators, and the intervals that keep integer arithmetic from wrapping.

use super::graph::{Interval, NodeId};
use super::lower::Compiler;
use super::typing::{Term, holding, hull, working};
use crate::dtype::DType::{self, *};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::{Binary, Compare, Event, Fault, Op, Unary};

pub(super) fn undefined(what: &str, dtype: DType) -> Error {
    Error::usage(format!("{what} is not defined for {dtype}"))
}

impl Compiler<'_> {
    pub(super) fn infix(&mut self, symbol: &str, left: Term, right: Term) -> Result<Term> {
        let op = match symbol {
            "<" => return self.compare(Compare::Less, left, right),
            ">" => return self.compare(Compare::Less, right, left),
            "<=" => return self.compare(Compare::LessEqual, left, right),
            ">=" => return self.compare(Compare::LessEqual, right, left),
            "==" => return self.compare(Compare::Equal, left, right),
            "!=" => return self.compare(Compare::NotEqual, left, right),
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
            (Term::Weak(left), Term::Weak(right)) => self.on_literals(op, left, right).map(Term::Weak),
            _ => self.binary(op, left, right),
        }
    }

    /// Arithmetic on literals gives a literal, as in Python.
    fn on_literals(&mut self, op: Binary, left: Number, right: Number) -> Result<Number> {
        if let (Number::Int(left), Number::Int(right)) = (left, right)
            && op != Binary::Divide
            && (op != Binary::Power || right >= 0)
        {
            let why = "this has no value as an integer: it divides by zero, shifts backwards or is too large";
            return exact(op, left, right).map(Number::Int).ok_or_else(|| Error::usage(why));
        }
        let dtype = self.common(&[Term::Weak(left), Term::Weak(right)]).promote(Float64);
        let left = Term::Node(self.graph.number(dtype, left)?);
        let result = self.binary(op, left, Term::Weak(right))?;
        let id = self.strong(result)?;
        self.graph.as_constant(id).map(|value| value.number()).ok_or_else(|| Error::usage("this has no value"))
    }

    pub(super) fn prefix(&mut self, symbol: &str, term: Term) -> Result<Term> {
        let dtype = self.dtype(term);
        match (symbol, term) {
            ("+", _) => Ok(term),
            ("~", Term::Weak(Number::Int(value))) => Ok(Term::int(!value)),
            ("~", _) if dtype.kind() > Kind::Integer => Err(undefined("~", dtype)),
            ("~", _) => self.in_type(dtype, &[term], |dtype| Op::Unary(Unary::Invert, dtype)),
            (_, Term::Weak(Number::Float(value))) => Ok(Term::float(-value)),
            (_, Term::Weak(Number::Complex(real, imaginary))) => Ok(Term::Weak(Number::Complex(-real, -imaginary))),
            (_, Term::Weak(_)) => self.infix("-", Term::int(0), term),
            _ if self.numpy() && dtype == Bool => Err(undefined("under --numpy, -", dtype)),
            _ if self.numpy() || dtype.kind() > Kind::Integer => {
                self.in_type(dtype, &[term], |dtype| Op::Unary(Unary::Negate, dtype))
            }
            _ => self.integer(Binary::Subtract, dtype, [Term::int(0), term]),
        }
    }

    pub(super) fn binary(&mut self, op: Binary, left: Term, right: Term) -> Result<Term> {
        use Binary::*;
        let terms = [left, right];
        let dtype = self.common(&terms);
        let highest = match op {
            And | Or | Xor | ShiftLeft | ShiftRight => Kind::Integer,
            FloorDivide | Remainder | Arctan2 | Hypot => Kind::Float,
            _ => Kind::Complex,
        };
        if dtype.kind() > highest {
            let hint = if matches!(op, And | Or) { "; comparisons need parentheses: (a > 0) & (b > 0)" } else { "" };
            return Err(undefined("this operation", dtype).reword(|message| format!("{message}{hint}")));
        }
        let dtype = match op {
            Divide if dtype.kind() <= Kind::Integer => Float64,
            Arctan2 | Hypot => self.inexact(&terms),
            _ if dtype.kind() <= Kind::Integer => return self.integer(op, dtype, terms),
            _ => dtype,
        };
        // NumPy computes these powers by the exact operation.
        match (op, right) {
            (Power, Term::Weak(exponent)) if exponent.whole() == Some(2) => {
                self.in_type(dtype, &[left, left], |dtype| Op::Binary(Multiply, dtype))
            }
            (Power, Term::Weak(exponent)) if exponent.whole() == Some(-1) => {
                self.in_type(dtype, &[Term::int(1), left], |dtype| Op::Binary(Divide, dtype))
            }
            (Power, Term::Weak(Number::Float(0.5))) => {
                self.in_type(dtype, &[left], |dtype| Op::Unary(Unary::Sqrt, dtype))
            }
            _ => self.in_type(dtype, &terms, |dtype| Op::Binary(op, dtype)),
        }
    }

    /// `op` on integers or bools, which NumPy would compute in `dtype`.
    fn integer(&mut self, op: Binary, dtype: DType, mut terms: [Term; 2]) -> Result<Term> {
        use Binary::*;
        let (op, dtype) = match (op, dtype == Bool) {
            (Multiply | Minimum | Fmin, true) => (And, Bool),
            (Maximum | Fmax, true) => (Or, Bool),
            (Add, true) if self.numpy() => (Or, Bool),
            (Subtract, true) if self.numpy() => return Err(undefined("under --numpy, -", Bool)),
            (FloorDivide | Remainder | Power | ShiftLeft | ShiftRight, true) => (op, Int8),
            (Fmin, _) => (Minimum, dtype),
            (Fmax, _) => (Maximum, dtype),
            _ => (op, dtype),
        };
        let [left, right] = terms.map(|term| self.interval(term).unwrap_or((0, 0)));
        if op == Power && right.1 < 0 {
            return Err(Error::usage(
                "an integer has no negative integer power; make one side a float, as in a ** -1.0",
            ));
        }
        if self.numpy() {
            return self.in_type(dtype, &terms, |dtype| Op::Binary(op, dtype));
        }
        if matches!(op, FloorDivide | Remainder) && right.0 <= 0 && 0 <= right.1 {
            terms[1] = self.refuse(Compare::Equal, terms[1], Fault::DivisionByZero)?;
        } else if matches!(op, ShiftLeft | ShiftRight) && right.0 < 0 {
            terms[1] = self.refuse(Compare::Less, terms[1], Fault::NegativeShift)?;
        }
        let result = result_interval(op, left, right, dtype);
        let id = match (holding(dtype, result), holding(dtype, hull([left, right, result]))) {
            (Some(out), Some(wide)) => {
                let wide = if wide == Bool && !matches!(op, And | Or | Xor) { UInt8 } else { wide };
                let args = [self.node(terms[0], wide)?, self.node(terms[1], wide)?];
                let id = self.graph.apply(Op::Binary(op, wide), &args);
                self.graph.bound(id, result);
                self.graph.convert(id, out)
            }
            (out, _) => {
                let [left, right] = [self.in_64_bits(terms[0])?, self.in_64_bits(terms[1])?];
                let unsigned = result.0 >= 0 && (dtype != Int64 || self.graph.dtype(left) != self.graph.dtype(right));
                let wide = out.map_or(unsigned, |out| !out.is_signed_integer());
                let wide = if wide { UInt64 } else { Int64 };
                let op = Op::Checked { op, left: self.graph.dtype(left), right: self.graph.dtype(right), out: wide };
                let id = self.graph.apply(op, &[left, right]);
                self.graph.bound(id, result);
                self.graph.convert(id, out.unwrap_or(wide))
            }
        };
        Ok(Term::Node(id))
    }

    fn in_64_bits(&mut self, term: Term) -> Result<NodeId> {
        self.node(term, if self.dtype(term) == UInt64 { UInt64 } else { Int64 })
    }

    /// `term`, with a fault wherever it compares so with zero.
    pub(super) fn refuse(&mut self, compare: Compare, term: Term, fault: Fault) -> Result<Term> {
        let flag = self.compare(compare, term, Term::int(0))?;
        let args = [self.strong(flag)?, self.strong(term)?];
        let id = self.graph.apply(Op::Note(Event::Fault(fault), self.graph.dtype(args[1])), &args);
        Ok(Term::Node(self.interval(term).map_or(id, |interval| self.graph.bound(id, interval))))
    }

    /// Integers compare exactly, whatever their types.
    pub(super) fn compare(&mut self, op: Compare, left: Term, right: Term) -> Result<Term> {
        let terms = [left, right];
        let intervals = self.interval(left).zip(self.interval(right)).map(|(left, right)| hull([left, right]));
        let common = self.common(&terms);
        let mut args = Vec::new();
        for term in terms {
            let id = match (intervals.map(|both| holding(common, both)), term) {
                (Some(Some(dtype)), _) => self.node(term, dtype)?,
                (Some(None), _) => self.in_64_bits(term)?,
                (None, Term::Weak(number)) => self.rounded(number, common)?,
                (None, _) => self.node(term, common)?,
            };
            args.push(self.graph.convert(id, working(self.graph.dtype(id))));
        }
        let op = Op::Compare(op, self.graph.dtype(args[0]), self.graph.dtype(args[1]));
        Ok(Term::Node(self.graph.apply(op, &args)))
    }

    /// Nonzero is true.
    pub(super) fn truth(&mut self, term: Term) -> Result<Term> {
        if self.dtype(term) == Bool { Ok(term) } else { self.compare(Compare::NotEqual, term, Term::int(0)) }
    }

    pub(super) fn select(&mut self, condition: Term, yes: Term, no: Term) -> Result<Term> {
        let mut dtype = self.arithmetic_type(self.common(&[yes, no]));
        let interval = self.interval(yes).zip(self.interval(no)).map(|(yes, no)| hull([yes, no]));
        if let Some(interval) = interval.filter(|_| !self.numpy()) {
            dtype = holding(dtype, interval).unwrap_or(Int64);
        }
        let condition = self.truth(condition)?;
        let mut args = vec![self.strong(condition)?];
        for term in [yes, no] {
            args.push(match term {
                // No type holds both int64 and uint64, so what is chosen must be checked.
                Term::Node(id) if self.graph.dtype(id) == UInt64 && dtype == Int64 => {
                    let zero = self.graph.number(UInt64, Number::Int(0))?;
                    let sides = if args.len() == 1 { [args[0], id, zero] } else { [args[0], zero, id] };
                    let chosen = self.graph.apply(Op::Select(UInt64), &sides);
                    let op = Op::Checked { op: Binary::Add, left: UInt64, right: UInt64, out: Int64 };
                    self.graph.apply(op, &[chosen, zero])
                }
                _ => self.node(term, dtype)?,
            });
        }
        let id = self.graph.apply(Op::Select(dtype), &args);
        Ok(Term::Node(interval.map_or(id, |interval| self.graph.bound(id, interval))))
    }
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
