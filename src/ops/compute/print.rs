//! Prints the variables of `--var` as expressions of their names would be printed.

use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::CastRule;

use super::{Compute, bind};
use crate::dataset::{Dataset, Provenance, VariablePath};
use crate::expr::Expression;
use crate::ops::selection::keep::ArrayGlob;
use crate::ops::{Context, Operation, Outcome};

pub(crate) struct PrintVariables {
    pub patterns: Vec<String>,
    pub rule: CastRule,
    pub raw: bool,
}

impl Operation for PrintVariables {
    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        let [dataset] = &datasets[..] else { return Ok(Outcome::Ready(datasets)) };
        let results = dataset.data_variables().filter(|(_, variable)| variable.provenance == Provenance::Computed);
        let mut paths = indexmap::IndexSet::<VariablePath>::from_iter(results.map(|(path, _)| path.clone()));
        for pattern in &self.patterns {
            // A glob stands for data, and a name for any array.
            let is_wanted = |path: &VariablePath| !pattern.contains(['*', '?']) || dataset.variables[path].is_data();
            paths.extend(ArrayGlob::new("--var", pattern)?.arrays(dataset).into_iter().filter(is_wanted));
        }
        if paths.is_empty() {
            return Ok(Outcome::Ready(datasets));
        }
        let expressions = paths.iter().map(|path| Expression::parse(&format!("`{}`=`{}`", &**path, &**path)));
        let compute = Compute {
            expressions: expressions.collect::<Result<_>>()?,
            rule: self.rule,
            resample: false,
            raw: self.raw,
            is_printed: true,
            is_selected_later: false,
        };
        let operands = bind::operands(context, &datasets, &compute.expressions)?;
        compute.apply(context, operands)
    }
}
