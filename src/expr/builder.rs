//! Decides each node's type: NumPy's rules, weak literals, and integers that widen instead of wrapping.

use zarr_convert_kernels::dtype::DType::{self, *};
use zarr_convert_kernels::dtype::{Kind, Number, Rounding, Scalar};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Binary, CastRule, Op, Overflow};

use super::graph::{Graph, Interval, Node, NodeId};

#[derive(Clone, Copy, Debug)]
pub(super) enum Term {
    /// A literal, which takes the type of the other operand.
    Weak(Number),
    Node(NodeId),
}

impl Term {
    pub const fn int(value: i128) -> Self {
        Self::Weak(Number::Int(value))
    }

    pub const fn float(value: f64) -> Self {
        Self::Weak(Number::Float(value))
    }
}

/// The type that a literal has on its own.
fn literal_type(number: Number) -> DType {
    match number {
        Number::Int(value) if value > i64::MAX.into() => UInt64,
        Number::Int(_) => Int64,
        Number::Float(_) => Float64,
        Number::Complex(..) => Complex128,
    }
}

/// The type that kernels compute `dtype` in.
pub(super) fn working_type(dtype: DType) -> DType {
    if matches!(dtype, Float16 | BFloat16) { Float32 } else { dtype.ordinary() }
}

pub(super) fn hull(intervals: impl IntoIterator<Item = Interval>) -> Interval {
    intervals.into_iter().fold((i128::MAX, i128::MIN), |(low, high), (least, most)| (low.min(least), high.max(most)))
}

/// `preferred` if it holds the interval, or else the narrowest integer type that does.
pub(super) fn type_holding(preferred: DType, (least, greatest): Interval) -> Option<DType> {
    match preferred.limits() {
        Some((low, high)) if low <= least && greatest <= high => Some(preferred),
        _ => DType::narrowest_integer(least, greatest, preferred.is_signed_integer()),
    }
}

/// Adds typed nodes to a graph.
pub(crate) struct Builder<'a> {
    pub graph: &'a mut Graph,
    /// The rule for the casts that a user writes. Under `--numpy` it also lets integers wrap.
    pub rule: CastRule,
}

impl<'a> Builder<'a> {
    /// A builder with the default cast rule, under which integers never wrap.
    pub fn new(graph: &'a mut Graph) -> Self {
        Self { graph, rule: CastRule::default() }
    }

    pub(super) fn numpy(&self) -> bool {
        self.rule.overflow == Overflow::Numpy
    }

    pub(super) fn dtype(&self, term: Term) -> DType {
        match term {
            Term::Weak(number) => literal_type(number),
            Term::Node(id) => self.graph.dtype(id).ordinary(),
        }
    }

    pub(super) fn interval(&self, term: Term) -> Option<Interval> {
        match term {
            Term::Weak(Number::Int(value)) => Some((value, value)),
            Term::Weak(_) => None,
            Term::Node(id) => self.graph.interval(id),
        }
    }

    /// NumPy's `result_type`, after `lift` has been applied to each array's type.
    fn promoted(&self, terms: &[Term], lift: impl Fn(DType) -> DType) -> DType {
        let of = |weak: bool| terms.iter().filter(move |term| matches!(term, Term::Weak(_)) == weak);
        let strong = of(false).map(|&term| lift(self.dtype(term))).reduce(DType::promote);
        let weak = of(true).map(|&term| self.dtype(term)).max_by_key(|dtype| (dtype.kind(), *dtype == UInt64));
        match (strong, weak) {
            (Some(strong), Some(Complex128)) if strong.kind() == Kind::Float => strong.promote(Complex64),
            (Some(strong), Some(weak)) if weak.kind() > strong.kind() => weak,
            _ => strong.or(weak).unwrap_or(Float64),
        }
    }

    pub(super) fn common(&self, terms: &[Term]) -> DType {
        let common = self.promoted(terms, |dtype| dtype);
        let all_integers = terms.iter().all(|&term| self.dtype(term).kind() <= Kind::Integer);
        // NumPy sends int64 with uint64 to float64, which would round.
        if common == Float64 && all_integers && !self.numpy() { Int64 } else { common }
    }

    /// The type of a function that is defined on floats only.
    pub(super) fn inexact(&self, terms: &[Term]) -> DType {
        let lift = |dtype: DType| if dtype.kind() <= Kind::Integer { dtype.promote(Float16) } else { dtype };
        let common = self.promoted(terms, |dtype| dtype);
        if common.kind() <= Kind::Integer && common != Int64 { lift(self.promoted(terms, lift)) } else { lift(common) }
    }

