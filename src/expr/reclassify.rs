//! `lookup`: a new value for each listed one.

use std::collections::HashSet;

use zarr_convert_kernels::dtype::{DType, Kind, Number};
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::{Binary, Compare, Event, Fault};

use super::builder::Term;
use super::call::{Call, items};
use super::compile::Compiler;
use super::diagnostic::{Locate, Stop, mistake};
use super::lineage::Lineage;
use super::missing;
use super::operators::{binary, compare, prefix, select};
use super::parse::{Syntax, SyntaxTree};
use super::shape::{Value, broadcast};

/// A number, or NaN for a missing result.
fn literal(compiler: &mut Compiler, tree: &SyntaxTree) -> Result<Number, Stop> {
    match (&tree.syntax, compiler.lower(tree)?.term) {
        (Syntax::Bool(flag), _) => Ok(Number::Int((*flag).into())),
        (_, Term::Weak(number)) if number.imaginary() == 0.0 => Ok(number),
        _ => Err(mistake(&tree.span, "the table holds numbers, as in {10: 1, 20: 2}")),
    }
}

pub(super) fn lookup(compiler: &mut Compiler, call: &Call) -> Result<Value, Stop> {
    let table = call.required("table")?;
    let Syntax::Table(typed) = &table.syntax else {
        return Err(mistake(&table.span, "this is a table in braces, as in {10: 1, 20: 2}"));
    };
    let (mut entries, mut seen) = (Vec::new(), HashSet::new());
    for [keys, value] in typed {
        let value = literal(compiler, value)?;
        for tree in items(keys) {
            let key = literal(compiler, tree)?;
            if key.is_nan() {
                return Err(mistake(&tree.span, "a missing value stays missing; nan_to_num gives it a number"));
            }
            if !seen.insert(key.whole().ok_or(key.to_f64().to_bits())) {
                return Err(mistake(&tree.span, "this value is listed twice"));
            }
            entries.push((key, value));
        }
    }
    if entries.is_empty() {
        return Err(mistake(&table.span, "the table lists nothing"));
    }
    let mut values = vec![compiler.lower(call.required("a")?)?];
    values.extend(call.get("default").map(|tree| compiler.lower(tree)).transpose()?);
    reclassified(compiler, values, &entries).locate(call.span)
}

/// `values` has the array, and then the default if there is one.
fn reclassified(compiler: &mut Compiler, values: Vec<Value>, entries: &[(Number, Number)]) -> Result<Value> {
    let (values, dims) = broadcast(compiler, values)?;
    let (builder, default) = (&mut compiler.builder, values.get(1));
    let mut x = Term::Node(builder.strong(values[0].term)?);
    let is_float = builder.dtype(x).kind() > Kind::Integer;
    let is_nan = is_float.then(|| compare(builder, Compare::NotEqual, x, x).and_then(|own| builder.strong(own)));
    let mut absent = missing::either(builder.graph, values[0].missing, is_nan.transpose()?);
    let tests = entries.iter().map(|&(key, _)| compare(builder, Compare::Equal, x, Term::Weak(key)));
    let tests = tests.collect::<Result<Vec<_>>>()?;
    let never = Term::Node(builder.graph.number(DType::Bool, Number::Int(0))?);
    let is_listed = tests.iter().try_fold(never, |any, &test| binary(builder, Binary::Or, any, test))?;
    let is_unlisted = prefix(builder, "~", is_listed)?;
    let is_unlisted = builder.strong(is_unlisted)?;

    let other = match default.map(|default| default.term) {
        Some(Term::Weak(number)) => Some(number),
        _ => None,
    };
    let numbers = || entries.iter().map(|&(_, value)| value).chain(other).filter(|number| !number.is_nan());
    let integer = |number: Number| if let Number::Int(whole) = number { Some(whole) } else { None };
    let can_be_missing = absent.is_some() || numbers().count() < entries.len() + usize::from(other.is_some());
    // A result that can be missing keeps the greatest value of its type free, to mark that.
    let dtype = numbers().map(integer).collect::<Option<Vec<_>>>().and_then(|all| {
        let (least, greatest) = (all.iter().min()?, all.iter().max()?);
        DType::narrowest_integer(*least, greatest.saturating_add(can_be_missing.into()), false)
    });
    let (dtype, stand_in) = (dtype.unwrap_or(DType::Float64), numbers().next().unwrap_or(Number::Int(0)));
    let mut result = match default {
        Some(Value { term: term @ Term::Node(_), .. }) => *term,
        _ => Term::Node(builder.graph.number(dtype, other.filter(|own| !own.is_nan()).unwrap_or(stand_in))?),
    };
    for (&test, &(_, value)) in tests.iter().zip(entries) {
        if value.is_nan() {
            let test = builder.strong(test)?;
            absent = missing::either(builder.graph, absent, Some(test));
        } else {
            let value = Term::Node(builder.graph.number(dtype, value)?);
            result = select(builder, test, value, result)?;
        }
    }
    match default {
        None => {
            let id = builder.strong(x)?;
            let is_fault =
                absent.map_or(Some(is_unlisted), |own| missing::except(builder.graph, Some(is_unlisted), own));
            // The note passes the input on, so that its error shows the value. The result then has to depend on it.
            x = Term::Node(is_fault.map_or(id, |flags| builder.graph.note(Event::Fault(Fault::Unlisted), flags, id)));
            let is_first = compare(builder, Compare::Equal, x, Term::Weak(entries[0].0))?;
            let first =
                builder.graph.number(dtype, Some(entries[0].1).filter(|own| !own.is_nan()).unwrap_or(stand_in))?;
            result = select(builder, is_first, Term::Node(first), result)?;
        }
        Some(_) if other.is_some_and(Number::is_nan) => {
            absent = missing::either(builder.graph, absent, Some(is_unlisted))
        }
        Some(default) => {
            let listed = builder.strong(is_listed)?;
            let own = missing::except(builder.graph, default.missing, listed);
            absent = missing::either(builder.graph, absent, own);
        }
    }
    let lineage = Lineage::computed_from(values.into_iter().map(|value| value.lineage));
    missing::settled(builder, Value { term: result, dims, missing: absent, lineage })
}
