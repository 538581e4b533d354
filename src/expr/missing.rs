//! Follows missing elements through an expression.
//!
//! A float shows a missing element as NaN. An integer or a bool cannot, so such a value has a second node, which is true
//! where it is missing. A comparison of a missing element is missing in that way, as in `numpy.ma`.

use zarr_convert_kernels::dtype::{DType, Kind, Number, Scalar};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Binary, Compare, Op, Unary};

use super::builder::{Builder, Term};
use super::functions::Function;
use super::graph::{Graph, Node, NodeId};
use super::operators::{compare, select, truth};
use super::shape::Value;

/// A node that is true where a value is missing. `None` means nowhere.
pub(super) type Missing = Option<NodeId>;

pub(crate) fn either(graph: &mut Graph, one: Missing, other: Missing) -> Missing {
    match (one, other) {
        (Some(one), Some(other)) if one != other => {
            Some(graph.apply(Op::Binary(Binary::Or, DType::Bool), &[one, other]))
        }
        _ => one.or(other),
    }
}

pub(super) fn except(graph: &mut Graph, missing: Missing, exception: NodeId) -> Missing {
    let missing = missing.filter(|&missing| missing != exception)?;
    let others = graph.apply(Op::Unary(Unary::Invert, DType::Bool), &[exception]);
    Some(graph.apply(Op::Binary(Binary::And, DType::Bool), &[missing, others]))
}

/// Where a value is missing. NaN counts only if an operand declares missing values, and not under `--numpy`.
pub(super) fn of(builder: &mut Builder, value: &Value) -> Result<Missing> {
    if builder.numpy() || !value.lineage.has_marker || builder.dtype(value.term).kind() <= Kind::Integer {
        return Ok(value.missing);
    }
    let is_nan = compare(builder, Compare::NotEqual, value.term, value.term)?;
    let is_nan = builder.strong(is_nan)?;
    Ok(either(builder.graph, value.missing, Some(is_nan)))
}

/// Where any of `values` is missing.
fn of_any(builder: &mut Builder, values: &[Value]) -> Result<Missing> {
    values.iter().try_fold(None, |all, value| of(builder, value).map(|own| either(builder.graph, all, own)))
}

/// Where the result of arithmetic is missing, beside its NaNs.
fn after_arithmetic(builder: &mut Builder, values: &[Value]) -> Missing {
    values.iter().fold(None, |all, value| either(builder.graph, all, value.missing))
}

/// Where a logical operation is missing. A side that is not missing settles `&` if it is false, and `|` if it is true.
fn after_logic(builder: &mut Builder, op: Binary, values: &[Value]) -> Result<Missing> {
    let mut missing = of_any(builder, values)?;
    for value in values {
        if missing.is_none() || op == Binary::Xor {
            break;
        }
        let is_true = truth(builder, value.term)?;
        let mut settles = builder.strong(is_true)?;
        if op == Binary::And {
            settles = builder.graph.apply(Op::Unary(Unary::Invert, DType::Bool), &[settles]);
        }
        let own = of(builder, value)?;
        if let Some(settles) = own.map_or(Some(settles), |own| except(builder.graph, Some(settles), own)) {
            missing = except(builder.graph, missing, settles);
        }
    }
    Ok(missing)
}

fn is_self_comparison(symbol: &str, values: &[Value]) -> bool {
    matches!((symbol, values[0].term, values[1].term), ("==" | "!=", Term::Node(one), Term::Node(other)) if one == other)
}

/// Prepares the operands of an operator.
pub(super) fn before_infix(builder: &mut Builder, symbol: &str, values: &mut [Value]) -> Result<()> {
    if matches!(symbol, "&" | "|" | "<<" | ">>") {
        values.iter_mut().for_each(|value| as_stored_integers(builder, value));
    }
    if is_self_comparison(symbol, values) {
        values.iter_mut().try_for_each(|value| as_nan(builder, value, DType::Float32))?;
    } else if matches!(symbol, "//" | "%" | "**" | "<<" | ">>") {
        avoid_faults(builder, &mut values[1])?;
    }
    Ok(())
}

pub(super) fn after_infix(builder: &mut Builder, symbol: &str, values: &[Value]) -> Result<Missing> {
    let (left, right) = (values[0].term, values[1].term);
    let are_bools = [left, right].iter().all(|&term| builder.dtype(term) == DType::Bool);
    match symbol {
        // `a == a`, and `a == 255` where 255 is the marker of flags, ask which values are missing.
        _ if is_self_comparison(symbol, values) => Ok(None),
        "==" | "!=" if values[0].missing.is_some() && matches!(right, Term::Weak(_)) => {
            let is_equal = compare(builder, Compare::Equal, left, right)?;
            if values[0].missing == Some(builder.strong(is_equal)?) { Ok(None) } else { of_any(builder, values) }
        }
        "==" | "!=" | "<" | "<=" | ">" | ">=" => of_any(builder, values),
        "&" if are_bools => after_logic(builder, Binary::And, values),
        "|" if are_bools => after_logic(builder, Binary::Or, values),
        _ => Ok(after_arithmetic(builder, values)),
    }
}