    /// The type of the result of arithmetic that NumPy does in `dtype`.
    pub(super) fn arithmetic_type(&self, dtype: DType) -> DType {
        if self.numpy() { dtype } else { working_type(dtype) }
    }

    pub(super) fn node(&mut self, term: Term, dtype: DType) -> Result<NodeId> {
        match term {
            Term::Node(id) => Ok(self.graph.convert(id, dtype)),
            Term::Weak(number) if Scalar::nearest(dtype, number).is_some() => self.graph.number(dtype, number),
            Term::Weak(number) if self.numpy() && dtype.kind() >= Kind::Float => self.rounded(number, dtype),
            Term::Weak(number) => {
                Err(Error::usage(format!("{number} does not fit {dtype}; widen the other operand, as in float64(a)")))
            }
        }
    }

    /// A literal as a float that may have overflowed to infinity.
    pub(super) fn rounded(&mut self, number: Number, dtype: DType) -> Result<NodeId> {
        let wide = self.graph.number(dtype.promote(Float64), number)?;
        Ok(self.graph.convert(wide, dtype))
    }

    /// The node of a term. A literal gets its default type.
    pub(super) fn strong(&mut self, term: Term) -> Result<NodeId> {
        match term {
            Term::Node(id) => Ok(id),
            Term::Weak(number) => self.graph.number(literal_type(number), number),
        }
    }

    /// Applies `op` as NumPy does in `dtype`: a 16-bit float is computed in `float32` and rounded back.
    pub(super) fn in_type(&mut self, dtype: DType, terms: &[Term], op: impl Fn(DType) -> Op) -> Result<Term> {
        let dtype = self.arithmetic_type(dtype);
        let mut args = Vec::new();
        for &term in terms {
            let id = self.node(term, dtype)?;
            args.push(self.graph.convert(id, working_type(dtype)));
        }
        let result = self.graph.apply(op(working_type(dtype)), &args);
        Ok(Term::Node(if working_type(dtype) == dtype { result } else { self.graph.convert(result, dtype) }))
    }

    /// The cast that a user asked for.
    pub fn cast(&mut self, id: NodeId, to: DType, rule: CastRule) -> NodeId {
        let plain = rule.rounding == Rounding::NearestEven && !rule.exact && rule.nan.is_none();
        if to == Float32
            && plain
            && let Some(narrow) = self.quotient_in_float32(id)
        {
            return narrow;
        }
        self.graph.cast(id, to, rule)
    }

    /// A `float64` quotient of small integers, rounded to `float32`, equals their `float32` quotient:
    /// 53 bits are at least twice 24 plus two, so rounding twice changes nothing.
    fn quotient_in_float32(&mut self, id: NodeId) -> Option<NodeId> {
        let Node::Apply { op: Op::Binary(Binary::Divide, Float64), args } = self.graph.node(id).clone() else {
            return None;
        };
        let args = [self.small_integer(args[0], 8)?, self.small_integer(args[1], 8)?];
        Some(self.graph.apply(Op::Binary(Binary::Divide, Float32), &args))
    }

    /// The node in `float32`, if its values are integers that `float32` holds.
    fn small_integer(&mut self, id: NodeId, depth: u32) -> Option<NodeId> {
        const LIMIT: i128 = 1 << 24;
        let small = |(least, greatest): Interval| -LIMIT <= least && greatest <= LIMIT;
        let is_small = self.graph.interval(id).is_some_and(small);
        match self.graph.node(id).clone() {
            Node::Apply { op: Op::Constant(value), .. } if value.number().whole().is_some_and(|n| small((n, n))) => {
                Some(self.graph.convert(id, Float32))
            }
            Node::Apply { op: Op::Cast { from, to, rule }, args }
                if depth > 0 && from.kind() <= Kind::Integer && to.holds(from) && rule.reserved.is_none() =>
            {
                self.small_integer(args[0], depth - 1)
            }
            // Under --numpy the integers may have wrapped, which floats would not do.
            Node::Apply { op: Op::Binary(op @ (Binary::Add | Binary::Subtract), _), args }
                if depth > 0 && is_small && !self.numpy() =>
            {
                let args = [self.small_integer(args[0], depth - 1)?, self.small_integer(args[1], depth - 1)?];
                Some(self.graph.apply(Op::Binary(op, Float32), &args))
            }
            _ => is_small.then(|| self.graph.convert(id, Float32)),
        }
    }
}
