//! Follows missing values into results that cannot show them, so that a run can say when that happens.
//!
//! Arithmetic keeps a NaN, but a comparison makes it false. Such a value gets a second node, true where the element is an
//! answer made from a missing one. It is counted where the value is stored or reduced, unless it is NaN again by then.

use zarr_convert_kernels::dtype::{DType, Kind, Number};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Binary, Compare, Event, Op, Unary};

use super::builder::{Builder, Term};
use super::functions::Function;
use super::graph::{Graph, Node, NodeId};
use super::operators::{compare, truth};
use super::shape::Value;

/// A node that is true where a value is an answer made from a missing one. `None` means nowhere.
pub(super) type Unmasked = Option<NodeId>;

fn either(graph: &mut Graph, one: Unmasked, other: Unmasked) -> Unmasked {
    match (one, other) {
        (Some(one), Some(other)) if one != other => {
            Some(graph.apply(Op::Binary(Binary::Or, DType::Bool), &[one, other]))
        }
        _ => one.or(other),
    }
}

fn except(graph: &mut Graph, unmasked: Unmasked, exception: NodeId) -> Unmasked {
    let unmasked = unmasked.filter(|&unmasked| unmasked != exception)?;
    let others = graph.apply(Op::Unary(Unary::Invert, DType::Bool), &[exception]);
    Some(graph.apply(Op::Binary(Binary::And, DType::Bool), &[unmasked, others]))
}

fn is_nan(builder: &mut Builder, term: Term) -> Result<Option<NodeId>> {
    if builder.dtype(term).kind() <= Kind::Integer {
        return Ok(None);
    }
    let flags = compare(builder, Compare::NotEqual, term, term)?;
    builder.strong(flags).map(Some)
}

/// The value's unmasked elements, less those that are NaN and so still missing.
fn unmasked_unless_nan(builder: &mut Builder, value: &Value) -> Result<Unmasked> {
    if value.unmasked.is_none() {
        return Ok(None);
    }
    Ok(is_nan(builder, value.term)?.map_or(value.unmasked, |nan| except(builder.graph, value.unmasked, nan)))
}

/// The unmasked elements of a test on `values`, which is true or false even where they are missing.
pub(super) fn after_test(builder: &mut Builder, values: &[Value]) -> Result<Unmasked> {
    let mut unmasked = None;
    for value in values {
        let is_array = !value.lineage.operands.is_empty();
        let missing = if value.lineage.is_masked && is_array { is_nan(builder, value.term)? } else { None };
        unmasked = [value.unmasked, missing].into_iter().fold(unmasked, |all, one| either(builder.graph, all, one));
    }
    Ok(unmasked)
}

fn after_arithmetic(builder: &mut Builder, values: &[Value]) -> Unmasked {
    values.iter().fold(None, |all, value| either(builder.graph, all, value.unmasked))
}

/// The unmasked elements of a logical operation. A side that is not missing settles `&` if it is false, and `|` if it
/// is true.
fn after_logic(builder: &mut Builder, op: Binary, values: &[Value]) -> Result<Unmasked> {
    let mut unmasked = after_test(builder, values)?;
    for value in values {
        if unmasked.is_none() || op == Binary::Xor {
            break;
        }
        let is_true = truth(builder, value.term)?;
        let mut settles = builder.strong(is_true)?;
        if op == Binary::And {
            settles = builder.graph.apply(Op::Unary(Unary::Invert, DType::Bool), &[settles]);
        }
        let own = after_test(builder, std::slice::from_ref(value))?;
        if let Some(settles) = own.map_or(Some(settles), |own| except(builder.graph, Some(settles), own)) {
            unmasked = except(builder.graph, unmasked, settles);
        }
    }
    Ok(unmasked)
}