/// Prepares the arguments of a function. `replacement` is the `nan=` of `nan_to_num`.
pub(super) fn before_call(
    builder: &mut Builder,
    function: Function,
    values: &mut [Value],
    replacement: Option<Term>,
) -> Result<()> {
    match function {
        Function::Binary(Binary::Xor) => values.iter_mut().for_each(|value| as_stored_integers(builder, value)),
        // These functions say what becomes of NaN, and do the same for any missing element.
        Function::IsNan | Function::IsFinite | Function::Binary(Binary::Fmin | Binary::Fmax) => {
            values.iter_mut().try_for_each(|value| as_nan(builder, value, DType::Float32))?
        }
        Function::NanToNum => {
            let Some(missing) = values[0].missing.take() else { return Ok(()) };
            let zero = Term::Node(builder.graph.number(builder.dtype(values[0].term), Number::Int(0))?);
            values[0].term = select(builder, Term::Node(missing), replacement.unwrap_or(zero), values[0].term)?;
        }
        Function::Cast(_) | Function::Reciprocal | Function::Binary(Binary::Power) => {
            values.iter_mut().try_for_each(|value| avoid_faults(builder, value))?
        }
        _ => {}
    }
    Ok(())
}

pub(super) fn after_call(builder: &mut Builder, function: Function, values: &[Value]) -> Result<Missing> {
    match (function, values) {
        (Function::Logical(op), _) => after_logic(builder, op, values),
        (Function::Not | Function::IsIn | Function::Cast(DType::Bool), _) => of_any(builder, values),
        (Function::Where, [condition, yes, no]) => {
            let mut chosen = None;
            if yes.missing.or(no.missing).is_some() {
                let (is_true, never) =
                    (truth(builder, condition.term)?, builder.graph.number(DType::Bool, Number::Int(0))?);
                let args = [builder.strong(is_true)?, yes.missing.unwrap_or(never), no.missing.unwrap_or(never)];
                chosen = Some(builder.graph.apply(Op::Select(DType::Bool), &args));
            }
            let tested = of(builder, condition)?;
            Ok(either(builder.graph, tested, chosen))
        }
        _ => Ok(after_arithmetic(builder, values)),
    }
}

/// Puts 1 under the missing elements of an integer, so that they neither divide by zero nor overflow a cast.
fn avoid_faults(builder: &mut Builder, value: &mut Value) -> Result<()> {
    let Some(missing) = value.missing else { return Ok(()) };
    let (least, greatest) = builder.interval(value.term).unwrap_or((1, 1));
    let stand_in = builder.graph.number(builder.dtype(value.term), Number::Int(1.clamp(least, greatest)))?;
    value.term = select(builder, Term::Node(missing), Term::Node(stand_in), value.term)?;
    Ok(())
}

/// The value, with its missing elements as NaN if its type has one.
pub(super) fn settled(builder: &mut Builder, mut value: Value) -> Result<Value> {
    let Some(missing) = value.missing else { return Ok(value) };
    value.lineage.has_marker = true;
    value.lineage.is_masked = true;
    let id = builder.strong(value.term)?;
    let dtype = builder.graph.dtype(id);
    if let Some(nan) = Scalar::nan(dtype) {
        let nan = builder.graph.constant(nan);
        (value.term, value.missing) = (Term::Node(builder.graph.apply(Op::Select(dtype), &[missing, nan, id])), None);
    }
    Ok(value)
}

/// Makes an integer that can be missing a float of at least the type `narrowest`, with NaN where it is missing.
pub(super) fn as_nan(builder: &mut Builder, value: &mut Value, narrowest: DType) -> Result<()> {
    if value.missing.is_some() {
        let term = Term::Node(builder.node(value.term, builder.dtype(value.term).promote(narrowest))?);
        *value = settled(builder, Value { term, ..value.clone() })?;
    }
    Ok(())
}

/// The integers or bools that [`as_nan`] made `node` of, and where they are missing.
pub(crate) fn split_nullable(graph: &Graph, node: NodeId) -> Option<(NodeId, NodeId)> {
    let Node::Apply { op: Op::Select(_), args } = graph.node(node) else { return None };
    let Node::Apply { op: Op::Cast { .. }, args: values } = graph.node(args[2]) else { return None };
    Some((values[0], args[0]))
}

/// Replaces a bit operator's operand by its stored integers, if `value` is a float only because markers became NaN, or
/// because of a `scale_factor` of 1 and an `add_offset` of 0, which rioxarray always writes.
pub(super) fn as_stored_integers(builder: &mut Builder, value: &mut Value) {
    let (Term::Node(top), keeps_missing) = (value.term, !builder.numpy()) else { return };
    let (graph, mut id, mut missing) = (&mut *builder.graph, top, Vec::new());
    while let Node::Apply { op, args } = graph.node(id) {
        let constant =
            |place: usize| graph.as_constant(args[place]).map_or(f64::INFINITY, |value| value.number().to_f64());
        id = match *op {
            Op::Select(_) if constant(1).is_nan() => {
                missing.extend(keeps_missing.then_some(args[0]));
                args[2]
            }
            Op::Binary(Binary::Add, _) if constant(1) == 0.0 => args[0],
            Op::Binary(Binary::Multiply, _) if constant(1) == 1.0 => args[0],
            Op::Cast { from, to, .. } if id != top && from.kind() <= Kind::Integer && to.kind() == Kind::Float => {
                value.term = Term::Node(args[0]);
                value.missing = missing.into_iter().fold(value.missing, |all, one| either(graph, all, Some(one)));
                return;
            }
            _ => return,
        };
    }
}
