//! `--expr`: from the operands to a dataset of results.

pub(super) mod bind;
mod block_coordinates;
mod climatology;
mod each;
mod grouped;
mod growth;
pub(super) mod image_or_arrays;
mod label_subscript;
mod merge;
mod operand;
mod print;
mod result;
mod scope;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::CastRule;

pub(crate) use self::each::Each;
pub(super) use self::each::NAME as EACH_NAME;
pub(crate) use self::print::PrintVariables;
use self::result::Evaluated;
use self::scope::Operands;
use super::align::operands::with_names_of;
use super::{Context, Operation, Outcome};
use crate::dataset::{ARRAY, Dataset};
use crate::expr::{Builder, Compiler, Dim, Expression, Source};

pub(crate) struct Compute {
    pub expressions: Arc<[Expression]>,
    pub rule: CastRule,
    pub resample: bool,
    pub raw: bool,
    /// True if the results are printed, so they need not fit in one group.
    pub is_printed: bool,
    /// True if `--select` is still to be applied, to the results.
    pub is_selected_later: bool,
}

impl Operation for Compute {
    fn apply(&self, context: &mut Context, inputs: Vec<Dataset>) -> Result<Outcome> {
        // An input that no name stands for is a group that `--var` keeps.
        let (operands, kept): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|input| input.binding.is_some());
        let Some(results) = self.results(context, &operands)? else { return Ok(context.scans.outcome(None)) };
        let results =
            Vec::from_iter(results.into_iter().map(|(expression, _, result)| (expression.name.as_deref(), result)));
        Ok(Outcome::Ready(match &results[..] {
            [(None, _)] => results.into_iter().map(|(_, array)| array).collect(),
            _ => vec![merge::merge(&context.sources, &results, &kept, self.is_printed)?],
        }))
    }
}

/// Keeps the results that no later expression uses. A last result without a name is printed alone.
fn keep_printed(context: &mut Context, evaluated: &mut Vec<(&Expression, Evaluated)>) {
    let mut used = HashSet::new();
    evaluated.reverse();
    evaluated.retain(|(expression, _)| {
        let is_used = expression.name.as_deref().is_some_and(|name| used.contains(name));
        used.extend(expression.names());
        !is_used
    });
    if evaluated[0].0.name.is_none() {
        for name in evaluated.drain(1..).filter_map(|(expression, _)| expression.name.as_ref()) {
            context.warn(format!("{name:?} is not printed, because the last expression has no name; give it one"));
        }
    }
    evaluated.reverse();
}

/// An expression, its compiled form, and its result as a dataset of one array.
type ExpressionResult<'a> = (&'a Expression, Evaluated, Dataset);

impl Compute {
    /// The result of each expression. `None` if the expressions have asked for a scan.
    fn results(&self, context: &mut Context, operands: &[Dataset]) -> Result<Option<Vec<ExpressionResult<'_>>>> {
        let grids = Vec::from_iter(operands.iter().map(|operand| operand.grid(ARRAY)));
        let Some(mut evaluated) = self.compile(context, operands)? else { return Ok(None) };
        if self.is_printed {
            keep_printed(context, &mut evaluated);
        }
        let mut results = Vec::new();
        for (expression, evaluated) in evaluated {
            if self.is_selected_later && context.graph.combines_elements(evaluated.node) {
                return Err(Error::usage(
                    "with --resample, a selection would come after the reduction; subscript inside it, as in mean((a+b)[x=0:10])",
                ));
            }
            let renamed = with_names_of(&evaluated.dims, operands)?;
            let result =
                result::dataset(context, renamed.as_deref().unwrap_or(operands), &grids, &evaluated, self.raw)?;
            results.push((expression, evaluated, result));
        }
        Ok(Some(results))
    }

    fn compile(&self, context: &mut Context, operands: &[Dataset]) -> Result<Option<Vec<(&Expression, Evaluated)>>> {
        let mut by_source: HashMap<Source, Vec<usize>> = HashMap::new();
        for (operand, dataset) in operands.iter().enumerate() {
            for source in context.graph.sources_of(&dataset.variables[ARRAY].node) {
                by_source.entry(source).or_default().push(operand);
            }
        }
        let scope = Operands::new((&context.sources, &context.scans, &context.features), operands, self.raw);
        let mut compiler = Compiler::new(Builder { graph: &mut context.graph, rule: self.rule }, &scope, self.resample);
        let mut evaluated = Vec::new();
        for expression in &*self.expressions {
            let Some(mut value) = compiler.compile_if_scanned(expression)? else { return Ok(None) };
            if !expression.is_result {
                continue;
            }
            let is_nullable = value.missing.is_some();
            let node = compiler.node_with_nan(&mut value)?;
            let shifted = scope.aligner.check(std::mem::take(&mut compiler.alignments))?;
            let sources = compiler.builder.graph.sources(&[node]);
            let mut used: Vec<usize> =
                sources.iter().filter_map(|source| by_source.get(source)).flatten().copied().collect();
            used.sort_unstable();
            used.dedup();
            let is_shifted = |dim: &Dim| {
                dim.references.iter().flatten().any(|origin| shifted.contains(&(origin.operand, origin.axis)))
            };
            let shifted = value.dims.iter().map(is_shifted).collect();
            let result =
                Evaluated { node, is_nullable, dims: value.dims, shifted, operands: used, lineage: value.lineage };
            if context.growth.is_followed() {
                growth::record(&mut context.growth, (&scope, operands), &result, compiler.crossings())?;
            }
            evaluated.push((expression, result));
        }
        let memory = scope.grouping_memory.get();
        context.record_planning_memory(memory);
        Ok(Some(evaluated))
    }
}