pub(super) fn after_infix(builder: &mut Builder, symbol: &str, values: &[Value]) -> Result<Unmasked> {
    let (left, right) = (values[0].term, values[1].term);
    let are_bools = [left, right].iter().all(|&term| builder.dtype(term) == DType::Bool);
    match symbol {
        // `a == a`, and `a == 255` where 255 is the marker, ask which values are missing.
        "==" | "!=" if matches!((left, right), (Term::Node(one), Term::Node(other)) if one == other) => Ok(None),
        "==" | "!=" if values[0].unmasked.is_some() && matches!(right, Term::Weak(_)) => {
            let is_equal = compare(builder, Compare::Equal, left, right)?;
            if values[0].unmasked == Some(builder.strong(is_equal)?) { Ok(None) } else { after_test(builder, values) }
        }
        "==" | "!=" | "<" | "<=" | ">" | ">=" => after_test(builder, values),
        "&" if are_bools => after_logic(builder, Binary::And, values),
        "|" if are_bools => after_logic(builder, Binary::Or, values),
        _ => Ok(after_arithmetic(builder, values)),
    }
}

pub(super) fn after_call(builder: &mut Builder, function: Function, values: &[Value]) -> Result<Unmasked> {
    match (function, values) {
        (Function::Logical(op), _) => after_logic(builder, op, values),
        (Function::Not | Function::IsIn | Function::Cast(DType::Bool), _) => after_test(builder, values),
        (Function::Where, [condition, yes, no]) => {
            let mut chosen = None;
            if yes.unmasked.or(no.unmasked).is_some() {
                let (is_true, never) =
                    (truth(builder, condition.term)?, builder.graph.number(DType::Bool, Number::Int(0))?);
                let args = [builder.strong(is_true)?, yes.unmasked.unwrap_or(never), no.unmasked.unwrap_or(never)];
                chosen = Some(builder.graph.apply(Op::Select(DType::Bool), &args));
            }
            let tested = after_test(builder, std::slice::from_ref(condition))?;
            Ok(either(builder.graph, tested, chosen))
        }
        // These functions handle NaN explicitly, so they hide no missing value.
        (
            Function::IsNan | Function::IsFinite | Function::NanToNum | Function::Binary(Binary::Fmin | Binary::Fmax),
            _,
        ) => {
            let mut unmasked = None;
            for value in values {
                let own = unmasked_unless_nan(builder, value)?;
                unmasked = either(builder.graph, unmasked, own);
            }
            Ok(unmasked)
        }
        _ => Ok(after_arithmetic(builder, values)),
    }
}

/// The value's node, which counts the answers made from missing values as it is computed.
pub(super) fn counted(builder: &mut Builder, value: &Value) -> Result<NodeId> {
    let id = builder.strong(value.term)?;
    let Some(unmasked) = unmasked_unless_nan(builder, value)? else { return Ok(id) };
    Ok(builder.graph.note(Event::Unmasked, unmasked, id))
}

/// Replaces a bit operator's operand by its stored integers, if `value` is a float only because markers became NaN, or
/// because of a `scale_factor` of 1 and an `add_offset` of 0, which rioxarray always writes.
pub(super) fn as_stored_integers(graph: &mut Graph, value: &mut Value) {
    let Term::Node(top) = value.term else { return };
    let (mut id, mut missing) = (top, Vec::new());
    while let Node::Apply { op, args } = graph.node(id) {
        let constant =
            |place: usize| graph.as_constant(args[place]).map_or(f64::INFINITY, |value| value.number().to_f64());
        id = match *op {
            Op::Select(_) if constant(1).is_nan() => {
                missing.push(args[0]);
                args[2]
            }
            Op::Binary(Binary::Add, _) if constant(1) == 0.0 => args[0],
            Op::Binary(Binary::Multiply, _) if constant(1) == 1.0 => args[0],
            Op::Cast { from, to, .. } if id != top && from.kind() == Kind::Integer && to.kind() == Kind::Float => {
                value.term = Term::Node(args[0]);
                value.unmasked = missing.into_iter().fold(value.unmasked, |all, one| either(graph, all, Some(one)));
                return;
            }
            _ => return,
        };
    }
}
