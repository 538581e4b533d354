//! Weighted sums, means and variances, as xarray defines them.

use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Binary, Compare, Unary};

use super::builder::Term;
use super::compile::Compiler;
use super::functions::{Function, call, unary};
use super::grouping::ungroup;
use super::lineage::Lineage;
use super::missing;
use super::operators::{binary, compare, select, undefined};
use super::reductions::{self, ReductionRequest, Statistic, or_missing};
use super::shape::{Value, broadcast};

/// Adds a weighted reduction. `value` and `weights` have the same dimensions.
pub(super) fn reduce(
    compiler: &mut Compiler,
    mut value: Value,
    mut weights: Value,
    request: &ReductionRequest,
) -> Result<Value> {
    missing::as_nan(&mut compiler.builder, &mut value, DType::Float64)?;
    let terms = [compiler.node_of(&value)?, compiler.node_with_nan(&mut weights)?].map(Term::Node);
    let builder = &mut compiler.builder;
    let common = builder.common(&terms);
    if common.kind() == Kind::Complex {
        return Err(undefined("a weighted reduction", common));
    }
    let names =
        value.dims.iter().zip(&request.reduced).filter(|(_, reduced)| **reduced).map(|(dim, _)| dim.name.as_deref());
    let mut lineage = value.lineage.clone().reduced(request, names.collect());
    // A weighted sum is in the units of the values times those of the weights.
    lineage.has_lost_units |= request.statistic == Statistic::Sum && !weights.lineage.operands.is_empty();
    let is_exact = common.kind() <= Kind::Integer && request.statistic == Statistic::Sum;
    let [x, w] = if is_exact {
        terms
    } else {
        [builder.node(terms[0], DType::Float64)?, builder.node(terms[1], DType::Float64)?].map(Term::Node)
    };
    let sum = |compiler: &mut Compiler, term: Term, keep_dims: bool| {
        let request = ReductionRequest { statistic: Statistic::Sum, keep_dims, ..request.clone() };
        reductions::reduce(&mut compiler.builder, Value { term, missing: None, ..value.clone() }, &request)
    };
    // The weights of the values that count.
    let is_missing = call(builder, Function::IsNan, x, &[])?;
    let counted = if request.skip_nan { select(builder, is_missing, Term::int(0), w)? } else { w };
    let mean = |compiler: &mut Compiler, term: Term, keep_dims: bool| {
        let product = binary(&mut compiler.builder, Binary::Multiply, term, w)?;
        let (total, weight) = (sum(compiler, product, keep_dims)?, sum(compiler, counted, keep_dims)?.term);
        let builder = &mut compiler.builder;
        let has_weight = compare(builder, Compare::NotEqual, weight, Term::int(0))?;
        let quotient = binary(builder, Binary::Divide, total.term, weight)?;
        or_missing(builder, has_weight, quotient).map(|term| Value { term, ..total })
    };
    let mut result = match request.statistic {
        Statistic::Sum => {
            let product = binary(builder, Binary::Multiply, x, w)?;
            sum(compiler, product, request.keep_dims)?
        }
        Statistic::Mean => mean(compiler, x, request.keep_dims)?,
        _ => {
            let centre = mean(compiler, x, true)?;
            let centre = broadcast_to_elements(compiler, centre, &value)?;
            let distance = binary(&mut compiler.builder, Binary::Subtract, x, centre)?;
            let square = binary(&mut compiler.builder, Binary::Multiply, distance, distance)?;
            mean(compiler, square, request.keep_dims)?
        }
    };
    let builder = &mut compiler.builder;
    if request.statistic == Statistic::Deviation {
        result.term = unary(builder, Unary::Sqrt, DType::Float64, result.term)?;
    }
    if common.kind() == Kind::Float {
        result.term = Term::Node(builder.node(result.term, builder.arithmetic_type(common))?);
    }
    Ok(Value { lineage: Lineage { is_masked: result.lineage.is_masked, ..lineage }, ..result })
}

/// Broadcasts a result that has kept its dimensions back to each element of `value`.
fn broadcast_to_elements(compiler: &mut Compiler, mut result: Value, value: &Value) -> Result<Term> {
    let is_new = |(place, dim): &(usize, &super::Dim)| {
        let own = value.dims.get(*place).and_then(|dim| dim.grouping.as_ref());
        dim.grouping.as_ref().is_some_and(|(new, _)| own.is_none_or(|(own, _)| !std::sync::Arc::ptr_eq(own, new)))
    };
    let places = Vec::from_iter(result.dims.iter().enumerate().filter(is_new).map(|(place, _)| place));
    for place in places.into_iter().rev() {
        let Some((grouping, _)) = result.dims[place].grouping.clone() else { continue };
        result = ungroup(compiler, result, place, grouping.original[0].clone())?;
    }

    Ok(broadcast(compiler, vec![value.clone(), result])?.0[1].term)
}
